"""Compares two stored runs. Each is one launch at one time, so nothing in them shows how launches and times differ."""

import collections
import itertools
import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field

from loadgen.analysis.latencies import Latencies
from loadgen.analysis.sample_size import samples_needed
from loadgen.analysis.tally import Tally
from loadgen.commands.compare.statistics.answers import SideAnswers, lost_operations
from loadgen.commands.compare.statistics.assessment import add_far_tail, add_operations
from loadgen.commands.compare.statistics.error_rates import PLANNED
from loadgen.commands.compare.statistics.paired import TAIL, interval_around, judge_floor
from loadgen.commands.compare.statistics.samples import SHORTEST_S, Samples, Tolerances, samples_of
from loadgen.commands.compare.statistics.slowdowns import judge_operations
from loadgen.history.history import History
from loadgen.results.comparison import Comparison, Interval
from loadgen.results.result import RoundResult, VariantResult
from loadgen.wording import times

DRIFT = 0.12
"""This standard deviation is assumed for the log of a ratio between two runs of the same code on one machine."""
DRIFT_BETWEEN_MACHINES = 0.35
TOLERANCE_WITH_DRIFT = 0.3
"""Drift is wider than the usual tolerance, so by default a pass shows only that no more throughput was lost."""
_FEWEST_FOR_AN_INTERVAL = samples_needed(0.5)


@dataclass
class StoredSide:
    """One stored variant, with the figures of all its measured rounds together."""

    variant: VariantResult
    tally: Tally = field(default_factory=Tally)
    samples: Samples = field(default_factory=dict)
    answers: SideAnswers = field(default_factory=SideAnswers)

    @property
    def carried(self) -> int:
        return sum(sample.carried for sample in self.samples.values())

    @property
    def kept_a_schedule(self) -> bool:
        return self.variant.schedule is not None and not self.variant.schedule.dropped

    def latencies(self, name: str) -> Latencies:
        return self.tally.by_name[name].latencies if name in self.samples else Latencies()


def read_side(variant: VariantResult, history_of: Callable[[str], History]) -> StoredSide:
    """Reads a variant's measured rounds. `history_of` opens the history in one of its folders."""
    side, rounds = StoredSide(variant), [round for round in variant.rounds if round.measured]
    stages: dict[str, list[RoundResult]] = collections.defaultdict(list)
    for round in rounds:
        stages[round.folder or variant.folder].append(round)
    for folder, own in stages.items():
        history, indexes = history_of(folder), {round.index for round in own}
        faults = [fault for round in own for fault in round.faults]
        side.tally.add((each for each in history if each.round in indexes), faults)
        for index, operations in itertools.groupby(history, lambda each: each.round):
            if index in indexes:
                side.answers.add_round(operations, 0.0)
    side.samples = samples_of(side.tally, {each.name for each in variant.operations if not each.refused}.__contains__)
    side.answers.duration_s = sum(round.loaded_s or round.duration_s for round in rounds)
    return side


def judge_stored(
    baseline: StoredSide, candidate: StoredSide, tolerances: Tolerances, drift: float, *, baseline_is_wrong: bool
) -> Comparison:
    def estimate(name: str, percent: int, below: float, above: float) -> Interval | None:
        return _percentile_interval(baseline.latencies(name), candidate.latencies(name), percent, drift, below, above)

    comparison = _judge_throughput(baseline, candidate, tolerances, drift)
    lost = lost_operations(baseline.answers, candidate.answers, baseline_is_wrong=baseline_is_wrong)
    comparison.operations = judge_operations(
        [baseline.samples], [candidate.samples], estimate, tolerance=tolerances.latency, look=PLANNED, lost=lost
    )
    if len(comparison.operations) == 1:  # Its median is that of all requests, and one ratio has one interval.
        comparison.p50 = comparison.operations[0].p50
    add_operations(comparison)
    before, after = (side.tally.blend().latencies for side in (baseline, candidate))
    comparison.p99 = _percentile_interval(before, after, 99, drift, PLANNED.false_fail, PLANNED.false_pass)
    add_far_tail(comparison, baseline.variant.latency.p99_s if baseline.variant.latency else 0)
    return comparison


