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


class LateWork:
    """A kind of work is known by its first step, whichever task set it off. The `background` is no task's."""

    def __init__(self, background: Background) -> None:
        self._background = background
        self._delays_s: dict[Hashable, list[float]] = collections.defaultdict(list)
        self._firsts: dict[str, dict[Hashable, Seen]] = collections.defaultdict(dict)

    def learn(self, task: str, first: Seen, delay_s: float) -> None:
        bisect.insort(self._delays_s[kind := likeness(first)], delay_s)
        self._firsts[task][kind] = first

    def wait_s(self, task: str) -> float:
        """Says how long after an answer the task's late work may still begin."""
        own = (kind for kind, first in self._firsts[task].items() if first not in self._background)
        return max(map(self._wait_s, own), default=LONGEST_TIMER_S)

    def _wait_s(self, kind: Hashable) -> float:
        """The longest tenth of the delays may have met a busy machine."""
        delays_s = self._delays_s[kind]
        if len(delays_s) < _FEWEST_DELAYS:
            return LONGEST_TIMER_S
        return min(LONGEST_TIMER_S, _SPARE * delays_s[-1 - len(delays_s) // 10])
