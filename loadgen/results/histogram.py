"""Percentiles of any number of durations, in bounded memory."""

import collections
import math
from collections.abc import Iterable

_SHORTEST_S = 1e-7


class Histogram:
    """Counts durations in buckets whose width grows with them. A percentile is right to within `precision`."""

    __slots__ = ("_buckets_per_e", "_counts")

    def __init__(self, precision: float = 0.01) -> None:
        self._buckets_per_e = 0.5 / precision
        self._counts: collections.Counter[int] = collections.Counter()

    def __len__(self) -> int:
        return self._counts.total()

    def add(self, durations_s: Iterable[float]) -> None:
        log, floor, scale = math.log, math.floor, self._buckets_per_e
        self._counts.update(floor(log(s if s > _SHORTEST_S else _SHORTEST_S) * scale) for s in durations_s)

    def absorb(self, other: "Histogram") -> None:
        """Adds the counts of a histogram that has the same precision."""
        self._counts.update(other._counts)

    def count_over(self, duration_s: float) -> int:
        """Counts the durations in the buckets whose middle is over this one."""
        edge = math.log(max(duration_s, _SHORTEST_S)) * self._buckets_per_e - 0.5
        return sum(count for bucket, count in self._counts.items() if bucket > edge)

    def percentile(self, percent: int) -> float:
        """Gives the nearest-rank percentile. The histogram must not be empty."""
        return self.at_rank(math.ceil(len(self) * percent / 100))

    def at_rank(self, rank: int) -> float:
        """Gives the middle of the bucket that holds this duration, counting from 1 for the shortest."""
        for bucket in sorted(self._counts):
            rank -= self._counts[bucket]
            if rank <= 0:
                return math.exp((bucket + 0.5) / self._buckets_per_e)
        raise IndexError("the histogram holds too few durations")
