"""Follows an HTTP/1.1 connection to the upstream. A step's parameters are its body and its headers."""

import collections
from collections.abc import Callable

import httptools

from loadgen.stores.payloads import PAYLOAD_BYTES
from loadgen.stores.upstream.meaning import REPLAYED
from loadgen.stores.wire import KEPT_BYTES, MOST_PARAMETERS, MOST_PENDING, CannotFollow, Reader, Sent, WireStep, as_text

_LONGEST_HEAD = 4 * KEPT_BYTES


class _Side:
    """httptools collects a header without limit, so the bytes that pass with no progress are counted."""

    parser: httptools.HttpRequestParser | httptools.HttpResponseParser
    _stalled = 0
    _body = b""

    def feed(self, data: bytes) -> None:
        if self._stalled > _LONGEST_HEAD:
            raise CannotFollow(f"a head is over {_LONGEST_HEAD // 1024} KiB")
        self._stalled += len(data)
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade:
            pass  # This is an offer of HTTP/2, which the upstream ignores.
        except httptools.HttpParserError:
            raise CannotFollow("it is encrypted, or is not HTTP/1.1") from None

    def on_body(self, body: bytes) -> None:
        self._stalled, self._body = 0, self._body + body[: PAYLOAD_BYTES - len(self._body)]


class _Requests(_Side):
    def __init__(self) -> None:
        self.parser = self._parser = httptools.HttpRequestParser(self)
        self.steps: list[WireStep] = []
        self._url = b""
        self._headers: list[str] = []

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(self._headers) < MOST_PARAMETERS:
            self._headers.append(as_text(name.lower() + b": " + value[:PAYLOAD_BYTES]))

    def on_url(self, url: bytes) -> None:
        self._url = (self._url + url)[:KEPT_BYTES]

    def on_headers_complete(self) -> None:
        self._step = WireStep(text=as_text(self._parser.get_method() + b" " + self._url))
        self.steps.append(self._step)
        self._url, self._stalled = b"", 0

    def on_message_complete(self) -> None:
        """The step has begun by now, so its body is reported with its end."""
        self._step.parameters = [as_text(self._body), *self._headers]
        self._body, self._headers = b"", []


class _Responses(_Side):
    def __init__(self, awaited: collections.deque[WireStep], end: Callable[[WireStep], None]) -> None:
        self.parser = self._parser = httptools.HttpResponseParser(self)
        self._awaited, self._end = awaited, end
        self._mark = ""
        self.spent = False
        """After the answer to a HEAD, the parser waits for a body that never comes."""

    def on_header(self, name: bytes, value: bytes) -> None:
        if name == REPLAYED.encode():
            self._mark = f" {REPLAYED}"

    def on_headers_complete(self) -> None:
        self._stalled = 0
        if self._awaited and self._awaited[0].text.startswith("HEAD "):
            self.on_message_complete()
            self.spent = True

    def on_message_complete(self) -> None:
        status, body, self._body = self._parser.get_status_code(), self._body, b""
        if self._awaited and status >= 200 and not self.spent:
            step = self._awaited.popleft()
            step.tag, self._mark = f"{status}{self._mark}", ""
            step.error = f"status {status}" if status >= 400 else None
            step.values, step.has_all_values = [as_text(body)] if body else [], len(body) < PAYLOAD_BYTES
            self._end(step)


class UpstreamReader(Reader):
    def __init__(self, end: Callable[[WireStep], None]) -> None:
        super().__init__(end)
        self._awaited: collections.deque[WireStep] = collections.deque()
        self._requests, self._responses = _Requests(), _Responses(self._awaited, end)

    def from_service(self, data: bytes) -> Sent:
        self._requests.feed(data)
        steps, self._requests.steps = self._requests.steps, []
        self._awaited += steps
        if len(self._awaited) > MOST_PENDING:
            raise CannotFollow(f"over {MOST_PENDING:,} calls were waiting for an answer")
        return [(0, step) for step in steps]

    def from_store(self, data: bytes) -> None:
        self._responses.feed(data)
        if self._responses.spent:
            self._responses = _Responses(self._awaited, self.end)
