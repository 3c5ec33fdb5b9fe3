"""Keeps a mapping that can be set to any of its past states, in time that grows with the changes in between."""

from collections.abc import Mapping
from typing import Generic, TypeVar

from loadgen.stores.snapshots import CannotRestore

K = TypeVar("K")
V = TypeVar("V")


class Journal(Generic[K, V]):
    """`values` is the state that it was last turned to. Values are compared by identity, and None is no value."""

    def __init__(self) -> None:
        self.values: dict[K, V] = {}
        self._pages: list[dict[K, tuple[V | None, V | None]]] = []
        self._length, self._gap = 0, range(0)

    def __len__(self) -> int:
        return len(self._pages)

    def add(self, changes: Mapping[K, V | None]) -> None:
        """Adds a page, which is one set of changes to the state after the last page."""
        self.turn_to(len(self))
        self._pages.append({key: (self.values.get(key), value) for key, value in changes.items()})
        self.turn_to(len(self))

    def turn_to(self, length: int, gap: range = range(0)) -> set[K]:
        """Goes to the state after `length` pages, leaving out those in `gap`. Returns the keys that it set."""
        if (length, gap) == (self._length, self._gap):
            return set()
        left_out = {key for index in gap for key in self._pages[index]}
        if left_out and any(left_out & page.keys() for page in self._pages[gap.stop : length]):
            raise CannotRestore("what is to be left out was changed again")
        forward = [*self._gap, *range(self._length, length)]
        backward = [*reversed(range(length, self._length)), *reversed(gap)]
        changes = {key: new for index in forward for key, (_, new) in self._pages[index].items()}
        changes |= {key: old for index in backward for key, (old, _) in self._pages[index].items()}
        for key, value in changes.items():
            if value is None:
                self.values.pop(key, None)
            else:
                self.values[key] = value
        self._length, self._gap = length, gap
        return set(changes)
