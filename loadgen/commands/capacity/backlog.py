"""Finds out whether a step left work behind that grows with the length of the load, and who had it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass

from loadgen.commands.capacity import activity
from loadgen.commands.capacity.late_work import LONGEST_PAUSE_S, LateWork, Rest, Sign, Ticks, is_growth
from loadgen.commands.capacity.saturation import cpu_seconds
from loadgen.runner.context import Run
from loadgen.runner.session import Session
from loadgen.runner.watchers.base import Watcher
from loadgen.scenario.loads import Rate
from loadgen.stage.plan import Plan
from loadgen.stage.stage import Stage
from loadgen.stage.state import State

# A system rests once it has been quiet for a while. A job may wait in silence, so `settle` lengthens that while.
_SHORTEST_QUIET_S, _LONGEST_QUIET_S, _QUIET_SHARE = 0.5, 15.0, 0.25
# Work is waited for this long, or for the scenario's `settle`. What lasts longer is a backlog without further proof.
_LEAST_WAIT_S = 5.0
_CONTROL_SHARE, _FEWEST_CONTROL_TASKS = 0.25, 3
_STARTING_CORES = 0.1
_PRIMING_PER_S = 10
_SLIGHT_S = 0.5


@dataclass(frozen=True)
class Backlog:
    """`who` names the processes that may have had it. It is `slight` if jitter may have done as much.

    If it `outlasted_checks`, they were last judged while work was still waiting.
    """

    reason: str
    who: list[str]
    slight: bool
    outlasted_checks: bool


@dataclass
class _Recording:
    """Holds what was seen from `since_s` on."""

    since_s: float
    ticks: Mapping[Sign, Ticks]
    queues: activity.QueueWatch
    ended: bool = True

    def moments(self, rest: Rest, session: Session, since_s: float) -> dict[Sign, list[float]]:
        """Returns when each sign showed work, leaving out the answers to a check or to the probe."""
        found = {}
        for sign, ticks in self.ticks.items():
            of_checks = session.judges.asked if sign.kind != "worker" else []
            spans = [*of_checks, *(self.queues.asked if sign.kind in ("worker", "service") else [])]
            spans = [(began_s, ended_s + activity.TICK_S) for began_s, ended_s in spans if ended_s > since_s - 1]
            own = [
                (at_s, 0.0 if any(began_s <= at_s <= ended_s for began_s, ended_s in spans) else amount)
                for at_s, amount in ticks
                if at_s >= since_s
            ]
            found[sign] = sorted([*rest.busy_moments(sign, own), *self.queues.moved.get(sign, ())])
        return found


class BacklogWatcher(Watcher):
    """Watches what the system does from the end of a round's schedule until it rests. One serves a whole search."""

    def __init__(self, run: Run, plan: Plan) -> None:
        self._run, self._plan, scenario = run, plan, run.scenario
        self._quiet_s = _SHORTEST_QUIET_S
        if scenario.workers or scenario.settle:
            self._quiet_s = min(_LONGEST_QUIET_S, max(LONGEST_PAUSE_S, _QUIET_SHARE * scenario.settle))
        self._wait_s = max(_LEAST_WAIT_S, scenario.settle)
        self._rest: Rest | None = None
        self._delays_s: list[float] = []
        self._usually_queued = 0
        self._watch: asyncio.Task[_Recording] | None = None
        self._next: tuple[Rate, float] | None = None

    async def learn_rest(self) -> None:
        """Measures an idle system on a stage of its own, after a few tasks: some threads start only with the first."""
        run, plan = self._run, self._plan
        if self._rest or not (plan.command or plan.workers or plan.services or run.scenario.gauges):
            self._rest = self._rest or Rest({}, 0.0)
            return
        priming = Rate(per_second=_PRIMING_PER_S, duration=len(run.scenario.tasks) / _PRIMING_PER_S, users=1)
        async with run.session(run.scorecard(plan, priming), part="at-rest") as session:
            await self.until_started(session.stage)
            await session.round(priming, measured=False)
            await asyncio.sleep(self._quiet_s / 4)
            stretches = []
            for _ in range(2):
                async with activity.recording(_state(session)) as ticks:
                    await asyncio.sleep(self._quiet_s)
                stretches.append(ticks)
            self._usually_queued = await activity.count_queued(session.stage)
        self._rest = Rest.of(stretches, self._quiet_s)

    async def until_started(self, stage: Stage) -> None:
        """Waits for workers that have no `ready`, since jobs that wait for one to start would pass for a backlog."""
        deadline = stage.workspace.now() + self._wait_s
        while any(not each.ready for each in self._plan.workers) and stage.workspace.now() < deadline:
            before = sum(cpu_seconds(stage.workers).values())
            await asyncio.sleep(LONGEST_PAUSE_S)
            if sum(cpu_seconds(stage.workers).values()) - before < _STARTING_CORES * LONGEST_PAUSE_S:
                return

    @contextlib.asynccontextmanager
    async def watching(self, load: Rate, at_least_s: float = 0.0) -> AsyncIterator[None]:
        """Watches the round of `load` that the block runs. The watch ends with the block."""
        self._next = load, at_least_s
        try:
            yield
        finally:
            watch, self._watch, self._next = self._watch, None, None
            if watch:
                watch.cancel()
                await asyncio.wait([watch])

    @contextlib.asynccontextmanager
    async def during(self, session: Session, measured: bool) -> AsyncIterator[None]:
        drained = asyncio.Event()
        if self._next:
            self._watch = asyncio.create_task(self._follow(session, *self._next, drained))
        yield
        drained.set()

    async def _late_work(self, session: Session) -> LateWork:
        """Waits until the system rests. Call it in `watching`, once the round has been judged."""
        assert self._watch and self._rest
        seen = await self._watch
        since_s, moments = seen.since_s, seen.moments(self._rest, session, seen.since_s)
        workers = {sign.name: ticks for sign, ticks in seen.ticks.items() if sign.kind == "worker"}
        return LateWork(
            moments={sign: [at_s - since_s for at_s in own] for sign, own in moments.items()},
            progress=[at_s - since_s for at_s in session.judges.progress],
            awake=[name for name, ticks in workers.items() if any(amount for _, amount in ticks)],
            ended=seen.ended,
        )

    async def judge(self, session: Session, load: Rate, *, confirming: bool) -> Backlog | None:
        """Sets the work after a step against that after a control: a shorter load of the same rate.

        A step that is not `confirming` needs no control if an earlier one has shown as long a delay.
        """
        late = await self._late_work(session)
        outlasted = not late.ended or late.last_s >= self._run.scenario.settle
        if not late.ended:
            reason = f"work piled up, and was still going on {self._wait_s:g} s after the load"
            return Backlog(f"{reason} (if it is meant to take that long, raise settle=)", late.who(), False, outlasted)
        # After a control that is shorter than a delay, the delayed work is a short burst, which a noisy sign can hide.
        visible_s = min(late.last_s + 2 * activity.TICK_S, 2 * self._quiet_s, load.duration / 2)
        control_s = max(_CONTROL_SHARE * load.duration, _FEWEST_CONTROL_TASKS / load.per_second, visible_s)
        longer_by_s = load.duration - control_s
        if not is_growth(late, 0.0 if confirming else min(self._delays_s, default=0.0), longer_by_s):
            return None
        control = Rate(per_second=load.per_second, duration=control_s, users=load.users)
        async with self.watching(control, at_least_s=late.last_s):
            if not await session.round(control, measured=False):
                return None  # The step has failed, or is in doubt, for another reason.
            delay_s = (await self._late_work(session)).at_most_s
        if not is_growth(late, delay_s, longer_by_s):
            self._delays_s.append(delay_s)
            return None
        reason = (
            f"work piled up: it went on for {late.at_least_s:.1f} s after {load.duration:.3g} s of load, "
            f"and for {delay_s:.1f} s after {control_s:.3g} s"
        )
        return Backlog(reason, late.who(), late.at_least_s - delay_s < _SLIGHT_S, outlasted)

    async def _follow(self, session: Session, load: Rate, at_least_s: float, drained: asyncio.Event) -> _Recording:
        """Begins at the end of the schedule and not at the last answer, since tasks may wait for their jobs."""
        rest, now = self._rest, session.stage.workspace.now
        assert rest
        await asyncio.sleep(load.duration)
        async with activity.recording(_state(session)) as ticks, contextlib.AsyncExitStack() as stack:
            seen = _Recording(now(), ticks, activity.QueueWatch(self._usually_queued))
            await drained.wait()
            following = asyncio.create_task(activity.follow_queues(session.stage, seen.queues, self._wait_s))
            stack.callback(following.cancel)
            drained_s = busy_s = now()
            busy_until = dict.fromkeys(ticks, drained_s)

            def rests_s() -> float:
                return max(busy_s + rest.quiet_s, seen.since_s + at_least_s)

            while seen.ended and (now() < rests_s() or (seen.queues.has_work and not following.done())):
                await asyncio.sleep(2 * activity.TICK_S)
                for sign, moments in seen.queues.moved.items():
                    busy_until[sign], busy_s = max(busy_until[sign], moments[-1]), max(busy_s, moments[-1])
                for sign, moments in seen.moments(rest, session, now() - 3 * rest.quiet_s).items():
                    # A sign that has rested stays out, or the heartbeats of two would add up to work without end.
                    for at_s in moments:
                        if 0 < at_s - busy_until[sign] <= rest.quiet_s:
                            busy_until[sign], busy_s = at_s, max(busy_s, at_s)
                seen.ended = busy_s < drained_s + self._wait_s
        if seen.ended and seen.queues.has_work:
            # Those items never moved, so no later step waits for them, and the heartbeats meanwhile were no work.
            self._usually_queued = seen.queues.waiting
            seen.ticks = {sign: [tick for tick in own if tick[0] <= rests_s()] for sign, own in ticks.items()}
        return seen


def _state(session: Session) -> State:
    history = session.writer.since(0)
    return State(round=0, load=session.card.load, history=history, all_history=history, stage=session.stage)
