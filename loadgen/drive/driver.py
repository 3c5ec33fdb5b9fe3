"""Starts the load processes, and carries orders to them and replies back."""

import asyncio
import collections
import contextlib
import os
import socket
import sys
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from loadgen.drive import messages
from loadgen.drive.messages import (
    Batch,
    Clock,
    Failed,
    Launch,
    Listening,
    Order,
    Ping,
    Pong,
    Proceed,
    Ready,
    Reply,
    Waiting,
)
from loadgen.errors import LoadgenError, StageError, UsageError, writing
from loadgen.machine.workspace import Process, Workspace
from loadgen.scenario.loader import ScenarioFile, digest
from loadgen.scenario.validate import Validator

R = TypeVar("R", bound=Reply)

SILENCE_S = 10
# One process has no network between it and us, so its silence is more likely a task that blocks for a while.
LOCAL_SILENCE_S = 30
JOIN_TIMEOUT_S = 120
# Two machines' clocks may run this far apart in a second. Quartz is usually within half of this.
CLOCK_DRIFT = 1e-4
_TICK_S = 0.1


class LoadProcessLost(Exception):
    """A load process died or went silent, so part of the history may be missing."""


@dataclass(frozen=True)
class Fleet:
    """The load processes: `processes` run here, and `remote` more join the master at `host` and `port`."""

    processes: int = 1
    remote: int = 0
    host: str = "127.0.0.1"
    port: int = 0

    def __post_init__(self) -> None:
        with Validator("loadgen") as rules:
            rules.count("processes", self.processes, least=0 if self.remote else 1, most=256)

    @property
    def size(self) -> int:
        return self.processes + self.remote


class Driver:
    """The coordinator's link to the load processes.

    `sink` takes the batches of operations. Once `lost` is set, the driver is of no further use.
    """

    def __init__(self, fleet: Fleet, workspace: Workspace, writer: asyncio.StreamWriter) -> None:
        self.fleet, self._workspace, self._writer = fleet, workspace, writer
        self.sink: Callable[[Batch], None] | None = None
        self.processes: list[Process] = []
        self.obeyed: dict[int, messages.Obeyed] = {}
        self.lost: str | None = None
        self._remote: set[int] = set()
        self._replies: dict[type[Reply], dict[int, Reply]] = collections.defaultdict(dict)
        self._silent_s: dict[int, float] = {}
        self._changed = asyncio.Event()
        self._failure: Exception | None = None
        self._joined = False

    def pids(self) -> list[int]:
        return [process.pid for process in self.processes if process.pid]

    def tell(self, order: Order) -> None:
        if not self._writer.is_closing():
            self._writer.write(messages.frame(messages.encode(order)))

    async def ask(self, order: Order, kind: type[R]) -> list[R]:
        self.tell(order)
        return await self.gather(kind)

    async def gather(self, kind: type[R], count: int | None = None) -> list[R]:
        """Waits for one reply of this kind from each load process, and returns them in the order of their indexes."""
        await self.until(lambda: len(self._replies[kind]) >= (count or self.fleet.size))
        return [reply for _, reply in sorted(self._replies.pop(kind).items()) if isinstance(reply, kind)]

    async def until(self, arrived: Callable[[], bool]) -> None:
        while not arrived():
            self._check()
            self._changed.clear()
            try:
                # On Python 3.11, wait_for would swallow a Ctrl-C that comes just as the wait ends.
                async with asyncio.timeout(_TICK_S):
                    await self._changed.wait()
            except TimeoutError:
                self._check()
        if self._failure:
            raise self._failure

    def forget_replies(self) -> None:
        self._replies.clear()

    async def join(self, source: ScenarioFile) -> None:
        """Waits until all the load processes have loaded the scenario."""
        if self._joined:
            return
        try:
            async with asyncio.timeout(JOIN_TIMEOUT_S):
                joined = await self.gather(Ready)
        except TimeoutError:
            raise StageError(
                f"Only {len(self._replies[Ready])} of {self.fleet.size} load processes joined in {JOIN_TIMEOUT_S} s. "
                f"Start the others with `loadgen worker {source.label} --master {self.fleet.host}:{self.fleet.port}`."
            ) from None
        except LoadProcessLost as lost:
            raise StageError(f"Before any load, {lost}. What it printed is above.") from None
        if any(ready.remote and ready.digest != digest(source) for ready in joined):
            raise UsageError("A worker has another version of the scenario file. Give every host the same one.")
        self._remote = {ready.process_index for ready in joined if ready.remote}
        self._silent_s = {ready.process_index: 0.0 for ready in joined}
        self._joined = True

    async def clocks(self, valid_for_s: float) -> list[Clock]:
        """Measures each process's clock against ours. A remote reading was taken somewhere within its round trip."""
        epoch = self._workspace.epoch
        clocks = [Clock(epoch, float("inf") if index in self._remote else 0.0) for index in range(self.fleet.size)]
        for _ in range(8 if self._remote else 0):
            before = time.monotonic()
            pongs = await self.ask(Ping(), Pong)
            half_trip = (time.monotonic() - before) / 2
            uncertainty = half_trip + CLOCK_DRIFT * valid_for_s
            for pong in pongs:
                if uncertainty < clocks[pong.process_index].uncertainty_s:
                    clocks[pong.process_index] = Clock(epoch + pong.monotonic - (before + half_trip), uncertainty)
        return clocks

    async def listen(self, reader: asyncio.StreamReader) -> None:
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                length = int.from_bytes(await reader.readexactly(messages.LENGTH_BYTES))
                self._receive(messages.decode_reply(await reader.readexactly(length)))

    async def count_silence(self) -> None:
        """Counts silence in ticks of our own loop, so that time we spent blocked is not held against a process."""
        while True:
            await asyncio.sleep(_TICK_S)
            for process_index in self._silent_s:
                self._silent_s[process_index] += _TICK_S

    def _receive(self, reply: Reply) -> None:
        if reply.process_index >= self.fleet.size:
            return  # More load processes joined than were asked for, and this one is given no users.
        if reply.process_index in self._silent_s:
            self._silent_s[reply.process_index] = 0.0
        try:
            if isinstance(reply, Failed):
                raise (UsageError if reply.usage else StageError)(
                    f"In load process {reply.process_index}: {reply.message}"
                )
            if isinstance(reply, messages.Obeyed):
                self.obeyed[reply.ticket] = reply
                self._changed.set()
            elif not isinstance(reply, Batch):
                self._replies[type(reply)][reply.process_index] = reply
                self._changed.set()
                if len(self._replies[Waiting]) == self.fleet.size:
                    del self._replies[Waiting]
                    self.tell(Proceed())
            elif self.sink and not self._failure:
                self.sink(reply)
        except LoadgenError as error:
            self._failure = self._failure or error
            self._changed.set()

    def _check(self) -> None:
        if self._failure:
            raise self._failure
        for process in self.processes:
            if status := process.exit_status():
                self.lost = self.lost or f"{process.name} {status}"
        limit = LOCAL_SILENCE_S if len(self.processes) == self.fleet.size == 1 else SILENCE_S
        for process_index, silent_s in self._silent_s.items():
            if silent_s > limit:
                self.lost = (
                    self.lost or f"load process {process_index} was silent for {limit} s (dead, or blocked by a task)"
                )
        if self.lost:
            raise LoadProcessLost(self.lost)


