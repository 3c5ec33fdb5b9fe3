"""Sends one exchange's request to the service, and reads the answer."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

import msgspec

from loadgen.recording.exchange import Exchange, Headers, header
from loadgen.wire.codings import decode
from loadgen.wire.head import normalise, split_head
from loadgen.wire.reader import BadResponse, ResponseReader
from loadgen.wire.response import ends_at_close
from loadgen.wire.target import Target

KEPT_ANSWER_BYTES = 2**20
# They describe one connection (RFC 9110, 7.6.1), or an expectation that is met before the request is passed on.
_OF_ONE_CONNECTION = frozenset(
    {"connection", "keep-alive", "proxy-connection", "proxy-authorization", "te", "trailer", "transfer-encoding"}
    | {"upgrade", "http2-settings", "expect"}
)
_USUALLY_WITH_BODY = ("POST", "PUT", "PATCH")


async def send(exchange: Exchange, target: Target, timeout: float) -> Exchange:
    """Sends a recorded request again, and returns a copy with the new answer. Its Host stays, to match its Origin."""
    again = msgspec.structs.replace(exchange, status=None, answer_headers=[], answer=b"", error=None, overlapped=False)
    with Sending(again, target) as sending:
        try:
            async with asyncio.timeout(timeout):
                await sending.start()
                async for _ in sending.parts():
                    pass
        except (OSError, BadResponse) as error:
            sending.fail(error)
        else:
            sending.fill_in()
    return again


def end_to_end(headers: Headers) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in _OF_ONE_CONNECTION]


class Sending:
    """One request on a connection of its own: a reused one can close under it, and leave its fate unknown."""

    def __init__(self, exchange: Exchange, target: Target) -> None:
        self._exchange, self._target = exchange, target
        self._reader = ResponseReader()
        self._reader.start(head_only=exchange.method == "HEAD")
        self._kept = bytearray()
        self.began = time.monotonic()
        self.status = 0
        self.reason = ""
        self.headers: Headers = []
        self.streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    def __enter__(self) -> "Sending":
        return self

    def __exit__(self, *error: object) -> None:
        self._reader.take_body()
        if self.streams:
            self.streams[1].transport.abort()

    @property
    def is_whole(self) -> bool:
        return self._reader.done

    async def start(self, upgrade: str = "") -> None:
        """Sends the request, and reads the answer's head. After a 101, `streams` carry the protocol of `upgrade`."""
        target, reader, tls = self._target, self._reader, self._target.tls_context()
        self.began = time.monotonic()
        self.streams = incoming, outgoing = await asyncio.open_connection(
            target.address, target.port, ssl=tls, server_hostname=target.host if tls else None
        )
        outgoing.write(_head(self._exchange, target, upgrade) + self._exchange.body)
        if upgrade:
            try:
                head = await incoming.readuntil(b"\r\n\r\n")
            except (asyncio.IncompleteReadError, asyncio.LimitOverrunError):
                raise ConnectionResetError from None
            if head[8:12] == b" 101":
                return self._take_head(101, head)
            reader.feed(head)
        while reader.status < 200:
            if not (data := await incoming.read(65536)):
                raise ConnectionResetError
            reader.feed(data)
            await self._yield_if_more_comes()
        self._take_head(reader.status, (split_head(reader.head) or (reader.head,))[0])

    async def parts(self) -> AsyncIterator[bytes]:
        """Yields the body as it comes, still compressed."""
        assert self.streams is not None
        reader = self._reader
        while True:
            if part := reader.take_part():
                self._kept += part[: KEPT_ANSWER_BYTES - len(self._kept)]
                yield part
            if reader.done:
                return
            if data := await self.streams[0].read(65536):
                reader.feed(data)
                await self._yield_if_more_comes()
            elif ends_at_close(reader):
                reader.done = True
            else:
                raise ConnectionResetError

    def fill_in(self) -> None:
        """Writes the answer, as far as it has come, into the exchange."""
        exchange, body = self._exchange, bytes(self._kept)
        if body and (coding := header(self.headers, "content-encoding")):
            with contextlib.suppress(BadResponse):
                body = decode(body, coding, KEPT_ANSWER_BYTES, is_whole=False)[0]
        exchange.status, exchange.answer_headers, exchange.answer = self.status or None, self.headers, body
        exchange.latency_s = time.monotonic() - self.began

    def fail(self, error: Exception) -> None:
        exchange = self._exchange
        exchange.latency_s = time.monotonic() - self.began
        if isinstance(error, TimeoutError):
            exchange.error = "timeout"
        elif isinstance(error, OSError):
            exchange.error = "connection lost" if self.streams else "no connection"
        else:
            exchange.error = "bad response"

    async def _yield_if_more_comes(self) -> None:
        if not self._reader.done:
            await asyncio.sleep(0)  # An endless answer must not keep a deadline from firing.

    def _take_head(self, status: int, head: bytes) -> None:
        first, *lines = normalise(head).decode("latin-1").removesuffix("\r\n\r\n").split("\r\n")
        self.status, self.reason = status, first[13:]
        self.headers = [(name, value.strip(" \t")) for name, _, value in (line.partition(":") for line in lines)]


def _head(exchange: Exchange, target: Target, upgrade: str) -> bytes:
    headers = [pair for pair in end_to_end(exchange.headers) if pair[0].lower() != "content-length"]
    if not header(headers, "host"):
        headers.insert(0, ("Host", target.authority))
    if exchange.body or exchange.method in _USUALLY_WITH_BODY or header(exchange.headers, "content-length"):
        headers.append(("Content-Length", str(len(exchange.body))))
    if upgrade:
        headers += [("Connection", "Upgrade"), ("Upgrade", upgrade)]
    lines = "".join([f"{name}: {value}\r\n" for name, value in headers])
    return f"{exchange.method} {exchange.target} HTTP/1.1\r\n{lines}\r\n".encode("latin-1")
