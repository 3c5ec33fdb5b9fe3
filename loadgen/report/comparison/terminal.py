"""Prints a comparison in the terminal."""

import statistics
from collections.abc import Callable, Sequence

from rich.console import Console

from loadgen.report.comparison import tables as comparison_tables
from loadgen.report.terminal import new_table, say, show_table
from loadgen.report.text import milliseconds, per_second
from loadgen.results.comparison import Comparison, Interval, Observation
from loadgen.results.result import Result
from loadgen.wording import counted, times

Figure = Callable[[Observation], float | None]


def show_comparison(console: Console, result: Result) -> None:
    """Each side's figure is the geometric mean of its rounds, so that the two divide to the ratio."""
    if not (comparison := result.comparison):
        return
    say(console)
    if comparison.pairs:
        say(
            console,
            f"{comparison.candidate} against {comparison.baseline}, geometric means of "
            f"{counted(len(comparison.pairs), 'pair')}",
            "bold",
        )
        table = new_table(console, "", comparison.baseline, comparison.candidate, "ratio", "95% interval")
        table.add_row(*_row("ok a second", comparison, lambda side: side.throughput, comparison.throughput, per_second))
        table.add_row(*_row("median latency", comparison, lambda side: side.p50_s, comparison.p50, milliseconds))
        table.add_row(*_row("p99 latency", comparison, lambda side: side.p99_s, comparison.p99, milliseconds))
        console.print(table)
    else:
        show_table(console, comparison_tables.ratios(comparison))
    show_table(console, comparison_tables.operations(comparison))
    if method := comparison_tables.method(comparison):
        say(console, method, "dim")
    if comparison.explanation not in result.reason:
        say(console, comparison.explanation)


def _row(
    name: str, comparison: Comparison, figure: Figure, interval: Interval | None, show: Callable[[float], str]
) -> list[str]:
    def typical(sides: Sequence[Observation]) -> str:
        values = [value for side in sides if (value := figure(side))]
        return show(statistics.geometric_mean(values)) if values else "-"

    pairs = comparison.pairs
    ratios = [times(interval.ratio), f"{times(interval.low)} to {times(interval.high)}"] if interval else ["-", "-"]
    return [name, typical([pair.baseline for pair in pairs]), typical([pair.candidate for pair in pairs]), *ratios]
