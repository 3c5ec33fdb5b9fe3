"""Adds up a gauge's readings, and judges them."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from loadgen.analysis.courses import course_of
from loadgen.results.judgement import Judgement, failed, inconclusive, passed
from loadgen.results.own_figures import Course, GaugeFigures
from loadgen.results.result import RoundResult
from loadgen.scenario.gauge import Gauge
from loadgen.wording import counted, figure

# A reading may come this much later than it was due, or else a tenth of the round, before a peak could hide behind it.
_MOST_LATE_S = 1.0


@dataclass(frozen=True)
class GaugeReading:
    """`level` is None if there was no row, no key or NULL, or if there was a `problem`. Times are the history's."""

    began_s: float
    at_s: float
    level: float | None
    problem: str = ""


class GaugeTally:
    """Holds one gauge's readings over a variant's measured rounds."""

    def __init__(self, gauge: Gauge, source: str) -> None:
        self.gauge, self._source = gauge, source
        self._rounds: list[tuple[RoundResult, list[GaugeReading]]] = []
        self._doubt = ""

    @property
    def rule(self) -> str:
        bounds = [("at least", self.gauge.at_least), ("at most", self.gauge.at_most)]
        wanted = " and ".join(f"{words} {figure(limit)}" for words, limit in bounds if limit is not None)
        return f"Each reading during the load is {wanted or 'a number'}."

    def add_round(self, round: RoundResult, readings: Sequence[GaugeReading]) -> None:
        self._rounds.append((round, [each for each in readings if not each.problem]))
        self._doubt = self._doubt or _doubt(round, readings, self.gauge.every)

    def figures(self) -> GaugeFigures:
        gauge, courses = self.gauge, list[Course]()
        found = GaugeFigures(
            name=gauge.name, source=self._source, count=0, at_least=gauge.at_least, at_most=gauge.at_most
        )
        # Nothing counts as 0 only beside a number. A source that never gives one may well be misspelt.
        if any(each.level is not None for _, readings in self._rounds for each in readings):
            levels = [each.level or 0.0 for _, readings in self._rounds for each in readings]
            for round, readings in self._rounds:
                courses.append(course_of(round, [(each.at_s, each.level or 0.0) for each in readings]))
            found.count, found.mean, found.courses = len(levels), sum(levels) / len(levels), courses
            found.lowest, found.highest, found.last = min(levels), max(levels), levels[-1]
        return found

    def judge(self, found: GaugeFigures, *, by_limits: bool) -> Judgement | None:
        """Returns None for a gauge that was read and has no limit to keep."""
        name = found.name
        if found.lowest is None or found.highest is None:
            nothing = f"{found.source} never had a value; check its spelling, or make it give 0 where there is none"
            return inconclusive(self._doubt or nothing)
        if by_limits and found.at_most is not None and found.highest > found.at_most:
            return _broken(f"{name} rose to", found.highest, f"at most {figure(found.at_most)}")
        if by_limits and found.at_least is not None and found.lowest < found.at_least:
            return _broken(f"{name} fell to", found.lowest, f"at least {figure(found.at_least)}")
        if self._doubt:
            return inconclusive(self._doubt)
        if not (by_limits and self.gauge.has_limit):
            return None
        span = f"from {figure(found.lowest)} to {figure(found.highest)}"
        return passed(f"{name} was {span} in {counted(found.count, 'reading')}", examined=found.count)


def _broken(moved: str, level: float, wanted: str) -> Judgement:
    return failed(f"{moved} {figure(level)}, and must be {wanted}", expected=wanted, observed=figure(level))


def _doubt(round: RoundResult, readings: Sequence[GaugeReading], every_s: float) -> str:
    """Says why the readings may have missed a peak. A fault excuses what it kept from being read."""

    def in_a_fault(began_s: float, ended_s: float) -> bool:
        return any(began_s <= fault.excused_until and ended_s >= fault.started for fault in round.faults)

    if unread := [each for each in readings if each.problem and not in_a_fault(each.began_s, each.at_s)]:
        return f"{len(unread):,} of {counted(len(readings), 'reading')} failed: {unread[0].problem}"
    moments = itertools.pairwise([round.started_s, *(each.at_s for each in readings)])
    gap_s = max((later - earlier for earlier, later in moments if not in_a_fault(earlier, later)), default=0.0)
    if gap_s > every_s + max(_MOST_LATE_S, round.duration_s / 10):
        return f"no reading came for {gap_s:.1f} s, in which a peak could hide; read it from a quicker source"
    if len(readings) <= 2 and gap_s > _MOST_LATE_S:
        return f"it was read only at the start and the end of a round of {round.duration_s:.1f} s; lower every="
    return ""
