"""Finds the values in each recorded request that came from an earlier answer.

A long random value is known by itself. A short one, such as 7, is linked only where both sides name the same kind of
thing. Either way an answer that only repeats what the client had already sent is no source.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple
from urllib.parse import parse_qsl, unquote

from loadgen.recording.exchange import all_of, header
from loadgen.recording.links import nouns
from loadgen.recording.links.fields import Key, RequestFields, SentValue, leaves, name_in, parse_json
from loadgen.wire.hidden_fields import hidden_fields

_MOST_VALUES = 5000
_DATE_OR_AMOUNT = re.compile(r"\d{4}-\d\d-\d\d([T ].*)?|-?\d+\.\d+")
_OWN_HEADERS = re.compile(r"x-|authorization|if-match|.*(token|key|csrf|-id)", re.IGNORECASE)


class AnswerPlace(NamedTuple):
    """A place in the answer of `exchanges[exchange]`. For a cookie that no answer set, `exchange` is None.

    `key` is as for `Sent`; in a Location it is a segment's number or a name in the query. `noun` may be empty.
    """

    exchange: int | None
    part: Literal["json", "location", "cookie", "hidden", "header"]
    key: Key
    noun: str = ""
    is_number: bool = False


Links = dict[SentValue, AnswerPlace]


def find_links(requests: Sequence[RequestFields]) -> list[Links]:
    finder = _LinkFinder()
    return [finder.add(index, request) for index, request in enumerate(requests)]


def is_distinctive(value: str) -> bool:
    """Says whether the value is so unusual that two equal ones cannot be chance."""
    if len(value) < 8 or value.isdecimal() or re.search(r"\s", value) or _DATE_OR_AMOUNT.fullmatch(value):
        return False
    is_jumbled = len(value) >= 16 and len(re.findall("[a-z][A-Z]", value)) > 2
    return bool(re.search(r"\d", value)) or is_jumbled


def split_location(location: str) -> tuple[list[str], str]:
    """Returns the path's segments and the query."""
    path, _, query = re.sub(r"^(https?:)?//[^/]*", "", location).partition("#")[0].partition("?")
    return path.split("/"), query


def cookies_set_by(request: RequestFields) -> dict[str, str]:
    pairs = (each.partition(";")[0].partition("=") for each in all_of(request.exchange.answer_headers, "set-cookie"))
    return {name.strip(): value.strip() for name, _, value in pairs}


class _LinkFinder:
    def __init__(self) -> None:
        self._known: dict[tuple[str, str], AnswerPlace | None] = {}
        """Maps a noun ("" if none is needed) and a value to its source, or to None if the client had it first."""
        self._cookies: dict[tuple[str, str], int] = {}

    def add(self, index: int, request: RequestFields) -> Links:
        links, own = {}, set()
        for sent in itertools.islice(request.values(), _MOST_VALUES):
            if sent.part == "header" and not _OWN_HEADERS.match(sent.name):
                continue
            names = [] if sent.part == "cookie" else _names(sent.value, _nouns_of(sent, request), sent)
            own.update(names)
            if source := self._from_cookie(sent, request) or next(filter(None, map(self._known.get, names)), None):
                links[sent] = source
        for name in own:
            self._known.setdefault(name, None)
        self._cookies |= dict.fromkeys(cookies_set_by(request).items(), index)
        if (request.exchange.status or 500) < 400:
            self._learn(index, request, own)
        return links

    def _from_cookie(self, sent: SentValue, request: RequestFields) -> AnswerPlace | None:
        """Finds the source of a cookie that is sent back, or of a script's copy of one, as in a CSRF header."""
        if sent.part == "cookie":
            setter = self._cookies.get((sent.name, sent.value))
            return None if setter is None else AnswerPlace(setter, "cookie", sent.key)
        for name, value in request.cookies.items():
            if sent.value in (value, unquote(value)) and value and (is_distinctive(value) or nouns.is_token(name)):
                return AnswerPlace(self._cookies.get((name, value)), "cookie", (name,))
        return None

    def _learn(self, index: int, request: RequestFields, own: set[tuple[str, str]]) -> None:
        """Notes the answer's values.

        The first source of one stays, unless a later one makes a new thing of that number.
        """
        for source, value, kinds in itertools.islice(_given(index, request), _MOST_VALUES):
            is_made = request.exchange.method == "POST" and _is_own_id(source)
            for name in _names(value, kinds):
                if name not in self._known or (name not in own and name[0] and (is_made or name[0] == "version")):
                    self._known[name] = source
                    own.add(name)


def _is_own_id(source: AnswerPlace) -> bool:
    is_bare = source.key[-1] in ("id", "pk") and source.key[:-1] in ((), ("data",))
    return source.part == "location" or (source.part == "json" and is_bare)


def _names(value: str, kinds: list[str], sent: SentValue | None = None) -> list[tuple[str, str]]:
    """Returns the keys that a value is looked up by. A long number counts only where an id is expected.

    Anywhere else it could be an amount.
    """
    if is_distinctive(value):
        return [("", value)]
    names = [(kind, value) for kind in kinds if kind and value]
    is_expected = bool(kinds) if sent is None else sent.part == "path" or nouns.is_id(sent.name)
    if is_expected and value.isdecimal() and len(value) >= 6:
        names.append(("", value))
    return names


def _nouns_of(sent: SentValue, request: RequestFields) -> list[str]:
    if sent.part == "path":
        return [nouns.of_path(request.segments[: int(sent.key[0])])]
    return nouns.of_field(sent.key, request.segments)


def _given(index: int, request: RequestFields) -> Iterator[tuple[AnswerPlace, str, list[str]]]:
    """Yields each value of the answer, with the kinds of thing that it may name."""
    exchange = request.exchange

    def kinds_of(key: Key) -> list[str]:
        kinds = nouns.of_field(key, request.segments)
        return kinds if nouns.is_id(name_in(key)) or kinds[0] in (nouns.TOKEN, "version") else []

    def entry(source: AnswerPlace, value: str, kinds: list[str]) -> tuple[AnswerPlace, str, list[str]]:
        return source._replace(noun=next(iter(kinds), "")), value, kinds

    document = parse_json(exchange.answer)
    for key, value in leaves(document):
        yield entry(AnswerPlace(index, "json", key, is_number=isinstance(value, int)), str(value), kinds_of(key))
    segments, query = split_location(header(exchange.answer_headers, "location"))
    for at, segment in enumerate(segments):
        if re.search(r"\d" if exchange.method == "GET" else r"[\d-]", segment):
            yield entry(AnswerPlace(index, "location", (at,)), unquote(segment), [nouns.of_path(segments[:at])])
    for name, text in parse_qsl(query):
        yield entry(AnswerPlace(index, "location", (name,)), text, kinds_of((name,)))
    for name, text in exchange.answer_headers:
        if name.lower() == "etag" or nouns.is_token(name):
            yield entry(AnswerPlace(index, "header", (name,)), text.removeprefix("Bearer "), kinds_of((name,)))
    if document is None:
        for name, text in hidden_fields(exchange.answer.decode(errors="replace")).items():
            yield entry(AnswerPlace(index, "hidden", (name,)), text, kinds_of((name,)))
