"""Finds the writes that a request made after the other had changed what it had read."""

from collections.abc import Iterator, Sequence

from loadgen.commands.explore.conflicts import Catalogues
from loadgen.commands.explore.outcome import Outcome, Step, committed


def stale_reads(outcome: Outcome, catalogue: Catalogues) -> Iterator[tuple[Step, Step]]:
    """Yields each read with each later write of its request, if another actor wrote what it read between the two.

    A read that locks what it reads is not stale, though it may have had to wait for that write.
    """
    steps, kept = outcome.steps, set(committed(outcome.steps))
    for at, read in enumerate(steps):
        ours = (each for each in steps[at + 1 :] if (each.actor, each.request) == (read.actor, read.request))
        if (
            read.access.reads
            and not (read.access.writes or read.meaning.is_queued or (read.access.locks and read.in_transaction))
            and (writes := [e for e in ours if e.access.writes and not e.ends])
        ):
            theirs = (each for each in steps[: steps.index(writes[-1])] if each.actor != read.actor and each in kept)
            if any(
                each.access.writes and catalogue.can_meet(read, each) and _lands_after(each, read, steps)
                for each in theirs
            ):
                yield from ((read, write) for write in writes)


def _lands_after(write: Step, read: Step, steps: Sequence[Step]) -> bool:
    """A write that came before the read is hidden from it until its transaction ends."""
    rest = steps[steps.index(write) :]
    ends = (each for each in rest if each.ends and each.seen.wire.connection == write.seen.wire.connection)
    return steps.index(next(ends, write) if write.in_transaction else write) > steps.index(read)
