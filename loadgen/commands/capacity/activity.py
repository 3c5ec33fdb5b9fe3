"""Records the signs that a system is working: its processes run, its stores are written to, and its queues move."""

import asyncio
import contextlib
import math
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from loadgen.commands.capacity.late_work import Sign
from loadgen.machine.workspace import Process
from loadgen.probe.mailbox import Probe
from loadgen.runner.gauges import read_gauge
from loadgen.scenario.gauge import Gauge
from loadgen.stage.stage import Stage
from loadgen.stage.state import State

TICK_S = 0.05
# A job that computes never waits, so this much CPU time counts as one waking.
_WAKING_S = 0.01
_TREE_LASTS_S = 0.5
_QUEUE_TICK_S, _QUEUE_PAUSE_S = 0.2, 0.6
_HAS_THREAD_FIGURES = Path("/proc/self/schedstat").exists()


class Wakings:
    """Counts how often the threads of a process and its children ran. Even a job that only sleeps wakes one."""

    def __init__(self, process: Process) -> None:
        self._process, self._listed_at = process, -_TREE_LASTS_S
        self._members: list[psutil.Process] = []
        self._totals: dict[int, float] = {}
        self._alive: set[int] = set()
        self._descriptors = 0

    async def since_last(self) -> float:
        """Gives 0 while descriptors are being closed, since a server wakes to close each connection that is idle."""
        if time.monotonic() > self._listed_at + _TREE_LASTS_S:
            self._members, self._listed_at = self._process.tree(), time.monotonic()
        totals, descriptors = dict[int, float](), 0
        for member in self._members:
            with contextlib.suppress(psutil.Error, OSError):
                totals |= _totals(member)
                descriptors += member.num_fds()
        amount = sum(max(0.0, total - self._totals.get(thread, 0.0)) for thread, total in totals.items())
        amount += len(self._alive - totals.keys())  # A thread that has ended ran once more.
        is_closing = descriptors < self._descriptors
        self._totals, self._alive, self._descriptors = self._totals | totals, set(totals), descriptors
        return 0.0 if is_closing else amount


def _totals(process: psutil.Process) -> dict[int, float]:
    """Returns the wakings so far of each thread. Linux counts them only by thread, and macOS only by process."""
    if not _HAS_THREAD_FIGURES:
        return {process.pid: process.num_ctx_switches().voluntary + sum(process.cpu_times()[:2]) / _WAKING_S}
    totals = {}
    for thread in os.listdir(f"/proc/{process.pid}/task"):
        with contextlib.suppress(OSError), open(f"/proc/{process.pid}/task/{thread}/schedstat", "rb") as file:
            ran_ns, _, runs = file.read().split()
            totals[int(thread)] = int(runs) + int(ran_ns) / 1e9 / _WAKING_S
    return totals


def _changes(read: Callable[[], Awaitable[object]]) -> Callable[[], Awaitable[float]]:
    """Makes a function that gives 1 if `read` gives something else than it did the last time, and otherwise 0."""
    last: object = None

    async def since_last() -> float:
        nonlocal last
        earlier, last = last, await read()
        return float(last != earlier)

    return since_last


@dataclass
class QueueWatch:
    """Holds when the queues in memory `moved`, and how many items were `waiting` in them at the last look.

    Asking wakes a process too, so `asked` has the span of each question. `usual` items are no sign of work, since a
    pool keeps its idle connections in a queue.
    """

    usual: int = 0
    waiting: int = 0
    moved: dict[Sign, list[float]] = field(default_factory=dict)
    asked: list[tuple[float, float]] = field(default_factory=list)

    @property
    def has_work(self) -> bool:
        return self.waiting > self.usual


async def count_queued(stage: Stage) -> int:
    pids = [member.pid for each in stage.processes for member in each.tree()]
    return sum((await Probe(stage.scratch, active=False).queued(pids)).values())


async def follow_queues(stage: Stage, watch: QueueWatch, patience_s: float) -> None:
    """Notes when the queues in each Python process's memory get shorter, and returns once none does.

    Wakings miss a task whose timer fires together with the server's own, and a long job that waits in silence. So a
    queue with work in it gets `patience_s` to move.
    """
    probe, now = Probe(stage.scratch, active=False), stage.workspace.now
    owners = {member.pid: _sign_of(stage, each) for each in stage.processes for member in each.tree()}
    lengths, shorter_s = dict.fromkeys(owners, 0), now()
    while lengths and now() < shorter_s + (patience_s if watch.has_work else _QUEUE_PAUSE_S):
        watch.asked.append((began_s := now(), math.inf))
        earlier, found = lengths, await probe.queued(lengths)
        watch.asked[-1], watch.waiting = (began_s, now()), sum(found.values())
        for pid in (pid for pid, length in found.items() if length < earlier.get(pid, 0)):
            watch.moved.setdefault(owners[pid], []).append(shorter_s := began_s)
        if lengths := {pid: length for pid, length in found.items() if length and pid in owners}:
            await asyncio.sleep(_QUEUE_TICK_S)


def _sign_of(stage: Stage, process: Process) -> Sign:
    return Sign("worker" if process in stage.workers else "service", process.name)


@contextlib.asynccontextmanager
async def recording(state: State) -> AsyncIterator[dict[Sign, list[tuple[float, float]]]]:
    """Fills the lists with ticks for as long as the block lasts. Times are the history's."""
    stage, ticks = state.stage, dict[Sign, list[tuple[float, float]]]()

    async def record(sign: Sign, since_last: Callable[[], Awaitable[float]], every_s: float) -> None:
        await since_last()
        while is_recording:
            await asyncio.sleep(every_s)
            amount = await since_last()
            ticks[sign].append((stage.workspace.now(), amount))

    def level_of(gauge: Gauge) -> Callable[[], Awaitable[object]]:
        async def read() -> float:
            return (await read_gauge(gauge, state)).level or 0.0

        return read

    signs = [
        *((_sign_of(stage, each), Wakings(each).since_last, TICK_S) for each in stage.processes),
        *((Sign("store", name), _changes(store.write_mark), TICK_S) for name, store in stage.stores.items()),
        *((Sign("gauge", each.name), _changes(level_of(each)), each.every) for each in stage.scenario.gauges),
    ]
    ticks.update({sign: [] for sign, *_ in signs})
    is_recording = True
    tasks = [asyncio.create_task(record(*each)) for each in signs]
    try:
        yield ticks
    finally:
        is_recording = False  # On Python 3.11 a client's wait_for can swallow the cancellation.
        for task in tasks:
            task.cancel()
        for outcome in await asyncio.gather(*tasks, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome
