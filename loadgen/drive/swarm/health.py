"""Watches a load process during a round, so that its own slowness is never taken for the service's."""

import contextlib
import time
from pathlib import Path

import gevent
import psutil

from loadgen.results.figures import Generator

_TICK_S = 0.01
_BEHIND_S = 0.02
STARVED_BUSY = 0.9
STARVED_LAGGING = 0.25
# A burst keeps the generator flat out for a moment; that is how it should be.
_SHORTEST_JUDGED_S = 0.5


class HealthWatch:
    def __init__(self) -> None:
        self._began, self._cpu, self._queued = time.monotonic(), time.process_time(), _waited_for_a_core_s()
        self._lags: list[float] = []
        self._tick = self._began
        self._ticking = gevent.spawn(self._keep_time)

    def stop(self) -> Generator:
        self._ticking.kill(block=False)
        self._note_lag()
        elapsed = max(time.monotonic() - self._began, 1e-6)
        cpu = (time.process_time() - self._cpu) / elapsed
        busy = cpu + (_waited_for_a_core_s() - self._queued) / elapsed
        lags = sorted(self._lags)
        lagging = sum(lag for lag in lags if lag > _BEHIND_S) / elapsed
        return Generator(
            cpu=cpu,
            lag_p99_s=lags[int(0.99 * len(lags))],
            lag_max_s=lags[-1],
            lagging=lagging,
            memory_bytes=psutil.Process().memory_info().rss,
            starved=elapsed >= _SHORTEST_JUDGED_S and (busy >= STARVED_BUSY or lagging >= STARVED_LAGGING),
        )

    def _keep_time(self) -> None:
        while True:
            gevent.sleep(_TICK_S)
            self._note_lag()

    def _note_lag(self) -> None:
        now = time.monotonic()
        self._lags.append(max(0.0, now - self._tick - _TICK_S))
        self._tick = now


def _waited_for_a_core_s() -> float:
    """A process that shares its core is starved at well under 100% CPU. Only Linux tells."""
    with contextlib.suppress(OSError):
        return int(Path("/proc/self/schedstat").read_text().split()[1]) / 1e9
    return 0.0
