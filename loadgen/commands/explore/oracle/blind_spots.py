"""Finds the values in which a lost update could hide, because they differ between equal runs.

Such a value is safe if the new one does not depend on the old, as with a fresh token. To find that out, the value is
spoilt between two requests. It depends on the old one if the second then fares otherwise, or carries on from it.
"""

import datetime
import re
import time
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

import msgspec

from loadgen.commands.explore.conflicts import Catalogues
from loadgen.commands.explore.oracle.expectation import Expectation, Variation
from loadgen.commands.explore.oracle.facts import KEY, plain
from loadgen.commands.explore.oracle.patterns import Bag, Hole, MovingTime, Path, Pattern, Same, Text, parts, value_at
from loadgen.commands.explore.oracle.picks import words_sent
from loadgen.commands.explore.outcome import Outcome, is_moved_id
from loadgen.stores.access import Resources, common
from loadgen.stores.tokens import ISO_TIME, as_time

SPOILT_BY_S = 86_400
# So long are 64 random bytes in base64. No rule of form tells a shorter secret from a digest or a cipher.
_LONGEST_TOKEN = 88
_NUMBER = re.compile(r"-?\d{1,15}(\.\d+)?")
# The text keeps its form, so that it is still a UUID, base64 or a number if it was one.
_LETTERS = "abcdefghijklmnopqrstuvwxyz", "badcfehgjilknmporqtsvuxwzy"
_SCRAMBLED = str.maketrans("0123456789", "0234567891") | str.maketrans(*(each + each.upper() for each in _LETTERS))


def blind_spots(expected: Expectation, resources: Resources, catalogue: Catalogues) -> Iterator[Variation]:
    """Yields the values in those resources that vary, and are not compared well enough to show a lost update."""
    for each in expected.variations:
        change = each.fact.change
        if change is None or not change.after or not common(frozenset({change.resource}), resources):
            continue
        table = catalogue.table_of(change)
        ids = [column.name for column in table.columns if column.in_key or column.references] if table else []
        if not (each.path and each.path[0] in (KEY, *ids)) and _is_opaque(each) and not _is_a_member(each):
            yield each


def sealed_values(expected: Expectation, resources: Resources) -> Iterator[Variation]:
    """Yields the values that are stored in those resources or sent to them, and that vary in more than a token has.

    Such a value may be packed or encrypted, and then anything could be in it.
    """
    for each in expected.variations:
        if not each.fact.request and each.fact.verb != "removed" and common(frozenset({each.fact.resource}), resources):
            hidden = sum(len(str(hole.samples[-1])) for hole, _ in parts(each.pattern, Hole))
            if not isinstance(each.pattern, Bag) and hidden > max(_LONGEST_TOKEN, _shown(each.pattern)):
                yield each


def name_of(spot: Variation) -> str:
    """Gives the name by which scenario.ignore knows it."""
    change = spot.fact.change
    column = spot.path[0] if spot.path and change and change.form == "row" else None
    return f"{spot.fact.resource.name}.{column}" if column else spot.fact.resource.name


def is_generated_id(spot: Variation) -> bool:
    """Whether it is a row's key or an id that a store gave out. Those are renamed, and still compared."""
    varying = [each for each in _leaves(spot.pattern) if not isinstance(each, Same)]
    return spot.path[:1] == (KEY,) or all(isinstance(each, Hole) and _is_id(each) for each in varying)


def is_a_number(spot: Variation) -> bool:
    samples = spot.pattern.samples if isinstance(spot.pattern, Hole) and spot.path and None not in spot.path else [""]
    return all(_NUMBER.fullmatch(str(each)) for each in samples)


def may_follow_from_a_token(spot: Variation, runs: Sequence[Outcome], catalogue: Catalogues) -> bool:
    """A fraction is a measure, and a new row's default that no step has sent is the database's own, as a UUID is."""
    value, change = str(value_at(spot.fact.cells, spot.path)), spot.fact.change
    if is_a_number(spot) and "." in value:
        return False
    table = catalogue.table_of(change) if change and not change.before else None
    if not (table and any((each.name,) == spot.path and "(" in (each.default or "") for each in table.columns)):
        return True
    return any(value in words_sent(step) for run in runs for step in run.steps)


def spoil(cell: Any, path: Path, is_time: bool = False) -> tuple[Any, str] | None:
    """Gives the cell with another value at that path, and that value. It gives None if no text stands there."""
    if not isinstance(old := value_at(plain(cell), path), str):
        return None
    if is_time:
        new = _a_day_later(old)
    else:
        new = str(abs(int(Decimal(old))) * 1000 + 20_000) if _NUMBER.fullmatch(old) else old.translate(_SCRAMBLED)
    text = msgspec.json.Encoder(decimal_format="number").encode(cell).decode().replace(old, new, 1)
    return (msgspec.json.Decoder(float_hook=Decimal).decode(text), new) if new in text and new != old else None


def carries_on_from(spoilt: str, cell: Any, path: Path) -> bool:
    """Whether the value at that path was made from the spoilt one."""
    if (value := value_at(cell, path)) == spoilt:
        return False
    if not _NUMBER.fullmatch(spoilt) and spoilt in str(cell):  # It has moved to another place in the value.
        return True
    are_numbers = _NUMBER.fullmatch(spoilt) and _NUMBER.fullmatch(str(value))
    return bool(are_numbers and abs(Decimal(value)) > Decimal(spoilt) / 2)


def is_stepped_from(spoilt: str, cell: Any, path: Path, later_than: float) -> bool:
    """Whether the time at that path is another one than the spoilt time, and yet as late."""
    times = [as_time(str(each), later_than) or 0 for each in (value_at(cell, path), spoilt)]
    return times[0] > later_than and times[0] != times[1]


def _a_day_later(text: str) -> str:
    if re.fullmatch(ISO_TIME, text):
        return str(datetime.date.fromisoformat(text[:10]) + datetime.timedelta(seconds=SPOILT_BY_S)) + text[10:]
    per_second = round(float(text) / (as_time(text, time.time()) or 1))
    return str(Decimal(text) + SPOILT_BY_S * per_second)


def _is_opaque(variation: Variation) -> bool:
    """An id is only renamed, and a text that mostly stays the same shows what it holds. A time is compared roughly."""
    pattern = variation.pattern
    holes = [str(each.samples[-1]) for each in _leaves(pattern) if isinstance(each, Hole) and not _is_id(each)]
    is_mostly_hidden = sum(map(len, holes)) > _shown(pattern)
    return isinstance(pattern, Bag | MovingTime) or any(map(_NUMBER.fullmatch, holes)) or is_mostly_hidden


def _leaves(pattern: Pattern) -> list[Pattern]:
    return list(pattern.leaves()) if isinstance(pattern, Text) else [pattern]


def _shown(pattern: Pattern) -> int:
    return sum(len(each.value) for each in _leaves(pattern) if isinstance(each, Same))


def _is_a_member(variation: Variation) -> bool:
    """A member of a set takes no other's place, so one that is lost shows in their number."""
    return None in variation.path and not isinstance(variation.pattern, Bag)


def _is_id(hole: Hole) -> bool:
    return any(is_moved_id(number) for sample in hole.samples for number in re.findall(r"\d+", str(sample)))
