"""Runs py-spy over a process tree.

A recording does not say of a sample whether the thread was running or held the GIL, so three run side by side. None
pauses the service: only one tracer can do so at a time, and the pauses would change what is measured. The exception is
the CPU view before Python 3.11, where py-spy cannot otherwise tell which threads run, and counts those that sleep.
"""

import asyncio
import contextlib
import os
import re
import shutil
import signal
import sys
import sysconfig
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Container, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from loadgen.machine import guardian
from loadgen.probe.code import Frame, Stack
from loadgen.probe.mailbox import ThreadOrTask

Env = Mapping[str, str] | None

RATE = 50
_VIEWS = {"wall": ["--idle"], "cpu": [], "gil": ["--gil"]}
_PATIENCE_SECONDS = 10.0
_REFUSAL = re.compile(r"permission denied|operation not permitted|requires root|SYS_PTRACE", re.IGNORECASE)
_REMEDY = (
    "Run loadgen with sudo."
    if sys.platform == "darwin"
    else "To allow it, run loadgen as the service's user after `sudo sysctl kernel.yama.ptrace_scope=0`, or with sudo; "
    "in Docker, add `--cap-add SYS_PTRACE`."
)
_NO_PID = "py-spy had no process to attach to. For a service that is already running here, give --pid."
_LOSS = "CPU use by function and calls that block the event loop were not measured."


class Thread(NamedTuple):
    pid: int
    name: str
    samples: Counter[Stack]
    order: Sequence[Stack] = ()
    """These are the same samples, in the order in which they were taken."""
    root: int = 0
    """This is the process that py-spy was attached to: the thread's own, or an ancestor."""


class Samples(msgspec.Struct):
    """Each sample stands for 1/RATE of a second. If there are none, `problem` says why.

    `due` and `taken` count the rounds of sampling in the wall view.
    """

    wall: list[Thread] = []
    cpu: list[Thread] = []
    gil: list[Thread] = []
    problem: str = ""
    due: float = 0.0
    taken: int = 0

    def of(self, pids: Container[int]) -> "Samples":
        wall, cpu, gil = ([each for each in view if each.pid in pids] for view in (self.wall, self.cpu, self.gil))
        return Samples(wall, cpu, gil)

    def changed(self, change: Callable[[Stack], Stack]) -> "Samples":
        """Replaces each stack, and leaves out those that become empty."""

        def changed(thread: Thread) -> Thread:
            new = {stack: change(stack) for stack in thread.samples}
            samples = Counter(filter(None, map(new.__getitem__, thread.samples.elements())))
            return thread._replace(samples=samples, order=list(filter(None, map(new.__getitem__, thread.order))))

        return Samples(list(map(changed, self.wall)), list(map(changed, self.cpu)), list(map(changed, self.gil)))


class _Frame(msgspec.Struct):
    name: str
    file: str | None = None
    line: int | None = None


class _SharedFrames(msgspec.Struct):
    frames: list[_Frame]


class _Thread(msgspec.Struct):
    name: str
    samples: list[list[int]]


class _Speedscope(msgspec.Struct):
    shared: _SharedFrames
    profiles: list[_Thread]


class _DumpedFrame(msgspec.Struct):
    name: str
    filename: str
    line: int


class _Dumped(msgspec.Struct, kw_only=True):
    thread_id: int
    os_thread_id: int | None = None
    thread_name: str | None
    frames: list[_DumpedFrame]


class Unavailable(Exception):
    def __init__(self, why: str, refused: bool = False) -> None:
        super().__init__(why)
        self.refused = refused


async def dump(pid: int) -> list[ThreadOrTask]:
    return [
        ThreadOrTask(
            kind="thread",
            name=thread.thread_name or str(thread.thread_id),
            stack=_without_probe([Frame(frame.filename, frame.line, frame.name) for frame in thread.frames]),
            pid=pid,
        )
        for thread in await _threads(pid)
    ]


async def _threads(pid: int) -> list[_Dumped]:
    process = await _start("dump", "--json", "--nonblocking", "--full-filenames", "--pid", str(pid))
    output, errors = await _finish(process)
    if process.returncode:
        if _REFUSAL.search(errors):
            raise Unavailable(f"py-spy was refused permission to attach to process {pid}. {_REMEDY}", refused=True)
        reason = errors.strip().partition("\n")[0].removeprefix("Error: ")
        raise Unavailable(f"py-spy found no Python that it can read in the service ({reason}).")
    return msgspec.json.decode(output, type=list[_Dumped])


