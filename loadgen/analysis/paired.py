"""The statistics of paired rounds: their order, and a 95% t interval on the log of their ratios."""

import math
import random
import statistics
from collections.abc import Sequence

from loadgen.results.comparison import Interval
from loadgen.results.verdict import Verdict

CONFIDENCE = 0.95


def draw_order(pairs: int, seed: int) -> list[bool]:
    """For each pair, whether the baseline goes first.

    Half of them do. With a coin for each, one comparison in eight of four pairs would always run the same side
    second, and any cost of going second would pass for a difference between the sides.
    """
    chance = random.Random(f"{seed}:order")
    order = [True, False] * (pairs // 2) + [chance.random() < 0.5] * (pairs % 2)
    chance.shuffle(order)
    return order


def ratio_interval(baseline: Sequence[float], candidate: Sequence[float]) -> Interval | None:
    """None with under two pairs, or with a zero: leaving that pair out would hide the worst of the evidence."""
    if len(baseline) < 2 or min(*baseline, *candidate) <= 0:
        return None
    logs = [math.log(after / before) for before, after in zip(baseline, candidate, strict=True)]
    mean = statistics.fmean(logs)
    margin = t_critical(len(logs) - 1) * statistics.stdev(logs) / math.sqrt(len(logs))
    return Interval(math.exp(mean), math.exp(mean - margin), math.exp(mean + margin))


def judge_floor(interval: Interval, floor: float) -> Verdict:
    return "fail" if interval.high < floor else "pass" if interval.low >= floor else "inconclusive"


def inverse(interval: Interval) -> Interval:
    return Interval(1 / interval.ratio, 1 / interval.high, 1 / interval.low)


def t_critical(freedom: int) -> float:
    """The t for which Student's distribution has CONFIDENCE between -t and t."""
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        angle = (low + high) / 2
        low, high = (angle, high) if _within(angle, freedom) < CONFIDENCE else (low, angle)
    return math.sqrt(freedom) * math.tan(low)


def _within(angle: float, freedom: int) -> float:
    """P(|T| < sqrt(freedom) * tan(angle)), which for whole degrees of freedom is a finite series in cos(angle)."""
    odd, cosine = freedom % 2, math.cos(angle)
    term, total = cosine**odd, 0.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= cosine**2 * (power + 1) / (power + 2)
    return (angle + math.sin(angle) * total) * 2 / math.pi if odd else math.sin(angle) * total
