"""Which schedules of a pair are worth trying, which first, and which would only repeat one that has been run."""

import collections
import dataclasses
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence

from loadgen.commands.explore.conflicts import Catalogues, ends_that_may_be_shared
from loadgen.commands.explore.oracle.picks import words_sent
from loadgen.commands.explore.outcome import Outcome, Step, committed
from loadgen.commands.explore.schedules import ActorPair, Point, Schedule
from loadgen.stores.access import Access, Resources, common, total
from loadgen.stores.kinds import KINDS
from loadgen.stores.tokens import as_time
from loadgen.stores.wire import WireStep

# Of a statement in a loop, the first few and the last are held.
MOST_REPEATS = 3


class Other:
    """All that B has been seen to do. `unnamed` is what the pair changes though no step names it.

    `elsewhere` is what B did in other runs, whose generated keys say nothing of the rows in this one.
    """

    def __init__(
        self,
        steps: Iterable[Step],
        catalogue: Catalogues,
        unnamed: Resources = frozenset(),
        elsewhere: Iterable[Step] = (),
    ) -> None:
        distinct = {(step.seen.wire.text, *step.seen.wire.parameters): step for step in steps if step.access.touched}
        self._steps, self._catalogue, self._unnamed = list(distinct.values()), catalogue, unnamed
        self._roughly = total([Access(writes=unnamed), *(step.access for step in elsewhere)])
        self.access = total([self._roughly, *(step.access for step in self._steps)])

    def meets(self, steps: Sequence[Step]) -> list[bool]:
        """For each of A's steps. A COMMIT does if anything that its transaction wrote or locked did."""
        found: list[bool] = []
        pending: set[int] = set()
        meeting, has_met = set(self._catalogue.meeting(steps, self._steps)), False
        sent_to = {each.seen.wire.store for each in self._steps if each.meaning.effects}
        for step in steps:
            wire, changes = step.seen.wire, not step.only_reads
            meets = bool(step in meeting or step.access.conflicts(self._roughly) or (changes and self._unnamed))
            # After steps that meet, it matters whose message is the last, whichever path or channel each goes to.
            meets = meets or (has_met and wire.store in sent_to and bool(step.meaning.effects))
            found.append(meets or (step.ends and wire.connection in pending))
            has_met |= found[-1]
            if step.ends:
                pending.discard(wire.connection)
            elif meets and changes and step.in_transaction:
                pending.add(wire.connection)
        return found


def candidates(
    pair: ActorPair, first: Outcome, other: Other, shared_stores: Collection[str] = ()
) -> Iterator[tuple[bool, Schedule]]:
    """Each with whether it is a likely one. In `first` A ran before anyone else.

    On a connection that they share, the two take a step each in turn. Any hold there sets how far A is ahead.
    """
    for index in range(len(first.operations[pair.a])):
        steps = first.steps_with_effect(pair.a, index)
        ends = ends_that_may_be_shared(steps, first.steps_of(pair.b))
        conflicts = [meets or step in ends for step, meets in zip(steps, other.meets(steps), strict=True)]
        if not any(conflicts):
            continue
        if index:
            yield False, Schedule(pair, index)
        # Held after the last of them, A would be as good as finished.
        del steps[_after_the_last(conflicts) :]
        last = {step.meaning.shape: step for step in steps}
        repeats = collections.Counter[str]()
        for position, step in enumerate(steps):
            # B runs the same before and after a step that it has no conflict with.
            matters = conflicts[position] or (position and conflicts[position - 1])
            if not (matters or step.seen.wire.store in shared_stores) or step.meaning.is_queued:
                continue
            repeats[kind := step.meaning.shape] += 1
            if repeats[kind] <= MOST_REPEATS or last[kind] is step:
                likely = conflicts[position] and _acts_on_a_read(steps[:position], step, other.access)
                yield likely, Schedule(pair, index, step.point)


