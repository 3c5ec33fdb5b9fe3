"""Counts and latencies for each operation name, from one pass over a history."""

import collections
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

import msgspec

from loadgen.analysis.latencies import Latencies
from loadgen.history.operation import FaultRecord, Operation
from loadgen.results.figures import OTHER_NAMES, Generator, OperationFigures, Requests, ScheduleFigures
from loadgen.results.judgement import SHOWN

# Names that hold ids never repeat, so without a bound memory would grow with the history.
MOST_NAMES = 2000
# Among unexpected statuses, this stands for a redirect that was followed to a log-in page.
SENT_TO_LOGIN = 1000
_COMPACT_EVERY = 65_536


@dataclass(slots=True)
class Counts:
    """`errors` are by kind, and leave out those that a fault explains.

    `unexpected` are the 3xx and 4xx answers that were not ok and that the task did not allow, by status.
    `empty_waits` are the waits on a WebSocket that were given up, where the task did not expect that.
    """

    requests: Requests = field(default_factory=Requests)
    statuses: collections.Counter[int] = field(default_factory=collections.Counter)
    errors: collections.Counter[str] = field(default_factory=collections.Counter)
    unexpected: collections.Counter[int] = field(default_factory=collections.Counter)
    latencies: Latencies = field(default_factory=Latencies)
    error_examples: list[Operation] = field(default_factory=list)
    unexpected_examples: dict[int, Operation] = field(default_factory=dict)
    empty_waits: int = 0

    def absorb(self, other: "Counts") -> None:
        self.requests += other.requests
        self.empty_waits += other.empty_waits
        self.statuses.update(other.statuses)
        self.errors.update(other.errors)
        self.unexpected.update(other.unexpected)
        self.latencies.absorb(other.latencies)
        self.error_examples = (self.error_examples + other.error_examples)[:SHOWN]
        self.unexpected_examples = other.unexpected_examples | self.unexpected_examples

    def figures(self, name: str, duration_s: float) -> OperationFigures:
        return OperationFigures(
            name=name,
            requests=self.requests,
            errors=self.errors.total(),
            refused=sum(count for status, count in self.unexpected.items() if status >= 400),
            statuses={str(status): count for status, count in sorted(self.statuses.items())},
            throughput=self.requests.ok / duration_s if duration_s else 0.0,
            latency=self.latencies.summary(),
        )


class Tally:
    """Past `most_names`, new names share one row, but for those in `kept`, which have limits of their own."""

    def __init__(self, kept: Collection[str] = (), most_names: int = MOST_NAMES) -> None:
        self.by_name: dict[str, Counts] = {}
        self.excused = 0
        self.last_finished = 0.0
        self._kept, self._most_names, self._added = kept, most_names, 0

    def add(self, operations: Iterable[Operation], faults: Sequence[FaultRecord] = ()) -> None:
        """An abandoned request, or an error that a fault explains, has no latency of the service's making."""
        by_name, last_finished, number = self.by_name, self.last_finished, self._added
        for number, operation in enumerate(operations, self._added + 1):
            if operation.incidental:
                continue
            counts = by_name.get(operation.name) or self._row(operation.name)
            if operation.finished > last_finished:
                last_finished = operation.finished
            if operation.status is not None:
                counts.statuses[operation.status] += 1
            if operation.outcome == "ok" and operation.error is None:
                counts.requests.ok += 1
            elif self._add_not_ok(counts, operation, faults):
                continue
            if not operation.abandoned:
                counts.latencies.raw.append(operation.latency)
            if not number % _COMPACT_EVERY:
                for each in by_name.values():
                    each.latencies.compact()
        self.last_finished, self._added = last_finished, number

    def absorb(self, other: "Tally") -> None:
        for name, counts in other.by_name.items():
            self._row(name).absorb(counts)
        self.excused += other.excused

    def blend(self) -> Counts:
        """Adds up the counts of all names."""
        whole = Counts()
        for counts in self.by_name.values():
            whole.absorb(counts)
        return whole

    def _row(self, name: str) -> Counts:
        if name not in self.by_name and len(self.by_name) >= self._most_names and name not in self._kept:
            name = OTHER_NAMES
        return self.by_name.get(name) or self.by_name.setdefault(name, Counts())

    def _add_not_ok(self, counts: Counts, operation: Operation, faults: Sequence[FaultRecord]) -> bool:
        """Counts an operation that was not plainly ok, and returns whether a fault excuses it."""
        setattr(counts.requests, operation.outcome, getattr(counts.requests, operation.outcome) + 1)
        if operation.error is None:
            if operation.is_refusal and not operation.allowed:
                status = SENT_TO_LOGIN if operation.sent_to_login else operation.status or 0
                counts.unexpected[status] += 1
                counts.unexpected_examples.setdefault(status, operation)
            elif operation.is_empty_wait and not operation.allowed:
                counts.empty_waits += 1
            return False
        if any(fault.excuses(operation) for fault in faults):
            self.excused += 1
            return True
        kind = f"status {operation.status}" if operation.error == "5xx" else operation.error
        counts.errors[kind] += 1
        if counts.errors[kind] <= 2 and len(counts.error_examples) < SHOWN:
            counts.error_examples.append(operation)
        return False


def tally(operations: Iterable[Operation], faults: Sequence[FaultRecord] = (), kept: Collection[str] = ()) -> Tally:
    counts = Tally(kept)
    counts.add(operations, faults)
    return counts


def worst_health(healths: Sequence[Generator]) -> Generator:
    """Takes the worst of each figure, over load processes or over rounds."""
    columns = {name: [getattr(health, name) for health in healths] for name in Generator.__struct_fields__}
    return Generator(
        **{name: max(known) for name, values in columns.items() if (known := [v for v in values if v is not None])}
    )


def total_schedule(schedules: Iterable[ScheduleFigures | None]) -> ScheduleFigures | None:
    rows = [msgspec.structs.astuple(schedule) for schedule in schedules if schedule]
    return ScheduleFigures(*map(sum, zip(*rows, strict=True))) if rows else None


def in_words(counts: collections.Counter[str]) -> str:
    return ", ".join(f"{count:,} {kind}" for kind, count in counts.most_common(5))
