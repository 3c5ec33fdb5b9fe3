"""Picks the credentials out of what we send or are given: a header, a query, a body, a URL, the environment."""

import base64
import contextlib
import functools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from urllib.parse import parse_qsl, unquote

import msgspec
from ahocorasick_rs import BytesAhoCorasick, Implementation

from loadgen.redaction import shapes
from loadgen.redaction.names import NAME_MARKS, Telling, could_be_credential, is_plain, telling
from loadgen.redaction.shapes import MASK as MASK

POSSIBLE = "\0"
"""This mark stands before a value that is a credential only if no operation has it as its key."""

_BODY_END_BYTES = 32 * 1024
_LONGEST_SUBPROTOCOL = len("graphql-transport-ws")
_marks_in = BytesAhoCorasick(
    [mark.encode() for mark in NAME_MARKS], implementation=Implementation.DFA
).find_matches_as_indexes
_SENSITIVE = re.compile(
    r"passw(?:or)?d|secret|token|authorization|cookie|csrf|xsrf|session|auth$"
    r"|(?:api|access|auth|subscription|functions|private)[-_]?key",
    re.I,
)
_FORM = re.compile(r"[\w.%\[\]+-]+=[^\r\n]*").fullmatch
# In `"password": {"old": ...}` it is the outer name that shows a credential.
_INNER_NAMES = frozenset({"value", "id", "old", "new", "current", "data"})


@functools.lru_cache(maxsize=1024)
def is_sensitive(name: str) -> bool:
    """Says whether a header holds a credential. A telling word counts anywhere in a header's name."""
    return _SENSITIVE.search(name) is not None


def in_header(name: str, value: str) -> Iterator[str]:
    if not is_sensitive(name) and telling(name) != "sure":
        if telling(name.lower().removeprefix("x-")) and could_be_credential(name, value):
            yield POSSIBLE + value
        return
    yield value
    if name.lower() == "cookie":
        yield from (pair.partition("=")[2].strip() for pair in value.split(";"))
    scheme, _, token = value.partition(" ")
    yield token.strip()
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            yield base64.b64decode(token).decode().partition(":")[2]


def in_subprotocols(subprotocols: Sequence[str]) -> Iterator[str]:
    """A browser cannot give a WebSocket headers, so tokens are sent as subprotocols. A real one has a short name."""
    return (POSSIBLE + each for each in subprotocols if len(each) > _LONGEST_SUBPROTOCOL)


def in_request(path: str, body: bytes = b"", key: object = None, keys: Collection[object] = ()) -> Sequence[str]:
    """Finds the credentials in a query and a body, for `Redactor.learn`. `key` and `keys` are the operation's.

    It is called for every request, so nothing is parsed until a search has found a telling name.
    """
    if len(body) > 2 * _BODY_END_BYTES:
        body = b"%b\n%b" % (body[:_BODY_END_BYTES], body[-_BODY_END_BYTES:])
    in_query = "?" in path and _marks_in(path.encode(errors="replace").lower())
    in_body = body and _marks_in(body.lower())
    if not in_query and not in_body:
        return ()
    found = [*(_in_form(path.partition("?")[2]) if in_query else ()), *(_in_body(body) if in_body else ())]
    own = key_texts([key, *keys]) if found else ()
    return [
        value if sort == "sure" else POSSIBLE + value for sort, value in found if sort == "sure" or value not in own
    ]


def key_texts(keys: Sequence[object]) -> set[str]:
    """Returns each key as text, and each part of a composite one."""
    return {str(part) for key in keys for part in (key if isinstance(key, list | tuple) else (key,))}


def in_url(url: str) -> Iterator[str]:
    """Finds the credentials in a URL or a command line."""
    for start, end, sort in shapes.find(url):
        # The password of postgres://postgres:postgres@db is masked there, and is a plain word elsewhere.
        if not url.endswith(f"://{url[start:end]}:", 0, start):
            mark = POSSIBLE if sort == "possible" else ""
            yield from (mark + url[start:end], mark + unquote(url[start:end]))


def in_environment(env: Mapping[str, str]) -> Iterator[str]:
    for name, value in env.items():
        yield from in_url(value)
        if name == "PWD":
            continue
        if telling(name) == "sure":
            yield value
        elif name.upper().endswith(("_KEY", "_AUTH")) and could_be_credential("key", value):
            yield POSSIBLE + value


def mask_by_shape(text: str) -> str:
    return shapes.mask(text, (found[:2] for found in shapes.find(text)))


def in_field(name: str, value: object) -> Telling | None:
    """Says whether a field of parsed JSON or of a form holds a credential."""
    if type(value) not in (str, int) or not (sort := telling(name)):
        return None
    return sort if sort == "sure" or could_be_credential(name, str(value)) else None


def mask_by_name(names: Sequence[str], value: str) -> str:
    """Masks a stored value by all that it is filed under: its key, its column, and the fields that lead to it.

    Any part of a key can tell, as in `token:17`. A count is evidence wherever it stands, and is too short for a secret.
    """
    is_secret = any(map(names_a_credential, names)) or (names and in_field(names[-1].rpartition(":")[2], value))
    return (
        MASK if is_secret and value not in ("", "true", "false") and not (value.isdigit() and len(value) < 3) else value
    )


def names_a_credential(text: str) -> bool:
    """Says whether any word of a text, such as a key or a statement, is a telling name."""
    return any(telling(word) == "sure" for word in re.findall(r"[\w-]+", text))


def _in_body(body: bytes) -> list[tuple[Telling, str]]:
    with contextlib.suppress(ValueError, RecursionError):
        return list(_in_json("", msgspec.json.decode(body)))
    text = body.decode(errors="replace")
    return list(_in_form(text) if _FORM(text) else _in_text(text))


def _in_form(form: str) -> Iterator[tuple[Telling, str]]:
    for name, value in parse_qsl(form):
        yield from _in_json(name, value)


def _in_json(name: str, value: object) -> Iterator[tuple[Telling, str]]:
    if isinstance(value, dict):
        for inner, item in value.items():
            inherits = inner in _INNER_NAMES and telling(name) and not is_plain(str(item))
            yield from _in_json(name if inherits else inner, item)
    elif isinstance(value, list):
        for item in value:
            yield from _in_json(name, item)
    elif sort := in_field(name, value):
        yield sort, str(value)
    elif isinstance(value, str) and len(value) > 12:  # It may be a URL, a GraphQL query, or JSON again.
        yield from _in_text(value)


def _in_text(text: str) -> Iterator[tuple[Telling, str]]:
    return ((sort, text[start:end]) for start, end, sort in shapes.find(text))
