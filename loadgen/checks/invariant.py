"""A user's `@scenario.invariant` function as a check."""

from __future__ import annotations

import ast
import inspect
import traceback
from pathlib import Path
from typing import TYPE_CHECKING

from loadgen.checks.base import Check
from loadgen.results.judgement import Judgement, inconclusive, passed
from loadgen.scenario.loader import describe
from loadgen.scenario.model import StateFunction, name_of

if TYPE_CHECKING:
    from loadgen.stage.state import State


class Invariant(Check):
    def __init__(self, function: StateFunction, directory: Path) -> None:
        super().__init__(name=name_of(function))
        self._function, self._directory = function, directory
        self.rule = " ".join((inspect.getdoc(function) or "").partition("\n\n")[0].split())

    async def judge(self, state: State) -> Judgement:
        try:
            returned = await self._function(state)
        except (AssertionError, ExceptionGroup) as raised:
            error: Exception | None = raised.subgroup(AssertionError) if isinstance(raised, ExceptionGroup) else raised
            while isinstance(error, ExceptionGroup):  # From a TaskGroup.
                error = error.exceptions[0]
            if error is None:
                raise
            message = describe(error, self._directory)[:2000]
            return Judgement("fail", message, expected=_assertion(error), observed=str(error)[:2000] or None)
        if returned is not None:
            return inconclusive(f"it returned {returned!r:.80}; an invariant must `assert`, and return nothing")
        return passed("held")


def _assertion(error: Exception) -> str | None:
    """The condition of the `assert` that failed."""
    line = traceback.extract_tb(error.__traceback__)[-1].line or ""
    try:
        (statement,) = ast.parse(line).body
    except (SyntaxError, ValueError):
        return None
    return ast.unparse(statement.test) if isinstance(statement, ast.Assert) else None
