"""Joins the four sources into a few findings, worst first. A pure function of the evidence and the source files."""

import msgspec

from loadgen.profiler.code import Code, Frame
from loadgen.profiler.explain import database, locks, threads
from loadgen.profiler.explain.totals import LEAST_SHARE, Totals
from loadgen.profiler.watch import Evidence
from loadgen.results.findings import Finding, Usage

__all__ = ["Totals", "explain"]

_MOST_FINDINGS = 5
_BUSY_CORES = 0.8


def explain(evidence: Evidence, usage: list[Usage], code: Code, totals: Totals) -> list[Finding]:
    samples, activity = evidence.samples, evidence.activity
    cores = sum(group.cpu_cores for group in usage if group.name == "service")
    busy = threads.hot_functions(samples, code, totals, cores) + threads.blocking_calls(samples, code, totals)
    causes = locks.causes(evidence.waits)
    queued_seconds = _pass_to_postgres(causes, database.blocked_seconds(activity))
    _pass_to_busy_code(causes, busy)
    sources = database.Sources(filter(code.is_users, _frames(evidence)))
    findings = [
        *busy,
        *_with_py_spy([found for cause in causes if (found := locks.finding(cause, code, totals))], evidence, totals),
        *database.lock_findings(activity, queued_seconds, sources, totals),
        *database.slow_statements(activity, sources, totals),
    ]
    findings += _saturation(usage, findings, totals)
    findings.sort(key=lambda finding: -(finding.share or 0))
    if activity.deadlocks:
        times = "a deadlock" if activity.deadlocks == 1 else f"{activity.deadlocks:,} deadlocks"
        message = f"Postgres broke {times} by aborting a transaction. Lock rows in one order."
        findings.insert(0, Finding(kind="deadlock", message=message))
    return findings[:_MOST_FINDINGS]


def _pass_to_postgres(causes: list[locks.Cause], blocked_seconds: float) -> float:
    """A pool is exhausted through no fault of its own while its holders are blocked in Postgres."""
    passed = 0.0
    for cause in causes:
        if cause.is_pool and cause.hold_seconds:
            blocked = blocked_seconds / cause.hold_seconds
            # The holders that are not blocked are then mostly the ones that block the others.
            blocked = 1.0 if blocked > 0.5 else blocked
            passed += cause.seconds * blocked
            cause.seconds *= 1 - blocked
    return passed


def _pass_to_busy_code(causes: list[locks.Cause], busy: list[Finding]) -> None:
    """Nor is it while its holders cannot run, because other code has the event loop or the GIL."""
    stalled = min(1.0, sum(finding.share or 0 for finding in busy))
    for cause in causes:
        if cause.is_pool:
            cause.seconds *= 1 - stalled


def _with_py_spy(found: list[Finding], evidence: Evidence, totals: Totals) -> list[Finding]:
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


def _saturation(usage: list[Usage], found: list[Finding], totals: Totals) -> list[Finding]:
    """A process that is out of CPU answers for the time that nothing more particular explains."""
    rest = max(0.0, 1 - sum(finding.share or 0 for finding in found))
    # A named function is more use than the bare fact that its process is busy, so that fact never outranks it.
    named = min((finding.share or 0 for finding in found if finding.kind == "cpu"), default=1.0)
    findings = []
    for group in usage:
        cores = group.cpu_cores if group.name == "database" else group.busiest_process_cores
        if group.name == "generator" and (totals.generator_starved or cores >= 0.9):
            message = (
                f"The load generator used {cores:.0%} of a core and may have been the limit, so the service may "
                "carry more than was measured. Add load processes, or run them on another machine."
            )
            findings.append(Finding(kind="generator", message=message, share=rest))
        elif group.name != "generator" and cores >= _BUSY_CORES and rest > 0.5:
            who = "Postgres" if group.name == "database" else "The service's busiest process"
            message = f"{who} used {cores:.0%} of a core, so CPU time is likely to be the limit."
            findings.append(Finding(kind="cpu", message=message, share=min(named, rest * min(1.0, cores))))
    return findings


def _frames(evidence: Evidence) -> set[Frame]:
    stacks = [stack for thread in evidence.samples.wall + evidence.samples.cpu for stack in thread.samples]
    for waits in evidence.waits:
        stacks += [waits.created, waits.waited_at, *(charge.doing for charge in waits.charges)]
    return {frame for stack in stacks for frame in stack}
