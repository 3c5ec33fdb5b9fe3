"""Cuts one direction of a Redis connection, in RESP2 or RESP3, into values. Only the start of each is kept."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from loadgen.stores.payloads import PAYLOAD_BYTES
from loadgen.stores.redis.command import SENDING
from loadgen.stores.wire import KEPT_BYTES, MOST_PARAMETERS, PARAMETER_BYTES, CannotFollow

_BULK, _SIMPLE = b"$=!", b"+-:_#,("
_ITEMS_FOR_EACH = {ord("*"): 1, ord("~"): 1, ord(">"): 1, ord("%"): 2, ord("|"): 2}
_ATTRIBUTES = ord("|")
_SENDING = frozenset(name.encode() for name in SENDING)
_DEEPEST = 128
_TLS_HANDSHAKE = 0x16
_NOT_RESP = "it is encrypted, or is not Redis's protocol"


@dataclass(slots=True)
class Value:
    """`kind` is its first byte, `count` its number of items, and `words` the first of its plain parts."""

    kind: int
    count: int | None = None
    words: list[bytes | None] = field(default_factory=list)


class RespParser:
    """With `inline`, a line that is no array is a command, as typed into telnet."""

    def __init__(self, *, inline: bool) -> None:
        self._inline = inline
        self._line = b""
        self._value: Value | None = None
        self._open: list[list[int]] = []
        self._bulk, self._missing, self._wanted = bytearray(), 0, 0

    def feed(self, data: bytes) -> Iterator[tuple[Value, int]]:
        """Yields each value that ends in `data`, with the offset of its end."""
        position, size = 0, len(data)
        while position < size:
            if self._missing:
                taken = min(self._missing, size - position)
                self._bulk += data[position : position + min(taken, self._wanted - len(self._bulk))]
                position, self._missing = position + taken, self._missing - taken
                whole = not self._missing and self._add(bytes(self._bulk))
            elif (end := data.find(b"\n", position) + 1) == 0:
                self._line, position, whole = self._line + data[position:], size, False
                if len(self._line) > KEPT_BYTES or self._line[0] == _TLS_HANDSHAKE:
                    raise CannotFollow(_NOT_RESP)
            else:
                line, self._line, position = self._line + data[position:end], b"", end
                whole = self._read_line(line.rstrip(b"\r\n"))
            if whole and (value := self._value):
                self._value = None
                if value.kind != _ATTRIBUTES:
                    yield value, position

    def _read_line(self, line: bytes) -> bool:
        if self._value is None:
            if self._inline and not line.startswith(b"*"):
                if line[:1] and not line.lstrip()[:1].isalpha():
                    raise CannotFollow(_NOT_RESP)
                self._value = Value(0, words=list(line[:PARAMETER_BYTES].split()))
                return True
            self._value = Value(line[0] if line else 0)
        if line and line[0] in _SIMPLE:
            return self._add(None if line == b"_" else line[1:PARAMETER_BYTES])
        if not (line[1:].removeprefix(b"-").isdigit() and len(line) < 20):
            raise CannotFollow(_NOT_RESP)
        kind, count = line[0], int(line[1:])
        if kind in _BULK and count >= 0:
            self._bulk, self._missing, self._wanted = bytearray(), count + 2, min(count, PARAMETER_BYTES)
            if count > PARAMETER_BYTES and (words := self._value.words) and (words[0] or b"").upper() in _SENDING:
                self._wanted = min(count, PAYLOAD_BYTES)
            return False
        if (kind not in _ITEMS_FOR_EACH and kind not in _BULK) or len(self._open) >= _DEEPEST:
            raise CannotFollow(_NOT_RESP)
        if count < 0:
            return self._add(None)
        if not self._open:
            self._value.count = count
        self._open.append([kind, count * _ITEMS_FOR_EACH[kind] + 1])
        return self._count_one()

    def _add(self, word: bytes | None) -> bool:
        assert self._value is not None
        if len(self._value.words) <= MOST_PARAMETERS:
            self._value.words.append(word)
        return self._count_one()

    def _count_one(self) -> bool:
        """Returns whether that was the last item of the whole value."""
        while self._open:
            self._open[-1][1] -= 1
            if self._open[-1][1]:
                return False
            # Attributes describe the next item, and are none themselves.
            if self._open.pop()[0] == _ATTRIBUTES and self._open:
                return False
        return True
