"""Shares out the risk of a wrong verdict.

A look is one judging of the pairs measured so far. All the looks of a comparison together stay within 5%.
"""

from typing import NamedTuple

from loadgen.commands.compare.statistics.paired import TAIL

FEWEST_PAIRS = 3


class Look(NamedTuple):
    """The chances of a false pass and of a false fail that one look may take.

    A pass needs every figure to pass, so each may take the whole of `false_pass`.

    Any one figure can fail the candidate, so `false_fail` is taken twice: by throughput, and by all operations
    between them. After a look that is not the `last`, more pairs can follow.
    """

    false_pass: float
    false_fail: float
    last: bool = True


PLANNED = Look(TAIL, TAIL)
"""This is the only look where the number of pairs was fixed beforehand."""
AT_THE_BUDGET = Look(TAIL, TAIL / 2)
"""The look when time is up takes half of the risk in each direction. The clock decides when, and not the figures."""


def early(pairs: int) -> Look:
    """Returns an earlier look's share of the other half of the risk. From FEWEST_PAIRS on, the shares add up to 1."""
    share = (FEWEST_PAIRS + 1) / ((pairs + 1) * (pairs + 2))
    return Look(share * AT_THE_BUDGET.false_pass, share * AT_THE_BUDGET.false_fail, last=False)
