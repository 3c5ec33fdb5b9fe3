"""Gathers py-spy's samples by the line or the function on which they fell."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple, TypeVar

import msgspec

from loadgen.probe.code import Frame, Stack
from loadgen.profiler.explain.account import Cause
from loadgen.profiler.explain.totals import LEAST_SHARE, Totals
from loadgen.profiler.spy import RATE, Thread
from loadgen.results.findings import Finding

K = TypeVar("K", bound=Hashable)

# The three recordings sample at different moments, so smaller figures cannot be told from chance.
LEAST_OCCUPANCY = 0.15
_LEAST_SAMPLES = 8


class Stall(NamedTuple):
    """Code at `frame` that had its process's event loop or GIL for `seconds`, which is `occupancy` of the time."""

    cause: Cause
    frame: Frame
    seconds: float
    occupancy: float
    is_blocking: bool


class Spot:
    """The samples that fell on one line or function. `for_gil_s` of their time is charged to the GIL's holders."""

    def __init__(self) -> None:
        self.stacks: Counter[Stack] = Counter()
        self.pids: set[int] = set()
        self.for_gil_s = 0.0

    @property
    def seconds(self) -> float:
        return self.stacks.total() / RATE - self.for_gil_s

    def occupancy(self, totals: Totals) -> float:
        """Gives the part of the load's duration that it took up, in the processes where it ran."""
        return self.seconds / totals.duration_s / max(1, len(self.pids))

    def share(self, totals: Totals, scale: float = 1.0) -> float:
        """While it has the loop or the GIL every request in its process waits; under light load only its own does."""
        enough = self.stacks.total() >= _LEAST_SAMPLES
        return min(1.0, max(scale * self.occupancy(totals), totals.share(self.seconds))) if enough else 0.0

    def stall(self, finding: Finding, frame: Frame, totals: Totals, scale: float = 1.0) -> Stall:
        occupancy = min(1.0, scale * self.occupancy(totals))

        def tell(share: float) -> Finding:
            more = f" {totals.who} spend {share:.0%} of their time on it." if share > occupancy + 0.1 else ""
            return msgspec.structs.replace(finding, message=finding.message + more, share=share)

        cause = Cause(tell, least=LEAST_SHARE, pids=frozenset(self.pids))
        return Stall(cause, frame, self.seconds, occupancy, finding.kind == "blocking-call")

    def commonest(self, pick: Callable[[Stack], Frame | None]) -> Frame:
        frames: Counter[Frame] = Counter()
        for stack, count in self.stacks.items():
            frames[pick(stack) or stack[0]] += count
        return frames.most_common(1)[0][0]


def spots(threads: Iterable[Thread], key: Callable[[Stack], K | None]) -> defaultdict[K, Spot]:
    found: defaultdict[K, Spot] = defaultdict(Spot)
    for thread in threads:
        for stack, count in thread.samples.items():
            if (spot := key(stack)) is not None:
                found[spot].stacks[stack] += count
                found[spot].pids.add(thread.pid)
    return found


def is_loops_own(stack: Stack) -> bool:
    """The loop's own select, send and recv, and waking a thread, are where it waits for the GIL or loses its core."""
    selecting = stack[0].within("selectors.py", "select") and all("/asyncio/" in frame.file for frame in stack[1:2])
    own = any(folder in stack[0].file for folder in ("/asyncio/", "/gevent/"))
    return selecting or own or _wakes_thread(stack)


def _wakes_thread(stack: Stack) -> bool:
    """The thread that wakes often takes the waker's core, so the waker is seen here for far longer than it works."""
    handing_over = stack[0].within("threading.py", "notify") or stack[0].within("futures/thread.py", "submit")
    return handing_over or any(frame.within("threading.py", "start") for frame in stack)
