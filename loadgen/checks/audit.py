"""Saves what each check read to checks.jsonl, so that a verdict can be audited from the run folder."""

import contextlib
import itertools
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Literal

import msgspec

from loadgen.errors import writing
from loadgen.redaction.credentials import MASK, is_sensitive
from loadgen.redaction.redactor import Redactor
from loadgen.results.judgement import Judgement
from loadgen.stage.read_log import LoggedRead, ReadLog

When = Literal["before", "after", "between"]

FILE_NAME = "checks.jsonl"
MOST_CHARACTERS_IN_A_LINE = 20_000
MOST_CHARACTERS_IN_A_TEXT = 2000
MOST_BYTES = 8 * 2**20
_MOST_NESTED = 8


class Audit:
    """Writes one stage's file. Past MOST_BYTES, only a judgement that is no pass keeps its values, up to twice that."""

    def __init__(self, folder: Path) -> None:
        self._path, self._size = folder / FILE_NAME, 0
        self._revision: int | None = None

    def write(
        self, check: str, round: int, when: When, log: ReadLog, judgement: Judgement | None, redactor: Redactor
    ) -> None:
        line: dict[str, Any] = {"check": redactor.text(check), "round": round, "when": when}
        if judgement:
            message = redactor.text(judgement.message)[:MOST_CHARACTERS_IN_A_TEXT]
            line |= {"verdict": judgement.verdict, "message": message, "examined": judgement.examined}
        has_room = self._size < MOST_BYTES * (2 if judgement and judgement.verdict != "pass" else 1)
        share = MOST_CHARACTERS_IN_A_LINE // max(1, len(log.reads))
        kept = [_Excerpt(redactor, share).of(read) for read in log.reads] if has_room else []
        encoded = msgspec.json.encode(line | {"reads": kept, "reads_left_out": log.count - len(kept)}) + b"\n"
        self._size += len(encoded)
        with writing(self._path):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            # A check can read a token before a later request shows it to be a credential.
            if self._revision not in (None, redactor.revision):
                self._path.write_bytes(redactor.lines(self._path.read_bytes()))
            with self._path.open("ab") as file:
                file.write(encoded)
        self._revision = redactor.revision


class _Excerpt:
    """Copies the start of a value, as JSON of about `room` characters. Texts are redacted whole, and then cut."""

    def __init__(self, redactor: Redactor, room: int) -> None:
        self._redactor, self._room, self._cut = redactor, room, False

    def of(self, read: LoggedRead) -> dict[str, Any]:
        value = read.value
        size = len(value) if isinstance(value, list | set | Mapping) else None
        if read.columns:
            names = [name if read.columns.count(name) == 1 else f"{name} {at}" for at, name in enumerate(read.columns)]
            value = [dict(zip(names, row, strict=True)) for row in itertools.islice(value, self._room)]
        elif isinstance(value, str | bytes) and any(map(_names_a_secret, re.findall(r"\w+", read.source))):
            value = MASK  # A bare text has no name of its own to go by, as in `select password from users`.
        source = self._redactor.text(read.source)[:MOST_CHARACTERS_IN_A_TEXT]
        return {"source": source, "size": size, "value": self._copy(value, 0), "truncated": self._cut}

    def _copy(self, value: Any, depth: int) -> Any:
        self._room -= 4
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, str | bytes) or not (isinstance(value, Collection) or hasattr(value, "items")):
            return self._scalar(value)
        if depth == _MOST_NESTED:
            self._cut = True
            return None
        if hasattr(value, "items"):
            fields = itertools.takewhile(self._fits, value.items())
            return {str(self._scalar(name)): self._field(name, item, depth) for name, item in fields}
        return [self._copy(item, depth + 1) for item in itertools.takewhile(self._fits, value)]

    def _field(self, name: Any, value: Any, depth: int) -> Any:
        name = name.decode(errors="replace") if isinstance(name, bytes) else str(name)
        return MASK if _names_a_secret(name) else self._copy(value, depth + 1)

    def _fits(self, _: object) -> bool:
        self._cut |= self._room <= 0
        return self._room > 0

    def _scalar(self, value: Any) -> Any:
        text = f"<{type(value).__name__}>"
        with contextlib.suppress(Exception):  # A read= function may return anything.
            text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        clean, most = self._redactor.text(text), max(80, min(self._room, MOST_CHARACTERS_IN_A_TEXT))
        self._cut |= len(clean) > most
        self._room -= min(len(clean), most)
        return value if type(value) in (int, float) and clean == text and len(text) <= most else clean[:most]


def _names_a_secret(name: str) -> bool:
    """A column called just "key" holds what the operations' key= names, which is what an audit is about."""
    return name != "key" and is_sensitive(name)
