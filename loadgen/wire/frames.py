"""A WebSocket as bytes: the handshake, and messages in bounded memory.

`websockets` reads and writes the frames. Only a short text message in one frame goes past it, to save a fifth of the
time that a message takes.
"""

import itertools
import os
import re
import struct
from collections.abc import Sequence

from websockets.exceptions import PayloadTooBig, ProtocolError
from websockets.frames import Close, Frame, Opcode, apply_mask  # type: ignore[attr-defined]
from websockets.protocol import CLIENT, OPEN, Protocol
from websockets.utils import accept_key, generate_key

from loadgen.wire.head import Headers, is_token
from loadgen.wire.reader import MAX_BODY_BYTES, OWN_BODY_BYTES, SHARED_BODY_BYTES

Message = str | bytes

_TEXT, _BINARY, _CONTINUED, _PONG = Opcode.TEXT, Opcode.BINARY, Opcode.CONT, Opcode.PONG
_WHOLE_TEXT, _MASKED, _LONGEST_SHORT = 0x81, 0x80, 125
_SHORT_HEADS = [bytes((_WHOLE_TEXT, _MASKED | size)) for size in range(_LONGEST_SHORT + 1)]
_masks = itertools.chain.from_iterable(struct.unpack("4s" * 256, os.urandom(1024)) for _ in itertools.count())
_SWITCHING_HEAD = re.compile(rb"^HTTP/1\.[01] 101.*?\n\r?\n", re.DOTALL | re.MULTILINE).search


class Handshake:
    """The headers that ask for one WebSocket, and the test of the answer to them."""

    def __init__(self, subprotocols: Sequence[str]) -> None:
        for each in subprotocols:
            if not (isinstance(each, str) and is_token(each)):
                raise ValueError(f"{each!r} cannot be a subprotocol; use letters, digits, dots and dashes")
        self._key, self._subprotocols = generate_key(), subprotocols
        self.headers = {
            "Upgrade": "websocket",
            "Connection": "Upgrade",
            "Sec-WebSocket-Version": "13",
            "Sec-WebSocket-Key": self._key,
            "Sec-WebSocket-Protocol": ", ".join(subprotocols) or None,
            "Sec-WebSocket-Extensions": None,
        }

    def flaw_in(self, answer: Headers) -> str | None:
        """Says why a client must not use the socket that this 101 opens (RFC 6455, 4.1)."""
        if answer.get("upgrade", "").strip().lower() != "websocket":
            return "the service switched to something other than a WebSocket"
        if answer.get("sec-websocket-accept", "").strip() != accept_key(self._key):
            return "the service's Sec-WebSocket-Accept does not match the key that was sent"
        if answer.get("sec-websocket-extensions"):
            return "the service chose a WebSocket extension, and none was offered"
        if (chosen := answer.get("sec-websocket-protocol", "").strip()) and chosen not in self._subprotocols:
            return f"the service chose the subprotocol {chosen!r}, which subprotocols= did not offer"
        return None


def split_switch(received: bytes) -> tuple[bytes, bytes] | None:
    """Returns the head of a 101 and the frames that came with it, or None if there is no such head."""
    found = _SWITCHING_HEAD(received)
    return (found[0], received[found.end() :]) if found else None


class Allowance:
    """Memory that a load process's sockets share. Each may have a little whatever the others have."""

    def __init__(self) -> None:
        self._used = 0

    def resize(self, before: int, after: int) -> bool:
        """Changes what one socket has, and says whether that is within the allowance."""
        self._used += max(after, OWN_BODY_BYTES) - max(before, OWN_BODY_BYTES)
        return after <= OWN_BODY_BYTES or self._used <= SHARED_BODY_BYTES


_unfinished = Allowance()


