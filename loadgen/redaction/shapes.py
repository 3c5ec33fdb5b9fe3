"""Finds credentials that nobody declared, by the name before them or by their own form.

One pass of an automaton finds the few places worth a closer look, so ordinary text costs almost nothing.
"""

import collections
import itertools
import re
from collections.abc import Iterable, Iterator

import msgspec
from ahocorasick_rs import AhoCorasick, Implementation, MatchKind

from loadgen.redaction.fields import Found, is_placeholder, value_after
from loadgen.redaction.names import NAME_MARKS
from loadgen.redaction.tokens import FORMS

MASK = "[redacted]"
TELLING_WORDS = (*FORMS, *NAME_MARKS)
"""Every text in which `find` finds something holds one of these, in some case."""

_STARTS = tuple(FORMS)
_WORDS = AhoCorasick(TELLING_WORDS, matchkind=MatchKind.LeftmostLongest, implementation=Implementation.DFA)
_AFTER_ESCAPE = re.compile(r"(?:\\[nrt]|\\u\w{4}|%[0-9A-Fa-f]{2})$")
_JSON_VALUE = re.compile(r'"(?:[^"\\]+|\\.)*"|[\w.+-]+')
_NUMBER = re.compile(r"-?[\d.]+").fullmatch
_AFTER_JSON_NAME = re.compile(r'(\\*")\s*:\s*$')


def lower(text: str) -> str:
    """Lowers only ASCII letters, so that every character keeps its position."""
    return text.lower() if text.isascii() else text.encode(errors="replace").lower().decode()


def may_hold_one(text: str) -> bool:
    return bool(_WORDS.find_matches_as_indexes(text.lower()))


def starts_a_word(text: str, position: int) -> bool:
    before = text[max(0, position - 6) : position]
    return not before[-1:].isalnum() or _AFTER_ESCAPE.search(before) is not None


def find(text: str, *, names: bool = True) -> Iterator[Found]:
    """Finds the credentials in order. Without `names`, it finds only what has a credential's own form."""
    covered = 0
    for word, start, _ in _WORDS.find_matches_as_indexes(lower(text)):
        if start < covered:
            continue
        found = _token_at(text, start, _STARTS[word]) if word < len(_STARTS) else names and value_after(text, start)
        if found:
            covered = found.end
            yield found


def _token_at(text: str, position: int, start: str) -> Found | None:
    if start[0].isalpha() and not starts_a_word(text, position):
        return None
    match = FORMS[start].match(text, position)
    if match is None or is_placeholder(match[part := match.lastindex or 0]):
        return None
    return Found(*match.span(part), "sure")


def mask(text: str, spans: Iterable[tuple[int, int]]) -> str:
    """Spans may overlap. JSON stays valid, so a number in it becomes a string."""
    ordered = sorted(spans, key=lambda span: (span[0], -span[1]))
    masked = _replace(text, ordered)
    if ordered and text.lstrip().startswith(("{", "[")) and not _is_json(masked) and _is_json(text):
        return _replace_in_json(text, ordered)
    return masked


def _replace(text: str, spans: list[tuple[int, int]]) -> str:
    pieces, position = [], 0
    for start, end in spans:
        if start >= position:
            field = _NUMBER(text, start, end) and _AFTER_JSON_NAME.search(text[max(0, start - 20) : start])
            quote = field[1] if field else ""
            pieces += [text[position:start], quote, MASK, quote]
        position = max(position, end)
    return "".join(pieces) + text[position:]


def _replace_in_json(text: str, spans: list[tuple[int, int]]) -> str:
    """Masks each string or number by itself, and masks all of it where masking a part would break it."""
    waiting = collections.deque(spans)

    def replace(token: re.Match[str]) -> str:
        start, end = token.span()
        while waiting and waiting[0][1] <= start:
            waiting.popleft()
        inside = list(itertools.takewhile(lambda span: span[0] < end, waiting))
        masked = _replace(token[0], [(max(0, first - start), last - start) for first, last in inside if last > start])
        return masked if _is_json(masked) else f'"{MASK}"'

    return _JSON_VALUE.sub(replace, text)


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return True
