"""Judges each operation by its own limits, and ranks them."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from loadgen.analysis import limits
from loadgen.analysis.tally import Counts
from loadgen.errors import suggest
from loadgen.results.figures import OTHER_NAMES, Generator, OperationFigures
from loadgen.results.judgement import Judgement, inconclusive, passed
from loadgen.results.verdict import RANK
from loadgen.scenario.limits import EVERY_OTHER, Limits

_MOST_LISTED = 10


@dataclass(frozen=True)
class JudgedLimit:
    """`limit` is its name in Limits, such as "p95", and `operations` are those that the judgement is about."""

    name: str
    limit: str
    rule: str
    judgement: Judgement
    operations: tuple[str, ...] = ()


def worst_first(operations: Iterable[OperationFigures]) -> list[OperationFigures]:
    """Sorts by verdict, then by the share of errors, then by that of unexpected refusals, then by p95."""

    def badness(operation: OperationFigures) -> tuple[float, ...]:
        total, p95_s = operation.requests.total or 1, operation.latency.p95_s if operation.latency else 0.0
        return RANK[operation.verdict or "pass"], operation.errors / total, operation.refused / total, p95_s

    return sorted(operations, key=badness, reverse=True)


def judge_speed(
    allowed: Limits, figures: OperationFigures, counts: Counts, generator: Generator
) -> Iterator[JudgedLimit]:
    for name, limit_s in allowed.latencies().items():
        judgement = limits.judge_latency(name, limit_s, counts.latencies, generator)
        yield _judged(name, f"The {name} latency is at most {limit_s:g} s.", judgement, figures)
    if (floor := allowed.min_throughput) is not None:
        judgement = limits.judge_throughput(floor, figures.throughput, generator)
        yield _judged("min_throughput", f"At least {floor:g} operations a second are ok.", judgement, figures)


def judge_each(
    per: Mapping[str, Limits], operations: list[OperationFigures], counts: Mapping[str, Counts], generator: Generator
) -> list[JudgedLimit]:
    """Judges each operation, the worst first. Under "*", one gets a line of its own only if it does not pass."""
    named: list[JudgedLimit] = []
    others: dict[str, list[JudgedLimit]] = {}
    for figures in worst_first(operations):
        if allowed := per.get(figures.name) or per.get(EVERY_OTHER):
            for each in _judge_one(allowed, figures, counts[figures.name], generator):
                (named if figures.name in per else others.setdefault(each.limit, [])).append(each)
    missing = [_unmatched(name, counts) for name in per if name != EVERY_OTHER and name not in counts]
    judged = named + missing + [each for group in others.values() for each in _folded(group)]
    return sorted(judged, key=lambda each: -RANK[each.judgement.verdict])


def _judged(limit: str, rule: str, judgement: Judgement, figures: OperationFigures) -> JudgedLimit:
    return JudgedLimit(limit, limit, rule, replace(judgement, examined=judgement.examined or figures.requests.total))


def _judge_one(allowed: Limits, figures: OperationFigures, counts: Counts, generator: Generator) -> list[JudgedLimit]:
    judged = list(judge_speed(allowed, figures, counts, generator))
    if allowed.sets_error_rate:
        errors = limits.judge_errors(counts.errors, counts.requests.total, allowed.error_rate, counts.error_examples)
        judged.append(_judged("errors", limits.error_rule(allowed.error_rate), errors, figures))
    name = figures.name

    def about_it(judgement: Judgement) -> Judgement:
        if name == OTHER_NAMES and judgement.verdict == "pass":
            return inconclusive("there are too many names to judge each; give requests that differ by id one name=")
        return replace(judgement, message=f"for {name[:200]}, {judgement.message}")

    return [
        JudgedLimit(
            f"{each.limit}({name[:200]})",
            each.limit,
            f"For {name[:200]}: {each.rule}",
            about_it(each.judgement),
            (name,),
        )
        for each in judged
    ]


def _folded(group: list[JudgedLimit]) -> list[JudgedLimit]:
    """Folds one limit under "*" into a few lines, for all the operations that it covers."""
    group = sorted(group, key=_badness, reverse=True)
    listed = [each for each in group[:_MOST_LISTED] if each.judgement.verdict != "pass"]
    if not (rest := group[len(listed) :]):
        return listed
    first = rest[0]
    alike = [each for each in rest if each.judgement.verdict == first.judgement.verdict]
    message = first.judgement.message + (f"; likewise for {len(alike) - 1:,} more" if len(alike) > 1 else "")
    examined = sum(each.judgement.examined or 0 for each in rest)
    judgement = passed(message, examined=examined) if first.judgement.verdict == "pass" else first.judgement
    rule = f"For each operation that is not named: {first.rule.rpartition(': ')[2]}"
    names = tuple(name for each in alike for name in each.operations)
    name = f"{first.limit}({EVERY_OTHER})"
    return [*listed, JudgedLimit(name, first.limit, rule, replace(judgement, message=message), names)]


def _badness(limit: JudgedLimit) -> tuple[int, float]:
    """Ranks a doubt that more load would not settle above those that it would, since a fold shows only its worst."""
    judgement = limit.judgement
    return RANK[judgement.verdict], judgement.needed / (judgement.examined or 1) if judgement.needed else math.inf


def _unmatched(name: str, counts: Mapping[str, Counts]) -> JudgedLimit:
    remedy = suggest(name, counts, most=10) if counts else "Nothing was sent."
    judgement = inconclusive(f"Limits(per=) names {name!r}, and no operation or measure has that name. {remedy}")
    return JudgedLimit(f"limits({name})", "per", "Each name in per= is that of an operation or a measure.", judgement)
