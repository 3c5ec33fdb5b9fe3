"""Searches the capacity of several variants, and tests which of the differences between them are real."""

import math
from collections.abc import Mapping, Sequence

from loadgen.commands.capacity.rate import TryAgain, search_rate
from loadgen.results.capacity import Capacity
from loadgen.results.verdict import worst
from loadgen.runner.context import Run
from loadgen.stage.plan import Plan

# If two variants were alike, the same one would win this many turns by chance at most once in 64 times.
TURNS = 3


async def size(run: Run, plans: Sequence[Plan], at_least: int | None, most: int | None) -> None:
    result, cards, try_again = run.result, [], {}
    result.sizing = [Capacity(per_second=None, variant=plan.name, at_least=at_least) for plan in plans]
    for plan, found in zip(plans, result.sizing, strict=True):
        if run.lost:
            found.reason = f"It was not run, because {run.lost}."
            continue
        run.options.progress.note(f"{plan.name}:")
        try_again[plan.name] = await search_rate(run, plan, found, most)
        found.verdict, found.reason = result.verdict, result.reason
        cards += run.cards
        run.cards[:], result.verdict, result.reason = [], "inconclusive", ""
    run.cards[:] = cards
    if not run.lost:
        await compare_sizes(result.sizing, try_again)
    result.notes[:] = dict.fromkeys(result.notes)
    result.verdict = worst(each.verdict for each in result.sizing)
    result.reason = " ".join(f"{each.variant}: {each.reason}" for each in result.sizing if each.verdict != "pass")
    result.reason = result.reason or f"{'; '.join(map(_carries, result.sizing))}."


def _carries(found: Capacity) -> str:
    return f"{found.variant} carries {'at least ' if found.lower_bound else ''}{found.low:,g} a second"


async def compare_sizes(searches: Sequence[Capacity], try_again: Mapping[str, TryAgain]) -> None:
    """Sets each variant against the lower ones, from the next down, until a difference proves real."""
    ranked = sorted((each for each in searches if each.range_low), key=lambda each: each.low)
    for place, larger in enumerate(ranked):
        said = []
        for smaller in reversed(ranked[:place]):
            if doubt := await _doubt(smaller, larger, try_again):
                said.append(f"not shown to differ from {smaller.variant}: {doubt}")
                continue
            assert smaller.range_low and smaller.range_high and larger.range_low
            least = larger.range_low / smaller.range_high
            most = f" to {larger.range_high / smaller.range_low:.2f}" if larger.range_high else " or more"
            said.append(f"real: {least:.2f}{most} times {smaller.variant}")
            larger.more_than = smaller.variant
            break
        larger.difference = "; ".join(said) or ("the lowest" if len(ranked) == len(searches) else "")


async def _doubt(smaller: Capacity, larger: Capacity, try_again: Mapping[str, TryAgain]) -> str:
    """Says why a difference is not shown to be real, if it is not.

    The searches ran one after the other, so a machine whose speed drifts can set their ranges apart. Both therefore
    take turns at one rate between the ranges, where the larger must always hold and the smaller never.
    """
    if smaller.range_high is None:
        return "that one was not seen to give out"
    if larger.range_low is None or larger.range_low < smaller.range_high:
        return "their ranges overlap"
    level = round(math.sqrt(smaller.range_high * larger.range_low))
    for turn in range(TURNS):
        for found, wanted in [(smaller, "fail"), (larger, "pass")][:: -1 if turn % 2 else 1]:
            if (verdict := await try_again[found.variant](level)) == wanted:
                continue
            if verdict == "pass":
                found.range_high = max(level, smaller.range_high)
            elif verdict == "fail":
                found.range_low = min(level, larger.range_low)
            outcome = {"pass": "held", "fail": "gave out", "inconclusive": "could not be judged"}[verdict]
            return f"tried again at {level:,}, {found.variant} {outcome}"
    return ""
