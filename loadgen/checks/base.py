"""The base class of every check."""

from __future__ import annotations

import copy
import difflib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

from loadgen.history.operation import Operation
from loadgen.results.judgement import Judgement, untested
from loadgen.scenario import unused_checks
from loadgen.scenario.validate import Validator

if TYPE_CHECKING:
    from loadgen.stage.state import State

Names = str | Sequence[str] | None


class Check(ABC):
    """Looks at the operations named in `operations`, or at all of them. It first gathers, and then judges.

    Each stage gets its own copy, on which `reset` has been called. `judge` may be called again and again while a
    round settles, and once more afterwards if the check has a `before`. So what a check carries from round
    to round is updated in `before`. Every pass must then meet the rule in `evidence.py`.
    """

    rule = ""
    """What the check demands, in a sentence."""
    limits_successes = False
    """Whether it lets only so many succeed, which makes the refusals of the others expected."""
    source = ""
    """Where it reads, such as its SQL."""
    needs_ok = True
    """Whether a pass needs one of its operations to succeed."""
    needs_rivals = False
    """Whether what it looks for takes two operations that succeed, as a lost update does."""
    needs_overlap = False
    """Whether a correct service may fail it when callers come one at a time."""
    if_change_is_hidden = ""
    """What a pass adds to its message where nothing shows that the service changed anything."""
    operations: tuple[str, ...]

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        check = super().__new__(cls)
        unused_checks.note(check)
        return check

    def __init__(self, operations: Names = None, *, name: str | None = None) -> None:
        with Validator(self) as rules:
            rules.kind("operations", operations, (str, list, tuple), '"buy"')
            rules.kind("name", name, str, '"stock"')
            names = operations if isinstance(operations, list | tuple) else ()
            rules.require(all(isinstance(each, str) for each in names), 'name each operation as text, as in "buy".')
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

    @property
    def has_baseline(self) -> bool:
        """Whether a change between two rounds would go unseen unless the earlier round is judged again."""
        return type(self).before is not Check.before

    def caps(self, operation: str) -> bool:
        """Whether this check limits the successes of the operation of that name."""
        return self.limits_successes and (not self.operations or operation in self.operations)

    def select(self, history: Iterable[Operation]) -> Iterator[Operation]:
        return (operation for operation in history if not self.operations or operation.name in self.operations)

    def nothing_matched(self, history: Iterable[Operation]) -> Judgement:
        return untested(no_such_operation(self.operations, {operation.name for operation in history}))


def no_such_operation(missing: Sequence[str], in_round: Collection[str], earlier: Collection[str] = ()) -> str:
    if not missing:
        return "no operation was sent; make a request in a task"
    nearest = difflib.get_close_matches(missing[0], [*in_round, *earlier], n=1)
    offer = f" (did you mean {nearest[0]!r}?)" if nearest else ""
    names = ", ".join(sorted(in_round)[:10]) or "none"
    return f"no operation is named {' or '.join(missing)}{offer}; the round has: {names}"
