"""What every ready-made check is."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Self

from loadgen.history.operation import Operation
from loadgen.results.judgement import Judgement, inconclusive
from loadgen.scenario.validate import Validator

if TYPE_CHECKING:
    from loadgen.stage.state import State

Names = str | Sequence[str] | None


class Check(ABC):
    """Looks at the operations named in `operations`, or at all of them. It first gathers, and then judges.

    Each stage gets its own copy, on which `reset` has been called. `judge` may be called again and again while a
    round settles, so what a check carries from round to round is updated in `before`.
    """

    rule = ""
    """What the check demands, in a sentence."""
    limits_successes = False
    """Whether it lets only so many succeed, which makes the refusals of the others expected."""
    source = ""
    """Where it reads, such as its SQL."""

    def __init__(self, operations: Names = None, *, name: str | None = None) -> None:
        with Validator(self) as rules:
            rules.kind("operations", operations, (str, list, tuple), '"buy"')
            rules.kind("name", name, str, '"stock"')
        self.operations = (operations,) if isinstance(operations, str) else tuple(operations or ())
        self.name = name or type(self).__name__ + (f"({', '.join(self.operations)})" if self.operations else "")

    def fresh(self) -> Self:
        check = copy.copy(self)
        check.reset()
        return check

    def reset(self) -> None:  # noqa: B027
        """Forget all earlier rounds."""

    async def before(self, state: State) -> None:  # noqa: B027
        """Take a baseline. This runs after before_round and prepare, just before the load."""

    @abstractmethod
    async def judge(self, state: State) -> Judgement:
        """Runs once the round has drained. An exception makes the verdict inconclusive."""

    def caps(self, operation: str) -> bool:
        """Whether this check limits the successes of the operation of that name."""
        return self.limits_successes and (not self.operations or operation in self.operations)

    def select(self, history: Iterable[Operation]) -> Iterator[Operation]:
        return (operation for operation in history if not self.operations or operation.name in self.operations)

    def nothing_matched(self, history: Iterable[Operation]) -> Judgement:
        names = ", ".join(sorted({operation.name for operation in history})[:10]) or "none"
        return inconclusive(f"no operation is named {' or '.join(self.operations) or 'at all'}; the round has: {names}")
