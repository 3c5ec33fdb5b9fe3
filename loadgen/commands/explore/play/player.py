"""Runs schedules on one stage, each from the same state, with the scenario's checks around it."""

import asyncio
import contextlib
import copy
import itertools
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence

from loadgen.commands.explore.oracle.facts import Observer
from loadgen.commands.explore.outcome import Failure, Outcome, Pauses, answer_of, written
from loadgen.commands.explore.play.conductor import Play
from loadgen.commands.explore.play.idling import IDLE_S, undisturbed, watch_idling
from loadgen.commands.explore.play.parts import Parts
from loadgen.commands.explore.play.pollers import Pollers
from loadgen.commands.explore.play.spending import Use
from loadgen.commands.explore.play.unrest import Unrest
from loadgen.commands.explore.play.unwatched import Unwatched
from loadgen.commands.explore.schedules import Actor, ActorPair, Schedule
from loadgen.history.operation import READ_METHODS, Operation
from loadgen.machine import logs
from loadgen.machine.workspace import Process
from loadgen.probe.code import Code
from loadgen.runner.judging import Judges
from loadgen.runner.session import Session
from loadgen.runner.watchers.locating import Locator
from loadgen.stage.state import State
from loadgen.stores.access import Resources, total
from loadgen.stores.snapshots import CannotRestore, IdCounter, TooManyChanges
from loadgen.stores.wire import WireStep
from loadgen.tap.attribution import IdleWork, Seen

_DYING_S = 0.1
_OVERTIME_S = 5
# Each run's ids are higher by this. Every number up to 16 divides it, so what goes by an id's remainder stays the same.
_ID_STRIDE = 720_720
_FIRST_RAISED, _RAISED_APART = 610_000_000, 100_000
_RESTORE_TRIES_S = 2.0


class OutOfTime(Exception):
    pass


class Unexplorable(Exception):
    """The message says why a task or a pair must be skipped."""


