"""Defines what `user.measure` takes, and refuses what would spoil its figures."""

import math
from typing import NamedTuple

MOST_NAMES = 100
_LONGEST_NAME = 200
_names: set[str] = set()


class Measurement(NamedTuple):
    """`at_s` is when it was taken, on the history's clock."""

    name: str
    at_s: float
    seconds: float


def checked_measurement(name: str, at_s: float, seconds: float) -> Measurement:
    """A negative time is refused, since a subtraction that is the wrong way round would keep any limit."""
    if not (isinstance(name, str) and name in _names):
        if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= _LONGEST_NAME and name != "*"):
            raise ValueError(f'user.measure() got the name {name!r:.80}; give a short line of text, such as "lag"')
        if len(_names) >= MOST_NAMES:
            raise ValueError(f"user.measure() got more than {MOST_NAMES} names; leave ids out of them")
        _names.add(name)
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 <= seconds < math.inf:
        raise ValueError(f"user.measure({name!r}, ...) got {seconds!r:.80}; give seconds as a number, 0 or more")
    return Measurement(name, at_s, float(seconds))
