"""Finds in py-spy's samples the functions that use much CPU, and threads blocked at a lock."""

import re
from functools import partial

from loadgen.probe.code import Code, Frame, Stack, above_loop, caller
from loadgen.profiler.explain.account import Cause
from loadgen.profiler.explain.blocking import stops
from loadgen.profiler.explain.spots import LEAST_OCCUPANCY, Spot, Stall, is_loops_own, spots
from loadgen.profiler.explain.totals import Totals, heaviest
from loadgen.profiler.spy import RATE, Samples
from loadgen.results.findings import Finding, FindingKind

# Where threads queue for a core, each call that wakes one collects samples, so only a large part of them is evidence.
_CROWDED_BELOW = 0.8
_LEAST_PART_WHEN_CROWDED = 0.25
# A thread that stands on a `with` that calls nothing is inside an `__enter__` written in C: a lock's.
_TAKING = re.compile(r"^with ([^(]*|.*(lock|mutex|guard).*):|\.acquire\(", re.IGNORECASE)


def hot_functions(samples: Samples, code: Code, totals: Totals, cores: float = 0.0) -> list[Stall]:
    """`cores` is what psutil measured, if it could. py-spy also counts a thread that waits for a core as running."""

    def function(stack: Stack) -> tuple[str, str] | None:
        # A thread looks busy in the loop's own send when the peer that it woke has taken its core.
        frame = code.to_change(stack) if (inside := above_loop(stack)) and not is_loops_own(inside) else None
        return (frame.file, frame.definition) if frame and not frame.is_standard else None

    findings, with_gil, present = [], spots(samples.gil, function), spots(samples.wall, function)
    runnable_s = sum(thread.samples.total() for thread in samples.cpu) / RATE
    on_core = min(1.0, cores * totals.duration_s / runnable_s) if cores and runnable_s else 1.0
    stopping = {(stop.frame.file, stop.frame.definition) for stop in stops(samples, code, totals)}
    for key, running in spots(samples.cpu, function).items():
        if key in stopping:
            continue
        # Threads that wake and then wait for a core look busy too. Holding the GIL is sure evidence; without it, a
        # function counts only if it runs for a good part of the time that threads spend in it.
        in_c = with_gil[key].seconds < running.seconds / 4 and running.seconds > present[key].seconds / 4
        if on_core < _CROWDED_BELOW and running.seconds < _LEAST_PART_WHEN_CROWDED * runnable_s:
            in_c = False
        # Threads that queue for the GIL wake often and look busy, which must not hide that one of them holds it.
        in_c = in_c and running.seconds * on_core > with_gil[key].seconds
        spot, scale = (running, on_core) if in_c else (with_gil[key], 1.0)
        if spot.share(totals, scale) >= LEAST_OCCUPANCY:
            line, occupancy = spot.commonest(code.to_change), scale * spot.occupancy(totals)
            use = (
                f"uses {occupancy:.0%} of a core" if in_c else f"holds the GIL for {min(1, occupancy):.0%} of the time"
            )
            message = f"The function {key[1]} is CPU-heavy: it {use}, mostly at {line.quote()}{_inside(spot, line)}."
            findings.append(spot.stall(_finding("cpu", line, "busy at", message), line, totals, scale))
    return findings


def blocked_threads(samples: Samples, totals: Totals) -> dict[Frame, float]:
    """Gives the mean number of threads that py-spy saw stopped on each line that looks as if it takes a lock."""

    def line(stack: Stack) -> Frame | None:
        return (
            caller(stack) if not stack[0].within("threading.py", "wait") and _TAKING.search(stack[0].source) else None
        )

    return {frame: spot.seconds / totals.duration_s for frame, spot in spots(samples.wall, line).items()}


def locks_without_probe(samples: Samples, totals: Totals) -> list[Cause]:
    return [
        Cause(partial(_guessed_lock, frame, count, samples, totals), count * totals.duration_s)
        for frame, count in blocked_threads(samples, totals).items()
    ]


def _guessed_lock(frame: Frame, threads: float, samples: Samples, totals: Totals, share: float) -> Finding:
    def beneath(stack: Stack) -> Frame | None:
        same = (other for other in stack if (other.file, other.function) == (frame.file, frame.function))
        return next((other for other in same if other.line > frame.line), None)

    message = (
        f"{totals.who} spend {share:.0%} of their time blocked at {frame.quote()}: {threads:.1f} threads on average."
    )
    if doing := heaviest({line: spot.seconds for line, spot in spots(samples.wall, beneath).items()}):
        message += f" The thread that is past that line is mostly at {doing.quote()}."
    return _finding("lock", frame, "taken at", message, share)


def _inside(spot: Spot, frame: Frame) -> str:
    leaf = spot.commonest(lambda stack: stack[0])
    return f", inside {leaf.function} ({leaf.place})" if leaf.file != frame.file else ""


def _finding(kind: FindingKind, frame: Frame, role: str, message: str, share: float | None = None) -> Finding:
    return Finding(kind=kind, file=frame.file, line=frame.line, message=message, share=share, sites=[frame.site(role)])
