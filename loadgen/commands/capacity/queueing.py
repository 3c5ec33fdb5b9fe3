"""Reads an open loop's history for signs that the service is falling behind."""

import collections
import itertools
import math
import statistics
from array import array
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from loadgen.history.operation import Operation

# At 2% over its capacity, a service's queue adds 20 ms of latency in each second.
CLIMB_PER_S = 0.02
LEAST_CLIMB_S = 0.005
LEAST_BACKLOG = 4
_MOMENTS = 200
_FIRST = 10
_SHEDDING = (429, 503)
# Latencies in a random order show a trend of this many standard deviations once in a thousand times.
_SURE_TREND = 3.1
_MOST_IN_A_TREND = 40


@dataclass(frozen=True)
class Queueing:
    """The signs of a queue in one round.

    For each quarter of the round, `latencies_s` has the median latency of what began in it, and `backlogs` the median
    number in flight.

    `service_s` is the median latency without the wait to be sent. `shed` requests were turned away as too many: no
    errors, perhaps, but not carried either. `refused` had no effect, were no errors, and were not expected by an
    `allow` or a check; `refusal` is the commonest such answer.

    `first_s` is the `service_s` of the first few requests, which met no queue. The `users` who sent anything did so
    for `sending_s`, and waited `waited_s` in all for their answers.

    `rising` has the `latencies_s` of each operation name whose latency surely rose as the round went on.
    """

    latencies_s: list[float]
    backlogs: list[float]
    operations: int
    service_s: float
    shed: int
    refused: int
    duration_s: float
    refusal: str = ""
    first_s: float = 0.0
    users: int = 0
    sending_s: float = 0.0
    waited_s: float = 0.0
    rising: dict[str, list[float]] = field(default_factory=dict)

    @property
    def climbing(self) -> bool:
        return self.climb is not None

    @property
    def climb(self) -> str | None:
        """Describes what rose, if anything did.

        Latency is the finer sign at a low rate. The backlog is the surer one where requests share the service
        instead of queueing for it, since there the last ones speed up as soon as the load stops.
        """
        rise_s = max(LEAST_CLIMB_S, CLIMB_PER_S * self.duration_s / 2)
        more = max(LEAST_BACKLOG, rise_s * self.operations / self.duration_s)
        if _rises(self.backlogs, more):
            return f"the requests waiting went from {self.backlogs[1]:,.0f} to {self.backlogs[3]:,.0f}"
        by_name = ((f"the median of {name[:200]!r}", own) for name, own in self.rising.items())
        for median, quarters in [("its median", self.latencies_s), *by_name]:
            if _rises(quarters, rise_s):
                return f"{median} went from {1000 * quarters[1]:,.0f} to {1000 * quarters[3]:,.0f} ms"
        return None

    @property
    def slight(self) -> bool:
        """A climb is slight if only a few more requests were waiting. In a short step, jitter can do as much."""
        return self.climbing and self.backlogs[3] - self.backlogs[1] <= LEAST_BACKLOG

    @property
    def filling(self) -> bool:
        """Says whether the step was so short for the service's latency that requests had to pile up."""
        return self.climbing and self.first_s > self.duration_s / 4


def _rises(quarters: list[float], by: float) -> bool:
    """Says whether a figure rose in both of the last two quarters. One stall lifts one, and the limits judge it."""
    if len(quarters) < 4:
        return False
    _, second, third, last = quarters
    return last - second > by and min(third - second, last - third) > by / 8


def _rising(by_name: dict[str, list[tuple[float, float]]]) -> dict[str, list[float]]:
    """Finds the names with a queue of their own, which the figures of all requests hide if they are rare.

    Each request is given as its start and its latency. A few uneven ones often rise by chance, so the trend must pass
    the Mann-Kendall test.
    """
    rising = {}
    for name, requests in by_name.items() if len(by_name) > 1 else ():
        latencies = [latency for _, latency in sorted(requests)]
        some = latencies[:: math.ceil(len(latencies) / _MOST_IN_A_TREND)]
        rises = sum((later > earlier) - (later < earlier) for earlier, later in itertools.combinations(some, 2))
        if rises > _SURE_TREND * math.sqrt(len(some) * (len(some) - 1) * (2 * len(some) + 5) / 18):
            bounds = itertools.pairwise(len(latencies) * quarter // 4 for quarter in range(5))
            rising[name] = [statistics.median(latencies[start:end]) for start, end in bounds]
    return rising


def read_queueing(
    history: Iterable[Operation], started_s: float, duration_s: float, caps: Callable[[str], bool] = lambda name: False
) -> Queueing:
    """Measures the queue in a round.

    `caps` tells whether a check limits an operation's successes, and so expects its refusals.
    """
    quarters, served, shed = [array("d") for _ in range(4)], array("d"), 0
    refusals: collections.Counter[tuple[str, int | None]] = collections.Counter()
    users, last_sent = set(), started_s
    changes = [0] * (_MOMENTS + 1)
    by_name: dict[str, list[tuple[float, float]]] = collections.defaultdict(list)

    def moment(time_s: float) -> int:
        return max(0, min(_MOMENTS, int(_MOMENTS * (time_s - started_s) / duration_s)))

    for operation in history:
        if operation.status in _SHEDDING and operation.outcome != "ok":
            shed += 1
        users.add(operation.user)
        last_sent = max(last_sent, operation.sent)
        if not operation.abandoned:
            if operation.outcome != "ok" and not (operation.allowed or operation.error):
                refusals[operation.name, operation.status] += 1
            began = moment(operation.finished - operation.latency)
            changes[began] += 1
            changes[moment(operation.finished)] -= 1
            quarters[min(3, 4 * began // _MOMENTS)].append(operation.latency)
            by_name[operation.name].append((operation.finished - operation.latency, operation.latency))
            served.append(operation.finished - operation.sent)
    in_flight, width = list(itertools.accumulate(changes)), _MOMENTS // 4
    refused = [(name, status, count) for (name, status), count in refusals.most_common() if not caps(name)]
    return Queueing(
        latencies_s=[statistics.median(quarter) for quarter in quarters if quarter],
        backlogs=[statistics.median(in_flight[start : start + width]) for start in range(0, _MOMENTS, width)],
        operations=len(served),
        service_s=statistics.median(served) if served else 0.0,
        shed=shed,
        refused=sum(count for _, _, count in refused),
        duration_s=duration_s,
        refusal=f"{refused[0][0][:200]!r} with {refused[0][1]}" if refused else "",
        first_s=statistics.median(served[:_FIRST]) if served else 0.0,
        users=len(users),
        sending_s=last_sent - started_s,
        waited_s=sum(served),
        rising=_rising(by_name),
    )
