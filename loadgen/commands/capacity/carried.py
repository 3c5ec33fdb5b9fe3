"""Judges one step of a capacity search: whether the service carried the load, and if not, why."""

from typing import NamedTuple

import msgspec

from loadgen.analysis.refusals import TOLERATED
from loadgen.commands.capacity.queueing import Queueing
from loadgen.results.capacity import Cause
from loadgen.results.figures import OperationFigures
from loadgen.results.verdict import Verdict
from loadgen.scenario.limits import EVERY_OTHER, Limits

_CLEARLY = 1.1


class Assessment(NamedTuple):
    """`final` is set where a longer step could only hide what this one has shown."""

    verdict: Verdict
    cause: Cause | None = None
    reason: str = ""
    final: bool = False


def turned_away(queueing: Queueing, error_rate: float) -> Assessment | None:
    """A service that refuses work is quick, and does not carry it."""
    if queueing.shed > error_rate * queueing.operations:
        return Assessment("fail", "limit", f"{queueing.shed:,} requests were turned away with 429 or 503", True)
    if queueing.refused <= TOLERATED * queueing.operations:
        return None
    refused = f"{queueing.refused:,} of {queueing.operations:,} requests were refused, most often {queueing.refusal}"
    return Assessment("fail", "limit", f"{refused}; if that is by design, name their statuses in allow=", True)


def with_offered_floors(limits: Limits, operations: list[OperationFigures], duration_s: float) -> Limits:
    """A floor under throughput is kept only where the step clearly offered that much. It would fail any other."""
    offered = {each.name: each.requests.total / duration_s for each in operations}
    named = limits.per or {}
    others = min((rate for name, rate in offered.items() if name not in named), default=0.0)

    def kept(own: Limits, rate: float) -> Limits:
        reached = rate >= _CLEARLY * (own.min_throughput or 0)
        return own if reached else msgspec.structs.replace(own, min_throughput=None)

    per = {name: kept(own, others if name == EVERY_OTHER else offered.get(name, 0.0)) for name, own in named.items()}
    return msgspec.structs.replace(kept(limits, sum(offered.values())), per=per or limits.per)


def missed_floors(limits: Limits, throughput: float, operations: list[OperationFigures]) -> list[str]:
    """The floors that a step's throughput is below, in words."""
    per = limits.per or {}
    floors = [("min_throughput", limits, throughput)] + [
        (f"min_throughput({each.name[:200]})", per.get(each.name) or per.get(EVERY_OTHER) or Limits(), each.throughput)
        for each in operations
    ]
    return [
        f"{name} asks for {own.min_throughput:,g} a second and gets {rate:,.0f}"
        for name, own, rate in floors
        if own.min_throughput and rate < own.min_throughput
    ]
