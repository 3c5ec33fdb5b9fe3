"""Builds the tables and sentences of a comparison for every report. Cells are raw text, for them to escape."""

import statistics
from collections.abc import Callable, Sequence

from loadgen import wording
from loadgen.report.tables import MOST_OPERATIONS, Cell, Mark, Table
from loadgen.report.text import milliseconds, one_line, per_second
from loadgen.results.comparison import Comparison, Interval, Method, OperationComparison
from loadgen.results.figures import OperationFigures
from loadgen.results.result import VariantResult
from loadgen.results.verdict import RANK, worst
from loadgen.wording import counted

_METHODS: dict[Method, str] = {
    "rounds": "The sides ran one at a time, in whole rounds",
    "slices": "Both sides were up, and took turns in short slices",
    "together": "Both sides ran at once",
    "one-core": "Both sides ran at once on one core, so their figures are those of half a core",
}


def method(comparison: Comparison) -> str:
    if not (comparison.method and comparison.method_reason):
        return comparison.method_reason
    return f"{_METHODS[comparison.method]}: {comparison.method_reason}."


def operations(comparison: Comparison, variants: Sequence[VariantResult]) -> Table:
    """Gives each operation one verdict, on its speed and on the candidate's checks together. The worst come first."""
    own = {each.name: each for side in variants if side.name == comparison.candidate for each in side.operations}
    rows = [_row(each, own.get(each.name), comparison.is_excused(each)) for each in comparison.operations]
    rows.sort(key=lambda row: -RANK[row[1].verdict if isinstance(row[1], Mark) else "inconclusive"])
    hidden = len(rows[MOST_OPERATIONS:])
    headers = ["operation", "verdict", "why", "median", "ratio (interval)", "p95", "ratio (interval)"]
    note = f"{counted(hidden, 'more name')} in result.json." if hidden else ""
    return Table(headers, rows[:MOST_OPERATIONS], prose=(2,), note=note)


def sentence(comparison: Comparison, operation: OperationComparison) -> str:
    subject = comparison.candidate if operation.outcome == "refused more" else operation.name[:200]
    return f"{subject} {operation.message}."


def _row(operation: OperationComparison, own: OperationFigures | None, excused: bool) -> list[Cell]:
    before, after, why = operation.baseline, operation.candidate, [str(operation.outcome)]
    verdict: Cell = "-" if excused else Mark(operation.verdict)
    if own and own.verdict and own.verdict != "pass":
        verdict = Mark(worst([operation.verdict, own.verdict]))
        why = [*(own.problems or ["a check or a limit"]), *(why if operation.verdict != "pass" else [])]
    return [
        one_line(operation.name, 80),
        verdict,
        one_line(", ".join(why), 100),
        _change(before.p50_s, after.p50_s),
        _ratio(operation.p50),
        _change(before.p95_s, after.p95_s),
        _ratio(operation.p95),
    ]


def _change(before_s: float | None, after_s: float | None) -> str:
    return f"{milliseconds(before_s).removesuffix(' ms')} to {milliseconds(after_s)}"


def _ratio(interval: Interval | None) -> str:
    return f"{times(interval.ratio)} ({interval.bounds})" if interval else "-"


def times(ratio: float) -> str:
    return f"{wording.times(ratio)}x"


def rule(comparison: Comparison) -> str:
    floor = 1 - comparison.tolerance
    latency = f", and at most {1 / floor:.3g} times its median latency" if comparison.judged_on == "p50" else ""
    each = ""
    if comparison.latency_tolerance is not None:
        each = (
            f" No operation is refused clearly more often, or has a median or p95 that is over "
            f"{1 + comparison.latency_tolerance:g} times the baseline's and over 2 ms slower."
        )
    # Earlier releases passed two stored runs on the ratio alone.
    if comparison.method is None and comparison.verdict == "pass" and (comparison.low or 0) < floor:
        return f"Throughput looks to be at least {floor:g} times that of {comparison.baseline}.{each}"
    return (
        f"With 95% confidence, {comparison.candidate} has at least {floor:g} times the throughput of "
        f"{comparison.baseline}{latency}.{each}"
    )


def ratios(comparison: Comparison) -> Table:
    """Gives each side's figure as the geometric mean of its rounds, so that the two divide to the ratio."""
    pairs = comparison.pairs
    sides = [[pair.baseline for pair in pairs], [pair.candidate for pair in pairs]] if pairs else []

    def row(name: str, field: str, interval: Interval, show: Callable[[float], str]) -> list[Cell]:
        means = (statistics.geometric_mean(getattr(round, field) for round in side) for side in sides)
        return [name, *map(show, means), times(interval.ratio), interval.bounds]

    figures = [
        ("throughput, a second" if pairs else "throughput", "throughput", comparison.throughput, per_second),
        ("median latency", "p50_s", comparison.p50, milliseconds),
        ("p99 latency", "p99_s", comparison.p99, milliseconds),
    ]
    note = f"Each side's figures are geometric means of its {counted(len(pairs), 'round')}."
    return Table(
        ["all requests", *([comparison.baseline, comparison.candidate] if pairs else []), "ratio", "95% interval"],
        [row(name, field, interval, show) for name, field, interval, show in figures if interval],
        note=f"{note} Throughput counts what was ok, or refused as expected: requests, or tasks under a schedule."
        if pairs
        else "",
    )


def pairs(comparison: Comparison) -> Table:
    names = (comparison.baseline, comparison.candidate)
    rows: list[list[Cell]] = [
        [
            str(number),
            comparison.baseline if pair.baseline_first else comparison.candidate,
            *(
                f"{per_second(side.throughput)}{' (starved)' if side.starved else ''}"
                for side in (pair.baseline, pair.candidate)
            ),
            times(pair.candidate.throughput / pair.baseline.throughput) if pair.baseline.throughput else "-",
            *(milliseconds(side.p50_s) for side in (pair.baseline, pair.candidate)),
        ]
        for number, pair in enumerate(comparison.pairs)
    ]
    sides = [[f"{name}, {figure}" for name in names] for figure in ("throughput", "median")]
    return Table(["pair", "first", *sides[0], "ratio", *sides[1]], rows, prose=(1,))
