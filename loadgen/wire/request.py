"""Turns a call such as `user.post(path, json=...)` into bytes."""

import copy
import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import quote, urlencode

import msgspec

from loadgen.history.operation import Key
from loadgen.redaction import credentials
from loadgen.wire.body import Body, Data, Fields, Files, encode_data, encode_files, pairs
from loadgen.wire.cookies import CookiePaths
from loadgen.wire.head import is_token
from loadgen.wire.response import Response
from loadgen.wire.target import Target

HeaderValue = str | bytes | Sequence[str | bytes] | None
RequestHeaders = Mapping[str, HeaderValue] | Sequence[tuple[str, HeaderValue]]
Learn = Callable[[Iterable[str]], None]
_Lines = dict[str, list[tuple[str, str]]]

_PLAIN_PATH = re.compile(r"/[A-Za-z0-9/_.~%?=&:@,;+*!$'()\[\]-]*").fullmatch
_RAW_PATH = re.compile(rb"/[!-~]*").fullmatch
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]").search
# RFC 9110, 8.6: a request with no body states its length only where the method expects one.
_WITHOUT_BODY = dict.fromkeys(("GET", "HEAD", "DELETE", "OPTIONS", "TRACE"), "") | dict.fromkeys(
    ("POST", "PUT", "PATCH"), "Content-Length: 0\r\n"
)
_encode_json = msgspec.json.Encoder().encode


def check_header(name: str, value: str) -> None:
    if not is_token(name):
        raise ValueError(f"{name!r} cannot be a header's name; use letters, digits and dashes")
    if _CONTROL(value):
        raise ValueError(f"the value of the header {name} holds a line break or a control character; remove it")


