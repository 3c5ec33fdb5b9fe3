"""Gives requests that differ only in their ids one operation name, such as `PUT /items/{id}`.

Two routes under one name could leave one of them unexplored, whereas one route under two names only costs time. So a
part of a path is a value only on evidence.
"""

import collections
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import parse_qsl, unquote

from loadgen.history.operation import READ_METHODS
from loadgen.recording.exchange import Exchange, header
from loadgen.recording.naming.calls import call_of, document

ID = "{id}"
# So many different words in one place show it to be a value: in /users/*/follow, in /users/*, and after a non-plural.
_SIBLINGS_WITH_A_TAIL = 5
_SIBLINGS_IN_A_COLLECTION = 16
_SIBLINGS_ANYWHERE = 50
_MOST_VALUES = 200_000
_MOST_FIELDS = 500
_MOST_PARTS = 20

_LOOKS_LIKE_ID = re.compile(
    r"""-?\d[\d.,:_+TZ-]* | \d+-[\w-]+-[\w-]+ | [^@]*@.+ | .*\s.*     # A number, a date, 12-a-title, an address, text.
      | (?i:[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12} | (.*[_-])?((?=[a-f]*\d)[0-9a-f]{6,} | [0-9a-f]{8,}))
      | .*\d{4}.* | .*(\d+[A-Za-z]+){3}.* | (?=.*\d[A-Za-z])(?=(.*[A-Z]){3})[\w=.~-]{10,}""",
    re.X,
).fullmatch
_ENDING = re.compile(r"(.+?)(\.(?:json|xml|html?|csv|pdf|txt|ya?ml|png|jpe?g|zip|git)|:[a-z][A-Za-z]+)").fullmatch
_FILE = re.compile(r"\.(css|m?js|map|png|jpe?g|gif|svg|ico|webp|avif|woff2?|ttf|eot)$", re.I).search
_PREFIX = re.compile(r"|api|apis|rest|admin|rpc|v\d[\w.]*", re.I).fullmatch
_NUMBERED_ROUTE = re.compile(r"v\d.*|(step|stage|phase|oauth|sha|md|base|utf|ipv|saml|s|ec)[-_]?\d+|[23]fa|\w\d+[a-z]")
_NAMES_A_THING = re.compile(r"(?i:^id|^pk|_id|uuid|slug|name|key|code|sku|handle|login|title|token|user)$|Id$").search
_NOT_COLLECTIONS = frozenset({"settings", "actions", "options", "preferences", "ops", "tools", "utils", "stats"})
_ROUTE_WORDS = frozenset(
    """accept activate add admin all api approve archive auth batch bulk buy cancel cart check checkout claim clear
    close complete confirm copy count create current deactivate decline default delete disable download edit enable
    export feed follow import invite join latest leave like list lock login logout me merge mine move new open password
    pay profile publish redeem refresh refund register reject release remove rename reserve reset restore retry save
    search self send settings ship signin signup start status stop submit sync token transfer undo unfollow unlike
    unlock update upload user users verify vote""".split()  # noqa: SIM905
)
# This stands for a value that is a word. Only such a value suggests that other words in its place are values too.
_WORD = "\0"

Parts = tuple[str, ...]


def name_operations(exchanges: Iterable[Exchange], templates: Iterable[str] = ()) -> list[str]:
    """Returns a name for each exchange. `templates` are paths such as /items/{item_id}, which win where they match."""
    # A fixed part wins over a parameter, as /users/me does over /users/{id}.
    ordered = sorted(set(templates), key=lambda path: (["{" in part for part in path.split("/")], -len(path), path))
    patterns = [(_pattern(template), template) for template in ordered]
    values: set[str] = set()
    requests: list[tuple[str, Parts, str]] = []
    for exchange in exchanges:
        query = dict(parse_qsl(exchange.target.partition("?")[2]))
        sent = document(exchange.body, header(exchange.headers, "content-type"))
        requests.append((exchange.method, _parts(exchange, patterns, values), call_of(exchange, query, sent)))
        if len(values) < _MOST_VALUES:
            values.update(_values_in(sent), _values_in(document(exchange.answer, "")))
            if exchange.status == 201:
                values.add(unquote(header(exchange.answer_headers, "location").rstrip("/").rpartition("/")[2]))
    paths = {parts: parts for _, parts, _ in requests}
    for place in range(2, min(_MOST_PARTS, max(map(len, paths), default=0))):
        merged = _merge_siblings(set(paths.values()), place)
        paths = {first: merged.get(parts, parts) for first, parts in paths.items()}
    return [_name(method, paths[parts], call) for method, parts, call in requests]


