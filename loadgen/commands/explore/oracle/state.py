"""Compares what two runs left in the stores, less what differs by itself."""

import collections
import contextlib
import fnmatch
import re
import weakref
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import msgspec

from loadgen.commands.explore.conflicts import Catalogues
from loadgen.commands.explore.oracle.counters import IssuedIds
from loadgen.commands.explore.outcome import Outcome
from loadgen.stores import tokens
from loadgen.stores.access import Resource, Resources
from loadgen.stores.snapshots import Change, Form

NEW, TIME, VARIES = "<new>", "<time>", "<varies>"
KEY = "key"
# These say how the request ran, which holding it changes.
_ABOUT_THE_RUN = re.compile(r"duration|elapsed|latency|took|(response|process\w*|exec\w*)_?(time|ms)|(^|_)(pid|txid)$")
# A clock that counts whole seconds can be one ahead.
_CLOCK_SLACK_S = 1.5

Part = int | Literal["whole", "times"]


@dataclass
class Cell:
    """`words` has NEW for each of `tokens`, which are generated, and TIME for each of `times`."""

    words: list[str] = field(default_factory=list)
    times: list[float] = field(default_factory=list)
    tokens: list[str] = field(default_factory=list)
    length: int | None = None

    def __str__(self) -> str:
        return "".join(self.words)


class Fact(NamedTuple):
    """One row or key that a run added, changed or removed. Of a changed one, `cells` has only what changed."""

    resource: Resource
    verb: Literal["added", "changed", "removed"]
    cells: dict[str, Cell]
    form: Form

    @property
    def text(self) -> str:
        return ", ".join(f"{name}={cell}" for name, cell in self.cells.items())


class Comparer:
    """It learns, from runs that should be alike, which parts of which columns vary by themselves."""

    def __init__(self, catalogue: Catalogues, ignored: Sequence[str] = ()) -> None:
        self._catalogue, self._ignored = catalogue, ignored
        self.tokens = tokens.Tokens()
        self.varying: dict[tuple[Resource, str], set[Part]] = collections.defaultdict(set)
        self._background: set[tuple[Resource, tuple[Any, ...] | None, str | None]] = set()
        self._facts = weakref.WeakKeyDictionary[Outcome, tuple[int, list[Fact]]]()

    def note(self, outcome: Outcome) -> None:
        self.tokens.note((repr((each.key, each.after)) for each in outcome.changes), outcome.started, outcome.finished)

    def leave_out(self, changes: Iterable[Change]) -> None:
        """These came about with no request, so the same cells, or new rows of the same tables, say nothing."""
        for change in changes:
            if change.before and change.after and change.form == "row":
                moved = [name for name, value in change.after.items() if value != change.before.get(name)]
                self._background |= {(change.resource, change.key, name) for name in moved}
            else:
                self._background.add((change.resource, None, None))

    @property
    def background(self) -> Resources:
        return frozenset(resource for resource, _, _ in self._background)

    def differing(self, one: Outcome, other: Outcome) -> Resources:
        ours, theirs = self.facts(one), self.facts(other)
        our_times, their_times = _times_by_text(ours), _times_by_text(theirs)
        differing = {
            key[0]
            for key in our_times.keys() | their_times.keys()
            if len(our_times[key]) != len(their_times[key])
            or not _same_times(our_times[key], their_times[key], one, other)
        }
        if differing:
            return frozenset(differing)
        our_links, their_links = _links(ours), _links(theirs)
        return frozenset(place[0] for link in (our_links - their_links) + (their_links - our_links) for place in link)

    def learn(self, one: Outcome, other: Outcome) -> None:
        """A row or a cell that only one of them has is not put down to chance, and neither is a true or a false."""
        ours, theirs = _cells_by_column(self.facts(one)), _cells_by_column(self.facts(other))
        for (resource, verb, column), cells in ours.items():
            others = theirs.get((resource, verb, column), [])
            if len(cells) == len(others) and not {str(cell) for cell in cells + others} & {"true", "false"}:
                self.varying[resource, column] |= _varying_parts(cells, others, one, other)

    def learn_hidden_ids(self, plain: Outcome, moved: Outcome) -> None:
        """A blob that changes with nothing but the ids has one inside, where no renaming can reach it."""
        theirs = _cells_by_column(self.facts(moved))
        for (resource, verb, column), cells in _cells_by_column(self.facts(plain)).items():
            others = theirs.get((resource, verb, column), [])
            if len(cells) == len(others) and len({len(cell.words) for cell in cells + others}) == 1:
                for index in _differing_positions(cells, others):
                    if any(tokens.looks_random(cell.words[index]) for cell in cells):
                        self.varying[resource, column].add(index)

    def facts(self, outcome: Outcome) -> list[Fact]:
        # Nothing is ever unlearnt, so an equal count means equal facts.
        learnt = sum(map(len, self.varying.values())) + len(self._background) + len(self.tokens.constants)
        if (known := self._facts.get(outcome)) is None or known[0] != learnt:
            reader = _CellReader(outcome, self._catalogue, self.tokens)
            changes = filter(None, map(reader.issued.without_counters, outcome.changes))
            found = (self._fact(change, reader) for change in changes if not self._is_left_out(change))
            self._facts[outcome] = known = learnt, [fact for fact in found if fact]
        return known[1]

    def _is_left_out(self, change: Change) -> bool:
        name = change.table if change.form == "row" else str(change.key[0])
        return self._is_ignored(name) or (change.resource, None, None) in self._background

    def _is_ignored(self, name: str) -> bool:
        return any(fnmatch.fnmatchcase(name, each) for each in self._ignored)

    def _fact(self, change: Change, reader: "_CellReader") -> Fact | None:
        resource, before, after = change.resource, change.before, change.after
        cells: dict[str, Cell] = {}
        if change.form != "row" or (before and after):
            cells[KEY] = self._masked(resource, KEY, reader.key(change))
        for column, value in (after or (before if change.form == "row" else None) or {}).items():
            if self._is_ignored(f"{change.table}.{column}") or (resource, change.key, column) in self._background:
                continue
            name = f"{column} " if column == KEY else column
            cell = self._masked(resource, name, reader.cell(change, column, value))
            if before and after:
                old = self._masked(resource, name, reader.cell(change, column, before.get(column)))
                if value == before.get(column) or reader.is_only_touched(old, cell):
                    continue
            cells[name] = cell
        if before and after:
            return Fact(resource, "changed", cells, change.form) if len(cells) > 1 else None
        return Fact(resource, "added" if after else "removed", cells, change.form)

    def _masked(self, resource: Resource, column: str, cell: Cell) -> Cell:
        parts = self.varying.get((resource, column), set())
        if str(cell) == "null":
            return cell
        if "whole" in parts or _ABOUT_THE_RUN.search(column):
            return Cell([VARIES if cell.length is None else f"{VARIES} x {cell.length}"])
        masked = [VARIES if index in parts else word for index, word in enumerate(cell.words)]
        return Cell(masked, [] if "times" in parts else cell.times, cell.tokens, cell.length)


