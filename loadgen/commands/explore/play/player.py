"""Runs schedules on one stage, each from the same state, with the scenario's checks around it."""

import asyncio
import collections
import contextlib
import copy
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence

from loadgen.commands.explore.oracle.state import Comparer
from loadgen.commands.explore.outcome import Failure, Outcome
from loadgen.commands.explore.play.conductor import Parts, Play
from loadgen.commands.explore.play.habits import Habits
from loadgen.commands.explore.play.pollers import Pollers
from loadgen.commands.explore.play.processes import Processes
from loadgen.commands.explore.play.stores import open_stores
from loadgen.commands.explore.play.turns import Turns
from loadgen.commands.explore.schedules import Actor, Point, Schedule
from loadgen.history.operation import Operation
from loadgen.machine import logs
from loadgen.probe.code import Code
from loadgen.runner.commander import Commander
from loadgen.runner.judging import Judges
from loadgen.runner.session import Session
from loadgen.runner.watchers.locating import Locator
from loadgen.stage.state import State
from loadgen.stores.access import total
from loadgen.stores.snapshots import CannotRestore, IdCounter
from loadgen.stores.wire import WireStep
from loadgen.tap.attribution import IdleWork, Seen
from loadgen.tap.client import Tap

_LINGER_S, _WORKER_LINGER_S = 0.1, 0.3
_OVERTIME_S = 5
_RESTORE_TRIES_S = 2.0
_IDLE_AFTER_RESTART_S = 1.1


class OutOfTime(Exception):
    pass


class Unexplorable(Exception):
    """The message says why a task or a pair must be skipped."""


