"""Finds in py-spy's samples the code that stops an event loop or gevent's hub, by waiting or by computing."""

import re
from collections import Counter
from collections.abc import Callable
from functools import cache
from itertools import groupby
from typing import NamedTuple

from loadgen.probe.code import Code, Frame, Stack, above_loop
from loadgen.profiler.explain.gil import gil_queue
from loadgen.profiler.explain.spots import LEAST_OCCUPANCY, Spot, Stall, is_loops_own, spots
from loadgen.profiler.explain.totals import Totals
from loadgen.profiler.spy import Samples, Thread
from loadgen.results.findings import Finding

_HUB = re.compile(r"/gevent/(hub|baseserver|pywsgi)\.py$")
# A loop that one of these started serves one request, so there is no other for it to hold up.
_PRIVATE_LOOP = re.compile(r"/(asgiref/sync|concurrent/futures/thread|flask/app|socketserver)\.py$|/django/core/handl")
_AWAITS = re.compile(r"\bawait\b|\basync (with|for)\b")
# All code on a loop computes. It counts as stopping the loop from this much a request, or so many samples in a row.
_LEAST_CPU_SECONDS = 0.005
_LONG_RUN = 3
_MOST_CALLERS = 3

_LOOP_REMEDIES = {
    r"\btime\.sleep\(": "Use `await asyncio.sleep(...)`.",
    r"/(requests|urllib3?|httpcore/_sync)/|/http/client\.py": "Await an asynchronous client, such as httpx's.",
    r"/(psycopg2?|sqlalchemy|pg8000)/": "Await an asynchronous driver, such as asyncpg, or move the call to a thread.",
    r"/redis/": "Await redis.asyncio's client.",
    "": "Await an asynchronous version, or move the call to a thread with `await asyncio.to_thread(...)`.",
}
_HUB_REMEDIES = {
    r"/(psycopg2|sqlalchemy|django/db)/|\.execute\(": (
        "gevent cannot patch a driver that waits in C. For psycopg2, call psycogreen.gevent.patch_psycopg() at start."
    ),
    "": "Call gevent.monkey.patch_all() before other imports, or move the call to gevent.get_hub().threadpool.",
}
_CPU_REMEDY = "Move it to a thread with {}; if it holds the GIL, as pure Python does, to another process."


class LoopStop(NamedTuple):
    """Code that stops a loop. `frame` is the line to change. If `partly_computing`, it waits but also uses a core."""

    frame: Frame
    spot: Spot
    computing: bool
    on_hub: bool
    partly_computing: bool = False


def blocking_calls(samples: Samples, code: Code, totals: Totals) -> list[Stall]:
    return [stop.spot.stall(_finding(stop, code, totals), stop.frame, totals) for stop in stops(samples, code, totals)]


def stops(samples: Samples, code: Code, totals: Totals) -> list[LoopStop]:
    hubs = [thread for thread in samples.wall if any(_HUB.search(stack[-1].file) for stack in thread.samples)]
    loops = [thread for thread in samples.wall if thread not in hubs and any(map(_on_shared_loop, thread.samples))]
    return [*_stops(loops, False, samples, code, totals), *_stops(hubs, True, samples, code, totals)]


def _on_shared_loop(stack: Stack) -> bool:
    beneath = stack[len(above_loop(stack)) :]
    return bool(beneath) and not any(_PRIVATE_LOOP.search(frame.file) for frame in beneath)


def _stops(threads: list[Thread], on_hub: bool, samples: Samples, code: Code, totals: Totals) -> list[LoopStop]:
    def line(stack: Stack) -> Frame | None:
        # A stack with no loop beneath it is a greenlet's, or that of code which runs before the loop starts.
        inside = above_loop(stack)
        serving = len(inside) < len(stack) or stack[-1].function not in ("<module>", "_bootstrap", "Thread._bootstrap")
        frame = code.to_change(stack) if serving and inside and not is_loops_own(inside) else None
        # A line with a generator expression has two frames. The outer one stands for both.
        return frame and next((each for each in reversed(stack) if each[:2] == frame[:2]), frame)

    def function(stack: Stack) -> tuple[str, str] | None:
        frame = line(stack)
        return (frame.file, frame.definition) if frame and frame not in waiting else None

    if not threads:
        return []
    pids = {thread.pid for thread in threads}
    running = spots([thread for thread in samples.cpu if thread.pid in pids], line)
    lines, queue = spots(threads, line), gil_queue(samples, totals, threads)
    stays = Counter(frame for thread in threads for frame, _ in groupby(thread.order, cache(line)))
    for frame, spot in lines.items():
        # The loop can lose the GIL each time it passes a line. Every request may pass the server's own code, or an
        # await. Any other line may be rare and slow, so it is credited only with the passes that were seen.
        passes = stays[frame] if code.is_users(frame) and not _may_yield(spot, line) else totals.requests
        spot.for_gil_s = min(queue.explains(passes), max(0.0, spot.seconds - running[frame].seconds))
    waiting = {
        frame: LoopStop(frame, spot, False, on_hub, partly_computing=running[frame].seconds > 0)
        for frame, spot in lines.items()
        if spot.share(totals) >= LEAST_OCCUPANCY and running[frame].seconds < spot.seconds / 2
    }
    computing = []
    for key, spot in spots(threads, function).items():
        spot.for_gil_s = sum(lines[frame].for_gil_s for frame in set(map(line, spot.stacks)) if frame)
        if spot.share(totals) < LEAST_OCCUPANCY or _may_yield(spot, line):
            continue
        frame, long_each_time = spot.commonest(line), spot.seconds >= _LEAST_CPU_SECONDS * totals.requests
        # On a crowded machine the server's own code also stays put for several samples, while it waits for a core.
        if long_each_time or (code.is_users(frame) and _comes_in_runs(key, function, threads)):
            computing.append(LoopStop(frame, spot, True, on_hub))
    return [*waiting.values(), *computing]


