"""Tests whether a value that varies by itself depends on the old one, and so could hide a lost update."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

from loadgen.commands.explore.conflicts import Catalogues
from loadgen.commands.explore.oracle.blind_spots import (
    SPOILT_BY_S,
    blind_spots,
    carries_on_from,
    is_a_number,
    is_stepped_from,
    may_follow_from_a_token,
    name_of,
    sealed_values,
    spoil,
)
from loadgen.commands.explore.oracle.expectation import Expectation, Variation
from loadgen.commands.explore.oracle.patterns import Hole, MovingTime
from loadgen.commands.explore.oracle.stale_reads import stale_reads, stale_writes
from loadgen.commands.explore.outcome import Outcome, committed
from loadgen.commands.explore.play.player import Player
from loadgen.commands.explore.schedules import Actor, Schedule
from loadgen.commands.explore.search.controls import Controls
from loadgen.stores.access import Resources, common
from loadgen.stores.snapshots import CannotRestore

# Of a long value, the tap keeps only the start. A token's length differs by less than this from one to the next.
_COMPARED_START, _LENGTH_SLACK = 64, 8
_MAY_HIDE = (
    "{pair} both read it and then wrote it, and {why}, so a lost update there cannot be seen. Add a check on it, or "
    "scenario.ignore({name!r})"
)
_MADE_FROM = (
    "it may be worked out from {source}, which {pair} change under each other. Both differ between equal runs, so a "
    "wrong result cannot be seen. Add a check on it, or scenario.ignore({name!r})"
)
_SEALED = (
    "it is written after {pair} have changed what the other read, and holds a long value that is new in each run, as "
    "packed or encrypted data is. An old value in there cannot be seen. Add a check on it, or scenario.ignore({name!r})"
)
# A spoilt number tells something only if the values that could follow from it do not get near it by themselves.
_FAR_ABOVE = 10

Flow = tuple[Resources, Resources]
"""What a request read, and what it then wrote."""


def stale_flows(raced: Outcome, player: Player) -> set[Flow]:
    """Gives what a request read and what it then wrote, where the other changed the first in between."""
    found, kept = stale_reads(raced, player.parts.stores.catalogue), set(committed(raced.steps))
    flows = {(read.access.reads, write.access.writes) for read, write in found if write in kept}
    within = (step.access for step in stale_writes(raced, player.parts.stores.catalogue))
    return flows | {(each.reads - each.writes, each.writes) for each in within}


async def unjudged_values(controls: Controls, flows: set[Flow], player: Player) -> dict[str, str]:
    """Gives the reason for each value in what those flows wrote that the comparison is blind to."""
    pair, reasons, tested = controls.orders[0].pair, {}, set()
    catalogue, overwritten = player.parts.stores.catalogue, frozenset().union(*itertools.starmap(common, flows))
    copied = frozenset().union(*(written for _, written in flows)) - overwritten
    for each in common(overwritten, frozenset(player.observer.hidden)):
        reasons[each.name] = _MAY_HIDE.format(pair=pair, why="the idle service changes it too", name=each.name)
    for order in controls.orders:
        expected = controls.expectation(order)
        for spot in blind_spots(expected, overwritten, catalogue):
            name = name_of(spot)
            if (name, spot.path) not in tested and (found := await _depends(controls, order, spot, player)) is not None:
                tested.add((name, spot.path))
                if found:
                    why = "it differs between equal runs and may depend on its old value"
                    reasons[name] = _MAY_HIDE.format(pair=pair, why=why, name=name)
        for source, spot in _values_that_may_flow(expected, flows, catalogue):
            # What follows from a value that is not judged itself would only say the same again.
            is_new = reasons.keys().isdisjoint({name := name_of(spot), name_of(source)})
            if is_new and await _is_made_from(controls, order, spot, source, player):
                reasons[name] = _MADE_FROM.format(source=name_of(source), pair=pair, name=name)
        for name in map(name_of, sealed_values(expected, copied)):
            reasons.setdefault(name, _SEALED.format(pair=pair, name=name))
    return reasons


def _values_that_may_flow(
    expected: Expectation, flows: set[Flow], catalogue: Catalogues
) -> Iterable[tuple[Variation, Variation]]:
    """Gives each varying value that was read with each other one that was then written."""
    found = {}
    for flow in flows:
        read, written = (filter(_can_be_spoilt, blind_spots(expected, each, catalogue)) for each in flow)
        for source, spot in itertools.product(read, written):
            if (names := tuple((name_of(each), each.path) for each in (source, spot)))[0] != names[1]:
                found[names] = source, spot
    return found.values()


async def _is_made_from(
    controls: Controls, order: Schedule, spot: Variation, source: Variation, player: Player
) -> bool:
    """Whether a number grows out of its usual range once its source has, as a total does.

    Of other values that cannot be told, so it counts whether the second actor asks for the source, as for a key.
    """
    if is_a_number(source) and not is_a_number(spot):
        return False
    if not (is_a_number(source) or may_follow_from_a_token(spot, controls.whole, player.parts.stores.catalogue)):
        return False
    try:
        run, spoilt = await _run_spoilt(controls, order, source, player)
    except CannotRestore:
        return False
    if not is_a_number(source):
        is_written = spot.fact.resource in run.access(order.pair.b).writes
        return is_written and _is_asked_for(source, [text for text in spoilt if text], run, order.pair.b, player)
    assert isinstance(spot.pattern, Hole)
    usual = max(abs(Decimal(each)) for each in spot.pattern.samples)
    large = [text for text in spoilt if text and Decimal(text) > _FAR_ABOVE * usual]
    return any(carries_on_from(text, cell, spot.path[1:]) for text in large for cell in _cells(run, spot, player))


def _can_be_spoilt(spot: Variation) -> bool:
    return bool(spot.path) and None not in spot.path and not isinstance(spot.pattern, MovingTime)


def _is_asked_for(spot: Variation, texts: Sequence[str], run: Outcome, actor: Actor, player: Player) -> bool:
    """Whether the actor reads one of these values without the rest of its row. It then has a use for it."""
    assert spot.fact.change is not None
    table = player.parts.stores.catalogue.table_of(spot.fact.change)
    answers = (step.seen.wire for step in run.steps_of(actor) if not step.access.writes and step.seen.wire.rows)
    narrow = (wire.values for wire in answers if not table or len(wire.values) < len(table.columns) * (wire.rows or 0))
    starts = tuple(text[:_COMPARED_START] for text in texts)
    return len(spot.path) == 1 and any(str(value).startswith(starts) for values in narrow for value in values)


async def _run_spoilt(
    controls: Controls, order: Schedule, spot: Variation, player: Player
) -> tuple[Outcome, list[str | None]]:
    """Runs the order, and spoils each such value that the first actor leaves. It gives None for one that it cannot."""
    stores, column, spoilt = player.parts.stores, str(spot.path[0]), list[str | None]()

    async def spoil_it() -> None:
        for change in await stores.changes():
            if change.resource == spot.fact.resource and change.after and change.after.get(column) is not None:
                if change.before and change.before.get(column) == change.after[column]:
                    continue
                is_time = isinstance(spot.pattern, MovingTime)
                cell, text = spoil(change.after[column], spot.path[1:], is_time) or (None, None)
                spoilt.append(text)
                if text:
                    await stores.overwrite(dataclasses.replace(change, after=change.after | {column: cell}))

    return await controls.play(order, between=spoil_it, is_trial=True), spoilt


def _cells(run: Outcome, spot: Variation, player: Player) -> list[Any]:
    facts = (fact for fact in player.observer.facts(run) if fact.resource == spot.fact.resource)
    return [fact.cells.get(str(spot.path[0])) for fact in facts]


async def _depends(controls: Controls, order: Schedule, spot: Variation, player: Player) -> bool | None:
    """Gives None if the first actor of this order leaves no such value to spoil."""
    if not spot.path or None in spot.path:
        return True
    try:
        run, spoilt = await _run_spoilt(controls, order, spot, player)
    except CannotRestore:
        return not isinstance(spot.pattern, MovingTime)
    if not spoilt:
        return None
    cells, path = _cells(run, spot, player), spot.path[1:]
    if isinstance(spot.pattern, MovingTime):
        # A time is compared, so only a small step from the old one can be lost unseen.
        later_than = run.started + spot.pattern.ahead_s + SPOILT_BY_S / 2
        return any(is_stepped_from(text, cell, path, later_than) for text in spoilt if text for cell in cells)
    is_carried = any(carries_on_from(text, cell, path) for text in spoilt if text for cell in cells)
    if None in spoilt or is_carried:
        return True
    texts = [text for text in spoilt if text]
    is_asked_for = _is_asked_for(spot, [text for text in texts if not text.isdecimal()], run, order.pair.b, player)
    # What grows with the second request builds on the first.
    samples = spot.pattern.samples if isinstance(spot.pattern, Hole) else ()
    has_grown = bool(samples) and all(len(str(each)) > len(text) + _LENGTH_SLACK for each in samples for text in texts)
    return is_asked_for or has_grown or run.outline != controls.first(order.pair).outline
