"""One step of a capacity search: put one level of load on the service, and say whether it held."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

import msgspec

from loadgen.analysis.limits import starvation
from loadgen.analysis.queueing import Queueing, read_queueing
from loadgen.analysis.refusals import TOLERATED
from loadgen.results.capacity import Cause, Step
from loadgen.results.result import VariantResult
from loadgen.results.verdict import Verdict
from loadgen.runner.context import Run
from loadgen.runner.hang import HangWatcher
from loadgen.runner.scorecard import Scorecard, is_limit
from loadgen.runner.session import Session
from loadgen.scenario.limits import Limits
from loadgen.scenario.loads import Burst, Rate
from loadgen.stage.plan import Plan

WARM_UP_S = 0.5
# A service given by URL cannot be restarted, so it gets time to finish what its callers gave up on.
DRAIN_S = 0.5
DRAIN_AFTER_TIME_OUTS_S = 5.0


@dataclass(frozen=True)
class Trial:
    step: Step
    card: Scorecard
    slight_climb: bool = False


class Trials:
    """A service that we start gets a fresh stage for each step, so no step inherits a queue or a broken invariant."""

    def __init__(self, run: Run, plan: Plan, steps: list[Step]) -> None:
        self._run, self._plan, self._steps = run, plan, steps
        self._kept: Session | None = None
        self._service_s: float | None = None

    async def rate(self, load: Rate, *, confirming: bool = False) -> Trial:
        card, queueing = self._run.scorecard(self._plan, load), None
        # A floor under throughput would fail the steps that do not clearly offer that much.
        floor = card.limits.min_throughput
        card.limits = card.limits.without_floors()
        if floor is not None and load.per_second >= 1.1 * floor:
            card.limits = msgspec.structs.replace(card.limits, min_throughput=floor)
        async with self._session(card, f"{load.per_second:g}-per-second", keep=bool(self._plan.url)) as session:
            # Half the rate, so that the warm-up leaves no queue behind.
            warm_up = Rate(per_second=load.per_second / 2, duration=WARM_UP_S, users=load.users)
            if load.per_second >= 40:
                await session.round(warm_up, measured=False)
            position = session.writer.position
            if round := await session.round(load):
                queueing = read_queueing(session.writer.since(position), round.started_s, load.duration)
        result = card.result()
        verdict, cause, reason = self._assess(result, card.limits, queueing)
        if verdict == "pass" and queueing:
            self._service_s = queueing.service_s
        slight = cause == "climbing" and queueing is not None and queueing.slight
        return Trial(self._note(load.per_second, card, verdict, cause, reason, confirming), card, slight)

    async def burst(self, load: Burst) -> Trial:
        """Latency is no concern here: any large burst is slow."""
        card = self._run.scorecard(self._plan, load)
        card.limits = card.limits.on_errors_only()
        async with self._session(card, f"{load.users}-users", keep=False) as session:
            await session.play(load)
        verdict, cause, reason = _by_checks(card.result())
        return Trial(self._note(load.users, card, verdict, cause, reason, False), card)

    @contextlib.asynccontextmanager
    async def _session(self, card: Scorecard, part: str, keep: bool) -> AsyncIterator[Session]:
        """A URL keeps one session, so that its checks remember the unknown outcomes that may still land."""
        if not keep:
            async with self._run.session(card, part=part, watchers=[HangWatcher(self._run)]) as session:
                yield session
        else:
            self._kept = self._kept or await self._run.stack.enter_async_context(self._run.session(card))
            session = self._kept
            card.folder = self._run.folder.relative(session.folder)
            session.card, session.label, session.stopped = card, f"{self._plan.name} {part}", False
            yield session
            card.running = False
        if self._plan.url:
            await asyncio.sleep(DRAIN_AFTER_TIME_OUTS_S if any(round.timeouts for round in card.rounds) else DRAIN_S)

    def _assess(
        self, result: VariantResult, limits: Limits, queueing: Queueing | None
    ) -> tuple[Verdict, Cause | None, str]:
        verdict, cause, reason = _by_checks(result)
        if cause == "invariant" or queueing is None:
            return verdict, cause, reason
        if result.generator.starved:
            return "inconclusive", "generator", starvation(result.generator)
        schedule = result.schedule
        behind = schedule is not None and schedule.late + schedule.dropped > schedule.due / 20
        unhurried = self._service_s is not None and queueing.service_s < 1.2 * self._service_s + 0.002
        if behind and unhurried and (queueing.climbing or verdict != "pass") and not result.errors:
            return "inconclusive", "generator", "tasks waited for a free user while the service kept its pace"
        if verdict == "fail":
            return verdict, cause, reason
        if queueing.shed > limits.error_rate * result.requests.total:
            return "fail", "limit", f"{queueing.shed:,} requests were turned away with 429 or 503"
        if (unexpected := sum(each.refused for each in result.operations)) > TOLERATED * result.requests.total:
            refused = f"{unexpected:,} of {result.requests.total:,} requests were refused"
            return "fail", "limit", f"{refused}; if that is by design, name their statuses in allow="
        if queueing.refused > queueing.operations / 2:
            refused = f"{queueing.refused:,} of {queueing.operations:,} requests were not ok"
            return "fail", "limit", f"{refused}; if that is by design, name their statuses in allow="
        if queueing.climbing:
            return "fail", "climbing", f"latency was still climbing, as {queueing.climb}"
        if schedule and schedule.dropped:
            return "fail", "climbing", f"{schedule.dropped:,} of {schedule.due:,} tasks never found a free user"
        return verdict, cause, reason

    def _note(
        self, level: float, card: Scorecard, verdict: Verdict, cause: Cause | None, reason: str, confirming: bool
    ) -> Step:
        result = card.result()
        step = Step(
            level=level,
            verdict=verdict,
            cause=cause,
            reason=reason,
            confirming=confirming,
            throughput=result.throughput,
            latency=result.latency,
            errors=result.errors,
            schedule=result.schedule,
            generator_cpu=result.generator.cpu,
            folder=card.folder,
        )
        self._steps.append(step)
        self._run.options.progress.note(f"{level:,g}: {self._run.workspace.redactor.text(step.reason) or 'held'}")
        return step


def _by_checks(result: VariantResult) -> tuple[Verdict, Cause | None, str]:
    if result.verdict == "pass":
        return "pass", None, ""
    # A broken invariant says more than an exceeded limit, and no starved generator explains it.
    check = min(result.problems(), key=lambda check: (check.verdict != "fail", is_limit(check)))
    cause: Cause = "doubt" if check.verdict != "fail" else "limit" if is_limit(check) else "invariant"
    return result.verdict, cause, f"{check.name}: {check.message.splitlines()[0]}"
