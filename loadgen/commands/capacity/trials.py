"""Takes the steps of a capacity search. Each puts one level of load on the service, and says whether it held."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

from loadgen.analysis.sample_size import shortfall
from loadgen.commands.capacity.backlog import Backlog, BacklogWatcher
from loadgen.commands.capacity.queueing import Queueing, read_queueing
from loadgen.commands.capacity.saturation import CoreUse, CoreWatcher
from loadgen.commands.capacity.step_verdict import (
    Assessment,
    judge_checks,
    judge_rate_step,
    turned_away,
    with_backlog,
    with_offered_floors,
)
from loadgen.commands.capacity.user_count import UserCount
from loadgen.history.history import History
from loadgen.history.operation import SOCKET_METHOD
from loadgen.results.capacity import CapacityStep
from loadgen.results.result import RoundResult
from loadgen.runner.context import Run
from loadgen.runner.scorecard import Scorecard
from loadgen.runner.session import Session
from loadgen.runner.watchers.hang import HangWatcher
from loadgen.runner.watchers.other_load import OtherLoadWatcher
from loadgen.scenario.loads import Burst, Rate
from loadgen.stage.plan import Plan

WARM_UP_S = 0.5
# A service given by URL cannot be restarted, so it gets time to finish what its callers gave up on.
DRAIN_S = 0.5
DRAIN_AFTER_TIME_OUTS_S = 5.0


@dataclass(frozen=True)
class Trial:
    step: CapacityStep
    card: Scorecard
    assessment: Assessment
    cores: CoreUse
    backlog: Backlog | None = None


class Trials:
    """Runs the steps.

    A service that we start gets a fresh stage for each step, so no step inherits a queue or a broken invariant.
    """

    def __init__(self, run: Run, plan: Plan, steps: list[CapacityStep]) -> None:
        self._run, self._plan, self._steps = run, plan, steps
        self._kept: Session | None = None
        self._kept_users = 0
        self._keeping = contextlib.AsyncExitStack()
        self._other_load, self._cores, self._backlog = OtherLoadWatcher(), CoreWatcher(), BacklogWatcher(run, plan)

    async def rate(self, load: Rate, users: UserCount, *, confirming: bool) -> Trial:
        card, queueing, backlog = self._run.scorecard(self._plan, load), None, None
        await self._backlog.learn_rest()
        limits, card.limits = card.limits, card.limits.without_floors()
        async with self._session(card, f"{load.per_second:g}-per-second", keep=bool(self._plan.url)) as session:
            await self._backlog.until_started(session.stage)
            # The warm-up has half the rate, so that it leaves no queue behind.
            warm_up = Rate(per_second=load.per_second / 2, duration=WARM_UP_S, users=load.users)
            if load.per_second >= 40:
                await session.round(warm_up, measured=False)
            position = session.writer.position
            async with self._backlog.watching(load):
                if round := await session.round(load):
                    history = session.writer.since(position)
                    queueing = read_queueing(history, round.started_s, load.duration, card.caps)
                    card.limits = with_offered_floors(limits, card.result().operations, round.duration_s)
                    if _took_its_requests(round, history, queueing, limits.error_rate):
                        backlog = await self._backlog.judge(session, load, confirming=confirming)
        found = judge_rate_step(card.result(), load, queueing, limits.error_rate, users)
        return self._record(load.per_second, card, with_backlog(found, backlog), confirming, backlog)

    async def close(self) -> None:
        """Ends the session that was kept for a URL."""
        await self._keeping.aclose()
        self._kept = None

    async def burst(self, load: Burst) -> Trial:
        """Judges a burst by its checks and errors. Latency is left out, since any large burst is slow."""
        card = self._run.scorecard(self._plan, load)
        card.limits = card.limits.on_errors_only()
        async with self._session(card, f"{load.users}-users", keep=False) as session:
            await session.play(load)
        return self._record(load.users, card, judge_checks(card.result()), confirming=False)

    @contextlib.asynccontextmanager
    async def _session(self, card: Scorecard, part: str, keep: bool) -> AsyncIterator[Session]:
        """Opens the session for a step.

        A URL keeps one session, so that its checks remember the unknown outcomes that may still land.
        """
        self._other_load.latest, self._cores.latest = None, CoreUse()
        watchers = [self._other_load, self._cores, self._backlog]
        if not keep:
            async with self._run.session(card, part=part, watchers=[HangWatcher(self._run), *watchers]) as session:
                yield session
        else:
            if self._kept and card.load.users > self._kept_users:
                await asyncio.sleep(DRAIN_S)
                await self.close()
            if self._kept is None:
                opening = self._run.session(
                    card, part=f"{card.load.users}-users" if self._kept_users else "", watchers=watchers
                )
                self._kept, self._kept_users = await self._keeping.enter_async_context(opening), card.load.users
                # This is pushed after the load processes, which come with the first session and must outlast this one.
                self._run.stack.push_async_exit(self._keeping)
            session = self._kept
            card.folder = self._run.folder.relative(session.folder)
            session.card, session.label, session.stopped = card, f"{self._plan.name} {part}", False
            yield session
            card.running = False
        if self._plan.url:
            await asyncio.sleep(DRAIN_AFTER_TIME_OUTS_S if any(round.timeouts for round in card.rounds) else DRAIN_S)

    def _record(
        self, level: float, card: Scorecard, found: Assessment, confirming: bool, backlog: Backlog | None = None
    ) -> Trial:
        result = card.result()
        step = CapacityStep(
            level=level,
            verdict=found.verdict,
            cause=found.cause,
            reason=found.reason,
            confirming=confirming,
            lacks_samples=found.verdict == "pass" and bool(shortfall(result)),
            throughput=result.throughput,
            latency=result.latency,
            errors=result.errors,
            schedule=result.schedule,
            generator_cpu=result.generator.cpu,
            folder=card.folder,
            duration_s=card.load.seconds,
            users=card.load.users,
            warm_ups=[round.index for round in card.rounds if not round.measured],
            other_load=self._other_load.latest,
        )
        self._steps.append(step)
        self._run.options.progress.note(f"{level:,g}: {self._run.workspace.redactor.text(step.reason) or 'held'}")
        return Trial(step, card, found, self._cores.latest, backlog)


def _took_its_requests(round: RoundResult, history: History, queueing: Queueing, error_rate: float) -> bool:
    """Says whether the service kept up with the requests. If it did not, the work after the load is theirs.

    The wait for a message on a WebSocket is left out, since that may be the wait for a job.
    """
    if round.generator.starved or turned_away(queueing, error_rate):
        return False
    requests = [each for each in history if each.method != SOCKET_METHOD] if queueing.climbing or round.timeouts else []
    climbing = read_queueing(requests, round.started_s, queueing.duration_s).climbing
    return not (climbing or any(each.error == "timeout" for each in requests))
