"""Finds the requests that make up a short value, such as an order number, see that it is free, and then take it.

Two of them seldom make up the same, so an overlap that ends well says nothing of one in which they do.
"""

import re
from collections.abc import Iterator, Sequence

from loadgen.commands.explore.conflicts import Catalogues
from loadgen.commands.explore.oracle.learning import shared_start
from loadgen.commands.explore.oracle.picks import WORD, lasting, words_sent
from loadgen.commands.explore.oracle.stale_reads import lands_after
from loadgen.commands.explore.outcome import Outcome, Step, committed, filled, without_long_loops
from loadgen.commands.explore.schedules import Actor
from loadgen.stores.access import Resource, Resources, common
from loadgen.stores.tokens import SHORTEST_TOKEN

_NOTHING = frozenset({None, "0", "f", "false"})


def untested_values(
    actor: Actor, raced: Sequence[Outcome], others: Sequence[Outcome], catalogue: Catalogues
) -> Resources:
    """Gives where the actor takes such a value with nothing to stop it. It was held in each of the `raced` runs.

    The `others` are further runs of it, which show what is new in each.
    """
    found = set[Resource]()
    for run in raced:
        for look, take in _overtaken_looks(run, actor):
            made = _made_up(look, run, [*raced, *others]) & words_sent(take)
            if made and not (_is_guarded(made, take, run, catalogue) or _fills_a_cache(made, look, take, run)):
                found |= common(look.access.reads, take.access.writes)
    return frozenset(found)


def _overtaken_looks(run: Outcome, actor: Actor) -> Iterator[tuple[Step, Step]]:
    """Yields each read that found nothing with its request's write there, if another made that write in between."""
    steps, kept = without_long_loops(run.steps), set(committed(run.steps))
    takes = [step for step in steps if step in kept and step.meaning.takes_what_may_be_taken]
    for at, look in enumerate(steps):
        if look.actor != actor or not look.only_reads or not _NOTHING.issuperset(look.seen.wire.values):
            continue
        near = [step for step in takes if common(look.access.reads, step.access.writes)]
        for take in (step for step in near if step.actor == actor and step.request == look.request):
            rivals = (step for step in near if step.actor != actor and step.point.label == take.point.label)
            if steps.index(take) > at and any(
                lands_after(rival, look, steps) and steps.index(rival) < steps.index(take) for rival in rivals
            ):
                yield look, take


def _made_up(look: Step, run: Outcome, runs: Sequence[Outcome]) -> set[str]:
    """Gives the words in it that are new in most runs, unless what varies in them is as long as a token."""
    asked = {each: words for each in runs if (words := _first_asked(look, each))}
    usual = set.intersection(*asked.values()) if run in asked else set()
    samples = ["".join(sorted(words - usual)) for words in asked.values()]
    # A clock of minutes, or the user's name, gives no more than two values.
    if run not in asked or len(set(samples)) <= max(2, len(samples) // 2):
        return set()
    shared = len(shared_start(samples) + shared_start([each[::-1] for each in samples]))
    return asked[run] - usual if max(map(len, samples)) - shared < SHORTEST_TOKEN else set()


def _first_asked(look: Step, run: Outcome) -> set[str]:
    """Gives the words in the like of that read that no earlier step has had, as a lock on them would."""
    own = run.steps_of(look.actor)
    at = next((at for at, step in enumerate(own) if (step.request, step.point) == (look.request, look.point)), None)
    if at is None:
        return set()
    known = set[str]().union(*map(words_sent, own[:at]))
    known.update(word for step in own[:at] for value in step.seen.wire.values for word in WORD.findall(value or ""))
    return {word for word in lasting(words_sent(own[at]) - known, run) if WORD.fullmatch(word)}


def _fills_a_cache(words: set[str], look: Step, take: Step, run: Outcome) -> bool:
    """Whether the value is an id by which the entry's source was asked for."""
    between = (
        step for step in run.steps[run.steps.index(look) + 1 : run.steps.index(take)] if step.actor == look.actor
    )
    asked = {word for step in between for word in words_sent(step)}
    ids = {part for word in words for part in re.split(r"[_.-]", word)}
    return take.access.writes <= filled(run) and not asked.isdisjoint(words | ids)


def _is_guarded(words: set[str], take: Step, run: Outcome, catalogue: Catalogues) -> bool:
    """Whether the value is claimed first, as with SET NX, or goes into a column with a constraint."""
    own = run.steps_of(take.actor, take.request)
    claims = (step for step in own[: own.index(take)] if not (step.only_reads or step.meaning.takes_what_may_be_taken))
    if any(words & words_sent(step) for step in claims):
        return True
    for change in run.changes:
        if change.after and (table := catalogue.table_of(change)):
            cells = (change.after.get(column.name) for column in table.columns if column.in_unique or column.in_key)
            if any(words.intersection(WORD.findall(str(cell))) for cell in cells):
                return True
    return False
