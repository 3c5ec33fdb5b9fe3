"""Tells a counter in a cache that hands out ids, as a sequence does, from one that counts something."""

import collections
import dataclasses
import re
from collections.abc import Iterable, Iterator
from typing import Any

from loadgen.commands.explore.conflicts import Catalogues
from loadgen.commands.explore.outcome import Outcome
from loadgen.stores.access import Resource
from loadgen.stores.snapshots import Change, IdCounter, Row

_NUMBER = re.compile(r"(?<![\d.])\d{1,18}(?!\.?\d)")
# A client may take a block of ids at once. A counter that rises by more than this is measuring something.
_MOST_ISSUED = 1000
# Clear of the moved sequences, and short of a number that could be a time.
_FIRST_OFFSET, _APART = 610_000_000, 1_000_000

Column = tuple[Resource, str]


class IssuedIds:
    """The numbers that counters gave out in one run, where they were used as ids.

    A number that *names* something new, as part of its key, is an id wherever it stands, and its counter may have
    gaps. Otherwise numbers are ids only in a column that keeps each one of them: where one replaces another, it is a
    count, and the order matters.

    A small number can stand in a key by chance, so only raised counters are looked at, unless `guessing`.
    """

    def __init__(self, outcome: Outcome, catalogue: Catalogues, guessing: bool = False) -> None:
        self.anywhere: set[str] = set()
        self.in_column: dict[Column, set[str]] = collections.defaultdict(set)
        self.naming: set[IdCounter] = set()
        self.counters: set[IdCounter] = set()
        if not (guessing or outcome.raised):
            return
        issued = {counter: numbers for counter, numbers in _issued(outcome) if guessing or counter in outcome.raised}
        names, columns = _new_numbers(outcome, catalogue)
        for counter, numbers in issued.items():
            if not numbers:  # It was only raised.
                self.naming.add(counter)
            elif numbers & names:
                self.anywhere |= numbers
                self.naming.add(counter)
                self.counters.add(counter)
            for column in (column for column, kept in columns.items() if len(numbers) > 1 and numbers <= kept):
                self.in_column[column] |= numbers
                self.counters.add(counter)

    def without_counters(self, change: Change) -> Change | None:
        """What is left of a change, less the counters whose gaps mean nothing."""
        own = {each.field for each in self.naming if (each.table, (each.key,)) == (change.table, change.key)}
        if change.form != "key" or not own:
            return change

        def rest(row: Row | None) -> Row | None:
            fields = {name: value for name, value in row["value"].items() if name not in own} if row else {}
            return {**row, "value": fields} if row and fields else None

        if None in own or rest(change.before) == rest(change.after):
            return None
        return dataclasses.replace(change, before=rest(change.before), after=rest(change.after))


def offsets(counters: Iterable[IdCounter]) -> dict[IdCounter, int]:
    """How far to raise each, so that its numbers can be told from any other."""
    return {each: _FIRST_OFFSET + index * _APART for index, each in enumerate(sorted(counters, key=str))}


def _issued(outcome: Outcome) -> Iterator[tuple[IdCounter, set[str]]]:
    """A number that rose and that no step set is a counter, whether INCR or a script raised it."""
    wires = (step.seen.wire for step in outcome.steps if step.meaning.overwrites)
    overwritten = [set(wire.parameters) for wire in wires]
    for change in (each for each in outcome.changes if each.form == "key" and each.after):
        before = _fields(change.before)
        for field, value in _fields(change.after).items():
            counter, old = IdCounter(change.store, change.table, change.key[0], field), before.get(field, "0")
            if any({counter.key, field or counter.key} <= words for words in overwritten):
                continue
            if _NUMBER.fullmatch(str(value)) and _NUMBER.fullmatch(str(old)):
                numbers = range(int(old) + outcome.raised.get(counter, 0) + 1, int(value) + 1)
                if len(numbers) <= _MOST_ISSUED and int(value) >= numbers.start - 1:
                    yield counter, set(map(str, numbers))


def _fields(row: Row | None) -> dict[str | None, Any]:
    return {} if row is None else row["value"] if row["type"] == "hash" else {None: row["value"]}


def _new_numbers(outcome: Outcome, catalogue: Catalogues) -> tuple[set[str], dict[Column, set[str]]]:
    """Those in the keys of what is new, and those in each column of new rows and of a cache's collections."""
    names: set[str] = set()
    columns: dict[Column, set[str]] = collections.defaultdict(set)
    for change in (each for each in outcome.changes if each.after and each.form != "call"):
        assert change.after is not None
        if change.form == "key" and change.after["type"] == "hash":
            names.update(_numbers(list(_fields(change.after).keys() - _fields(change.before).keys())))
        if not change.before:
            table = catalogue.table_of(change)
            is_sequence = table and any(each.default for each in table.key)
            names.update(() if is_sequence else _numbers(change.key))
        if not change.before or (change.form == "key" and change.after["type"] != "string"):
            for column, value in change.after.items():
                columns[change.resource, column].update(_numbers(value))
    return names, columns


def _numbers(value: object) -> list[str]:
    return _NUMBER.findall(str(value))
