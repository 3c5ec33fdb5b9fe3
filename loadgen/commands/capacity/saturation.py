"""Measures the CPU that each process of a stage uses during a step, without a profiler to add to it."""

import contextlib
import time
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field

import psutil

from loadgen.machine.workspace import Process
from loadgen.runner.session import Session
from loadgen.runner.watchers.base import Watcher


@dataclass(frozen=True)
class CoreUse:
    """`busiest` has the share of a core that the busiest process of each service, worker and store used, by name."""

    busiest: dict[str, float] = field(default_factory=dict)
    total: float = 0.0


class CoreWatcher(Watcher):
    """`latest` has the figures of the last measured round."""

    latest = CoreUse()

    @contextlib.asynccontextmanager
    async def during(self, session: Session, measured: bool) -> AsyncIterator[None]:
        stage = session.stage
        processes = [*stage.processes, *(store.process for store in stage.stores.values() if store.process)]
        began, before = time.monotonic(), cpu_seconds(processes) if measured else {}
        yield
        if measured:
            seconds, busiest, total = time.monotonic() - began, dict[str, float](), 0.0
            for (name, pid), spent_s in cpu_seconds(processes).items():
                cores = (spent_s - before.get((name, pid), 0.0)) / seconds
                busiest[name], total = max(cores, busiest.get(name, 0.0)), total + cores
            self.latest = CoreUse(busiest, total)


def cpu_seconds(processes: Iterable[Process]) -> dict[tuple[str, int], float]:
    """Returns the CPU time so far of each of these processes and their children, by name and pid."""
    spent = {}
    for process in processes:
        for member in process.tree():
            with contextlib.suppress(psutil.Error):
                times = member.cpu_times()
                spent[process.name, member.pid] = times.user + times.system
    return spent
