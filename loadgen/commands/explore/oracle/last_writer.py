"""Finds the messages and the newest rows that an overlap leaves at odds with the last write.

Their order means nothing unless the last writer wins, which shows in that the two serial orders store other things.
"""

import collections
import functools
import operator
import re
from collections.abc import Container, Iterator, Sequence

from loadgen.commands.explore.oracle.expectation import Expectation, Mismatch
from loadgen.commands.explore.oracle.facts import KEY, Fact, messages, plain
from loadgen.commands.explore.oracle.patterns import leaves_of, words_of
from loadgen.commands.explore.outcome import Outcome, committed, filled, written
from loadgen.commands.explore.schedules import Actor
from loadgen.stores.access import Resource, Resources, common, total
from loadgen.stores.tokens import as_time

# Two deadlines that are about this near are taken for one.
_SAME_TIME_S = 7


def sent_too_late(mismatch: Mismatch, orders: Sequence[Expectation]) -> Resources:
    """Gives those whose last message is not that of the last write, so that a listener is left with an old value.

    That is so where the last writer wins, or where the last message tells the same whichever request goes first.
    """
    if not (late := mismatch.reordered | mismatch.overtaken):
        return frozenset()
    if _won_by_the_last(orders) or _is_won_elsewhere(_between(orders)):
        return late
    return frozenset(each for each in mismatch.reordered if _tells_an_old_state(mismatch, orders, each))


def announced(raced: Outcome, orders: Sequence[Expectation]) -> Resources:
    """Gives the tables to which one request adds last, where the other sends the last message about such a row."""
    sent = [step for step in committed(raced.steps) if step.meaning.effects and not step.actor.is_onlooker]
    if not (sent and (rows := _added_rows(orders[0]))):
        return frozenset()
    said, sender = words_of(plain(sent[-1].meaning.effects)), sent[-1].actor
    return frozenset(table for table, own in rows.items() if said & own and _last_writer(raced, table) != sender)


def is_contradicted(mismatch: Mismatch, orders: Sequence[Expectation]) -> bool:
    """Whether a request afterwards lacks what the last write or the last message says, and shows it in that order."""
    lost = _shown_afterwards(mismatch.missing) - _shown_afterwards(mismatch.extra)
    won = {fact.resource for fact in _won_by_the_last(orders)}
    stored = words_of([fact.cells for fact in mismatch.facts if fact.resource in won and fact.verb != "removed"])
    return bool(lost & (_only_in_the_last_message(mismatch) | stored & _last_written(orders, ())))


def histories(orders: Sequence[Expectation]) -> Resources:
    """Gives the tables that gain several rows, of which only some have a value in which the last writer wins."""
    if not (rows := _added_rows(orders[0])):
        return frozenset()
    values = _last_written(orders, rows)
    return frozenset(table for table, own in rows.items() if values & own)


def turned_rows(raced: Outcome, orders: Sequence[Expectation]) -> Resources:
    """Gives the histories whose newest row is not from the request that adds it in an order with the same state."""
    if not (tables := histories(orders)):
        return frozenset()
    mismatches = (order.compare(raced) for order in orders[:2])
    alike = [each.expected.runs[0] for each in mismatches if not any(f.change for f in each.extra + each.missing)]
    return frozenset(
        table for table in tables if alike and _last_writer(raced, table) not in {_last_writer(r, table) for r in alike}
    )


def _tells_an_old_state(mismatch: Mismatch, orders: Sequence[Expectation], to: Resource) -> bool:
    """Whether the last message differs from that of both orders in a number, or lacks a stored value.

    One that has another stored value in its place tells of another thing, as each of two receipts does.
    """

    def last(facts: Sequence[Fact]) -> set[str]:
        return words_of([fact.cells for fact in messages(facts) if fact.resource == to][-1:])

    one, other = (set.intersection(*map(last, order.facts)) for order in (orders[0], orders[:2][-1]))
    if one != other:
        return False
    usual, ours = last(mismatch.expected.facts[0]), last(mismatch.facts)
    stored = words_of([plain(fact.change.after) for fact in mismatch.facts if fact.change])
    lacking, odd = one - ours, ours - usual
    is_a_number = all(re.search(r"\d", word) for word in ours ^ usual)
    return is_a_number or bool(lacking & stored and not (odd and odd <= stored))


