"""Finds the refusals that leave a lock or a slot taken, by having the refused task try again afterwards.

That shows it wherever the lock is, even in a semaphore or in a key that expires, which no comparison of state would.
"""

from loadgen.commands.explore.oracle.answers import Verdict
from loadgen.commands.explore.oracle.expectation import Expectation
from loadgen.commands.explore.oracle.rules import Anomaly, refusals
from loadgen.commands.explore.outcome import Outcome, answer_of
from loadgen.commands.explore.play.player import Player
from loadgen.commands.explore.schedules import Actor, Schedule
from loadgen.commands.explore.search.controls import Controls
from loadgen.commands.explore.story import RaceEvidence

_SHUT_OUT = "{name} is refused with {status} and leaves something taken: sent again once all is over, it gets {again}"
_STILL_LOCKED = "{name} is refused with {status}, and its connection still holds a lock once all is over"


class Retries:
    def __init__(self, controls: Controls, player: Player) -> None:
        self._controls, self._player = controls, player
        self._tried: set[tuple[object, ...]] = set()
        self._outlasts_restores = False

    async def left_taken(self, schedule: Schedule, raced: Outcome) -> RaceEvidence | None:
        """Each way of being refused that no serial order has is tried once. What it finds has been replayed."""
        for actor, index in refusals(raced):
            way = _way(raced, actor, index)
            is_usual = any(way == _way(run, each, index) for run in self._controls.whole for each in run.operations)
            if not (is_usual or way in self._tried or actor.is_onlooker):
                self._tried.add(way)
                if found := await self._try_again(schedule, raced, actor, index):
                    return found
        return None

    async def _try_again(self, schedule: Schedule, raced: Outcome, actor: Actor, index: int) -> RaceEvidence | None:
        again, controls = actor._replace(seat=-1), self._controls
        run, is_locked = await self._play(schedule, actor, raced)
        known = [_statuses(each, actor) for each in controls.whole]
        if not is_locked and (_stop(run, again) is None or _statuses(run, again) in known):
            return None
        serial = [await self._play(order, actor, controls.first(order.pair)) for order in controls.orders]
        if (_stop(run, again), is_locked) in [(_stop(each, again), locked) for each, locked in serial]:
            return None
        replay, is_locked_again = await self._play(schedule, actor, raced)
        if self._outlasts_restores:
            self._player.restart_next()
        if (_stop(replay, again), is_locked_again) != (_stop(run, again), is_locked) or not _is_like(run, raced):
            return None
        refusal, stop = run.operations[actor][index], _stop(run, again)
        what = (_SHUT_OUT if stop else _STILL_LOCKED).format(
            name=refusal.name, status=refusal.status, again=stop and stop[0]
        )
        first, second = (Expectation([each], self._player.observer) for each, _ in serial)
        orders = (first, second) if schedule.pair == controls.orders[0].pair else (second, first)
        return RaceEvidence(schedule, Anomaly(answers=Verdict(what, True), lasting="left taken"), run, orders, (2, 2))

    async def _play(self, schedule: Schedule, actor: Actor, like: Outcome) -> tuple[Outcome, bool]:
        """Also says whether a connection is left with a named lock, which lets in a retry on that same connection."""
        run = await self._controls.play(schedule, onlookers=[actor])
        is_locked = await self._is_locked(run)
        if not _is_like(run, like) or (is_locked and not schedule.hold):  # What an earlier run took may still be taken.
            self._outlasts_restores = True
            run = await self._controls.play(schedule, onlookers=[actor], restart=True)
            is_locked = await self._is_locked(run)
        return run, is_locked

    async def _is_locked(self, run: Outcome) -> bool:
        locking = {step.seen.wire.connection: step.seen.wire for step in run.steps if step.access.named_lock}
        return any([await self._player.parts.stores.holds_named_lock(each) for each in locking.values()])


def _is_like(run: Outcome, other: Outcome) -> bool:
    """Whether the two tasks of the pair fare the same in both."""
    pair = [actor for actor in other.operations if not actor.is_onlooker]
    return all(run.answers(each) == other.answers(each) and _stop(run, each) == _stop(other, each) for each in pair)


def _way(run: Outcome, actor: Actor, index: int) -> tuple[object, ...]:
    """Gives the task, the status of that request and the steps that led to it."""
    labels = (step.point.label for step in run.steps_of(actor, index) if step.access.touched)
    return actor.task, index, *_statuses(run, actor)[index : index + 1], *labels


def _statuses(run: Outcome, actor: Actor) -> list[object]:
    return [each.status or each.error for each in run.operations.get(actor, ())]


def _stop(run: Outcome, actor: Actor) -> tuple[object, ...] | None:
    """Gives the status and the last step of the first request that is not accepted."""
    for index, each in enumerate(run.operations.get(actor, ())):
        if answer_of(each) != "ok":
            labels = [step.point.label for step in run.steps_of(actor, index) if step.access.touched]
            return each.status or each.error, *labels[-1:]
    return None
