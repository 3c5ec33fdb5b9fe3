"""Runs one schedule: takes the actors through their requests, and holds the step."""

import asyncio
import math
import sys
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any

import msgspec

from loadgen.commands.explore.outcome import Failure, Outcome
from loadgen.commands.explore.play.actor_state import ActorState
from loadgen.commands.explore.play.parts import Parts
from loadgen.commands.explore.play.waiting import LOOK_EVERY_S, SPARE_REPEATS, Waiting, usual_silence_s
from loadgen.commands.explore.schedules import Actor, Collide, Hold, LetGo, Overtake, Schedule, Send, SendInARow
from loadgen.runner.commander import Performed

# A stopped service takes no more connections than its listen backlog holds, and that can be as few as five.
_MOST_AT_THE_GATE = 5


class Play(Waiting):
    def __init__(self, parts: Parts, outcome: Outcome, hang_s: float = math.inf, lingering: bool = False) -> None:
        super().__init__(parts, outcome, lingering)
        self._hang_s = hang_s
        self._tasks: dict[ActorState, asyncio.Task[Performed]] = {}
        self._go: dict[ActorState, asyncio.Event] = {}
        self._users: dict[ActorState, int] = {}
        self._released = math.inf

    async def alone(self, actor: Actor) -> None:
        await self._run_on(self._side(actor, actor.user))

    async def together(self, schedule: Schedule, between: Callable[[], Awaitable[None]] | None = None) -> None:
        """`between` is called after the schedule's first action."""
        commander, processes = self._parts.commander, self._parts.processes
        sides = {
            actor: self._side(actor, await commander.copy_first_user(actor.seat) if actor.twin else actor.user)
            for actor in dict.fromkeys(schedule.actors)
        }
        if (schedule.hold or schedule.together or processes.is_one_chosen) and processes.are_several:
            for side in sides.values():
                await commander.hang_up(self._users[side])
        for action in schedule.actions:
            match action:
                case Send(actor, requests):
                    # Reads after an answer change nothing, so a crowd does not wait for each member's.
                    is_hasty = 0 < actor.seat < schedule.crowd and not sides[actor].habits.later
                    await self._run_on(sides[actor], requests, settling=not is_hasty)
                case Hold(actor, point) if not sides[actor].done:
                    self._turns.aim(sides[actor], point, schedule.sooner)
                    await self._run_until_held(sides[actor])
                case Overtake(actor) if self._turns.held and schedule.pair.is_one:
                    await self._let_job_overtake(sides[actor])
                case Overtake(actor, until) if (held := self._turns.held) and (
                    schedule.behind or not any(side.busy for side in sides.values() if side.actor != held.actor)
                ):
                    self._turns.second = (sides[actor], *until) if until else None
                    await self._overtake(sides[held.actor], sides[actor])
                case LetGo() if self._turns.held and not await self._let_go():
                    return
                case Collide(actors):
                    async with self._parts.stores.colliding():
                        await self._before_late_work(self._collide, [sides[actor] for actor in actors])
                case SendInARow(actors):
                    await self._before_late_work(self._send_in_a_row, [sides[actor] for actor in actors])
            if between:
                await between()
                between = None

    async def end(self) -> None:
        """Stop what still runs, and write down what each actor did."""
        self._turns.release()
        self._turns.give_turn(None)
        for task in self._tasks.values():
            task.cancel()
        for side, result in zip(
            self._tasks, await asyncio.gather(*self._tasks.values(), return_exceptions=True), strict=True
        ):
            if isinstance(result, Performed):
                self._write_down(side, result)
            elif not isinstance(result, asyncio.CancelledError):
                raise result
        self._outcome.steps, self._outcome.polls = self._turns.own_steps(), self._turns.polls
        self._outcome.in_memory = self._turns.memory.steps
        if self._outcome.held_too_long and (held := self._outcome.held) and held.in_memory:
            # Another task can take over the work of one that is held at an await, as the consumers of a queue do.
            self._outcome.held_too_long = any(answer != "ok" for *_, answer in self._outcome.answers(held.actor))
        self._turns.clear()

    def user_numbers(self) -> dict[Actor, int]:
        return {side.actor: user for side, user in self._users.items()}

    def _write_down(self, side: ActorState, performed: Performed) -> None:
        outcome, task = self._outcome, side.actor.task
        outcome.operations[side.actor] = operations = list(performed.operations)
        outcome.gap_s[side.actor], outcome.settings[side.actor] = side.gap_s, side.settings
        for index, head in enumerate(performed.heads):
            if head.body:  # Many runs are kept, and most have the same body.
                head.body = sys.intern(head.body)
                operations[index] = msgspec.structs.replace(operations[index], body=head.body, truncated=False)
            outcome.heads[side.actor, index] = head
        for each in (operation for operation in performed.operations if operation.error):
            if each.error != "timeout":
                outcome.failures.append(Failure("error", each.name, f"{each.name} gets {each.status or each.error}"))
            elif side.stirred > self._released - 1e-3 and side.stirred - self._released < each.latency / 2:
                outcome.held_too_long = True
            else:
                outcome.failures.append(Failure("hang", "", f"{each.name} gets no answer"))
        for problem in performed.problems:
            if problem.proven:
                outcome.failures.append(Failure("assert", task, problem.message))
            else:
                outcome.troubles.append(problem.message)

    def _side(self, actor: Actor, user: int) -> ActorState:
        self._turns.sides.append(side := ActorState(actor, self._parts.habits[actor.task]))
        self._users[side], self._go[side] = user, asyncio.Event()
        return side

    def _send_next(self, side: ActorState) -> None:
        def answered(done: bool) -> None:
            side.stir()
            side.busy, side.done = False, done
            self._parts.tap.changed.set()

        async def between() -> None:
            self._go[side].clear()
            answered(False)
            await self._go[side].wait()

        side.begin_request()
        self._turns.give_turn(side)
        self._go[side].set()
        if side not in self._tasks:
            self._tasks[side] = asyncio.create_task(self._perform(side, between))
            self._tasks[side].add_done_callback(lambda _: answered(True))

    def _perform(self, side: ActorState, between: Callable[[], Awaitable[None]]) -> Coroutine[Any, Any, Performed]:
        return self._parts.commander.perform(self._users[side], side.actor.task, between)

    async def _run_on(self, side: ActorState, requests: int | None = None, settling: bool = True) -> None:
        """That many more requests, or all, with nothing in their way."""
        last = math.inf if requests is None else side.request + requests
        while not side.done and side.request < last:
            self._send_next(side)
            await self._until(lambda: not side.busy)
            if settling or side.unanswered() or self._turns.is_in_transaction(side):
                await self._settle(side)

    async def _run_until_held(self, side: ActorState) -> None:
        self._send_next(side)
        await self._until(lambda: bool(self._turns.held) or not side.busy)
        if self._turns.held and self._turns.held.seen.by_worker:
            await self._until(lambda: not side.busy, lambda: self._is_stuck(side))
        await self._settle(side)
        if not self._turns.held:
            self._turns.release()

    async def _before_late_work(
        self, send: Callable[[Sequence[ActorState]], Awaitable[None]], sides: Sequence[ActorState]
    ) -> None:
        sides = [side for side in sides if not side.done]
        with self._turns.late_work_kept_back(self._parts.shared_stores):
            await send(sides)
        if last := self._turns.turn:  # Work after the answers is put down to this one.
            await self._settle(last, sum(side.habits.later[side.request] for side in sides))

    async def _send_in_a_row(self, sides: Sequence[ActorState]) -> None:
        for side in sides:
            self._send_next(side)
            await self._until(lambda: not any(each.busy for each in sides))

    async def _collide(self, sides: Sequence[ActorState]) -> None:
        parts, turns = self._parts, self._turns
        self._outcome.collided = turns.colliding = True
        async with parts.processes.gate():
            for side in sides[:_MOST_AT_THE_GATE]:
                self._send_next(side)
            await parts.commander.catch_up()
        for side in sides[_MOST_AT_THE_GATE:]:
            await asyncio.sleep(0.001)
            self._send_next(side)
        await self._until(lambda: not any(side.busy for side in sides))
        turns.colliding = False

    async def _overtake(self, a: ActorState, b: ActorState) -> None:
        """Runs B as far as it gets while A is held."""
        turns, parts = self._turns, self._parts
        assert turns.held is not None
        async with parts.stores.expiry_paused():
            async with parts.processes.without_owner_of(turns.held.seen.wire.connection):
                self._send_next(b)
                await self._until(lambda: bool(b.steps) or not b.busy, lambda: self._is_stuck(b))
            while await self._run_until_stuck(b) and not b.done and b.request < b.habits.requests + SPARE_REPEATS:
                self._send_next(b)
            # Where a request is held in memory, it is right for the other to wait for it there.
            self._outcome.stood_still = b.busy and not b.unanswered() and not turns.held.in_memory
            if b.busy and not b.steps and not turns.held.in_memory:
                await self._ask_why_silent(a)
            if self._outcome.stood_still and not await parts.processes.further_services_answer():
                self._outcome.one_at_a_time = True
        # An answer that comes at once did not wait for the step, and so did not give up on it.
        was_prompt = a.stirred - turns.held.seen.wire.arrived < usual_silence_s(a)
        turns.held.later |= not a.busy and (was_prompt or parts.may_be_stray(turns.held))
        self._outcome.held_too_long = not a.busy and not turns.held.later

    async def _let_job_overtake(self, side: ActorState) -> None:
        """From here on, a job that does less than usual is given all the time that late work may take."""
        self._expects_job = True
        async with self._parts.stores.expiry_paused():
            await self._settle(side)
        self._outcome.held_too_long = not side.busy

    async def _let_go(self) -> bool:
        """Lets each actor end the request that it is in. Gives False if they never do."""
        turns, sides = self._turns, self._turns.sides
        self._released = time.monotonic()
        turns.release()
        while True:
            for side in sides:
                turns.give_turn(side)
                await asyncio.sleep(0)  # For its kept steps to go.
                await self._run_until_stuck(side)
            if not any(side.busy or side.unanswered() for side in sides):
                return True
            if time.monotonic() - max(self._released, min(side.stirred for side in sides)) > self._hang_s:
                self._outcome.failures.append(Failure("hang", "", "neither gets an answer"))
                return False
            await asyncio.sleep(LOOK_EVERY_S)

    async def _ask_why_silent(self, a: ActorState) -> None:
        """B has not reached a store. Either it waits for a lock in the service, or the service never began it."""
        known, request = self._parts.serves_others, (a.actor.task, a.request)
        if request not in known:
            known[request] = await self._parts.processes.status_of_unknown_path() is not None
        self._outcome.silent, self._outcome.one_at_a_time = True, not known[request]

    async def _run_until_stuck(self, side: ActorState) -> bool:
        """Whether its request was answered."""
        repeats = side.labels.copy()
        await self._until(lambda: not side.busy, lambda: self._is_stuck(side, repeats))
        side.was_stuck |= side.busy
        if side.busy and side.steps and (last := side.steps[-1]).access.writes:
            last.waited |= last.meaning.was_turned_down
        if not side.busy:
            await self._settle(side)
        return not side.busy
