"""Decides which differences in the service's memory are harm.

Memory is full of things that an overlap rightly changes, such as counts of hits and misses and the most requests in
flight. So a variable is compared only where the steps show how it can have gone wrong.
"""

import functools
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from loadgen.commands.explore.oracle.expectation import Mismatch
from loadgen.commands.explore.oracle.facts import Fact, plain
from loadgen.commands.explore.oracle.leaks import misdirected
from loadgen.commands.explore.outcome import Outcome, Step
from loadgen.commands.explore.schedules import Actor
from loadgen.stores.access import Resource, Resources
from loadgen.stores.memory.meaning import ADD, SET, overlap


def spoilt(
    mismatch: Mismatch, raced: Outcome, serial: Sequence[Outcome], looked_at: Collection[str], with_doubts: bool
) -> Resources:
    """Gives the variables that end otherwise than in that order, and were written in one of these ways:

    - over a write of the other request that came after the request had read it;
    - with a value that does not follow from the one that it held, if any request looks at it;
    - added to more often than serially, by a request that wrote over the other's;
    - with data of the other request's, which had taken the place of its own.

    If no request looks at a variable of the last two kinds, it may be a metric, so it counts only `with_doubts`.
    """
    if not (mismatch.in_memory and raced.in_memory):
        return frozenset()
    pooled = _in_pools(raced, serial)
    stale = [two for two in overwrites(raced) if two[1] not in pooled]
    over, additions = [write for _, write in stale], _additions(raced)
    is_doubled = all(len(additions) > len(_additions(run)) for run in serial)
    doubtful = additions if is_doubled and not all(_was_retried(*two, raced) for two in stale) else []
    if misled := {(read.actor, read.request) for read in leaked_reads(raced)}:
        doubtful += [
            step for step in misdirected(raced, serial) if step.in_memory and (step.actor, step.request) in misled
        ]
    read = {step for step in raced.in_memory if any(overlap(step.touch.path, each) for each in looked_at)}
    replacements = (
        step
        for step in read.intersection(_replacements(raced))
        if step not in pooled and not _is_renumbered(step, raced, mismatch.expected.runs[0])
    )
    steps = [*over, *replacements, *(doubtful if with_doubts else read.intersection(doubtful))]
    filled = caches([raced, *serial])
    return frozenset(
        fact.resource
        for fact in mismatch.in_memory
        if any(overlap(_place(fact), step.touch.place) for step in steps)
        and not (fact.resource.name in filled and _is_absent(fact, raced))
    )


def left_by_refused(
    without: Mismatch, raced: Outcome, serial: Sequence[Outcome], looked_at: Collection[str]
) -> Resources:
    """Gives the variables that some request reads, and that a refused one has changed as an accepted one does.

    The overlap was compared with an order `without` the refused request.
    """
    kept = without.expected.runs[0].operations
    usual = {step.touch.shape for run in serial for step in run.in_memory}
    theirs = (step.touch for step in raced.in_memory if step.actor not in kept and step.touch.shape in usual)
    writes = [each for each in theirs if each.may_write and any(overlap(each.path, path) for path in looked_at)]
    differing = (fact for fact in without.in_memory if any(overlap(_place(fact), each.place) for each in writes))
    return frozenset(fact.resource for fact in differing if fact.resource.name not in caches([raced, *serial]))


def disordered(raced: Outcome, serial: Sequence[Outcome], looked_at: Collection[str]) -> Resources:
    """Gives the lists that have one order whichever request goes first, as a sorted one has, and now have another.

    That counts where a request's only write to it followed a stale read. Two writes each may rightly alternate.
    """
    found = set[Resource]()
    for _, write in overwrites(raced):
        own = [
            step for step in raced.in_memory if step.actor == write.actor and step.access.writes & write.access.writes
        ]
        ours, *usual = (
            next((each.after for each in run.variables if each.key == (write.touch.place,)), None)
            for run in (raced, *serial)
        )
        is_turned = all(each == usual[0] and each != ours and plain(each) == plain(ours) for each in usual)
        if len(usual) > 1 and is_turned and own == [write] and write.touch.path in looked_at:
            found |= write.access.writes
    return frozenset(found)


