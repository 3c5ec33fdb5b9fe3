"""Estimates how much of a thread's waiting is only a wait for the GIL, which is a symptom of the code that holds it.

py-spy shows a thread that waits for the GIL just as it shows one that waits in a call: on some line, and off the CPU.
"""

import statistics
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from loadgen.probe.code import Frame
from loadgen.profiler.explain.totals import Totals
from loadgen.profiler.spy import RATE, Samples, Thread

# CPython lets a thread keep the GIL this long while others wait for it.
_SWITCH_INTERVAL_S = 0.005


class GilQueue(NamedTuple):
    """Other threads held the GIL for `held_s` in all, and one wait for it lasts `wait_s` on average."""

    held_s: float = 0.0
    wait_s: float = 0.0

    def explains(self, waits: float) -> float:
        """Gives the seconds that so many waits for the GIL account for."""
        return min(self.held_s, waits * self.wait_s)


def gil_queue(samples: Samples, totals: Totals, waiters: Sequence[Thread] = ()) -> GilQueue:
    """Measures the queue that `waiters` meet in their processes, or without them the queue that any thread meets."""
    pids = {thread.pid for thread in waiters or samples.gil}
    own = {(thread.pid, thread.name) for thread in waiters}

    def lines(view: list[Thread]) -> Counter[Frame]:
        others = (thread for thread in view if thread.pid in pids and (thread.pid, thread.name) not in own)
        return Counter(stack[0] for thread in others for stack in thread.samples.elements())

    holding, standing = lines(samples.gil), lines(samples.wall)
    if not holding:
        return GilQueue()
    # Of the threads on a line that computes, one holds the GIL and the rest queue for it. The median leaves out a line
    # on which many threads sleep and one was once seen with the GIL.
    competing = statistics.median(standing[line] / holding[line] for line in holding.elements())
    held_s = holding.total() / RATE
    taken = min(1.0, held_s / totals.duration_s / len(pids))
    return GilQueue(held_s, taken * max(1.0, competing) * _SWITCH_INTERVAL_S)
