"""Says what a number of samples can show about a limit on a share, such as 1% of requests being slow.

The test is binomial. It takes the samples as independent, so it asks for the least that could be enough.
"""

import bisect
import math

from loadgen.results.result import VariantResult

RISK = 0.05
# One sample beyond a limit on 5% has a chance of exactly RISK, and rounding must not decide that case.
_SURE = RISK * (1 - 1e-9)


def samples_needed(share: float, beyond: int = 0) -> int:
    """Returns the fewest samples that show at most `share` of all to be beyond a limit, if `beyond` of them are."""
    if share >= 1:
        return beyond
    counts = range(math.floor(beyond / share) + 1, math.ceil((2 * beyond + 4) / share))
    return counts[bisect.bisect(counts, False, key=lambda count: _chance_of_at_most(beyond, count, share) < _SURE)]


def is_clear_breach(share: float, beyond: int, count: int) -> bool:
    """Says whether chance would hardly put `beyond` of `count` samples beyond a limit that only `share` of all are."""
    return beyond > share * count and _chance_of_at_most(count - beyond, count, 1 - share) < _SURE


def shortfall(variant: VariantResult) -> float | None:
    """Returns how many times its load a variant would need to pass, if too little load is all that stops it."""
    problems = variant.problems()
    factors = [check.needed / (check.examined or 1) for check in problems if check.needed]
    return max(factors) if problems and len(factors) == len(problems) else None


def _chance_of_at_most(hits: int, count: int, chance: float) -> float:
    """Sums the lower tail of the binomial distribution. `hits` must not be above its mean."""
    ways = math.lgamma(count + 1) - math.lgamma(hits + 1) - math.lgamma(count - hits + 1)
    total = term = math.exp(ways + hits * math.log(chance) + (count - hits) * math.log1p(-chance))
    while hits and term > 1e-12 * total:
        term *= hits / (count - hits + 1) * (1 - chance) / chance
        total, hits = total + term, hits - 1
    return total
