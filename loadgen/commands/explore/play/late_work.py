"""Learns how soon after an answer each kind of late work begins, which tells a timer's work from a consumer's."""

import bisect
import collections
from collections.abc import Hashable

from loadgen.commands.explore.play.background import Background
from loadgen.tap.attribution import Seen, likeness

LONGEST_TIMER_S = 1.1
# A timer's work follows an answer after any part of its period. So many delays in a row are not short by chance.
_FEWEST_DELAYS = 8
_SPARE = 3
# Work that has ceased to come gives no more delays, so those that are known must then do.
_MOST_IN_VAIN = 3


class LateWork:
    """A kind of work is known by its first step, whichever task set it off. The `background` is no task's."""

    def __init__(self, background: Background) -> None:
        self._background = background
        self._delays_s: dict[Hashable, list[float]] = collections.defaultdict(list)
        self._firsts: dict[str, dict[Hashable, Seen]] = collections.defaultdict(dict)
        self._in_vain = collections.Counter[str]()

    def learn(self, task: str, first: Seen, delay_s: float) -> None:
        bisect.insort(self._delays_s[kind := likeness(first)], delay_s)
        self._firsts[task][kind] = first

    def note_wait_in_vain(self, task: str) -> None:
        self._in_vain[task] += 1

    def wait_s(self, task: str) -> float:
        """Says how long after an answer the task's late work may still begin."""
        own = [self._delays_s[kind] for kind, first in self._firsts[task].items() if first not in self._background]
        if self._in_vain[task] < _MOST_IN_VAIN and min(map(len, own), default=0) < _FEWEST_DELAYS:
            return LONGEST_TIMER_S
        # The longest tenth of the delays may have met a busy machine.
        usual_s = max((delays_s[-1 - len(delays_s) // 10] for delays_s in own), default=0.0)
        return min(LONGEST_TIMER_S, _SPARE * usual_s)
