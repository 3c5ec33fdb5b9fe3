"""Judges the speed of all requests together, and joins that with the checks into a comparison's verdict."""

from collections.abc import Callable, Sequence

from loadgen.analysis.sample_size import shortfall
from loadgen.commands.compare.statistics.error_rates import Look
from loadgen.commands.compare.statistics.paired import inverse, judge_floor, ratio_interval
from loadgen.results.comparison import Comparison, Interval, Observation, Pair
from loadgen.results.figures import QUICKER_FAKE
from loadgen.results.result import VariantResult
from loadgen.results.verdict import Verdict, worst
from loadgen.wording import times

# A stray starved round is noise like any other: it falls on either side by chance, and widens the interval.
STRAY_SHARE = 0.25
_MORE_GENERATOR = "Give it a free core, or more of them with --processes."


def unmeasured(baseline: str, candidate: str, tolerance: float, why: str) -> Comparison:
    return Comparison(
        ratio=None,
        low=None,
        high=None,
        verdict="inconclusive",
        baseline=baseline,
        candidate=candidate,
        tolerance=tolerance,
        explanation=f"{why}, so speed is not judged.",
    )


def judge_all_requests(
    baseline: str,
    candidate: str,
    pairs: Sequence[Pair],
    *,
    planned: int,
    tolerance: float,
    on_latency: bool,
    look: Look,
    one_operation: bool = False,
) -> Comparison:
    """Judges all requests together. With `on_latency`, the tolerance also bounds their median latency.

    With `one_operation`, that median is also the operation's. It then shares its risk with the p95, as the operation's
    does, so that one ratio has one interval.
    """
    throughput = _interval(pairs, lambda side: side.throughput, look.false_pass, look.false_fail)
    comparison = Comparison(
        ratio=throughput.ratio if throughput else None,
        low=throughput.low if throughput else None,
        high=throughput.high if throughput else None,
        verdict="inconclusive",
        baseline=baseline,
        candidate=candidate,
        tolerance=tolerance,
        p50=_interval(pairs, lambda side: side.p50_s, look.false_fail / (2 if one_operation else 1), look.false_pass),
        p99=_interval(pairs, lambda side: side.p99_s, look.false_fail, look.false_pass),
        pairs=list(pairs),
        planned_pairs=planned,
    )
    if throughput is None or len(pairs) < planned:
        comparison.explanation = f"Only {len(pairs)} of {planned} pairs were measured, so speed is not judged."
        if len(pairs) == planned:
            comparison.explanation = "A round had no ok operation, so there is no ratio."
    else:
        _judge(comparison, throughput, on_latency)
    return comparison


def conclude(comparison: Comparison, baseline: VariantResult, candidate: VariantResult) -> tuple[Verdict, str]:
    """Returns the verdict and its reason.

    A baseline that fails a check is only reported: it may have the bug that is being fixed. So it does
    not matter either if its limits lack samples.
    """
    if candidate.verdict == "fail":
        return "fail", f"{first_problem(candidate)} That fails it at any speed."
    doubtful = [side for side in (candidate, baseline) if side.verdict == "inconclusive"]
    doubtful = [side for side in doubtful if side is candidate or not shortfall(side)]
    if comparison.verdict == "fail" or not doubtful:
        return comparison.verdict, comparison.explanation
    return "inconclusive", first_problem(max(doubtful, key=lambda side: bool(side.problems())))


def is_slower(comparison: Comparison) -> bool:
    """Says whether there is a loss to explain: one that is certain, however small, or one that looks too large."""
    if comparison.ratio is None or comparison.high is None or len(comparison.pairs) < comparison.planned_pairs:
        return False
    if comparison.slowed or comparison.verdict == "fail":
        return True
    floor = 1 - comparison.tolerance
    if comparison.judged_on == "p50" and comparison.p50:
        return comparison.p50.ratio > 1 / floor
    return comparison.high < 1 or comparison.ratio < floor


def first_problem(variant: VariantResult) -> str:
    if not (problems := variant.problems()):
        return f"{variant.name} was not run to its end."
    verb = "failed" if problems[0].verdict == "fail" else "was inconclusive on"
    message = problems[0].message.partition("\n")[0].rstrip(".")
    return f"{variant.name} {verb} {problems[0].name}: {message}."


def _judge(comparison: Comparison, throughput: Interval, scheduled: bool) -> None:
    floor = 1 - comparison.tolerance
    verdict, what, interval, bound = judge_floor(throughput, floor), "throughput", throughput, f"least {floor:g}"
    if scheduled and verdict != "fail":
        # In a closed loop, `floor` times the throughput is 1 / `floor` times the latency, so this is the same demand.
        on_latency = judge_floor(inverse(comparison.p50), floor) if comparison.p50 else "inconclusive"
        if comparison.p50 and (on_latency != "pass" or verdict == "pass"):
            comparison.judged_on, what, interval = "p50", "median latency", comparison.p50
            bound = f"most {1 / floor:.3g}"
        verdict = worst([verdict, on_latency])
    comparison.verdict = verdict
    comparison.explanation = (
        f"{comparison.candidate} has {times(interval.ratio)} times the {what} of {comparison.baseline} "
        f"(95% interval {interval.bounds}), and must have at {bound}."
    )
    if verdict == "inconclusive":
        comparison.explanation += " The interval spans that bound."


def allow_for_other_work(comparison: Comparison, favoured: str | None) -> None:
    """Makes a verdict inconclusive if it goes the way of the side that a crowded machine `favoured`."""
    if favoured == {"pass": comparison.candidate, "fail": comparison.baseline}.get(comparison.verdict, ""):
        comparison.verdict = "inconclusive"
        comparison.explanation += (
            f" But other programs kept every core busy, and {favoured} runs more threads at once, so it got more of "
            "the machine. Repeat this where a core is free."
        )


def allow_for_the_generator(comparison: Comparison) -> None:
    pairs = comparison.pairs
    starved = [sum(pair.baseline.starved for pair in pairs), sum(pair.candidate.starved for pair in pairs)]
    baseline_limited, candidate_limited = (count > STRAY_SHARE * len(pairs) for count in starved)
    if not (baseline_limited or candidate_limited):
        return
    comparison.generator_limited = True
    names = (comparison.baseline, comparison.candidate)
    rounds = [f"{count} of {len(pairs)} rounds of {name}" for name, count in zip(names, starved, strict=True) if count]
    fake = max(side.limiting_fake for pair in pairs for side in (pair.baseline, pair.candidate))
    who, remedy = (f"fake {fake}", f"{QUICKER_FAKE}.") if fake else ("generator", _MORE_GENERATOR)
    limit = f"The {who} was the limit in {' and '.join(rounds)}"
    if comparison.verdict == "fail" and not candidate_limited:
        comparison.explanation += f" {limit}, so the true loss may be larger."
    elif comparison.verdict == "inconclusive" and any(each.outcome == "refused more" for each in comparison.operations):
        comparison.explanation += f" {limit}."
    else:
        comparison.verdict = "inconclusive"
        comparison.explanation = f"{limit}, so the ratio is not that of the services. {remedy}"


def _interval(
    pairs: Sequence[Pair], figure: Callable[[Observation], float | None], below: float, above: float
) -> Interval | None:
    return ratio_interval(
        [figure(pair.baseline) or 0 for pair in pairs], [figure(pair.candidate) or 0 for pair in pairs], below, above
    )
