"""What a store answers when a check reads it, in terms that are the same for every store."""

import contextlib
import struct
from typing import Any, Literal, NamedTuple

ColumnType = Literal[
    "text", "padded text", "caseless text", "numeric", "real", "double", "bool", "uuid", "json",
    "date", "time", "timetz", "timestamp", "timestamptz",
]  # fmt: skip
"""A column's type decides which spellings are the same value. "real" is a 32-bit float, and "tz" means a time zone."""


class Fetched(NamedTuple):
    """From SQL, `value` is a list of tuples, and `types` and `names` describe their columns."""

    value: Any
    types: tuple[ColumnType, ...] | None = None
    names: tuple[str, ...] = ()


def shortest_real(value: float) -> float:
    """Rounds a 32-bit float as a database prints it. The `real` 0.1 arrives as 0.10000000149011612."""
    packed = struct.pack("f", value)
    with contextlib.suppress(OverflowError):
        for digits in range(6, 10):
            if struct.pack("f", short := float(f"{struct.unpack('f', packed)[0]:.{digits}g}")) == packed:
                return short
    return value
