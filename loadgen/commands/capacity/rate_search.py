"""Chooses the rates and lengths of a capacity search's steps, from the outcomes so far. The caller takes the steps.

Short steps find the edge roughly. Longer ones narrow it, and are doubled for as long as they overturn shorter ones: a
slow queue hides in a short step, and a stall or a swing of latency can fill one.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from loadgen.commands.capacity.bracket import Bracket
from loadgen.results.verdict import Verdict

PRECISION = 0.04
_ROUGH_PRECISION = 0.1
# Past this much load, in short steps or in long ones, a search only makes sure of what it has.
_BUDGET_SHORT_STEPS, _BUDGET_LONG_STEPS = 30, 10
# The curve has a step in each of these parts of the capacity, with this many tasks if a long step can give them.
_CURVE = ((0.35, 0.7), (0.15, 0.35))
_CURVE_TASKS = 200
_LOWEST_CURVE_RATE = 3


class PlannedTrial(NamedTuple):
    level: int
    seconds: float


@dataclass(frozen=True)
class TrialOutcome:
    """How one step went. A `final` one, such as a lost write, is never overturned. A `faint` one may be jitter."""

    level: int
    seconds: float
    verdict: Verdict
    final: bool = False
    faint: bool = False

    @property
    def held(self) -> bool:
        return self.verdict == "pass"


@dataclass
class RateSearch:
    """With `only_start`, the question is whether `start` holds, so the search ends once that has surely failed."""

    start: int
    most: int
    short_s: float
    long_s: float
    only_start: bool = False
    outcomes: list[TrialOutcome] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._edge_s = self.long_s
        self._budget_s = max(_BUDGET_SHORT_STEPS * self.short_s, _BUDGET_LONG_STEPS * self.long_s)
        self._latest: dict[int, TrialOutcome] = {}
        self._overturned: list[TrialOutcome] = []

    @property
    def high(self) -> int | None:
        """The lowest rate whose latest step did not hold."""
        return min((level for level, last in self._latest.items() if not last.held), default=None)

    @property
    def low(self) -> int:
        """The highest rate below that whose latest step held."""
        high = self.high
        return max((level for level in self._latest if high is None or level < high), default=0)

    @property
    def settled(self) -> bool:
        """Says whether the longest steps agree with the shorter ones on both sides of a narrow bracket."""
        return not self._disputed() and self._bracket(PRECISION).next_level() is None

    @property
    def cut_short(self) -> bool:
        """Says whether the one rate that was asked about has failed, and no other was tried."""
        return self.only_start and list(self._latest) == [self.start] and self._latest[self.start].verdict == "fail"

    def spread(self) -> tuple[int, int | None]:
        """Returns the bracket, widened to every rate at which long steps gave both answers."""
        low, high = self.low, self.high
        long = [each for each in self.outcomes if each.seconds >= self.long_s]
        failed = min((each.level for each in long if each.verdict == "fail"), default=low)
        held = max((each.level for each in long if each.held), default=0)
        return min(low, failed), high and max(high, held)

    def record(self, outcome: TrialOutcome) -> None:
        before = self._latest.get(outcome.level)
        if before and {before.verdict, outcome.verdict} == {"pass", "fail"} and not before.faint:
            self._overturned.append(outcome)
        self._latest[outcome.level] = outcome
        self.outcomes.append(outcome)

    def next_attempt(self) -> PlannedTrial | None:
        if self.cut_short:
            return PlannedTrial(self.start, self.long_s) if self._needs_longer_step(self.start, self.long_s) else None
        if attempt := self._next_rough_step() or self._next_curve_step() or self._next_edge_step():
            return attempt
        # The budget must have room for a step on each side of the edge, at twice the length.
        if self._disputed() and self._affords(4 * self._edge_s):
            self._edge_s *= 2
            return self._next_edge_step()
        return None

    def _next_rough_step(self) -> PlannedTrial | None:
        if (high := self.high) and self._needs_longer_step(high, self.long_s):
            contradicted = any(last.held and level > high for level, last in self._latest.items())
            if contradicted or self._latest[high].faint:
                return PlannedTrial(high, self.long_s)
        level = self._bracket(_ROUGH_PRECISION).next_level()
        return PlannedTrial(level, self.short_s) if level else None

    def _next_curve_step(self) -> PlannedTrial | None:
        low = self.low
        for least, most in _CURVE if self.high and self._affords(self.short_s) else ():
            level = round((least + most) / 2 * low)
            if level >= _LOWEST_CURVE_RATE and not any(least * low <= each <= most * low for each in self._latest):
                return PlannedTrial(level, max(self.short_s, min(self.long_s, _CURVE_TASKS / level)))
        return None

    def _next_edge_step(self) -> PlannedTrial | None:
        low, high, seconds = self.low, self.high, self._edge_s
        if self._affords(seconds) and (level := self._bracket(PRECISION).next_level()):
            return PlannedTrial(level, seconds)
        if low and self._needs_longer_step(low, seconds if self._affords(seconds) else self.long_s):
            return PlannedTrial(low, seconds if self._affords(seconds) else self.long_s)
        if high and self._affords(seconds) and self._needs_longer_step(high, seconds):
            return PlannedTrial(high, seconds)
        return None

    def _bracket(self, precision: float) -> Bracket:
        return Bracket(self.start, self.most, precision, self.low, self.high)

    def _needs_longer_step(self, level: int, seconds: float) -> bool:
        last = self._latest[level]
        return last.seconds < seconds and not last.final

    def _disputed(self) -> bool:
        """Says whether a step near the edge overturned another, and no longer step has been taken since."""
        near = 1 + 2 * _ROUGH_PRECISION
        return any(
            each.seconds >= self._edge_s and self.low / near <= each.level <= near * (self.high or self.low)
            for each in self._overturned
        )

    def _affords(self, seconds: float) -> bool:
        return sum(each.seconds for each in self.outcomes) + seconds <= self._budget_s
