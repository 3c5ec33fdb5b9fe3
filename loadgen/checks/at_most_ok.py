"""AtMostOk: only so many of a round's callers may succeed."""

from __future__ import annotations

import collections
from collections.abc import Collection
from typing import TYPE_CHECKING

from loadgen.checks.base import Check, Names
from loadgen.checks.spelling import Identity, identity
from loadgen.history.operation import Operation
from loadgen.results.judgement import Judgement, failed, inconclusive, passed, untested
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
        self.needs_ok = limit > 0
        self.rule = f"At most {limit:,} of a round's operations succeed{' for each key' if per_key else ''}."

    async def judge(self, state: State) -> Judgement:
        ok: collections.Counter[Identity] = collections.Counter()
        possible: collections.Counter[Identity] = collections.Counter()
        tries: collections.Counter[Identity] = collections.Counter()
        total = 0
        for operation in self.select(state.history):
            total += 1
            for group in groups_of(operation, self._per_key):
                ok[group] += operation.outcome == "ok"
                possible[group] += operation.outcome != "failed"
                tries[group] += operation.outcome != "failed" or operation.status is not None
        if not total:
            return self.nothing_matched(state.history)
        (group, most), (_, most_possible) = ok.most_common(1)[0], possible.most_common(1)[0]
        if most > self._limit:
            winners = (operation for operation in self.select(state.history) if operation.outcome == "ok")
            which = f" for {group!r}" if self._per_key else ""
            return failed(
                f"{most:,} of {total:,} were ok{which}; the limit is {self._limit:,}",
                expected=f"at most {self._limit:,} ok",
                observed=f"{most:,} ok",
                operations=(operation for operation in winners if group in groups_of(operation, self._per_key)),
            ).blaming(lambda key: "over the limit" if self._per_key and ok[identity(key)] > self._limit else None)
        if most_possible > self._limit:
            unknown = (operation for operation in self.select(state.history) if operation.outcome == "unknown")
            return inconclusive(f"with the unknown outcomes, up to {most_possible:,} may have taken effect", unknown)
        contested = [group for group, count in tries.items() if count > self._limit]
        if not contested:
            return untested(self._never_tried(max(tries.values())))
        examined = sum(tries[group] for group in contested if ok[group] or not self._limit)
        if most and not examined:
            return untested("no key that was sent more often than the limit was ever ok; use a fresh key in each round")
        which = " for any one key" if self._per_key else ""
        message = f"{most:,} of {total:,} ok{which}; the limit is {self._limit:,}"
        return passed(message, examined=examined)

    def _never_tried(self, most: int) -> str:
        if self._per_key:
            times = "once" if most == 1 else f"{most:,} times"
            return (
                f"no key came more than {times}, so the limit of {self._limit:,} was never tried; "
                f'let users share one, as in key=f"{{user.round}}-{{user.index // {2 * self._limit + 2}}}"'
            )
        return (
            f"with {most:,} in a round, the limit of {self._limit:,} was never tried; "
            f"send more, as with Burst(users={2 * self._limit + 2})"
        )


def groups_of(operation: Operation, per_key: bool) -> Collection[Identity]:
    """Lists the limits that an operation counts against. A batch counts once for each of its different keys."""
    if not per_key:
        return ("",)
    return dict.fromkeys(map(identity, operation.all_keys)) or ("(no key=)",)
