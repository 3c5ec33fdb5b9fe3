"""How a check takes a value out of an operation's response."""

from collections.abc import Callable, Mapping
from typing import Any

from loadgen.checks.reading import Unreadable
from loadgen.history.operation import BodyError, Operation
from loadgen.scenario.validate import Validator

Pick = str | Callable[[Operation], Any] | None


class Answer:
    """Picks the whole body, or a field of its JSON such as "item.price", or a function of the operation."""

    def __init__(self, owner: object, pick: Pick) -> None:
        with Validator(owner) as rules:
            holds = pick is None or isinstance(pick, str) or callable(pick)
            rules.require(holds, 'answer= takes a field, such as "item.price", or a function of the operation.')
        self._pick = pick

    def of(self, operation: Operation) -> Any:
        if callable(self._pick):
            return self._pick(operation)
        try:
            value = operation.json()
        except BodyError as error:
            if self._pick or operation.truncated:
                raise Unreadable(str(error)) from None
            return operation.body
        for part in self._pick.split(".") if self._pick else ():
            if not isinstance(value, Mapping) or part not in value:
                raise Unreadable(f"the answer to {operation} has no field {self._pick!r}: {operation.body:.80}")
            value = value[part]
        return value
