"""Finds the counters in a cache that hand out ids, as a sequence does. Other counters count, and are compared."""

import re
from collections.abc import Iterator
from typing import Any

from loadgen.commands.explore.conflicts import Catalogues
from loadgen.commands.explore.outcome import Outcome
from loadgen.stores.snapshots import IdCounter, Row

_NUMBER = re.compile(r"(?<![\d.])\d{1,18}(?!\.?\d)")
# A client may take a block of ids at once. A counter that rises by more than this is measuring something.
_MOST_ISSUED = 1000


def id_counters(outcome: Outcome, catalogue: Catalogues) -> set[IdCounter]:
    """Gives those whose numbers name something new, as part of its key.

    A small number can stand in a key by chance, so this is only a guess until a run with the counter raised agrees.
    """
    names = set(_new_names(outcome, catalogue))
    return {counter for counter, numbers in _issued(outcome) if numbers & names}


def _issued(outcome: Outcome) -> Iterator[tuple[IdCounter, set[str]]]:
    """A number that rose and that no step set is a counter, whether INCR or a script raised it."""
    overwritten = [set(step.seen.wire.parameters) for step in outcome.steps if step.meaning.overwrites]
    for change in (each for each in outcome.changes if each.form == "key"):
        before = _fields(change.before)
        for field, value in _fields(change.after).items():
            counter, old = IdCounter(change.store, change.table, change.key[0], field), before.get(field, "0")
            if any({counter.key, field or counter.key} <= words for words in overwritten):
                continue
            if _NUMBER.fullmatch(str(value)) and _NUMBER.fullmatch(str(old)):
                numbers = range(int(old) + outcome.raised.get(counter, 0) + 1, int(value) + 1)
                if len(numbers) <= _MOST_ISSUED:
                    yield counter, set(map(str, numbers))


def _fields(row: Row | None) -> dict[str | None, Any]:
    return {} if row is None else row["value"] if isinstance(row["value"], dict) else {None: row["value"]}


def _new_names(outcome: Outcome, catalogue: Catalogues) -> Iterator[str]:
    for change in (each for each in outcome.changes if each.after and each.form in ("row", "key")):
        if change.form == "key":
            yield from _NUMBER.findall(str(_fields(change.after).keys() - _fields(change.before).keys()))
        table = catalogue.table_of(change)
        if not (change.before or (table and any(column.default for column in table.key))):
            yield from _NUMBER.findall(str(change.key))
