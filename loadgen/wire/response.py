"""The response that tasks and invariants get, and the outcome that it means."""

import contextlib
import zlib
from collections.abc import Container, Iterator, Mapping
from typing import Any, get_args

import httptools

from loadgen.history.operation import BodyError, ErrorKind, Operation, Outcome, parse_json
from loadgen.wire.reader import MAX_BODY_BYTES, ResponseReader

Statuses = int | Container[int]


class Headers(Mapping[str, str]):
    """A response's headers, whatever the case of their names. Repeated ones are joined with commas."""

    def __init__(self, head: bytes) -> None:
        self._values: dict[str, list[str]] = {}
        self._complete = False
        self._parser = httptools.HttpResponseParser(self)
        with contextlib.suppress(httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._parser.feed_data(head)

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._complete:
            self._values.setdefault(name.decode("latin-1").lower(), []).append(value.decode(errors="replace"))

    def on_headers_complete(self) -> None:
        self._complete = self._complete or self._parser.get_status_code() >= 200
        if not self._complete:
            self._values.clear()

    def get_all(self, name: str) -> list[str]:
        return self._values.get(name.lower(), [])

    def __getitem__(self, name: str) -> str:
        return ", ".join(self._values[name.lower()])

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(dict(self))


class Response:
    """`status` is None after a network error, and `error` then says which."""

    __slots__ = ("content", "head", "operation", "recorded", "status_read", "truncated")

    def __init__(self, operation: Operation) -> None:
        self.operation = operation
        self.head = self.content = b""
        self.truncated = self.recorded = self.status_read = False

    @property
    def status(self) -> int | None:
        self.status_read = True
        return self.operation.status

    @property
    def error(self) -> ErrorKind | None:
        return self.operation.error

    @property
    def latency(self) -> float:
        return self.operation.latency

    @property
    def headers(self) -> Headers:
        return Headers(self.head)

    @property
    def text(self) -> str:
        return self._whole().decode(errors="replace")

    def json(self) -> Any:
        return parse_json(self._whole(), self.operation)

    @property
    def outcome(self) -> Outcome:
        """Settable until the task ends, for a service that answers 200 with a refusal in the body."""
        return self.operation.outcome

    @outcome.setter
    def outcome(self, outcome: Outcome) -> None:
        if outcome not in get_args(Outcome):
            raise ValueError(f'outcome={outcome!r}; give "ok", "failed" or "unknown"')
        if self.recorded:
            raise RuntimeError("this operation is already in the history; set .outcome right after the request")
        self.operation.outcome = outcome

    def _whole(self) -> bytes:
        if self.truncated:
            raise BodyError(f"the answer to {self.operation} is too large to keep; its start is in .content")
        return self.content

    def __repr__(self) -> str:
        return f"<Response to {self.operation}>"


def respond(response: Response, reader: ResponseReader, ok: Statuses | None, allow: Statuses | None) -> bool:
    """Complete a response and its operation from what was read. Returns whether it sets cookies."""
    classify(response.operation, reader.status, ok, allow)
    head, body, truncated = reader.head, reader.take_body(), reader.truncated
    lowered = (head if len(head) < 1024 or b" 1" in head[:10] else head.partition(b"\r\n\r\n")[0]).lower()
    sets_cookies = b"set-cookie" in lowered
    if b"content-encoding" in lowered and Headers(head).get("content-encoding") in ("gzip", "deflate"):
        with contextlib.suppress(zlib.error):
            inflater = zlib.decompressobj(wbits=zlib.MAX_WBITS | 32)
            body = inflater.decompress(body, MAX_BODY_BYTES)
            truncated = truncated or bool(inflater.unconsumed_tail)
    response.head, response.content, response.truncated = head, body, truncated
    return sets_cookies


def classify(operation: Operation, status: int, ok: Statuses | None, allow: Statuses | None) -> None:
    operation.status = status
    if status < 300 if ok is None else _among(status, ok):
        operation.outcome = "ok"
        return
    operation.outcome = "failed" if status // 100 in (2, 4) else "unknown"
    operation.allowed = _among(status, allow)
    if status >= 500 and not operation.allowed:
        operation.error = "5xx"


def ends_at_close(reader: ResponseReader) -> bool:
    """Whether the end of the connection completes this response, because its head gave no length."""
    if reader.status < 200:
        return False
    headers = Headers(reader.head)
    return "content-length" not in headers and "chunked" not in headers.get("transfer-encoding", "").lower()


def _among(status: int, statuses: Statuses | None) -> bool:
    return statuses is not None and (status == statuses if isinstance(statuses, int) else status in statuses)
