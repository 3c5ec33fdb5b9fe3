"""Serves a fake upstream over HTTP/1.1 on the coordinator's event loop, and measures how late it answers."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from typing import cast

import httptools

from loadgen.stores.base import Address
from loadgen.stores.upstream.call import Call
from loadgen.stores.upstream.fake import FakeUpstream
from loadgen.stores.upstream.meaning import REPLAYED

LONGEST_BODY = 16 * 2**20
_TICK_S = 0.005


class _LoopWatch:
    """Tells how long a call may have lain unread, while the loop did other work or waited for a core."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._polled(self._loop.time())

    def unread_s(self) -> float:
        return max(0.0, self._loop.time() - self._next_tick)

    def stop(self) -> None:
        self._timer.cancel()

    def _tick(self) -> None:
        # Timers run after the sockets have been served, so by this one all that came until now has been read.
        self._timer = self._loop.call_later(0, self._polled, self._loop.time())

    def _polled(self, at: float) -> None:
        self._next_tick = at + _TICK_S
        self._timer = self._loop.call_at(self._next_tick, self._tick)


class _Connection(asyncio.BufferedProtocol):
    """Serves one connection. uvicorn would take over the coordinator's signals and logging."""

    def __init__(
        self, upstream: FakeUpstream, watch: _LoopWatch, buffer: memoryview, transports: set[asyncio.Transport]
    ) -> None:
        self._upstream, self._watch, self._buffer, self._transports = upstream, watch, buffer, transports
        self._loop, self._parser = asyncio.get_running_loop(), httptools.HttpRequestParser(self)
        self._unaccepted_s = watch.unread_s()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transports.add(self._transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._transports.discard(self._transport)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        began = time.monotonic()
        self._feed(bytes(self._buffer[:nbytes]))
        self._upstream.lateness.busy_s += time.monotonic() - began

    def _feed(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            # The parser skips the body after an offer of HTTP/2, so the call is read again without the offer.
            if (method := self._parser.get_method()) == b"CONNECT":
                return self._transport.close()
            lines = (line for line in self._lines if not line.startswith((b"upgrade:", b"expect:")))
            head = b"\r\n".join([b"%b %b HTTP/1.1" % (method, self._url), *lines, b"", b""])
            self._parser = httptools.HttpRequestParser(self)
            self._feed(head + data[upgrade.args[0] :])
        except httptools.HttpParserError:
            self._transport.close()

    def on_message_begin(self) -> None:
        self._url = self._key = b""
        self._lines: list[bytes] = []
        self._body: bytearray | None = bytearray()

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        self._lines.append(b"%b:%b" % (name, value))
        if name == b"idempotency-key":
            self._key = value.strip()
        elif name == b"expect":
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_body(self, body: bytes) -> None:
        if self._body is not None and len(self._body) + len(body) <= LONGEST_BODY:
            self._body += body
        else:
            self._body = None

    def on_message_complete(self) -> None:
        if self._parser.should_upgrade():
            return
        read_at, unread_s = self._loop.time(), max(self._watch.unread_s(), self._unaccepted_s)
        self._unaccepted_s = 0.0
        content = None if self._body is None else (b"\n".join(self._lines), bytes(self._body))
        method, path = self._parser.get_method().decode(), self._url.decode(errors="replace")
        call, body = self._upstream.answer(method, path, content, self._key)
        keep_alive, delay_s = self._parser.should_keep_alive(), call.finished - call.started
        reply = (_response(call, body, keep_alive), keep_alive, delay_s, read_at + delay_s - unread_s)
        if delay_s:
            self._loop.call_at(read_at + delay_s, self._reply, *reply)
        else:
            self._reply(*reply)

    def _reply(self, response: bytes, keep_alive: bool, delay_s: float, due: float) -> None:
        began, lateness = self._loop.time(), self._upstream.lateness
        lateness.add(max(0.0, began - due), delay_s)
        if not self._transport.is_closing():
            self._transport.write(response)
        if not keep_alive:
            self._transport.close()
        if delay_s:  # Otherwise this is a part of the reading, which is timed as a whole.
            lateness.busy_s += self._loop.time() - began


def _response(call: Call, body: bytes, keep_alive: bool) -> bytes:
    lines = [
        f"HTTP/1.1 {call.status} {'OK' if call.status < 400 else 'Error'}",
        f"Connection: {'keep-alive' if keep_alive else 'close'}",
    ]
    can_have_body = call.status not in (204, 304)
    if can_have_body:
        lines += ["Content-Type: application/json", f"Content-Length: {len(body)}"]
    if call.repeated:
        lines.append(f"{REPLAYED}: true")
    return "\r\n".join([*lines, "", ""]).encode() + (body if can_have_body and call.method != "HEAD" else b"")


@contextlib.asynccontextmanager
async def serve(upstream: FakeUpstream) -> AsyncIterator[FakeUpstream]:
    # The connections share one buffer. A plain Protocol maps and unmaps 256 KiB for each read.
    transports, buffer = set[asyncio.Transport](), memoryview(bytearray(256 * 1024))
    with contextlib.ExitStack() as stack:
        stack.callback((watch := _LoopWatch()).stop)
        server = await asyncio.get_running_loop().create_server(
            lambda: _Connection(upstream, watch, buffer, transports), "127.0.0.1", 0, backlog=4096
        )
        upstream.address = Address(*server.sockets[0].getsockname())
        try:
            yield upstream
        finally:
            server.close()
            for transport in list(transports):
                transport.abort()