@functools.lru_cache(maxsize=8)
def overtaken_reads(outcome: Outcome) -> dict[Step, Step]:
    """Gives each read with the first write of another request that then changed what it had read."""
    found: dict[Step, Step] = {}
    for read, write in _in_order(outcome.in_memory):
        if read not in found and (read.touch.decides or read.touch.begins_to_add) and _overtakes(write, read):
            found[read] = write
    return found


@functools.lru_cache(maxsize=8)
def overwrites(outcome: Outcome) -> list[tuple[Step, Step]]:
    """Gives each overtaken read with each write of its own request that then went to the same place.

    An addition rests on no read if the request has added there before, as when it counts itself out again.
    """
    order, found = {step: at for at, step in enumerate(outcome.in_memory)}, []
    for read, other in overtaken_reads(outcome).items():
        own = [
            step
            for step in outcome.in_memory
            if step.actor == read.actor and step.touch.may_write and overlap(step.touch.place, read.touch.place)
        ]
        later = [step for step in own if order[step] > order[read]]
        if read.touch.begins_to_add:
            later = later[:1]
        else:
            further_additions = [step for step in own if step.touch.verb == ADD][1:]
            later = [step for step in later if step not in further_additions]
        found += [(read, step) for step in later if order[step] > order[other]]
    return found


@functools.lru_cache(maxsize=8)
def leaked_reads(outcome: Outcome) -> list[Step]:
    """Gives the reads with which a request came back for what it had put there, and got the other's."""
    latest: dict[Step, Step] = {}
    found = []
    for write, step in _in_order(outcome.in_memory):
        if not (write.touch.may_write and step.touch.shares_place_with(write.touch)):
            continue
        last, is_own = latest.get(write), (step.actor, step.request) == (write.actor, write.request)
        if step.touch.may_write and not step.touch.looks:
            latest[write] = step
        elif is_own and step.touch.looks and last and _overtakes(last, write) and last.touch.meets(write.touch):
            found.append(step)
    return [step for step in found if step not in outcome.taken_up]


def acted_on_a_stale_read(outcome: Outcome, actor: Actor, request: int, serial: Sequence[Outcome]) -> bool:
    """To fill a cache, or to store what is there already, is no act."""
    filled, overtaken, taken_up = caches([outcome, *serial]), overtaken_reads(outcome), outcome.taken_up
    return any(
        (write.actor, write.request) == (actor, request)
        and write.touch.path not in filled
        and write not in taken_up
        and not (write.touch.verb == SET and read.seen.wire.rows == 0 and _values(write) == _values(overtaken[read]))
        for read, write in overwrites(outcome)
    )


def reads_the_others_writes(runs: Iterable[Outcome], actor: Actor) -> bool:
    steps = {(step.actor == actor, step.touch.shape, step.touch.place): step for run in runs for step in run.in_memory}
    reads = [step.touch for (is_own, *_), step in steps.items() if is_own and step.touch.looks]
    writes = [step.touch for (is_own, *_), step in steps.items() if not is_own and step.touch.may_write]
    return any(read.shares_place_with(write) for read, write in itertools.product(reads, writes))


def caches(runs: Iterable[Outcome]) -> set[str]:
    """Gives the variables in which a request found nothing, and which it filled after it had only read from a store."""
    found = set()
    for run in runs:
        for miss, fill in _in_order(run.in_memory):
            is_own = (miss.actor, miss.request) == (fill.actor, fill.request)
            if (
                is_own
                and miss.seen.wire.rows == 0
                and fill.touch.verb == SET
                and miss.touch.shares_place_with(fill.touch)
            ):
                since, until = miss.seen.wire.arrived, fill.seen.wire.arrived
                asked = [step for step in run.steps_of(miss.actor) if since < step.seen.wire.arrived < until]
                if any(step.access.reads for step in asked) and not any(step.meaning.may_write for step in asked):
                    found.add(fill.touch.path)
    return found


def _in_order(steps: Sequence[Step]) -> Iterator[tuple[Step, Step]]:
    """Yields each two steps on one variable, the earlier first."""
    by_variable: dict[str, list[Step]] = {}
    for step in steps:
        by_variable.setdefault(step.touch.variable, []).append(step)
    for own in by_variable.values():
        yield from itertools.combinations(own, 2)