def holds_before_a_time(pair: ActorPair, first: Outcome, other: Other, timed: Resources) -> Iterator[Schedule]:
    """The clock and the ids are shared too. If both write to one of `timed`, A is also held after its last conflict.

    It then waits for that step's answer, or it would have read its clock already. So it does after a write that
    conflicts, if its next step brings a time.
    """
    for index in range(len(first.operations[pair.a])) if common(other.access.writes, timed) else ():
        steps = first.steps_with_effect(pair.a, index)
        conflicts = other.meets(steps)
        for at, (before, step) in enumerate(itertools.pairwise(steps)):
            if not conflicts[at] or step.meaning.is_queued or step.point.nth >= MOST_REPEATS:
                continue
            if any(conflicts[at + 1 :]):
                is_dated = bool(before.access.writes) and _brings_a_time(step, first)
            else:
                is_dated = any(common(each.access.writes, timed) for each in steps[at + 1 :])
            if is_dated:
                yield Schedule(pair, index, step.point, sooner=before.point)


def _brings_a_time(step: Step, run: Outcome) -> bool:
    return any(as_time(word, run.started) for word in words_sent(step))


def second_holds(schedule: Schedule, raced: Outcome, catalogue: Catalogues) -> Iterator[Schedule]:
    """Yields those in which B, having read past what A has yet to commit, writes only after A has ended.

    To hold B alone at that write does the same, unless B then has a lock that A needs in order to begin.
    """
    if (held := raced.held) is None or not held.in_transaction or schedule.second:
        return
    at = raced.steps.index(held)
    uncommitted = [step for step in raced.steps[:at] if _continues(step, held) and step.access.writes]
    rest = [step for step in raced.steps[at:] if step.actor == held.actor and step.access.touched]
    theirs = [step for step in raced.steps[:at] if step.actor != held.actor and not step.waited]
    reading_past, meeting_rest = (set(catalogue.meeting(theirs, ours)) for ours in (uncommitted, rest))
    has_read_past = False
    for step in theirs:
        if step.only_reads:
            has_read_past |= step in reading_past
        elif has_read_past and not step.meaning.is_queued and step in meeting_rest:
            yield dataclasses.replace(schedule, second=(step.request, step.point))
            return


def with_a_third(schedule: Schedule, raced: Outcome, catalogue: Catalogues) -> Iterator[Schedule]:
    """If B is refused and yet changes what A has written, such as A's lock, a third may get in where B did not."""
    if (held := raced.held) is None or schedule.crowd or schedule.pair.a.task != schedule.pair.b.task:
        return
    if any(len(own) > 1 for own in raced.operations.values()) or raced.answers(schedule.pair.b)[0][2] != "refused":
        return
    ours = [step for step in raced.steps[: raced.steps.index(held)] if step.actor == held.actor and step.access.writes]
    shapes = {step.meaning.shape for step in ours}  # What both do alike, such as to count requests, undoes nothing.
    theirs = (step for step in committed(raced.meanwhile) if step.access.writes and step.meaning.shape not in shapes)
    if any(catalogue.meeting(ours, theirs)):
        yield dataclasses.replace(schedule, crowd=3)


def blocked_behind_hold(raced: Outcome) -> bool:
    """Whether B had to wait only because it sent a step down the connection on which A's was held."""
    if (held := raced.held) is None:
        return False
    ours, others = held.seen.wire, (step.seen.wire for step in raced.steps if step.actor != held.actor)
    return any(
        (each.store, each.connection) == (ours.store, ours.connection) and ours.arrived < each.arrived < ours.started
        for each in others
    )


def step_before_on_another_connection(raced: Outcome) -> Point | None:
    """If A gets no answer to this one, it stops just short of its held step, and is not in B's way."""
    held = raced.held
    assert held is not None
    steps = raced.steps_of(held.actor, held.request)
    before = next((step for step in reversed(steps[: steps.index(held)]) if step.access.touched), None)
    return before.point if before and before.seen.wire.connection != held.seen.wire.connection else None


