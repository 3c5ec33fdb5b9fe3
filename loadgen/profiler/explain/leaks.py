"""Findings from what a service holds: what grows with requests, as against a pool or a cache that fills once."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import msgspec

from loadgen.profiler.explain.sources import Origin, Sources, quote
from loadgen.profiler.growth import Reading
from loadgen.results.findings import Finding
from loadgen.wording import counted

_FEWEST_READINGS = 5
# Room for a client's own pool of idle connections, a few background threads, or log files.
_SLACK = 15
_LEAST_STEP = 6
_MIB = 2**20
# A collector that works in batches, as in Node, Go or Java, lets the heap grow this far for nothing.
_LEAST_MEMORY_BYTES = {True: 40 * _MIB, False: 400 * _MIB}
_TITLES = {"postgres": "Postgres", "redis": "Redis", "upstream": "the upstream"}
_REMEDIES = {
    "postgres": "Close each when its request ends, or share one pool. With Django under ASGI, set CONN_MAX_AGE=0.",
    "redis": "Make one client when the service starts, and share it.",
    "upstream": "Make one client when the service starts, share it, and close each response.",
}


@dataclass
class Growth:
    """The first reading is from before any load. `slowest_s` is a latency that few requests exceeded."""

    readings: list[Reading] = field(default_factory=list)
    requests: int = 0
    errors: int = 0
    users: int = 0
    slowest_s: float = 0.0

    @property
    def crowd(self) -> int:
        """The most requests that can have been in the service at once."""
        return min(self.users, max(reading.clients for reading in self.readings) or self.users)


def connections(growth: Growth) -> Iterator[tuple[str, Finding]]:
    """With the store of each. A garbage collector closes them in batches, so their number need not rise steadily.

    A pool grows only while all its connections are in use, so it stays within the crowd and soon opens no more.
    """
    readings = growth.readings
    if len(readings) < 3:
        return
    for store, title in _TITLES.items():
        opened = [
            reading.connections.get(store, set()) - readings[0].connections.get(store, set()) for reading in readings
        ]
        lingering = [now & _before(readings, opened, index, growth.slowest_s) for index, now in enumerate(opened)]
        most = max(lingering, key=len)
        allowed = growth.crowd * len({pid for pid, _ in most}) + _SLACK
        half = len(readings) // 2
        late = set().union(*lingering[half:]) - set().union(*opened[:half])
        # Once the store refuses more, none is opened late.
        refused = growth.errors and len(most) > 5 * allowed
        if len(most) > allowed and (len(late) >= max(_SLACK, growth.crowd / 2) or refused):
            counts = [len(reading.connections.get(store, ())) for reading in readings]
            message = (
                f"Connections to {title} grow with requests: from {counts[0]:,} to as many as {max(counts):,} for "
                f"{counted(growth.crowd, 'user')}, over {counted(growth.requests, 'request')}. They stay open after "
                f"their request has ended, and new ones are opened. {_REMEDIES[store]}"
            )
            yield store, Finding(kind="leak", message=message)


def placed(finding: Finding, store: str, sources: Sources) -> Finding:
    """Leaked connections outnumber all others, so the commonest first step on a connection is theirs."""
    origin = Origin(operation=sources.only_operation)
    for shape, _ in sources.traffic.openers[store].most_common(1):
        origin = sources.of_shape(shape)
        where = f", in `{origin.operation}`" if origin.operation else ""
        message = f"{finding.message} Most are first used for {quote(shape.text)}{origin.words}{where}."
        finding = msgspec.structs.replace(finding, message=message)
    return origin.place(finding, "first used at")


def _before(
    readings: Sequence[Reading], opened: Sequence[set[tuple[int, int]]], index: int, seconds: float
) -> set[tuple[int, int]]:
    """Those that were open longer ago than a request lasts. At the last reading no request is in flight."""
    if index == len(readings) - 1:
        return opened[index]
    earlier = (n for n in reversed(range(index)) if readings[index].time - readings[n].time > seconds)
    return opened[next(earlier, 0)]


def others(growth: Growth, descriptor: str = "") -> list[Finding]:
    """`descriptor` says what most of the descriptors are."""
    readings = growth.readings
    if len(readings) < _FEWEST_READINGS:
        return []
    first, last, over = readings[0], readings[-1], f"over {counted(growth.requests, 'request')}"
    allowed, messages = growth.crowd * last.processes + _SLACK, []
    if _keeps_rising([each.descriptors for each in readings], _LEAST_STEP, allowed):
        messages.append(
            f"Open descriptors grow with requests: from {first.descriptors:,} to {last.descriptors:,} {over}"
            f"{f', mostly {descriptor}' if descriptor else ''}. Close each file or socket when its request ends."
        )
    if _keeps_rising([each.threads for each in readings], _LEAST_STEP, allowed):
        messages.append(
            f"Threads grow with requests: from {first.threads:,} to {last.threads:,} {over}. "
            "Share one executor or client, or shut each down when its request ends."
        )
    least = _LEAST_MEMORY_BYTES[last.python] * (1 if last.python else last.processes)
    if _keeps_rising([each.memory_bytes for each in readings], least / 4, least):
        messages.append(
            f"Memory grows with requests: from {first.memory_bytes / _MIB:,.0f} to {last.memory_bytes / _MIB:,.0f} MiB "
            f"{over}, and it had not levelled off. Look for a list, a map or a cache with no bound."
        )
    return [Finding(kind="leak", message=message) for message in messages]


def _keeps_rising(values: Sequence[int], least_step: float, least_in_all: float) -> bool:
    """Only what was never given back counts. The first quarter, in which pools and caches fill, does not."""
    floors = list(itertools.accumulate(reversed(values), min))[::-1]
    marks = [floors[round(quarter * (len(floors) - 1) / 4)] for quarter in range(1, 5)]
    steps = [later - earlier for earlier, later in itertools.pairwise(marks)]
    return min(steps) >= max(least_step, steps[0] / 4) and floors[-1] - values[0] > least_in_all
