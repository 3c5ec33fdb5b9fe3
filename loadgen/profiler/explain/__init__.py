"""Turns the evidence and the code into a few findings, with causes before their symptoms. It measures nothing."""

from collections.abc import Iterable

import msgspec

from loadgen.probe.code import Code, Frame
from loadgen.profiler.explain import database, idle, locks, ranking, repeats, scans, stores, threads
from loadgen.profiler.explain.awaits import slow_awaits
from loadgen.profiler.explain.blocking import blocking_calls
from loadgen.profiler.explain.gil import gil_queue
from loadgen.profiler.explain.sources import Sources
from loadgen.profiler.explain.totals import LEAST_SHARE, Totals, total_share
from loadgen.profiler.explain.weights import Weights
from loadgen.profiler.spy import RATE
from loadgen.profiler.watch import ProfileEvidence
from loadgen.results.findings import Finding, Usage
from loadgen.stores.kinds import KINDS, is_database

__all__ = ["Totals", "explain", "sources_of"]

_MOST_FINDINGS = 5
_BUSY_CORES = 0.8
_IDLE_CORES = 0.5


def explain(evidence: ProfileEvidence, usage: list[Usage], code: Code, totals: Totals) -> list[Finding]:
    """Finds what stops other requests outright, then work that need not be done, then the symptoms that are left."""
    samples, activities, sources = evidence.samples, evidence.activities.values(), sources_of(evidence, code, totals)
    cores = sum(group.cpu_cores for group in usage if group.name == "service")
    causes = locks.causes(evidence.waits)
    sending = {sender.frame[:2] for shape in evidence.traffic.shapes for sender in shape.senders if sender.frame}
    pools = [cause for cause in causes if cause.is_pool or locks.guards_connections(cause, code, sending)]
    # A queue that the probe did not see, and that is not for a core, is for whatever the slow steps hold.
    unseen_queue = max(cores, _wanted_cores(evidence, totals)) < _IDLE_CORES and not _lock_findings(pools, code, totals)
    blocked_seconds = sum(activity.blocked_s for activity in activities)
    queued_seconds = _pass_to_database(causes, blocked_seconds)
    if unseen_queue and not evidence.probed:
        queued_seconds = _queued_behind_locks(evidence, totals)
    queued_ratio = queued_seconds / blocked_seconds if blocked_seconds else 0.0
    repeated = repeats.repeats(sources, totals)
    hot = threads.hot_functions(samples, code, totals, cores)
    if hot:
        for_gil = gil_queue(samples, totals)
        for cause in causes:
            locks.pass_to_gil(cause, for_gil, code, totals)
    blocking = [each for each in blocking_calls(samples, code, totals) if not repeats.includes(repeated, each)]
    stopping = [
        *blocking,
        *_with_py_spy(_lock_findings([each for each in causes if each not in pools], code, totals), evidence, totals),
        *(each for activity in activities for each in database.lock_findings(activity, queued_ratio, sources, totals)),
    ]
    weights = Weights(evidence.traffic, totals, pools, rest=1 - total_share(stopping))
    wasted = _wasted_work(evidence, repeated, sources, weights)
    idling = [each for activity in activities for each in idle.findings(activity, sources, weights, evidence.probed)]
    calls = [stores.slow_call(shape, sources, weights, unseen_queue) for shape in evidence.traffic.shapes]
    queue = weights if unseen_queue else None
    waiting = [
        *filter(None, calls),
        *(each for activity in activities for each in database.slow_statements(activity, sources, totals, queue)),
        *slow_awaits(evidence.awaits, code, totals, total_share(hot + blocking)),
    ]
    behind_calls = sum(weights.queued_behind(Frame(each.file or "", each.line or 0, "")) for each in calls if each)
    holding = [each for each in idling if (each.share or 0) >= ranking.LEADING_SHARE]
    _pass_to_findings(pools, total_share(wasted + holding) + behind_calls, totals)
    _pass_to_busy_code(causes, hot + blocking)
    symptoms = [
        each
        for each in hot
        if not (wasted and (repeats.includes(repeated, each) or _is_cost_of_sending(each, evidence)))
    ]
    findings = ranking.rank(stopping + wasted + idling, _lock_findings(pools, code, totals) + waiting + symptoms)
    return [
        msgspec.structs.replace(each, operation=each.operation or sources.operation_at(each.file, each.line))
        for each in _with_general_findings(findings, evidence, usage, totals)[:_MOST_FINDINGS]
    ]


def _with_general_findings(
    findings: list[Finding], evidence: ProfileEvidence, usage: list[Usage], totals: Totals
) -> list[Finding]:
    """Adds the findings with no line: a process that is out of CPU, where the time went, and a count of deadlocks."""
    findings = ranking.rank(findings, _saturation(usage, findings, totals, evidence.activities))
    if all(finding.kind == "generator" for finding in findings):
        message = f"No one cause stands out. {stores.where_time_went(evidence, usage, totals)}"
        findings.append(Finding(kind="time", message=message))
    return [database.counted_deadlocks(each) for each in evidence.activities.values() if each.deadlocks] + findings


def sources_of(evidence: ProfileEvidence, code: Code, totals: Totals) -> Sources:
    return Sources(filter(code.is_users, _frames(evidence)), evidence.traffic, totals.operations)


def _wanted_cores(evidence: ProfileEvidence, totals: Totals) -> float:
    """On a crowded machine a service gets less than it wants. py-spy also counts the threads that wait for a core."""
    return sum(thread.samples.total() for thread in evidence.samples.cpu) / RATE / totals.duration_s