class Player:
    """No run begins after `deadline`. `seen` has every operation, and `steps_seen` counts those that touched data."""

    def __init__(
        self, session: Session, parts: Parts, code: Code, wire: list[WireStep], deadline: float, locator: Locator
    ) -> None:
        self.session, self.parts, self.code, self.deadline, self._wire = session, parts, code, deadline, wire
        self._stage = stage = session.stage
        self.observer, self.timeout_s = Observer(stage.scenario.ignored), stage.scenario.timeout
        parts.turns.memory.is_ignored = self.observer.is_ignored
        self.bookkeeping: Resources = frozenset()
        """What the service was seen to write for a request that it refused or that only reads."""
        self.onlookers: list[Actor] = []
        """The tasks that only read, and whose answers depend on the service's memory."""
        self._locator, self._unwatched = locator, Unwatched(stage, parts.tap.ports, session.run_folder.path)
        self._unrest = Unrest(parts.turns, self.watch)
        self.deaths: list[str] = []
        self.held_in: dict[str, ActorPair] = {}
        """The pair in which each shape of step in memory is held, of those that are held in only one."""
        self.id_shifts = itertools.cycle(range(0, 100 * _ID_STRIDE, _ID_STRIDE))
        self.seen: list[Operation] = []
        self.steps_seen = self.restarts = 0
        self.unjudged: dict[str, str] = {}
        self.judged: set[str] = set()
        self.on_begin: Callable[[Actor], None] = lambda _: None
        """Told a run's first actor, before the stores are put back."""
        self.has_idled = self._must_restart = self._has_idled_after_restart = self._was_cut_off = False
        self._scenario = copy.copy(stage.scenario)
        self._scenario.settle = 0  # A run ends when the stores are quiet, so the checks need not be tried again.

    @undisturbed
    async def alone(self, actor: Actor, *, restart: bool = False, lingering: bool = False) -> Outcome:
        self.on_begin(actor)
        outcome = Outcome()
        play = Play(self.parts, outcome, lingering=lingering)
        await self._run(play, outcome, lambda: play.alone(actor), restart, judged=False)
        self.parts.spending.note_slowest(outcome)
        return outcome

    @undisturbed
    async def play(
        self,
        schedule: Schedule,
        *,
        restart: bool = False,
        move_ids: bool = False,
        counters: Collection[IdCounter] = (),
        hang_s: float = math.inf,
        pauses: Pauses | None = None,
        between: Callable[[], Awaitable[None]] | None = None,
        is_trial: bool = False,
        onlookers: Sequence[Actor] = (),
        conductor: Callable[[Parts, Outcome, float], Play] = Play,
        in_one_process: bool = False,
    ) -> Outcome:
        """`counters` are raised as ids are moved. In a trial we tamper with the stores, so a crash there is ours."""
        self.on_begin(schedule.pair.a)
        shift, in_order = next(self.id_shifts), enumerate(sorted(counters, key=str))
        outcome = Outcome(raised={each: _FIRST_RAISED + shift + at * _RAISED_APART for at, each in in_order})
        play = conductor(self.parts, outcome, hang_s)

        async def run() -> None:
            self.parts.turns.pauses = pauses or {}
            async with self.parts.processes.only_one() if in_one_process else contextlib.nullcontext():
                await play.together(schedule, between)
            for actor in () if outcome.hung else onlookers:
                await play.alone(actor._replace(seat=-1))

        expects_trouble = is_trial or bool(schedule.hold) or schedule.together or schedule.in_a_row
        deaths = len(self.deaths)
        await self._run(
            play, outcome, run, restart, schedule.pair.after, not is_trial, shift if move_ids else None, expects_trouble
        )
        if is_trial:
            del self.deaths[deaths:]
        return outcome

    def look_for_unwatched(self) -> dict[str, str]:
        """Gives the reason for each server or file that is unjudged. A file must have changed since the last look."""
        self._unwatched.look(self._locator.peers())
        return {name: why for name, why in self._unwatched.found.items() if not self.observer.is_ignored(name)}

    @property
    def has_unwatched(self) -> bool:
        """Whether the service was seen to use any such server or file, even one that the scenario ignores."""
        return bool(self._unwatched.found)

    def note_memory(self, actor: Actor) -> None:
        """Its answers have turned out to depend on the service's memory."""
        habits = self.parts.habits[actor.task]
        habits.needs_restart = True
        if actor.request is None and not habits.posts and Actor(actor.task) not in self.onlookers:
            self.onlookers.append(Actor(actor.task))

    async def restart(self) -> None:
        """Gives the service a cold start. Its workers go on, since they are slow to start and take no requests."""
        self._require_time()
        async with self._within_limits():
            await self._reset(restart=True, workers=self._must_restart)

    def restart_next(self) -> None:
        """The service may be broken, so the next run begins with a restart."""
        self._must_restart = True

    async def watch(self, seconds: float) -> list[Seen]:
        """What the service sends meanwhile, with no request to serve. The workers' bookkeeping is left out."""
        turns = self.parts.turns
        turns.clear()
        turns.is_watching = True
        with self.parts.spending.on(Use.WAITING):
            await asyncio.sleep(seconds)
        turns.is_watching = False
        return [each for each in turns.unowned if each not in turns.bookkeeping]

    async def learn_idling(self, seconds: float) -> None:
        await self._reset(restart=False)
        steps, parts = await watch_idling(self, seconds), self.parts
        parts.turns.idle, self.has_idled = IdleWork(steps, seconds), True
        parts.pollers = Pollers.of(steps, seconds, parts.stores.catalogue)

    async def learn_more_idling(self) -> None:
        """Adds to what the idle service is known to send."""
        await self._restore()
        steps, turns = await watch_idling(self, IDLE_S), self.parts.turns
        turns.idle = IdleWork([*turns.idle.steps, *steps], IDLE_S)

    async def learn_what_any_request_writes(self) -> None:
        """Asks for a path that is not there. What is written even then, as by a rate limiter, is bookkeeping."""
        parts = self.parts
        parts.turns.clear()
        if await parts.processes.status_of_unknown_path() == 404:
            await parts.tap.catch_up()
            own = (each.wire for each in parts.turns.unowned if not (each.by_worker or each in parts.turns.idle))
            self.bookkeeping |= total(map(parts.stores.catalogue.access, own)).writes

    async def _run(
        self,
        play: Play,
        outcome: Outcome,
        run: Callable[[], Awaitable[None]],
        restart: bool,
        after: Actor | None = None,
        judged: bool = True,
        id_shift: int | None = None,
        expects_trouble: bool = False,
    ) -> Outcome:
        self._require_time()
        async with self._within_limits():
            await self._reset(restart, id_shift)
        await self.parts.stores.raise_counters(outcome.raised)
        judges, writer = Judges(self._scenario), self.session.writer
        position, began = writer.position, time.monotonic()
        log_sizes = {each: logs.size(each.log) for each in self._stage.processes if each.log}
        if judged:
            await judges.before(self._state(position))
        outcome.started = time.time()
        if after:
            prelude = Play(self.parts, Outcome())
            await self._finish(prelude, lambda: prelude.alone(after))
        since = writer.position
        self.parts.turns.has_let_a_loop_go = False
        await self._finish(play, run)
        if self.parts.turns.has_let_a_loop_go and not outcome.failures:
            raise Unexplorable("it needs a loop of the service's, which was kept waiting to save time. Raise --budget")
        outcome.finished, history = time.time(), list(writer.since(since))
        for actor, user in play.user_numbers().items():  # Also of a task that was cut short.
            own = (operation for operation in history if operation.user == user)
            outcome.operations.setdefault(actor, sorted(own, key=lambda operation: operation.sent))
        self.steps_seen += sum(bool(step.access.touched) for step in outcome.steps)
        stores = self.parts.stores
        books = self.parts.turns.bookkeeping.written - total(step.access for step in outcome.steps).touched
        async with self._within_limits():
            with self.parts.spending.on(Use.STORES):
                changes, outcome.variables = await asyncio.gather(stores.changes(), stores.variables())
        outcome.changes = [each for each in changes if each.resource not in books]
        outcome.background = self.observer.background | self.parts.turns.bookkeeping.written
        await self._note_deaths(outcome, expects_trouble)
        self._must_restart = outcome.hung or outcome.held_too_long or outcome.died
        if judged and not self._must_restart:
            await self._judge(judges, position, outcome)
        if outcome.never_rested:
            self._unrest.suspect()
        self._read_logs(outcome, log_sizes, began)
        if not expects_trouble:
            self._note_bookkeeping(outcome)
        self.seen += history
        return outcome

    def _require_time(self) -> None:
        if self._was_cut_off or time.monotonic() > self.deadline or self.parts.spending.has_filled_memory():
            raise OutOfTime

    @contextlib.asynccontextmanager
    async def _within_limits(self) -> AsyncIterator[None]:
        """No run follows once the stores were left half read or half restored, since it could not be believed."""
        try:
            async with asyncio.timeout(self.deadline + _OVERTIME_S - time.monotonic()) as limit:
                yield
        except TimeoutError:
            if not limit.expired():
                raise
            self._was_cut_off = True
            raise OutOfTime from None
        except TooManyChanges as why:
            raise Unexplorable(str(why)) from None

    async def _note_deaths(self, outcome: Outcome, expects_trouble: bool) -> None:
        """Only in an overlap can a death be the finding. Elsewhere it spoils the run."""
        if any(each.error == "connection lost" for own in outcome.operations.values() for each in own):
            await asyncio.sleep(_DYING_S)  # A process closes its connections before its end is known.
        await self._stage.require_stores()
        if exits := self._stage.exits():
            self.deaths += exits
            outcome.died = self._must_restart = True
            outcome.failures.insert(0, Failure("error", "", said := exits[0].partition(". ")[0]))
            if not expects_trouble:
                raise Unexplorable(f"{said} in the middle of a run")

    def _read_logs(self, outcome: Outcome, sizes: Mapping[Process, int], began: float) -> None:
        """A worker has no answer to fail, so an exception in its log is its failure.

        A further service's unhandled exception is one too, since the service that called it may hide the 5xx.
        """
        for each in self.session.exceptions.take() if self._stage.services else ():
            if each.raised.process in self._stage.services and each.raised.is_between(began, math.inf):
                outcome.failures.append(Failure("error", each.raised.process, each.what))
                outcome.traceback, outcome.logged_by = each.traceback(), each.raised.process
        for process, size in sizes.items():
            is_worker = process in self._stage.workers
            if process.log and (is_worker or outcome.failures) and (trace := logs.first_traceback(process.log, size)):
                if not outcome.traceback:
                    outcome.traceback, outcome.logged_by = trace, "" if process is self._stage.service else process.name
                if is_worker:
                    outcome.failures.append(Failure("error", "a worker", f"{process.name} logs an exception"))

    def _note_bookkeeping(self, outcome: Outcome) -> None:
        """A request that repeats another and writes less than it did, as with an idempotency key, is like a refusal."""
        for first, second in itertools.pairwise(outcome.operations):
            if first.task == second.task and (less := written(outcome.steps_of(second))) < written(
                outcome.steps_of(first)
            ):
                self.bookkeeping |= less
        for actor, operations in outcome.operations.items():
            for index, each in enumerate(operations):
                if answer_of(each) == "refused" or each.method in READ_METHODS:
                    self.bookkeeping |= written(outcome.steps_of(actor, index))
                    in_memory = (step for step in outcome.in_memory if (step.actor, step.request) == (actor, index))
                    self.bookkeeping |= total(step.access for step in in_memory).writes

    async def _finish(self, play: Play, run: Callable[[], Awaitable[None]]) -> None:
        patience_s = 4 * self._scenario.timeout + 10
        left_s = self.deadline - time.monotonic() + _OVERTIME_S
        try:
            async with asyncio.timeout(min(patience_s, left_s)):
                with self.parts.spending.on(Use.REQUESTS):
                    await run()
        except TimeoutError:
            self._must_restart = True
            if left_s < patience_s:
                raise OutOfTime from None
            raise Unexplorable(f"a task had not returned after {patience_s:g} s; does it loop for ever?") from None
        finally:
            await play.end()

    async def _reset(self, restart: bool, id_shift: int | None = None, workers: bool = True) -> None:
        parts = self.parts
        if not (restart or self._must_restart):
            with contextlib.suppress(CannotRestore):  # Such as for a lock that the service has not let go of.
                await self._restore(id_shift)
                if not self._unrest.take_suspicion():
                    return None
                if not await self._unrest.goes_on():
                    return await self._restore(id_shift)
        self.restarts, self._must_restart = self.restarts + 1, False
        stops_loops, parts.turns.stops_loops = parts.turns.stops_loops, False  # Its start may need them.
        await parts.processes.stop(workers)
        if parts.stores.layouts and (workers or not parts.processes.have_workers):
            with contextlib.suppress(CannotRestore):  # The restore that follows says why, if it matters.
                await parts.stores.restore_layout()
        await self._restore()  # A service may read its state when it starts, and may write some too.
        with parts.spending.on(Use.RESTARTS):
            await parts.processes.start(workers)
            if workers and parts.turns.bookkeeping.is_kept:
                await parts.processes.wait_for_workers(parts.tap)
        if parts.turns.idle.steps and not self._has_idled_after_restart:
            self._has_idled_after_restart = True  # New processes may register themselves, as the first did before.
            await self.learn_more_idling()
        parts.turns.stops_loops = stops_loops
        await self._restore(id_shift)

    async def _restore(self, id_shift: int | None = None) -> None:
        parts = self.parts
        async with parts.turns.shut():
            restoring = parts.commander.restore(range(self.session.card.load.users))
            with parts.spending.on(Use.STORES):
                results = await asyncio.gather(restoring, self._restore_stores(id_shift), return_exceptions=True)
            if error := next(filter(None, results), None):
                raise error
        self._unrest.note(parts.turns.between_runs)
        self._wire.clear()
        parts.turns.clear()

    async def _restore_stores(self, id_shift: int | None) -> None:
        """Each background transaction that had begun may end meanwhile, and spoil one try."""
        deadline = time.monotonic() + _RESTORE_TRIES_S
        while time.monotonic() < deadline:
            with contextlib.suppress(CannotRestore):
                return await self.parts.stores.restore(id_shift)
            await asyncio.sleep(0.01)
        await self.parts.stores.restore(id_shift)

    async def _judge(self, judges: Judges, position: int, outcome: Outcome) -> None:
        for name, judgement in (await judges.judge(self._state(position))).items():
            if judgement.verdict == "fail":
                outcome.failures.append(Failure("check", name, judgement.message))
            if judgement.verdict != "inconclusive":
                self.judged.add(name)
            elif not judgement.untested:
                self.unjudged[name] = judgement.message

    def _state(self, position: int) -> State:
        history, load = self.session.writer.since(position), self.session.card.load
        data = self.parts.commander.data
        return State(round=0, load=load, history=history, all_history=history, data=data, stage=self._stage)
