"""Percentiles of any number of latencies, in bounded memory."""

import bisect
import collections
import itertools
import math
from array import array
from collections.abc import Iterable

from loadgen.results.figures import Latency

MOST_EXACT = 250_000
# A bucket is 0.2% wide, so its middle is within 0.1% of all that it holds.
_BUCKETS_PER_E = 500
_SHORTEST_S = 1e-7
_PERCENTS = (50, 95, 99)


class Latencies:
    """Add to `raw`, and call `compact` now and then. Up to MOST_EXACT are kept as they are, and more in buckets."""

    __slots__ = ("_buckets", "_max_s", "_total_s", "raw")

    def __init__(self) -> None:
        self.raw = array("d")
        self._buckets: collections.Counter[int] = collections.Counter()
        self._max_s = self._total_s = 0.0

    def absorb(self, other: "Latencies") -> None:
        self.raw.extend(other.raw)
        self._buckets.update(other._buckets)
        self._max_s, self._total_s = max(self._max_s, other._max_s), self._total_s + other._total_s
        self.compact()

    def compact(self) -> None:
        if self.raw and (self._buckets or len(self.raw) > MOST_EXACT):
            log, floor = math.log, math.floor
            self._buckets.update(floor(log(s if s > _SHORTEST_S else _SHORTEST_S) * _BUCKETS_PER_E) for s in self.raw)
            self._max_s, self._total_s = max(self._max_s, max(self.raw)), self._total_s + sum(self.raw)
            del self.raw[:]

    def summary(self) -> Latency | None:
        self.compact()
        if not self._buckets:
            return summarise(self.raw)
        buckets = sorted(self._buckets)
        ranks = list(itertools.accumulate(self._buckets[bucket] for bucket in buckets))
        found = (buckets[bisect.bisect_left(ranks, math.ceil(ranks[-1] * percent / 100))] for percent in _PERCENTS)
        p50, p95, p99 = (min(self._max_s, math.exp((bucket + 0.5) / _BUCKETS_PER_E)) for bucket in found)
        return Latency(p50_s=p50, p95_s=p95, p99_s=p99, max_s=self._max_s, total_s=self._total_s)


def summarise(latencies: Iterable[float]) -> Latency | None:
    """Nearest-rank percentiles: each is a latency that some request really had."""
    ordered = sorted(latencies)
    if not ordered:
        return None
    p50, p95, p99 = (ordered[math.ceil(len(ordered) * percent / 100) - 1] for percent in _PERCENTS)
    return Latency(p50_s=p50, p95_s=p95, p99_s=p99, max_s=ordered[-1], total_s=sum(ordered))
