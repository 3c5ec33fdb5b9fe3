"""Defines the three verdicts, and how they combine."""

from collections.abc import Iterable
from typing import Literal

Verdict = Literal["pass", "fail", "inconclusive"]

# A proven violation outranks a doubt.
RANK: dict[Verdict, int] = {"pass": 0, "inconclusive": 1, "fail": 2}


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """With nothing to go on, the answer is not `pass`."""
    nothing: Verdict = "inconclusive"
    return max(verdicts, key=RANK.__getitem__, default=nothing)
