"""Takes a recorded request apart into the values that it sends."""

import email.parser
import email.policy
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple
from urllib.parse import parse_qsl, unquote

import msgspec

from loadgen.recording.exchange import Exchange, all_of, header

Key = tuple[str | int, ...]
Part = Literal["path", "query", "header", "cookie", "form", "json"]

_SCHEME = re.compile(r"(?:(?:Bearer|Token|JWT|Basic) +)?", re.IGNORECASE)
_DEEPEST_JSON = 30


class SentValue(NamedTuple):
    """One decoded value of a request. `key` is a field's name, a path segment's number, or a path into the JSON."""

    part: Part
    key: Key
    value: str

    @property
    def name(self) -> str:
        return name_in(self.key)


class Upload(NamedTuple):
    filename: str
    type: str
    content: bytes


class RequestFields:
    """A request's parsed parts.

    `segments` are still percent-encoded. `query`, `form` and `json` are None unless the text parses as that.
    """

    def __init__(self, exchange: Exchange) -> None:
        self.exchange = exchange
        self.path, _, self.query_text = exchange.target.partition("?")
        self.segments = self.path.split("/")
        self.query = _form(self.query_text.encode(errors="replace"))
        pairs = (each.partition("=") for line in all_of(exchange.headers, "cookie") for each in line.split(";"))
        self.cookies = {name.strip(): value.strip() for name, _, value in pairs if name.strip()}
        self.type = header(exchange.headers, "content-type")
        self.is_multipart = self.type.lower().startswith("multipart/form-data")
        # curl calls anything a form, and fetch() calls anything text.
        self.json = None if self.is_multipart else parse_json(exchange.body)
        self.form: list[tuple[str, str | Upload]] | None = None
        if self.is_multipart:
            self.form = _multipart(self.type, exchange.body)
        elif self.json is None and "x-www-form-urlencoded" in self.type.lower():
            self.form = [*(_form(exchange.body) or ())] or None

    def values(self) -> Iterator[SentValue]:
        yield from (SentValue("path", (at,), unquote(each)) for at, each in enumerate(self.segments) if each)
        yield from (SentValue("query", (name,), value) for name, value in self.query or ())
        for name, value in self.exchange.headers:
            if name.lower() != "cookie":
                yield SentValue("header", (name,), split_scheme(value)[1])
        yield from (SentValue("cookie", (name,), value) for name, value in self.cookies.items())
        yield from (SentValue("form", (name,), value) for name, value in self.form or () if isinstance(value, str))
        yield from (SentValue("json", key, str(value)) for key, value in leaves(self.json))


def name_in(key: Key) -> str:
    return next((each for each in reversed(key) if isinstance(each, str)), "")


def split_scheme(value: str) -> tuple[str, str]:
    """Splits a header's value into its scheme, such as "Bearer ", and the rest."""
    end = match.end() if (match := _SCHEME.match(value)) else 0
    return value[:end], value[end:]


def parse_json(body: bytes) -> Any:
    """Returns the body as an object or a list, or None if it is neither."""
    try:
        value = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return None
    level = [value]
    for _ in range(_DEEPEST_JSON):
        nested = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        if not (level := [item for items in nested for item in items]):
            return value if isinstance(value, dict | list) else None
    return None


def leaves(value: Any, key: Key = ()) -> Iterator[tuple[Key, str | int]]:
    """Yields the texts and whole numbers in a JSON value, with their keys. Nothing else can name a thing."""
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*key, name))
    elif type(value) in (str, int):
        yield key, value


def _form(text: bytes) -> list[tuple[str, str]] | None:
    try:
        return parse_qsl(text.decode(), keep_blank_values=True, strict_parsing=True, errors="strict") if text else []
    except ValueError:
        return None


def _multipart(kind: str, body: bytes) -> list[tuple[str, str | Upload]] | None:
    head = f"Content-Type: {kind}\r\n\r\n".encode(errors="replace")
    fields: list[tuple[str, str | Upload]] = []
    for part in email.parser.BytesParser(policy=email.policy.HTTP).parsebytes(head + body).walk():
        name, content = part.get_param("name", header="content-disposition"), part.get_payload(decode=True)
        if isinstance(name, str) and isinstance(content, bytes):
            filename = part.get_filename()
            upload = None if filename is None else Upload(filename, part.get_content_type(), content)
            fields.append((name, upload or content.decode(errors="replace")))
    return fields or None
