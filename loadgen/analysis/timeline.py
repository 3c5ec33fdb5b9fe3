"""Latency and throughput over time, from one pass over histories. Memory grows with rounds, not with operations."""

import collections
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from loadgen.history.history import blocks, split_faults
from loadgen.history.operation import FaultRecord
from loadgen.results.histogram import Histogram

MOST_SLICES = 120
_FEWEST_SLICES = 16
_OPERATIONS_A_SLICE = 20
_SHORTEST_ROUND_S = 1e-6


@dataclass(frozen=True)
class Slice:
    """The task operations that finished in a stretch of a round. `start_s` counts from the round's start."""

    start_s: float
    duration_s: float
    ok: int
    errors: int
    others: int
    p50_s: float | None
    p99_s: float | None


@dataclass(frozen=True)
class RoundSeries:
    folder: str
    index: int
    started_s: float
    duration_s: float
    slices: list[Slice]
    faults: list[FaultRecord]


class _Timing(msgspec.Struct, gc=False):
    """The part of an Operation that is needed here. Skipping the bodies is most of the speed."""

    round: int
    outcome: str
    sent: float
    finished: float
    due: float | None = None
    error: str | None = None
    abandoned: bool = False
    incidental: bool = False
    phase: str = "task"


_timings = msgspec.json.Decoder(_Timing)


@dataclass(slots=True, eq=False)
class _Cell:
    ok: int = 0
    errors: int = 0
    others: int = 0
    latencies: Histogram = field(default_factory=Histogram)

    def absorb(self, other: "_Cell") -> None:
        self.ok += other.ok
        self.errors += other.errors
        self.others += other.others
        self.latencies.absorb(other.latencies)

    def percentile(self, percent: int) -> float | None:
        return self.latencies.percentile(percent) if self.latencies else None


@dataclass(slots=True)
class _Round:
    started_s: float
    duration_s: float = _SHORTEST_ROUND_S
    cells: collections.defaultdict[int, _Cell] = field(default_factory=lambda: collections.defaultdict(_Cell))


class Timeline:
    """Counts operations in slices of time, which start narrow and double, since a killed run has no known length."""

    def __init__(self) -> None:
        self._width_s = 2.0**-12
        self._rounds: dict[tuple[str, int], _Round] = {}
        self._faults: dict[tuple[str, int], list[FaultRecord]] = collections.defaultdict(list)
        self._operations = 0

    def read(self, path: Path, folder: str, starts_s: Mapping[int, float], *, listed_only: bool = False) -> None:
        """Adds a history. A round not in `starts_s` starts with its first operation, or `listed_only` leaves it out."""
        for block, faults in map(split_faults, blocks(path)):
            for line in faults:
                fault = msgspec.json.decode(line, type=FaultRecord)
                self._faults[folder, fault.round].append(fault)
            operations = _timings.decode_lines(block)
            if listed_only:
                operations = [operation for operation in operations if operation.round in starts_s]
            self._count(operations, folder, starts_s)
            self._widen_to(MOST_SLICES)

    def lengthen(self, folder: str, index: int, duration_s: float) -> None:
        """Makes a round last as long as it was recorded to, so that its last slice does not end at its last answer."""
        if round := self._rounds.get((folder, index)):
            round.duration_s = max(round.duration_s, duration_s)

    def series(self) -> list[RoundSeries]:
        self._widen_to(min(MOST_SLICES, max(_FEWEST_SLICES, self._operations // _OPERATIONS_A_SLICE)))
        return [
            RoundSeries(*key, round.started_s, round.duration_s, list(self._slices(round)), self._faults[key])
            for key, round in sorted(self._rounds.items(), key=lambda item: item[1].started_s)
        ]

    def _count(self, operations: list[_Timing], folder: str, starts_s: Mapping[int, float]) -> None:
        index, round = None, _Round(0)
        latencies: dict[_Cell, list[float]] = collections.defaultdict(list)
        for operation in operations:
            if operation.phase != "task" or operation.incidental:
                continue
            began = operation.sent if operation.due is None else operation.due
            if operation.round != index:
                index = operation.round
                round = self._rounds.setdefault((folder, index), _Round(starts_s.get(index, began)))
            elapsed = operation.finished - round.started_s
            if elapsed > round.duration_s:
                round.duration_s = elapsed
            cell = round.cells[int(elapsed / self._width_s) if elapsed > 0 else 0]
            if operation.outcome == "ok":
                cell.ok += 1
            elif operation.error:
                cell.errors += 1
            else:
                cell.others += 1
            if not operation.abandoned:
                latencies[cell].append(operation.finished - began)
        for cell, own in latencies.items():
            cell.latencies.add(own)
        self._operations += len(operations)

    def _widen_to(self, slices: int) -> None:
        total_s = sum(round.duration_s for round in self._rounds.values())
        if total_s <= slices * self._width_s:
            return
        factor = 2 ** math.ceil(math.log2(total_s / self._width_s / slices))
        self._width_s *= factor
        for round in self._rounds.values():
            cells, round.cells = round.cells, collections.defaultdict(_Cell)
            for position, cell in cells.items():
                round.cells[position // factor].absorb(cell)

    def _slices(self, round: _Round) -> Iterator[Slice]:
        """A short remainder joins the last slice: on its own, its rate would be noise."""
        count = max(1, int(round.duration_s / self._width_s + 0.5))
        cells = [_Cell() for _ in range(count)]
        for position, cell in round.cells.items():
            cells[min(position, count - 1)].absorb(cell)
        for position, cell in enumerate(cells):
            start_s = position * self._width_s
            duration_s = self._width_s if position < count - 1 else round.duration_s - start_s
            yield Slice(start_s, duration_s, cell.ok, cell.errors, cell.others, *map(cell.percentile, (50, 99)))
