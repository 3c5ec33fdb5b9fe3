"""Counter: a number must change by as much as was acknowledged."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import TYPE_CHECKING, Unpack

from loadgen.checks.base import Check, Names
from loadgen.checks.reading import Unreadable
from loadgen.checks.source import ReadingBefore, Source, Where
from loadgen.checks.spelling import Identity, as_number, identity
from loadgen.history.operation import Operation
from loadgen.results.judgement import SHOWN, Judgement, failed, inconclusive, passed
from loadgen.scenario.validate import Validator

if TYPE_CHECKING:
    from loadgen.stage.state import State


@dataclass
class Effects:
    """`ok` effects must show, `unknown` ones may, and so may the `late` unknowns of earlier rounds."""

    operations: int = 0
    ok: int = 0
    unknown: int = 0
    late: int = 0
    ok_keys: set[Identity] = field(default_factory=set)
    unknown_keys: set[Identity] = field(default_factory=set)


def judge_change(change: Decimal, step: Decimal, count: Effects, max_unknown: float) -> Judgement:
    doubtful = count.unknown + count.late
    low, high = step * count.ok, step * (count.ok + doubtful)
    if not min(low, high) <= change <= max(low, high):
        short = change / step < count.ok
        gap = abs(change / step - (count.ok if short else count.ok + doubtful)).normalize()
        return failed(
            f"{count.ok:,} were acknowledged and it changed by {change:,f}: {gap:,f} {'lost' if short else 'too many'}",
            expected=f"a change of {low:,f}" + (f" to {high:,f}" if doubtful else ""),
            observed=f"a change of {change:,f}",
        )
    if count.unknown > max_unknown * count.operations:
        return inconclusive(
            f"{count.unknown:,} unknown outcomes against {count.operations:,} operations could hide lost updates; "
            f"that is above max_unknown={max_unknown:g}"
        )
    message = f"changed by {change:,f} for {count.ok:,} ok" + (f" and {doubtful:,} unknown" if doubtful else "")
    return passed(message, examined=count.ok or len(count.ok_keys), change="seen" if change else None)


class Counter(Check):
    """Each ok operation changes the number by `by`; a batch counts once for each of its `keys`.

    With `distinct`, each key counts once however often it is sent. It proves that the total is right. It cannot see
    a lost update that a duplicate makes up for: ExactlyOnce can.
    """

    needs_rivals = True

    def __init__(
        self,
        operations: Names = None,
        *,
        by: float | Decimal = 1,
        distinct: bool = False,
        max_unknown: float = 0.01,
        name: str | None = None,
        **where: Unpack[Where],
    ) -> None:
        super().__init__(operations, name=name)
        with Validator(self) as rules:
            rules.require(as_number(by), f"by={by!r}; give a number other than 0.")
            rules.share("max_unknown", max_unknown)
        self._source = Source.of(self, where)
        self._step, self._distinct, self._max_unknown = Decimal(str(by)), distinct, max_unknown
        self.source = str(self._source)
        self.rule = f"The number changes by {by} for each acknowledged {'key' if distinct else 'operation'}."

    def reset(self) -> None:
        self._readings, self._matched = ReadingBefore(self._source), False
        self._first: Decimal | None = None
        self._baseline = Decimal(0)
        self._last: tuple[Decimal, Effects] | None = None
        self._late = 0
        self._counted: set[Identity] = set()
        self._perhaps_counted: set[Identity] = set()

    async def before(self, state: State) -> None:
        last, previous, self._last = self._last, self._baseline, None
        self._baseline = (await self._readings.take(state)).number() or Decimal(0)
        self._first = self._baseline if self._first is None else self._first
        if last is None:
            return
        value, count = last
        landed = max(0, round((value - previous) / self._step) - count.ok)
        self._late = max(0, count.unknown + count.late - landed)
        self._counted |= count.ok_keys
        self._perhaps_counted |= count.unknown_keys
        if self._baseline != value:
            # Something reset the state, wholly or in part, so a key from an earlier round may count again.
            whole = self._baseline == self._first
            self._perhaps_counted = count.unknown_keys if whole else self._perhaps_counted | self._counted
            self._counted = set()

    async def judge(self, state: State) -> Judgement:
        count = self._count(self.select(state.history))
        self._matched |= count.operations > 0
        if not self._matched:
            return self.nothing_matched(state.history)
        after = await self._readings.after(state)
        value = after.number()
        if value is None and count.ok:
            raise Unreadable(f"{self._source} gives no value; if that means 0, say so with coalesce()")
        value = value or Decimal(0)
        self._last = (value, count)
        change = self._in_whole_steps(value - self._baseline, after.rounding(self._readings.before))
        judgement = judge_change(change, self._step, count, self._max_unknown)
        if judgement.verdict != "fail":
            return judgement
        return replace(judgement, operations=_evidence(self.select(state.history)))

    def _in_whole_steps(self, change: Decimal, rounding: Decimal) -> Decimal:
        """In floats, three steps of 0.1 make 0.30000000000000004."""
        steps = round(change / self._step)
        is_rounding = 0 < abs(change - steps * self._step) <= rounding * (abs(steps) + 1)
        return steps * self._step if is_rounding else change

    def _count(self, operations: Iterable[Operation]) -> Effects:
        count = Effects(late=self._late)
        for operation in operations:
            effects = len(operation.keys) or 1
            count.operations += effects
            if self._distinct and operation.outcome != "failed":
                if not operation.all_keys:
                    raise Unreadable(f"distinct=True counts keys, and {operation} has none; send it with key=")
                keys = count.ok_keys if operation.outcome == "ok" else count.unknown_keys
                keys.update(map(identity, operation.all_keys))
            elif operation.outcome == "ok":
                count.ok += effects
            elif operation.outcome == "unknown":
                count.unknown += effects
        if self._distinct:
            count.ok = len(count.ok_keys - self._counted - self._perhaps_counted)
            count.unknown = len((count.ok_keys | count.unknown_keys) - self._counted) - count.ok
        return count


def _evidence(operations: Iterable[Operation]) -> list[Operation]:
    """Acknowledgements with the same answer, such as the same new total, point at the updates that collided."""
    acknowledged = list(itertools.islice((each for each in operations if each.outcome == "ok"), 10_000))
    by_answer: dict[tuple[str, str], list[Operation]] = {}
    for operation in acknowledged:
        by_answer.setdefault((operation.path, operation.body), []).append(operation)
    twins = max(by_answer.values(), key=len, default=[])
    return (twins if len(twins) > 1 else acknowledged)[:SHOWN]
