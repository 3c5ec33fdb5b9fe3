"""Finds what a service holds more of with each request. A pool or a cache that fills once is no leak."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import msgspec

from loadgen.profiler.explain.sources import Origin, Sources
from loadgen.profiler.growth import Holdings, Sockets
from loadgen.results.findings import Finding
from loadgen.stores.kinds import KINDS
from loadgen.wording import counted

_FEWEST_READINGS = 5
# This leaves room for a client's own pool of idle connections, a few background threads, or log files.
_SLACK = 15
_LEAST_STEP = 6
_MIB = 2**20
# A collector that works in batches, as in Node, Go or Java, lets the heap grow this far for nothing.
_LEAST_MEMORY_BYTES = {True: 40 * _MIB, False: 400 * _MIB}


@dataclass
class Growth:
    """What a service held over time. The first item of each list is from before any load.

    `at_rest` are the times of listings with no request in flight. Few requests took longer than `slowest_s`.
    """

    readings: list[Holdings] = field(default_factory=list)
    sockets: list[Sockets] = field(default_factory=list)
    at_rest: set[float] = field(default_factory=set)
    requests: int = 0
    errors: int = 0
    users: int = 0
    together: bool = False
    slowest_s: float = 0.0

    @property
    def most_in_flight(self) -> int:
        """The most requests that can have been in the service at once. A burst is over before they are counted."""
        if self.together:
            return self.users
        return min(self.users, max((each.clients for each in self.sockets), default=0) or self.users)


def connections(growth: Growth) -> Iterator[tuple[str, Finding]]:
    """Yields each store whose connections leak, with the finding.

    A garbage collector closes them in batches, so their number need not rise steadily. A pool grows only while all its
    connections are in use, so it stays within the requests in flight and soon opens no more.
    """
    for store in sorted({store for each in growth.sockets for store in each.stores}):
        kind = KINDS[store]
        listed = [each.stores.get(store, set()) for each in growth.sockets]
        if len(listed) >= 3 and _pile_up(growth, [each - listed[0] for each in listed], in_batches=kind.is_outside):
            message = (
                f"Connections to {kind.in_a_sentence} grow with requests: from {len(listed[0]):,} to as many as "
                f"{max(map(len, listed)):,} for {counted(growth.most_in_flight, 'user')}, over "
                f"{counted(growth.requests, 'request')}. They stay open after their request has ended, and new ones "
                f"are opened. {kind.profile_words.for_leak}"
            )
            yield store, Finding(kind="leak", message=message)


def _pile_up(growth: Growth, opened: Sequence[set[tuple[int, int]]], *, in_batches: bool) -> bool:
    """Where one request may open many `in_batches`, only those that outlive it are counted."""
    times = [each.time for each in growth.sockets]
    lingering = []
    for index, now in enumerate(opened):
        earlier = [n for n in range(index) if times[index] - times[n] > growth.slowest_s]
        lingering.append(now if times[index] in growth.at_rest else now & opened[max(earlier, default=0)])
    most = max(lingering if in_batches else opened, key=len)
    allowed = growth.most_in_flight * len({pid for pid, _ in most}) + _SLACK
    # After a third of the time, a pool is full or nearly so.
    settled = max(n for n, moment in enumerate(times) if n < 2 or moment - times[0] <= (times[-1] - times[0]) / 3)
    late = set().union(*(lingering if in_batches else opened)[settled:]) - set().union(*opened[: settled + 1])
    # Once the store refuses more, none is opened late.
    still_opening = len(late) >= max(_SLACK, growth.most_in_flight / 2) or (
        growth.errors > 0 and len(most) > 5 * allowed
    )
    return len(most) > allowed and len(set().union(*lingering)) > growth.most_in_flight and still_opening


def with_origin(finding: Finding, store: str, sources: Sources) -> Finding:
    """Adds a leak's origin: the commonest first step on a connection, since leaked ones outnumber all others."""
    origin = Origin(operation=sources.only_operation)
    for shape, _ in sources.traffic.openers[store].most_common(1):
        origin = sources.of_shape(shape)
        where = f", in `{origin.operation}`" if origin.operation else ""
        message = f"{finding.message} Most are first used for {origin.quote(shape.text)}{where}."
        finding = msgspec.structs.replace(finding, message=message)
    return origin.place(finding, "first used at")


def of_process(growth: Growth, descriptor: str = "") -> list[Finding]:
    """Finds leaks of descriptors, threads and memory. `descriptor` says what most of the descriptors are."""
    readings = growth.readings
    if len(readings) < _FEWEST_READINGS:
        return []
    first, last, over = readings[0], readings[-1], f"over {counted(growth.requests, 'request')}"
    allowed, messages = growth.most_in_flight * last.processes + _SLACK, []
    if _keeps_rising([each.descriptors - each.sockets for each in readings], _LEAST_STEP, allowed):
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
