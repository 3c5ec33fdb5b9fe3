"""A process's log: its end, what it gained in a round, and a redacted copy for the run folder."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from loadgen.errors import writing
from loadgen.machine.stack_traces import may_hold_one, stack_traces
from loadgen.redaction.credentials import mask_by_shape
from loadgen.redaction.redactor import Redactor

_BLOCK_BYTES = 2**20
KEPT_BYTES_AT_EACH_END = 16 * 2**20
_SEARCHED_BYTES = 2**18


def size(log: Path) -> int:
    return log.stat().st_size if log.exists() else 0


def ending(log: Path | None, lines: int = 15) -> str:
    """Gives the last lines, indented, to follow a message."""
    text = ""
    if log and log.exists():
        with log.open("rb") as file:
            file.seek(max(0, size(log) - 16384))
            text = file.read().decode(errors="replace")
    # The text is masked before it is cut, since the last lines of a private key are not known without its first.
    last = mask_by_shape(text).strip().splitlines()[-lines:]
    return "The end of its log:\n" + "\n".join(f"  {line}" for line in last) if last else "It logged nothing."


class Excerpt:
    """What a log has gained since `start`, as far as can be read in `seconds`. `whole` then says if that was all."""

    def __init__(self, log: Path, start: int, seconds: float) -> None:
        self._log, self._start, self._seconds = log, start, seconds
        self.whole = True

    def lines(self, wanted: Callable[[str], bool]) -> Iterator[str]:
        """Skips each block that is not `wanted` and follows none that is, so a gigabyte of access lines is no bar."""
        deadline, end = time.monotonic() + self._seconds, size(self._log)
        follows, skipped = False, ""
        with self._log.open("rb") as file:
            file.seek(self._start)
            while file.tell() < end and (raw := file.read(_SEARCHED_BYTES)):
                block = (raw + file.readline(_BLOCK_BYTES)).decode(errors="replace")
                if (found := wanted(block)) or follows:
                    yield from (skipped + block).removesuffix("\n").split("\n")
                follows, skipped = found, "" if found or follows else block[-4096:]
                if time.monotonic() > deadline and file.tell() < end:
                    self.whole = False
                    return


def first_traceback(log: Path, start: int = 0) -> str | None:
    """Gives the last exception of the first stack trace after `start`, cut down to its innermost frames."""
    trace = next(stack_traces(Excerpt(log, start, seconds=0.5).lines(may_hold_one)), None)
    return trace.text() if trace else None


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
    """Reads blocks that end with a line, so that none ends in the middle of a credential."""
    while file.tell() < end and (block := file.read(_BLOCK_BYTES)):
        block += file.readline(_BLOCK_BYTES)
        if block.rfind(b"-----BEGIN ") > block.rfind(b"-----END "):
            block += file.read(16384) + file.readline(_BLOCK_BYTES)
        yield block.decode(errors="replace")
