"""What `capacity` adds to result.json."""

from typing import Literal

import msgspec
from msgspec import field

from loadgen.results.figures import Latency, Schedule
from loadgen.results.verdict import Verdict

Cause = Literal["invariant", "limit", "climbing", "generator", "doubt"]


class Step(msgspec.Struct, kw_only=True):
    """One trial. `level` is tasks a second, or users. It holds only with the verdict `pass`.

    `cause` says why it did not: a broken check, an exceeded limit, a growing queue, or the generator.
    """

    level: float
    verdict: Verdict
    cause: Cause | None = None
    reason: str = ""
    confirming: bool = False
    throughput: float = 0.0
    latency: Latency | None = None
    errors: int = 0
    schedule: Schedule | None = None
    generator_cpu: float = 0.0
    folder: str = ""


class Capacity(msgspec.Struct, kw_only=True):
    """`low` is the highest level that held and `high` the lowest that did not, in the unit that `searched` names.

    A search over rates sets `per_second`, which is only a `lower_bound` if the service never gave out.
    A search over users sets `breaks_at_users`, unless no burst broke anything.
    """

    per_second: float | None
    searched: Literal["rate", "users"] = "rate"
    low: float = 0.0
    high: float | None = None
    lower_bound: bool = False
    at_least: float | None = None
    breaks_at_users: int | None = None
    gave_out: str = ""
    steps: list[Step] = field(default_factory=list)
