"""Watches what a service does with no request to serve, and keeps that from spoiling a run."""

import collections
import functools
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec

from loadgen.commands.explore.oracle.patterns import Span
from loadgen.commands.explore.outcome import Outcome
from loadgen.stores.access import total
from loadgen.tap.attribution import POLLS_APART_S, Seen, likeness

if TYPE_CHECKING:
    from loadgen.commands.explore.play.player import Player

P = ParamSpec("P")

# Long enough to see a poller that wakes once a second, and for a clock of whole seconds to move between two runs.
IDLE_S = 1.1
_MOST_MIGRATIONS = 30
_MOST_TRIES = 4


async def watch_idling(player: "Player", seconds: float) -> list[Seen]:
    """Gives the steps that the service sends at least once a second. The observer learns what those change."""
    stores, background = player.parts.stores, player.parts.turns.background
    layouts, started = stores.layouts, time.time()
    await player.watch(seconds)
    steps, slow = list(player.parts.turns.unowned), []
    if steps and seconds < IDLE_S:  # A glance may catch only a part of a loop's round, or only its first.
        return await watch_idling(player, IDLE_S)
    if once := _sent_once(steps):
        again = set(map(likeness, await player.watch(IDLE_S)))
        slow = [step for step in once if likeness(step) not in again]
    changes = await stores.changes()
    if stores.layouts != layouts:
        await stores.mark()
        await wait_for_migrations(player, IDLE_S)
        layouts, started, slow = stores.layouts, time.time(), []
        await player.watch(seconds)
        steps, changes = list(player.parts.turns.unowned), await stores.changes()
    steps = [step for step in steps if step not in slow]
    background.add_slow(slow)
    background.add_usual(steps)
    theirs, ours = (total(stores.catalogue.access(step.wire) for step in each).writes for each in (slow, steps))
    changes = [each for each in changes if each.resource not in theirs - ours]
    player.observer.learn_idle(changes, Span(started, time.time()))
    return steps


async def wait_for_migrations(player: "Player", seconds: float) -> bool:
    """Whether the idle service alters its tables within that time. What it then leaves becomes the start."""
    stores, start = player.parts.stores, player.parts.stores.start
    for _ in range(_MOST_MIGRATIONS):
        layouts = stores.layouts
        await player.watch(seconds)
        await stores.changes()
        if stores.layouts == layouts:
            break
        await stores.mark()
        seconds = IDLE_S
    return stores.start is not start


def undisturbed(
    run: Callable[Concatenate["Player", P], Awaitable[Outcome]],
) -> Callable[Concatenate["Player", P], Coroutine[Any, Any, Outcome]]:
    """Makes a run again if the background changed what it touches. A cold start or a failure is not had again."""

    @functools.wraps(run)
    async def repeated(player: "Player", /, *given: P.args, **named: P.kwargs) -> Outcome:
        background = player.parts.turns.background
        background.is_cold, locked_out = bool(named.get("restart")), dict[str, str]()
        try:
            for _ in range(_MOST_TRIES):
                began = time.monotonic()
                outcome = background.leave_out(await run(player, *given, **named))
                if step := background.locked_out_step(outcome):
                    if outcome.failures:
                        locked_out.setdefault(step.actor.task, outcome.failures[0].message)
                    continue
                background.failed |= locked_out
                is_crowd = outcome.collided and any(actor.seat > 0 for actor in outcome.operations)
                is_final = background.is_cold or is_crowd or outcome.failures or outcome.never_rested
                if is_final or not background.has_disturbed(outcome, began):
                    break
        finally:
            background.is_cold = False
        return outcome

    return repeated


def _sent_once(steps: Sequence[Seen]) -> list[Seen]:
    """Gives the service's own steps of the kinds that came in only one round, so that their period is not known."""
    times = collections.defaultdict(list)
    own = [step for step in steps if step.meaning.touches_data and not (step.by_worker or step.meaning.waits_for_work)]
    for step in own:
        times[likeness(step)].append(step.wire.started)
    return [step for step in own if max(seen := times[likeness(step)]) - min(seen) < POLLS_APART_S]
