"""Writes values as Python source. Everything pasted goes through `literal`, so none of it can become code."""

import itertools
import re
from typing import Any

from loadgen.onboard.shell import ENCODED, MARK, QUOTED

# `User` has a method of its own for each of these, such as `user.get`.
USER_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
_WIDTH = 100
_SIMPLE_CODE = re.compile(r'[\w.\[\]"(), =-]+', re.ASCII).fullmatch
_SIMPLE_TEXT = re.compile(r"[\w./:?&=%@+~, -]+", re.ASCII).fullmatch


class Expression(str):
    """Source that loadgen itself wrote, which `literal` leaves as it is."""


def literal(value: Any, indent: int = 8) -> str:
    if isinstance(value, Expression):
        return value
    if isinstance(value, str):
        pieces = re.split(f"{MARK}([{ENCODED}{QUOTED}]?[A-Za-z0-9_]+){MARK}", value)
        parts = [_look_up(each) if n % 2 else _string(each) for n, each in enumerate(pieces) if each]
        return " + ".join(parts) or '""'
    if isinstance(value, dict):
        ends, items = "{}", [f"{literal(key)}: {literal(item, indent + 4)}" for key, item in value.items()]
    elif isinstance(value, list | tuple):
        ends, items = "[]" if isinstance(value, list) else "()", [literal(item, indent + 4) for item in value]
    else:
        return repr(value)
    if len(line := ", ".join(items)) + indent + 12 <= _WIDTH and "\n" not in line:
        return ends[0] + line + ends[1]
    return ends[0] + "\n" + "".join(f"{' ' * (indent + 4)}{item},\n" for item in items) + " " * indent + ends[1]


def text(value: str) -> str:
    """Protects recorded text that holds a NUL, which `literal` would take for the mark of a variable."""
    return Expression(repr(value)) if MARK in value and not isinstance(value, Expression) else value


def joined(pieces: list[str]) -> Expression:
    """Joins texts and expressions into one string, as an f-string where that needs no escapes."""
    runs = itertools.groupby(filter(None, pieces), lambda piece: isinstance(piece, Expression))
    pieces = [piece for is_code, run in runs for piece in (run if is_code else ["".join(run)])]
    if not any(isinstance(piece, Expression) for piece in pieces):
        return Expression(literal("".join(pieces)))
    if all((_SIMPLE_CODE if isinstance(piece, Expression) else _SIMPLE_TEXT)(piece) for piece in pieces):
        inside = (f"{{{piece}}}".replace('"', "'") if isinstance(piece, Expression) else piece for piece in pieces)
        return Expression(f'f"{"".join(inside)}"')
    return Expression(
        " + ".join(f"str({piece})" if isinstance(piece, Expression) else literal(piece) for piece in pieces)
    )


def dict_if_unique(pairs: list[tuple[str, Any]]) -> dict[str, Any] | list[tuple[str, Any]]:
    """Returns the pairs as a dict, unless a name is repeated."""
    return dict(pairs) if len(dict(pairs)) == len(pairs) else pairs


def _string(text: str) -> str:
    return repr(text) if '"' in text else f'"{repr(text)[1:-1]}"'


def as_bytes(text: str) -> Expression:
    if text.isascii() and MARK not in text:
        return Expression(f"b{literal(text)}")
    return Expression(f'({literal(text)}).encode(errors="surrogateescape")')


def _look_up(name: str) -> str:
    function = {ENCODED: "quote_plus", QUOTED: "shlex.quote"}.get(name[0])
    return f'{function}(os.environ["{name[1:]}"])' if function else f'os.environ["{name}"]'
