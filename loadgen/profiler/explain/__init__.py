"""Turns the evidence and the code into a few findings, with causes before their symptoms. It measures nothing."""

import itertools

import msgspec

from loadgen.probe.code import Code
from loadgen.profiler.explain import database, idle, locks, ranking, saturation, steps, threads, workers
from loadgen.profiler.explain.account import Cause, settle, unmeasured
from loadgen.profiler.explain.awaits import slow_awaits
from loadgen.profiler.explain.layers import busy_code
from loadgen.profiler.explain.sources import Sources
from loadgen.profiler.explain.stores import where_time_went
from loadgen.profiler.explain.totals import Totals
from loadgen.profiler.watch import ProfileEvidence
from loadgen.results.findings import Finding, Usage

__all__ = ["Totals", "explain", "sources_of"]

_MOST_FINDINGS = 5


def explain(evidence: ProfileEvidence, usage: list[Usage], code: Code, totals: Totals) -> list[Finding]:
    """The services share one account of request time. No request waits for a worker, so each has its own."""
    serving = evidence.without_workers()
    serving_usage = [each for each in usage if each.process not in evidence.workers]
    found = _account(serving, serving_usage, code, totals)
    for name in evidence.workers:
        own, own_usage = evidence.of_process(name), [each for each in usage if each.process == name]
        theirs = _account(own, own_usage, code, workers.totals_of(own, totals), workers.busy(name, evidence, code))
        found += [msgspec.structs.replace(each, in_worker=True) for each in theirs]
    if all(each.kind == "generator" or ranking.is_minor(each) for each in found):
        message = f"No one cause stands out. {where_time_went(serving, serving_usage, totals)}"
        found.append(Finding(kind="time", message=message))
    found += [database.counted_deadlocks(each) for each in evidence.activities.values() if each.deadlocks]
    return ranking.rank(found)[:_MOST_FINDINGS]


def _account(
    evidence: ProfileEvidence, usage: list[Usage], code: Code, totals: Totals, jobs: dict[Cause, float] | None = None
) -> list[Finding]:
    """Enters each wait that was measured, and then what it waits for, from the surest evidence to the least sure."""
    sources, activities = sources_of(evidence, code, totals), evidence.activities.values()
    waits = locks.waiting(evidence.waits, evidence.samples, code, totals)
    guessed = [] if evidence.probed else threads.locks_without_probe(evidence.samples, totals)
    blocked = [each for activity in activities for each in database.blocked(activity, sources, totals)]
    slow = steps.costly(evidence, sources, totals)
    measured = [*(each.cause for each in waits), *(each.cause for each in slow), *guessed, *blocked]
    rest = unmeasured(measured, totals)
    stalls = busy_code(evidence, usage, code, totals)
    full = saturation.saturated(evidence, usage, stalls, totals)
    idling = [
        each for activity in activities for each in idle.causes(activity, sources, waits, evidence.probed, totals)
    ]

    for step, stall in itertools.product(slow, stalls):
        step.relate_to(stall)
    for wait in waits:
        wait.cause.waits_for(wait.behind([stall for stall in stalls if stall.is_blocking]))
        if wait.is_pool:
            wait.cause.waits_for(database.holding(blocked, wait.hold_seconds))
        if wait.kind in ("pool", "queue"):
            wait.cause.waits_for({each.cause: each.part_of(wait.hold_seconds) for each in idling})
        computing = [stall for stall in stalls if not stall.is_blocking]
        wait.cause.waits_for(wait.behind(computing) or wait.behind_gil(computing, evidence.samples, code, totals))
        wait.cause.waits_for({step.cause: wait.part_at(step.line, code) for step in slow if step.is_fault})
        if wait.is_pool:
            wait.cause.waits_for({each.cause: each.part for each in full if each.stops(wait.cause.pids)})

    rest_s = rest.seconds or totals.latency_s
    rest.waits_for({stall.cause: max(stall.occupancy, stall.seconds / rest_s) for stall in stalls})
    if not evidence.probed:  # The service's pool is then unseen, and is as large as its number of sessions.
        sessions_s = database.sessions_s(activities, totals)
        rest.waits_for(database.holding(blocked, sessions_s))
        rest.waits_for({each.cause: each.part_of(sessions_s) for each in idling})
    awaits = slow_awaits(evidence.awaits, code, totals, known={step.line for step in slow})
    rest.waits_for({cause: seconds / rest_s for cause, seconds in awaits.items()})
    for cause in awaits:  # Another service that is out of CPU answers late, and is most likely what is awaited.
        cause.waits_for({each.cause: each.part for each in full if each.is_full and not each.stops(cause.pids)})
    # Where the services are not short of CPU, the unseen queue is for whatever the slow steps hold.
    is_idle = saturation.is_idle(evidence.samples, usage, totals)
    rest.waits_for({step.cause: step.part_of_work for step in slow if is_idle or step.is_waste})
    rest.waits_for({each.cause: each.part for each in full})
    rest.waits_for(jobs or {})

    return [
        _completed(finding, cause, evidence, sources) for cause, finding in settle([*measured, rest], totals).items()
    ]


def _completed(finding: Finding, cause: Cause, evidence: ProfileEvidence, sources: Sources) -> Finding:
    process = finding.process or evidence.process_of(cause.pids or evidence.pids_at(finding.file, finding.line))
    is_unsaid = process and not finding.process and len(set(evidence.names.values())) > 1
    operation = finding.operation or sources.operation_at(finding.file, finding.line)
    message = f"In {process}: {finding.message}" if is_unsaid else finding.message
    return msgspec.structs.replace(finding, message=message, process=process, operation=operation)


def sources_of(evidence: ProfileEvidence, code: Code, totals: Totals) -> Sources:
    frames = {frame for stacks in evidence.stacks().values() for stack in stacks for frame in stack}
    return Sources(filter(code.is_users, frames), evidence.traffic, totals.operations)