@contextlib.asynccontextmanager
async def recording(pids: Sequence[int], scratch: Path, env: Env, samples: Samples) -> AsyncIterator[None]:
    """Adds to `samples` on leaving."""
    async with contextlib.AsyncExitStack() as recorders:
        try:
            readable = await _readable(pids)
            for root in _roots(list(readable)):
                for view in _VIEWS:
                    pause = view == "cpu" and any(thread.os_thread_id is None for thread in readable[root])
                    await recorders.enter_async_context(_recorder(root, view, pause, scratch, env, samples))
        except Unavailable as error:
            samples.problem = f"{error} {_LOSS}"
        yield


async def _readable(pids: Sequence[int]) -> dict[int, list[_Dumped]]:
    readable, problems = {}, []
    for pid in pids:
        # Reading a process that is not paused fails now and then.
        for _ in range(3):
            try:
                readable[pid] = await _threads(pid)
            except Unavailable as error:
                problems.append(error)
            else:
                break
    if not readable:
        raise max(problems, key=lambda problem: problem.refused, default=Unavailable(_NO_PID))
    return readable


def _roots(pids: list[int]) -> list[int]:
    descendants = {child.pid for pid in pids for child in guardian.tree(pid)[1:]}
    return [pid for pid in pids if pid not in descendants]


@contextlib.asynccontextmanager
async def _recorder(pid: int, view: str, pause: bool, scratch: Path, env: Env, samples: Samples) -> AsyncIterator[None]:
    path = scratch / f"py-spy-{pid}-{view}.json"
    options = f"--pid {pid} --rate {RATE} --format speedscope".split()
    flags = [*([] if pause else ["--nonblocking"]), "--subprocesses", "--threads", "--full-filenames", *_VIEWS[view]]
    process = await _start("record", *options, *flags, "--output", str(path), env=env)
    try:
        assert process.stdout
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await process.stdout.readline()  # It prints a line once it has attached.
        began = time.monotonic()
        yield
        seconds = time.monotonic() - began
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.send_signal(signal.SIGINT)
        _, errors = await _finish(process)
    try:
        getattr(samples, view).extend(threads := _read(path, pid))
        if view == "wall":
            samples.due += int(seconds * RATE) - 1
            samples.taken += max((thread.samples.total() for thread in threads), default=0)
    except (OSError, msgspec.DecodeError):
        reason = errors.strip().partition("\n")[0] or "it wrote nothing"
        samples.problem = f"py-spy's {view} recording of process {pid} failed: {reason}."
    path.unlink(missing_ok=True)


def _read(path: Path, root: int) -> list[Thread]:
    document = msgspec.json.decode(path.read_bytes(), type=_Speedscope)
    frames = [Frame(frame.file or "", frame.line or 0, frame.name) for frame in document.shared.frames]
    threads = []
    for profile in document.profiles:
        # py-spy's own frames for the process and the thread have no file.
        stacks = {
            indexes: _without_probe([frames[index] for index in reversed(indexes) if frames[index].file])
            for indexes in set(map(tuple, profile.samples))
        }
        process = re.match(r"Process (\d+)", profile.name)
        if order := [stack for indexes in profile.samples if (stack := stacks[tuple(indexes)])]:
            threads.append(Thread(int(process[1]) if process else root, profile.name, Counter(order), order, root))
    return threads


def _without_probe(frames: list[Frame]) -> Stack:
    if any(frame.is_probe and frame.file.endswith(("/sampler.py", "/__init__.py")) for frame in frames):
        return ()  # This is the probe's own thread, or its signal handler.
    return tuple(frame for frame in frames if not frame.is_probe)


async def _start(*arguments: str, env: Env = None) -> asyncio.subprocess.Process:
    # py-spy is installed beside loadgen, in a folder that need not be on PATH.
    program = shutil.which("py-spy", path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]))
    if program is None:
        raise Unavailable("py-spy is not installed. Install it with `pip install py-spy`.")
    pipe = asyncio.subprocess.PIPE
    try:
        return await asyncio.create_subprocess_exec(
            program, *arguments, stdin=asyncio.subprocess.DEVNULL, stdout=pipe, stderr=pipe, env=env
        )
    except OSError as error:
        raise Unavailable(f"{program} could not be started: {error.strerror}.") from None


async def _finish(process: asyncio.subprocess.Process) -> tuple[bytes, str]:
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            output, errors = await process.communicate()
    except TimeoutError:
        output, errors = b"", b"it did not finish in time"
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    return output, errors.decode(errors="replace")
