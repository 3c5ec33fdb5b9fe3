"""Defines what `capacity` adds to result.json."""

from typing import Literal

import msgspec
from msgspec import field

from loadgen.results.figures import Latency, ScheduleFigures
from loadgen.results.verdict import Verdict

Cause = Literal["invariant", "limit", "climbing", "backlog", "generator", "fake", "doubt"]


class OtherLoad(msgspec.Struct, kw_only=True):
    """The machine did this other work during a step.

    Processes that are not the run's used `other_cores` of its `cores`.

    `stolen` is the share of the cores' time that a hypervisor kept back. `queued` is the largest share of the step that
    one of the run's processes spent waiting for a core, perhaps behind another of them.
    """

    cores: int
    other_cores: float = 0.0
    stolen: float = 0.0
    queued: float = 0.0

    @property
    def disturbing(self) -> bool:
        """One busy core among many is harmless, unless we had to wait for it."""
        crowded = self.other_cores >= 0.25 and (self.other_cores >= 0.1 * self.cores or self.queued >= 0.1)
        return crowded or self.stolen >= 0.05

    def __str__(self) -> str:
        parts = []
        if self.other_cores >= 0.1:
            parts.append(f"other processes used {self.other_cores:.1f} of its {self.cores} cores")
        if self.stolen >= 0.02:
            parts.append(f"its host kept back {self.stolen:.0%} of the CPU time")
        if self.queued >= 0.05:
            parts.append(f"a process of this run waited for a core {self.queued:.0%} of the time")
        return ", and ".join(parts)


class CapacityStep(msgspec.Struct, kw_only=True):
    """A step is one trial. `level` is tasks a second, or users. It holds only with the verdict `pass`.

    `cause` says why it did not: a broken check, an exceeded limit, a growing queue of requests, a backlog of the work
    behind them, the generator, or a fake upstream. `confirming` marks the longer steps. `warm_ups` are the rounds in
    its history that were not measured. A step that `lacks_samples` held only for the time being.
    """

    level: float
    verdict: Verdict
    cause: Cause | None = None
    reason: str = ""
    confirming: bool = False
    lacks_samples: bool = False
    throughput: float = 0.0
    latency: Latency | None = None
    errors: int = 0
    schedule: ScheduleFigures | None = None
    generator_cpu: float = 0.0
    folder: str = ""
    duration_s: float = 0.0
    users: int = 0
    warm_ups: list[int] = field(default_factory=list)
    other_load: OtherLoad | None = None


class Capacity(msgspec.Struct, kw_only=True):
    """`low` is the highest level that held and `high` the lowest that did not, in the unit that `searched` names.

    A search over rates sets `per_second`, which is only a `lower_bound` if the service never gave out.
    It is None if the one rate that was asked about did not hold.
    A search over users sets `breaks_at_users`, unless no burst broke anything.

    `range_low` to `range_high` is the bracket of rates, widened to where long steps gave both answers. `settled` is
    False if time ran out before the steps agreed. `other_load` is set only if it was enough to disturb the search.
    `once_behind` is the rate that it served with a queue, if that was clearly lower. The range then reaches down to it.

    Among several variants, each has its own `verdict` and `reason`. `more_than` names the best one that it was shown to
    beat, and `difference` says how it stands to the next lower one.
    """

    per_second: float | None
    searched: Literal["rate", "users"] = "rate"
    low: float = 0.0
    high: float | None = None
    lower_bound: bool = False
    at_least: float | None = None
    breaks_at_users: int | None = None
    gave_out: str = ""
    steps: list[CapacityStep] = field(default_factory=list)
    range_low: float | None = None
    range_high: float | None = None
    settled: bool | None = None
    once_behind: float | None = None
    other_load: OtherLoad | None = None
    variant: str = ""
    verdict: Verdict = "inconclusive"
    reason: str = ""
    more_than: str | None = None
    difference: str = ""
