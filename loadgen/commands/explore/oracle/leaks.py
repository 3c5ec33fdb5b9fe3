"""Finds the data of one request that an overlap has handed to the other."""

import itertools
from collections.abc import Iterable, Sequence

from loadgen.commands.explore.oracle.facts import plain
from loadgen.commands.explore.oracle.patterns import leaves_of, words_of
from loadgen.commands.explore.outcome import Outcome, Step
from loadgen.commands.explore.schedules import Actor
from loadgen.stores.access import Resources, common
from loadgen.stores.wire import PARAMETER_BYTES


def misdirected(raced: Outcome, serial: Sequence[Outcome]) -> list[Step]:
    """Gives a request's usual writes that have a value which no store gave it, and serially only the other sends."""

    def steps_of(run: Outcome, actor: Actor) -> list[Step]:
        return [step for step in run.all_steps if step.actor == actor]

    found = []
    for own, other in () if raced.collided else itertools.permutations(list(raced.operations)[:2], 2):
        usual = [step for run in serial for step in steps_of(run, own)]
        foreign = set.intersection(*(set().union(*map(_sent, steps_of(run, other))) for run in serial))
        foreign = foreign.difference(_read(raced.steps_of(own)), *map(_sent, usual))
        labels = {step.point.label for step in usual if step.access.writes}
        found += [step for step in steps_of(raced, own) if step.point.label in labels and foreign & _sent(step)]
    return found


def answered_for_the_other(raced: Outcome, serial: Sequence[Outcome]) -> list[str]:
    """Names the requests whose answer has a word which no store gave them, and serially only the other is told."""

    def told(run: Outcome, actor: Actor) -> set[str]:
        return words_of([plain(each.body) for each in run.operations.get(actor, ())])

    found = []
    for own, other in () if raced.collided else itertools.permutations(list(raced.operations)[:2], 2):
        reads = [step for step in raced.steps_of(own) if step.access.reads and not step.in_memory]
        foreign = set.intersection(*(told(run, other) for run in serial))
        foreign = foreign.difference(_read(reads), *(told(run, own) for run in serial))
        if all(step.seen.wire.has_all_values for step in reads):
            found += [each.name for each in raced.operations[own] if foreign & words_of(plain(each.body))]
    return found


def in_scratch(raced: Outcome, serial: Sequence[Outcome], actor: Actor) -> set[str]:
    """Gives the stored words that the other copied to a key or a table which each request fills anew.

    What the other's caller sent does not count, nor does a row that is changed in place. That is how two users edit one
    thing, and either may then be shown the other's edit.
    """
    words, read = _refilled(raced, serial, actor), set[str]()
    for step in (step for step in raced.steps if step.actor != actor):
        wire = step.seen.wire
        is_cut = wire.cut or any(len((each or "").encode()) >= PARAMETER_BYTES for each in wire.parameters)
        words -= (words if is_cut else _sent(step)) - read
        read |= _read([step])
    return words


def is_refilled_for_the_other(raced: Outcome, serial: Sequence[Outcome], actor: Actor, told: set[str]) -> bool:
    """Whether the same task has filled such a key or table for another user, and with nothing that its caller sent.

    What is read back from there is then that user's, in whatever form it is shown, such as a sum.
    Of a key, only what the actor is `told` must not have been sent. Rows are often sent by id and shown by name.
    """
    others = [each for each in raced.operations if each != actor and not each.is_onlooker]
    if len(others) != 1 or others[0].task != actor.task:
        return False
    lasting = set[str]().union(*(_stored(run, raced.access(actor).reads) for run in serial))
    words = _refilled(raced, serial, actor) & lasting
    sent = set[str]().union(*map(_sent, raced.steps_of(others[0])))
    asked = " ".join(head.request for (who, _), head in raced.heads.items() if who == others[0]).lower()
    is_in_keys = all(each.form == "key" for each in raced.changes if words & words_of(plain(each.after)))
    return bool(words and asked) and not any(word.lower() in asked for word in (told if is_in_keys else words) & sent)


def _refilled(raced: Outcome, serial: Sequence[Outcome], actor: Actor) -> set[str]:
    """Gives the words that are left where the actor has written, and that serially it never reads."""
    written = raced.access(actor).writes
    words = _stored(raced, written) - set.intersection(*(_stored(run, written) for run in serial))
    return words - _read(step for run in serial for step in run.steps_of(actor))


def _stored(run: Outcome, resources: Resources) -> set[str]:
    """Gives each value and each member's name, both whole and as words."""
    changed = common(run.changed, resources)
    own = (each for each in run.changes if each.resource in changed and not (each.form == "row" and each.before))
    leaves = leaves_of([plain(each.after) for each in own])
    texts = {each for path, text in leaves for each in (text, *path[2:]) if isinstance(each, str)}
    return texts | words_of([*texts])


def _sent(step: Step) -> set[str]:
    wire = step.seen.wire
    if step.in_memory:
        return words_of([step.touch.place, *wire.values]) if step.touch.may_write else set()
    return words_of(plain([wire.text, *wire.parameters]))


def _read(steps: Iterable[Step]) -> set[str]:
    return words_of(plain([step.seen.wire.values for step in steps if not step.in_memory]))
