"""Builds the tables and sentences of a comparison for every report. Cells are raw text, for them to escape."""

from loadgen import wording
from loadgen.report.tables import MOST_OPERATIONS, Cell, Mark, Table
from loadgen.report.text import milliseconds, one_line
from loadgen.results.comparison import Comparison, Interval, Method, OperationComparison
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


def operations(comparison: Comparison) -> Table:
    """Lists the worst operations first, as result.json does."""
    shown = comparison.operations[:MOST_OPERATIONS]
    hidden = len(comparison.operations) - len(shown)
    headers = ["operation", "verdict", "why", "median", "ratio (interval)", "p95", "ratio (interval)"]
    note = f"{counted(hidden, 'more name')} in result.json." if hidden else ""
    return Table(headers, list(map(_row, shown)), prose=(2,), note=note)


def sentence(comparison: Comparison, operation: OperationComparison) -> str:
    subject = comparison.candidate if operation.outcome == "refused more" else operation.name[:200]
    return f"{subject} {operation.message}."


def _row(operation: OperationComparison) -> list[Cell]:
    before, after = operation.baseline, operation.candidate
    return [
        one_line(operation.name, 80),
        "-" if operation.outcome == "too few samples" else Mark(operation.verdict),
        operation.outcome,
        _change(before.p50_s, after.p50_s),
        _ratio(operation.p50),
        _change(before.p95_s, after.p95_s),
        _ratio(operation.p95),
    ]


def _change(before_s: float | None, after_s: float | None) -> str:
    return f"{milliseconds(before_s).removesuffix(' ms')} to {milliseconds(after_s)}"


def _ratio(interval: Interval | None) -> str:
    if not interval:
        return "-"
    low, high = (f"{end:.2f}" if end < 10 else f"{end:,.0f}" for end in (interval.low, interval.high))
    return f"{times(interval.ratio)} ({low} to {high})"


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
    if comparison.method is None:
        return f"Throughput looks to be at least {floor:g} times that of {comparison.baseline}.{each}"
    return (
        f"With 95% confidence, {comparison.candidate} has at least {floor:g} times the throughput of "
        f"{comparison.baseline}{latency}.{each}"
    )


def ratios(comparison: Comparison) -> Table:
    intervals = {
        "throughput": comparison.throughput,
        "median latency": comparison.p50,
        "p99 latency": comparison.p99,
    }
    return Table(
        [f"{comparison.candidate} over {comparison.baseline}", "ratio", "95% interval"],
        [[name, times(i.ratio), f"{times(i.low)} to {times(i.high)}"] for name, i in intervals.items() if i],
    )


def pairs(comparison: Comparison) -> Table:
    names = (comparison.baseline, comparison.candidate)
    rows: list[list[Cell]] = [
        [
            str(number),
            comparison.baseline if pair.baseline_first else comparison.candidate,
            *(
                f"{side.throughput:,.0f}{' (starved)' if side.starved else ''}"
                for side in (pair.baseline, pair.candidate)
            ),
            times(pair.candidate.throughput / pair.baseline.throughput) if pair.baseline.throughput else "-",
            *(milliseconds(side.p50_s) for side in (pair.baseline, pair.candidate)),
        ]
        for number, pair in enumerate(comparison.pairs)
    ]
    sides = [[f"{name}, {figure}" for name in names] for figure in ("ok a second", "median")]
    return Table(["pair", "first", *sides[0], "ratio", *sides[1]], rows, prose=(1,))
