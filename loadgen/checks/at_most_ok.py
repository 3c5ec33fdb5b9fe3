"""AtMostOk: only so many of a round's callers may succeed."""

from __future__ import annotations

import collections
from typing import TYPE_CHECKING

from loadgen.checks.base import Check, Names
from loadgen.checks.observation import Identity, identity
from loadgen.history.operation import Operation
from loadgen.results.judgement import Judgement, failed, inconclusive, passed
from loadgen.scenario.validate import Validator

if TYPE_CHECKING:
    from loadgen.stage.state import State


class AtMostOk(Check):
    """At most `limit` operations are ok in a round: in all, or for each key with `per_key`.

    It needs no access to the service's state, and so believes its answers: it cannot see an effect behind a refusal.
    """

    limits_successes = True

    def __init__(self, operations: Names = None, limit: int = 1, *, per_key: bool = False, name: str | None = None):
        super().__init__(operations, name=name)
        with Validator(self) as rules:
            rules.count("limit", limit, least=0)
        self._limit, self._per_key = limit, per_key
        self.rule = f"At most {limit:,} of a round's operations succeed{' for each key' * per_key}."

    async def judge(self, state: State) -> Judgement:
        ok: collections.Counter[Identity] = collections.Counter()
        possible: collections.Counter[Identity] = collections.Counter()
        total = 0
        for operation in self.select(state.history):
            total += 1
            ok[self._group(operation)] += operation.outcome == "ok"
            possible[self._group(operation)] += operation.outcome != "failed"
        if not total:
            return self.nothing_matched(state.history)
        (group, most), (_, most_possible) = ok.most_common(1)[0], possible.most_common(1)[0]
        if most > self._limit:
            return failed(
                f"{most:,} of {total:,} were ok{f' for {group!r}' * self._per_key}; the limit is {self._limit:,}",
                expected=f"at most {self._limit:,} ok",
                observed=f"{most:,} ok",
                operations=(op for op in self.select(state.history) if op.outcome == "ok" and self._group(op) == group),
            )
        if most_possible > self._limit:
            unknown = (operation for operation in self.select(state.history) if operation.outcome == "unknown")
            return inconclusive(f"with the unknown outcomes, up to {most_possible:,} may have taken effect", unknown)
        if self._limit and not most:
            return inconclusive("none of its operations was ok")
        return passed(f"{most:,} of {total:,} ok{' for any one key' * self._per_key}; the limit is {self._limit:,}")

    def _group(self, operation: Operation) -> Identity:
        return identity(operation.key) if self._per_key else ""
