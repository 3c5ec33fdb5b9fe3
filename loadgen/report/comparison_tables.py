"""What every report says of a comparison's operations and of its method. Cells are raw text, for them to escape."""

from loadgen.report.tables import MOST_OPERATIONS, Cell, Mark, Table, times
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
    """The worst first, as result.json has them."""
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
