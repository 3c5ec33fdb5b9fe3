"""What `compare` adds to result.json."""

from typing import Literal

import msgspec
from msgspec import field

from loadgen.results.verdict import Verdict


class Interval(msgspec.Struct):
    """Candidate over baseline: the geometric mean of the pairs' ratios, with its 95% interval."""

    ratio: float
    low: float
    high: float


class Observation(msgspec.Struct, kw_only=True):
    """One measured round of one side. `folder` holds its history, and is relative to the run folder."""

    throughput: float
    p50_s: float | None
    p99_s: float | None
    starved: bool
    folder: str


class Pair(msgspec.Struct, kw_only=True):
    baseline: Observation
    candidate: Observation
    baseline_first: bool


class Comparison(msgspec.Struct, kw_only=True):
    """`ratio`, `low` and `high` are for throughput, and None where too few pairs could be measured.

    `verdict` is on speed alone. Under a Rate, whose schedule sets the throughput, it is also `judged_on` p50.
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
