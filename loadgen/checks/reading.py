"""What a source gave at one moment, in the shapes that checks need."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

from loadgen.checks.spelling import Identity, as_number, comparable, identity, spell, type_of
from loadgen.errors import UsageError
from loadgen.stores.fetched import ColumnType


class Unreadable(Exception):
    """The source gave nothing that the check can use, so the verdict is inconclusive."""


@dataclass(frozen=True)
class Reading:
    """`source` says where `value` was read. `columns` has the type of each column, if it came from SQL."""

    source: str
    value: Any
    columns: tuple[ColumnType, ...] | None = None

    def number(self) -> Decimal | None:
        """Gives the one number, or None where there is no row, no key, or NULL."""
        value = self.value
        if self.columns is not None:
            if len(value) > 1 or (value and len(value[0]) != 1):
                raise UsageError(f"`{self.source}` must give one row with one number; use count() or sum()")
            value = value[0][0] if value else None
        if value is not None and as_number(value) is None:
            raise Unreadable(f"{self.source} is {value!r:.80}, not a number; pick one with field=")
        return None if value is None else as_number(value)

    def keys(self) -> list[Identity]:
        """Gives a key for each row, item or dict key. A row with several columns is a composite key."""
        if isinstance(self.value, Mapping):
            return [self.key(key) for key in self.value]
        return [self.key(row) for row in self._rows]

    def entries(self) -> dict[Identity, Any]:
        """Gives the values by key, from a dict or from rows whose first column is the key."""
        if isinstance(self.value, Mapping):
            return {self.key(key): item for key, item in self.value.items()}
        if not all(len(row) >= 2 for row in self._rows):
            raise Unreadable(f"{self.source} must give a dict, or rows of a key and a value")
        entries = {self.key(row[:1]): row[1] if len(row) == 2 else list(row[1:]) for row in self._rows}
        if len(entries) < len(self._rows):
            raise Unreadable(f"{self.source} gives several rows for one key")
        return entries

    def key(self, key: object) -> Identity:
        """Spells a key that a task sent as the first columns spell it."""
        return identity(_spell_row(key if isinstance(key, list | tuple) else (key,), self._key_types))

    def entry(self, value: Any) -> Hashable:
        """Spells the value of an entry as the columns after the key spell it."""
        types = self._value_types
        if len(types) > 1 and isinstance(value, list | tuple):
            return comparable([comparable(part) for part in _spell_row(value, types)])
        return comparable(spell(value, types[0]) if len(types) == 1 else value)

    @property
    def spelling(self) -> object:
        """Readings for which this is equal spell keys and entries alike."""
        return self._key_types, self._value_types

    def rounding(self, before: "Reading | None") -> Decimal:
        """How far one addition may be off because the numbers are binary floats. Whole ones add up exactly."""
        floats = [*_floats(self.value), *_floats(before.value if before else None)]
        if all(number.is_integer() for number in floats):
            return Decimal(0)
        bits = 23 if self.columns and self.columns[-1] == "real" else 52
        return as_number(max(map(abs, floats)) / 2**bits) or Decimal(0)

    @cached_property
    def _rows(self) -> list[Sequence[Any]]:
        value = self.value
        if value is not None and (isinstance(value, str | bytes) or not isinstance(value, Iterable)):
            raise Unreadable(f"{self.source} is {value!r:.80}, not a list or a dict")
        return [as_row(item) for item in value or ()]

    @cached_property
    def _key_types(self) -> Sequence[ColumnType]:
        if self.columns is not None:
            return self.columns
        rows = map(as_row, self.value) if isinstance(self.value, Mapping) else self._rows
        return [type_of(column) for column in zip(*rows, strict=False)]

    @cached_property
    def _value_types(self) -> Sequence[ColumnType]:
        return [type_of(self.value.values())] if isinstance(self.value, Mapping) else self._key_types[1:]


def as_row(item: Any) -> Sequence[Any]:
    """Gives the values of a dict or a driver's record, the items of a list, or else a row of one column."""
    if isinstance(item, list | tuple):
        return item
    return tuple(item.values()) if hasattr(item, "values") else (item,)


def _spell_row(row: Sequence[Any], types: Sequence[ColumnType]) -> list[Any]:
    return [*map(spell, row, types), *row[len(types) :]]


def _floats(value: Any) -> Iterator[float]:
    if isinstance(value, float):
        yield value
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from (last for last in as_row(item)[-1:] if isinstance(last, float))
