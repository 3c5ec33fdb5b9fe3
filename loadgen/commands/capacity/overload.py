"""Reads from the steps of a capacity search how a service behaves above its capacity."""

import statistics
from collections.abc import Sequence

from loadgen.results.capacity import CapacityStep

# A plain queue goes on serving at its capacity, give or take the machine's noise.
_COLLAPSED = 0.85
_FEWEST_STEPS = 2


def rate_once_behind(steps: Sequence[CapacityStep], carried: float) -> int | None:
    """Returns the tasks a second served with a queue, if that is clearly less than was `carried` without one.

    Such a service does not recover from a stall at any rate between the two, so chance decides where a search ends.
    The lower median counts, since a step that fell behind only near its end still served most of its load.
    """
    rates = []
    for step in (each for each in steps if each.cause in ("climbing", "limit") and each.level > carried):
        # A round's throughput includes the wait for its last tasks, so only steps of one length compare.
        alike = [each for each in steps if each.verdict == "pass" and each.duration_s == step.duration_s]
        held = max(alike, key=lambda each: each.level, default=None)
        if held and held.throughput and step.throughput and not (step.other_load and step.other_load.disturbing):
            rates.append(held.level * step.throughput / held.throughput)
    if len(rates) < _FEWEST_STEPS or (rate := statistics.median_low(rates)) >= _COLLAPSED * carried:
        return None
    return round(rate)


def lowest_incorrect(steps: Sequence[CapacityStep]) -> CapacityStep | None:
    """Returns the step with the lowest rate at which a check broke."""
    return min((step for step in steps if step.cause == "invariant"), key=lambda step: step.level, default=None)
