"""Gathers what a profile learns through the tap: the steps under load, each task alone, and the statements' plans."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from loadgen.drive.driver import LoadProcessLost
from loadgen.profiler import postgres
from loadgen.profiler.code import Code
from loadgen.profiler.explain import Totals
from loadgen.profiler.plans import fetch_plans
from loadgen.profiler.traffic import Locate
from loadgen.profiler.watch import Evidence
from loadgen.runner.locating import Locator
from loadgen.runner.session import Session
from loadgen.runner.tapping import TapWatcher
from loadgen.runner.tracing import trace_tasks
from loadgen.runner.watcher import Watcher
from loadgen.scenario.model import Scenario
from loadgen.stage.plan import Plan
from loadgen.stage.stores import stores_of
from loadgen.tap.client import MOST_STEPS

_LEAST_IDLE_SHARE = 0.01
_QUIET_S, _LONGEST_BACKLOG_S = 0.3, 5.0


class TrafficWatcher(TapWatcher):
    """Give the session its `watchers`, which are none if there is no store to stand in front of.

    `warm_up` is what the stores showed during the warm-up: all there is, if requests time out already then.
    """

    def __init__(self, scenario: Scenario, plan: Plan, evidence: Evidence) -> None:
        self._evidence, self._locator = evidence, Locator()
        self.warm_up = Evidence()
        self._code = Code([scenario.directory, plan.cwd])
        tapped = plan.command and stores_of(scenario, plan.variant)
        self.watchers: list[Watcher] = [self, self._locator] if tapped else []
        self.notes: list[str] = []

    @contextlib.asynccontextmanager
    async def during(self, session: Session, measured: bool) -> AsyncIterator[None]:
        evidence, database = self._evidence if measured else self.warm_up, session.stage.database
        async with contextlib.AsyncExitStack() as stack:
            steps = await stack.enter_async_context(self.tap.recording())
            if database and not measured:
                await stack.enter_async_context(postgres.sampling(database.direct_dsn, evidence.activity))
            yield
        ended, weight = time.monotonic(), 1.0
        if len(steps) == MOST_STEPS:
            weight = (ended - steps[0].started) / (steps[-1].started - steps[0].started)
        evidence.traffic.add_load(steps, self._locate, ended, weight)

    async def finish(self, session: Session, evidence: Evidence, totals: Totals) -> None:
        """After the last round, so that it changes nothing that a check reads."""
        if not self.watchers:
            return
        traffic = evidence.traffic
        if _worth_tracing(evidence, totals, session) and (not session.stopped or await self._falls_quiet()):
            with contextlib.suppress(LoadProcessLost):
                for seen in (await trace_tasks(session, self.tap, self._locator, warm_up=False)).requests:
                    operation = seen.operation
                    steps = [(step.wire, step.sender) for step in seen.steps]
                    if operation.name in totals.operations and not operation.error:
                        traffic.add_alone(operation.name, operation.finished - operation.sent, steps)
        if database := session.stage.database:
            evidence.plans = await fetch_plans(database.direct_dsn, traffic.shapes)
        self.notes += self.tap.notes

    async def _falls_quiet(self) -> bool:
        """A service goes on with the requests that timed out, and no task is alone until those are done."""
        deadline = time.monotonic() + _LONGEST_BACKLOG_S
        async with self.tap.recording() as steps:
            while time.monotonic() < deadline:
                seen = len(steps)
                await asyncio.sleep(_QUIET_S)
                if len(steps) == seen and not self.tap.running:
                    return True
        return False

    @property
    def _locate(self) -> Locate:
        return lambda step: self._locator.locate(step, self._code)


def _worth_tracing(evidence: Evidence, totals: Totals, session: Session) -> bool:
    """It takes over a second, or a time-out for each task of a service that hangs.

    With one operation, it tells only of repeats and of pauses in transactions.
    """
    shapes = evidence.traffic.shapes
    # In a mix, the requests that repeat a step are only some of all.
    once = totals.requests * (1 if len(totals.operations) > 1 else 2)
    repeats = any(shape.is_work and shape.count > once for shape in shapes)
    if session.stopped:
        return repeats and not session.stage.exits()
    idle_s = sum(idle.seconds for idle in evidence.activity.idle.values())
    return bool(shapes) and (len(totals.operations) > 1 or repeats or totals.share(idle_s) > _LEAST_IDLE_SHARE)
