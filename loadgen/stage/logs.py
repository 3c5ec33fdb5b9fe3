"""A process's log: its end, its first traceback, and a redacted copy for the run folder."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from loadgen.errors import writing
from loadgen.redaction.credentials import mask_by_shape
from loadgen.redaction.redactor import Redactor

_BLOCK_BYTES = 2**20
KEPT_BYTES_AT_EACH_END = 16 * 2**20
_TRACEBACK = re.compile(r"^(?:.*Traceback \(most recent call last\):\n)(?:[ \t].*\n)+.*", re.MULTILINE)


def size(log: Path) -> int:
    return log.stat().st_size if log.exists() else 0


def ending(log: Path | None, lines: int = 15) -> str:
    """The last lines, indented, to follow a message."""
    text = ""
    if log and log.exists():
        with log.open("rb") as file:
            file.seek(max(0, size(log) - 16384))
            text = file.read().decode(errors="replace")
    # Masked before it is cut: the last lines of a private key are not known without its first.
    last = mask_by_shape(text).strip().splitlines()[-lines:]
    return "The end of its log:\n" + "\n".join(f"  {line}" for line in last) if last else "It logged nothing."


def first_traceback(log: Path, start: int = 0) -> str | None:
    """The first Python traceback after `start`, cut down to its innermost frames."""
    with log.open("rb") as file:
        file.seek(start)
        text = file.read(KEPT_BYTES_AT_EACH_END).decode(errors="replace")
    position = text.find("Traceback (most recent call last):")
    match = _TRACEBACK.match(text, text.rfind("\n", 0, position) + 1) if position >= 0 else None
    if match is None:
        return None
    first, *lines = (_shorten(line) for line in match[0].splitlines() if line.strip(" ^~"))
    return "\n".join([first, *(["  ..."] if len(lines) > 13 else []), *lines[-13:]])


def _shorten(line: str) -> str:
    """Between words, since half a credential would not be recognised."""
    return line if len(line) <= 500 else re.sub(r"[^\s\"',]{1,200}$", "", line[:500]) + "..."


def publish(log: Path, destination: Path, redactor: Redactor) -> None:
    """Copy a log to the run folder. The middle of a very long one is left out."""
    with writing(destination), log.open("rb") as source, destination.open("w", encoding="utf-8") as copy:
        copy.writelines(map(redactor.text, _read(source, KEPT_BYTES_AT_EACH_END)))
        skipped = size(log) - KEPT_BYTES_AT_EACH_END - source.tell()
        if skipped > 0:
            copy.write(f"\n[{skipped:,} bytes left out]\n")
            source.seek(skipped, 1)
            source.readline(_BLOCK_BYTES)
        copy.writelines(map(redactor.text, _read(source, size(log))))


def _read(file: BinaryIO, end: int) -> Iterator[str]:
    """Blocks that end with a line, so that none ends in the middle of a credential."""
    while file.tell() < end and (block := file.read(_BLOCK_BYTES)):
        block += file.readline(_BLOCK_BYTES)
        if block.rfind(b"-----BEGIN ") > block.rfind(b"-----END "):
            block += file.read(16384) + file.readline(_BLOCK_BYTES)
        yield block.decode(errors="replace")