class Player:
    """No run begins after `deadline`. `seen` has every operation, and `steps_seen` counts those that touched data."""

    def __init__(self, session: Session, parts: Parts, code: Code, wire: list[WireStep], deadline: float) -> None:
        self.session, self.parts, self.code, self.deadline, self._wire = session, parts, code, deadline, wire
        self._stage = stage = session.stage
        self.comparer = Comparer(parts.stores.catalogue, stage.scenario.ignored)
        self.seen: list[Operation] = []
        self.steps_seen = self.restarts = 0
        self.unjudged: dict[str, str] = {}
        self.judged: set[str] = set()
        self.on_begin: Callable[[Actor], None] = lambda _: None
        """Told a run's first actor, before the stores are put back."""
        self.has_idled = self._must_restart = self._has_idled_after_restart = False
        self._scenario = copy.copy(stage.scenario)
        self._scenario.settle = 0  # A run ends when the stores are quiet, so the checks need not be tried again.

    async def alone(self, actor: Actor, *, restart: bool = False, lingering: bool = False) -> Outcome:
        self.on_begin(actor)
        outcome = Outcome()
        play = Play(self.parts, outcome, lingering=lingering)
        return await self._run(play, outcome, lambda: play.alone(actor), restart, judged=False)

    async def play(
        self,
        schedule: Schedule,
        *,
        restart: bool = False,
        move_ids: bool = False,
        raised: Mapping[IdCounter, int] | None = None,
        hang_s: float = math.inf,
        sooner: Point | None = None,
    ) -> Outcome:
        self.on_begin(schedule.pair.a)
        outcome = Outcome(ids_moved=move_ids, raised=raised or {})
        play = Play(self.parts, outcome, hang_s)
        return await self._run(play, outcome, lambda: play.together(schedule, sooner), restart, schedule.pair.after)

    async def watch(self, seconds: float) -> list[Seen]:
        """What the service sends meanwhile, with no request to serve."""
        self.parts.turns.clear()
        await asyncio.sleep(seconds)
        return list(self.parts.turns.unowned)

    async def learn_idling(self, seconds: float) -> None:
        await self._reset(restart=False)
        steps, parts = await self.watch(seconds), self.parts
        self.comparer.leave_out(await parts.stores.changes())
        parts.turns.idle, self.has_idled = IdleWork(steps, seconds), True
        reading = (step.wire for step in steps if not step.meaning.is_control)
        parts.pollers = Pollers(total(map(parts.stores.catalogue.access, reading)).reads, parts.turns.idle.period_s)

    async def _run(
        self,
        play: Play,
        outcome: Outcome,
        run: Callable[[], Awaitable[None]],
        restart: bool,
        after: Actor | None = None,
        judged: bool = True,
    ) -> Outcome:
        if time.monotonic() > self.deadline:
            raise OutOfTime
        await self._reset(restart, outcome.ids_moved)
        await self.parts.stores.raise_counters(outcome.raised)
        judges, writer = Judges(self._scenario), self.session.writer
        position, log = writer.position, self._stage.service and self._stage.service.log
        log_size = logs.size(log) if log else 0
        if judged:
            await judges.before(self._state(position))
        outcome.started = time.time()
        if after:
            prelude = Play(self.parts, Outcome())
            await self._finish(prelude, lambda: prelude.alone(after))
        since = writer.position
        await self._finish(play, run)
        outcome.finished, history = time.time(), list(writer.since(since))
        for actor, user in play.user_numbers().items():  # Also of a task that was cut short.
            own = (operation for operation in history if operation.user == user)
            outcome.operations.setdefault(actor, sorted(own, key=lambda operation: operation.sent))
        outcome.changes, outcome.background = await self.parts.stores.changes(), self.comparer.background
        self._must_restart = outcome.hung or outcome.held_too_long or bool(self._stage.exits())
        if judged and not self._must_restart:
            await self._judge(judges, position, outcome)
        if outcome.failures and log:
            outcome.traceback = logs.first_traceback(log, log_size)
        self.comparer.note(outcome)
        self.seen += history
        self.steps_seen += sum(bool(step.access.touched) for step in outcome.steps)
        return outcome

    async def _finish(self, play: Play, run: Callable[[], Awaitable[None]]) -> None:
        patience_s = 4 * self._scenario.timeout + 10
        left_s = self.deadline - time.monotonic() + _OVERTIME_S
        try:
            async with asyncio.timeout(min(patience_s, left_s)):
                await run()
        except TimeoutError:
            self._must_restart = True
            if left_s < patience_s:
                raise OutOfTime from None
            raise Unexplorable(f"a task had not returned after {patience_s:g} s; does it loop for ever?") from None
        finally:
            await play.end()

    async def _reset(self, restart: bool, move_ids: bool = False) -> None:
        parts = self.parts
        if not (restart or self._must_restart):
            with contextlib.suppress(CannotRestore):  # Such as for a lock that the service has not let go of.
                return await self._restore(move_ids)
        self.restarts, self._must_restart = self.restarts + 1, False
        await parts.processes.stop()
        await self._restore()  # A service may read its state when it starts, and may write some too.
        await parts.processes.start()
        if parts.turns.idle.steps and not self._has_idled_after_restart:
            await self._learn_idling_after_restart()
        await self._restore(move_ids)

    async def _learn_idling_after_restart(self) -> None:
        """New processes may do what the first had done before the start, such as to register themselves."""
        turns, self._has_idled_after_restart = self.parts.turns, True
        await self._restore()
        steps = await self.watch(_IDLE_AFTER_RESTART_S)
        self.comparer.leave_out(await self.parts.stores.changes())
        turns.idle = IdleWork([*turns.idle.steps, *steps], _IDLE_AFTER_RESTART_S)

    async def _restore(self, move_ids: bool = False) -> None:
        parts = self.parts
        with parts.turns.shut():
            restoring = parts.commander.restore(range(self.session.card.load.users))
            for result in await asyncio.gather(restoring, self._restore_stores(move_ids), return_exceptions=True):
                if result:
                    raise result
        self._wire.clear()
        parts.turns.clear()

    async def _restore_stores(self, move_ids: bool) -> None:
        """Each background transaction that had begun may end meanwhile, and spoil one try."""
        deadline = time.monotonic() + _RESTORE_TRIES_S
        while time.monotonic() < deadline:
            with contextlib.suppress(CannotRestore):
                return await self.parts.stores.restore(move_ids)
            await asyncio.sleep(0.01)
        await self.parts.stores.restore(move_ids)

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


@contextlib.asynccontextmanager
async def open_player(session: Session, tap: Tap, locator: Locator, budget_s: float) -> AsyncIterator[Player]:
    """Runs the scenario's set-up, and takes the state that it leaves for the start. It may raise SetUpFailed."""
    stage, commander, deadline = session.stage, Commander(session), time.monotonic() + budget_s
    users: Sequence[int] = range(session.card.load.users)
    await commander.set_up(users)
    await commander.save(users)
    code, processes = Code([stage.scenario.directory, stage.plan.cwd]), Processes(stage)

    def see(step: WireStep) -> Seen:
        return Seen(step, locator.locate(step, code), processes.is_workers(step.connection))

    settle_s = min(stage.scenario.settle, 2)
    linger_s = max(_WORKER_LINGER_S if stage.workers else _LINGER_S, settle_s)
    await asyncio.sleep(linger_s)  # For what the set-up has set off.
    async with open_stores(stage) as stores:
        await stores.mark()
        turns = Turns(tap, stores.catalogue, see)
        parts = Parts(
            tap=tap,
            turns=turns,
            stores=stores,
            processes=processes,
            commander=commander,
            habits=collections.defaultdict(Habits),
            serves_others={},
            linger_s=linger_s,
            settle_s=settle_s,
        )
        async with tap.recording(turns.hold) as wire:
            yield Player(session, parts, code, wire, deadline)
