"""Looks into a value: whether it is plain data, and what to call it in a report."""

from __future__ import annotations

import gc
import sys
from math import isfinite
from zlib import crc32

from .kinds import SCALARS, Kind, globals_of, module_file
from .parts import Attributes, attributes_of, items_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

MOST_IN_A_VALUE = 2000
_LONGEST_TEXT, _LONGEST_KEY, _MOST_MEMBERS, _DEEPEST = 200, 80, 40, 8
UNORDERED = "*"
"""A description with this one key stands for a list or a set. It must equal the one in stores/memory/snapshots.py."""


class Values:
    """`is_own` says whether a file is the user's. `librarys` are the globals of all other modules, by their ids."""

    def __init__(self, is_own: Callable[[str], bool]) -> None:
        self.is_own = is_own
        self.librarys: dict[int, object] = {}
        self._kinds: dict[int, Kind] = {}

    def note_libraries(self) -> list[object]:
        """Gives the other modules, which are the user's."""
        own: list[object] = []
        for _, module in sorted(sys.modules.copy().items(), key=lambda each: str(each[0])):
            if self.is_own(module_file(module)):
                own.append(module)
            else:
                found = list(globals_of(module).values())
                self.librarys.update(zip(map(id, found), found))  # noqa: B905
        return own

    def kind_of(self, value: object) -> Kind:
        cls = type(value)
        return self._kinds.get(id(cls)) or self._kinds.setdefault(id(cls), Kind(cls, self.is_own))

    def is_shared(self, value: object) -> bool:
        """Whether it is a library's global, such as its settings or its registry."""
        return id(value) in self.librarys and not self.kind_of(value).is_own

    def is_plain(self, value: object, skip: Callable[[object], bool] = lambda _: False) -> bool:
        """Whether it is small, and nothing in it is an app, is running or has to be closed."""
        for count, (each, kind) in enumerate(self._reachable(value, skip)):
            if (
                count >= MOST_IN_A_VALUE
                or kind.is_app
                or (_is_pending(each) if kind.is_future else kind.must_be_closed)
            ):
                return False
        return True

    def must_be_closed(self, value: object, skip: Callable[[object], bool]) -> bool:
        return any(kind.must_be_closed for _, kind in self._reachable(value, skip))

    def is_open(self, value: object, skip: Callable[[object], bool]) -> bool:
        """Whether it has a socket, a file, a thread, a process or a task that is under way."""
        return any(_is_pending(each) if kind.is_future else kind.is_open for each, kind in self._reachable(value, skip))

    def inside(self, value: Any, kind: Kind) -> list[Any]:
        if kind.is_future:
            return [] if _is_pending(value) else [value._result]
        if kind.is_holder:
            return gc.get_referents(value)
        found = list(kind.frozen.__iter__(value)) if kind.frozen else []
        for part in filter(None, [items_of(value, kind), attributes_of(value, kind)]):
            found += part.base[1]
        return found

    def _reachable(self, value: object, skip: Callable[[object], bool]) -> Iterator[tuple[Any, Kind]]:
        todo, seen = [value], set()
        for each in todo:
            if id(type(each)) in SCALARS or id(each) in seen or self.is_shared(each) or skip(each):
                continue
            kind = self.kind_of(each)
            if not (kind.is_leaf or kind.is_lock or kind.is_class or kind.is_function):
                seen.add(id(each))
                yield each, kind
                if len(seen) > MOST_IN_A_VALUE:
                    return
                todo += self.inside(each, kind)

    def describe(self, value: object, most: int, name_of: Callable[[object], str] = lambda _: "") -> object:
        """Gives JSON with at most so many values in it. An object that has a name is only named."""
        left = most

        def told(value: Any, depth: int) -> object:
            nonlocal left
            left, kind = left - 1, self.kind_of(value)
            if kind.is_leaf or value is None:
                return self._leaf(value, kind)
            if kind.is_future:
                return "<under way>" if _is_pending(value) else told(value._result, depth + 1)
            is_opaque = kind.is_lock or kind.is_class or kind.is_function or kind.is_wrapper or kind.must_be_closed
            if (
                is_opaque
                or left < 0
                or depth > _DEEPEST
                or (self.is_shared(value) and not kind.frozen)
                or name_of(value)
            ):
                return f"<{name_of(value) or kind.name}>"
            part = items_of(value, kind) or (None if kind.frozen else attributes_of(value, kind))
            if not (part or kind.frozen):
                return f"<{kind.name}>"
            keys, members = part.base if part else ([], list(kind.frozen.__iter__(value)))
            shown = max(1, min(_MOST_MEMBERS, left))
            last = [told(each, depth + 1) for each in members[-shown:]]
            rest = [f"and {len(members) - shown} more"] if len(members) > shown else []
            if part and part.is_keyed:
                return dict(zip([*(key_text(key).strip("'") for key in keys[-shown:]), "..."], last + rest))  # noqa: B905
            return last + rest if kind.frozen is tuple else {UNORDERED: last + rest}

        return told(value, 0)

    def _leaf(self, value: Any, kind: Kind) -> object:
        if value is None or kind.cls is bool:
            return value
        if kind.is_enum:
            return f"{kind.name}.{dict(zip(*Attributes(value, kind).base)).get('_name_')}"  # noqa: B905
        if issubclass(kind.cls, int):
            return int.__int__(value) if int.bit_length(value) < 64 else hex(int.__int__(value))[:_LONGEST_TEXT]
        if issubclass(kind.cls, float):
            return float.__round__(value, 6) if isfinite(value) else float.__repr__(value)
        if issubclass(kind.cls, (str, bytes)):
            data = str.encode(value, errors="replace") if issubclass(kind.cls, str) else bytes.join(b"", [value])
            # A text that was cut could end in half a secret, which nobody would know to mask.
            text = data.decode(errors="replace") if len(data) <= _LONGEST_TEXT else "\0"
            return f"<{len(data)} bytes, checksum {crc32(data):08x}>" if "\0" in text or "\ufffd" in text else text
        return str(value) if kind.is_value else f"<{kind.name}>"


def key_text(key: object) -> str:
    """Gives "?" for a key that could not be told from another without running its code."""
    if issubclass(type(key), tuple):
        text = f"({', '.join(map(key_text, tuple.__iter__(key)))})"  # type: ignore[arg-type]
    elif id(type(key)) in SCALARS or type(key) is getattr(sys.modules.get("uuid"), "UUID", None):
        text = ascii(key)
    else:
        text = "?"
    return text if len(text) <= _LONGEST_KEY else f"#{crc32(text.encode()):08x}"


def _is_pending(future: Any) -> bool:
    return future._state in ("PENDING", "RUNNING")