def _last_written(orders: Sequence[Expectation], except_in: Container[Resource]) -> set[str]:
    """Gives the words in which the last writer wins."""
    between, facts = _between(orders), (fact for fact in _won_by_the_last(orders) if fact.resource not in except_in)
    return words_of([fact.cells.get(name) for fact in facts for name in between.columns(fact.resource) - {KEY}])


def _added_rows(order: Expectation) -> dict[Resource, set[str]]:
    """Gives each table that gains several rows, with the words that only some of them have."""
    rows = collections.defaultdict(list)
    for fact in order.facts[-1]:
        if fact.verb == "added" and fact.change and fact.change.form == "row":
            rows[fact.resource].append(words_of(fact.cells))
    return {table: set.union(*own) - set.intersection(*own) for table, own in rows.items() if len(own) > 1}


def _is_won_elsewhere(between: Mismatch) -> bool:
    """Whether the last writer of what the messages tell of wins in an upstream, in memory, or in a reader's answer."""
    puts = total(step.access for step in between.expected.runs[-1].steps if step.meaning.idempotent_as).writes
    if puts & between.reordered and len(between.reordered) > 1:
        return True
    kept = words_of([fact.cells.get("value") for fact in between.in_memory])
    shown = _shown_afterwards(between.extra) - _shown_afterwards(between.missing)
    return bool(_only_in_the_last_message(between) & (kept | shown))


def _shown_afterwards(facts: Sequence[Fact]) -> set[str]:
    return words_of([fact.cells["body"] for fact in facts if fact.request and fact.request[0].is_onlooker])


def _only_in_the_last_message(mismatch: Mismatch) -> set[str]:
    sent = [words_of(fact.cells) for fact in messages(mismatch.facts)]
    return sent[-1] - set.intersection(*sent) if sent else set()


def _between(orders: Sequence[Expectation]) -> Mismatch:
    return orders[0].compare(orders[:2][-1].runs[-1])


def _won_by_the_last(orders: Sequence[Expectation]) -> list[Fact]:
    """Gives what either order alone stores in place of something else. A row is replaced so only if one is deleted.

    Rows that are only added may differ too, as in their running numbers, but none takes another's place. Nor does
    anything where the orders only arrange the same values otherwise, or where the second request does not write.
    """
    runs = [order.runs[-1] for order in orders[:2]]
    replaced = total(step.access for run in runs for step in committed(run.steps) if step.meaning.removes).writes
    replaced |= {fact.resource for order in orders[:2] for fact in order.facts[-1] if fact.may_be_half_an_update}
    between, caches = _between(orders), frozenset().union(*map(filled, runs))
    facts = [
        fact
        for fact in (*between.extra, *(fact for fact in between.missing if fact.resource not in caches))
        if fact.change and (fact.verb == "changed" or fact.change.form == "key" or fact.resource in replaced)
    ]
    rewritten = common(frozenset(fact.resource for fact in facts), frozenset().union(*map(_written_second, runs)))
    differing = {each for each in rewritten if _values_in(each, orders[0]) != _values_in(each, orders[:2][-1])}
    return [fact for fact in facts if fact.resource in differing]


def _written_second(run: Outcome) -> Resources:
    """Gives what the request that went second has written, and all that has changed though no step names it."""
    later = (step for step in run.steps if step.actor != run.steps[0].actor)
    return written(later) | run.unexplained


def _values_in(resource: Resource, order: Expectation) -> collections.Counter[object]:
    """Counts what that order changes there in each of its runs, by columns and with no regard to which row has it."""

    def values(facts: Sequence[Fact], run: Outcome) -> Iterator[object]:
        for fact in (fact for fact in facts if fact.resource == resource):
            for path, text in leaves_of(fact.cells):
                time = as_time(str(text), run.started)
                value = text if time is None else round((time - run.started) / _SAME_TIME_S)
                yield fact.verb, *(key for key in path if isinstance(key, str)), value

    return functools.reduce(operator.and_, map(collections.Counter, map(values, order.facts, order.runs)))


def _last_writer(run: Outcome, table: Resource) -> Actor | None:
    """A row gets its id when it is added, and not when it is committed."""
    kept = set(committed(run.steps))
    writes = (step for step in reversed(run.steps) if step in kept and table in step.access.writes)
    return next((step.actor for step in writes if not step.actor.is_onlooker), None)
