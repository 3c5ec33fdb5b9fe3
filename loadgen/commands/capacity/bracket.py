"""Brackets and bisects a threshold. It only chooses the levels; the caller tries them."""

import math
from dataclasses import dataclass


@dataclass
class Bracket:
    """`low` is the highest level that held, and `high` the lowest that did not. Levels are whole numbers from 1."""

    start: int
    most: int
    precision: float
    low: int = 0
    high: int | None = None

    def next_level(self) -> int | None:
        """Returns the level to try next, or None once the bracket is narrow enough or has reached either end."""
        if self.high is None:
            return None if self.low >= self.most else min(self.most, 2 * self.low or self.start)
        if self.high - self.low <= max(1, self.precision * self.low):
            return None
        if not self.low:
            return max(1, self.high // 3)
        return min(self.high - 1, max(self.low + 1, round(math.sqrt(self.low * self.high))))

    def record(self, level: int, held: bool) -> None:
        if held:
            self.low = level
        else:
            self.high = level
