"""Compares two stored runs. Each is one launch at one time, so nothing in them shows how launches and times differ."""

import bisect
import collections
import itertools
import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from loadgen.analysis.tally import Tally
from loadgen.commands.compare.statistics.answers import SideAnswers, lost_operations
from loadgen.commands.compare.statistics.assessment import add_operations
from loadgen.commands.compare.statistics.error_rates import PLANNED
from loadgen.commands.compare.statistics.paired import TAIL, interval_around, t_critical
from loadgen.commands.compare.statistics.samples import Sample, Samples, Tolerances, samples_of
from loadgen.commands.compare.statistics.slowdowns import judge_operations
from loadgen.history.history import History
from loadgen.results.comparison import Comparison, Interval
from loadgen.results.result import RoundResult, VariantResult
from loadgen.wording import times

DRIFT = 0.12
"""This standard deviation is assumed for the log of a ratio between two runs of the same code on one machine."""
DRIFT_BETWEEN_MACHINES = 0.35
_PARTS = 8
_FEWEST_IN_A_PART = 20


@dataclass
class StoredSide:
    """One stored variant. `parts` are stretches of its measured rounds, whose spread shows the noise in the run."""

    variant: VariantResult
    parts: list[Samples] = field(default_factory=list)
    answers: SideAnswers = field(default_factory=SideAnswers)

    @property
    def carried_per_s(self) -> float:
        return sum(sample.carried for part in self.parts for sample in part.values()) / self.answers.duration_s


def read_side(variant: VariantResult, history_of: Callable[[str], History]) -> StoredSide:
    """Reads a variant's measured rounds in parts. `history_of` opens the history in one of its folders."""
    side, rounds = StoredSide(variant), [round for round in variant.rounds if round.measured]
    accepted = {each.name for each in variant.operations if not each.refused}
    stages: dict[str, list[RoundResult]] = collections.defaultdict(list)
    for round in rounds:
        stages[round.folder or variant.folder].append(round)
    pieces = max(1, min(_PARTS, variant.requests.total // _FEWEST_IN_A_PART) // len(rounds))
    for folder, own in stages.items():
        history, indexes = history_of(folder), {round.index for round in own}
        faults = [fault for round in own for fault in round.faults]
        # A burst's early answers are its fast ones, so it is never cut.
        starts = [
            round.started_s + round.duration_s * piece / pieces
            for round in own
            for piece in range(pieces if round.mode == "timed" else 1)
        ]
        tallies = [Tally() for _ in starts]
        measured = (each for each in history if each.round in indexes)
        for operation in measured:
            tallies[bisect.bisect(starts, operation.finished, 1) - 1].add([operation], faults)
        side.parts += [samples_of(each, accepted.__contains__) for each in tallies]
        for index, operations in itertools.groupby(history, lambda each: each.round):
            if index in indexes:
                side.answers.add_round(operations, 0.0)
    side.answers.duration_s = sum(round.loaded_s or round.duration_s for round in rounds)
    return side


def judge_stored(
    baseline: StoredSide, candidate: StoredSide, tolerances: Tolerances, drift: float, *, baseline_is_wrong: bool
) -> Comparison:
    def estimate(name: str, figure: Callable[[Sample], float], below: float, above: float) -> Interval | None:
        before, after = ([figure(part[name]) for part in side.parts if name in part] for side in (baseline, candidate))
        return unpaired_interval(before, after, drift, below, above)

    comparison = _judge_throughput(baseline, candidate, tolerances, drift)
    lost = lost_operations(baseline.answers, candidate.answers, baseline_is_wrong=baseline_is_wrong)
    comparison.operations = judge_operations(
        baseline.parts, candidate.parts, estimate, tolerance=tolerances.latency, look=PLANNED, lost=lost
    )
    add_operations(comparison)
    return comparison


def unpaired_interval(
    baseline: Sequence[float], candidate: Sequence[float], drift: float, below: float = TAIL, above: float = TAIL
) -> Interval | None:
    """Returns Welch's interval on the logs, widened by `drift`."""
    if min(len(baseline), len(candidate)) < 2:
        return None
    logs = [list(map(math.log, side)) for side in (baseline, candidate)]
    variances = [statistics.variance(side) / len(side) for side in logs]
    weight = sum(variance**2 / (len(side) - 1) for variance, side in zip(variances, logs, strict=True))
    freedom = max(1, int(sum(variances) ** 2 / weight)) if weight else 1

    def margin(tail: float) -> float:
        return math.hypot(t_critical(freedom, tail) * math.sqrt(sum(variances)), _normal_critical(tail) * drift)

    return interval_around(statistics.fmean(logs[1]) - statistics.fmean(logs[0]), margin(below), margin(above))


def _judge_throughput(baseline: StoredSide, candidate: StoredSide, tolerances: Tolerances, drift: float) -> Comparison:
    """Judges the throughput of two stored runs.

    The drift is wider than any usual tolerance, so a pass can only ask that no loss shows.
    """
    floor, names = 1 - tolerances.throughput, (baseline.variant.name, candidate.variant.name)
    interval = _interval_with_drift(baseline.carried_per_s, candidate.carried_per_s, drift)
    before, after = baseline.variant.latency, candidate.variant.latency
    assert interval and before and after
    explanation = (
        f"{names[1]} has {times(interval.ratio)} times the throughput of {names[0]} (95% interval "
        f"{times(interval.low)} to {times(interval.high)}), and must have at least {floor:g}."
    )
    if interval.low < floor <= interval.high:
        explanation += " Two runs made apart cannot show so small a difference for sure; `loadgen compare` can."
    return Comparison(
        ratio=interval.ratio,
        low=interval.low,
        high=interval.high,
        verdict="fail" if interval.high < floor else "pass" if interval.ratio >= floor else "inconclusive",
        baseline=names[0],
        candidate=names[1],
        tolerance=tolerances.throughput,
        latency_tolerance=tolerances.latency,
        p50=_interval_with_drift(before.p50_s, after.p50_s, drift),
        explanation=explanation,
        method=None,
        method_reason=(
            "The runs were not interleaved, so every interval allows for "
            f"{math.expm1(_normal_critical(TAIL) * drift):.0%} of drift between them."
        ),
    )


def _interval_with_drift(before: float, after: float, drift: float) -> Interval | None:
    margin = _normal_critical(TAIL) * drift
    return interval_around(math.log(after / before), margin, margin) if min(before, after) > 0 else None


def _normal_critical(tail: float) -> float:
    return -statistics.NormalDist().inv_cdf(tail)