class _CellReader:
    """Turns one run's values into cells."""

    def __init__(self, outcome: Outcome, catalogue: Catalogues, tokens: tokens.Tokens) -> None:
        self._outcome, self._catalogue, self._tokens = outcome, catalogue, tokens
        self._generated = generated_ids(outcome, catalogue)
        # A small number in a text may as well be a count, so ids are known there only once they have been moved.
        self.issued = IssuedIds(outcome, catalogue)
        self._anywhere = self.issued.anywhere | {value for _, _, value in self._generated if outcome.ids_moved}
        self._here: Collection[str] = ()

    def key(self, change: Change) -> Cell:
        table = self._catalogue.table_of(change)
        cell, self._here = Cell(), ()
        for index, value in enumerate(change.key):
            cell.words += ([", "] if index else []) + ([table.key[index].name, "="] if table else [])
            self._add_text(str(value), cell)
        return cell

    def cell(self, change: Change, column: str, value: Any) -> Cell:
        table = self._catalogue.table_of(change)
        self._here = self.issued.in_column.get((change.resource, column), ())
        parent = next((each.references for each in table.columns if each.name == column), None) if table else None
        for origin in filter(None, [parent, (change.table, column)]):
            if (*origin, str(value)) in self._generated:
                return Cell([NEW], tokens=[str(value) if self._anywhere else f"{origin} {value}"])
        if change.form == "key" and isinstance(value, list) and (change.after or {}).get("type") != "string":
            # Two pushes in either order are both there. Which came first is not held against the rest of the state.
            return self._joined("[]", sorted(map(self._value, value), key=str))
        return self._value(value)

    def is_only_touched(self, old: Cell, new: Cell) -> bool:
        """Whether only a time was set to the present, which a clock of whole seconds does in some runs and not all."""
        if old.words != new.words or old.tokens != new.tokens:
            return False
        since, until = self._outcome.started - _CLOCK_SLACK_S, self._outcome.finished + _CLOCK_SLACK_S
        return all(time in old.times or since < time < until for time in new.times)

    def _value(self, value: Any) -> Cell:
        if isinstance(value, str) and value.startswith(("{", "[")):
            with contextlib.suppress(msgspec.DecodeError, RecursionError):
                value = msgspec.json.decode(value)
        if isinstance(value, dict):
            entries = [self._joined("", [self._value(name), self._value(item)], ": ") for name, item in value.items()]
            return self._joined("{}", sorted(entries, key=str))
        if isinstance(value, list):
            return self._joined("[]", [self._value(item) for item in value])
        cell = Cell()
        self._add_text(msgspec.json.encode(value).decode() if isinstance(value, bool | None) else str(value), cell)
        return cell

    def _joined(self, brackets: str, items: Sequence[Cell], joint: str = ", ") -> Cell:
        cell = Cell(list(brackets[:1]), length=len(items))
        for index, item in enumerate(items):
            cell.words += [joint, *item.words] if index else item.words
            cell.times += item.times
            cell.tokens += item.tokens
        cell.words += brackets[1:]
        return cell

    def _add_text(self, text: str, cell: Cell) -> None:
        for word in tokens.split(text):
            if (time := tokens.as_time(word, self._outcome.started)) is not None:
                cell.words.append(TIME)
                cell.times.append(time)
            elif word in self._anywhere or word in self._here or self._tokens.is_fresh(word):
                cell.words.append(NEW)
                cell.tokens.append(word)
            else:
                cell.words.append(word)


