"""Summarises latencies: exactly while there are few, and from a histogram beyond that."""

import math
from array import array
from collections.abc import Iterable

from loadgen.results.figures import Latency
from loadgen.results.histogram import Histogram

MOST_EXACT = 250_000
_PRECISION = 0.001
_PERCENTS = (50, 95, 99)


class Latencies:
    """Add to `raw`, and call `compact` now and then. Up to MOST_EXACT are kept as they are, and more in buckets."""

    __slots__ = ("_buckets", "_max_s", "_total_s", "raw")

    def __init__(self) -> None:
        self.raw = array("d")
        self._buckets = Histogram(_PRECISION)
        self._max_s = self._total_s = 0.0

    @property
    def count(self) -> int:
        return len(self.raw) + len(self._buckets)

    def count_over(self, limit_s: float) -> int:
        in_buckets = self._buckets.count_over(limit_s) if self._max_s > limit_s else 0
        return in_buckets + sum(latency > limit_s for latency in self.raw)

    def at_rank(self, rank: int) -> float:
        """Gives the latency at this place, counting from 1 for the shortest. A place beyond either end is that end."""
        self.compact()
        rank = max(1, min(rank, self.count))
        return min(self._max_s, self._buckets.at_rank(rank)) if self._buckets else sorted(self.raw)[rank - 1]

    def absorb(self, other: "Latencies") -> None:
        self.raw.extend(other.raw)
        self._buckets.absorb(other._buckets)
        self._max_s, self._total_s = max(self._max_s, other._max_s), self._total_s + other._total_s
        self.compact()

    def compact(self) -> None:
        if self.raw and (self._buckets or len(self.raw) > MOST_EXACT):
            self._buckets.add(self.raw)
            self._max_s, self._total_s = max(self._max_s, max(self.raw)), self._total_s + sum(self.raw)
            del self.raw[:]

    def summary(self) -> Latency | None:
        self.compact()
        if not self._buckets:
            return summarise(self.raw)
        p50, p95, p99 = (min(self._max_s, self._buckets.percentile(percent)) for percent in _PERCENTS)
        return Latency(p50_s=p50, p95_s=p95, p99_s=p99, max_s=self._max_s, total_s=self._total_s)


def summarise(latencies: Iterable[float]) -> Latency | None:
    """Gives nearest-rank percentiles, so each is a latency that some request really had."""
    ordered = sorted(latencies)
    if not ordered:
        return None
    p50, p95, p99 = (ordered[math.ceil(len(ordered) * percent / 100) - 1] for percent in _PERCENTS)
    return Latency(p50_s=p50, p95_s=p95, p99_s=p99, max_s=ordered[-1], total_s=sum(ordered))