class Frames:
    """Turns one socket's messages into bytes and back. After a `flaw` or a `closing`, no more messages come."""

    __slots__ = ("_fragments", "_held", "_kind", "_protocol", "_unparsed", "flaw")

    def __init__(self) -> None:
        self._protocol = Protocol(CLIENT, max_size=MAX_BODY_BYTES)
        self._fragments = bytearray()
        self._kind: Opcode | None = None
        """This is the opcode of the message whose fragments are arriving."""
        self._unparsed = self._held = 0
        self.flaw: str | None = None

    @property
    def closing(self) -> Close | None:
        """The service's close frame, once it has come."""
        return self._protocol.close_rcvd

    def message(self, payload: bytes, is_text: bool) -> bytes:
        if is_text and len(payload) <= _LONGEST_SHORT:
            mask: bytes = next(_masks)
            masked: bytes = apply_mask(payload, mask)
            return _SHORT_HEADS[len(payload)] + mask + masked
        if is_text:
            self._protocol.send_text(payload)
        else:
            self._protocol.send_binary(payload)
        return self.replies()

    def ping(self) -> bytes:
        self._protocol.send_ping(b"")
        return self.replies()

    def close(self, code: int) -> bytes:
        try:
            if self._protocol.state is OPEN:
                self._protocol.send_close(code)
        except ProtocolError:
            raise ValueError(f"{code!r} cannot be a close code; give 1000, 1001, or one from 3000 to 4999") from None
        return self.replies()

    def replies(self) -> bytes:
        """Returns what is due to the service, such as the answer to a ping."""
        return b"".join(self._protocol.data_to_send())

    def short_text(self, data: bytes) -> str | None:
        """Returns the message if these bytes are exactly one short text frame, in ASCII. Any others are for `feed`."""
        size = len(data) - 2
        is_one = 0 <= size <= _LONGEST_SHORT and data[0] == _WHOLE_TEXT and data[1] == size
        if is_one and not self._unparsed and self._kind is None and (payload := data[2:]).isascii():
            return payload.decode()
        return None

    def feed(self, data: bytes) -> tuple[list[Message], bool]:
        """Returns the messages that these bytes complete, and whether they held a pong."""
        protocol, messages, has_pong = self._protocol, list[Message](), False
        protocol.receive_data(data)
        frames: list[Frame] = protocol.events_received()  # type: ignore[assignment]
        try:
            for frame in frames:
                opcode = frame.opcode
                if opcode is _TEXT and frame.fin:
                    messages.append(str(frame.data, "utf-8"))
                elif opcode is _TEXT or opcode is _BINARY or opcode is _CONTINUED:
                    messages += self._assemble(frame)
                else:
                    has_pong = has_pong or opcode is _PONG
        except UnicodeDecodeError:
            self._fail(1007, "a text message is not UTF-8")
        if isinstance(error := protocol.parser_exc, PayloadTooBig):
            self._fail(1009, f"a message is over {MAX_BODY_BYTES // 2**20} MiB")
        elif error is not None and protocol.close_rcvd is None:
            self._fail(1002, f"not a WebSocket frame: {error}")
        self._unparsed += len(data) - sum(map(_size_on_the_wire, frames))
        if (held := self._unparsed + len(self._fragments)) > OWN_BODY_BYTES or self._held:
            if not _unfinished.resize(self._held, held):
                self._fail(1009, f"the users' unfinished messages are over {SHARED_BODY_BYTES // 2**20} MiB together")
            self._held = held
        return messages, has_pong

    def discard(self) -> None:
        """Frees the memory of an unfinished message now, and not when the garbage collector next runs."""
        _unfinished.resize(self._held, 0)
        self._fragments, self._held = bytearray(), 0
        self._protocol.receive_eof()

    def _assemble(self, frame: Frame) -> list[Message]:
        if frame.opcode is not _CONTINUED:
            self._kind = frame.opcode
        self._fragments += frame.data
        if not frame.fin:
            return []
        whole, kind, self._fragments, self._kind = self._fragments, self._kind, bytearray(), None
        return [whole.decode() if kind is _TEXT else bytes(whole)]

    def _fail(self, code: int, flaw: str) -> None:
        self.flaw = self.flaw or flaw
        if self._protocol.state is OPEN:
            self._protocol.send_close(code)


def _size_on_the_wire(frame: Frame) -> int:
    size = len(frame.data)
    return size + (2 if size <= _LONGEST_SHORT else 4 if size < 2**16 else 10)
