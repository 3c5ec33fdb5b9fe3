"""Conserved: a total is the same after the round, and in every read during it."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Unpack

from loadgen.checks.answer import Answer, Pick
from loadgen.checks.base import Check, Names
from loadgen.checks.reading import Unreadable
from loadgen.checks.source import ReadingBefore, Source, Where
from loadgen.checks.spelling import as_number
from loadgen.history.operation import Operation
from loadgen.results.judgement import Change, Judgement, failed, passed, untested
from loadgen.scenario.validate import Validator

if TYPE_CHECKING:
    from loadgen.stage.state import State


def numbers_in(value: Any, source: object) -> list[Decimal]:
    """Finds the numbers in a lone value, a list, a dict's values, or the last column of rows."""
    items = list(value.values()) if isinstance(value, Mapping) else value if isinstance(value, list) else [value]
    numbers = [as_number(item[-1] if isinstance(item, tuple) else item) for item in items]
    if not numbers or None in numbers:
        raise Unreadable(f"{source} is {value!r:.80}, not a number or a list or dict of numbers")
    return [number for number in numbers if number is not None]


def judge_totals(
    expected: Decimal, final: Decimal, reads: Iterable[tuple[Operation, Decimal]], tolerance: Decimal
) -> Judgement:
    reads = list(reads)
    wrong = [(operation, total) for operation, total in reads if abs(total - expected) > tolerance]
    wrong.sort(key=lambda read: -abs(read[1] - expected))
    if abs(final - expected) > tolerance:
        message = f"the total went from {expected:,f} to {final:,f}"
        observed = f"{final:,f} after the round ({final - expected:+,f})"
    elif wrong:
        message = f"{len(wrong):,} of {len(reads):,} reads saw a total other than {expected:,f}, though it ended right"
        observed = f"{wrong[0][1]:,f} in the worst read"
    else:
        return passed(f"the total stayed {expected:,f}" + (f", also in {len(reads):,} reads" if reads else ""))
    return failed(message, expected=f"a total of {expected:,f}", observed=observed, operations=(op for op, _ in wrong))


class Conserved(Check):
    """The total is what it was before the round, or `total`. So it is in each ok operation named in `reads`.

    A list or dict of numbers is summed. It holds whether or not an unknown operation took effect, so those do not
    weaken it. It cannot see a transfer that was lost or repeated whole: ExactlyOnce and Idempotent can.
    """

    if_change_is_hidden = " (a lone total cannot show that anything moved)"

    def __init__(
        self,
        reads: Names = None,
        *,
        answer: Pick = None,
        total: float | Decimal | None = None,
        tolerance: float = 0,
        name: str | None = None,
        **where: Unpack[Where],
    ) -> None:
        super().__init__(reads, name=name)
        with Validator(self) as rules:
            rules.require(total is None or as_number(total) is not None, f"total={total!r}; give a number.")
            rules.number("tolerance", tolerance, "the rounding to allow", zero=True)
        self._source = Source.of(self, where)
        self._answer, self._total, self._tolerance = Answer(self, answer), as_number(total), Decimal(str(tolerance))
        self.source = str(self._source)
        self.rule = f"The total never changes{', and every read sees all of it' if reads else ''}."

    def reset(self) -> None:
        self._baseline = ReadingBefore(self._source)

    async def before(self, state: State) -> None:
        # With a stated total, the accounts need not exist yet.
        with contextlib.suppress(*() if self._total is None else (Unreadable,)):
            before = await self._baseline.take(state)
            self._expected = sum(numbers_in(before.value, self._source), Decimal(0))
        self._expected = self._expected if self._total is None else self._total

    async def judge(self, state: State) -> Judgement:
        acknowledged = [operation for operation in state.history if operation.outcome == "ok"]
        reads = [(op, self._numbers_in(op)) for op in acknowledged if op.name in self.operations]
        after, before = await self._baseline.after(state), self._baseline.before
        numbers = numbers_in(after.value, self._source)
        # Rounding errors fall on either side, so they add up as the root of their number.
        tolerance = self._tolerance + after.rounding(before) * 2 * math.isqrt(len(acknowledged) + len(numbers))
        totals = ((operation, sum(seen, Decimal(0))) for operation, seen in reads)
        judgement = judge_totals(self._expected, sum(numbers, Decimal(0)), totals, tolerance)
        if judgement.verdict == "fail":
            return judgement
        moves = len(acknowledged) - len(reads)
        if reads and not moves:
            return untested("no operation that could move the total was ok; name only the reads in Conserved(...)")
        moved = before is None or before.value != after.value or any(seen != reads[0][1] for _, seen in reads)
        change: Change = "seen" if moved else "hidden" if len(numbers) == 1 else "none"
        return replace(judgement, examined=len(acknowledged), change=change)

    def _numbers_in(self, operation: Operation) -> list[Decimal]:
        return numbers_in(self._answer.of(operation), f"the answer to {operation}")
