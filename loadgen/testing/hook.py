"""Decides which of the arguments that a race offers go to a function of the user's."""

import functools
import inspect
import reprlib
from collections.abc import Callable
from inspect import Parameter
from typing import Any

from loadgen.errors import UsageError

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


class Hook:
    """A user's function. Required parameters are filled in order, and others if they are named as something offered."""

    def __init__(self, role: str, function: Callable[..., Any], offered: list[str]) -> None:
        if not callable(function):
            raise UsageError(f"{role} must be a function; got {reprlib.repr(function)}. Pass it without calling it.")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise UsageError(f"{role} is a generator, so calling it would run none of it. Take the yield out.")
        self.role = role
        self.is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        self._function, self._offered = function, offered
        try:
            parameters = _parameters(function)
        except ValueError:  # Built-in types such as dict have no signature.
            parameters = [Parameter("state", Parameter.POSITIONAL_ONLY)] if "state" in offered else []
        positional = [each for each in parameters if each.kind in _POSITIONAL]
        self._takes = sum(each.default is each.empty for each in positional)
        self._refuse_misfit([each.name for each in positional])
        if any(each.kind is Parameter.VAR_POSITIONAL for each in parameters):
            self._takes = len(offered)
        while self._takes < min(len(positional), len(offered)) and positional[self._takes].name == offered[self._takes]:
            self._takes += 1
        self._by_name = [each.name for each in parameters if each.name in offered[self._takes :]]

    def _refuse_misfit(self, names: list[str]) -> None:
        offer = f"race offers ({', '.join(self._offered)})."
        remedy = "" if "state" in self._offered or self.role == "setup" else " Pass setup= to give it a state."
        if self._takes > len(self._offered):
            raise UsageError(f"{self.role} takes {self._takes} arguments, but {offer}{remedy}")
        for name, given in zip(names[: self._takes], self._offered, strict=False):
            if name != given and name in ("state", *self._offered):
                remedy = remedy or " Take them in that order."
                raise UsageError(f"{self.role}'s parameter `{name}` would get the {given}: {offer}{remedy}")

    def receives(self, name: str) -> bool:
        return name in (*self._offered[: self._takes], *self._by_name)

    def bind(self, *arguments: Any) -> Callable[[], Any]:
        named = {name: arguments[self._offered.index(name)] for name in self._by_name}
        return functools.partial(self._function, *arguments[: self._takes], **named)


def _parameters(function: Callable[..., Any]) -> list[Parameter]:
    parameters = list(inspect.signature(function).parameters.values())
    if inspect.isfunction(function) and parameters and parameters[0].kind is Parameter.VAR_POSITIONAL:
        # A decorator without functools.wraps has the function that it calls in its closure.
        inner = [each for each in inspect.getclosurevars(function).nonlocals.values() if inspect.isfunction(each)]
        if len(inner) == 1 and inner[0] is not function:
            return _parameters(inner[0])
    return parameters
