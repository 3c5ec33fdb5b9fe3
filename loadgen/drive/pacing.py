"""When work falls due and who does it: arithmetic on a random source, with no clock."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence

from loadgen.scenario.loads import Rate


def deal(weights: Sequence[float], users: int, chance: random.Random) -> list[int]:
    """A task for each user, in proportion to the weights. With enough users, even the lightest task gets one."""
    exact = [users * weight / sum(weights) for weight in weights]
    counts = [math.floor(share) for share in exact]
    for index in sorted(range(len(weights)), key=lambda i: counts[i] - exact[i])[: users - sum(counts)]:
        counts[index] += 1
    while users >= len(weights) and 0 in counts:
        counts[counts.index(max(counts))] -= 1
        counts[counts.index(0)] += 1
    dealt = [index for index, count in enumerate(counts) for _ in range(count)]
    chance.shuffle(dealt)
    return dealt


def offsets(users: int, span_s: float, chance: random.Random) -> list[float]:
    """When each user starts in a staggered round."""
    return [chance.uniform(0, span_s) for _ in range(users)]


def arrivals(rate: Rate, process_index: int, process_count: int, chance: random.Random) -> Iterator[float]:
    """One load process's share of an open loop's due times, in seconds from its start."""
    counts: Iterator[float] = itertools.count(process_index, process_count)
    if rate.arrivals == "poisson":
        counts = itertools.accumulate(chance.expovariate(1 / process_count) for _ in itertools.count())
    return itertools.takewhile(lambda due: due < rate.duration, (_time_of(count, rate) for count in counts))


def _time_of(count: float, rate: Rate) -> float:
    """When `count` tasks have fallen due: the inverse of the rate's integral."""
    in_ramp = (rate.ramp_from + rate.per_second) / 2 * rate.ramp
    if count >= in_ramp:
        return rate.ramp + (count - in_ramp) / rate.per_second
    slope = (rate.per_second - rate.ramp_from) / rate.ramp
    return 2 * count / (rate.ramp_from + math.sqrt(rate.ramp_from**2 + 2 * slope * count)) if count else 0.0
