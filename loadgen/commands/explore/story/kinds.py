"""Names the kind of a race, from who read what and who wrote which rows. A wrong name would lead to a wrong fix."""

import collections

from loadgen.commands.explore.oracle.rules import Anomaly
from loadgen.commands.explore.outcome import Step, filled
from loadgen.commands.explore.story.evidence import RaceEvidence
from loadgen.commands.explore.story.meetings import Meeting
from loadgen.commands.explore.story.memory import kind_in_memory
from loadgen.results.races import RaceKind, Severity
from loadgen.stores.access import Resource, Resources
from loadgen.stores.kinds import KINDS

_NONE_FOUND = (["0"], ["f"], ["false"], [None])


def severity_of(anomaly: Anomaly) -> Severity:
    if anomaly.resources or any(each.kind == "check" for each in anomaly.failures):
        return "data"
    return "error" if anomaly.group in ("error", "deadlock") else "answer"


def kind_of(evidence: RaceEvidence) -> RaceKind:
    anomaly, meeting = evidence.anomaly, Meeting(evidence)
    if evidence.schedule.pair.is_one:
        return "before commit"
    if anomaly.deadlock:
        return "deadlock"
    if anomaly.failures and not anomaly.resources and meeting.saw_half():
        return "read skew"
    if anomaly.group == "error":
        return "error"
    if anomaly.waited_inside:
        return "lock in one process"
    if evidence.is_leak or evidence.foreign_ends:
        return "shared state"
    if anomaly.lasting:
        return "lost update" if anomaly.lasting == "taken unseen" else "unexpected outcome"
    if anomaly.answers.by_reading:
        # Where both write, it may as well be that one acted on a read which was whole, but old.
        is_sure = not all(any(step.access.writes for step in side) for side in meeting.sides)
        is_sure = is_sure or meeting.saw_half() or meeting.reads_back()
        return "read skew" if is_sure or not evidence.schedule.hold else "unexpected outcome"
    if kind := kind_in_memory(evidence):
        return kind
    if anomaly.resources and anomaly.resources == evidence.reordered:
        return "unexpected outcome"
    if anomaly.resources and anomaly.resources <= filled(evidence.raced):
        return "stale fill"
    if anomaly.resources or anomaly.answers.is_race:
        return _kind_of_writes(evidence, meeting)
    return "unexpected outcome"


def surplus(evidence: RaceEvidence) -> Resources:
    """Gives the wrong resources that gained more rows, keys or messages than in either serial order."""
    raced, *serial = _gains(evidence)
    return frozenset(each for each in evidence.anomaly.resources if all(raced[each] > own[each] for own in serial))


def _kind_of_writes(evidence: RaceEvidence, meeting: Meeting) -> RaceKind:
    anomaly, stale = evidence.anomaly, [step for side in meeting.stale_reads for step in side]
    raced, *serial = _gains(evidence)
    extra = surplus(evidence)
    if extra and not any(own[each] > 0 for each in extra for own in serial):
        # No serial order has even one such row, as when its parent has been deleted.
        return "check then act" if stale else "unexpected outcome"
    if extra or any(KINDS[each.store].is_outside for each in anomaly.resources):
        if any(_found_none(step, extra, evidence) for step in stale) or not (stale or anomaly.too_many_ok):
            return "duplicate" if meeting.both_went_on else "unexpected outcome"
        if meeting.both_went_on:
            return "check then act"
    # Where both went on, what else they wrote follows from that decision.
    written = meeting.decided_on | (frozenset() if meeting.both_went_on else anomaly.resources)
    overwritten = {each for each in written if meeting.may_overwrite(each) and not _is_apart(each, evidence, meeting)}
    if all(meeting.stale_reads) and not overwritten:
        return "write skew"
    if meeting.both_went_on or not anomaly.resources:
        return "check then act" if stale or anomaly.too_many_ok else "unexpected outcome"
    has_too_few = any(raced[each] < min(own[each] for own in serial) for each in overwritten)
    return "lost update" if overwritten & anomaly.resources and (stale or has_too_few) else "unexpected outcome"


def _found_none(read: Step, extra: Resources, evidence: RaceEvidence) -> bool:
    """A statement that looks before it adds a row has found none, or it would not have added one.

    A 0 or a false may as well say that a limit is not reached yet, so it counts only if A and B add the same.
    """
    wire = read.seen.wire
    if not wire.rows or read.access.writes & extra:
        return True
    between = evidence.orders[0].compare(evidence.b_then_a)
    return wire.values in _NONE_FOUND and not any(fact.resource in extra for fact in between.extra)


def _gains(evidence: RaceEvidence) -> list[collections.Counter[Resource]]:
    """Counts what was added or sent, less what was removed, in the race and in each serial order."""
    counts = []
    for facts in evidence.facts:
        counts.append(count := collections.Counter(fact.resource for fact in facts if fact.verb in ("added", "sent")))
        count.subtract(fact.resource for fact in facts if fact.verb == "removed")
    return counts


def _is_apart(resource: Resource, evidence: RaceEvidence, meeting: Meeting) -> bool:
    """Whether the state shows that each wrote its own rows: each write added one, or more changed than serially."""
    changes = [[fact.change for fact in facts if fact.resource == resource and fact.change] for facts in evidence.facts]
    raced, *serial = (sum(change.before is not None for change in own) for own in changes)
    writes = sum(resource in step.access.writes for side in meeting.writes for step in side)
    only_adds = not raced and 0 < writes <= len(changes[0]) and all(change.form == "row" for change in changes[0])
    return only_adds or raced > max(serial)