class RequestEncoder:
    """Encodes one caller's requests, with its headers and cookies. `learn` is told each credential that goes out."""

    __slots__ = (
        "_block", "_block_jar", "_block_own", "_cookie_paths", "_has_type", "_learn", "_limits_cookies", "_prefix",
        "_service_lines", "_taken_names", "target",
    )  # fmt: skip

    def __init__(self, target: Target, learn: Learn) -> None:
        self.target, self._learn = target, learn
        self._prefix = target.prefix
        self._cookie_paths = CookiePaths()
        self._limits_cookies = False
        self._service_lines: _Lines | None = None
        # `_block` holds the header lines for these standing headers and cookies.
        self._block_own: object = None
        self._block_jar: object = None
        self._block = ""
        self._has_type = False
        self._taken_names: frozenset[str] = frozenset()

    def path(self, path: str | bytes, params: Fields | None) -> str:
        """Returns the path as it goes out, percent-encoding whatever could end the request line.

        Bytes go as they are.
        """
        if isinstance(path, bytes):
            if not _RAW_PATH(path):
                raise ValueError(f"the path {path!r} must start with / and hold only visible ASCII; or give it as text")
            path = path.decode()
        elif not _PLAIN_PATH(path):
            if path.startswith(("http://", "https://")):
                if not f"{path}/".startswith(f"{self.target.url}{self._prefix}/"):
                    raise ValueError(f"requests go only to the service, {self.target.url}; give a path, not a URL")
                path = path.removeprefix(f"{self.target.url}{self._prefix}")
            path = quote(path if path.startswith("/") else f"/{path}", safe="/%?=&:@,;+*!$'()[]")
        if params and (query := urlencode([pair for pair in pairs(params) if pair[1] is not None], doseq=True)):
            path += ("&" if "?" in path else "?") + query
        return path

    def encode(
        self,
        method: str,
        path: str,
        json: Any,
        data: Data | None,
        own: Mapping[str, HeaderValue],
        extra: RequestHeaders | None,
        cookies: dict[str, str],
        files: Files | None = None,
        prefix: str | None = None,
    ) -> tuple[bytes, Body]:
        """Returns the head and the body. `own` are the caller's standing headers, and `extra` this request's.

        `prefix` stands in for the path of the service's URL.
        """
        target = (self._prefix if prefix is None else prefix) + path
        if (framing := _WITHOUT_BODY.get(method)) is None:
            if not is_token(method):
                raise ValueError(f"{method!r} cannot be a method; give one such as 'GET'")
            framing = "Content-Length: 0\r\n"
        if files is not None:
            data, extra = self._multipart(json, data, files, extra)
        jar = self._cookie_paths.sent_to(target, cookies) if self._limits_cookies else cookies
        if extra:
            block, has_type = self._block_with(jar, own, self._lines(extra))
        else:
            if self._block_own != own or self._block_jar != jar:
                self._renew_block(jar, own)
            block, has_type = self._block, self._has_type
        body: Body = b""
        if json is not None or data is not None:
            if json is not None and data is not None:
                raise ValueError("give json= or data=, and not both")
            body, kind = (_encode_json(json), "application/json") if data is None else encode_data(data)
            framing = (
                f"Content-Length: {len(body)}\r\n" if isinstance(body, bytes) else "Transfer-Encoding: chunked\r\n"
            )
            if kind and not has_type:
                framing += f"Content-Type: {kind}\r\n"
        return f"{method} {target} HTTP/1.1\r\n{block}{framing}\r\n".encode("utf-8", "surrogateescape"), body

    def standing(self, own: Mapping[str, HeaderValue], cookies: dict[str, str]) -> dict[str, str]:
        """Returns the headers that another client would need to be this caller, with its cookies of every path."""
        merged = self._merged(cookies, own, {"host": []})
        return {lines[0][0]: ", ".join(value for _, value in lines) for lines in merged.values() if lines}

    def learn_from(self, path: str, body: Body, key: Key | None = None, keys: tuple[Key, ...] = ()) -> None:
        """Learns the credentials in a query and a body. The operation's keys are evidence, so are not taken for any."""
        if found := credentials.in_request(path, body if isinstance(body, bytes) else b"", key, keys):
            self._learn(found)

    def take_cookies(self, response: Response, target: str, cookies: dict[str, str]) -> None:
        """Applies the Set-Cookie headers of the answer to `target`."""
        for header in response.headers.get_all("set-cookie"):
            self._cookie_paths.take(header, target, cookies)
            self._limits_cookies = bool(self._cookie_paths.limited)
            self._learn(cookies.values())

    def _multipart(
        self, json: Any, data: Data | None, files: Files, extra: RequestHeaders | None
    ) -> tuple[bytes, RequestHeaders]:
        """Encodes a multipart body. Its Content-Type replaces a standing one, since the server needs the boundary."""
        if json is not None:
            raise ValueError("give json= or files=, and not both; a form's other fields go in data=")
        given = self._lines(extra or ()).get("content-type")
        body, kind = encode_files(data, files, given[0][1] if given else None)
        others = [pair for pair in pairs(extra or ()) if pair[0].lower() != "content-type"]
        return body, [*others, ("Content-Type", kind)]

    def _renew_block(self, jar: Fields, own: Mapping[str, HeaderValue]) -> None:
        lines = self._merged(jar, own, {})
        self._block, self._has_type = _block(lines), "content-type" in lines
        self._taken_names = _taken_names(*lines)
        self._block_own = {name: copy.copy(value) for name, value in own.items()}
        self._block_jar = copy.copy(jar)

    def _block_with(self, jar: Fields, own: Mapping[str, HeaderValue], for_request: _Lines) -> tuple[str, bool]:
        """Returns the header block, and whether it has a Content-Type.

        A header that only adds to the standing ones, such as an idempotency key, leaves their cached block as it is.
        """
        if "cookie" not in for_request:
            if self._block_own != own or self._block_jar != jar:
                self._renew_block(jar, own)
            if self._taken_names.isdisjoint(for_request):
                return self._block + _block(for_request), self._has_type or "content-type" in for_request
        lines = self._merged(jar, own, for_request)
        return _block(lines), "content-type" in lines

    def _merged(self, jar: Fields, own: RequestHeaders, for_request: _Lines) -> _Lines:
        if self._service_lines is None:
            defaults = {"Host": self.target.authority, "User-Agent": "loadgen", "Accept": "*/*"}
            self._service_lines = self._lines(defaults) | self._lines(self.target.headers)
        merged = self._service_lines | self._lines(own) | for_request
        if jar and merged.get("cookie") != []:
            given = "; ".join(value for _, value in merged.get("cookie", ()))
            merged |= self._lines({"Cookie": _with_cookies(given, pairs(jar), given_wins="cookie" in for_request)})
        # The framing is ours to write: a wrong length would run one request into the next.
        merged.pop("content-length", None)
        merged.pop("transfer-encoding", None)
        return merged

    def _lines(self, headers: RequestHeaders) -> _Lines:
        """Returns the lines for each name. A name with none hides that header of the layers beneath."""
        found: _Lines = {}
        for name, given in pairs(headers):
            lines = found.setdefault(name.lower(), [])
            for value in given if isinstance(given, (list, tuple)) else (given,):
                if value is not None:
                    raw = isinstance(value, (bytes, bytearray))
                    text = value.decode(errors="surrogateescape") if raw else str(value)
                    check_header(name, text)
                    readable = (
                        text if text.isascii() else text.encode(errors="surrogateescape").decode(errors="replace")
                    )
                    self._learn(credentials.in_header(name, readable))
                    lines.append((name, text))
        return found


def _block(headers: _Lines) -> str:
    return "".join([f"{name}: {value}\r\n" for lines in headers.values() for name, value in lines])


@functools.lru_cache(maxsize=64)
def _taken_names(*standing: str) -> frozenset[str]:
    """Returns the header names in use. It is cached so that ten thousand users share one set."""
    return frozenset({*standing, "content-length", "transfer-encoding"})


def _with_cookies(given: str, jar: Iterable[tuple[str, str]], given_wins: bool) -> str:
    """Joins a Cookie header with the jar.

    A request's own header wins over the jar. A standing one does not, or no session could be renewed.
    """
    stated = [(pair.partition("=")[0].strip(), pair.strip()) for pair in given.split(";") if pair.strip()]
    kept = [(name, f"{name}={value}") for name, value in jar]
    winners, others = (stated, kept) if given_wins else (kept, stated)
    taken = {name for name, _ in winners}
    others[:] = [cookie for cookie in others if cookie[0] not in taken]
    return "; ".join(text for _, text in stated + kept)
