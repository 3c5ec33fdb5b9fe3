"""Splits an SQL text where Postgres would.

sqlglot's tokenizer will not do, because it differs from Postgres on where some strings and operators end, and a value
must never be taken for a word that may be shown.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

_LETTER = r"[^\x00-@\[-^`{-\x7f]"
_DIGITS = r"[0-9](?:_?[0-9])*"
_DOLLARS = rf"\$(?:{_LETTER}(?:{_LETTER}|[0-9])*)?\$"
# Two strings are one if a line ends between them.
_CONTINUES = r"'[ \t\f\v]*+(?:--[^\n\r]*+)?[\n\r](?:[ \t\n\r\f\v]|--[^\n\r]*+)*'"
# Groups are atomic and not possessive, because early releases of Python 3.11 match possessive groups wrongly.
_TOKEN = re.compile(
    rf"""[ \t\n\r\f\v]*+(?:
        (?P<string>
            [eE]'(?>(?:[^'\\]+|\\.|''|{_CONTINUES})*)'
            | (?:[bBxX]|[uU]&)?'(?>(?:[^']+|''|{_CONTINUES})*)'
            | (?P<dollars>{_DOLLARS}).*?(?P=dollars)
        )
        | (?P<quoted>(?:[uU]&)?"(?>(?:[^"]+|"")+)")
        | (?P<word>(?![eE]'){_LETTER}[^\x00-\#%-/:-@\[-^`{{-\x7f]*)
        | (?P<number>(?>
            0[xX](?:_?[0-9a-fA-F])+ | 0[oO](?:_?[0-7])+ | 0[bB](?:_?[01])+
            | (?:{_DIGITS}(?:\.(?!\.)(?:{_DIGITS})?)? | \.{_DIGITS}) (?:[eE][-+]?{_DIGITS})?
        )(?!{_LETTER}))
        | (?P<parameter>\$[0-9]{{1,9}}+(?![0-9]|{_LETTER}))
        | (?P<comment>--[^\n\r]*+|/\*)
        | (?P<operator>(?:(?!--|/\*)[-+*/<>=~!@\#%^&|`?])+)
        | (?P<mark>::|:=|\.\.|\.(?![0-9])|\$(?![0-9]|{_DOLLARS[2:]})|[^'"$.\w\x00\x80-\U0010ffff])
        | (?P<end>\Z)
    )""",
    re.VERBOSE | re.DOTALL,
)
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_VALUE_OR_COMMENT = re.compile(rf"['\d\x00]|\$\w*\$|{_DOLLARS}|/\*|--")


class UnreadableSql(Exception):
    """The text is not valid SQL, or is of a kind that is not understood."""


class SqlToken(NamedTuple):
    """`kind` is string, number, parameter, word, quoted, operator or mark."""

    kind: str
    text: str
    follows_gap: bool


def tokens(text: str) -> Iterator[SqlToken]:
    """Yields every token but the comments."""
    position = last_end = 0
    while match := _TOKEN.match(text, position):
        kind, position = str(match.lastgroup), match.end()
        if kind == "end":
            return
        if kind != "comment":
            yield SqlToken(kind, match[kind], 0 < last_end < match.start(kind))
            last_end = position
        elif match[kind] == "/*":
            position = _end_of_comment(text, position)
    raise UnreadableSql


def _end_of_comment(text: str, position: int) -> int:
    depth = 1
    for edge in _COMMENT_EDGE.finditer(text, position):
        depth += 1 if edge[0] == "/*" else -1
        if not depth:
            return edge.end()
    raise UnreadableSql


def without_values(text: str) -> str:
    """Returns the text on one line, with a ? for each constant and with no comment.

    A text that is cut short inside a value is given up to its first value.
    """
    try:
        return "".join(
            (" " if follows_gap else "") + ("?" if kind in ("string", "number") else word)
            for kind, word, follows_gap in tokens(text)
        )
    except UnreadableSql:
        return " ".join(_VALUE_OR_COMMENT.split(text, maxsplit=1)[0].split()) + " ..."
