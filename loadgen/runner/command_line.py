"""Writes the commands that a report gives for repeating a run."""

import itertools
import os
import shlex
from collections.abc import Iterable

from loadgen.report.text import printable


def command_line(words: Iterable[str]) -> str:
    """Quotes words for a shell, so that they come through a report and a terminal unchanged."""
    return " ".join(map(_quoted, words))


def _quoted(word: str) -> str:
    """Writes a tab, and what a report would not print, in the $'...' of bash and zsh."""
    pieces = itertools.groupby(word, lambda character: character == "\t" or printable(character) != character)
    quoted = (_escaped("".join(piece)) if unprintable else shlex.quote("".join(piece)) for unprintable, piece in pieces)
    return "".join(quoted) or "''"


def _escaped(text: str) -> str:
    codes = "".join(f"\\x{byte:02x}" for byte in os.fsencode(text))
    return f"$'{codes}'"
