"""Which schedules of a pair are worth trying, and which first."""

import collections
from collections.abc import Iterator, Sequence

from loadgen.exploring.access import Access, common, total
from loadgen.exploring.outcome import Outcome, Step
from loadgen.exploring.schedules import Pair, Schedule

# Of a statement in a loop, the first few and the last are held.
_MOST_REPEATS = 3
_MOST_REQUESTS = 30


def candidates(pair: Pair, first: Outcome, other: Access) -> Iterator[tuple[bool, Schedule]]:
    """Each with whether it is a likely one. In `first` A ran before anyone else, and `other` is all that B may do."""
    for index in range(min(len(first.operations[pair.a]), _MOST_REQUESTS)):
        steps = [step for step in first.steps_of(pair.a, index) if step.access.touched]
        conflicts = [bool(step.access.conflicts(other)) for step in steps]
        if not any(conflicts):
            continue
        if index:
            yield False, Schedule(pair, index)
        last = {step.point.label: step for step in steps}
        repeats = collections.Counter[str]()
        for position, step in enumerate(steps):
            # B runs the same before and after a step that it has no conflict with.
            if not (conflicts[position] or (position and conflicts[position - 1])) or _is_queued(step):
                continue
            repeats[step.point.label] += 1
            if repeats[step.point.label] <= _MOST_REPEATS or last[step.point.label] is step:
                yield _acts_on_a_read(steps[:position], step, other), Schedule(pair, index, step.point)


def _is_queued(step: Step) -> bool:
    """A command after MULTI does nothing until its EXEC."""
    return step.seen.wire.store == "redis" and step.seen.wire.in_transaction and not step.ends


def _acts_on_a_read(before: Sequence[Step], step: Step, other: Access) -> bool:
    read = total(each.access for each in before).reads
    return bool(step.access.writes | step.access.locks) and not step.ends and bool(common(read, other.writes))
