"""Tests whether a value that varies by itself depends on the old one, and so could hide a lost update."""

import dataclasses

from loadgen.commands.explore.oracle.blind_spots import (
    SPOILT_BY_S,
    blind_spots,
    carries_on_from,
    is_stepped_from,
    name_of,
    spoil,
)
from loadgen.commands.explore.oracle.expectation import Variation
from loadgen.commands.explore.oracle.patterns import Hole, MovingTime
from loadgen.commands.explore.oracle.stale_reads import stale_reads
from loadgen.commands.explore.outcome import Outcome, committed
from loadgen.commands.explore.play.player import Player
from loadgen.commands.explore.schedules import Schedule
from loadgen.commands.explore.search.controls import Controls
from loadgen.stores.access import Resources, common
from loadgen.stores.snapshots import CannotRestore

# Of a long value, the tap keeps only the start. A token's length differs by less than this from one to the next.
_COMPARED_START, _LENGTH_SLACK = 64, 8
_MAY_HIDE = (
    "{pair} both read it and then wrote it, and {why}, so a lost update there cannot be seen. Add a check on it, or "
    "scenario.ignore({name!r})"
)


def overwritten(raced: Outcome, player: Player) -> Resources:
    """Gives what a request read and then wrote, while the other wrote it in between."""
    found, kept = stale_reads(raced, player.parts.stores.catalogue), set(committed(raced.steps))
    return frozenset().union(
        *(common(read.access.reads, write.access.writes) for read, write in found if write in kept)
    )


async def unjudged_values(controls: Controls, resources: Resources, player: Player) -> dict[str, str]:
    """Gives the reason for each value among those resources that the comparison is blind to."""
    pair, reasons, tested = controls.orders[0].pair, {}, set()
    for each in common(resources, frozenset(player.observer.hidden)):
        reasons[each.name] = _MAY_HIDE.format(pair=pair, why="the idle service changes it too", name=each.name)
    for order in controls.orders:
        for spot in blind_spots(controls.expectation(order), resources, player.parts.stores.catalogue):
            name = name_of(spot)
            if (name, spot.path) not in tested and (found := await _depends(controls, order, spot, player)) is not None:
                tested.add((name, spot.path))
                if found:
                    why = "it differs between equal runs and may depend on its old value"
                    reasons[name] = _MAY_HIDE.format(pair=pair, why=why, name=name)
    return reasons


async def _depends(controls: Controls, order: Schedule, spot: Variation, player: Player) -> bool | None:
    """Gives None if the first actor of this order leaves no such value to spoil."""
    if not spot.path or None in spot.path:
        return True
    stores, column, path = player.parts.stores, str(spot.path[0]), spot.path[1:]
    is_time = isinstance(spot.pattern, MovingTime)
    spoilt: list[str | None] = []
    assert spot.fact.change is not None
    table = stores.catalogue.table_of(spot.fact.change)

    async def spoil_it() -> None:
        for change in await stores.changes():
            if change.resource == spot.fact.resource and change.after and change.after.get(column) is not None:
                if change.before and change.before.get(column) == change.after[column]:
                    continue
                cell, text = spoil(change.after[column], path, is_time) or (None, None)
                spoilt.append(text)
                if text:
                    await stores.overwrite(dataclasses.replace(change, after=change.after | {column: cell}))

    try:
        run = await controls.play(order, between=spoil_it, is_trial=True)
    except CannotRestore:
        return not is_time
    if not spoilt:
        return None
    cells = [fact.cells.get(column) for fact in player.observer.facts(run) if fact.resource == spot.fact.resource]
    if isinstance(spot.pattern, MovingTime):
        # A time is compared, so only a small step from the old one can be lost unseen.
        later_than = run.started + spot.pattern.ahead_s + SPOILT_BY_S / 2
        return any(is_stepped_from(text, cell, path, later_than) for text in spoilt if text for cell in cells)
    is_carried = any(carries_on_from(text, cell, path) for text in spoilt if text for cell in cells)
    if None in spoilt or is_carried:
        return True
    texts = [text for text in spoilt if text]
    # What a service asks for by itself it has a use for, and what grows with the second request builds on the first.
    answers = (step.seen.wire for step in run.steps_of(order.pair.b) if step.only_reads and step.seen.wire.rows)
    narrow = (wire.values for wire in answers if not table or len(wire.values) < len(table.columns) * (wire.rows or 0))
    is_asked_for = not path and any(
        str(value).startswith(text[:_COMPARED_START])
        for values in narrow
        for value in values
        for text in texts
        if not text.isdecimal()
    )
    samples = spot.pattern.samples if isinstance(spot.pattern, Hole) else ()
    has_grown = bool(samples) and all(len(str(each)) > len(text) + _LENGTH_SLACK for each in samples for text in texts)
    return is_asked_for or has_grown or run.outline != controls.first(order.pair).outline
