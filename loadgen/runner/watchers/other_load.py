"""Measures what else the machine does during a round, since that takes cores from the service."""

import contextlib
import time
from collections.abc import AsyncIterator
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import psutil

from loadgen.machine import guardian
from loadgen.results.capacity import OtherLoad
from loadgen.runner.session import Session
from loadgen.runner.watchers.base import Watcher


class _Reading(NamedTuple):
    """These are running totals, in seconds. `queued` has one for each process."""

    clock: float
    busy: float
    stolen: float
    own: float
    queued: dict[int, float]


class OtherLoadWatcher(Watcher):
    """Measures the CPU use of all processes except loadgen, what it started, and the service.

    `latest` has the figures of the last measured round.
    """

    def __init__(self) -> None:
        self.latest: OtherLoad | None = None
        self._rounds: list[tuple[float, OtherLoad]] = []
        process = psutil.Process()
        self._cores = process.cpu_affinity() if hasattr(process, "cpu_affinity") else None  # macOS has none.

    @contextlib.asynccontextmanager
    async def during(self, session: Session, measured: bool) -> AsyncIterator[None]:
        roots = {psutil.Process().pid} | (_listeners(session) if measured and session.stage.plan.url else set())
        before = self._read(roots) if measured else None
        yield
        if before:
            after = self._read(roots)
            seconds, cores = after.clock - before.clock, len(self._cores or psutil.cpu_times(percpu=True))
            waits = (after.queued[pid] - waited for pid, waited in before.queued.items() if pid in after.queued)
            self.latest = OtherLoad(
                cores=cores,
                other_cores=max(0.0, (after.busy - before.busy) - (after.own - before.own)) / seconds,
                stolen=(after.stolen - before.stolen) / seconds / cores,
                queued=max(waits, default=0.0) / seconds,
            )
            self._rounds.append((seconds, self.latest))

    def disturbance(self) -> OtherLoad | None:
        """Returns the mean over all measured rounds, if that is enough to disturb them."""
        if not self._rounds:
            return None
        lengths, loads = zip(*self._rounds, strict=True)
        mean = OtherLoad(
            cores=loads[0].cores,
            other_cores=fmean([load.other_cores for load in loads], lengths),
            stolen=fmean([load.stolen for load in loads], lengths),
            queued=fmean([load.queued for load in loads], lengths),
        )
        return mean if mean.disturbing else None

    def _read(self, roots: set[int]) -> _Reading:
        own, queued = 0.0, {}
        for process in {member for root in roots for member in guardian.tree(root)}:
            with contextlib.suppress(psutil.Error, OSError):
                times = process.cpu_times()
                own += times.user + times.system + times.children_user + times.children_system
                queued[process.pid] = int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[1]) / 1e9
        cores = [each for index, each in enumerate(psutil.cpu_times(True)) if not self._cores or index in self._cores]
        # Interrupts are left out: most of them carry our own requests.
        busy = sum(each.user + each.nice + each.system for each in cores)
        return _Reading(time.monotonic(), busy, sum(getattr(each, "steal", 0.0) for each in cores), own, queued)


def _listeners(session: Session) -> set[int]:
    with contextlib.suppress(psutil.Error):
        port = session.stage.client.target.port
        listening = (each for each in psutil.net_connections("tcp") if each.status == psutil.CONN_LISTEN)
        return {each.pid for each in listening if each.pid and each.laddr and each.laddr.port == port}
    return set()
