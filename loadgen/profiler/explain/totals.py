"""What the load measured, against which all waiting is weighed."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeVar

import msgspec

from loadgen.results.findings import Finding

T = TypeVar("T")

# Smaller causes are noise at this number of samples, and not worth a change.
LEAST_SHARE = 0.05


class OperationTotals(NamedTuple):
    """`quick_s` is the latency of its quickest ok requests, which waited least. It is 0 if none was ok."""

    requests: int
    quick_s: float


class Totals(msgspec.Struct, frozen=True, kw_only=True):
    """`latency_s` is summed over all requests, and `duration_s` is the time under load."""

    requests: int
    latency_s: float
    duration_s: float
    generator_starved: bool = False
    operations: dict[str, OperationTotals] = {}

    @property
    def per_second(self) -> float:
        return self.requests / self.duration_s

    def share(self, seconds: float) -> float:
        return min(1.0, seconds / self.latency_s) if self.latency_s else 0.0


def total_share(findings: Iterable[Finding]) -> float:
    return min(1.0, sum(finding.share or 0.0 for finding in findings))


def heaviest(weights: Mapping[T, float]) -> T | None:
    return max(weights, key=weights.__getitem__, default=None)
