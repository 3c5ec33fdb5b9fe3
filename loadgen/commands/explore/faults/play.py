"""Plays one fault: holds its step, fails it, lets the service recover, and sends the request again."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass, replace
from typing import Any

from loadgen.commands.explore.faults import rules
from loadgen.commands.explore.faults.outcomes import Outcomes
from loadgen.commands.explore.faults.recovery import SILENCE_S, Recovery
from loadgen.commands.explore.faults.schedule import HANG_UP, KILL_BEFORE, has_effect
from loadgen.commands.explore.faults.trial import Trial, answer_to, operation_of, status_of
from loadgen.commands.explore.outcome import Outcome, Step, written
from loadgen.commands.explore.play.actor_state import ActorState
from loadgen.commands.explore.play.conductor import Play
from loadgen.commands.explore.play.parts import Parts
from loadgen.commands.explore.play.waiting import usual_silence_s
from loadgen.commands.explore.schedules import Schedule
from loadgen.drive.messages import AnswerHead
from loadgen.runner.commander import Performed
from loadgen.runner.session import Session
from loadgen.stores.step_faults import CUT, LATE_ANSWER

# Of the clients that have a time-out by default, most wait for 5 s.
LATE_S = 6.0
_DYING_S = 0.1


@dataclass(frozen=True)
class Setting:
    """New ids are higher by `id_shift`. What looks wrong gets `patience_s` to come right.

    There are no `outcomes` until two controls have run.
    """

    session: Session
    outcomes: Outcomes | None
    id_shift: int
    patience_s: float


class FaultPlay(Play):
    """It writes what happens into the `trial`. A request with no fault is given up after `hang_s`."""

    def __init__(self, trial: Trial, setting: Setting, parts: Parts, outcome: Outcome, hang_s: float) -> None:
        super().__init__(parts, outcome)
        self._trial, self._schedule, self._setting, self._answer_within_s = trial, trial.schedule, setting, hang_s
        self._stage, self._position = setting.session.stage, setting.session.writer.position
        self._recovery = Recovery(trial, self._stage, parts, outcome)
        self._uncounted: set[Step] = set()

    async def together(self, schedule: Schedule, between: Callable[[], Awaitable[None]] | None = None) -> None:
        trial, actor, parts = self._trial, schedule.pair.a, self._parts
        side, other = self._side(actor, actor.user), None
        if self._schedule.beside:
            other = self._side(actor._replace(twin=True), await parts.commander.copy_first_user())
        for each in filter(None, (side, other)):
            await self._in_time(self._run_on(each, self._schedule.request))
        await parts.stores.move_ids(self._setting.id_shift)
        is_first = side.request < 0 and not schedule.pair.after
        trial.before = replace(self._outcome, finished=time.time()) if is_first else await self._recovery.look()
        if side.done or side.busy:
            return
        if not schedule.hold:
            return await self._control(side)
        trial.struck = await self._reach_the_step(side)
        if trial.struck and other:
            await self._hang_up_beside(side, other)
        elif trial.struck:
            await self._fail(side, trial.struck)
            if not trial.struck.later:
                await self._let_go()
            await self._recover(side, trial.struck)

    @property
    def _outcomes(self) -> Outcomes:
        assert self._setting.outcomes is not None
        return self._setting.outcomes

    async def _control(self, side: ActorState) -> None:
        """The control of a kill has its restart once all is over. That of many faults has as many requests."""
        await self._in_time(self._run_on(side, 1))
        if self._schedule.is_a_kill:
            await self._recovery.kill(self._stage.processes if self._schedule.is_later else self._stage.processes[:1])
            await self._recovery.start_again()
            await self._recovery.until_silent(side, SILENCE_S if self._schedule.is_later else 0.0)
        await self._note_attempt(side)
        for _ in range(1 if self._schedule.twice else self._schedule.times - 1):
            await self._send_again(side)
        self._trial.keeps_a_lock = await self._recovery.keeps_a_lock(0.0)

    async def _reach_the_step(self, side: ActorState) -> Step | None:
        assert self._schedule.hold is not None
        self._turns.held = None
        self._turns.aim(side, self._schedule.hold, None)
        await self._in_time(self._run_until_held(side))
        return self._turns.held

    async def _fail(self, side: ActorState, step: Step) -> None:
        tap, wire, fault = self._parts.tap, step.seen.wire, self._schedule.fault
        assert fault is not None
        if fault in step.meaning.faults and fault is not LATE_ANSWER:
            tap.fail(wire, fault)
        elif fault.arrives:
            tap.keep_answer(wire)
        if fault.arrives:
            await self._until(lambda: wire.finished is not None)
        self._uncount([each for each in side.steps if each is step or (step.later and each.later)])
        if fault is HANG_UP:
            await self._hang_up(side)
        elif fault is LATE_ANSWER:
            self._trial.was_patient = not await self._gives_up(side, step)
        elif self._schedule.is_a_kill:
            workers = [each for each in self._stage.workers if each.name == step.seen.worker]
            await self._recovery.kill(workers or self._stage.processes[:1])
        if fault is KILL_BEFORE:
            tap.fail(wire, CUT)
        self._turns.release()
        if fault is HANG_UP:
            await self._recovery.until_silent(side)
        await self._until(lambda: not side.busy)

    async def _recover(self, side: ActorState, step: Step) -> None:
        trial = self._trial
        if step.later and not trial.was_patient:
            await self._recovery.of_later_work(side, self._outcomes, self._setting.patience_s)
        elif not trial.was_patient:
            await self._recovery.of_the_request(side, self._outcomes)
        await self._note_attempt(side)
        while trial.in_a_row < self._schedule.times and await self._fails_again(side):
            trial.in_a_row += 1
        if trial.in_a_row > 1:
            trial.remark(f"the request is sent {trial.in_a_row - 1} more times, and meets the same fault each time")
        if self._schedule.times > 1 or (not trial.was_patient and rules.wants_retry(trial.attempts[0], self._outcomes)):
            await self._retry(side)
        if not (trial.was_patient or self._outcomes.keeps_a_lock):
            trial.keeps_a_lock = await self._recovery.keeps_a_lock(self._setting.patience_s)

    async def _fails_again(self, first: ActorState) -> bool:
        side = self._anew(first)
        if step := await self._reach_the_step(side):
            await self._fail(side, step)
            await self._in_time(self._until(lambda: not side.unanswered()))
        await self._end_task(side)
        self._turns.release()
        return bool(step) and not self._recovery.crashed

    async def _hang_up(self, side: ActorState) -> None:
        await self._end_task(side)
        await self._recovery.until_silent(side)

    async def _hang_up_beside(self, side: ActorState, other: ActorState) -> None:
        """If the other is answered while the step is held, the two share nothing."""
        self._send_next(other)
        if await self._run_until_stuck(other):
            await self._let_go()
            return
        if self._schedule.fault:
            await self._hang_up(side)
        await self._let_go()
        self._trial.attempts.append(attempt := await self._with_answer(other))
        self._trial.bystander = operation_of(attempt)
        self._trial.remark(f"the other caller gets {status_of(self._trial.bystander)}")

    async def _gives_up(self, side: ActorState, step: Step) -> bool:
        count, was_busy = len(side.steps), side.busy

        def has_gone_on() -> bool:
            return step.seen.wire.id in self._parts.tap.abandoned or len(side.steps) > count or side.busy != was_busy

        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._until(has_gone_on), min(LATE_S, self._stage.scenario.timeout / 2))
        return has_gone_on()

    async def _retry(self, side: ActorState) -> None:
        """A caller tries again until it is answered as usual. Between two tries, what has a time limit runs out."""
        trial, outcomes, pause_s = self._trial, self._outcomes, 0.0
        deadline = time.monotonic() + self._setting.patience_s
        is_lacking = outcomes.has_effects and bool(outcomes.wrong(trial.attempts[0], outcomes.once))
        while True:
            if (operation := operation_of(trial.attempts[-1])) and operation.error not in (None, "5xx"):
                await asyncio.sleep(_DYING_S)  # A process closes its connections before its end is known.
            await self._recovery.start_again()
            last = await self._send_again(side)
            is_turned_away, is_usual = is_lacking and answer_to(last) != "ok", outcomes.is_answered_as_usual(last)
            hangs = not ((operation := operation_of(last)) and (operation.status or operation.error))
            if hangs or (is_usual and not is_turned_away):
                return
            # A refusal gets a second try, since a lock may be its cause. Waiting mends nothing that only a store holds.
            is_final = is_usual or (outcomes.explains_refusal(last, trial.attempts[0]) and not outcomes.around.queues)
            if pause_s and (is_final or time.monotonic() > deadline):
                return
            if not pause_s:
                own = written(trial.attempts[0].steps[len(trial.before.steps) :])
                passing = own if is_turned_away else outcomes.leases(last.changed) | outcomes.short_lived(last)
                await self._recovery.let_time_pass(passing)
            await asyncio.sleep(max(0.0, min(pause_s, deadline - time.monotonic())))
            pause_s = 2 * pause_s + 0.25

    def _anew(self, first: ActorState) -> ActorState:
        """Gives a side that sends the first one's last request again."""
        side = self._side(first.actor, self._users[first])
        side.request = first.request - 1
        return side

    def _perform(self, side: ActorState, between: Callable[[], Awaitable[None]]) -> Coroutine[Any, Any, Performed]:
        if self._trial.attempts:
            return self._parts.commander.send_again(self._users[side], side.actor.task)
        return super()._perform(side, between)

    async def _send_again(self, first: ActorState) -> Outcome:
        self._trial.remark("the request is sent again")
        self._send_next(side := self._anew(first))
        await self._in_time(self._until_answered(side))
        return await self._note_attempt(side)

    async def _until_answered(self, side: ActorState) -> None:
        if not await self._run_until_stuck(side):
            if self._trial.struck:  # It may be waiting for a lock that the failed attempt has left.
                await self._recovery.let_time_pass(self._outcomes.leases(self._trial.attempts[0].changed))
            await self._until(lambda: not side.busy)
            await self._settle(side)

    def _wait_s(self, side: ActorState, expected: int) -> float:
        """The controls show how much work follows the request. None follows a write that did not happen."""
        if (outcomes := self._setting.outcomes) is None or side.request != self._schedule.request:
            return super()._wait_s(side, expected)
        is_done = any(has_effect(step) and step not in self._turns.kept for step in side.steps)
        if not is_done and any(has_effect(step) and not step.later for step in outcomes.steps):
            return 0.0 if self._turns.is_holding else min(super()._wait_s(side, expected), usual_silence_s(side))
        return super()._wait_s(side, sum(step.later and bool(step.access.touched) for step in outcomes.steps))

    async def _in_time(self, waiting: Awaitable[object]) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(waiting, self._answer_within_s if self._setting.outcomes else None)

    async def _end_task(self, side: ActorState) -> Performed | None:
        (task := self._tasks[side]).cancel()
        await asyncio.wait([task])
        return None if task.cancelled() else task.result()

    async def _note_attempt(self, side: ActorState) -> Outcome:
        self._trial.attempts.append(attempt := await self._with_answer(side))
        operation = operation_of(attempt)
        at = self._stage.workspace.epoch + operation.finished if operation and operation.status else None
        if at or self._schedule.fault is not HANG_UP or self._trial.attempts[1:]:
            self._trial.remark(f"the caller gets {status_of(operation)}", at or side.stirred)
        self._uncount(side.steps)
        return attempt

    def _uncount(self, steps: Sequence[Step]) -> None:
        for step in {step for step in steps if step.seen.wire.finished} - self._uncounted:
            self._uncounted.add(step)
            self._parts.stores.uncount(step.seen.wire)

    async def _with_answer(self, side: ActorState) -> Outcome:
        """Ends the task, and gives the state with the answer to its last request."""
        performed, writer, actor = await self._end_task(side), self._setting.session.writer, self._schedule.pair.a
        own = [each for each in writer.since(self._position) if each.user == self._users[side]]
        self._position = writer.position
        self._trial.is_keyed |= any("idempotency" in name.lower() for name in (performed.asked if performed else ()))
        return replace(
            await self._recovery.look(),
            variables=await self._parts.stores.variables(),
            operations={actor: sorted(own, key=lambda each: each.sent)[-1:]},
            heads={(actor, 0): AnswerHead(performed.heads[-1].location)} if performed and performed.heads else {},
        )
