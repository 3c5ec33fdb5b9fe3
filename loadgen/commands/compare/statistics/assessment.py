"""Puts throughput, each operation and refusals together into one verdict on speed, and says when to stop."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from loadgen.analysis.sample_size import samples_needed
from loadgen.commands.compare.statistics import error_rates
from loadgen.commands.compare.statistics.comparison import allow_for_the_generator, judge_all_requests
from loadgen.commands.compare.statistics.error_rates import Look
from loadgen.commands.compare.statistics.paired import pairs_to_clear
from loadgen.commands.compare.statistics.samples import Samples, Tolerances, names_in
from loadgen.commands.compare.statistics.slowdowns import (
    FEWEST_FOR_A_MEDIAN,
    FEWEST_FOR_A_TAIL,
    FLOOR_S,
    figures_of,
    judge_operations,
    paired,
)
from loadgen.results.comparison import Comparison, OperationComparison, OperationOutcome, Pair
from loadgen.wording import counted, times

_MOST_NAMED = 5
_PAIRS_TO_GIVE_UP = 4
_FEWEST_FOR_A_P99 = samples_needed(0.01)


@dataclass
class PairedRounds:
    """What the pairs have measured so far.

    `before` and `after` hold the baseline's and the candidate's samples for each of `pairs`. `lost` has a clause for
    each operation that is refused more often.

    `waiting` is the share of their time that the candidate's users spent waiting for an answer, in each pair.
    """

    baseline: str
    candidate: str
    pairs: list[Pair] = field(default_factory=list)
    before: list[Samples] = field(default_factory=list)
    after: list[Samples] = field(default_factory=list)
    waiting: list[float] = field(default_factory=list)
    lost: Mapping[str, str] = field(default_factory=dict)


def decide(evidence: PairedRounds, tolerances: Tolerances, *, out_of_time: bool) -> Comparison | None:
    """Applies the stopping rule. Returns None if another pair is wanted."""
    pairs = len(evidence.pairs)
    if pairs < error_rates.FEWEST_PAIRS:
        return None
    if out_of_time:
        return assess(evidence, tolerances, error_rates.AT_THE_BUDGET, pairs)
    comparison = assess(evidence, tolerances, error_rates.early(pairs), pairs)
    # A rare operation may yet get the requests to be judged.
    passed = comparison.verdict == "pass" and not _with_outcome(comparison, "too few samples")
    hopeless = evidence.lost or all(pair.candidate.starved for pair in evidence.pairs)
    return comparison if passed or comparison.verdict == "fail" or (hopeless and pairs >= _PAIRS_TO_GIVE_UP) else None


def assess(evidence: PairedRounds, tolerances: Tolerances, look: Look, planned: int) -> Comparison:
    def judge_all(on_latency: bool) -> Comparison:
        sides, tolerance = (evidence.baseline, evidence.candidate), tolerances.throughput
        return judge_all_requests(
            *sides,
            evidence.pairs,
            planned=planned,
            tolerance=tolerance,
            on_latency=on_latency,
            look=look,
            one_operation=len(names_in([*evidence.before, *evidence.after])) == 1,
        )

    comparison = judge_all(on_latency=False)
    if tolerances.on_median and not (tolerances.by_default and _median_is_within(comparison, 0)):
        comparison = judge_all(on_latency=True)
    comparison.latency_tolerance = tolerances.latency
    if comparison.throughput and len(evidence.pairs) == planned:
        before, after = evidence.before, evidence.after
        comparison.operations = judge_operations(
            before, after, paired(before, after), tolerance=tolerances.latency, look=look, lost=evidence.lost
        )
        _allow_for_think_time(comparison, evidence.waiting)
        add_operations(comparison)
        add_far_tail(comparison, statistics.median(pair.baseline.p99_s or 0 for pair in evidence.pairs))
    allow_for_the_generator(comparison)
    return comparison


def add_operations(comparison: Comparison) -> None:
    """Extends a verdict on all requests together, and its explanation, to `comparison.operations`."""
    candidate, most = comparison.candidate, f"at most {1 + (comparison.latency_tolerance or 0):g}"
    slower, refused = _with_outcome(comparison, "slower"), _with_outcome(comparison, "refused more")
    doubts = _with_outcome(comparison, "looks slower") or _with_outcome(comparison, "unsure")
    overall = comparison.explanation
    if slower or comparison.verdict == "fail":
        sentences = [overall] if comparison.verdict == "fail" else []
        if slower:
            sentences.append(f"In {candidate}, {_listed(slower)}. An operation may have {most}.")
        comparison.verdict = "fail"
        sentences += [f"It also {each.message}." for each in refused[:1]]
    elif refused:
        comparison.verdict = "inconclusive"
        sentences = [f"{candidate} {refused[0].message}. The sides did different work, so speed is not judged."]
    elif doubts:
        sentences = [] if comparison.verdict == "pass" else [overall]
        sentences.append(f"In {candidate}, {_listed(doubts)}. It is not sure whether that is {most}, as it must be.")
        comparison.verdict = "inconclusive"
    elif unjudged := _unjudged(comparison):
        comparison.verdict = "inconclusive"
        sentences = [overall, f"But it is not known whether {counted(len(unjudged), 'operation')} slowed. Send more"]
        sentences[-1] += '; or if names differ only by an id, give those requests one, as in name="/items/[id]".'
    else:
        passed = len(_with_outcome(comparison, "within tolerance"))
        have = "has" if passed == 1 else "have"
        sentences = [overall]
        if passed:
            sentences.append(f"{counted(passed, 'operation')} {have} {most} times the median and p95.")
    if few := _with_outcome(comparison, "too few samples"):
        sentences.append(f"Too few samples: {_listed(few)}.")
    comparison.explanation = " ".join(sentences)


def add_far_tail(comparison: Comparison, before_s: float) -> None:
    """Fails a candidate whose p99 of all requests is surely beyond the latency tolerance, as with a rare stall.

    A p99 is too noisy to be shown within a bound in a minute, so a pass does not ask for that.
    """
    p99, tolerated = comparison.p99, 1 + (comparison.latency_tolerance or 0)
    enough = sum(map(_requests, comparison.operations)) >= _FEWEST_FOR_A_P99
    if comparison.verdict == "fail" or _with_outcome(comparison, "refused more") or not (p99 and enough and before_s):
        return
    if p99.low > max(tolerated, 1 + FLOOR_S / before_s):
        comparison.verdict = "fail"
        comparison.explanation = (
            f"{comparison.candidate} has {times(p99.ratio)} times the p99 latency of {comparison.baseline} "
            f"(95% interval {p99.bounds}), and may have at most {tolerated:g}."
        )


def pairs_needed(comparison: Comparison) -> int | None:
    """Estimates how many pairs in all would settle the comparison. Returns None where more would not help."""
    if (
        comparison.verdict != "inconclusive"
        or comparison.generator_limited
        or _with_outcome(comparison, "refused more")
    ):
        return None
    if len(comparison.pairs) < comparison.planned_pairs:
        return None
    needs = list(_needs(comparison))
    # One figure is enough to fail, and a pass needs them all.
    return min((pairs for pairs, beyond in needs if beyond), default=max((pairs for pairs, _ in needs), default=None))


def _needs(comparison: Comparison) -> Iterator[tuple[int, bool]]:
    """Yields the pairs needed for each figure that is in doubt, and whether it looks to be beyond its bound."""
    pairs, floor = len(comparison.pairs), 1 - comparison.tolerance
    if (throughput := comparison.throughput) and throughput.low < floor:
        yield pairs_to_clear(throughput, floor, pairs), throughput.ratio < floor
    if comparison.judged_on == "p50" and (p50 := comparison.p50) and p50.high > 1 / floor:
        yield pairs_to_clear(p50, 1 / floor, pairs), p50.ratio > 1 / floor
    for operation in _with_outcome(comparison, "looks slower") + _with_outcome(comparison, "unsure"):
        for figure in figures_of(operation, comparison.latency_tolerance or 0):
            if (outcome := figure.outcome(last=True)) in ("looks slower", "unsure"):
                for_samples = pairs * FEWEST_FOR_A_MEDIAN // _requests(operation) + pairs
                needed = pairs_to_clear(figure.interval, figure.bound, pairs) if figure.interval else for_samples
                yield needed, outcome == "looks slower"
    for operation in _unjudged(comparison):
        if requests := _requests(operation):
            yield max(pairs, pairs * FEWEST_FOR_A_TAIL // requests) + 1, False


def _requests(operation: OperationComparison) -> int:
    return min(operation.baseline.requests, operation.candidate.requests)


def _allow_for_think_time(comparison: Comparison, waiting: Sequence[float]) -> None:
    """Passes a candidate whose users wait for it too little for it to cost them the tolerance.

    Users who wait for answers a twentieth of their time would send only a twentieth more to a perfect service.

    What spread their throughput then has is that of their own random sleeps, and must not hold up a pass.
    A loss that looks real is not waived, since a user who polls between sleeps is waiting too.
    """
    unsure = comparison.verdict == "inconclusive" and comparison.judged_on == "throughput"
    level = (comparison.ratio or 0) >= 1 - comparison.tolerance / 2
    if unsure and level and waiting and (share := statistics.fmean(waiting)) < comparison.tolerance:
        comparison.verdict = "pass"
        comparison.explanation = (
            f"The users of {comparison.candidate} waited for answers {share:.1%} of their time, so it cannot have "
            f"cost them {comparison.tolerance:.0%} of their throughput."
        )


def _unjudged(comparison: Comparison) -> list[OperationComparison]:
    """Lists the operations whose lack of samples stops a pass.

    Where most requests have a name that hardly repeats, as with an id in it, their common median stands in for those.
    """
    few = _with_outcome(comparison, "too few samples")
    rare = sum(each.candidate.requests for each in few if each.candidate.requests < FEWEST_FOR_A_MEDIAN)
    most = rare >= FEWEST_FOR_A_TAIL and 2 * rare > sum(each.candidate.requests for each in comparison.operations)
    if most and _median_is_within(comparison, comparison.latency_tolerance or 0):
        return [each for each in few if each.candidate.requests >= FEWEST_FOR_A_MEDIAN]
    return few


def _median_is_within(comparison: Comparison, tolerance: float) -> bool:
    """Says whether the median of all requests surely rose by no more than `tolerance`, or than FLOOR_S."""
    typical = [pair.baseline.p50_s for pair in comparison.pairs if pair.baseline.p50_s]
    floor = FLOOR_S / statistics.median(typical) if typical else 0.0  # Stored runs have no pairs.
    return comparison.p50 is not None and comparison.p50.high <= 1 + max(tolerance, floor)


def _with_outcome(comparison: Comparison, outcome: OperationOutcome) -> list[OperationComparison]:
    return [each for each in comparison.operations if each.outcome == outcome]


def _listed(operations: Sequence[OperationComparison]) -> str:
    more = [f"likewise {len(operations) - _MOST_NAMED:,} more"] if len(operations) > _MOST_NAMED else []
    return "; ".join([f"{each.name[:200]} {each.message}" for each in operations[:_MOST_NAMED]] + more)
