"""Keeps one difficult pair from taking the time of all the others."""

import collections
import contextlib
import math
import time
from collections.abc import Iterator

# A pair is set aside once it has taken so many times a task's even share of the budget.
_MOST_SHARES = 3


class OverItsShare(Exception):
    """The pair is to be set aside, and begun again once the others are through."""


class Shares:
    """The pairs of the same tasks may have runs of `most_s` seconds between them."""

    def __init__(self) -> None:
        self.most_s = math.inf
        self._spent_s = collections.defaultdict[frozenset[str], float](float)

    def divide(self, seconds: float, tasks: int) -> None:
        self.most_s = _MOST_SHARES * seconds / max(1, tasks)

    @contextlib.contextmanager
    def of(self, tasks: frozenset[str]) -> Iterator[None]:
        if self._spent_s[tasks] > self.most_s:
            raise OverItsShare
        began = time.monotonic()
        try:
            yield
        finally:
            self._spent_s[tasks] += time.monotonic() - began
