"""Recognises credentials by where they stand: in a header, a URL, the environment, or a field with a telling name."""

import base64
import contextlib
import re
from collections.abc import Iterator, Mapping
from urllib.parse import unquote

MASK = "[redacted]"

# Every text that `mask_by_shape` would change holds one of these words, in some case.
TELLING_WORDS = (
    *("passw", "secret", "token", "authorization", "cookie", "bearer ", "://", "sig=", "signature="),
    *(pair.replace(" ", joint) for pair in ("api key", "access key", "session id") for joint in ("", "-", "_")),
)

_NAME = r"(?:password|passwd|secret|token|(?:secret|api|access)[-_]?key|session[-_]?id|authorization)"
_SENSITIVE = re.compile(
    rf"{_NAME}|cookie|csrf|xsrf|session|(?:auth|subscription|functions|private)[-_]?key|auth$", re.I
)
_URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,200}:)([^\s/]{1,500})(?=@)")
_QUERY_SECRET = re.compile(rf"({_NAME}=|[?&]sig(?:nature)?=|--[\w-]{{0,20}}{_NAME} )([^\s&\"'\\,;)]+)", re.I)
_SHAPES = (
    _URL_PASSWORD,
    _QUERY_SECRET,
    re.compile(rf"""((?:{_NAME}|cookie)"\s{{0,4}}:\s{{0,4}}")((?:[^"\\\n]|\\.)+)""", re.I),
    re.compile(rf"""((?:{_NAME}|cookie)'\s{{0,4}}:\s{{0,4}}')([^'\n]+)""", re.I),
    re.compile(r"(\b(?:authorization|cookie|api-key): )([^\r\n\"']+)", re.I),
    re.compile(r"(\bbearer )([\w.~+/=-]{8,})", re.I),
)


def is_sensitive(name: str) -> bool:
    return _SENSITIVE.search(name) is not None


def in_header(name: str, value: str) -> Iterator[str]:
    if not is_sensitive(name):
        return
    yield value
    if name.lower() == "cookie":
        yield from (pair.partition("=")[2].strip() for pair in value.split(";"))
    scheme, _, token = value.partition(" ")
    yield token.strip()
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            yield base64.b64decode(token).decode().partition(":")[2]


def in_url(url: str) -> Iterator[str]:
    for match in (*_URL_PASSWORD.finditer(url), *_QUERY_SECRET.finditer(url)):
        # The password of postgres://postgres:postgres@db is masked there, and is a plain word elsewhere.
        if match[1] != f"://{match[2]}:":
            yield from (match[2], unquote(match[2]))


def in_environment(env: Mapping[str, str]) -> Iterator[str]:
    for name, value in env.items():
        yield from in_url(value)
        if re.search(rf"{_NAME}$", name, re.I):
            yield value


def mask_by_shape(text: str) -> str:
    lowered = text.lower()
    if any(word in lowered for word in TELLING_WORDS):
        for shape in _SHAPES:
            text = shape.sub(rf"\1{MASK}", text)
    return text
