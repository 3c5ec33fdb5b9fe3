"""Findings from py-spy: functions that burn CPU, calls that block the event loop, and threads blocked at a lock."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from loadgen.profiler.code import Code, Frame, Stack, above_loop, caller
from loadgen.profiler.explain.totals import Totals, heaviest
from loadgen.profiler.spy import RATE, Samples, Thread
from loadgen.results.findings import Finding, FindingKind

K = TypeVar("K", bound=Hashable)

# The three recordings sample at different moments, so smaller figures cannot be told from chance.
_LEAST_OCCUPANCY = 0.15
_LEAST_SAMPLES = 8
# Where threads queue for a core, each call that wakes one collects samples, so only a large part of them is evidence.
_CROWDED_BELOW = 0.8
_LEAST_PART_WHEN_CROWDED = 0.25
# A thread that stands on a `with` that calls nothing is inside an `__enter__` written in C: a lock's.
_TAKING = re.compile(r"^with ([^(]*|.*(lock|mutex|guard).*):|\.acquire\(", re.IGNORECASE)


class _Spot:
    """The samples that fell on one line or function."""

    def __init__(self) -> None:
        self.stacks: Counter[Stack] = Counter()
        self.pids: set[int] = set()

    @property
    def seconds(self) -> float:
        return self.stacks.total() / RATE

    def occupancy(self, totals: Totals) -> float:
        """The part of the load's duration that it took up, in the processes where it ran."""
        return self.seconds / totals.duration_s / max(1, len(self.pids))

    def share(self, totals: Totals, scale: float = 1.0) -> float:
        """While it has the loop or the GIL every request in its process waits; under light load only its own does."""
        enough = self.stacks.total() >= _LEAST_SAMPLES
        return min(1.0, max(scale * self.occupancy(totals), totals.share(self.seconds))) if enough else 0.0

    def commonest(self, pick: Callable[[Stack], Frame | None]) -> Frame:
        frames: Counter[Frame] = Counter()
        for stack, count in self.stacks.items():
            frames[pick(stack) or stack[0]] += count
        return frames.most_common(1)[0][0]


def _spots(threads: Iterable[Thread], key: Callable[[Stack], K | None]) -> defaultdict[K, _Spot]:
    spots: defaultdict[K, _Spot] = defaultdict(_Spot)
    for thread in threads:
        for stack, count in thread.samples.items():
            if (spot := key(stack)) is not None:
                spots[spot].stacks[stack] += count
                spots[spot].pids.add(thread.pid)
    return spots


def hot_functions(samples: Samples, code: Code, totals: Totals, cores: float = 0.0) -> list[Finding]:
    """`cores` is what psutil measured, if it could. py-spy also counts a thread that waits for a core as running."""

    def function(stack: Stack) -> tuple[str, str] | None:
        # A thread looks busy in the loop's own send when the peer that it woke has taken its core.
        frame = code.to_change(stack) if (inside := above_loop(stack)) and not _is_loops_own(inside) else None
        return (frame.file, frame.definition) if frame and not frame.is_standard else None

    findings, with_gil, present = [], _spots(samples.gil, function), _spots(samples.wall, function)
    runnable_s = sum(thread.samples.total() for thread in samples.cpu) / RATE
    on_core = min(1.0, cores * totals.duration_s / runnable_s) if cores and runnable_s else 1.0
    for key, running in _spots(samples.cpu, function).items():
        # Threads that wake and then wait for a core look busy too. Holding the GIL is sure evidence; without it, a
        # function counts only if it runs for a good part of the time that threads spend in it.
        in_c = with_gil[key].seconds < running.seconds / 4 and running.seconds > present[key].seconds / 4
        if on_core < _CROWDED_BELOW and running.seconds < _LEAST_PART_WHEN_CROWDED * runnable_s:
            in_c = False
        spot, scale = (running, on_core) if in_c else (with_gil[key], 1.0)
        if (share := spot.share(totals, scale)) >= _LEAST_OCCUPANCY:
            line, occupancy = spot.commonest(code.to_change), scale * spot.occupancy(totals)
            use = (
                f"uses {occupancy:.0%} of a core" if in_c else f"holds the GIL for {min(1, occupancy):.0%} of the time"
            )
            message = f"The function {key[1]} is CPU-heavy: it {use}, mostly at {line.quote()}{_inside(spot, line)}."
            if share > occupancy + 0.1:
                message += f" That is {share:.0%} of request time."
            findings.append(_finding("cpu", line, "busy at", message, share))
    return findings


