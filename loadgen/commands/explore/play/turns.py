"""Says whose each step is, and lets only one actor's steps through at a time."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Callable, Collection, Hashable, Iterator
from dataclasses import replace

from loadgen.commands.explore.conflicts import Catalogues
from loadgen.commands.explore.outcome import Outcome, Pauses, Step
from loadgen.commands.explore.play.actor_state import ActorState
from loadgen.commands.explore.play.background import Background
from loadgen.commands.explore.play.bookkeeping import Bookkeeping
from loadgen.commands.explore.play.late_work import LateWork
from loadgen.commands.explore.play.loops import LONG_LOOP, Loops
from loadgen.commands.explore.play.memory import MemoryTurns
from loadgen.commands.explore.schedules import POLL, Point
from loadgen.stores.access import Access, Resources, common, total
from loadgen.stores.kinds import is_memory
from loadgen.stores.wire import WireStep
from loadgen.tap.attribution import IdleWork, Seen, likeness
from loadgen.tap.client import Tap

_Connection = tuple[str, int]
# In a collision, a step waits this long for the others' steps. The first ones may have to connect first.
_IN_STEP_S, _FIRST_IN_STEP_S = 0.002, 0.02
# A job waits no longer than this for its request's answer, since the request may be waiting for the job. It
# waits less if the request is seen to ask a store for something that has yet to come.
_JOB_WAITS_S, _ASKED_JOB_WAITS_S = 2.5, 0.5
_WRITES_END_S = 0.5
_STARVED_S = 1.2
_MOST_TRIED_AGAIN = 100


_Place = tuple[ActorState, int, Point]


class Turns:
    """`steps` are those that had an owner, in the order that they were let through. `unowned` are those sent
    with no actor at work, and `polls` those that the service also sends when idle.
    """

    def __init__(
        self,
        tap: Tap,
        catalogue: Catalogues,
        see: Callable[[WireStep], Seen],
        bookkeeping: Bookkeeping,
        timeout_s: float,
    ) -> None:
        self.bookkeeping, self._patience_s = bookkeeping, min(_JOB_WAITS_S, timeout_s / 2)
        self.queues: Resources = frozenset()
        """What the workers wait on or poll."""
        self._waits: dict[str, WireStep] = {}
        self._tap, self._catalogue, self._see = tap, catalogue, see
        self.idle, self.background = IdleWork([], 1), Background(catalogue)
        self.late_work = LateWork(self.background)
        self._moved = asyncio.Event()
        self._shut = self.is_watching = False
        self.stops_loops = self.has_let_a_loop_go = False
        """Whether the service's loops are kept waiting at their polls, and whether a request seemed to need one."""
        self._background_writes: list[WireStep] = []
        self._shared_stores: Collection[str] = ()
        self._begun: set[_Connection] = set()
        self._consumers: set[Hashable] = set()
        """The blocking commands that no request can have sent, or that went on waiting after their task had ended."""
        self._service_waits: dict[Hashable, WireStep] = {}
        self.steps: list[Step] = []
        self.memory = MemoryTurns(self, see)
        self.clear()

    def clear(self) -> None:
        self._consumers |= {kind for kind, wait in self._service_waits.items() if wait.finished is None}
        self.sides: list[ActorState] = []
        self.steps = []
        self.unowned: list[Seen] = []
        self.between_runs: list[Seen] = []
        self.polls: list[WireStep] = []
        self.kept: set[Step] = set()
        self.held: Step | None = None
        self._target: _Place | None = None
        self._sooner: _Place | None = None
        self.second: _Place | None = None
        """The other actor stops here until the held step has been released, and then waits for its turn."""
        self._released = True
        self.pauses: Pauses = {}
        self.colliding = self._keeps_late_work = False
        self._in_step: asyncio.Event | None = None
        self._owners: dict[_Connection, ActorState] = {}
        self._loops = Loops(self._tap, self.steps)
        self._transactions: dict[_Connection, tuple[ActorState, Access]] = {}
        self.bookkeeping.forget_recent()
        self.memory.clear()
        self.give_turn(None)

    def without_idling(self, outcome: Outcome) -> Outcome:
        """Of a run from before it was known what the service does when idle."""
        own = {step for step in outcome.steps if not self.idle.explains(step.seen) and not step.meaning.is_control}
        senders = {(step.request, step.later) for step in own}
        ends = {step for step in outcome.steps if step.ends and (step.request, step.later) in senders}
        return replace(outcome, steps=[step for step in outcome.steps if step in own or step in ends])

    def own_steps(self) -> list[Step]:
        """Gives `steps` without the bookkeeping from before a worker was first seen to wait."""
        for step in (step for step in self.steps if step.seen in self.bookkeeping):
            self.bookkeeping.written |= step.access.writes
        return [step for step in self.steps if step.seen not in self.bookkeeping]

    @property
    def consumer_waits(self) -> list[WireStep]:
        """The latest request for work by each of the service's own threads that consume a queue."""
        return [wait for kind, wait in self._service_waits.items() if kind in self._consumers]

    def is_job_running(self, within_s: float) -> bool:
        """Whether a worker has lately been given work and has not asked for more, and no step of its is kept back."""
        given = (each.finished for each in self._waits.values() if each.rows and each.finished)
        is_stopped = any(step.seen.by_worker for side in self.sides for step in side.unanswered())
        return not is_stopped and any(time.monotonic() - at < within_s for at in given)

    def give_turn(self, side: ActorState | None) -> None:
        self.turn = side
        self._wake()

    def aim(self, side: ActorState, point: Point, sooner: Point | None) -> None:
        """Hold that step of its next request until `release`, or else the answer to the step `sooner`."""
        self._target, self._released = (side, side.request + 1, point), False
        self._sooner = (side, side.request + 1, sooner) if sooner else None

    def aimed_at(self, side: ActorState) -> Point | None:
        """Gives the step of its present request that has yet to be held."""
        is_open = self._target and self._target[:2] == (side, side.request) and not (self._released or self.held)
        return self._target[2] if self._target and is_open else None

    async def keep_back(self, step: Step) -> None:
        """Holds a step that is none of a store's until `release`."""
        self.held, steps = step, self.steps
        self._tap.changed.set()
        await self._until(lambda: self._released)
        steps.append(step)

    async def wait_for_turn(self, side: ActorState) -> None:
        await self._until(lambda: self.turn in (side, None) or not side.busy)

    def release(self) -> None:
        self._released = True
        self._wake()

    @contextlib.asynccontextmanager
    async def shut(self) -> AsyncIterator[None]:
        """Keeps background work off the stores. A transaction that has begun may end, or its locks would stay.

        Writes that are under way are waited for, or a row could outlive the restore that takes back its id.
        """
        self._shut, deadline = True, time.monotonic() + _WRITES_END_S
        try:
            while any(each.finished is None for each in self._background_writes) and time.monotonic() < deadline:
                await self._tap.catch_up()
            self._background_writes.clear()
            yield
        finally:
            self._shut = False
            self._wake()

    @contextlib.contextmanager
    def late_work_kept_back(self, shared_stores: Collection[str]) -> Iterator[None]:
        """Jobs and polls wait until this block ends, but not for so long that a request which needs them gives up.

        A poll goes on in those stores where it would keep back the requests too, on the one connection that all share.
        """
        self._keeps_late_work, self._shared_stores = True, shared_stores
        try:
            yield
        finally:
            self._keeps_late_work = False
            self._wake()

    async def hold(self, wire: WireStep) -> None:
        if is_memory(wire.store):
            return await self.memory.hold(wire)
        seen, connection = self._see(wire), (wire.store, wire.connection)
        self.bookkeeping.learn(seen, seen in self.idle)
        self.background.note(seen, is_outside=self._shut or self.is_watching)
        self._note_wait_for_work(seen)
        self.between_runs += [] if self.sides or self.is_watching else [seen]
        if not wire.in_transaction:
            await self._until(lambda: not self._shut)
        if is_bookkeeping := seen in self.bookkeeping:
            self.bookkeeping.note(seen, self._catalogue.access(wire).writes)
        if is_bookkeeping or (step := self._adopt(seen, connection)) is None:
            await self._hold_unowned(seen, is_bookkeeping)
        else:
            await self._hold_owned(self._owners[connection], step)

    def _note_wait_for_work(self, seen: Seen) -> None:
        if seen.by_worker and (seen.meaning.waits_for_work or seen in self.idle):
            self.queues |= self._catalogue.access(seen.wire).reads
            if seen.meaning.waits_for_work:
                self._waits[seen.worker] = seen.wire
        elif seen.meaning.waits_for_work:
            self._service_waits[likeness(seen)] = seen.wire
            if self.sides and not any(side.busy for side in self.sides):
                self._consumers.add(likeness(seen))

    async def _hold_unowned(self, seen: Seen, is_bookkeeping: bool) -> None:
        if self.stops_loops and seen.meaning.touches_data and not seen.by_worker and self.idle.explains(seen):
            await self._keep_loop_waiting()
        if seen.meaning.may_write and not seen.meaning.waits_for_work:
            self._background_writes.append(seen.wire)
        if not self.sides:
            self.unowned.append(seen)
        if seen not in self.idle:
            return
        self.polls.append(seen.wire)
        if self._keeps_late_work and not (is_bookkeeping or self.colliding or seen.wire.store in self._shared_stores):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._until(lambda: not self._keeps_late_work), self._patience_s)

    async def _hold_owned(self, side: ActorState, step: Step) -> None:
        steps = self.steps
        self.kept.add(step)
        if self._sooner == (side, step.request, step.point) and not self._released:
            return await self._hold_answer(side, step)
        is_target = self._target == (side, step.request, step.point)
        step.held = is_target and bool(self.held or not self._released)
        if is_target and not self._released:
            self.held = step
            self._tap.changed.set()
            await self._until(lambda: self._released)
        elif step.seen.by_worker:
            await self._wait_for_answer(side)
        elif self.colliding:
            await self._wait_for_the_others()
        else:
            if self.second == (side, step.request, step.point):
                await self._until(lambda: self._released)
            await self.wait_for_turn(side)
            if pause_s := self.pauses.get((side.actor, step.request, step.point)):
                await asyncio.sleep(pause_s)
        self.kept.discard(step)
        side.stirred = time.monotonic()
        steps.append(step)
        if step.point.nth >= LONG_LOOP and steps is self.steps:
            places = [each[2] for each in (self._target, self._sooner, self.second, *self.pauses) if each]
            self._loops.let_run(side, step, places)

    async def _keep_loop_waiting(self) -> None:
        """A request that stands still may be waiting for the loop, or for the connection that it has taken."""
        while self.stops_loops:
            waiting = (side for side in self.sides if side.busy and not (side.unanswered() or self.is_holding))
            if any(side.silent_s() > _STARVED_S for side in waiting):
                self.has_let_a_loop_go = True
                return
            await asyncio.sleep(_STARVED_S / 10)

    async def _wait_for_answer(self, side: ActorState) -> None:
        """A job overtakes its request only while that is held, and then not if the two are already known to race."""
        began, request = time.monotonic(), side.request
        while any(each.has_queued_early for each in self.sides) or (
            (side.busy or self._keeps_late_work)
            and request not in side.habits.waits_for_job
            and not self._is_held(side)
        ):
            patience_s = min(_ASKED_JOB_WAITS_S if side.is_asking else math.inf, self._patience_s)
            if self.is_holding:
                began = time.monotonic()
            elif time.monotonic() - began > patience_s + sum(self.pauses.values()):
                if not (self._target or self._keeps_late_work):
                    side.habits.waits_for_job.add(request)
                return
            await asyncio.sleep(_IN_STEP_S)

    def is_in_transaction(self, side: ActorState) -> bool:
        """Whether it has writes that are yet to be committed, as where a framework commits after the answer."""
        return any(owner is side and so_far.writes for owner, so_far in self._transactions.values())

    def may_be_followed(self, side: ActorState) -> bool:
        """Whether late work may yet begin. The end of a transaction cannot, if it came before the answer this time."""
        is_open = any(owner is side for owner, _ in self._transactions.values())
        return (is_open or side.habits.begins_work_late) and side.habits.may_be_followed(side.way)

    def is_job_about_to_go(self, side: ActorState) -> bool:
        """Whether a worker's step was waiting only for the answer that this side now has."""
        waiting = (step for step in side.unanswered() if step in self.kept and step.seen.by_worker and not step.held)
        return not (side.busy or any(each.has_queued_early for each in self.sides)) and any(waiting)

    @property
    def is_holding(self) -> bool:
        return self.held is not None and not self._released

    def _is_held(self, side: ActorState) -> bool:
        return self.is_holding and self.held in side.steps

    async def _wait_for_the_others(self) -> None:
        """Lets the steps of colliding requests go together, so that those that left together stay together."""
        if self._in_step is None or self._in_step.is_set():
            self._in_step = asyncio.Event()
            asyncio.get_running_loop().call_later(_IN_STEP_S if self.steps else _FIRST_IN_STEP_S, self._in_step.set)
        if all(side.unanswered() for side in self.sides if side.busy):
            self._in_step.set()
        await self._in_step.wait()

    async def _hold_answer(self, side: ActorState, step: Step) -> None:
        self._tap.keep_answer(step.seen.wire)
        self.kept.discard(step)
        self.steps.append(step)
        self.held, side.free_from = step, math.inf
        await self._until(lambda: self._released)
        side.free_from = side.stirred = time.monotonic()

    def _adopt(self, seen: Seen, connection: _Connection) -> Step | None:
        wire, ends = seen.wire, seen.meaning.ends
        begins = seen.meaning.begins
        # A driver may send a statement behind its BEGIN, before the store has said that a transaction is open.
        inside = wire.in_transaction or connection in self._begun
        self._begun.add(connection) if begins and not ends else self._begun.discard(connection)
        if (begins and not ends) or not inside:
            self._transactions.pop(connection, None)
        side, so_far = self._transactions.get(connection, (None, Access()))
        if self.turn and self.turn.busy and not (inside or begins or self._catalogue.access(wire).touched):
            self.turn.settings[seen.meaning.shape] = wire.text, wire.parameters
        if seen.meaning.is_control and not (ends and side):
            return None
        side = (polled := self._whose_poll_to_hold(seen)) or side
        if side is None and seen in self.background:
            return None
        if side is None and (self._is_idle_wait(seen) or self.idle.explains(seen) or not (side := self._sender(seen))):
            return None
        access = self._catalogue.access(wire)
        if ends:
            access |= replace(so_far, reads=frozenset())
            self._transactions.pop(connection, None)
        elif inside or begins:
            self._transactions[connection] = side, so_far | access
        side.stir()
        name = f"worker {seen.meaning.label}" if seen.by_worker else seen.meaning.label
        # What touches no data is counted apart, since a driver does some of it only on a new connection.
        name = POLL.label if polled else name if access.touched else f"{name} nothing"
        step = Step(seen, side.actor, side.request, Point(name, side.labels[name]), access)
        # In a collision, whose a transaction is was only a guess, so it may be that of a request that still runs.
        is_answered = not any(each.busy for each in (self.sides if self.colliding else [side]))
        step.later, step.ends, step.in_transaction = seen.by_worker or is_answered, ends, inside or begins
        step.queues_a_job = bool(common(access.writes, self.queues))
        side.labels[name] += 1
        side.steps.append(step)
        side.open.append(step)
        self._owners[connection] = side
        return step

    def _whose_poll_to_hold(self, seen: Seen) -> ActorState | None:
        if not self._target or self._target[2] != POLL or self.held or seen not in self.idle:
            return None
        side = self._target[0]
        written = total(step.access for step in side.steps).writes
        return side if not side.busy and common(self._catalogue.access(seen.wire).reads, written) else None

    def _is_idle_wait(self, seen: Seen) -> bool:
        """A blocking command is a step only if a request can have sent it."""
        senders = (side.busy if self.colliding else side.could_send(seen.wire.arrived) for side in self.sides)
        is_a_requests = not seen.by_worker and any(senders)
        return seen.meaning.waits_for_work and (not is_a_requests or likeness(seen) in self._consumers)

    def _sender(self, seen: Seen) -> ActorState | None:
        """Nearly always just one side can be sending, since the other is held, blocked, or between two requests.

        Both can be after one has let go of a lock. What each usually sends next then tells them apart.
        """
        free = [side for side in self.sides if side.could_send(seen.wire.arrived)]
        if not free and seen in self.idle:
            return None
        if seen.by_worker or len(free) < 2:
            return free[0] if free and not seen.by_worker else self.turn
        wire = seen.wire

        def likelihood(side: ActorState) -> tuple[bool, ...]:
            last = next((step.meaning.shape for step in reversed(side.steps) if step.access.touched), "")
            sent = (step.seen.wire for step in side.steps[-_MOST_TRIED_AGAIN:] if step.access.touched)
            return (
                side.was_stuck and any((each.text, each.parameters) == (wire.text, wire.parameters) for each in sent),
                (last, seen.meaning.shape) in side.habits.successions,
                self._owners.get((wire.store, wire.connection)) is side,
                side is self.turn,
            )

        return max(free, key=likelihood)

    async def _until(self, ready: Callable[[], bool]) -> None:
        while not ready():
            await self._moved.wait()

    def _wake(self) -> None:
        self._moved.set()
        self._moved = asyncio.Event()