def _parts(exchange: Exchange, templates: list[tuple[re.Pattern[str], str]], values: set[str]) -> Parts:
    """Splits the path, with placeholders for its values. A path whose name is already final stays one part."""
    path = exchange.path
    if template := next((template for pattern, template in templates if pattern.fullmatch(path)), None):
        return (template,)
    parts: list[str] = []
    for part in path.split("/"):
        parts.append(_part(part, parts[-1], values) if parts and part else part)
    if exchange.method in READ_METHODS and _FILE(path) and len(parts) > 2 and not _PREFIX(parts[1]):
        return (f"/{parts[1]}/{{file}}",)
    return tuple(parts)


def _part(part: str, parent: str, values: set[str]) -> str:
    text, ending = unquote(part), ""
    if split := _ENDING(text):
        text, ending = split.groups()
    if text.lower() in _ROUTE_WORDS or _NUMBERED_ROUTE.fullmatch(text):
        return part
    if parent == "api" and re.fullmatch(r"\d(\.\d+)?", text):
        return part
    if len(text) > 200 or _LOOKS_LIKE_ID(text):
        return ID + ending
    if parent == ID:  # What follows an id is an action, even if an answer lists it by name.
        return part
    # An index or a list of permissions also has names, such as "orders", and those are routes.
    given = text in values and not (_PREFIX(parent) and (parent or _is_collection(text)))
    is_code = (_is_collection(parent) and text[-1].isdigit()) or (text.isupper() and not _PREFIX(parent))
    return _WORD + ending if given or is_code else part


def _name(method: str, parts: Parts, call: str) -> str:
    return f"{method} {'/'.join(parts).replace(_WORD, ID)}" + (f" ({call})" if call else "")


def _pattern(template: str) -> re.Pattern[str]:
    return re.compile("[^/]+".join(map(re.escape, re.split(r"\{[^/{}]*\}", template))))


def _is_collection(part: str) -> bool:
    return part.endswith("s") and not part.endswith(("ss", "us")) and part not in _NOT_COLLECTIONS and not _PREFIX(part)


def _values_in(value: Any) -> Iterator[str]:
    """Yields what a document calls an id, a name or the like, also as a slug."""
    waiting, seen = [("", value)], 0
    while waiting and (seen := seen + 1) < _MOST_FIELDS:
        key, value = waiting.pop()
        if isinstance(value, dict):
            waiting += value.items()
        elif isinstance(value, list):
            waiting += [(key, item) for item in value[:_MOST_FIELDS]]
        elif isinstance(value, str) and len(value) <= 200 and _NAMES_A_THING(key):
            yield from (value, re.sub(r"\W+", "-", value.lower()).strip("-"))


def _merge_siblings(paths: set[Parts], place: int) -> dict[Parts, Parts]:
    """Finds the paths whose part at `place` the others show to be a value, each with what it becomes."""
    groups: dict[tuple[Parts, Parts], list[Parts]] = collections.defaultdict(list)
    for parts in paths:
        if len(parts) > place and (part := parts[place]) and ID not in part and part.lower() not in _ROUTE_WORDS:
            plain = tuple(each.replace(_WORD, ID) for each in parts)
            groups[plain[:place], plain[place + 1 :]].append(parts)
    return {
        parts: (*parts[:place], _WORD, *parts[place + 1 :])
        for (before, after), siblings in groups.items()
        if _are_values({parts[place] for parts in siblings}, before[-1], after)
        for parts in siblings
    }


def _are_values(words: set[str], parent: str, after: Parts) -> bool:
    # /shop/orders/{id} and /shop/items/{id} have the same tail, and are two routes.
    if _PREFIX(parent) or after[:1] == (ID,):
        return False
    if not _is_collection(parent):
        return len(words) >= _SIBLINGS_ANYWHERE
    if any(after):
        return _WORD in words or len(words) >= _SIBLINGS_WITH_A_TAIL
    return len(words) >= _SIBLINGS_IN_A_COLLECTION
