"""Prints a result in the terminal: the scorecard, the evidence, and last the verdict, which is read first."""

import textwrap

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from loadgen.report import figures, tables
from loadgen.report.own_figures import own_tables
from loadgen.report.text import command_hint, evidence_lines, printable, when
from loadgen.results.result import CheckResult, Result, VariantResult
from loadgen.results.verdict import Verdict

STYLES: dict[Verdict, str] = {"pass": "green", "fail": "bold red", "inconclusive": "yellow"}
_SHOWN_OPERATIONS = 3
# In a narrower terminal these columns would fold all the others.
_NEEDS_WIDTH = {"p99": 120, "ok a second": 110, "median": 90}


def make_console(*, stderr: bool = False) -> Console:
    """Markup is off, so that square brackets in a service's answer stay text."""
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = max(console.width, 160)
    return console


def say(console: Console, text: str = "", style: str = "", indent: int = 0) -> None:
    """Prints text without wrapping it, so that a command or a path can be copied."""
    console.print(Text(textwrap.indent(printable(text), " " * indent), style=style), soft_wrap=True)


def show_command(console: Console, label: str, command: str) -> None:
    """Indents only the first line, since an indent in a later one would become part of a quoted word."""
    say(console, f"  {label}: {command}", "cyan")
    if hint := command_hint(command):
        say(console, hint, "dim", indent=2)


def label(verdict: Verdict) -> Text:
    return Text("FAIL" if verdict == "fail" else verdict, style=STYLES[verdict])


def new_table(console: Console, *headers: str) -> Table:
    """The first column holds names, and the others figures."""
    table = Table(box=box.SIMPLE_HEAD if console.is_terminal else box.MARKDOWN, show_edge=False, pad_edge=False)
    for index, header in enumerate(headers):
        table.add_column(Text(printable(header)), justify="right" if index else "left", overflow="fold")
    return table


def show_variants(console: Console, result: Result) -> None:
    if not result.variants:
        return
    say(console)
    say(console, f"{result.scenario}: {tables.load_of(result.variants)}, seed {result.seed}", "bold")
    console.print(_scorecard(console, result))
    for table in (tables.all_operations(result), *own_tables(result.variants)):
        show_table(console, table)
    for variant in result.variants:
        show_table(console, tables.shape_steps(variant))
    for variant in result.variants:
        _show_evidence(console, variant)


def show_table(console: Console, content: tables.Table) -> None:
    if not content.rows:
        return
    content = content.without(*(header for header, width in _NEEDS_WIDTH.items() if console.width < width))
    table = new_table(console, *content.headers)
    for column in content.prose:
        table.columns[column].justify = "left"
    for row in content.rows:
        table.add_row(*map(_cell, row))
    say(console)
    console.print(table)
    if content.note:
        say(console, content.note, "dim")


def show_traceback(console: Console, traceback: str | None, heading: str) -> None:
    if traceback:
        say(console, f"{heading}:", indent=2)
        say(console, traceback, "dim", indent=4)


def show_verdict(console: Console, result: Result) -> None:
    say(console)
    for note in result.notes:
        say(console, note, "yellow")
    console.print(
        Text.assemble((result.verdict.upper(), STYLES[result.verdict]), " ", printable(result.reason)), soft_wrap=True
    )
    say(console, f"Report: {result.folder}/report.html", "dim")


def _scorecard(console: Console, result: Result) -> Table:
    variants = result.variants
    table = new_table(console, "", *(variant.name for variant in variants))
    for name, marks in tables.check_marks(variants).items():
        table.add_row(_cell(name), *map(_with_count, marks))
    # A side whose checks all held can still fail a comparison.
    title = "all checks" if result.comparison else "verdict"
    table.add_row(title, *(label(variant.verdict) for variant in variants), style="bold")
    for name, cells in figures.rows({**figures.of_the_service(result), **figures.OF_THE_GENERATOR}, variants).items():
        table.add_row(name, *cells, style="dim")
    return table


def _cell(cell: tables.Cell) -> Text:
    return label(cell.verdict) if isinstance(cell, tables.Mark) else Text(printable(cell))


def _with_count(cell: tables.Cell) -> Text:
    examined = cell.examined if isinstance(cell, tables.Mark) and cell.verdict == "pass" else None
    return Text.assemble((f"{examined:,} examined: " if examined else "", "dim"), _cell(cell))


def _show_evidence(console: Console, variant: VariantResult) -> None:
    problems = variant.problems()
    if not problems and not variant.notes:
        return
    say(console)
    say(console, variant.name + (f": {variant.about}" if variant.about else ""), "bold")
    for check in problems:
        _show_check(console, check)
    show_traceback(console, variant.traceback, variant.traceback_heading)
    for note in variant.notes:
        say(console, note, indent=2)
    if problems:
        show_command(console, "Repeat", variant.repeat)


def _show_check(console: Console, check: CheckResult) -> None:
    message = printable(f" {check.name} {when(check)}".rstrip() + f": {check.message}").replace("\n", "\n    ")
    console.print(Text.assemble("  ", label(check.verdict), message), soft_wrap=True)
    for name, value in (("expected", check.expected), ("observed", check.observed)):
        if value:
            say(console, f"{name}: {value}", indent=4)
    most = _SHOWN_OPERATIONS if len(check.operations) > _SHOWN_OPERATIONS + 1 else None
    for line in evidence_lines(check, most):
        say(console, line, "dim", indent=4)
