"""Reads whole requests from one connection of the client, and writes their answers."""

import asyncio
import contextlib
import http

import h11

from loadgen.recording.exchange import Exchange, Headers, header
from loadgen.wire.reader import MAX_HEAD_BYTES

MAX_REQUEST_BYTES = 64 * 2**20
MAX_WAITING_BYTES = 256 * 2**20


class Refused(Exception):
    """A request that the proxy answers itself. The reason completes "A request was not passed on, because"."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class TooLarge(Refused):
    """A request past one of the proxy's own limits, which the service might well have accepted."""


class ClientConnection:
    """One connection. `held_bytes` is the size of its current request, and `peers` are all open ones, itself too."""

    def __init__(self, incoming: asyncio.StreamReader, outgoing: asyncio.StreamWriter, peers: set["ClientConnection"]):
        self._incoming, self._outgoing, self._peers = incoming, outgoing, peers
        self._http = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HEAD_BYTES)
        self._unsent: list[bytes] = []
        self._method = ""
        self.held_bytes = 0

    async def next_request(self) -> Exchange | None:
        """Reads a request with all of its body, so that a slow upload holds up no other. Returns None at the end."""
        self.held_bytes, self._method = 0, ""
        if self._http.our_state is not h11.IDLE:
            if (self._http.our_state, self._http.their_state) != (h11.DONE, h11.DONE):
                return None
            self._http.start_next_cycle()
        if not isinstance(request := await self._next_event(), h11.Request):
            return None
        self._method = request.method.decode()
        headers = [(name.decode(), value.decode("latin-1")) for name, value in request.headers.raw_items()]
        self._require_room(int(header(headers, "content-length") or 0))
        if self._http.they_are_waiting_for_100_continue:
            self._outgoing.write(self._http.send(h11.InformationalResponse(status_code=100, headers=[])))
        parts = []
        while isinstance(event := await self._next_event(), h11.Data):
            parts.append(event.data)
            self.held_bytes += len(event.data)
            self._require_room(self.held_bytes)
        return Exchange(method=self._method, target=request.target.decode(), headers=headers, body=b"".join(parts))

    def begin_answer(self, status: int, reason: str, headers: Headers) -> None:
        kind = h11.InformationalResponse if status < 200 else h11.Response
        raw = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]
        self._unsent.append(self._http.send(kind(status_code=status, reason=reason.encode("latin-1"), headers=raw)))

    def add(self, part: bytes) -> None:
        self._unsent.append(self._http.send(h11.Data(part)))

    def end_answer(self) -> None:
        self._unsent.append(self._http.send(h11.EndOfMessage()))
        self._write()

    async def flush(self) -> None:
        """Sends what is waiting. A client that has gone is no error: the service is still at work on its request."""
        self._write()
        with contextlib.suppress(OSError):
            await self._outgoing.drain()

    def refuse(self, status: int, text: str) -> None:
        """Answers in the service's place, unless its answer has begun. The connection then ends."""
        if self._http.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            body = f"loadgen's recording proxy: {text}\n".encode()
            headers = [("Content-Type", "text/plain"), ("Content-Length", str(len(body))), ("Connection", "close")]
            self.begin_answer(status, http.HTTPStatus(status).phrase, headers)
            if self._method != "HEAD":
                self.add(body)
            self.end_answer()

    async def discard_rest(self) -> None:
        """Reads what is left.

        Closing with unread bytes resets the connection, and the client would miss the refusal.
        """
        with contextlib.suppress(OSError):
            async with asyncio.timeout(1):
                while await self._incoming.read(2**20):
                    pass

    async def until_closed(self) -> None:
        with contextlib.suppress(OSError):
            if data := await self._incoming.read(65536):
                self._http.receive_data(data)
                await asyncio.Future()  # It has sent its next request, so it still waits for this answer.

    async def tunnel(self, incoming: asyncio.StreamReader, outgoing: asyncio.StreamWriter) -> None:
        """Copies bytes both ways after a 101, until either side ends."""
        self._write()
        outgoing.write(self._http.trailing_data[0])
        ways = [asyncio.create_task(_copy(*way)) for way in ((self._incoming, outgoing), (incoming, self._outgoing))]
        try:
            await asyncio.wait(ways, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for way in ways:
                way.cancel()

    def close(self) -> None:
        self._outgoing.close()

    def _write(self) -> None:
        if not self._outgoing.is_closing():
            self._outgoing.write(b"".join(self._unsent))
        self._unsent.clear()

    async def _next_event(self) -> object:
        data = b""
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                self._http.receive_data(data := await self._incoming.read(2**18))
        except h11.RemoteProtocolError as error:
            if self._http.trailing_data[1]:
                raise ConnectionResetError from None
            if data.startswith(b"\x16\x03"):
                raise Refused(400, "it came over TLS. Use the address as it is given, with http://") from None
            # h11's own message is not used, since it quotes the request.
            reason = "it is not valid HTTP/1.1. Percent-encode spaces and letters outside ASCII in its address"
            raise Refused(error.error_status_hint, reason) from None
        return event

    def _require_room(self, size: int) -> None:
        if size > MAX_REQUEST_BYTES:
            raise TooLarge(413, f"its body is over {MAX_REQUEST_BYTES // 2**20} MiB. Send a smaller one")
        if size > 2**16 and sum(peer.held_bytes for peer in self._peers) > MAX_WAITING_BYTES:
            raise TooLarge(503, f"over {MAX_WAITING_BYTES // 2**20} MiB of requests were waiting. Send fewer at once")


async def _copy(source: asyncio.StreamReader, destination: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        while data := await source.read(65536):
            destination.write(data)
            await destination.drain()