def repeated_by(schedule: Schedule, raced: Outcome, catalogue: Catalogues) -> set[Schedule]:
    """The schedules that would give the stores what `raced` gave them, but for the order of steps that cannot meet."""
    pair, index, held = schedule.pair, schedule.request or 0, raced.held
    steps = raced.steps_with_effect(pair.a, index)
    at = next((position for position, step in enumerate(steps) if step.point == schedule.hold), None)
    if held is None or at is None or raced.failures or any(step.later for step in steps):
        return set()
    meanwhile = [step for step in raced.steps[: raced.steps.index(held)] if step.actor == pair.b]
    same: set[Point] = set()
    if meanwhile and meanwhile == raced.steps_of(pair.b) and not any(step.waited for step in meanwhile):
        same = {*_before_with_no_conflict(steps, at, Other(meanwhile, catalogue, raced.unexplained))}
        changing = Other((step for step in meanwhile if not step.only_reads), catalogue)
        # What A has not committed B cannot read. After an error, it may matter which of A's steps gets it.
        if not (raced.unexplained or any(changing.meets(steps[at:])) or any(e.seen.wire.error for e in raced.steps)):
            same |= {*_later_in_the_transaction(steps, at, changing)}
    elif at and _continues(steps[at - 1], steps[at]) and (blocked := _waiting_for_a_lock(meanwhile)):
        same = {*_later_in_the_transaction(steps, at, Other(meanwhile[:-1], catalogue, raced.unexplained))}
        # A lock can be given up early, by an unlock or by going back to a savepoint.
        same &= {step.point for step in steps if step.seen.wire.started < (blocked.finished or 0)}
    return {Schedule(pair, index, point) for point in same}


def _after_the_last(conflicts: Sequence[bool]) -> int:
    return len(conflicts) - conflicts[::-1].index(True)


def _before_with_no_conflict(steps: Sequence[Step], at: int, other: Other) -> Iterator[Point]:
    """B ran to its end. It would do the same if A were held sooner, at a step that means nothing to B.

    Not across the first step of a transaction, which may take a snapshot whatever it reads.
    """
    conflicts = other.meets(steps)
    for position in reversed(range(at)):
        before, step = steps[position - 1] if position else None, steps[position]
        if conflicts[position] or (step.in_transaction and not (before and _continues(before, step))):
            return
        yield step.point


def _later_in_the_transaction(steps: Sequence[Step], at: int, other: Other) -> Iterator[Point]:
    """Up to the first step that meets `other`. B would get just as far if A were held at one of these."""
    conflicts = other.meets(steps)
    for position, (passed, step) in enumerate(itertools.pairwise(steps[at:]), at):
        if conflicts[position] or passed.access.named_lock or not _continues(passed, step):
            return
        yield step.point


def _waiting_for_a_lock(steps: Sequence[Step]) -> WireStep | None:
    return steps[-1].seen.wire if steps and steps[-1].waited and _has_row_locks(steps[-1]) else None


def _continues(before: Step, step: Step) -> bool:
    """Whether the two are of one transaction. The store may have ended the first unasked, as in a procedure."""
    same = _has_row_locks(before) and before.seen.wire.connection == step.seen.wire.connection
    return same and before.in_transaction and step.in_transaction and not (before.ends or step.meaning.begins)


def _has_row_locks(step: Step) -> bool:
    return KINDS[step.seen.wire.store].has_row_locks


def _acts_on_a_read(before: Sequence[Step], step: Step, other: Access) -> bool:
    read = total(each.access for each in before).reads
    changes = not (step.only_reads or step.meaning.is_control)
    return changes and bool(common(read, other.writes))


def waited_inside(raced: Outcome, b_first: Outcome, catalogue: Catalogues) -> bool:
    """Whether B stood still while A was held, though no store can have told it of A, and their steps do conflict."""
    if (held := raced.held) is None or not raced.stood_still or blocked_behind_hold(raced):
        return False
    before = raced.steps[: raced.steps.index(held)]
    ours, theirs = ([step for step in before if (step.actor == held.actor) == is_ours] for is_ours in (True, False))
    usual = [step for step in b_first.steps if step.actor != held.actor]
    could_know = any(step.waited for step in theirs) or any(catalogue.meeting(ours, theirs))
    return not could_know and any(catalogue.meeting([*ours, held], usual))
