"""Finds the requests that pick at random among what they have read, such as one of many free seats.

Two of them seldom pick the same, so an overlap that ends well says nothing of one in which they do.
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from loadgen.commands.explore.conflicts import Catalogues
from loadgen.commands.explore.oracle.facts import plain
from loadgen.commands.explore.oracle.memory import overwrites
from loadgen.commands.explore.oracle.patterns import words_of
from loadgen.commands.explore.oracle.stale_reads import stale_reads
from loadgen.commands.explore.outcome import Outcome, Step, committed, is_moved_id, written
from loadgen.commands.explore.schedules import Actor
from loadgen.stores.access import Resources, common
from loadgen.stores.tokens import as_time

WORD = re.compile(r"[\w$.@+-]+")


def untested_picks(
    actor: Actor, raced: Sequence[Outcome], alone: Sequence[Outcome], catalogue: Catalogues
) -> Resources:
    """Gives what the actor writes its pick to after a stale read. It was held in each of the `raced` runs.

    A pick is tested once the store has turned such a write down, as when its condition no longer holds.
    """
    untested: dict[object, Resources] = {}
    tested = set[object]()
    for run in raced:
        kept, by_read = set(committed(run.all_steps)), dict[Step, list[Step]]()
        for read, write in (*stale_reads(run, catalogue), *overwrites(run)):
            if read.actor == actor and _is_left_to_chance(read, write, raced, alone):
                by_read.setdefault(read, []).append(write)
        for read, writes in by_read.items():
            if landed := next((write for write in writes if write in kept), None):
                untested.setdefault(read.meaning.shape, landed.access.writes)
            else:
                tested.add(read.meaning.shape)
    return frozenset().union(*(resources for shape, resources in untested.items() if shape not in tested))


def _is_left_to_chance(read: Step, write: Step, raced: Sequence[Outcome], alone: Sequence[Outcome]) -> bool:
    """Whether runs from the same state change different things there, or write different ones of the values read."""
    if _differ(lasting(_replaced(run, write.access.writes), run) for run in alone):
        return True
    return not read.in_memory and _differ(lasting(_passed_on(run, read, write), run) for run in (*alone, *raced))


def _replaced(run: Outcome, resources: Resources) -> Iterator[str]:
    """Yields the key of each thing that was there and has changed, and the words that it has lost."""
    for change in (*run.changes, *run.variables):
        if change.before and common(frozenset({change.resource}), resources):
            yield from map(str, change.key)
            yield from words_of(plain(change.before)) - words_of(plain(change.after))


def _passed_on(run: Outcome, read: Step, write: Step) -> Iterator[str]:
    """Yields the values that went from the like of that read to the like of that write, unless the run made them."""
    steps = run.steps_of(read.actor, read.request)
    source, target = (next((step for step in steps if step.point == each.point), None) for each in (read, write))
    if source and target and not common(written(run.steps[: run.steps.index(source)]), source.access.reads):
        words = words_sent(target)
        yield from (value for value in source.seen.wire.values if value and value in words)


def words_sent(step: Step) -> set[str]:
    """Gives its text and its parameters, both whole and as words."""
    texts = [each or "" for each in (step.seen.wire.text, *step.seen.wire.parameters)]
    return {*texts, *(word for text in texts for word in WORD.findall(text))}


def lasting(words: Iterable[str], run: Outcome) -> set[str]:
    """Times and generated ids differ between runs with no choice being made."""
    return {word for word in words if as_time(word, run.started) is None and not is_moved_id(word)}


def _differ(choices: Iterable[set[str]]) -> bool:
    return any(one - other and other - one for one, other in itertools.combinations(choices, 2))
