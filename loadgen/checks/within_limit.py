"""WithinLimit: a stock or a quota stays inside its bounds."""

from __future__ import annotations

from collections.abc import Mapping
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from loadgen.checks.base import Check, Names
from loadgen.checks.observation import Identity, Observation, Read, Unreadable, as_number, identity
from loadgen.results.judgement import Judgement, failed, inconclusive, passed
from loadgen.scenario.validate import Validator

if TYPE_CHECKING:
    from loadgen.stage.state import State


def breaches(levels: Mapping[Identity, Decimal], low: Decimal | None, high: Decimal | None) -> list[Identity]:
    """The keys whose level is out of bounds, the worst first."""
    excess = {
        key: max(0 if low is None else low - level, 0 if high is None else level - high)
        for key, level in levels.items()
    }
    return sorted((key for key in excess if excess[key] > 0), key=lambda key: -excess[key])


def _columns(row: Any) -> tuple[Any, ...]:
    if hasattr(row, "values"):
        return tuple(row.values())
    return tuple(row) if isinstance(row, list | tuple) else (row,)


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
        sql: str | None = None,
        path: str | None = None,
        redis: str | None = None,
        read: Read | None = None,
        field: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(operations, name=name)
        low, high = self._low, self._high = as_number(at_least), as_number(at_most)
        given = {words: n for words, n in (("at least", at_least), ("at most", at_most)) if n is not None}
        with Validator(self) as rules:
            rules.require(given, "give at_least=, at_most= or both.")
            rules.require(None not in map(as_number, given.values()), "at_least= and at_most= take numbers.")
            rules.require(low is None or high is None or low <= high, "at_least= is above at_most=; swap them.")
        self._observation = Observation(owner=self, sql=sql, path=path, redis=redis, read=read, field=field)
        self._bounds = " and ".join(f"{words} {bound}" for words, bound in given.items())
        self.source = str(self._observation)
        self.rule = f"The number stays {self._bounds}."

    async def before(self, state: State) -> None:
        if self._observation.sql:
            await self._observation.value(state)  # Bad SQL shows before any load is sent.

    async def judge(self, state: State) -> Judgement:
        operations = list(self.select(state.history))
        if not operations:
            return self.nothing_matched(state.history)
        acknowledged = [operation for operation in operations if operation.outcome == "ok"]
        levels = await self._levels(state)
        if broken := breaches(levels, self._low, self._high):
            key, level = broken[0], levels[broken[0]]
            which = f" for {key!r}; {len(broken):,} of {len(levels):,} keys are out of bounds" if key else ""
            return failed(
                f"it must be {self._bounds} and is {level:,f}{which}",
                expected=self._bounds,
                observed=f"{level:,f}",
                operations=[op for op in acknowledged if key in map(identity, op.all_keys)] or acknowledged,
            )
        if not acknowledged:
            return inconclusive("none of its operations was ok", operations)
        least, most = min(levels.values()), max(levels.values())
        return passed(f"it is {least:,f}{f' to {most:,f}' * (most > least)}, and must be {self._bounds}")

    async def _levels(self, state: State) -> dict[Identity, Decimal]:
        value = await self._observation.value(state)
        if isinstance(value, list):
            rows = [_columns(row) for row in value]
            # Rows without a key are told apart by their position.
            value = {row[:-1] or (f"row {at + 1}" if len(rows) > 1 else ""): row[-1] for at, row in enumerate(rows)}
            if len(value) < len(rows):
                raise Unreadable(f"{self._observation} gives several rows for one key")
        found = value if isinstance(value, Mapping) else {"": value}
        levels = {identity(key): number for key, item in found.items() if (number := as_number(item)) is not None}
        if not levels or len(levels) < len(found):
            raise Unreadable(f"{self._observation} must give a number, or one for each key; it gave {value!r:.80}")
        return levels
