"""CancellationIsolated: one caller's hanging up does not hurt the others."""

from __future__ import annotations

import collections
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from loadgen.checks.base import Check
from loadgen.checks.spelling import Identity, identity
from loadgen.history.operation import FaultRecord, Operation
from loadgen.results.judgement import Judgement, failed, inconclusive, passed, untested

if TYPE_CHECKING:
    from loadgen.stage.state import State


@dataclass(frozen=True)
class Bystander:
    """A caller whose answer came after another caller of its key had hung up. It `waited` if it was in flight then."""

    operation: Operation
    leaver: Operation
    waited: bool

    @property
    def hurt(self) -> bool:
        return self.operation.error is not None or (self.operation.status or 0) >= 500


def find_bystanders(callers: Sequence[Operation]) -> list[Bystander]:
    leavers = sorted((op for op in callers if op.abandoned and op.outcome == "unknown"), key=lambda op: op.finished)
    left_at = [leaver.finished - leaver.uncertainty for leaver in leavers]
    bystanders = []
    for operation in callers:
        if not operation.abandoned and (count := bisect_right(left_at, operation.finished + operation.uncertainty)):
            leaver = leavers[count - 1]
            slack = operation.uncertainty + leaver.uncertainty
            waited = operation.sent + slack < leaver.finished < operation.finished - slack
            bystanders.append(Bystander(operation, leaver, waited))
    return bystanders


class CancellationIsolated(Check):
    """After a caller hangs up, no other caller of its key, or else its path, gets a 5xx, a time-out or a reset.

    It passes only if a caller hung up while another was waiting, and that other was served. What a fault explains is
    left out. It shows that the harm followed the hang-up, not that the hang-up caused it.
    Starlette lets a handler run on when its client leaves, so a service that neither watches for that nor sets a
    deadline cancels nothing, and passes.
    """

    rule = "A caller who hangs up does not hurt the others."

    async def judge(self, state: State) -> Judgement:
        callers: dict[Identity, list[Operation]] = collections.defaultdict(list)
        for operation in self.select(state.history):
            callers[operation.path if operation.key is None else identity(operation.key)].append(operation)
        if not callers:
            return self.nothing_matched(state.history)
        bystanders = [bystander for group in callers.values() for bystander in find_bystanders(group)]
        # `state.upstreams` would count as a read, and this check needs no upstream.
        fakes = state.fakes()
        calls = [call for fake in fakes.values() for call in fake.log]
        failed_at = min((call.finished for call in calls if call.failed), default=None)
        harmed = [each for each in bystanders if each.hurt and not _excused(each.operation, state.faults)]
        if hurt := [each for each in harmed if not _may_be_upstream(each.operation, failed_at)]:
            first = hurt[0]
            return failed(
                f"{len(hurt):,} of {len(bystanders):,} callers were hurt after another caller of their key hung up",
                expected="an answer for each caller who stayed",
                observed=f"{first.operation} for user {first.operation.user} after user {first.leaver.user} hung up",
                operations=[first.leaver, *(each.operation for each in hurt)],
            )
        if harmed:
            return inconclusive(
                "callers got a 5xx after a hang-up, but the upstream had failed too; test the two in separate rounds",
                (each.operation for each in harmed),
            )
        if served := sum(each.waited and each.operation.outcome == "ok" and not each.hurt for each in bystanders):
            if fakes and not calls:
                return untested("the upstream had no call, so no fetch was shared; ask for a key that is not cached")
            return passed(f"{served:,} callers were served although another hung up while they waited", examined=served)
        return untested(
            "no caller hung up while another of its key was waiting and then served; "
            "use abandon_after= or faults.HangUp(), with a time shorter than the request takes",
        )


def _excused(operation: Operation, faults: Sequence[FaultRecord]) -> bool:
    return any((operation.error or "5xx") in fault.explains and fault.overlaps(operation) for fault in faults)


def _may_be_upstream(operation: Operation, upstream_failed_at: float | None) -> bool:
    return bool(operation.status and upstream_failed_at is not None and upstream_failed_at <= operation.finished)
