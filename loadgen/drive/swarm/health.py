"""Watches a load process during a round, so that its own slowness is never taken for the service's."""

import collections
import contextlib
import itertools
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import gevent
import psutil

from loadgen.results.figures import Generator
from loadgen.results.histogram import Histogram
from loadgen.scenario.base_load import Stretch

_TICK_S = 0.01
_BEHIND_S = 0.02
STARVED_BUSY = 0.9
STARVED_LAGGING = 0.25
# A burst keeps the generator flat out for a moment; that is how it should be.
_SHORTEST_JUDGED_S = 0.5
_SHORTEST_JUDGED_STEP_S = 2.0


class HealthTotals(NamedTuple):
    """These are running totals, in seconds."""

    clock: float
    cpu: float
    queued: float
    behind: float

    def starved_since(self, earlier: "HealthTotals", shortest_s: float) -> bool:
        elapsed = self.clock - earlier.clock
        busy, behind = self.cpu - earlier.cpu + self.queued - earlier.queued, self.behind - earlier.behind
        return elapsed >= shortest_s and (busy >= STARVED_BUSY * elapsed or behind >= STARVED_LAGGING * elapsed)


class HealthWatch:
    """Measures how busy and how late this process is, from now until `stop`.

    Each of the `steps` is judged by itself too: the calm around a spike would hide that the spike starved us.
    """

    def __init__(self, steps: Sequence[Stretch] = ()) -> None:
        self._behind_s = self._longest_lag_s = 0.0
        self._lags = Histogram()
        self._readings = [self._read()]
        self._tick = began = self._readings[0].clock
        self._step_ends = collections.deque(began + end for end in itertools.accumulate(s.seconds for s in steps))
        self._ticking = gevent.spawn(self._keep_time)

    def stop(self) -> Generator:
        self._ticking.kill(block=False)
        self._note_lag()
        first, last = self._readings[0], self._read()
        elapsed = max(last.clock - first.clock, 1e-6)
        steps = itertools.pairwise([*self._readings, last])
        return Generator(
            cpu=(last.cpu - first.cpu) / elapsed,
            lag_p99_s=min(self._lags.at_rank(int(0.99 * len(self._lags)) + 1), self._longest_lag_s),
            lag_max_s=self._longest_lag_s,
            lagging=self._behind_s / elapsed,
            memory_bytes=psutil.Process().memory_info().rss,
            starved=last.starved_since(first, _SHORTEST_JUDGED_S)
            or any(end.starved_since(start, _SHORTEST_JUDGED_STEP_S) for start, end in steps),
        )

    def _keep_time(self) -> None:
        while True:
            gevent.sleep(_TICK_S)
            self._note_lag()
            while self._step_ends and self._step_ends[0] <= self._tick:
                self._step_ends.popleft()
                self._readings.append(self._read())

    def _note_lag(self) -> None:
        now = time.monotonic()
        lag, self._tick = max(0.0, now - self._tick - _TICK_S), now
        self._lags.add([lag])
        self._longest_lag_s = max(self._longest_lag_s, lag)
        self._behind_s += lag if lag > _BEHIND_S else 0.0

    def _read(self) -> HealthTotals:
        return HealthTotals(time.monotonic(), time.process_time(), _waited_for_a_core_s(), self._behind_s)


def _waited_for_a_core_s() -> float:
    """Returns how long this process has waited for a core.

    A process that shares its core is starved at well under 100% CPU. Only Linux tells.
    """
    with contextlib.suppress(OSError):
        return int(Path("/proc/self/schedstat").read_text().split()[1]) / 1e9
    return 0.0