def blocking_calls(samples: Samples, code: Code, totals: Totals) -> list[Finding]:
    def line(stack: Stack) -> Frame | None:
        inside = above_loop(stack)
        on_loop = len(inside) < len(stack) and not stack[len(inside)].file.endswith("/socketserver.py")
        # The loop's own select, send and recv, and waking a thread, are where it waits for the GIL.
        return code.to_change(stack) if on_loop and inside and not _is_loops_own(inside) else None

    findings, running = [], _spots(samples.cpu, line)
    for frame, spot in _spots(samples.wall, line).items():
        if (share := spot.share(totals)) >= _LEAST_OCCUPANCY and running[frame].seconds < spot.seconds / 2:
            message = (
                f"{frame.quote()} blocks the event loop for {min(1.0, spot.occupancy(totals)):.0%} of the time"
                f"{_inside(spot, frame)}, and no other request is served meanwhile. "
                "Await an asynchronous version, or move the call to a thread."
            )
            findings.append(_finding("blocking-call", frame, "blocks at", message, share))
    return findings


def _is_loops_own(stack: Stack) -> bool:
    selecting = stack[0].within("selectors.py", "select") and all("/asyncio/" in frame.file for frame in stack[1:2])
    return selecting or "/asyncio/" in stack[0].file or _wakes_thread(stack)


def _wakes_thread(stack: Stack) -> bool:
    """The thread that wakes often takes the waker's core, so the waker is seen here for far longer than it works."""
    handing_over = stack[0].within("threading.py", "notify") or stack[0].within("futures/thread.py", "submit")
    return handing_over or any(frame.within("threading.py", "start") for frame in stack)


def blocked_threads(samples: Samples, totals: Totals) -> dict[Frame, float]:
    """The mean number of threads that py-spy saw stopped on each line that looks as if it takes a lock."""

    def line(stack: Stack) -> Frame | None:
        return (
            caller(stack) if not stack[0].within("threading.py", "wait") and _TAKING.search(stack[0].source) else None
        )

    return {frame: spot.seconds / totals.duration_s for frame, spot in _spots(samples.wall, line).items()}


def lock_without_probe(frame: Frame, threads: float, samples: Samples, totals: Totals) -> Finding:
    def beneath(stack: Stack) -> Frame | None:
        same = (other for other in stack if (other.file, other.function) == (frame.file, frame.function))
        return next((other for other in same if other.line > frame.line), None)

    share = totals.share(threads * totals.duration_s)
    message = f"Requests spend {share:.0%} of their time blocked at {frame.quote()}: {threads:.1f} threads on average."
    if doing := heaviest({line: spot.seconds for line, spot in _spots(samples.wall, beneath).items()}):
        message += f" The thread that is past that line is mostly at {doing.quote()}."
    return _finding("lock", frame, "taken at", message, share)


def _inside(spot: _Spot, frame: Frame) -> str:
    leaf = spot.commonest(lambda stack: stack[0])
    return f", inside {leaf.function} ({leaf.place})" if leaf.file != frame.file else ""


def _finding(kind: FindingKind, frame: Frame, role: str, message: str, share: float) -> Finding:
    return Finding(kind=kind, file=frame.file, line=frame.line, message=message, share=share, sites=[frame.site(role)])
