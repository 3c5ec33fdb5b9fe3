"""Turns a call such as `user.post(path, json=...)` into bytes."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, urlencode

import msgspec

from loadgen.redaction import credentials
from loadgen.wire.target import Target

Data = bytes | str | Mapping[str, Any] | Iterable[bytes | str]
Body = bytes | Iterator[bytes]
Learn = Callable[[Iterable[str]], None]

_PLAIN_PATH = re.compile(r"/[A-Za-z0-9/_.~%?=&:@,;+*!$'()\[\]-]*").fullmatch
_TOKEN = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+").fullmatch
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]").search
_FRAMING = ("content-length", "transfer-encoding")
_encode_json = msgspec.json.Encoder().encode


def check_header(name: str, value: str) -> None:
    if not _TOKEN(name):
        raise ValueError(f"{name!r} cannot be a header's name; use letters, digits and dashes")
    if _CONTROL(value):
        raise ValueError(f"the value of the header {name} holds a line break or a control character; remove it")


class RequestEncoder:
    """One caller's headers and cookies. `learn` is told each credential that goes out."""

    def __init__(self, target: Target, learn: Learn) -> None:
        self._target, self._learn = target, learn
        self._prefix = target.prefix
        self._block_for: tuple[dict[str, str], dict[str, str]] | None = None
        self._block = ""
        self._has_type = False

    def path(self, path: str, params: Mapping[str, Any] | None) -> str:
        """The path as it goes out: whatever could end the request line is percent-encoded."""
        if not _PLAIN_PATH(path):
            if path.startswith(("http://", "https://")):
                if not f"{path}/".startswith(f"{self._target.url}{self._prefix}/"):
                    raise ValueError(f"requests go only to the service, {self._target.url}; give a path, not a URL")
                path = path.removeprefix(f"{self._target.url}{self._prefix}")
            path = quote(path if path.startswith("/") else f"/{path}", safe="/%?=&:@,;+*!$'()[]")
        if params:
            given = {name: value for name, value in params.items() if value is not None}
            path += ("&" if "?" in path else "?") + urlencode(given, doseq=True)
        return path

    def encode(
        self,
        method: str,
        path: str,
        json: Any,
        data: Data | None,
        own: dict[str, str],
        extra: Mapping[str, str] | None,
        cookies: dict[str, str],
    ) -> tuple[bytes, Body]:
        """The head and the body. `own` are the caller's standing headers, and `extra` this request's."""
        if extra:
            block, has_type = self._header_block(cookies, own, extra)
        else:
            if self._block_for != (own, cookies):
                self._block, self._has_type = self._header_block(cookies, own)
                self._block_for = (dict(own), dict(cookies))
            block, has_type = self._block, self._has_type
        body: Body
        if json is None and data is None:
            body, framing = b"", "" if method == "GET" else "Content-Length: 0\r\n"
        else:
            body, kind = _body(json, data)
            framing = (
                f"Content-Length: {len(body)}\r\n" if isinstance(body, bytes) else "Transfer-Encoding: chunked\r\n"
            )
            if kind and not has_type:
                framing += f"Content-Type: {kind}\r\n"
        return f"{method} {self._prefix}{path} HTTP/1.1\r\n{block}{framing}\r\n".encode(), body

    def _header_block(self, cookies: Mapping[str, str], *layers: Mapping[str, str]) -> tuple[str, bool]:
        base = {"Host": self._target.authority, "User-Agent": "loadgen", "Accept": "*/*"}
        merged = {
            name.lower(): (name, value)
            for layer in (base, self._target.headers, *layers)
            for name, value in layer.items()
        }
        if cookies:
            given = (pair.strip().partition("=") for pair in merged.get("cookie", ("", ""))[1].split(";"))
            jar = {name: value for name, _, value in given if name} | dict(cookies)
            merged["cookie"] = ("Cookie", "; ".join(f"{name}={value}" for name, value in jar.items()))
        lines = []
        for lowered, (name, value) in merged.items():
            # The framing is ours to write: a wrong length would run one request into the next.
            if value is not None and lowered not in _FRAMING:
                text = str(value)
                if base.get(name) is not value:
                    check_header(name, text)
                    self._learn(credentials.in_header(name, text))
                lines.append(f"{name}: {text}\r\n")
        return "".join(lines), "content-type" in merged


def _body(json: Any, data: Data | None) -> tuple[Body, str | None]:
    if data is None:
        return _encode_json(json), "application/json"
    if json is not None:
        raise ValueError("give json= or data=, and not both")
    if isinstance(data, bytes | bytearray | memoryview):
        return bytes(data), None
    if isinstance(data, str):
        return data.encode(), None
    if isinstance(data, Mapping):
        return urlencode(data, doseq=True).encode(), "application/x-www-form-urlencoded"
    return _chunks(iter(data)), None


def _chunks(pieces: Iterator[bytes | str]) -> Iterator[bytes]:
    for piece in pieces:
        # An empty chunk would end the body.
        if raw := piece.encode() if isinstance(piece, str) else piece:
            yield b"%x\r\n%b\r\n" % (len(raw), raw)
    yield b"0\r\n\r\n"
