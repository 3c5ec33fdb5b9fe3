"""The statistics of paired rounds: their order, and a t interval on the log of their ratios."""

import functools
import math
import random
import statistics
from collections.abc import Sequence

from loadgen.results.comparison import Interval
from loadgen.results.verdict import Verdict

CONFIDENCE = 0.95
TAIL = (1 - CONFIDENCE) / 2
# Two pairs and a strict tail give a margin that no float holds.
_WIDEST_LOG = 20.0
_MOST_PAIRS_FORESEEN = 10_000


def draw_order(pairs: int, seed: int) -> list[bool]:
    """Draws, for each pair, whether the baseline goes first.

    It does in half of them. With a coin toss for each, one comparison in eight of four pairs would always run the same
    side second, and any cost of going second would pass for a difference between the sides.
    """
    chance = random.Random(f"{seed}:order")
    order = [True, False] * (pairs // 2)
    odd_one = chance.random() < 0.5  # It is always drawn, so that a seed gives the order that it gave in stored runs.
    if pairs % 2:
        order.append(odd_one)
    chance.shuffle(order)
    return order


def ratio_interval(
    baseline: Sequence[float], candidate: Sequence[float], below: float = TAIL, above: float = TAIL
) -> Interval | None:
    """Estimates candidate / baseline. `below` and `above` are the chances that the truth lies beyond each end.

    Returns None with under two pairs, or with a zero: leaving that pair out would hide the worst of the evidence.
    """
    if len(baseline) < 2 or min(*baseline, *candidate) <= 0:
        return None
    logs = [math.log(after / before) for before, after in zip(baseline, candidate, strict=True)]
    mean = statistics.fmean(logs)
    error = math.sqrt(math.fsum((each - mean) ** 2 for each in logs) / (len(logs) - 1) / len(logs))
    return interval_around(mean, t_critical(len(logs) - 1, below) * error, t_critical(len(logs) - 1, above) * error)


def interval_around(log_ratio: float, down: float, up: float) -> Interval:
    return Interval(*(math.exp(log_ratio + margin) for margin in (0, -min(down, _WIDEST_LOG), min(up, _WIDEST_LOG))))


def pairs_to_clear(interval: Interval, bound: float, pairs: int) -> int:
    """Estimates how many pairs would move an interval clear of `bound`, if its ratio and their spread stayed."""
    end = interval.high if interval.ratio < bound else interval.low
    spread = abs(math.log(end / interval.ratio)) * math.sqrt(pairs) / t_critical(pairs - 1)
    distance, needed = abs(math.log(bound / interval.ratio)), pairs + 1
    while needed < _MOST_PAIRS_FORESEEN and t_critical(min(needed - 1, 100)) * spread > distance * math.sqrt(needed):
        needed = math.ceil(needed * 1.2)
    return needed


def judge_floor(interval: Interval, floor: float) -> Verdict:
    return "fail" if interval.high < floor else "pass" if interval.low >= floor else "inconclusive"


def inverse(interval: Interval) -> Interval:
    return Interval(1 / interval.ratio, 1 / interval.high, 1 / interval.low)


@functools.cache
def t_critical(freedom: int, tail: float = TAIL) -> float:
    """Returns the t above which Student's distribution has the probability `tail`."""
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        angle = (low + high) / 2
        low, high = (angle, high) if _t_probability(angle, freedom) < 1 - 2 * tail else (low, angle)
    return math.sqrt(freedom) * math.tan(low)


def _t_probability(angle: float, freedom: int) -> float:
    """Returns P(|T| < sqrt(freedom) * tan(angle)), a finite series in cos(angle) for whole degrees of freedom."""
    odd, cosine = freedom % 2, math.cos(angle)
    term, total = cosine**odd, 0.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= cosine**2 * (power + 1) / (power + 2)
    return (angle + math.sin(angle) * total) * 2 / math.pi if odd else math.sin(angle) * total
