"""Tells what a step touches and whether two steps can meet, by asking the catalogue of their store."""

import collections
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from loadgen.commands.explore.outcome import Step, committed
from loadgen.commands.explore.schedules import Point
from loadgen.stores.access import Access, Catalogue, StoredTable
from loadgen.stores.kinds import meaning
from loadgen.stores.snapshots import Change
from loadgen.stores.wire import WireStep

# Two loops that conflict are taken to meet, if it would take more comparisons than this to tell.
MOST_COMPARED = 10_000
# One would do, unless it is kept out by a lock in the service.
_MOST_UNRELATED_WRITERS = 2


class Catalogues:
    def __init__(self, by_store: Mapping[str, Catalogue]) -> None:
        self._by_store = by_store
        self.stamps: frozenset[str] = frozenset()
        """The shapes of the statements that only note when a user was last seen, once they are known."""
        self._write_locks = frozenset().union(*(each.write_lock for each in by_store.values()))
        self._unrelated_writers: dict[object, set[str]] = collections.defaultdict(set)

    def access(self, step: WireStep) -> Access:
        return Access() if meaning(step).is_control else self._by_store[step.store].access(step)

    def unwatched(self, steps: Iterable[Step]) -> dict[str, str]:
        wires = (step.seen.wire for step in steps if not step.meaning.is_control)
        return {name: why for wire in wires for name, why in self._by_store[wire.store].unwatched(wire).items()}

    def table_of(self, change: Change) -> StoredTable | None:
        return self._by_store[change.store].tables.get(change.table)

    def can_meet(self, one: Step, other: Step) -> bool:
        """Whether the order of the two may matter. It errs towards yes."""
        if not (shared := one.access.conflicts(other.access)) or one.meaning.is_control or other.meaning.is_control:
            return False
        if one.actor.task != other.actor.task and self._changes_nothing(one) and self._changes_nothing(other):
            return False
        return self._by_store[one.seen.wire.store].can_meet(one.seen.wire, other.seen.wire, shared)

    def meeting(self, ours: Sequence[Step], theirs: Iterable[Step]) -> Iterator[Step]:
        """Yields those of `ours` that can meet any of `theirs`, in a time that grows only with their number."""
        alike: dict[Access, list[Step]] = collections.defaultdict(list)
        for step in theirs:
            alike[step.access].append(step)
        counts = collections.Counter(step.access for step in ours)
        near = {own: [steps for other, steps in alike.items() if own.conflicts(other)] for own in counts}
        for step in ours:
            if any(
                counts[step.access] * len(steps) > MOST_COMPARED or any(self.can_meet(step, each) for each in steps)
                for steps in near[step.access]
            ):
                yield step

    def are_worth_a_pair(self, ours: Sequence[Step], theirs: Sequence[Step]) -> bool:
        """Whether two tasks' steps can meet. Where they do so only at a store's one write lock or on a connection,
        any writer has the same effect, so only the first few that are asked about count.
        """
        without_lock = [
            [replace(step, access=replace(step.access, reads=step.access.reads - self._write_locks)) for step in steps]
            if any(step.access.reads & self._write_locks for step in steps)
            else steps
            for steps in (ours, theirs)
        ]
        if any(self.meeting(*without_lock)):
            return True
        for own, other in ((ours, theirs), (theirs, ours)):
            failing = frozenset(step.point for step in own if step.access.reads & self._write_locks)
            writes = (step for step in other if step.access.locks & self._write_locks and not step.ends)
            if failing and any(step.meaning.took_effect for step in writes) and self._is_among_few(own, failing, other):
                return True
            undoing = frozenset(step.point for step in ends_that_may_be_shared(own, other) if _undoes_a_write(step))
            if undoing and self._is_among_few(own, undoing, other):
                return True
        return False

    def _is_among_few(self, own: Sequence[Step], points: frozenset[Point], other: Sequence[Step]) -> bool:
        writers = self._unrelated_writers[own[0].actor.task, points]
        if len(writers) < _MOST_UNRELATED_WRITERS:
            writers.add(other[0].actor.task)
        return other[0].actor.task in writers

    def _changes_nothing(self, step: Step) -> bool:
        """A stamp would make every two tasks a pair. It still meets itself in one task, and any other write."""
        return step.only_reads or step.meaning.shape in self.stamps


def ends_that_may_be_shared(ours: Sequence[Step], theirs: Sequence[Step]) -> list[Step]:
    """Gives the ends of our transactions on a connection where one task undoes a write, and the other keeps one.

    If requests use that connection at once, they are in one transaction, and one's end is also the other's.
    """
    undone = {_connection(step) for step in theirs if _undoes_a_write(step)}
    kept = {_connection(step) for step in theirs if step.ends and step.access.writes and step.meaning.took_effect}
    kept |= {_connection(step) for step in committed(theirs) if step.access.writes}
    ends = (step for step in ours if step.ends and step.access.writes)
    return [step for step in ends if _connection(step) in (kept if _undoes_a_write(step) else undone)]


def _undoes_a_write(step: Step) -> bool:
    return step.ends and bool(step.access.writes) and not step.meaning.took_effect


def _connection(step: Step) -> tuple[str, int]:
    wire = step.seen.wire
    return wire.store, wire.backend or wire.connection
