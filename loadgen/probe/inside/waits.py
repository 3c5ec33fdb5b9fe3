"""Records who waits for and who holds each lock, semaphore and pool.

The records are kept without a lock, which could deadlock after a fork and would itself be contended. Every shared
change is one dict or set operation, and a lost addition to a sum costs only precision.
"""

from __future__ import annotations

from time import perf_counter

from . import stacks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .stacks import Stack

_MOST_HOLDERS = 2048


class WaitSums:
    """The sums for everything of one kind that was created at one line."""

    def __init__(self, kind: str, name: str, created: Stack) -> None:
        self.kind, self.name, self.created = kind, name, created
        # Holds are not timed until something has had to wait, which keeps the uncontended path short.
        self.contended = False
        self.clear()

    def clear(self) -> None:
        self.since = perf_counter()
        self.wait_seconds = self.hold_seconds = 0.0
        self.taken = self.returned = 0
        self.capacities: dict[object, int] = {}
        self.waited_at: Stack = ()
        # Waiting is summed by where the holder took it, what it was doing, and what it was waiting for in turn.
        self.charges: dict[tuple[Stack, Stack, int], float] = {}

    def charge(self, seconds: float, taken_at: Stack, doing: Stack, behind: WaitSums | None) -> None:
        key = (taken_at, doing, id(behind) if behind and behind is not self else 0)
        self.charges[key] = self.charges.get(key, 0.0) + seconds


class Lockable:
    """One lock, semaphore or pool."""

    __slots__ = ("capacity", "freed", "holders", "sums", "waiters")

    def __init__(self, sums: WaitSums, capacity: int = 1) -> None:
        self.sums, self.capacity, self.freed = sums, capacity, 0.0
        self.holders: dict[object, tuple[Any, Stack, float]] = {}
        self.waiters: dict[object, tuple[Any, float]] = {}

    def begin_wait(self, owner: Any) -> object:
        ticket = object()
        self.sums.contended = True
        self.sums.waited_at = self.sums.waited_at or stacks.here()
        self.waiters[ticket] = (owner, perf_counter())
        queued.add(self)
        return ticket

    def end_wait(self, ticket: object) -> None:
        waiter = self.waiters.pop(ticket, None)
        if waiter:
            self.sums.wait_seconds += perf_counter() - max(waiter[1], self.sums.since)
            self.sums.capacities[id(self)] = self.capacity
            if not self.waiters:
                queued.discard(self)

    def take(self, key: object, owner: Any, stack: Stack, waited: bool) -> None:
        if len(self.holders) >= _MOST_HOLDERS:
            self.holders.clear()  # This is a queue of jobs, to which nothing comes back.
        # Between a release and the next waiter's waking nobody else can have it, so the handover counts as held.
        since = self.freed if waited and self.capacity == 1 and self.freed else perf_counter()
        self.holders[key] = (owner, stack, since)
        self.sums.taken += 1

    def give_back(self, key: object) -> None:
        self.freed = perf_counter()
        holder = self.holders.pop(key, None)
        if holder:
            self.sums.hold_seconds += self.freed - max(holder[2], self.sums.since)
            self.sums.returned += 1


all_sums: dict[object, WaitSums] = {}
queued: set[Lockable] = set()
# These are keyed by id, since a lock may have no room for an attribute or a weak reference. A new object replaces a
# dead one's entry.
resources: dict[int, Lockable] = {}
thread_locks: dict[int, WaitSums] = {}


def sums_for(key: object, kind: str, name: str) -> WaitSums:
    sums = all_sums.get(key)
    if sums is None:
        sums = all_sums[key] = WaitSums(kind, name, stacks.here())
    return sums
