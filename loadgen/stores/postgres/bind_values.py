"""Reads the parameters of a Bind message as text."""

import contextlib
import struct
import uuid
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

from loadgen.stores.wire import MOST_PARAMETERS, PARAMETER_BYTES, as_text

_EPOCH = datetime(2000, 1, 1)


def _moment(raw: bytes) -> datetime:
    return _EPOCH + timedelta(microseconds=int.from_bytes(raw, signed=True))


# The key is the type's number in pg_type.
BINARY: dict[int, Callable[[bytes], object]] = {
    16: lambda raw: "true" if raw == b"\x01" else "false",
    **dict.fromkeys((20, 21, 23), lambda raw: int.from_bytes(raw, signed=True)),
    **dict.fromkeys((18, 19, 25, 114, 1042, 1043), as_text),
    700: lambda raw: struct.unpack("!f", raw)[0],
    701: lambda raw: struct.unpack("!d", raw)[0],
    1082: lambda raw: _EPOCH.date() + timedelta(days=int.from_bytes(raw, signed=True)),
    1083: lambda raw: _moment(raw).time(),
    1114: _moment,
    1184: lambda raw: f"{_moment(raw)}+00",
    2950: lambda raw: uuid.UUID(bytes=raw),
    3802: lambda raw: as_text(raw[1:]),
}


def type_list(body: bytes) -> tuple[int, ...]:
    """Reads a count, and then that many types."""
    count = min(int.from_bytes(body[:2]), MOST_PARAMETERS, (len(body) - 2) // 4)
    return struct.unpack_from(f"!{count}I", body, 2) if count > 0 else ()


def parameters(body: bytes, types: Sequence[int]) -> list[str | None]:
    """`body` is what follows the two names. A binary value of another type is given in hexadecimal."""
    values: list[str | None] = []
    with contextlib.suppress(struct.error):  # The message was cut.
        (count,) = struct.unpack_from("!H", body)
        *formats, total = struct.unpack_from(f"!{count + 1}H", body, 2)
        position = 4 + 2 * count
        for index in range(min(total, MOST_PARAMETERS)):
            (length,) = struct.unpack_from("!i", body, position)
            raw = body[position + 4 : position + 4 + min(max(length, 0), PARAMETER_BYTES)]
            position += 4 + max(length, 0)
            binary = bool(formats) and formats[min(index, count - 1)]
            kind = types[index] if index < len(types) else 0
            values.append(None if length < 0 else _binary(raw, kind) if binary else as_text(raw))
    return values


def _binary(raw: bytes, kind: int) -> str:
    with contextlib.suppress(KeyError, ValueError, OverflowError, struct.error):
        return str(BINARY[kind](raw))
    return f"\\x{raw.hex()}"
