"""Defines what `compare` and `diff` add to result.json."""

from typing import Literal

import msgspec
from msgspec import field

from loadgen.results.verdict import Verdict
from loadgen.wording import times

Method = Literal["rounds", "slices", "together", "one-core"]
OperationOutcome = Literal["slower", "refused more", "looks slower", "unsure", "too few samples", "within tolerance"]


class Interval(msgspec.Struct):
    """`ratio` is the geometric mean of the pairs' ratios, candidate over baseline. The interval is of 95% or more."""

    ratio: float
    low: float
    high: float

    @property
    def bounds(self) -> str:
        """Writes both ends, in the one way that every sentence and table has them."""
        return f"{times(self.low)} to {times(self.high)}"


class Observation(msgspec.Struct, kw_only=True):
    """This is one measured round of one side. `folder` holds its history, and is relative to the run folder.

    `throughput` counts the requests that were ok, or refused as the scenario expects.
    """

    throughput: float
    p50_s: float | None
    p99_s: float | None
    starved: bool
    folder: str
    limiting_fake: str = ""
    """This is the fake upstream that starved the round, if one did."""


class Pair(msgspec.Struct, kw_only=True):
    baseline: Observation
    candidate: Observation
    baseline_first: bool


class OperationSide(msgspec.Struct, kw_only=True):
    """This is one operation on one side. Its latencies are geometric means over rounds, or a stored run's own."""

    requests: int = 0
    ok: int = 0
    p50_s: float | None = None
    p95_s: float | None = None


class OperationComparison(msgspec.Struct, kw_only=True):
    """`p50` and `p95` are None where under two pairs had the operation on both sides.

    An operation with "too few samples" is inconclusive. It allows a pass only where names differ by an id.
    """

    name: str
    verdict: Verdict
    outcome: OperationOutcome
    p50: Interval | None = None
    p95: Interval | None = None
    baseline: OperationSide = field(default_factory=OperationSide)
    candidate: OperationSide = field(default_factory=OperationSide)
    message: str = ""


class Comparison(msgspec.Struct, kw_only=True):
    """`ratio`, `low` and `high` are for throughput, and None where too few pairs could be measured.

    `verdict` is on speed alone. Under a Rate with a --tolerance, it is also `judged_on` the p50 of all requests.
    `method` is None for two stored runs. `needs_s` is about how much longer an inconclusive one would have to go on.
    """

    ratio: float | None
    low: float | None
    high: float | None
    verdict: Verdict
    baseline: str
    candidate: str
    tolerance: float
    p50: Interval | None = None
    p99: Interval | None = None
    pairs: list[Pair] = field(default_factory=list)
    generator_limited: bool = False
    explanation: str = ""
    planned_pairs: int = 0
    judged_on: Literal["throughput", "p50"] = "throughput"
    operations: list[OperationComparison] = field(default_factory=list)
    latency_tolerance: float | None = None
    method: Method | None = "rounds"
    method_reason: str = ""
    needs_s: float | None = None

    @property
    def throughput(self) -> Interval | None:
        if self.ratio is None or self.low is None or self.high is None:
            return None
        return Interval(self.ratio, self.low, self.high)

    def is_excused(self, operation: OperationComparison) -> bool:
        """Says whether the operation was not judged, and the comparison has its verdict all the same."""
        return operation.outcome == "too few samples" and self.verdict != "inconclusive"

    @property
    def slowed(self) -> list[str]:
        """Lists the names of the operations that are slower or look it, the worst first."""
        return [each.name for each in self.operations if each.outcome in ("slower", "looks slower")]
