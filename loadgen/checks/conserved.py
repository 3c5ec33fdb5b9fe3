"""Conserved: a total is the same after the round, and in every read during it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from loadgen.checks.answer import Answer, Pick
from loadgen.checks.base import Check, Names
from loadgen.checks.observation import Observation, Read, Unreadable, as_number
from loadgen.history.operation import Operation
from loadgen.results.judgement import Judgement, failed, inconclusive, passed
from loadgen.scenario.validate import Validator

if TYPE_CHECKING:
    from loadgen.stage.state import State


def numbers_in(value: Any, source: object) -> list[Decimal]:
    """A number, or the numbers in a list, a dict's values, or the last column of rows."""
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

    def __init__(
        self,
        reads: Names = None,
        *,
        sql: str | None = None,
        path: str | None = None,
        redis: str | None = None,
        read: Read | None = None,
        field: str | None = None,
        answer: Pick = None,
        total: float | Decimal | None = None,
        tolerance: float = 0,
        name: str | None = None,
    ) -> None:
        super().__init__(reads, name=name)
        with Validator(self) as rules:
            rules.require(total is None or as_number(total) is not None, f"total={total!r}; give a number.")
            rules.number("tolerance", tolerance, "the rounding to allow", zero=True)
        self._observation = Observation(owner=self, sql=sql, path=path, redis=redis, read=read, field=field)
        self._answer, self._total, self._tolerance = Answer(self, answer), as_number(total), Decimal(str(tolerance))
        self.source = str(self._observation)
        self.rule = f"The total never changes{', and every read sees all of it' * bool(reads)}."

    async def before(self, state: State) -> None:
        self._expected = await self._observe(state) if self._total is None else self._total

    async def judge(self, state: State) -> Judgement:
        acknowledged = [operation for operation in state.history if operation.outcome == "ok"]
        reads = [(op, self._total_in(op)) for op in acknowledged if op.name in self.operations]
        judgement = judge_totals(self._expected, await self._observe(state), reads, self._tolerance)
        if judgement.verdict == "fail":
            return judgement
        if self.operations and not reads:
            matched = list(self.select(state.history))
            return inconclusive("none of its reads was ok", matched) if matched else self.nothing_matched(state.history)
        if len(reads) == len(acknowledged):
            return inconclusive("no operation that could move the total was ok")
        return judgement

    def _total_in(self, operation: Operation) -> Decimal:
        return sum(numbers_in(self._answer.of(operation), f"the answer to {operation}"), Decimal(0))

    async def _observe(self, state: State) -> Decimal:
        return sum(numbers_in(await self._observation.value(state), self._observation), Decimal(0))