def _wasted_work(
    evidence: ProfileEvidence, repeated: list[repeats.Repeat], sources: Sources, weights: Weights
) -> list[Finding]:
    found = [repeats.finding(repeat, weights) for repeat in repeated]
    found += [scans.finding(shape, plan, sources, weights) for shape, plan in evidence.plans.items()]
    return list(filter(None, found))


def _is_cost_of_sending(busy: Finding, evidence: ProfileEvidence) -> bool:
    """Time on a line that sends a step is the driver's or the ORM's, and mostly for connecting or for building rows."""
    senders = (sender for shape in evidence.traffic.shapes for sender in shape.senders)
    return (busy.share or 0) < 0.5 and any(sender.frame[:2] == (busy.file, busy.line) for sender in senders)


def _queued_behind_locks(evidence: ProfileEvidence, totals: Totals) -> float:
    """Sessions that are blocked in a database answer for the queue as far as they use up the connections."""
    contended = [activity for activity in evidence.activities.values() if activity.blocked_s]
    if not (blocked := sum(activity.blocked_s for activity in contended)):
        return 0.0
    queued = Weights(evidence.traffic, totals, [], rest=1.0).queueing * totals.latency_s
    busy = sum(activity.blocked_s + activity.running_s + activity.idle_s for activity in contended)
    room = max(busy, sum(activity.sessions for activity in contended) * totals.duration_s)
    return max(0.0, queued - blocked) * blocked / room


def _lock_findings(causes: list[locks.LockWaiting], code: Code, totals: Totals) -> list[Finding]:
    return [found for cause in causes if (found := locks.finding(cause, code, totals))]


def _pass_to_findings(pools: list[locks.LockWaiting], share: float, totals: Totals) -> None:
    """Takes from the pools' queues the `share` of request time that other findings account for."""
    if queued := totals.share(sum(pool.seconds for pool in pools)):
        for pool in pools:
            pool.seconds *= max(0.0, 1 - share / queued)


def _pass_to_database(causes: list[locks.LockWaiting], blocked_seconds: float) -> float:
    """Takes from each pool the queueing that arose while its holders were blocked in a database, and returns it."""
    passed = 0.0
    for cause in causes:
        if cause.is_pool and cause.hold_seconds:
            blocked = blocked_seconds / cause.hold_seconds
            # The holders that are not blocked are then mostly the ones that block the others.
            blocked = 1.0 if blocked > 0.5 else blocked
            passed += cause.seconds * blocked
            cause.seconds *= 1 - blocked
    return passed


def _pass_to_busy_code(causes: list[locks.LockWaiting], busy: list[Finding]) -> None:
    """Takes from each pool the queueing that arose while other code had the event loop or the GIL."""
    stalled = total_share(busy)
    for cause in causes:
        if cause.is_pool:
            cause.seconds *= 1 - stalled


def _with_py_spy(found: list[Finding], evidence: ProfileEvidence, totals: Totals) -> list[Finding]:
    """py-spy confirms the probe's threading locks, and stands in for the probe where there is none."""
    blocked = threads.blocked_threads(evidence.samples, totals)
    if not evidence.probed:
        guesses = [threads.lock_without_probe(*each, evidence.samples, totals) for each in blocked.items()]
        return [guess for guess in guesses if (guess.share or 0) >= LEAST_SHARE]
    counts = {(frame.file, frame.line): count for frame, count in blocked.items() if count >= 0.5}
    for index, finding in enumerate(found):
        if count := counts.get((finding.file or "", finding.line or 0)):
            message = f"{finding.message} py-spy saw {count:.1f} threads blocked on that line on average."
            found[index] = msgspec.structs.replace(finding, message=message)
    return found


def _saturation(usage: list[Usage], found: list[Finding], totals: Totals, store_names: Iterable[str]) -> list[Finding]:
    """A process that is out of CPU answers for the time that nothing more particular explains."""
    rest = 1 - total_share(found)
    # A named function is more use than the bare fact that its process is busy, so that fact never outranks it.
    named = min((finding.share or 0 for finding in found if finding.kind == "cpu"), default=1.0)
    findings, databases = [], " and ".join(KINDS[name].title for name in store_names if is_database(name))
    for group in usage:
        cores = group.cpu_cores if group.name == "database" else group.busiest_process_cores
        if group.name == "generator" and (totals.generator_starved or cores >= 0.9):
            message = (
                f"The load generator used {cores:.0%} of a core and may have been the limit, so the service may "
                "carry more than was measured. Add load processes, or run them on another machine."
            )
            findings.append(Finding(kind="generator", message=message, share=rest))
        elif group.name != "generator" and cores >= _BUSY_CORES and rest > 0.5:
            who = databases if group.name == "database" else "The service's busiest process"
            message = f"{who} used {cores:.0%} of a core, so CPU time is likely to be the limit."
            findings.append(Finding(kind="cpu", message=message, share=min(named, rest * min(1.0, cores))))
    return findings


def _frames(evidence: ProfileEvidence) -> set[Frame]:
    stacks = [stack for thread in evidence.samples.wall + evidence.samples.cpu for stack in thread.samples]
    stacks += evidence.awaits
    for waits in evidence.waits:
        stacks += [waits.created, waits.waited_at, *(charge.doing for charge in waits.charges)]
    return {frame for stack in stacks for frame in stack}
