"""Judges whether a run with faults showed what it set out to show."""

import collections
from collections.abc import Iterable, Sequence

from loadgen.history.operation import FaultRecord, Operation
from loadgen.results.judgement import Judgement, inconclusive, passed
from loadgen.scenario.faults import Fault
from loadgen.wording import counted


def judge_faults(
    asked: Sequence[Fault], struck: Sequence[tuple[Fault, FaultRecord]], history: Iterable[Operation]
) -> Judgement:
    """Errors after a fault's grace count against the limits. Recovery also needs an ok: a refusal is no error."""
    untested = list(asked)
    last_ends = max((record.excused_until for _, record in struck if record.explains), default=None)
    recovered = last_ends is None
    for operation in history:
        if untested:
            touched = [fault for fault, record in struck if _touches(record, operation)]
            untested = [fault for fault in untested if fault not in touched]
        recovered = recovered or (operation.outcome == "ok" and operation.sent > (last_ends or 0))
        if recovered and not untested:
            break
    if untested:
        return inconclusive(
            f"{' and '.join(type(fault).__name__ for fault in untested)} struck no request in flight, so nothing was "
            "tested; use more users, or time it with its settings"
        )
    if not recovered:
        return inconclusive(
            "nothing sent after the last fault was ok, so recovery was not seen; if nothing was sent, add a round"
        )
    times = collections.Counter(record.fault for _, record in struck)
    return passed(", ".join(f"{fault} struck in {counted(count, 'round')}" for fault, count in times.items()))


def _touches(record: FaultRecord, operation: Operation) -> bool:
    if record.fault == "HangUp":
        return operation.abandoned and operation.round == record.round
    return operation.finished >= record.started and operation.sent <= record.finished