def load_process(workspace: Workspace, name: str, launch: Launch) -> contextlib.AbstractAsyncContextManager[Process]:
    path = workspace.scratch() / "launch.json"
    with writing(path):
        path.write_bytes(msgspec.json.encode(msgspec.structs.replace(launch, import_path=sys.path)))
    # With PYTHONOPTIMIZE, the asserts in a task's helpers would vanish.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONOPTIMIZE"} | {"PYTHONUNBUFFERED": "1"}
    command = [sys.executable, "-P", "-m", "loadgen.drive.swarm", str(path)]
    return workspace.process(name, command, log=None, env=env, pass_fds=[launch.channel] if launch.channel >= 0 else [])


@contextlib.asynccontextmanager
async def open_driver(source: ScenarioFile, fleet: Fleet, workspace: Workspace) -> AsyncIterator[Driver]:
    """Starts the load processes in the background. `Driver.join` waits for them."""
    async with contextlib.AsyncExitStack() as stack:
        ours, theirs = socket.socketpair()
        reader, writer = await asyncio.open_connection(sock=ours, limit=2**22)
        stack.callback(writer.close)
        driver = Driver(fleet, workspace, writer)

        async def start(name: str, launch: Launch) -> None:
            driver.processes.append(await stack.enter_async_context(load_process(workspace, name, launch)))

        for task in (asyncio.create_task(driver.listen(reader)), asyncio.create_task(driver.count_silence())):
            stack.callback(task.cancel)
        with theirs:
            launch = Launch(role="local", source=source, channel=theirs.fileno(), host=fleet.host, port=fleet.port)
            if fleet.size == 1 and not fleet.remote:
                await start("the load process", launch)
            else:
                await start("the Locust master", msgspec.structs.replace(launch, role="master"))
                try:
                    (listening,) = await driver.gather(Listening, count=1)
                except LoadProcessLost as lost:
                    raise StageError(f"Before any load, {lost}. What it printed is above.") from None
                joining = Launch(role="worker", source=source, host=fleet.host, port=listening.port)
                for index in range(fleet.processes):
                    await start(f"local worker {index}", joining)
        yield driver
