"""Judges one step of a capacity search: whether the service carried the load, and if not, why."""

from typing import NamedTuple

import msgspec

from loadgen.analysis.limits import starvation
from loadgen.analysis.refusals import TOLERATED
from loadgen.analysis.sample_size import shortfall
from loadgen.commands.capacity.backlog import Backlog
from loadgen.commands.capacity.queueing import Queueing
from loadgen.commands.capacity.user_count import UserCount, is_behind
from loadgen.results.capacity import Cause
from loadgen.results.figures import OperationFigures
from loadgen.results.result import VariantResult
from loadgen.results.verdict import Verdict
from loadgen.runner.scorecard import ERRORS, is_limit
from loadgen.scenario.limits import EVERY_OTHER, Limits
from loadgen.scenario.loads import Rate

_CLEARLY = 1.1


class Assessment(NamedTuple):
    """The verdict on one step.

    `final` is set where a longer step could only hide what this one has shown, and `faint` where the failure may be
    jitter. `more_users` is the number to try next, if the step had too few users and more can be had.
    """

    verdict: Verdict
    cause: Cause | None = None
    reason: str = ""
    final: bool = False
    faint: bool = False
    more_users: int | None = None


def judge_rate_step(
    result: VariantResult, load: Rate, queueing: Queueing | None, error_rate: float, users: UserCount
) -> Assessment:
    """Judges a step by its checks and its pace, and tells `users` what the step showed of the need for them."""
    found = Assessment("pass") if queueing and shortfall(result) else judge_checks(result)  # See proof.py.
    if queueing is None or result.schedule is None or found.cause == "invariant":
        return found
    found = _judge_pace(found, result, queueing, error_rate, users)
    if found.verdict == "pass":
        users.held(load.per_second, queueing)
    elif not (found.final or result.generator.starved) and users.ran_out(load.users, queueing, result.schedule):
        reason = f"all {load.users:,} users were busy, so the limit is the load's and not the service's"
        if (more := users.more(load.per_second, load.users, queueing, result.schedule)) > load.users:
            return Assessment("inconclusive", "generator", reason, more_users=more)
        remedy = "raise users= in the scenario's Rate, or shorten the tasks' sleeps"
        return Assessment("inconclusive", "generator", f"{reason}; {remedy}", final=True)
    return found._replace(faint=found.cause == "climbing" and (queueing.slight or queueing.filling))


def with_backlog(found: Assessment, backlog: Backlog | None) -> Assessment:
    """Fails a step that left a backlog. That is also the cause of a check that failed while its work was waiting."""
    if backlog is None or (found.cause == "invariant" and not backlog.outlasted_checks):
        return found
    if found.verdict != "fail":
        return Assessment("fail", "backlog", backlog.reason, faint=backlog.slight)
    return Assessment("fail", "backlog", f"{backlog.reason}; {found.reason}", final=found.final)


def judge_checks(result: VariantResult) -> Assessment:
    if result.verdict == "pass":
        return Assessment("pass")
    # A broken invariant says more than an exceeded limit, and no starved generator explains it.
    check = min(result.problems(), key=lambda check: (check.verdict != "fail", is_limit(check)))
    said = check.message.splitlines()[0].removesuffix(".")
    reason = said if said.startswith(f"{check.name} is ") else f"{check.name}: {said}"
    if check.verdict != "fail":
        return Assessment(result.verdict, "doubt", reason)
    if not is_limit(check):
        return Assessment("fail", "invariant", reason, final=True)
    return Assessment("fail", "limit", reason, final=check.name.partition("(")[0] == ERRORS)


def _judge_pace(
    checked: Assessment, result: VariantResult, queueing: Queueing, error_rate: float, users: UserCount
) -> Assessment:
    schedule = result.schedule
    if result.generator.starved:
        cause: Cause = "fake" if result.generator.limiting_fake else "generator"
        return Assessment("inconclusive", cause, starvation(result.generator))
    if checked.final:
        return checked
    if refused := turned_away(queueing, error_rate):
        return refused
    behind = schedule is not None and is_behind(schedule) and not result.errors
    if behind and users.kept_its_pace(queueing) and (queueing.climbing or checked.verdict != "pass"):
        return Assessment("inconclusive", "generator", "tasks started late while the service kept its pace")
    if checked.verdict == "fail":
        return checked
    if queueing.climbing:
        return Assessment("fail", "climbing", f"latency was still climbing, as {queueing.climb}")
    if schedule and schedule.dropped:
        return Assessment("fail", "climbing", f"{schedule.dropped:,} of {schedule.due:,} tasks never found a free user")
    if schedule and schedule.silent > TOLERATED * schedule.due:
        silent = f"{schedule.silent:,} of {schedule.due:,} tasks sent nothing, so the service was not offered this rate"
        return Assessment("inconclusive", "doubt", f"{silent}; let each task send a request", final=True)
    return checked


def turned_away(queueing: Queueing, error_rate: float) -> Assessment | None:
    """Fails a step in which the service refused too much. Refusing is quick, but does not carry the load."""
    if queueing.shed > error_rate * queueing.operations:
        return Assessment("fail", "limit", f"{queueing.shed:,} requests were turned away with 429 or 503", True)
    if queueing.refused <= TOLERATED * queueing.operations:
        return None
    refused = f"{queueing.refused:,} of {queueing.operations:,} requests were refused, most often {queueing.refusal}"
    return Assessment("fail", "limit", f"{refused}; if that is by design, name their statuses in allow=", True)


def with_offered_floors(limits: Limits, operations: list[OperationFigures], duration_s: float) -> Limits:
    """Keeps each floor under throughput only if the step clearly offered that much, since any other would fail it."""
    offered = {each.name: each.requests.total / duration_s for each in operations}
    named = limits.per or {}
    others = min((rate for name, rate in offered.items() if name not in named), default=0.0)

    def kept(own: Limits, rate: float) -> Limits:
        reached = rate >= _CLEARLY * (own.min_throughput or 0)
        return own if reached else msgspec.structs.replace(own, min_throughput=None)

    per = {name: kept(own, others if name == EVERY_OTHER else offered.get(name, 0.0)) for name, own in named.items()}
    return msgspec.structs.replace(kept(limits, sum(offered.values())), per=per or limits.per)


def missed_floors(limits: Limits, throughput: float, operations: list[OperationFigures]) -> list[str]:
    """Describes each floor that a step's throughput is below."""
    per = limits.per or {}
    floors = [("min_throughput", limits, throughput)] + [
        (f"min_throughput({each.name[:200]})", per.get(each.name) or per.get(EVERY_OTHER) or Limits(), each.throughput)
        for each in operations
    ]
    return [
        f"{name} asks for {own.min_throughput:,g} a second and gets {rate:,.0f}"
        for name, own, rate in floors
        if own.min_throughput and rate < own.min_throughput
    ]
