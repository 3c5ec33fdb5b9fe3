"""Collects what is wrong with some settings, so that all of it is reported at once."""

import math
from collections.abc import Mapping
from os import PathLike
from types import TracebackType

from loadgen.errors import UsageError


class Validator:
    """This context raises one UsageError on exit if any of its rules was broken."""

    def __init__(self, owner: object) -> None:
        self._owner = owner if isinstance(owner, str) else type(owner).__name__
        self._problems: list[str] = []

    def __enter__(self) -> "Validator":
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        if self._problems and error is None:
            raise UsageError("\n".join(f"{self._owner}: {problem}" for problem in self._problems))

    def require(self, holds: object, problem: str) -> None:
        if not holds:
            self._problems.append(problem)

    def count(self, name: str, value: object, least: int = 1, most: int = 10**9) -> None:
        holds = isinstance(value, int) and not isinstance(value, bool) and least <= value <= most
        self.require(holds, f"{name}={value!r}; give a whole number from {least:,} to {most:,}.")

    def number(self, name: str, value: object, unit: str, *, zero: bool = False, most: float = math.inf) -> None:
        number = value if isinstance(value, int | float) and not isinstance(value, bool) else math.nan
        holds = math.isfinite(number) and (number >= 0 if zero else number > 0) and number <= most
        bounds = ("0 or more" if zero else "above 0") + (f", at most {most:,}" if most < math.inf else "")
        self.require(holds, f"{name}={value!r}; give {unit} as a number, {bounds}.")

    def seconds(self, name: str, value: object, *, zero: bool = False) -> None:
        self.number(name, value, "seconds", zero=zero)

    def share(self, name: str, value: object) -> None:
        self.number(name, value, "a share (0.01 is 1%)", zero=True, most=1)

    def kind(self, name: str, value: object, kinds: type | tuple[type, ...], example: str) -> None:
        """None passes: whether a setting may be left out is a rule of its own."""
        holds = value is None or isinstance(value, kinds)
        self.require(holds, f"{name} is of type {type(value).__name__}; write it like {name}={example}.")

    def texts(self, name: str, value: object) -> None:
        """Checks a mapping of names to text, such as env. Values are not echoed, since they may be credentials."""
        self.kind(name, value, Mapping, '{"NAME": "value"}')
        for key, item in value.items() if isinstance(value, Mapping) else ():
            holds = isinstance(key, str) and isinstance(item, str | int | float | PathLike)
            self.require(holds, f"{name}[{key!r}] is of type {type(item).__name__}; give text.")
