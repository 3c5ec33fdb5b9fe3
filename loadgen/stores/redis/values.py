"""Gives a key's content in the form in which it is compared, and the commands that set it to another."""

import hashlib
import math
import pickletools
import re
from collections.abc import Iterator
from typing import Any

from loadgen.stores.snapshots import CannotRestore
from loadgen.stores.wire import as_text

Command = tuple[str | bytes | int, ...]

_PICKLE = re.compile(rb"\x80[\x02-\x05].*\.", re.DOTALL)
_PICKLE_PLUMBING = re.compile(r"PROTO|FRAME|\w*(PUT|GET)")
_REGISTERS = 16384
_CANNOT_SET = "a value of this kind cannot be set"


def value_of(kind: str, raw: Any) -> Any:
    """`raw` is what Redis answered. A stream is a list of its entries' fields, without the ids, which are times."""
    if isinstance(raw, bytes):
        return _counted(raw) or _unpickled(raw) or as_text(raw)
    if kind == "stream":
        return [value_of("hash", fields) for _, fields in raw]
    texts = list(map(as_text, raw))
    if kind in ("hash", "zset"):
        return dict(zip(texts[::2], texts[1::2], strict=True))
    return frozenset(texts) if kind == "set" else texts


def unread_by(groups: Any, entries: Any) -> dict[str, int]:
    """Counts the entries of a stream that each of its consumer groups has yet to be given."""

    def place(id: bytes) -> list[int]:
        return [int(each) for each in id.split(b"-")]

    fields = [dict(zip(group[::2], group[1::2], strict=True)) for group in groups]
    lasts = {as_text(each[b"name"]): place(each[b"last-delivered-id"]) for each in fields}
    return {name: sum(place(id) > last for id, _ in entries) for name, last in lasts.items()}


def commands_to_set(name: bytes, kind: str, raw: Any, value: Any) -> Iterator[Command]:
    """Yields the commands that turn `raw` into `value`, which has the same form. They keep the key's expiry."""
    if (old := value_of(kind, raw)) == value:
        return
    if kind == "string" and isinstance(old, list):
        yield "set", name, _repickled(raw, old, value), "keepttl"
    elif kind == "string":
        yield "set", name, _in_place_of(raw, value), "keepttl"
    elif kind == "list" and len(old) == len(value):
        for index in (index for index, item in enumerate(value) if item != old[index]):
            yield "lset", name, index, _in_place_of(raw[index], value[index])
    elif kind in ("hash", "zset") and old.keys() == value.keys():
        for field, item in zip(raw[::2], raw[1::2], strict=True):
            if (new := value[as_text(field)]) != as_text(item):
                yield ("hset", name, field, _in_place_of(item, new)) if kind == "hash" else ("zadd", name, new, field)
    else:
        raise CannotRestore(_CANNOT_SET)


def _in_place_of(raw: bytes, text: str) -> bytes:
    """Bytes that are no text are shown with escapes, and cannot be made again from those."""
    if as_text(raw).encode() != raw or _counted(raw):
        raise CannotRestore(_CANNOT_SET)
    return text.encode()


def _repickled(raw: bytes, old: list[Any], new: list[Any]) -> bytes:
    """A pickle stays whole if a text in it is replaced by one of the same length."""
    changed = raw
    for was, now in zip(old, new, strict=False):
        if was != now and isinstance(was, str) and isinstance(now, str) and len(was) == len(now):
            changed = changed.replace(was.encode(), now.encode(), 1)
    if _unpickled(changed) != new:
        raise CannotRestore(_CANNOT_SET)
    return changed


def _unpickled(raw: bytes) -> list[Any] | None:
    """Gives the numbers and texts in a pickle, which is how Python's caches store things. None of it is run."""
    if not _PICKLE.fullmatch(raw):
        return None
    try:
        codes = [(code.name, item) for code, item, _ in pickletools.genops(raw)]
    except ValueError:
        return None
    constants = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
    return [
        constants.get(name, item.hex() if isinstance(item, bytes | bytearray) else item)
        for name, item in codes
        if name in constants or not (item is None or _PICKLE_PLUMBING.fullmatch(name))
    ]


def _counted(raw: bytes) -> str | None:
    """Describes a HyperLogLog by its registers. Its bytes also depend on when it was last counted, and on its encoding.

    PFCOUNT will not do: it writes to the key, and gives the same number for different members.
    """
    if not raw.startswith((b"HYLL\0", b"HYLL\1")):
        return None
    registers = _sparse_registers(raw[16:]) if raw[4] else _dense_registers(raw[16:])
    if len(registers) != _REGISTERS:
        return None
    count = 0.7213 * _REGISTERS**2 / sum(2.0**-rank for rank in registers)
    if count <= 2.5 * _REGISTERS and 0 in registers:
        count = _REGISTERS * math.log(_REGISTERS / registers.count(0))
    return f"a HyperLogLog of about {round(count)} members, with the hash {hashlib.sha256(registers).hexdigest()[:7]}"


def _dense_registers(data: bytes) -> bytes:
    """Three bytes hold four registers, with the lowest bits first."""
    groups = (int.from_bytes(data[at : at + 3], "little") for at in range(0, len(data), 3))
    return bytes(group >> shift & 63 for group in groups for shift in (0, 6, 12, 18))


def _sparse_registers(data: bytes) -> bytes:
    """Each code is a run: 00xxxxxx and 01xxxxxx xxxxxxxx of zeros, and 1vvvvvxx of one value."""
    registers, codes = bytearray(), iter(data)
    while (code := next(codes, None)) is not None and len(registers) <= _REGISTERS:
        if code & 0x80:
            registers += bytes([(code >> 2 & 31) + 1]) * ((code & 3) + 1)
        else:
            registers += bytes(((code & 63) << 8 | next(codes, 0) if code & 0x40 else code) + 1)
    return bytes(registers)
