"""Cuts a psql script into statements as it is read. A parser of SQL would stop at COPY's rows and at backslashes."""

import io
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple, TextIO

from loadgen.errors import UsageError

LONGEST_STATEMENT = 64 * 2**20

_GAP = re.compile(r"\s*(?:--.*\s*)?", re.ASCII)
_WORD = r"A-Za-z_\x80-\xff"
_OPENING = re.compile(rf"""[;\\"']|--|/\*|(?<![{_WORD}0-9$])(?:[eE]'|\$(?:[{_WORD}][{_WORD}0-9]*)?\$)""")
_IN_COMMENT = re.compile(r"/\*|\*/")
_IN_ESCAPED = re.compile(r"\\.|''|'")
_COPY = re.compile(r"\\?copy\b.*\bfrom\s+stdin\b", re.IGNORECASE | re.DOTALL)


class Piece(NamedTuple):
    """A `gap` is space and comments, a `command` is one of psql's own, and `rows` are those of a COPY."""

    kind: Literal["gap", "statement", "command", "rows"]
    text: str
    line: int


class PsqlScript:
    """A script's pieces add up to the file. The body of a rule, or of BEGIN ATOMIC, comes as several statements."""

    def __init__(self, file: TextIO, name: str) -> None:
        self._file, self._name = file, name
        self._line, self._number, self._position = "", 0, 0
        # The piece being read is `_earlier`, from lines that are past, and this line from `_start` to `_position`.
        self._start, self._earlier, self._size = 0, io.StringIO(), 0

    def __iter__(self) -> Iterator[Piece]:
        while self._position < len(self._line) or self._next_line():
            number, gap = self._number, _GAP.match(self._line, self._position)
            if gap and gap[0]:
                self._position = gap.end()
                yield Piece("gap", self._take(), number)
            elif self._line.startswith("/*", self._position):
                self._position += 2
                self._pass_over("/*")
                yield Piece("gap", self._take(), number)
            else:
                piece = self._command() if self._line[self._position] == "\\" else self._statement()
                yield piece
                if _COPY.match(piece.text):
                    yield from self._rows(number)

    def _command(self) -> Piece:
        self._position = len(self._line)
        return Piece("command", self._take(), self._number)

    def _statement(self) -> Piece:
        number = self._number
        while True:
            found = _OPENING.search(self._line, self._position)
            if found is None or found[0] == "--":
                if not self._next_line():
                    break
            elif found[0] in ";\\":
                self._position = found.end() if found[0] == ";" else found.start()
                break
            else:
                self._position = found.end()
                self._pass_over(found[0])
        return Piece("statement", self._take(), number)

    def _pass_over(self, opening: str) -> None:
        """Moves to the end of a quoted text or a comment. A doubled quote reads as two texts, which is as good."""
        inner = _IN_COMMENT if opening == "/*" else _IN_ESCAPED if opening in ("e'", "E'") else None
        pattern, depth = inner or re.compile(re.escape(opening)), 1
        while depth:
            if found := pattern.search(self._line, self._position):
                self._position = found.end()
                depth += 1 if found[0] == "/*" else -1 if inner is None or found[0] in ("*/", "'") else 0
            elif not self._next_line():
                return

    def _rows(self, number: int) -> Iterator[Piece]:
        self._position = len(self._line)
        yield Piece("gap", self._take(), self._number)
        rows, size, at_start = list[str](), 0, True
        while row := self._file.readline(2**20):
            rows.append(row)
            last, at_start = at_start and row in ("\\.\n", "\\."), row[-1] == "\n"
            size, self._number = size + len(row), self._number + at_start
            if last or size > 2**20:
                yield Piece("rows", "".join(rows), number)
                rows, size = [], 0
            if last:
                return
        raise UsageError(
            f"{self._name} is cut short or was edited: the rows of the COPY on line {number} never end in a line with "
            "only \\. on it, and no space. Dump it again."
        )

    def _next_line(self) -> bool:
        if rest := self._line[self._start :]:
            self._size += self._earlier.write(rest)
        self._line = self._file.readline(LONGEST_STATEMENT + 1 - self._size)
        self._start, self._position, self._number = 0, 0, self._number + 1
        if self._size + len(self._line) > LONGEST_STATEMENT:
            first = self._number - self._earlier.getvalue().count("\n")
            raise UsageError(
                f"{self._name}:{first}: the statement is over {LONGEST_STATEMENT >> 20} "
                "MB. Close its quotes, or write its rows with COPY."
            )
        if "\0" in self._line:
            raise UsageError(f"{self._name} is not SQL in UTF-8, nor a file of pg_dump's. Save it as UTF-8.")
        return bool(self._line)

    def _take(self) -> str:
        text, self._start = self._line[self._start : self._position], self._position
        if self._size:
            text, self._earlier, self._size = self._earlier.getvalue() + text, io.StringIO(), 0
        return text
