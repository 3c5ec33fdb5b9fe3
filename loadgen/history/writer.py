"""Writes a history twice: as it was for the checks, and redacted for the run folder.

Checks must not read the redacted copy. A masked key would match no row, and so raise a false alarm.
"""

from io import FileIO
from pathlib import Path

import msgspec

from loadgen.errors import writing
from loadgen.history.history import History, blocks
from loadgen.history.operation import FaultRecord
from loadgen.redaction.redactor import Redactor

_BLOCK_BYTES = 2**20


class HistoryWriter:
    def __init__(self, private: Path, public: Path, redactor: Redactor) -> None:
        self._private_path, self._public_path, self._redactor = private, public, redactor
        self._first_revision: int | None = None
        self.position = 0
        with writing(private):
            self._private = private.open("wb", buffering=0)
        with writing(public):
            self._public = public.open("wb", buffering=0)

    def __enter__(self) -> "HistoryWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self._private.close()
        self._public.close()
        self._private_path.unlink(missing_ok=True)
        # A token can be in a response before a later request shows it to be a credential.
        if self._first_revision not in (None, self._redactor.revision):
            self._redact_again()

    def write(self, lines: bytes) -> None:
        if self._first_revision is None:
            self._first_revision = self._redactor.revision
        _write_all(self._private, self._private_path, lines)
        # Redacting makes several copies of what it is given, so it gets a block at a time.
        start = 0
        while start < len(lines):
            end = lines.find(b"\n", start + _BLOCK_BYTES) + 1 or len(lines)
            _write_all(self._public, self._public_path, self._redactor.lines(lines[start:end]))
            start = end
        self.position += len(lines)

    def write_fault(self, fault: FaultRecord) -> None:
        self.write(msgspec.json.encode(fault) + b"\n")

    def since(self, position: int) -> History:
        return History(self._private_path, position, self.position)

    def _redact_again(self) -> None:
        fresh = self._public_path.with_suffix(".part")
        try:
            with writing(fresh), fresh.open("wb") as file:
                file.writelines(map(self._redactor.lines, blocks(self._public_path)))
            fresh.replace(self._public_path)
        finally:
            fresh.unlink(missing_ok=True)


def _write_all(file: FileIO, path: Path, data: bytes) -> None:
    rest = memoryview(data)
    with writing(path):
        while rest:
            rest = rest[file.write(rest) :]
