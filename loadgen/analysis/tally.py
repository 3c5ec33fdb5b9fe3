"""Counts and latencies, from one pass over a history."""

import collections
import math
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import msgspec

from loadgen.history.operation import FaultRecord, Operation
from loadgen.results.figures import Generator, Latency, Requests, Schedule
from loadgen.results.judgement import SHOWN


@dataclass
class Tally:
    """`errors` are by kind, and leave out those that a fault `excused`. `refusals` are the other non-ok statuses."""

    requests: Requests = field(default_factory=Requests)
    errors: collections.Counter[str] = field(default_factory=collections.Counter)
    error_examples: list[Operation] = field(default_factory=list)
    refusals: collections.Counter[str] = field(default_factory=collections.Counter)
    excused: int = 0
    latencies: "array[float]" = field(default_factory=lambda: array("d"))
    last_finished: float = 0.0


def tally(operations: Iterable[Operation], faults: Sequence[FaultRecord] = ()) -> Tally:
    """An abandoned request, or an error that a fault explains, has no latency of the service's making."""
    counts = Tally()
    requests, note_latency = counts.requests, counts.latencies.append
    last_finished = 0.0
    for operation in operations:
        if operation.finished > last_finished:
            last_finished = operation.finished
        if operation.outcome == "ok":
            requests.ok += 1
        elif operation.outcome == "failed":
            requests.failed += 1
        else:
            requests.unknown += 1
        if operation.error is not None:
            if any(fault.excuses(operation) for fault in faults):
                counts.excused += 1
                continue
            kind = f"status {operation.status}" if operation.error == "5xx" else operation.error
            counts.errors[kind] += 1
            if counts.errors[kind] <= 2 and len(counts.error_examples) < SHOWN:
                counts.error_examples.append(operation)
        elif operation.outcome != "ok":
            counts.refusals[f"status {operation.status}" if operation.status else "no answer"] += 1
        if not operation.abandoned:
            note_latency(operation.latency)
    counts.last_finished = last_finished
    return counts


def summarise(latencies: Iterable[float]) -> Latency | None:
    """Nearest-rank percentiles: each is a latency that some request really had."""
    ordered = sorted(latencies)
    if not ordered:
        return None
    p50, p95, p99 = (ordered[math.ceil(len(ordered) * percent / 100) - 1] for percent in (50, 95, 99))
    return Latency(p50_s=p50, p95_s=p95, p99_s=p99, max_s=ordered[-1], total_s=sum(ordered))


def worst_health(healths: Sequence[Generator]) -> Generator:
    """The worst of each figure, over load processes or over rounds."""
    columns = {name: [getattr(health, name) for health in healths] for name in Generator.__struct_fields__}
    return Generator(
        **{name: max(known) for name, values in columns.items() if (known := [v for v in values if v is not None])}
    )


def total_schedule(schedules: Iterable[Schedule | None]) -> Schedule | None:
    rows = [msgspec.structs.astuple(schedule) for schedule in schedules if schedule]
    return Schedule(*map(sum, zip(*rows, strict=True))) if rows else None


def in_words(counts: collections.Counter[str]) -> str:
    return ", ".join(f"{count:,} {kind}" for kind, count in counts.most_common(5))
