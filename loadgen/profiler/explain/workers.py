"""Weighs a worker's time, and finds one that always has a job, whatever the job waits for."""

from collections import Counter

import msgspec

from loadgen.probe.code import Code, Frame, Stack
from loadgen.profiler.explain.account import Cause, with_share
from loadgen.profiler.explain.spots import is_loops_own, spots
from loadgen.profiler.explain.totals import Totals
from loadgen.profiler.watch import ProfileEvidence
from loadgen.results.findings import Finding
from loadgen.wording import counted

_ALWAYS = 0.85


def totals_of(worker: ProfileEvidence, totals: Totals) -> Totals:
    """A worker's time is the load's duration, or more where several of its jobs wait side by side."""
    seconds = max([totals.duration_s, *(waits.wait_seconds + waits.hold_seconds for waits in worker.waits)])
    return msgspec.structs.replace(totals, who="Jobs", latency_s=seconds, operations={})


def busy(name: str, evidence: ProfileEvidence, code: Code) -> dict[Cause, float]:
    """A thread has a job if it is in the user's code, on another line than those where the worker waits for work.

    Only a worker that was seen at rest can be judged, since a sleep between polls looks like any other.
    """
    if name not in evidence.at_rest:
        return {}
    asking = [each.stack for shape in evidence.traffic.shapes if shape.meaning.waits_for_work for each in shape.senders]
    resting = {frame[:2] for stack in (*evidence.at_rest[name], *asking) if (frame := code.users(stack))}

    def in_job(stack: Stack) -> Frame | None:
        frame = code.users(stack)
        is_idle = is_loops_own(stack) or any(each.within("queue.py", "get") for each in stack)
        return frame if frame and frame[:2] not in resting and not is_idle else None

    # Each round of a load lists the same thread again, under the same name.
    wall, looks = evidence.of_process(name).samples.wall, Counter[str]()
    for thread in wall:
        looks[thread.name] += thread.samples.total()
    threads = {thread.name for thread in wall if any(map(in_job, thread.samples))}
    lines = {frame: spot.stacks.total() for frame, spot in spots(wall, in_job).items()}
    if not lines or (part := sum(lines.values()) / (len(threads) * max(looks.values()))) < _ALWAYS:
        return {}
    line = max(lines, key=lines.__getitem__)
    message = (
        f"{name} had a job for {part:.0%} of the time, on {counted(len(threads), 'thread')}, mostly at {line.quote()}. "
        "Further jobs queue behind those. Make the job quicker, or run more at once."
    )
    sites = [line.site("busy at")]
    finding = Finding(kind="worker", file=line.file, line=line.line, message=message, process=name, sites=sites)
    return {Cause(with_share(finding)): part}
