"""Writes Markdown in which text from a user or a service stays text, under CommonMark and GitHub's extensions."""

import re
from collections.abc import Iterable

from loadgen.report.tables import Cell, Mark, Table
from loadgen.report.text import command_hint, one_line, printable
from loadgen.results.verdict import Verdict

_LONGEST_LINE = 2000
_SPECIAL = re.compile(
    r"""[\\`*\[\]<>&|~#$]
    | (?<![^\W_])_ | _(?![^\W_])   # Inside a word, an underscore is no emphasis.
    | :(?=//) | (?<=www)\.         # GitHub makes a link of a bare address.
    | ^[-+=]""",
    re.VERBOSE | re.IGNORECASE,
)
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= |$)")


def plain(text: str, width: int = _LONGEST_LINE) -> str:
    return _escaped(one_line(text, width))


def code(text: str) -> str:
    """Writes a span of code. It cannot go in a table's cell, where a bar in it would end the cell."""
    line = one_line(text, _LONGEST_LINE)
    ticks, space = _ticks(line, 1), " " if "`" in line else ""
    return f"{ticks}{space}{line}{space}{ticks}" if line else ""


def at_line(file: str | None, line: int | None) -> str:
    return f" at {code(f'{file}:{line}')}" if file else ""


def with_code(message: str) -> str:
    """Escapes a message, but keeps as code the source lines that it quotes between backticks."""
    pieces = one_line(message, _LONGEST_LINE).split("`")
    if len(pieces) % 2 == 0 or not all(piece.strip() for piece in pieces[1:-1]):
        return plain(message)
    return "".join(code(piece) if index % 2 else _escaped(piece) for index, piece in enumerate(pieces))


def fenced(text: str, language: str = "text") -> str:
    ticks = _ticks(text, 3)
    return f"{ticks}{language}\n{printable(text)}\n{ticks}"


def command(line: str) -> str:
    return f"{fenced(line, 'sh')}\n\n{plain(command_hint(line))}".rstrip()


def mark(verdict: Verdict) -> str:
    return "pass" if verdict == "pass" else f"**{verdict.upper()}**"


def bullets(items: Iterable[str | None]) -> str:
    return "\n".join(f"- {item}" for item in items if item)


def table(content: Table) -> str:
    if not content.rows:
        return ""

    def row(cells: Iterable[Cell]) -> str:
        return f"| {' | '.join(_marked(c) if isinstance(c, Mark) else plain(c, 300) for c in cells)} |"

    rule = ("---" if column in (0, *content.prose) else "--:" for column in range(len(content.headers)))
    lines = [row(content.headers), f"| {' | '.join(rule)} |", *map(row, content.rows)]
    return "\n".join([*lines, "", plain(content.note)] if content.note else lines)


def document(blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"


def _marked(cell: Mark) -> str:
    return mark(cell.verdict) + (f" ({cell.examined:,} examined)" if cell.verdict == "pass" and cell.examined else "")


def _escaped(line: str) -> str:
    return _LIST_NUMBER.sub(r"\1\\\2", _SPECIAL.sub(r"\\\g<0>", line))


def _ticks(text: str, fewest: int) -> str:
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])
