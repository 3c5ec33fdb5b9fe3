"""Tells when a request is stuck, and when the work that it set off has ended, without waiting longer than it must."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping

from loadgen.commands.explore.outcome import Outcome, Step
from loadgen.commands.explore.play.actor_state import ActorState
from loadgen.commands.explore.play.late_work import LONGEST_TIMER_S
from loadgen.commands.explore.play.parts import Parts
from loadgen.commands.explore.play.spending import Use

LOOK_EVERY_S = 0.003
_SHORTEST_SILENCE_S = 0.03
# A thread that always computes would keep the service from ever being still.
_RESTLESS_S = 2.0
_RESTLESS_AT_END_S = 0.05
_LONGEST_SETTLING_S = 5.0
# A worker's steps of bookkeeping follow one another within this, unless it computes in between.
_BOOKS_CLOSED_S = 0.005
SPARE_REPEATS = 2


class Waiting:
    """With `lingering`, each request is followed by a wait for late work, whether or not any is expected."""

    def __init__(self, parts: Parts, outcome: Outcome, lingering: bool) -> None:
        self._parts, self._turns, self._outcome = parts, parts.turns, outcome
        self._lingering, self._expects_job = lingering, False

    async def _is_stuck(self, side: ActorState, repeats: Mapping[str, int] | None = None) -> bool:
        if any(step not in self._turns.kept for step in side.unanswered()):
            return await self._is_blocked(side)
        if side.steps and repeats is not None:
            name = side.steps[-1].point.label
            if side.labels[name] - repeats.get(name, 0) > side.habits.most[name] + SPARE_REPEATS:
                return True
        usual_s = usual_silence_s(side)
        if side.silent_s() < usual_s:
            return False
        if side.silent_s() < usual_s + _RESTLESS_S and not await self._parts.processes.is_all_still():
            return False
        await self._parts.tap.catch_up()
        return side.silent_s() >= usual_s

    async def _is_blocked(self, side: ActorState) -> bool:
        running = [step for step in side.unanswered() if step not in self._turns.kept]
        for step in running:
            if side.silent_s() < LOOK_EVERY_S or not await self._parts.stores.is_blocked(step.seen.wire):
                return False
            step.waited, step.awaited = True, self._parts.stores.awaited_lock(step.seen.wire)
        return bool(running)

    async def _settle(self, side: ActorState, expected: int | None = None) -> None:
        """Waits for what the request set off, a job or work after the answer, which usually has `expected` steps."""
        parts, began = self._parts, time.monotonic()
        answered, is_undisturbed = began, expected is None and not self._turns.held
        expected = side.habits.later[side.request] if expected is None else expected
        may_get_job = self._lingering and parts.processes.have_workers
        held, books, done = self._turns.held, self._turns.bookkeeping, 0
        if held and expected:
            side.stirred = began  # Its job may only now get its turn with a worker or a poller.
        while time.monotonic() - began < _LONGEST_SETTLING_S + parts.linger_s:
            if done < min(_later(side), expected):  # A long row of jobs may take its time while it gets on.
                done, began = _later(side), time.monotonic()
            await parts.tap.catch_up()
            if any(step not in self._turns.kept for step in side.unanswered()):
                if await self._is_blocked(side):
                    return
            elif self._turns.held is not held:
                return
            elif (
                self._turns.is_job_running(_LONGEST_SETTLING_S)
                or self._turns.is_job_about_to_go(side)
                or (not self._turns.kept and await self._is_a_queue_being_emptied())
            ):
                pass
            elif (silent_s := side.silent_s()) >= (wait_s := self._wait_s(side, expected)):
                looked, is_short = time.monotonic(), may_get_job or _later(side) < expected
                is_restless = silent_s > wait_s + (_RESTLESS_S if expected or may_get_job else _RESTLESS_AT_END_S)
                if is_restless and looked > books.ended + _RESTLESS_S:
                    break
                if looked > books.ended + _BOOKS_CLOSED_S and await self._is_at_rest(is_short):
                    await parts.tap.catch_up()
                    if side.silent_s() >= silent_s and books.ended < looked:
                        break
            else:
                with parts.spending.on(Use.WAITING):
                    await self._pause(wait_s - silent_s)
                continue
            with parts.spending.on(Use.WAITING):
                await self._pause()
        else:
            self._outcome.never_rested = True
        is_known = not (held and held.later) and (_later(side) or not (held or self._outcome.collided))
        if side.habits.later[side.request] and is_known:  # The rest of a held job may be put down to the other actor.
            side.habits.followed[side.way, bool(_later(side))] += 1
        if not (first := next(_late_steps(side), None)) and expected and side.silent_s() >= LONGEST_TIMER_S:
            self._turns.late_work.note_wait_in_vain(side.actor.task)
        elif first and is_undisturbed:
            self._turns.late_work.learn(side.actor.task, first.seen, first.seen.wire.arrived - answered)
        if not parts.processes.have_workers:
            parts.pollers.learn(side, self._turns.polls, parts.stores.catalogue)

    async def _is_a_queue_being_emptied(self) -> bool:
        """Whether a thread of the service has taken work and not asked for more, or is about to be given more."""
        for wait in self._turns.consumer_waits:
            if wait.finished is None and await self._parts.stores.is_blocked(wait):
                continue
            if wait.finished is None or (wait.rows and time.monotonic() - wait.finished < _LONGEST_SETTLING_S):
                return True
        return False

    async def _is_at_rest(self, is_short: bool) -> bool:
        """A job that `is_short` of its usual steps may be waiting for a store to accept its connection."""
        processes = self._parts.processes
        return await processes.is_all_still() if is_short and processes.have_workers else not processes.are_at_work()

    def _wait_s(self, side: ActorState, expected: int) -> float:
        parts = self._parts
        later = _later(side)
        is_holding = any(step.held for step in side.unanswered())
        if not self._lingering and ((expected and later == expected) or (is_holding and not expected)):
            return 0.0
        wait_s = usual_silence_s(side) if expected else 0.0
        if expected and not (later or self._turns.is_holding) and self._turns.may_be_followed(side):
            wait_s = max(wait_s, self._turns.late_work.wait_s(side.actor.task))
        reading_s = max(_SHORTEST_SILENCE_S, parts.settle_s) if side.habits.reads_late else 0.0
        lingers = self._lingering or (self._expects_job and expected and not (is_holding and later))
        polling_s = parts.pollers.wait_s(side)
        if polling_s and expected and parts.pollers.have_caught_up(side, self._turns.polls, parts.stores.catalogue):
            polling_s = polling_s if self._lingering else 0.0
        return max(wait_s, reading_s, parts.linger_s if lingers else 0.0, polling_s, self._turns.memory.late_s(side))

    async def _until(self, ready: Callable[[], bool], stuck: Callable[[], Awaitable[bool]] | None = None) -> None:
        while not ready() and not (stuck and await stuck()):
            if not ready():
                await self._pause(LOOK_EVERY_S if stuck else 0.1)

    async def _pause(self, seconds: float = LOOK_EVERY_S) -> None:
        changed = self._parts.tap.changed
        changed.clear()
        timer = asyncio.get_running_loop().call_later(seconds, changed.set)
        try:
            await changed.wait()
        finally:
            timer.cancel()


def usual_silence_s(side: ActorState) -> float:
    return 1.5 * (side.habits.gap_s or 0) + _SHORTEST_SILENCE_S


def _later(side: ActorState) -> int:
    return sum(1 for _ in _late_steps(side))


def _late_steps(side: ActorState) -> Iterator[Step]:
    """Yields the steps that its request has set off so far."""
    return (step for step in side.steps if step.later and step.access.touched)
