"""Finds the stored times that an overlap leaves in another order than the serial order does.

Nearly every overlap does that to some "updated at", and it is harmless unless the service compares the two times.
So it is no race in itself, but a reason to see how the requests that read them fare afterwards.
"""

import collections
import itertools
from collections.abc import Sequence

from loadgen.commands.explore.oracle.expectation import Expectation, Fitted, Mismatch
from loadgen.commands.explore.oracle.facts import KEY
from loadgen.commands.explore.oracle.patterns import MovingTime, Path, filling
from loadgen.commands.explore.outcome import Outcome, Step
from loadgen.stores.access import Resource, Resources, total
from loadgen.stores.tokens import as_time

# Each time is compared with each other, so of a bulk write only this many of the first and the last are.
_MOST_AT_EACH_END = 50

_Place = tuple[Resource, str, Path, int]
"""A time: its fact's resource and pattern, its path in that pattern, and its rank among those that share all three."""


def turned_times(raced: Outcome, orders: Sequence[Expectation]) -> set[Resources]:
    """Gives the one or two resources of each two such times. It goes by the order that the overlap is most like."""
    found = []
    for order in (order for order in orders if with_times(order)):
        mismatch = order.compare(raced)
        found.append((len(mismatch), {frozenset(place[0] for place in two) for two in _turned(raced, mismatch)}))
    return min(found, key=lambda each: (each[0], len(each[1])))[1] if found else set()


def set_too_late(raced: Outcome, orders: Sequence[Expectation]) -> tuple[str, str] | None:
    """Names a time, and an earlier one that serially keeps it from being set. The service does compare those two.

    It is the earlier time itself that does so if nothing but times has changed beside it.
    """
    for order, other in itertools.permutations(orders, 2):
        if mismatch := order.compare(raced):
            continue
        clocks = {_cell(place) for place in _times(order.fitted[0], order.runs[0])}
        stored = (fact for facts in other.facts for fact in facts if fact.change)
        cells = {(fact.resource, name) for fact in stored for name in fact.cells if name != KEY}
        for late, stop in (map(_cell, two) for two, sign in _turned(raced, mismatch).items() if sign > 0):
            if late not in cells and stop in cells and all(each in clocks for each in cells if each[0] == stop[0]):
                return f"{late[0].name}.{late[1]}", f"{stop[0].name}.{stop[1]}"
    return None


def with_times(order: Expectation) -> Resources:
    """Gives the resources in which that order stores a time."""
    return frozenset(place[0] for place in _times(order.fitted[0], order.runs[0]))


def may_compare(steps: Sequence[Step]) -> Resources:
    """Gives what these steps read out, or look at in a write that has a comparison."""
    looking = (step for step in steps if not step.access.writes or step.seen.wire.values or step.meaning.may_compare)
    return total(step.access for step in looking).reads


def _turned(raced: Outcome, mismatch: Mismatch) -> dict[tuple[_Place, _Place], int]:
    """Gives those of the overlap's relations that no run of the order that it was compared with has."""
    order = mismatch.expected
    ours, *usual = map(_relations, [mismatch.fitted, *order.fitted], [raced, *order.runs])
    return {two: sign for two, sign in ours.items() if {each.get(two) for each in usual} in _others(sign)}


def _cell(place: _Place) -> tuple[Resource, object]:
    return place[0], place[2][0]


def _others(sign: int) -> list[set[int]]:
    return [{each} for each in (-1, 0, 1) if each != sign]


def _relations(fitted: Fitted, run: Outcome) -> dict[tuple[_Place, _Place], int]:
    """Gives for each two times -1 if the first is the earlier, 1 if it is the later, and 0 if they are equal."""
    times = list(_times(fitted, run).items())
    del times[_MOST_AT_EACH_END:-_MOST_AT_EACH_END]
    return {(one, other): (a > b) - (a < b) for (one, a), (other, b) in itertools.permutations(times, 2)}


def _times(fitted: Fitted, run: Outcome) -> dict[_Place, float]:
    """A key's expiry is left out, since only the clock is compared with it."""
    alike = collections.defaultdict(list)
    for fact, pattern in fitted:
        for path, text in filling(pattern, MovingTime, fact.cells, run.span) if fact.change else ():
            is_expiry = fact.change and fact.change.form == "key" and path == ("expires",)
            if (time := as_time(text, run.started)) is not None and not is_expiry:
                alike[fact.resource, repr((fact.group, pattern)), path].append(time)
    return {(*place, rank): time for place, own in alike.items() for rank, time in enumerate(sorted(own))}
