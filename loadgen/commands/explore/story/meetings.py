"""Works out who read what before the other had written it, and whether the two wrote the same rows."""

import collections
import functools
import itertools
import unicodedata
from collections.abc import Iterable, Sequence

from loadgen.commands.explore.oracle.stale_reads import lands_after
from loadgen.commands.explore.outcome import Outcome, Step, committed, without_long_loops
from loadgen.commands.explore.story.evidence import RaceEvidence
from loadgen.stores.access import Resource, Resources, common
from loadgen.stores.kinds import KINDS


class Meeting:
    """`sides` has the steps of A and of B.

    In a collision it is only a guess whose each step was, so each side is what its actor does when it goes first.
    """

    def __init__(self, evidence: RaceEvidence) -> None:
        self._evidence, schedule = evidence, evidence.schedule
        a, b = schedule.actors[:2]
        last = schedule.request or 0
        # A's other requests overlap nothing, unless B runs between two of them.
        ours = [
            step for step in evidence.raced.steps_of(a) if step.request in range(last if schedule.hold else 0, last + 1)
        ]
        sides = ours, evidence.raced.steps_of(b)
        if schedule.together:
            first = evidence.a_then_b.steps_of(a, last)
            sides = first, first if schedule.crowd else evidence.b_then_a.steps_of(b, schedule.others)
        self.sides = [without_long_loops(side) for side in sides]
        self.writes = [_writes(side) for side in self.sides]

    @functools.cached_property
    def stale_reads(self) -> list[list[Step]]:
        """Gives the reads of each side that missed a write of the other, and after which that side itself wrote."""
        return [
            [
                read
                for at, read in enumerate(own)
                if self._looks(read)
                and any(step.access.writes or step.meaning.effects for step in own[at:] if not step.ends)
                and any(_may_see(read, write) and self._misses(read, write) for write in theirs)
            ]
            for own, theirs in zip(self.sides, reversed(self.writes), strict=True)
        ]

    @property
    def decided_on(self) -> Resources:
        """What a request read, and then acted on, though the other was changing it."""
        read = frozenset(each for side in self.stale_reads for step in side for each in step.access.reads)
        return common(read, frozenset(each for side in self.writes for step in side for each in step.access.writes))

    @property
    def both_went_on(self) -> bool:
        """Whether, in each serial order, the second request is refused or leaves out something that it did here."""
        evidence = self._evidence
        deeds = _deeds(evidence.raced)
        return evidence.anomaly.too_many_ok or all(deeds - _deeds(order.runs[-1]) for order in evidence.orders)

    def may_overwrite(self, resource: Resource) -> bool:
        """Whether both write to it, with nothing in their steps to show that they name different rows."""
        ours, theirs = (
            [step for step in side if common(step.access.writes, frozenset({resource}))] for side in self.writes
        )
        return any(_may_share_rows(one, other) for one in ours for other in theirs)

    def saw_half(self) -> bool:
        """Whether a reader, which writes in no order, saw some of what the other wrote and missed the rest."""
        evidence = self._evidence
        if evidence.schedule.together:
            return False
        for own, theirs in zip(self.sides, reversed(self.writes), strict=True):
            readers = collections.defaultdict[int | None, list[Step]](list)
            for step in filter(self._looks, own):
                readers[step.request if evidence.schedule.hold else None].append(step)
            for request, reads in readers.items():
                runs = evidence.raced, evidence.a_then_b, evidence.b_then_a
                if not any(run.access(reads[0].actor, request).writes for run in runs) and self._is_torn(reads, theirs):
                    return True
        return False

    def reads_back(self) -> bool:
        """Whether a request reads what it has itself written, and finds the other's write there."""
        return any(
            self._looks(read)
            and any(_may_see(read, write) for write in _writes(own[:at]))
            and any(_may_see(read, write) and not self._misses(read, write) for write in theirs)
            for own, theirs in zip(self.sides, reversed(self.writes), strict=True)
            for at, read in enumerate(own)
        )

    @property
    def is_guarded(self) -> bool:
        """Whether the store turned down A's write to what it had checked, so that the write has a condition already."""
        later = itertools.dropwhile(lambda step: step not in self.stale_reads[0], self.sides[0])
        writes = [step for step in later if common(step.access.writes, self.decided_on) and not step.ends]
        return bool(writes) and all(
            not step.seen.wire.error and (step.meaning.was_turned_down or not step.meaning.took_effect)
            for step in writes
        )

    def _is_torn(self, reads: Sequence[Step], writes: Sequence[Step]) -> bool:
        met = [(read, write) for read in reads for write in writes if _may_see(read, write)]
        missed = {write for read, write in met if self._misses(read, write)}
        seen = {write for read, write in met if not self._misses(read, write)}
        # One write that takes a row away between two reads of it has no halves.
        return bool(missed and seen) and (len(missed | seen) > 1 or all(read.seen.wire.rows for read, _ in met))

    def _looks(self, step: Step) -> bool:
        """Only a collision can come between the read and the write of one statement."""
        if step.ends or not step.access.reads or KINDS[step.seen.wire.store].is_outside:
            return False
        return self._evidence.schedule.together or not (step.access.writes and step.meaning.may_write)

    def _misses(self, read: Step, write: Step) -> bool:
        return self._evidence.schedule.together or lands_after(write, read, self._evidence.raced.steps)


def _writes(steps: Iterable[Step]) -> list[Step]:
    return [step for step in committed(steps) if step.access.writes]


def _deeds(outcome: Outcome) -> collections.Counter[str]:
    steps = (step for step in committed(outcome.steps) if not step.in_memory)
    return collections.Counter(step.point.label for step in steps if step.access.writes or step.meaning.effects)


def _may_see(read: Step, write: Step) -> bool:
    return bool(common(read.access.reads, write.access.writes)) and _may_share_rows(read, write)


def _may_share_rows(one: Step, other: Step) -> bool:
    ours, theirs = one.meaning.named_rows, other.meaning.named_rows
    return all(_collated(ours[column]) & _collated(theirs[column]) for column in ours.keys() & theirs.keys())


def _collated(keys: Iterable[str]) -> set[str]:
    """A collation may ignore case, accents and spaces at the end, as most of MySQL's do."""
    spelt_out = (unicodedata.normalize("NFKD", key.casefold().rstrip(" ")) for key in keys)
    return {"".join(each for each in key if not unicodedata.combining(each)) for key in spelt_out}
