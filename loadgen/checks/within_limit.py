"""WithinLimit: a stock or a quota stays inside its bounds."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Unpack

from loadgen.checks.base import Check, Names
from loadgen.checks.reading import Reading, Unreadable, as_row
from loadgen.checks.source import ReadingBefore, Source, Where
from loadgen.checks.spelling import Identity, as_number
from loadgen.results.judgement import Judgement, failed, passed
from loadgen.scenario.validate import Validator

if TYPE_CHECKING:
    from loadgen.stage.state import State


def breaches(levels: Mapping[Identity, Decimal], low: Decimal | None, high: Decimal | None) -> list[Identity]:
    """Lists the keys whose level is out of bounds, the worst first."""
    excess = {
        key: max(0 if low is None else low - level, 0 if high is None else level - high)
        for key, level in levels.items()
    }
    return sorted((key for key in excess if excess[key] > 0), key=lambda key: -excess[key])


class WithinLimit(Check):
    """The source gives one number, or one for each key, and each lies from `at_least` to `at_most` after the round.

    It cannot see a breach that was undone before the round ended, nor sales that a lost update left out of the stock:
    count the sales themselves, or add a Counter.
    """

    limits_successes = True

    def __init__(
        self,
        operations: Names = None,
        *,
        at_least: float | Decimal | None = None,
        at_most: float | Decimal | None = None,
        name: str | None = None,
        **where: Unpack[Where],
    ) -> None:
        super().__init__(operations, name=name)
        low, high = self._low, self._high = as_number(at_least), as_number(at_most)
        given = {words: n for words, n in (("at least", at_least), ("at most", at_most)) if n is not None}
        with Validator(self) as rules:
            rules.require(given, "give at_least=, at_most= or both.")
            rules.require(None not in map(as_number, given.values()), "at_least= and at_most= take numbers.")
            rules.require(low is None or high is None or low <= high, "at_least= is above at_most=; swap them.")
        self._source = Source.of(self, where)
        self._bounds = " and ".join(f"{words} {bound}" for words, bound in given.items())
        self.source = str(self._source)
        self.rule = f"The number stays {self._bounds}."

    def reset(self) -> None:
        self._baseline = ReadingBefore(self._source)

    async def before(self, state: State) -> None:
        with contextlib.suppress(Unreadable):  # It may be the round that makes the number.
            await self._baseline.take(state)

    async def judge(self, state: State) -> Judgement:
        after, before = await self._baseline.after(state), self._baseline.before
        acknowledged = [operation for operation in self.select(state.history) if operation.outcome == "ok"]
        try:
            levels = _levels(after)
        except Unreadable:
            if acknowledged:
                raise
            return passed("there is no number yet", examined=0)
        slack = after.rounding(before) * 2 * math.isqrt(len(acknowledged))
        low, high = (None if self._low is None else self._low - slack), self._high
        if broken := breaches(levels, low, None if high is None else high + slack):
            key, level = broken[0], levels[broken[0]]
            which = f" for {key!r}; {len(broken):,} of {len(levels):,} keys are out of bounds" if key else ""
            return failed(
                f"it must be {self._bounds} and is {level:,f}{which}",
                expected=self._bounds,
                observed=f"{level:,f}",
                operations=[op for op in acknowledged if key and key in map(after.key, op.all_keys)] or acknowledged,
            ).blaming(lambda sent: "out of bounds" if after.key(sent) in broken else None)
        least, most = min(levels.values()), max(levels.values())
        return passed(
            f"it is {least:,f}{f' to {most:,f}' if most > least else ''}, and must be {self._bounds}",
            examined=len(levels),
            change="none" if before and before.value == after.value else "seen",
        )


def _levels(reading: Reading) -> dict[Identity, Decimal]:
    value = reading.value
    found: dict[Identity, Any] = reading.entries() if isinstance(value, Mapping) else {"": value}
    if isinstance(value, list):
        rows = [row for row in map(as_row, value) if row]
        # Rows without a key are told apart by their position.
        found = {
            reading.key(row[:-1]) or (f"row {at + 1}" if len(rows) > 1 else ""): row[-1] for at, row in enumerate(rows)
        }
        if len(found) < len(rows):
            raise Unreadable(f"{reading.source} gives several rows for one key")
    levels = {key: number for key, item in found.items() if (number := as_number(item)) is not None}
    if not levels or len(levels) < len(found):
        raise Unreadable(f"{reading.source} must give a number, or one for each key; it gave {value!r:.80}")
    return levels
