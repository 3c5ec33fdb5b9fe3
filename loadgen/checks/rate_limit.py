"""RateLimit: no window of time lets more through than the limit."""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from loadgen.checks.at_most_ok import groups_of
from loadgen.checks.base import Check, Names
from loadgen.checks.spelling import Identity, identity
from loadgen.history.operation import Operation
from loadgen.results.judgement import Judgement, failed, inconclusive, passed, untested
from loadgen.scenario.validate import Validator

if TYPE_CHECKING:
    from loadgen.stage.state import State


@dataclass(frozen=True)
class Excess:
    operations: list[Operation]
    allowed: int


def fullest_window(operations: Sequence[Operation], length_s: float) -> list[Operation]:
    """Finds the most operations that began and ended inside one window, and so were certainly decided in it."""
    # An operation is inside every window that opens in this span.
    spans = [(op.finished + op.uncertainty - length_s, op.sent - op.uncertainty, op) for op in operations]
    spans = [span for span in spans if span[0] < span[1]]
    edges = sorted(edge for first, last, _ in spans for edge in ((first, 1), (last, -1)))
    depths = itertools.accumulate(step for _, step in edges)
    _, opens = max(zip(depths, (time for time, _ in edges), strict=True), default=(0, 0))
    return [operation for first, last, operation in spans if first <= opens < last]


def find_excess(operations: Sequence[Operation], limit: int, per_s: float, slack_s: float) -> Excess | None:
    """Requests that take longer than a window fit in none, so runs of several windows are tried too."""
    if len(operations) <= limit:
        return None
    span_s = max(op.finished + op.uncertainty for op in operations) - min(op.sent - op.uncertainty for op in operations)
    whole = math.floor((span_s + slack_s) / per_s) + 1
    for windows in sorted({2**power for power in range(whole.bit_length())} | {whole}):
        if len(inside := fullest_window(operations, windows * per_s - slack_s)) > windows * limit:
            return Excess(sorted(inside, key=lambda operation: operation.finished), windows * limit)
    return None


class RateLimit(Check):
    """At most `limit` operations are ok in any `per` seconds of a round: in all, or for each key with `per_key`.

    The window slides, and is shortened by `slack` seconds for a limiter with a coarse clock. A limiter with fixed
    windows lets twice its limit through across a boundary, and a token bucket its size plus the refill: give that as
    `limit`. It counts only what certainly fell in one window, so slow answers can hide a small excess.
    """

    limits_successes = True

    def __init__(
        self,
        operations: Names = None,
        *,
        limit: int,
        per: float,
        per_key: bool = False,
        slack: float = 0.005,
        name: str | None = None,
    ) -> None:
        super().__init__(operations, name=name)
        with Validator(self) as rules:
            rules.count("limit", limit)
            rules.seconds("per", per)
            rules.seconds("slack", slack, zero=True)
        with Validator(self) as rules:
            rules.require(slack < per, f"slack={slack} leaves nothing of per={per}; lower it.")
        self._limit, self._per, self._per_key, self._slack = limit, per, per_key, slack
        self.rule = f"At most {limit:,} operations succeed in any {per:g} s{' for each key' if per_key else ''}."

    async def judge(self, state: State) -> Judgement:
        groups: dict[Identity, list[Operation]] = collections.defaultdict(list)
        for operation in self.select(state.history):
            for key in groups_of(operation, self._per_key):
                groups[key].append(operation)
        if not groups:
            return self.nothing_matched(state.history)
        ok = {key: [op for op in group if op.outcome == "ok"] for key, group in groups.items()}
        if excesses := {key: excess for key, group in ok.items() if (excess := self._excess(group))}:
            return self._failure(excesses, len(groups))
        for group in groups.values():
            if excess := self._excess([op for op in group if op.outcome != "failed"]):
                unknown = (operation for operation in excess.operations if operation.outcome == "unknown")
                return inconclusive("with the unknown outcomes, the limit may have been exceeded", unknown)
        tested = [key for key, group in groups.items() if ok[key] and self._excess([op for op in group if op.status])]
        if not tested:
            return untested(
                "no window had both an ok operation and more requests than the limit; "
                f"send more{' for one key' if self._per_key else ''}, as with Burst(users={2 * self._limit + 2})"
            )
        which = f", for {len(tested):,} keys" if self._per_key else ""
        message = f"the limit held under more requests than it allows{which}"
        return passed(message, examined=sum(len(groups[key]) for key in tested))

    def _excess(self, operations: Sequence[Operation]) -> Excess | None:
        return find_excess(operations, self._limit, self._per, self._slack)

    def _failure(self, excesses: dict[Identity, Excess], keys: int) -> Judgement:
        key, worst = max(excesses.items(), key=lambda item: len(item[1].operations) - item[1].allowed)
        inside = worst.operations
        observed = f"{len(inside):,} ok in {inside[-1].finished - min(op.sent for op in inside):.3f} s"
        which = f" for the key {key!r}; {len(excesses):,} of {keys:,} keys went over" if self._per_key else ""
        return failed(
            f"{observed}, where {worst.allowed:,} are allowed{which}",
            expected=f"at most {self._limit:,} ok in any {self._per:g} s",
            observed=observed,
            operations=[inside[0], *inside[worst.allowed :]],
        ).blaming(lambda sent: "over the limit" if self._per_key and identity(sent) in excesses else None)
