"""Parses responses as their bytes arrive, in bounded memory whatever the server sends."""

import httptools

from loadgen.wire.head import is_plain, normalise, split_head

MAX_HEAD_BYTES = 256 * 1024
MAX_BODY_BYTES = 16 * 2**20
# A thousand endless responses must not each keep MAX_BODY_BYTES.
SHARED_BODY_BYTES = 128 * 2**20
OWN_BODY_BYTES = 64 * 1024
_SMALL_BYTES = 16 * 1024
_MOST_KNOWN_HEADS = 256
# This maps each plain head that the parser has accepted to its status, its body's length, and the whole head.
_known_heads: dict[bytes, tuple[int, int, bytes]] = {}


class BadResponse(Exception):
    """What arrived is not an HTTP/1.1 response within our limits."""


class ResponseReader:
    """Reads one connection's responses. The `on_` methods are httptools' callbacks.

    There is no `on_header`: a Python call for each header would cost more than the rest of the parse, so the head is
    kept as bytes, and parsed again if someone asks for it. Within a second most services repeat a few heads to the
    byte, so a small response that arrives in one piece with a known head is not parsed at all. Its body is then in
    `plain_body`, which is None for any response that needs a closer look.
    """

    __slots__ = (
        "_borrowed", "_chunks", "_head_only", "_kept", "_parser", "_without_body", "done", "head", "keep_alive",
        "max_body_bytes", "on_body", "plain_body", "status", "truncated",
    )  # fmt: skip
    _shared_bytes = 0

    def __init__(self, max_body_bytes: int = MAX_BODY_BYTES) -> None:
        self.max_body_bytes = max_body_bytes
        self._chunks: list[bytes] = []
        self.on_body = self._chunks.append
        self._parser = httptools.HttpResponseParser(self)
        self._kept = bytearray()
        self._borrowed = self._without_body = 0
        self.start(head_only=False)

    def start(self, head_only: bool) -> None:
        self._head_only = head_only
        self.head = b""
        self.status = 0
        self.plain_body: bytes | None = None
        self.done = self.keep_alive = self.truncated = False

    def feed(self, data: bytes) -> None:
        if self.head or self._head_only or len(data) > _SMALL_BYTES:
            self._parse(data)
            return
        head, _, body = data.partition(b"\r\n\r\n")
        known = _known_heads.get(head)
        if known is not None and known[1] == len(body) and len(data) > len(head):
            self.status, _, self.head = known
            self.plain_body = body
            self.done = self.keep_alive = True
            return
        self._parse(data)
        # If the body is all that follows the head, then the head alone says where the response ends.
        if self.keep_alive and self.head is data and self._chunks == ([body] if body else []) and is_plain(head):
            if len(_known_heads) >= _MOST_KNOWN_HEADS:
                _known_heads.clear()
            self.head, self.plain_body = data[: len(head) + 4], body
            _known_heads[head] = (self.status, len(body), self.head)
            self._chunks.clear()

    def _parse(self, data: bytes) -> None:
        if self.status < 200:
            self.head += data
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            if self.done:
                self.keep_alive = False  # The response is whole, and something else follows it.
            elif self._read_again(error):
                return
        if not self.done:
            self._set_aside(len(data))

    def take_body(self) -> bytes:
        """Returns the body so far. This ends the response, and returns its share of the memory."""
        if (body := self.plain_body) is not None:
            self.plain_body = None
            return body
        body = b"".join(self._chunks)
        self._chunks.clear()
        if self._without_body or self._kept:
            body = bytes(self._kept) + (b"" if self.truncated else body)
            ResponseReader._shared_bytes -= self._borrowed
            self._kept = bytearray()
            self._borrowed = self._without_body = 0
        return body

    def take_part(self) -> bytes:
        """Returns what has come of a stream's body since the last call."""
        if self.truncated:
            raise BadResponse("the users' answers together are too large to keep")
        return self.take_body()

    def on_message_begin(self) -> None:
        if self.done:
            raise BadResponse("a second response to one request")

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()
        if self._head_only and self.status >= 200:
            self.done = True

    def on_message_complete(self) -> None:
        if self.status >= 200:
            self.done = True
            self.keep_alive = self._parser.should_keep_alive()

    def _read_again(self, error: Exception) -> bool:
        """Parses a refused head in its normal form.

        Returns False while it is not whole, as the parser goes on refusing.
        """
        if self.status < 200 and self.status != 101 and self.head.startswith(b"HTTP/1."):
            if (parts := split_head(self.head)) is None:
                return False
            if (head := normalise(parts[0])) != parts[0] and normalise(head) == head:
                self._parser, self.head = httptools.HttpResponseParser(self), b""
                self._parse(head + parts[1])
                return True
        raise BadResponse(f"not an HTTP/1.1 response: {error}") from None

    def _set_aside(self, received: int) -> None:
        piece = b"".join(self._chunks)
        self._chunks.clear()
        self._without_body = 0 if piece else self._without_body + received
        if self._without_body > MAX_HEAD_BYTES:
            raise BadResponse(f"over {MAX_HEAD_BYTES // 1024} KiB of headers")
        if self.truncated:
            return
        size = len(self._kept) + len(piece)
        borrowed = len(piece) if size > OWN_BODY_BYTES else 0
        if size > self.max_body_bytes or ResponseReader._shared_bytes + borrowed > SHARED_BODY_BYTES:
            self.truncated = True
            return
        self._kept += piece
        self._borrowed += borrowed
        ResponseReader._shared_bytes += borrowed