def _may_yield(spot: Spot, line: Callable[[Stack], Frame | None]) -> bool:
    """The time of a line that lets others run may be the sum of many short turns, as in a loop of queries."""

    def yields(stack: Stack) -> bool:
        frame = line(stack) or stack[0]
        if len(above_loop(stack)) < len(stack):
            return frame.is_carrier or bool(_AWAITS.search(frame.source))
        return any(inner.is_carrier for inner in stack[: stack.index(frame) + 1])  # A greenlet switches unannounced.

    return sum(count for stack, count in spot.stacks.items() if yields(stack)) >= spot.stacks.total() / 2


def _comes_in_runs(key: object, function: Callable[[Stack], object], threads: list[Thread]) -> bool:
    """Whether a function's samples follow one another far more than by chance, as those of a rare and long call do."""
    own = {stack for thread in threads for stack in thread.samples if function(stack) == key}
    runs = [len(list(run)) for thread in threads for hit, run in groupby(thread.order, own.__contains__) if hit]
    if not runs:
        return False
    part = sum(runs) / sum(len(thread.order) for thread in threads if not own.isdisjoint(thread.samples))
    by_chance = part**2 * (3 - 2 * part)
    return sum(run for run in runs if run >= _LONG_RUN) / sum(runs) > max(0.6, by_chance + 0.3)


def _finding(stop: LoopStop, code: Code, totals: Totals) -> Finding:
    frame, spot = stop.frame, stop.spot
    stack = Counter({each: n for each, n in spot.stacks.items() if frame in each}).most_common(1)[0][0]
    inner, outer = stack[: stack.index(frame)], above_loop(stack)[stack.index(frame) + 1 :]
    inner = tuple(each for each in inner if each[:2] != frame[:2])
    callers = [each for each in outer if code.is_users(each) and each.function != "<module>"]
    callers = [each for each in dict.fromkeys(callers) if each[:2] != frame[:2]][:_MOST_CALLERS]
    library = next((each for each in inner if not each.is_standard), next(iter(inner), None))
    stopped = "gevent's hub" if stop.on_hub else "the event loop"
    message = (
        f"{frame.quote()} blocks {stopped} for {min(1.0, spot.occupancy(totals)):.0%} of the time"
        + (" with CPU-heavy work" if stop.computing else "")
        + (f", inside {library.function} ({library.place})" if library else "")
        + ", and no other request is served meanwhile. "
        + (f"It is called from {callers[0].quote()}. " if callers else "")
        + _remedy(stop, " ".join([frame.source, *(each.file for each in inner)]))
    )
    sites = [frame.site("blocks at"), *(each.site("called from") for each in callers)]
    sites += [library.site("inside")] if library else []
    return Finding(kind="blocking-call", file=frame.file, line=frame.line, message=message, sites=sites)


def _remedy(stop: LoopStop, clues: str) -> str:
    remedies = _HUB_REMEDIES if stop.on_hub else _LOOP_REMEDIES
    clue = next(pattern for pattern in remedies if re.search(pattern, clues))
    # A driver that is called often enough is as busy in Python as it is idle, and the remedy is still another driver.
    # On a busy machine py-spy's view of the cores loses samples, so that work can look like waiting.
    computes = stop.computing or (stop.partly_computing and not stop.on_hub)
    if computes and (stop.on_hub or not clue):
        return _CPU_REMEDY.format("gevent.get_hub().threadpool" if stop.on_hub else "`await asyncio.to_thread(...)`")
    return remedies[clue]
