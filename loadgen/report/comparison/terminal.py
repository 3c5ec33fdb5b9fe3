"""Prints a comparison in the terminal."""

from rich.console import Console

from loadgen.report.comparison import tables as comparison_tables
from loadgen.report.terminal import say, show_table
from loadgen.results.result import Result


def show_comparison(console: Console, result: Result) -> None:
    if not (comparison := result.comparison):
        return
    show_table(console, comparison_tables.ratios(comparison))
    show_table(console, comparison_tables.operations(comparison, result.variants))
    if method := comparison_tables.method(comparison):
        say(console, method, "dim")
    if comparison.explanation not in result.reason:
        say(console, comparison.explanation)