def _percentile_interval(
    before: Latencies, after: Latencies, percent: int, drift: float, below: float, above: float
) -> Interval | None:
    """Returns the ratio of two runs' percentiles. Its interval is from the ranks around each, widened by `drift`."""
    if min(before.count, after.count) < _FEWEST_FOR_AN_INTERVAL:
        return None

    def log_at(side: Latencies, deviations: float = 0.0) -> float:
        spread = math.sqrt(side.count * percent * (100 - percent)) / 100
        rank = side.count * percent / 100 + deviations * spread
        return math.log(max(SHORTEST_S, side.at_rank(math.floor(rank) if deviations < 0 else math.ceil(rank))))

    old, new = log_at(before), log_at(after)
    down, up = _normal_critical(below), _normal_critical(above)
    return interval_around(
        new - old,
        math.hypot(new - log_at(after, -down), log_at(before, down) - old, down * drift),
        math.hypot(log_at(after, up) - new, old - log_at(before, -up), up * drift),
    )


def _judge_throughput(baseline: StoredSide, candidate: StoredSide, tolerances: Tolerances, drift: float) -> Comparison:
    """Judges throughput by its whole interval.

    A schedule that both runs kept does not drift. There the ratio is that of the shares of requests that were carried,
    so that the chance of arrivals and of the mix of tasks is left out.
    """
    tolerance, sides = tolerances.throughput, (baseline, candidate)
    names = baseline.variant.name, candidate.variant.name
    if scheduled := baseline.kept_a_schedule and candidate.kept_a_schedule:
        old, new = (side.carried / side.variant.requests.total for side in sides)
    else:
        old, new = (side.carried / side.answers.duration_s for side in sides)
    interval = _interval_with_drift(old, new, 0.0 if scheduled else drift)
    before, after = baseline.variant.latency, candidate.variant.latency
    assert interval and before and after
    verdict = judge_floor(interval, 1 - tolerance)
    if widened := tolerances.by_default and not scheduled and verdict == "inconclusive":
        tolerance = TOLERANCE_WITH_DRIFT
        verdict = judge_floor(interval, 1 - tolerance)
    sureness = (
        "both kept the schedule" if scheduled else f"95% interval {times(interval.low)} to {times(interval.high)}"
    )
    explanation = (
        f"{names[1]} has {times(interval.ratio)} times the throughput of {names[0]} ({sureness}), "
        f"and must have at least {1 - tolerance:g}."
    )
    if verdict == "inconclusive":
        explanation += (
            " Two runs made apart cannot show so small a difference for sure; `loadgen compare` can. These show only "
            f"that the loss is within --tolerance {math.ceil(100 * (1 - interval.low)) / 100:g}."
        )
    elif widened:
        explanation += " Two runs made apart cannot rule out a smaller loss; `loadgen compare` can."
    return Comparison(
        ratio=interval.ratio,
        low=interval.low,
        high=interval.high,
        verdict=verdict,
        baseline=names[0],
        candidate=names[1],
        tolerance=tolerance,
        latency_tolerance=tolerances.latency,
        p50=_interval_with_drift(before.p50_s, after.p50_s, drift),
        explanation=explanation,
        method=None,
        method_reason=(
            "The runs were not interleaved, so the intervals allow for "
            f"{math.expm1(_normal_critical(TAIL) * drift):.0%} of drift between them."
        ),
    )


def _interval_with_drift(before: float, after: float, drift: float) -> Interval | None:
    margin = _normal_critical(TAIL) * drift
    return interval_around(math.log(after / before), margin, margin) if min(before, after) > 0 else None


def _normal_critical(tail: float) -> float:
    return -statistics.NormalDist().inv_cdf(tail)