def generated_ids(outcome: Outcome, catalogue: Catalogues) -> set[tuple[str, str, str]]:
    """The table, column and value of each number that a sequence gave to a new row."""
    return {
        (change.table, column.name, str(change.after[column.name]))
        for change in outcome.changes
        if change.after and not change.before and (table := catalogue.table_of(change))
        for column in table.columns
        if column.default == "identity" or "nextval(" in (column.default or "")
    }


def _times_by_text(facts: Iterable[Fact]) -> dict[tuple[Resource, str, str], list[list[float]]]:
    found: dict[tuple[Resource, str, str], list[list[float]]] = collections.defaultdict(list)
    for fact in facts:
        found[fact.resource, fact.verb, fact.text].append([time for cell in fact.cells.values() for time in cell.times])
    return found


def _same_times(ours: Iterable[list[float]], theirs: Iterable[list[float]], one: Outcome, other: Outcome) -> bool:
    """Each is the same moment in both runs, or as far from its run's start: a month added twice is not."""
    slack_s = (one.finished - one.started) + (other.finished - other.started) + _CLOCK_SLACK_S
    shift_s = one.started - other.started
    our_times, their_times = (collections.Counter(time for row in rows for time in row) for rows in (ours, theirs))
    left, right = sorted((our_times - their_times).elements()), sorted((their_times - our_times).elements())
    # A time that is cut to its minute stands still, and then jumps.
    return len(left) == len(right) and all(
        abs(our - their - shift_s) <= slack_s + 60 * (our % 60 == their % 60 == 0)
        for our, their in zip(left, right, strict=True)
    )


def _links(facts: Iterable[Fact]) -> collections.Counter[tuple[tuple[Resource, str, str], ...]]:
    """For each generated value that stands in several places, those places. Renaming the values changes none."""
    places = collections.defaultdict(list)
    for fact in facts:
        for column, cell in fact.cells.items():
            for token in cell.tokens:
                places[token].append((fact.resource, fact.text, column))
    return collections.Counter(tuple(sorted(found)) for found in places.values() if len(found) > 1)


def _cells_by_column(facts: Iterable[Fact]) -> dict[tuple[Resource, str, str], list[Cell]]:
    found: dict[tuple[Resource, str, str], list[Cell]] = collections.defaultdict(list)
    for fact in facts:
        for column, cell in fact.cells.items():
            found[fact.resource, fact.verb, column].append(cell)
    return found


def _varying_parts(ours: list[Cell], theirs: list[Cell], one: Outcome, other: Outcome) -> set[Part]:
    if sorted(map(str, ours)) == sorted(map(str, theirs)):
        same = _same_times((cell.times for cell in ours), (cell.times for cell in theirs), one, other)
        return set() if same else {"times"}
    if len({len(cell.words) for cell in ours + theirs}) > 1:
        return {"whole"}
    return {*_differing_positions(ours, theirs)} or {"whole"}


def _differing_positions(ours: list[Cell], theirs: list[Cell]) -> Iterator[int]:
    for index in range(len(ours[0].words)):
        if sorted(cell.words[index] for cell in ours) != sorted(cell.words[index] for cell in theirs):
            yield index
