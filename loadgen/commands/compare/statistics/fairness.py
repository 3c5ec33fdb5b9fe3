"""Chooses a way of running two sides that is fair to both, from what each did alone and from a trial."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from loadgen.commands.compare.statistics.samples import Samples
from loadgen.commands.compare.statistics.slowdowns import FEWEST_FOR_A_MEDIAN, FLOOR_S
from loadgen.results.comparison import Method

SHORTEST_SLICE_S = 0.025
LONGEST_SLICE_S = 0.25
_LATENCIES_IN_A_SLICE = 3
_LATENCIES_IN_A_GAP = 1.25
_LIGHT_SHARE_OF_CORES = 0.5
_FLAT_OUT = 0.85
_NEVER_IDLE = 0.95
_NEGLIGIBLE_CORES = 0.1
_SAME_DEMAND = 0.03
_NO_THINK_TIME = 0.8
_MOST_INFLATED = 1.5
_MOST_STALL_DIFFERENCE = 0.1
_MOST_CALLS_GROWTH = 1.4
_MOST_OVERLAP = 0.1
_FAIR_SHARE = 0.9
_MOST_DEMAND_RATIO = 1.5


@dataclass(frozen=True, kw_only=True)
class PilotFigures:
    """The figures of one side in one round of the pilot. CPU figures are in cores.

    `cpu` is used by the service, its stores and its load processes, and `idle_cpu` by the first two just afterwards.
    `demand` is the mean number of the service's and stores' threads that ran or waited for a core, and
    `top_demand` is the part of that from the service's busiest thread, which used `top_cpu`.
    `waiting` is the share of the users' time in requests, and `stalled` the share of that in unusually slow ones.
    """

    samples: Samples
    p95_s: float
    cpu: float = 0.0
    idle_cpu: float = 0.0
    demand: float = 0.0
    top_demand: float = 0.0
    top_cpu: float = 0.0
    waiting: float = 0.0
    stalled: float = 0.0
    calls_each: float = 0.0
    """This is the number of upstream calls for each request."""
    starved: bool = False
    limiting_fake: str = ""
    crowded: bool = False
    """This says whether other programs left the machine no core to spare."""


@dataclass(frozen=True, kw_only=True)
class Setting:
    """What the choice of a method needs to know about the machine and the scenario.

    `steady` means a closed loop at one level. `seen` is False where the service's processes cannot be watched, as when
    it is given by URL.
    """

    cores: float
    steady: bool
    seen: bool = True
    can_pin: bool = True
    speed_limits: bool = False
    timeout_s: float = math.inf


class Choice(NamedTuple):
    """A method of running the two sides, and the reason for it.

    `slice_s` is each side's turn, and `gap_s` the time for its last answers to come in before the other's turn.
    """

    method: Method
    reason: str
    slice_s: float = 0.0
    gap_s: float = 0.0


def choose(alone: Sequence[PilotFigures], setting: Setting) -> Choice:
    if fake := max(side.limiting_fake for side in alone):
        return Choice("rounds", f"the fake {fake} answers late with one side alone")
    if any(side.starved for side in alone):
        return Choice("rounds", "one side alone takes all that the generator can send")
    saturated = any(side.demand >= _FLAT_OUT for side in alone)
    # On a busy machine a service uses little CPU because it gets little, so what it waited for counts too.
    light = setting.seen and sum(max(side.cpu, side.demand) for side in alone) <= _LIGHT_SHARE_OF_CORES * setting.cores
    together = Choice("together", "both mostly wait or are lightly loaded, so neither takes the other's CPU")
    if light and not saturated:
        return together
    if any(side.idle_cpu > _NEGLIGIBLE_CORES for side in alone):
        return Choice("rounds", "a side goes on working when it has no load, which would slow the other")
    if not setting.steady or any(side.waiting < _NO_THINK_TIME for side in alone):
        why = "both at once might compete for CPU, and slices would distort a schedule or think time"
        return together if light else Choice("rounds", why)
    if setting.can_pin and _suit_one_core(alone, setting):
        return Choice("one-core", "each computes without a pause on one thread, so each gets half of the core")
    sliced = in_slices(alone, "both at once might compete for CPU, and answers take far less than a slice")
    if sliced.slice_s <= LONGEST_SLICE_S:
        return sliced
    why = "both at once might compete for CPU, and answers take too long for slices"
    return together if light else Choice("rounds", why)


def in_slices(alone: Sequence[PilotFigures], reason: str) -> Choice:
    p95_s = max(side.p95_s for side in alone)
    return Choice("slices", reason, max(SHORTEST_SLICE_S, _LATENCIES_IN_A_SLICE * p95_s), _LATENCIES_IN_A_GAP * p95_s)


def distortion(
    method: Method, alone: Sequence[PilotFigures], tried: Sequence[PilotFigures], overlap: float
) -> str | None:
    """Says why a method's trial shows it to be unfair, if it does.

    `overlap` is the share of the slices' time in which both sides had load.
    """
    sides = list(zip(alone, tried, strict=True))
    if method == "together":
        inflated = any(_inflation(before.samples, after.samples) > _MOST_INFLATED for before, after in sides)
        return "a side was slower beside the other than alone, so they share something" if inflated else None
    # With half of the time or of the core, whatever happens by the clock falls on half as many requests.
    if any(after.calls_each > _MOST_CALLS_GROWTH * before.calls_each > 0 for before, after in sides):
        return "taking turns raised a side's upstream calls for each request, as when a cache expires by the clock"
    if abs(tried[0].stalled - tried[1].stalled) > _MOST_STALL_DIFFERENCE:
        return "one side stalls now and then, as when a cache expires by the clock, and taking turns would add to that"
    if method == "slices" and overlap > _MOST_OVERLAP:
        return "tasks ran on into the other side's slices"
    shares = sorted(side.top_cpu for side in tried)
    if method == "one-core" and shares[0] < _FAIR_SHARE * shares[1]:
        return "the sides did not get equal shares of one core"
    return None


def favoured(alone: Sequence[PilotFigures]) -> int | None:
    """Returns the side that a crowded machine favours under any method, since cores are shared out by thread."""
    less, more = sorted(range(len(alone)), key=lambda index: alone[index].demand)
    computes = alone[less].demand >= _FLAT_OUT and all(side.crowded for side in alone)
    return more if computes and alone[more].demand > _MOST_DEMAND_RATIO * alone[less].demand else None


def _suit_one_core(alone: Sequence[PilotFigures], setting: Setting) -> bool:
    """Says whether the two sides would share one core evenly.

    A side that pauses would do so while the other runs, and one with more threads would get more of the core.

    Latency doubles there, which a limit or the time-out must not be left to judge.
    """
    tops = [side.top_demand for side in alone]
    return (
        min(tops) >= _NEVER_IDLE
        and max(tops) - min(tops) <= _SAME_DEMAND
        and all(side.demand - side.top_demand <= _NEGLIGIBLE_CORES for side in alone)
        and not setting.speed_limits
        and all(8 * side.p95_s < setting.timeout_s for side in alone)
    )


def _inflation(alone: Samples, beside: Samples) -> float:
    """Returns how many times as long the operations' medians became, leaving out the first FLOOR_S of a rise."""
    names = [name for name in alone if name in beside and alone[name].requests >= FEWEST_FOR_A_MEDIAN]
    logs = [math.log(max(1, (beside[name].p50_s - FLOOR_S) / alone[name].p50_s)) for name in names]
    return math.exp(statistics.fmean(logs, [alone[name].requests for name in names])) if names else 1.0
