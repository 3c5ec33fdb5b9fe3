"""Finds the messages and the newest rows that an overlap leaves at odds with the last write.

Their order means nothing unless the last writer wins, which shows in that the two serial orders store other things.
"""

import collections
import re
from collections.abc import Sequence

from loadgen.commands.explore.oracle.expectation import Expectation, Mismatch
from loadgen.commands.explore.oracle.facts import KEY, Fact, plain
from loadgen.commands.explore.oracle.patterns import words_of
from loadgen.commands.explore.outcome import Outcome, committed, filled
from loadgen.commands.explore.schedules import Actor
from loadgen.stores.access import Resource, Resources, total


def sent_too_late(mismatch: Mismatch, orders: Sequence[Expectation]) -> Resources:
    """Gives those whose last message is not that of the last write, so that a listener is left with an old value.

    That is so where the last writer wins, or where the messages differ only in a number that rises the same in
    every serial order.
    """
    if not (late := mismatch.reordered | mismatch.overtaken):
        return frozenset()
    between = _between(orders)
    if _won_by_the_last(orders) or _is_won_elsewhere(between):
        return late
    ours, usual = (
        {fact.resource: words_of(fact.cells) for fact in facts if fact.verb == "sent"}
        for facts in (mismatch.facts, mismatch.expected.facts[0])
    )
    in_one_order = mismatch.reordered - between.reordered - {fact.resource for fact in between.extra}
    return frozenset(each for each in in_one_order if all(re.search(r"\d", word) for word in ours[each] ^ usual[each]))


def announced(raced: Outcome, orders: Sequence[Expectation]) -> Resources:
    """Gives the tables to which one request adds last, where the other sends the last message about such a row."""
    sent = [step for step in committed(raced.steps) if step.meaning.effects and not step.actor.is_onlooker]
    if not (sent and (rows := _added_rows(orders[0]))):
        return frozenset()
    said, sender = words_of(plain(sent[-1].meaning.effects)), sent[-1].actor
    return frozenset(table for table, own in rows.items() if said & own and _last_writer(raced, table) != sender)


def is_contradicted(mismatch: Mismatch) -> bool:
    """Whether a request afterwards no longer shows what the last message says, as it does in that order."""
    lost = _shown_afterwards(mismatch.missing) - _shown_afterwards(mismatch.extra)
    return bool(lost & _only_in_the_last_message(mismatch))


def histories(orders: Sequence[Expectation]) -> Resources:
    """Gives the tables that gain several rows, of which only some have a value in which the last writer wins."""
    if not (rows := _added_rows(orders[0])):
        return frozenset()
    between, values = _between(orders), set[str]()
    for fact in (fact for fact in _won_by_the_last(orders) if fact.resource not in rows):
        values |= words_of([fact.cells.get(name) for name in between.columns(fact.resource) - {KEY}])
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
    sent = [words_of(fact.cells) for fact in mismatch.facts if fact.verb == "sent"]
    return sent[-1] - set.intersection(*sent) if sent else set()


def _between(orders: Sequence[Expectation]) -> Mismatch:
    return orders[0].compare(orders[:2][-1].runs[-1])


def _won_by_the_last(orders: Sequence[Expectation]) -> list[Fact]:
    """Gives what either order alone stores in place of something else. A row is replaced so only if one is deleted.

    Rows that are only added may differ too, as in their running numbers, but none takes another's place.
    """
    runs = [order.runs[-1] for order in orders[:2]]
    replaced = total(step.access for run in runs for step in committed(run.steps) if step.meaning.removes).writes
    replaced |= {fact.resource for order in orders[:2] for fact in order.facts[-1] if fact.may_be_half_an_update}
    between, caches = _between(orders), frozenset().union(*map(filled, runs))
    return [
        fact
        for fact in (*between.extra, *(fact for fact in between.missing if fact.resource not in caches))
        if fact.change and (fact.verb == "changed" or fact.change.form == "key" or fact.resource in replaced)
    ]


def _last_writer(run: Outcome, table: Resource) -> Actor | None:
    """A row gets its id when it is added, and not when it is committed."""
    kept = set(committed(run.steps))
    writes = (step for step in reversed(run.steps) if step in kept and table in step.access.writes)
    return next((step.actor for step in writes if not step.actor.is_onlooker), None)
