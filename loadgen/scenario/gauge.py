"""Defines a gauge: a number, such as a queue's depth, that is read again and again during the load."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from loadgen.scenario.validate import Validator

if TYPE_CHECKING:
    from loadgen.checks.source import Where

_SHORTEST_INTERVAL_S = 0.01


@dataclass(frozen=True)
class Gauge:
    """`where` has the keywords of a check's source, and `every` is the seconds between readings."""

    name: str
    at_most: float | None
    at_least: float | None
    every: float
    where: Where

    def __post_init__(self) -> None:
        name, at_most, at_least = self.name, self.at_most, self.at_least
        with Validator(self) as rules:
            rules.require(isinstance(name, str) and name.strip(), 'give it a name first, as in gauge("queue", ...).')
            for setting, limit in (("at_most", at_most), ("at_least", at_least)):
                is_number = type(limit) in (int, float) and math.isfinite(limit or 0)
                rules.require(limit is None or is_number, f"{setting}={limit!r}; give a number.")
            rules.seconds("every", self.every)
        with Validator(self) as rules:
            rules.require(at_most is None or at_least is None or at_least <= at_most, "at_least is above at_most.")
            rules.require(self.every >= _SHORTEST_INTERVAL_S, f"give every= {_SHORTEST_INTERVAL_S} s or more.")

    @property
    def has_limit(self) -> bool:
        return self.at_most is not None or self.at_least is not None
