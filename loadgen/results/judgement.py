"""Defines what a check says about one round."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

import msgspec

from loadgen.history.operation import Key, Operation
from loadgen.results.verdict import Verdict

SHOWN = 5

Change = Literal["seen", "none", "hidden"]
"""Says whether the values that a check read moved in the round. A lone total that must not change hides that."""


class KeyAtFault(msgspec.Struct, frozen=True):
    """Names a key, as an operation carried it, and says what is wrong with it, such as "lost"."""

    key: Key
    problem: str


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    message: str
    expected: str | None = None
    observed: str | None = None
    operations: list[Operation] = field(default_factory=list)
    untested: bool = False
    examined: int | None = None
    change: Change | None = None
    needed: int | None = None
    at_fault: list[KeyAtFault] = field(default_factory=list)

    def blaming(self, problem_of: Callable[[Key], str | None]) -> "Judgement":
        """Marks the keys of its operations that have a problem."""
        keys = dict.fromkeys(key for operation in self.operations for key in operation.all_keys)
        return replace(self, at_fault=[KeyAtFault(key, problem) for key in keys if (problem := problem_of(key))])


def passed(message: str, *, examined: int | None = None, change: Change | None = None) -> Judgement:
    """`examined` is how many operations, keys or values could have made it fail."""
    return Judgement("pass", message, examined=examined, change=change)


def failed(message: str, *, expected: object, observed: object, operations: Iterable[Operation] = ()) -> Judgement:
    """Keeps the first few `operations`, so it can be given a lazy search of the whole history."""
    return Judgement("fail", message, str(expected), str(observed), list(itertools.islice(operations, SHOWN)))


def inconclusive(message: str, operations: Iterable[Operation] = ()) -> Judgement:
    return Judgement("inconclusive", message, operations=list(itertools.islice(operations, SHOWN)))


def too_few(message: str, *, examined: int, needed: int) -> Judgement:
    """Says that a longer load could pass, if it gave `needed` samples in place of `examined`."""
    return Judgement("inconclusive", message, examined=examined, needed=needed)


def untested(message: str, operations: Iterable[Operation] = ()) -> Judgement:
    """Says that the round had nothing to test the check on, such as a failed fetch.

    The check is inconclusive only if no other round has any either.
    """
    return Judgement("inconclusive", message, operations=list(itertools.islice(operations, SHOWN)), untested=True)
