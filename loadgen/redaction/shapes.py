"""Finds credentials that nobody declared, by the name before them or by their own form.

One pass of an automaton finds the few places worth a closer look, so ordinary text costs almost nothing.
"""

import re
from collections.abc import Iterable, Iterator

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
_ESCAPE_OR_QUOTE = re.compile(r'\\.|"')
_NUMBER = re.compile(r"-?[\d.]+").fullmatch
_BEFORE_JSON_VALUE = re.compile(r'(?:(\\*)"\s*:|[\[,])\s*$')


def lower(text: str) -> str:
    """Only ASCII, so that every character keeps its position."""
    return text.lower() if text.isascii() else text.encode(errors="replace").lower().decode()


def starts_a_word(text: str, position: int) -> bool:
    before = text[max(0, position - 6) : position]
    return not before[-1:].isalnum() or _AFTER_ESCAPE.search(before) is not None


def find(text: str, *, names: bool = True) -> Iterator[Found]:
    """In order. Without `names`, only what has a credential's own form."""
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
    """Spans may overlap. A number in JSON becomes a string, so that the JSON stays valid."""
    pieces, position, counted, in_string = [], 0, 0, False
    is_json = text.lstrip()[:1] in ("{", "[")
    for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
        if start >= position:
            quote = ""
            if _NUMBER(text, start, end) and (place := _BEFORE_JSON_VALUE.search(text[max(0, start - 40) : start])):
                if place[1] is not None:
                    quote = f'{place[1]}"'
                elif is_json:
                    in_string ^= _ESCAPE_OR_QUOTE.findall(text, counted, start).count('"') % 2 == 1
                    counted, quote = start, "" if in_string else '"'
            pieces += [text[position:start], quote, MASK, quote]
        position = max(position, end)
    return "".join(pieces) + text[position:]
