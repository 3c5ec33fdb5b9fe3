"""How much risk of a wrong verdict each look at the pairs may take, so that all the looks together stay within 5%."""

from typing import NamedTuple

from loadgen.commands.compare.statistics.paired import TAIL

FEWEST_PAIRS = 3


class Look(NamedTuple):
    """A pass needs every figure to pass, so each may take the whole of `false_pass`.

    Any one figure can fail the candidate, so `false_fail` is taken twice: by throughput, and by all operations
    between them. After a look that is not the `last`, more pairs can follow.
    """

    false_pass: float
    false_fail: float
    last: bool = True


PLANNED = Look(TAIL, TAIL)
"""The only look, after a number of pairs that was fixed beforehand."""
AT_THE_BUDGET = Look(TAIL, TAIL / 2)
"""It takes half of the risk in each direction. The clock decides when, and not the figures."""


def early(pairs: int) -> Look:
    """The other half is dealt out to the looks before it. From FEWEST_PAIRS on, these shares add up to 1."""
    share = (FEWEST_PAIRS + 1) / ((pairs + 1) * (pairs + 2))
    return Look(share * AT_THE_BUDGET.false_pass, share * AT_THE_BUDGET.false_fail, last=False)
