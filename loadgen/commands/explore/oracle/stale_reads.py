"""Finds the writes that a request made after the other had changed what it had read."""

import itertools
from collections.abc import Iterator, Sequence

from loadgen.commands.explore.conflicts import Catalogues
from loadgen.commands.explore.outcome import Outcome, Step, committed, without_long_loops
from loadgen.stores.access import common


def stale_reads(outcome: Outcome, catalogue: Catalogues) -> Iterator[tuple[Step, Step]]:
    """Yields each read with each write that rests on it, if another actor wrote what it read between the two.

    A read that locks what it reads is not stale, though it may have had to wait for that write.
    """
    steps, kept = without_long_loops(outcome.steps), set(committed(outcome.steps))
    for read in (step for step in steps if step.access.reads and not _is_seen_to_write(step)):
        if read.meaning.is_queued or (read.access.locks and read.in_transaction):
            continue
        writes = _writes_after(read, steps)
        before = steps[: steps.index(writes[-1])] if writes else []
        theirs = (each for each in before if each.actor != read.actor and each in kept and each.access.writes)
        if any(catalogue.can_meet(read, each) and lands_after(each, read, steps) for each in theirs):
            yield from ((read, write) for write in writes)


def stale_writes(outcome: Outcome, catalogue: Catalogues) -> Iterator[Step]:
    """Yields each write that itself reads from elsewhere, and has missed what the other had written there."""
    steps, kept = without_long_loops(outcome.steps), set(committed(outcome.steps))
    for other, write in itertools.combinations((step for step in steps if step in kept and step.access.writes), 2):
        reads_it = write.actor != other.actor and common(write.access.reads - write.access.writes, other.access.writes)
        if reads_it and catalogue.can_meet(write, other) and lands_after(other, write, steps):
            yield write


def _is_seen_to_write(step: Step) -> bool:
    """A query through a function of the user's is only presumed to, and may well be a read."""
    return bool(step.access.writes) and (
        step.meaning.may_write or step.meaning.was_turned_down or not step.seen.wire.values
    )


def _writes_after(read: Step, steps: Sequence[Step]) -> list[Step]:
    """Gives those of its request, until that reads the same again, as it does when it retries."""
    sent = read.seen.wire.text, read.seen.wire.parameters
    later = (
        each for each in steps[steps.index(read) + 1 :] if (each.actor, each.request) == (read.actor, read.request)
    )
    until = itertools.takewhile(lambda each: (each.seen.wire.text, each.seen.wire.parameters) != sent, later)
    return [each for each in until if each.access.writes and not each.ends]


def lands_after(write: Step, read: Step, steps: Sequence[Step]) -> bool:
    """A write that came before the read is hidden from it until its transaction ends."""
    rest = steps[steps.index(write) :]
    ends = (each for each in rest if each.ends and each.seen.wire.connection == write.seen.wire.connection)
    return steps.index(next(ends, write) if write.in_transaction else write) > steps.index(read)
