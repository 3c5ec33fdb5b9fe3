"""Reads a history back. A large one is streamed from disk on each pass, so memory does not grow with it."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import overload

import msgspec

from loadgen.history.operation import Operation

_BLOCK_BYTES = 2**20
_CACHE_BYTES = 32 * 2**20
_FAULT = b'{"fault":'
_FAULT_LINE = re.compile(rb"^%s.*\n" % re.escape(_FAULT), re.MULTILINE)
_operations = msgspec.json.Decoder(Operation)


def blocks(path: Path, start: int = 0, end: int | None = None) -> Iterator[bytes]:
    """Yields whole lines, about a megabyte at a time. A last line that a crash cut short is left out."""
    with path.open("rb") as file:
        file.seek(start)
        while block := file.read(_BLOCK_BYTES if end is None else min(_BLOCK_BYTES, end - file.tell())):
            if not block.endswith(b"\n"):
                block += file.readline()
            yield block[: block.rfind(b"\n") + 1]


def split_faults(block: bytes) -> tuple[bytes, list[bytes]]:
    """Returns a block without the lines of its faults, and those lines."""
    if _FAULT not in block:
        return block, []
    return _FAULT_LINE.sub(b"", block), _FAULT_LINE.findall(block)


class History(Sequence[Operation]):
    """The task operations in a byte range of a history file, in about the order that they finished."""

    def __init__(self, path: Path, start: int = 0, end: int | None = None) -> None:
        self._path, self._start = path, start
        self._end = path.stat().st_size if end is None else end
        self._cache: list[Operation] | None = None
        self._length: int | None = None

    def __iter__(self) -> Iterator[Operation]:
        if self._cache is None and self._end - self._start > _CACHE_BYTES:
            return self._stream()
        return iter(self._all())

    def __len__(self) -> int:
        if self._length is None:
            self._length = sum(1 for _ in self)
        return self._length

    def __bool__(self) -> bool:
        return any(True for _ in self)

    @overload
    def __getitem__(self, index: int) -> Operation: ...
    @overload
    def __getitem__(self, index: slice) -> list[Operation]: ...
    def __getitem__(self, index: int | slice) -> Operation | list[Operation]:
        return self._all()[index]

    def __add__(self, other: Sequence[Operation]) -> list[Operation]:
        return [*self, *other]

    def __repr__(self) -> str:
        return f"<History of {len(self):,} operations>"

    def _all(self) -> list[Operation]:
        if self._cache is None:
            self._cache = list(self._stream())
        return self._cache

    def _stream(self) -> Iterator[Operation]:
        return itertools.chain.from_iterable(map(_decode, blocks(self._path, self._start, self._end)))


def _decode(block: bytes) -> list[Operation]:
    return [each for each in _operations.decode_lines(split_faults(block)[0]) if each.phase == "task"]
