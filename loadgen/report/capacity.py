"""Prints a capacity search in the terminal."""

from rich.console import Console
from rich.text import Text

from loadgen.report import tables
from loadgen.report.terminal import STYLES, new_table, say, show_table
from loadgen.report.text import median_and_p99, per_second
from loadgen.results.capacity import Capacity, CapacityStep
from loadgen.results.result import Result
from loadgen.wording import counted


def show_capacity(console: Console, result: Result) -> None:
    for found in result.searches():
        if result.sizing:
            say(console)
            say(console, found.variant, "bold")
        _show_search(console, found)
    show_table(console, tables.sizing(result))


def _show_search(console: Console, found: Capacity) -> None:
    unit = "a second" if found.searched == "rate" else "users"
    figures = ("for", "ok a second", "p50", "p99", "errors", "late", "dropped", "generator")
    table = new_table(console, unit, *figures, "held")
    for step in sorted(found.steps, key=lambda step: step.level):
        table.add_row(*_cells(step))
    say(console)
    console.print(table)
    say(console)
    level = f"{found.low:,g} a second" if found.searched == "rate" else counted(found.low, "user")
    high = "nothing tried gave out" if found.high is None else f"{found.high:,g} did not"
    say(console, f"Bracket: {level if found.low else 'nothing tried'} held, and {high}.", "bold")
    if found.gave_out:
        say(console, f"What gave out first: {found.gave_out}")


def _cells(step: CapacityStep) -> list[str | Text]:
    schedule = step.schedule
    held = "confirmed" if step.confirming else "yes"
    if step.verdict != "pass":
        held = f"no: {step.cause}"
    elif step.lacks_samples:
        held = "few samples"
    return [
        f"{step.level:,g}",
        f"{step.duration_s:.3g} s" if step.duration_s else "-",
        per_second(step.throughput),
        *median_and_p99(step.latency),
        f"{step.errors:,}",
        f"{schedule.late:,}" if schedule else "-",
        f"{schedule.dropped:,}" if schedule else "-",
        f"{step.generator_cpu:.0%}",
        Text(held, style=STYLES[step.verdict]),
    ]
