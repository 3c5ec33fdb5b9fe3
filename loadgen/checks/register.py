"""Whether the reads and writes of one key fit a single order, given that no value is written twice.

Unique values tie each read to its write. A write and its reads then form a block that any valid order keeps
together, so only the order of blocks is open. The test is that of Gibbons and Korach ("Testing Shared Memories",
1997): an order exists unless a read precedes its own write, or two blocks must each precede the other.
"""

from bisect import bisect_left
from collections.abc import Hashable, Iterable
from functools import partial
from itertools import accumulate
from operator import attrgetter
from typing import Literal

import msgspec


class TimedAccess(msgspec.Struct, frozen=True, gc=False):
    """A read or a write that took effect at one instant from `start_s` to `end_s`, both included.

    A write of unknown outcome ends at infinity, which also covers its never taking effect. `index` is the caller's.
    """

    value: Hashable
    start_s: float
    end_s: float
    index: int


class Misordering(msgspec.Struct, frozen=True):
    """At most six accesses that cannot be ordered."""

    kind: Literal["unwritten", "early", "stale", "cycle"]
    reads: list[TimedAccess]
    writes: list[TimedAccess]


class _Block(msgspec.Struct, gc=False):
    write: TimedAccess
    first_to_end: TimedAccess
    last_to_start: TimedAccess


def find_unorderable(reads: Iterable[TimedAccess], writes: Iterable[TimedAccess]) -> Misordering | None:
    """Returns None if the key is linearizable, in O(n log n). Leave failed writes out: reading one is `unwritten`."""
    blocks = {write.value: _Block(write, write, write) for write in writes}
    for read in reads:
        block = blocks.get(read.value)
        if anomaly := _impossible(read, block.write if block else None):
            return anomaly
        assert block
        if read.end_s < block.first_to_end.end_s:
            block.first_to_end = read
        if read.start_s > block.last_to_start.start_s:
            block.last_to_start = read
    return _find_cycle(blocks.values())


def find_stale(reads: Iterable[TimedAccess], writes: Iterable[TimedAccess], grace_s: float = 0) -> list[Misordering]:
    """Finds each read of a value never written, not yet written, or replaced over `grace_s` before the read began."""
    by_value = {write.value: write for write in writes}
    by_end = sorted(by_value.values(), key=lambda write: write.end_s)
    ends = [write.end_s for write in by_end]
    newest: list[TimedAccess] = list(accumulate(by_end, partial(max, key=attrgetter("start_s"))))
    anomalies = []
    for read in reads:
        source = by_value.get(read.value)
        ended = bisect_left(ends, read.start_s - grace_s)
        if anomaly := _impossible(read, source):
            anomalies.append(anomaly)
        elif source and ended and source.end_s < newest[ended - 1].start_s:
            anomalies.append(Misordering("stale", [read], [source, newest[ended - 1]]))
    return anomalies


def _impossible(read: TimedAccess, write: TimedAccess | None) -> Misordering | None:
    if write is None:
        return Misordering("unwritten", [read], [])
    return Misordering("early", [read], [write]) if read.end_s < write.start_s else None


def _find_cycle(blocks: Iterable[_Block]) -> Misordering | None:
    """Block A must precede B if one of A's accesses ended before one of B's began. Look for that both ways round.

    A longer cycle always holds one of two: its block that ends first precedes all the others.
    """
    ordered = sorted(blocks, key=lambda block: block.first_to_end.end_s)
    ends = [block.first_to_end.end_s for block in ordered]
    latest: list[_Block] = list(accumulate(ordered, partial(max, key=attrgetter("last_to_start.start_s"))))
    for position, block in enumerate(ordered):
        # Each pair is met once, from the member that sorts later, so a block is never compared with itself.
        preceding = min(position, bisect_left(ends, block.last_to_start.start_s))
        if preceding and ends[position] < latest[preceding - 1].last_to_start.start_s:
            return _explain(latest[preceding - 1], block)
    return None


def _explain(one: _Block, other: _Block) -> Misordering:
    """Keeps the two writes, and only those reads without which they could be ordered."""
    writes = [one.write, other.write]
    extremes = [one.first_to_end, one.last_to_start, other.first_to_end, other.last_to_start]
    reads = [access for access in dict.fromkeys(extremes) if access not in writes]
    for read in list(reads):
        rest = [kept for kept in reads if kept is not read]
        if _precedes(one.write, other.write, rest) and _precedes(other.write, one.write, rest):
            reads = rest
    return Misordering("cycle", reads, writes)


def _precedes(earlier: TimedAccess, later: TimedAccess, reads: list[TimedAccess]) -> bool:
    end_s = min(access.end_s for access in [earlier, *reads] if access.value == earlier.value)
    return end_s < max(access.start_s for access in [later, *reads] if access.value == later.value)
