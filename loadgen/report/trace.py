"""Prints a trace in the terminal, and builds its short form for summary.md."""

import math

from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from loadgen.report import store_kinds, waterfall
from loadgen.report.tables import Cell, Table
from loadgen.report.terminal import say
from loadgen.report.text import one_line
from loadgen.report.waterfall import RowGroup, StepRow
from loadgen.results.result import Result
from loadgen.results.trace import TracedRequest

_MOST_ROWS = 60
_MOST_REQUESTS = 100
_ASCII = str.maketrans("┌│└█·\N{MULTIPLICATION SIGN}", "/|\\#.x")


def show_trace(console: Console, result: Result) -> None:
    for request in result.trace[:_MOST_REQUESTS]:
        say(console)
        say(console, f"{_title(request)} -> {waterfall.answer(request)}", "bold")
        say(console, waterfall.totals(request), indent=2)
        if request.cold:
            say(console, waterfall.COLD, "yellow", indent=2)
        if parts := waterfall.parts(request):
            _show_parts(console, parts)
    if note := _left_out(result):
        say(console, note, "yellow")


def overview(result: Result) -> Table:
    """Builds a table with a row for each request."""
    rows: list[list[Cell]] = []
    for request in result.trace[:_MOST_REQUESTS]:
        most = max(waterfall.fold(request.steps), key=lambda row: len(row.steps), default=None)
        repeated = f"{most.times} {one_line(most.brief, 80)} {most.place}".rstrip() if most and most.times else ""
        later = f"; {len(request.later):,} more steps followed" if request.later else ""
        rows.append([_title(request), waterfall.answer(request), waterfall.totals(request) + later, repeated])
    return Table(["request", "answer", "steps", "most repeated"], rows, prose=(2, 3), note=_left_out(result))


def _left_out(result: Result) -> str:
    rest = result.trace[_MOST_REQUESTS:]
    return f"{len(rest):,} more requests are in result.json." if rest else ""


def _title(request: TracedRequest) -> str:
    return f"{one_line(request.name, 60)}: {request.method} {one_line(request.path, 100)}"


def _show_parts(console: Console, parts: list[RowGroup]) -> None:
    place_width = min(28, max(len(row.place) for part in parts for row in part.rows))
    for part in parts:
        grid = Grid(box=None, show_header=part is parts[0], header_style="dim", padding=(0, 0, 0, 2))
        bar_width = 24 if console.width >= 120 else 10
        text_width = max(20, min(console.width, 160) - bar_width - place_width - 33)
        for header, width in (("", bar_width), ("time", 9), ("rows", 6), ("", 6)):
            grid.add_column(header, width=width, justify="right")
        grid.add_column("step", width=text_width, overflow="fold")
        grid.add_column("line" if place_width else "", overflow="fold")
        process = ""
        for row in part.rows[:_MOST_ROWS]:
            if row.first.process != process:
                process = row.first.process
                grid.add_row("", "", "", "", Text(f"in {process or 'an unknown process'}:", "bold"))
            marks = _bar(part, row, bar_width), f"{row.times} {row.bracket or ' '}"
            bar, times = (mark.translate(_ASCII) if console.options.ascii_only else mark for mark in marks)
            figures = Text(bar, store_kinds.colour(row.first.store)), row.duration, row.rows, Text(times, "bold")
            grid.add_row(*figures, _step(row, text_width), Text(one_line(row.place, 100), "cyan"))
        if part.heading:
            say(console, f"{part.heading}:", "yellow", indent=2)
        console.print(grid)
        if len(part.rows) > _MOST_ROWS:
            say(console, f"{len(part.rows) - _MOST_ROWS:,} more rows are in report.html and result.json.", indent=2)


def _step(row: StepRow, width: int) -> Text:
    """Cuts a step's text to one line, or to two in a column so narrow that one would show little of it."""
    step = row.first
    indent = "  " if row.is_inside else ""
    text = Text(indent + one_line(row.brief, (width if width >= 70 else 2 * width - 10) - len(indent)))
    return text.append(f"\n{one_line(step.error, 200)}", "red") if step.error else text


def _bar(part: RowGroup, row: StepRow, width: int) -> str:
    cells = ["·" if part.span else " "] * width
    for left, right in part.bars(row):
        first = min(int(left * width), width - 1)
        for cell in range(first, max(first + 1, math.floor(right * width + 0.5))):
            cells[cell] = "█"
    return "".join(cells)