def _overtakes(write: Step, step: Step) -> bool:
    """Each process has a memory of its own."""
    is_theirs = write.actor != step.actor and write.seen.wire.backend == step.seen.wire.backend
    return is_theirs and write.touch.may_write and write.touch.shares_place_with(step.touch)


def _replacements(outcome: Outcome) -> Iterator[Step]:
    """Yields the writes that are no additions, unless one follows from a value that was up to date, as a peak does.

    That too is yielded if each request has changed what the other had read, which is a write skew.
    """
    steps = outcome.in_memory
    for at, write in enumerate(steps):
        if write.touch.may_write and write.touch.verb != ADD:
            reads = [step for step in steps[:at] if step.touch.decides and step.touch.shares_place_with(write.touch)]
            is_update = any(read.actor == write.actor and read.seen.wire.rows for read in reads)
            theirs = [steps.index(read) for read in reads if read.actor != write.actor]
            stale = (two for two in overtaken_reads(outcome).items() if two[0].actor == write.actor)
            missed = (other for read, other in stale if read.touch.decides and read not in reads)
            is_skew = theirs and any(theirs[0] < steps.index(each) < at for each in missed)
            if is_skew or not is_update:
                yield write


def _was_retried(read: Step, write: Step, outcome: Outcome) -> bool:
    """Whether the request made that read again before it wrote, as a loop around a compare-and-swap does."""
    steps = outcome.in_memory
    between = steps[steps.index(overtaken_reads(outcome)[read]) : steps.index(write)]
    wanted = read.actor, read.touch.shape, read.touch.place
    return any((step.actor, step.touch.shape, step.touch.place) == wanted for step in between)


def _is_renumbered(write: Step, raced: Outcome, order: Outcome) -> bool:
    """Whether it writes what it does in that order, but for the ids that its request drew from a counter."""
    if any(_overtakes(step, write) for step in raced.in_memory):
        return False
    renamed = set(zip(_drawn(raced, write.actor), _drawn(order, write.actor), strict=False))
    for usual in (step for step in order.in_memory if (step.actor, step.point) == (write.actor, write.point)):
        ours, theirs = (re.findall(r"\w+", f"{step.touch.place} {_values(step)}") for step in (write, usual))
        differing = {two for two in itertools.zip_longest(ours, theirs) if two[0] != two[1]}
        if differing and differing <= renamed:
            return True
    return False


def _drawn(run: Outcome, actor: Actor) -> Iterator[str | None]:
    """Yields each number that the actor read straight after adding to it, where nothing but that line changes it."""
    for place in dict.fromkeys(step.touch.place for step in _additions(run) if step.actor == actor):
        steps = [step for step in run.in_memory if step.touch.place == place]
        if len({step.touch.shape for step in steps if step.touch.may_write}) == 1:
            for add, read in itertools.pairwise(steps):
                if add.actor == read.actor == actor and add.touch.may_write and read.touch.looks:
                    yield from _values(read)


def _additions(outcome: Outcome) -> list[Step]:
    return [step for step in outcome.in_memory if step.touch.verb == ADD]


def _in_pools(raced: Outcome, serial: Sequence[Outcome]) -> set[Step]:
    """Gives the steps on a collection to which a request gives back what it took, and those on its members.

    Such a pool rightly grows when requests overlap. To replace the pool itself can still lose one.
    """
    pools = {step.touch.variable for run in (raced, *serial) for step in run.in_memory if step.touch.gives_back}
    return {
        step
        for step, pool in itertools.product(raced.in_memory, pools)
        if overlap(step.touch.variable, pool) and (step.touch.verb != SET or len(step.touch.variable) > len(pool))
    }


def _is_absent(fact: Fact, raced: Outcome) -> bool:
    """Whether the overlap leaves nothing at that fact's place."""
    assert fact.change is not None
    own = next((each for each in raced.variables if each.key == fact.change.key), None)
    row = own.after if own else fact.change.before
    return row is None or row.get("value", "built") is None


def _place(fact: Fact) -> str:
    assert fact.change is not None
    return str(fact.change.key[0])


def _values(step: Step) -> list[str | None]:
    return step.seen.wire.values
