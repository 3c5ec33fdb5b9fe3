"""Works out when work falls due and who does it. It is arithmetic on a random source, with no clock."""

import itertools
import math
import random
from collections.abc import Iterable, Iterator, Sequence

from loadgen.drive.messages import Slices
from loadgen.history.operation import Operation
from loadgen.scenario.base_load import Stretch
from loadgen.scenario.loads import Rate, Shape


def deal(weights: Sequence[float], users: int, chance: random.Random, turn: int = 0) -> list[int]:
    """Gives each user a task, in proportion to the weights. Even the lightest task gets one.

    With fewer users than tasks, each `turn` goes on to the next tasks instead.
    """
    if users < len(weights):
        return [(turn * users + user) % len(weights) for user in range(users)]
    exact = [users * weight / sum(weights) for weight in weights]
    counts = [math.floor(share) for share in exact]
    for index in sorted(range(len(weights)), key=lambda i: counts[i] - exact[i])[: users - sum(counts)]:
        counts[index] += 1
    while 0 in counts:
        counts[counts.index(max(counts))] -= 1
        counts[counts.index(0)] += 1
    dealt = [index for index, count in enumerate(counts) for _ in range(count)]
    chance.shuffle(dealt)
    return dealt


def offsets(users: int, span_s: float, chance: random.Random) -> list[float]:
    """Draws when each user starts in a staggered round."""
    return [chance.uniform(0, span_s) for _ in range(users)]


def arrivals(load: Rate | Shape, process_index: int, process_count: int, chance: random.Random) -> Iterator[float]:
    """Yields one load process's share of an open loop's due times, in seconds from its start."""
    counts: Iterator[float] = itertools.count(process_index, process_count)
    if load.arrivals == "poisson":
        counts = itertools.accumulate(chance.expovariate(1 / process_count) for _ in itertools.count())
    count, began, before = next(counts), 0.0, 0.0
    for step in load.steps():
        level, slope, after = step.from_level, (step.to_level - step.from_level) / step.seconds, before + step.area
        # Rounding in the sum of the areas must not pull the next step's first task into this one.
        last = after * (1 - 1e-12)
        while count < last:
            yield began + _time_of(count - before, level, slope)
            count = next(counts)
        began, before = began + step.seconds, after


def _time_of(count: float, level: float, slope: float) -> float:
    """Returns when `count` tasks have fallen due, at a rate that starts at `level`. It inverts the rate's integral."""
    return 2 * count / (level + math.sqrt(max(0.0, level**2 + 2 * slope * count))) if count > 0 else 0.0


def slice_spans(slices: Slices) -> Iterator[tuple[float, float]]:
    """Yields the start and the end of each span in which the users start tasks."""
    return ((index * slices.period_s, index * slices.period_s + slices.on_s) for index in range(slices.count))


def slice_lengths(slices: Slices, started_s: float, operations: Iterable[Operation]) -> list[float]:
    """Returns how long each slice really lasted, which is until its last answer."""
    lengths = [slices.on_s] * slices.count
    for operation in operations:
        # Rounding can put a slice's first request a moment before it.
        index = min(slices.count - 1, int((operation.sent - started_s) / slices.period_s + 0.01))
        lengths[index] = max(lengths[index], operation.finished - started_s - index * slices.period_s)
    # Requests that outlast the period share their time with the next slice's.
    return [min(length, slices.period_s) for length in lengths]


def active_spans(steps: Sequence[Stretch], user: int) -> Iterator[tuple[float, float]]:
    """Yields the spans in which this user, counted from 0, starts tasks, as the rounded level includes it."""
    threshold, began = user + 0.5, 0.0
    since: float | None = None
    for seconds, first, last in steps:
        changes = [(began, first > threshold)]
        if (first > threshold) != (last > threshold):
            changes.append((began + seconds * (threshold - first) / (last - first), last > threshold))
        for moment, active in changes:
            if active and since is None:
                since = moment
            elif not active and since is not None:
                yield since, moment
                since = None
        began += seconds
    if since is not None:
        yield since, began
