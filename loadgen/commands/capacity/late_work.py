"""Works out for how long a system went on working after a load, from signs of activity. It does no I/O.

No queue is read, since a queue can be anywhere. A backlog shows in this: the longer the load, the longer the work after
it. A delay, a slow job or a batch takes as long after a short load as after a long one.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from loadgen.commands.capacity.queueing import CLIMB_PER_S

# Work may pause for this long and go on, as a batch does that is flushed each second.
LONGEST_PAUSE_S = 1.25
# Activity is read in ticks, so two measurements of the same delay differ by up to this much.
_JITTER_S = 0.15
_BLIP_S = 0.1
_WINDOW_SHARE = 0.8
_MARGIN = 0.2


class Sign(NamedTuple):
    """Names one thing that shows activity."""

    kind: Literal["worker", "service", "store", "gauge"]
    name: str


Ticks = Sequence[tuple[float, float]]
"""Each tick has its time, and how much happened since the one before."""


class Idling(NamedTuple):
    """Holds the most that a sign shows at rest: in a window of time without its largest tick, and in one tick."""

    window: float
    tick: float


@dataclass(frozen=True)
class Rest:
    """Describes a system that has nothing to do. `idling` has the signs that are active even then.

    The system counts as resting again after `quiet_s` with no more than that.
    """

    idling: Mapping[Sign, Idling]
    quiet_s: float

    @classmethod
    def of(cls, stretches: Sequence[Mapping[Sign, Ticks]], quiet_s: float) -> "Rest":
        """Takes each sign's calmest stretch, since a late job may have fallen into another."""

        def peak(ticks: Ticks) -> float:
            return max((_amount(ticks, at_s, at_s + _WINDOW_SHARE * quiet_s) for at_s, _ in ticks), default=0.0)

        idling = {}
        for sign in stretches[0]:
            largest = [max((amount for _, amount in each[sign]), default=0.0) for each in stretches]
            if all(largest):
                idling[sign] = Idling(min(peak(each[sign]) for each in stretches), max(largest))
        return cls(idling, quiet_s)

    def busy_moments(self, sign: Sign, ticks: Ticks) -> list[float]:
        """Returns when a sign showed work. One that never rests must show more than usual both before and after."""
        active = [tick for tick in ticks if tick[1]]
        if not (idling := self.idling.get(sign)):
            return [at_s for at_s, _ in active]
        window_s = _WINDOW_SHARE * self.quiet_s

        def is_raised(since_s: float, until_s: float) -> bool:
            seen = (min(until_s, ticks[-1][0]) - max(since_s, ticks[0][0])) / window_s
            return _amount(active, since_s, until_s) > (seen + _MARGIN) * idling.window + (1 + _MARGIN) * idling.tick

        return [at_s for at_s, _ in active if is_raised(at_s - window_s, at_s) and is_raised(at_s, at_s + window_s)]


def _amount(ticks: Ticks, since_s: float, until_s: float) -> float:
    """Sums the ticks without the largest, so that one heartbeat or one collection of garbage counts for nothing."""
    amounts = [amount for at_s, amount in ticks if since_s <= at_s <= until_s]
    return sum(amounts) - max(amounts, default=0.0)


@dataclass(frozen=True)
class LateWork:
    """Holds the moments at which each sign showed work, in seconds after the load's end.

    `progress` has those at which a failing check's answer moved on its way to a pass. `awake` are the workers that ran
    at all. The work had `ended` unless the watch was given up.
    """

    moments: Mapping[Sign, Sequence[float]]
    progress: Sequence[float] = ()
    awake: Sequence[str] = ()
    ended: bool = True

    @property
    def last_s(self) -> float:
        return max(itertools.chain(self.progress, *self.moments.values()), default=0.0)

    @property
    def at_least_s(self) -> float:
        """It surely worked for this long. The longest pause is left out: it may be the wait for a flush."""
        lengths = [_without_longest_pause(moments) for moments in self.moments.values()]
        # A check that only says yes or no shows no work before its end, so there a pause counts up to a point.
        checked_s = max(_without_longest_pause(self.progress), max(self.progress, default=0.0) - LONGEST_PAUSE_S)
        return max([checked_s, *lengths])

    @property
    def at_most_s(self) -> float:
        """It may have worked for this long. Only a last blip, which may be a heartbeat, is left out."""
        earlier = (at_s for moments in self.moments.values() for at_s in moments if at_s < moments[-1] - _BLIP_S)
        return max(itertools.chain(self.progress, earlier), default=0.0)

    def who(self) -> list[str]:
        """Names the processes that may have had the backlog, of which there is one if the signs are clear."""
        lengths = {sign: _without_longest_pause(moments) for sign, moments in self.moments.items()}
        busy = [sign for sign, length_s in lengths.items() if length_s >= self.at_least_s / 2]
        if workers := [sign.name for sign in busy if sign.kind == "worker"]:
            return workers
        # A worker that polls wakes as often with work as without, and a service may be busy only with its calls.
        return [*self.awake, *(sign.name for sign in busy if sign.kind == "service")]


def _without_longest_pause(moments: Sequence[float]) -> float:
    pauses = [later - earlier for earlier, later in itertools.pairwise([0.0, *moments])]
    return sum(pauses) - max(pauses, default=0.0)


def is_growth(late: LateWork, delay_s: float, longer_by_s: float) -> bool:
    """Says whether the work outlasted the `delay_s` that followed a load which was shorter by `longer_by_s`."""
    return late.at_least_s - delay_s > _JITTER_S + CLIMB_PER_S * longer_by_s
