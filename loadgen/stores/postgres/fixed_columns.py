"""Finds the columns that a statement pins to known values, such as `id` in `where id = $1`."""

import functools
import re

from loadgen.stores.postgres.sql_outline import outlines
from loadgen.stores.postgres.sql_tokens import SqlToken, UnreadableSql

_Value = str | int
"""A constant, or the number of a parameter."""

_PLAIN_STRING = re.compile(r"'((?:[^']|'')*)'|[eE]'((?:[^'\\]|'')*)'")
_LARGEST_INTEGER = 2**31 - 1


@functools.lru_cache(maxsize=4096)
def fixed_columns(text: str) -> tuple[tuple[str, list[_Value]], ...]:
    """The columns that have one of a few values in every row that the statement touches, both before and after it."""
    try:
        statements, values = outlines(text)
    except UnreadableSql:
        return ()
    fixed = []
    for column, places in _pinned(statements[0]) if len(statements) == 1 else ():
        known = [value for index, negated in places if (value := _value(values[index], negated)) is not None]
        if len(known) == len(places):
            fixed.append((column, known))
    return tuple(fixed)


def _value(token: SqlToken, negated: bool) -> _Value | None:
    """Gives None for zero, a fraction, a huge number and a string with escapes, which are not compared."""
    if token.kind == "number":
        number = int(token.text) if token.text.isdigit() and len(token.text) <= 10 else 0
        return str(-number if negated else number) if 0 < number <= _LARGEST_INTEGER else None
    if negated:
        return None
    if token.kind == "parameter":
        return int(token.text[1:])
    return string_of(token)


def string_of(token: SqlToken) -> str | None:
    """Gives the text that a string constant stands for, or None if it has escapes."""
    if token.text.startswith("$"):
        return token.text.split("$", 2)[2].rsplit("$", 2)[0]
    plain = _PLAIN_STRING.fullmatch(token.text)
    return (plain[1] or plain[2] or "").replace("''", "'") if plain else None


@functools.lru_cache(maxsize=1024)
def _pinned(outline: str) -> list[tuple[str, list[tuple[int, bool]]]]:
    """Texts that differ only in their values have one outline, so they are parsed once."""
    from loadgen.stores.postgres import sql_parser, sql_tree  # sqlglot is slow to import.

    try:
        return list(sql_tree.pinned_columns(sql_parser.parse(outline)))
    except UnreadableSql:
        return []
