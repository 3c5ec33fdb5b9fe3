"""What the load measured, against which all waiting is weighed."""

import math
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

import msgspec

from loadgen.profiler.traffic import Traffic

T = TypeVar("T")

# Smaller causes are noise at this number of samples, and not worth a change.
LEAST_SHARE = 0.05
# Any busy service has waits this small, and ending one would hardly show.
MINOR_SHARE = 0.15


class OperationTotals(NamedTuple):
    """`quick_s` is the latency of its quickest ok requests, which waited least. It is 0 if none was ok."""

    requests: int
    quick_s: float


class Totals(msgspec.Struct, frozen=True, kw_only=True):
    """`latency_s` is summed over all requests, and `duration_s` is the time under load.

    `who` is the subject of a sentence about that time.
    """

    who: str = "Requests"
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

    def work_s(self, traffic: Traffic) -> dict[str, float]:
        """Gives the time that each operation's requests take with no queue, which falls on cheap requests too."""
        alone = {name: request.latency_s for name, request in traffic.typical().items()}
        return {
            name: each.requests * (min(each.quick_s or math.inf, alone[name]) if name in alone else each.quick_s)
            for name, each in self.operations.items()
        }

    def parts_of_work(self, traffic: Traffic) -> dict[str, float]:
        work_s = self.work_s(traffic)
        return {name: seconds / sum(work_s.values()) for name, seconds in work_s.items() if seconds}


def heaviest(weights: Mapping[T, float]) -> T | None:
    return max(weights, key=weights.__getitem__, default=None)
