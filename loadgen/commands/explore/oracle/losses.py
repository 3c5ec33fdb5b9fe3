"""Finds what one request stores, and the other throws away unseen."""

import collections
from collections.abc import Iterator, Sequence

from loadgen.commands.explore.conflicts import Catalogues
from loadgen.commands.explore.oracle.expectation import Expectation, Mismatch
from loadgen.commands.explore.oracle.facts import Request, plain
from loadgen.commands.explore.oracle.memory import overtaken_reads
from loadgen.commands.explore.oracle.patterns import is_telling, leaves_of, words_of
from loadgen.commands.explore.oracle.stale_reads import stale_reads
from loadgen.commands.explore.outcome import Outcome, Step, committed, filled, is_moved_id
from loadgen.commands.explore.schedules import Actor
from loadgen.stores.access import Resource, Resources, common, total
from loadgen.stores.kinds import KINDS
from loadgen.stores.tokens import as_time


def taken_unseen(raced: Outcome, mismatch: Mismatch, catalogue: Catalogues) -> Resource | None:
    """Gives the resource from which a request takes what the other has just added, though it answers without that.

    The stores end as in that order, in which its answer has the item. Nobody will ever be given it.
    """
    odd, serial = {fact.request: fact.resource.name for fact in mismatch.extra}, mismatch.expected.runs[0]
    for read, write in () if raced.collided else stale_reads(raced, catalogue):
        marks_more = write.meaning.is_lone_update and (write.seen.wire.rows or 0) > (read.seen.wire.rows or 0)
        if (name := odd.get((write.actor, write.request))) and (write.meaning.removes or marks_more):
            for resource in sorted(common(read.access.reads, write.access.writes)):
                if _handed_out(raced, read, write, resource, name) < _handed_out(serial, read, write, resource, name):
                    return resource
    return None


def with_cursors(raced: Outcome, orders: Sequence[Expectation], catalogue: Catalogues) -> set[Actor]:
    """Gives who has an odd answer, has read something too soon, and has then written to what it looks at.

    That write may mark as seen what the answer lacks. To send the request once more shows whether it does.
    """
    mismatches = [order.compare(raced) for order in orders]
    if not all(each or each.in_memory for each in mismatches) or len({actor.task for actor in raced.operations}) < 2:
        return set()
    odd, found = {fact.request for each in mismatches for fact in each.extra}, set()
    stale = {*(read for read, _ in stale_reads(raced, catalogue)), *overtaken_reads(raced)} if odd - {None} else ()
    for read in (read for read in stale if (read.actor, read.request) in odd):
        own = [step for step in raced.all_steps if step.actor == read.actor]
        looked_at = total(step.access for step in own if step.seen.wire.values or not step.access.writes).reads
        if common(total(step.access for step in own[own.index(read) :]).writes, looked_at):
            found.add(read.actor)
    return found


def passed_over(raced: Outcome, serial: Sequence[Outcome], name: str) -> bool:
    """Whether the requests of that name, with one sent afterwards, hand out fewer items than in any serial order."""
    senders = [actor for actor, own in raced.operations.items() if any(each.name == name for each in own)]
    if sorted(actor.is_onlooker for actor in senders) != [False, True]:
        return False
    return len(_items_told(raced, senders)) < min(len(_items_told(run, senders)) for run in serial)


def given_to_neither(raced: Outcome, serial: Sequence[Outcome]) -> bool:
    """Whether one task against itself hands nobody a stored item that serially goes to whoever comes first."""
    actors = [actor for actor in raced.operations if not actor.is_onlooker]
    if len(actors) != 2 or actors[0].task != actors[1].task:
        return False
    told = [[_items_told(run, [actor]) for actor in actors] for run in serial]
    to_one = set.intersection(*(one ^ other for one, other in told))
    to_either = set.intersection(*(set().union(*own) for own in zip(*told, strict=True)))
    writes = [step.seen.wire for run in serial for step in run.steps if step.access.writes]
    lost = (to_one & to_either) - words_of([each.text for each in writes]) - _items_told(raced, actors)
    # A request that shows what it has stored shows a record or the latest few, and hands nothing out.
    return bool(lost) and words_of(plain([each.parameters for each in writes])).isdisjoint(set.union(*told[0]))


def doubtful_entries(raced: Outcome, orders: Sequence[Expectation]) -> Resources:
    """Gives the caches that lack an entry which was not seen to be a copy, and so may have been the only one.

    What a request then finds in its place tells which it was.
    """
    mismatches = [order.compare(raced) for order in orders]
    if not all(any(fact.change for fact in each.extra + each.missing) for each in mismatches):
        return frozenset()
    caches = frozenset().union(*map(filled, [raced, *(order.runs[-1] for order in orders)]))
    return frozenset(
        resource
        for each in mismatches
        for resource in caches & {fact.resource for fact in each.missing if fact.verb != "removed"}
        if not all(_stores_a_copy(steps, resource) for steps in _requests(each.expected.runs[-1]))
    )


def _items_told(run: Outcome, actors: Sequence[Actor]) -> set[str]:
    """Gives the ids and the texts that they read and hand out. A count or a time may be the same twice by chance."""
    read = words_of([plain(step.seen.wire.values) for step in run.all_steps if step.actor in actors])
    told = words_of([plain(each.body) for actor in actors for each in run.operations.get(actor, ())])
    return {word for word in read & told if is_moved_id(word) or (is_telling(word) and not as_time(word, run.started))}


def _handed_out(run: Outcome, read: Step, taking: Step, resource: Resource, name: str) -> int:
    """Counts the words that the other adds there or this read finds, and that requests of that name take and tell."""
    theirs = (step for step in committed(run.steps) if step.actor != taking.actor and resource in step.access.writes)
    added = (step.seen.wire for step in theirs if not (step.meaning.removes or step.meaning.is_lone_update))
    words = words_of([plain([wire.text, *wire.parameters]) for wire in added])
    words |= words_of([plain(step.seen.wire.values) for step in run.steps_of(read.actor) if step.point == read.point])
    if taking.meaning.removes:
        words -= words_of([plain(each.after) for each in run.changes if each.resource == resource])
    told = [plain(each.body) for own in run.operations.values() for each in own if each.name == name]
    return sum(len(words & words_of(text)) for _, text in leaves_of(told))


def _requests(run: Outcome) -> Iterator[list[Step]]:
    steps: dict[Request, list[Step]] = collections.defaultdict(list)
    for step in run.steps:
        steps[step.actor, step.request].append(step)
    return iter(steps.values())


def _stores_a_copy(steps: list[Step], cache: Resource) -> bool:
    """Whether the request at most fills the entry, or writes to it what it also writes to another store."""
    writes = [step for step in committed(steps) if step.access.writes and not step.meaning.removes]
    own = [step for step in writes if cache in step.access.writes]
    if not own or (len(own) == 1 and cache in filled(Outcome(steps=steps))):
        return True
    elsewhere = [step.seen.wire for step in writes if not KINDS[step.seen.wire.store].is_cache]
    kept = words_of(plain([[*wire.parameters, *wire.values] for wire in elsewhere]))
    return bool(kept & words_of(plain([step.seen.wire.parameters[1:] for step in own])))
