"""Shows when each operation of a check's evidence was in flight, as a bar in its row of the table."""

from dataclasses import dataclass

from loadgen.history.operation import FaultRecord, Operation
from loadgen.report import tables
from loadgen.results.result import CheckResult, VariantResult

_THINNEST = 1.0


@dataclass(frozen=True)
class Bar:
    """Both figures are in percent of the time from the first operation sent to the last one finished."""

    left: float
    width: float


@dataclass(frozen=True)
class Flight:
    duration_s: float
    operations: list[tuple[Operation, Bar]]
    faults: list[tuple[FaultRecord, Bar]]


def flight(variant: VariantResult, check: CheckResult) -> Flight:
    first_s, last_s = min(each.sent for each in check.operations), max(each.finished for each in check.operations)

    def bar(start_s: float, end_s: float) -> Bar:
        left, right = (
            100 * (min(max(at, first_s), last_s) - first_s) / (last_s - first_s or 1) for at in (start_s, end_s)
        )
        return Bar(round(min(left, 100 - _THINNEST), 1), round(max(right - left, _THINNEST), 1))

    its_round = tables.round_of(variant, check)
    faults = [
        fault
        for fault in (its_round.faults if its_round else ())
        if fault.started <= last_s and fault.finished >= first_s
    ]
    return Flight(
        last_s - first_s,
        [(each, bar(each.sent, each.finished)) for each in check.operations],
        [(fault, bar(fault.started, fault.finished)) for fault in faults],
    )
