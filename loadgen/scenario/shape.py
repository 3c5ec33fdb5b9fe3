"""Defines a load whose level changes over time: a ramp, a spike or a soak."""

import math
from typing import TYPE_CHECKING, ClassVar, Literal, Self

from msgspec.structs import force_setattr

from loadgen.scenario.base_load import MAX_RATE_PER_S, MAX_USERS, BaseLoad, Levels, Stretch, Unit
from loadgen.scenario.validate import Validator
from loadgen.wording import counted

MAX_STEPS = 1000
_EXAMPLE = "[(30, 100), (60, 100), (10, 0)]"
_USERS_FOR_A_RATE = 1000
# Where each user has to log in, a rate gets only as many as it needs if a task takes this long.
_SLOW_TASK_S = 2
_FEWEST_USERS_FOR_A_RATE = 20


class Shape(BaseLoad, kw_only=True, frozen=True):
    """A shape is a list of steps, each of (seconds, level).

    The level starts at 0, and moves in a straight line to that of each step. A step of 0 seconds jumps.

    `Shape(users=steps)` is a closed loop, like Steady. `Shape(per_second=steps)` is an open one, like Rate, and there
    `users` is the most tasks in flight. Once built, `users` is a number in both, as it is in every load.
    """

    overtime_s: ClassVar[float] = 5.0

    users: int = None  # type: ignore[assignment]
    per_second: Levels | None = None
    arrivals: Literal["even", "poisson"] = "even"
    _user_levels: Levels | None = None
    _users_by_default: bool = False

    if TYPE_CHECKING:

        def __init__(
            self,
            *,
            users: Levels | int | None = None,
            per_second: Levels | None = None,
            arrivals: Literal["even", "poisson"] = "even",
        ) -> None: ...

    def __post_init__(self) -> None:
        if self.per_second is None and self._user_levels is None:
            force_setattr(self, "_user_levels", self.users)
        self._check()
        field = "per_second" if self.scheduled else "_user_levels"
        force_setattr(self, field, tuple((seconds, level) for seconds, level in self._levels))
        with Validator(self) as rules:
            rules.require(self.seconds, "its steps last 0 seconds. Hold the level after a jump: [(0, 100), (60, 100)].")
            rules.require(self.peak or not self.seconds, "its level is 0 throughout, so nothing would be sent.")
        if not self.scheduled:
            force_setattr(self, "users", round(self.peak))
        elif self.users is None:
            force_setattr(self, "users", min(_USERS_FOR_A_RATE, math.ceil(sum(step.area for step in self.steps()))))
            force_setattr(self, "_users_by_default", True)

    def _check(self) -> None:
        levels = self._levels
        with Validator(self) as rules:
            rules.require(
                self.arrivals in ("even", "poisson"), f'arrivals={self.arrivals!r}; give "even" or "poisson".'
            )
            rules.require(self.scheduled or self.arrivals == "even", "arrivals= is for a shape of per_second=.")
            if self.scheduled and isinstance(self.users, list | tuple):
                rules.require(False, "give steps for users or for per_second, not both. With a rate, users is a cap.")
            elif self.scheduled and self.users is not None:
                rules.count("users", self.users, most=MAX_USERS)
            if not isinstance(levels, list | tuple) or not levels:
                rules.require(False, f"give a list of (seconds, level), as in {self.unit}={_EXAMPLE}.")
            elif len(levels) > MAX_STEPS:
                rules.require(False, f"it has {len(levels):,} steps; give at most {MAX_STEPS:,}.")
            else:
                for index, step in enumerate(levels):
                    self._check_step(rules, index, step)

    def _check_step(self, rules: Validator, index: int, step: object) -> None:
        if not isinstance(step, list | tuple) or len(step) != 2:
            rules.require(False, f"step {index + 1} is {step!r}; each step is (seconds, level), as in {_EXAMPLE}.")
            return
        seconds, level = step
        rules.number(f"step {index + 1}: seconds", seconds, "seconds", zero=True, most=10**9)
        if self.scheduled:
            rules.number(f"step {index + 1}: per_second", level, "tasks a second", zero=True, most=MAX_RATE_PER_S)
        else:
            whole = isinstance(level, float) and level.is_integer()
            rules.count(f"step {index + 1}: users", int(level) if whole else level, least=0, most=MAX_USERS)

    @property
    def _levels(self) -> Levels:
        return (self.per_second if self.scheduled else self._user_levels) or ()

    @property
    def unit(self) -> Unit:
        return "users" if self.per_second is None else "per_second"

    @property
    def shaped(self) -> bool:
        return True

    @property
    def duration(self) -> float:
        return self.seconds

    @property
    def peak(self) -> float:
        return max((max(step.from_level, step.to_level) for step in self.steps()), default=0)

    def steps(self) -> tuple[Stretch, ...]:
        before = [0, *(level for _, level in self._levels)]
        return tuple(Stretch(seconds, before[i], level) for i, (seconds, level) in enumerate(self._levels) if seconds)

    def overridden(self, users: int | None = None, rounds: int | None = None, duration: float | None = None) -> Self:
        """--duration scales the seconds. --users scales a shape of users to that peak, and is a rate's cap."""
        shape = super().overridden(rounds=rounds)
        with Validator(self) as rules:
            if duration is not None:
                rules.seconds("duration", duration)
            if users is not None:
                rules.count("users", users, most=MAX_USERS)
        shape = shape if duration is None else shape.lasting(duration)
        if users is None:
            return shape
        if self.scheduled:
            return shape._with(users=users, _users_by_default=False)
        scale = users / self.peak
        levels = [
            (seconds, min(users, max(1, round(level * scale))) if level else 0) for seconds, level in shape._levels
        ]
        return shape._with(_user_levels=levels)

    def lasting(self, seconds: float) -> Self:
        total = self.seconds
        levels = [(own * seconds / total, level) for own, level in self._levels]
        return self._with(per_second=levels) if self.scheduled else self._with(_user_levels=levels)

    def with_set_up(self) -> Self:
        needed = max(_FEWEST_USERS_FOR_A_RATE, math.ceil(self.peak * _SLOW_TASK_S))
        return self._with(users=min(self.users, needed)) if self._users_by_default else self

    def __str__(self) -> str:
        what, steps = "tasks a second" if self.scheduled else "users", len(self.steps())
        return f"up to {self.peak:,g} {what} in {counted(steps, 'step')} over {self.seconds:,g} s"
