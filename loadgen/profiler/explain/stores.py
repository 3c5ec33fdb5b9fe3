"""Time spent waiting for the upstream or Redis, and where all the time went."""

from collections import defaultdict

from loadgen.profiler.explain.sources import Sources
from loadgen.profiler.explain.totals import Totals
from loadgen.profiler.explain.weights import SLOW_S, Weights
from loadgen.profiler.traffic import NOUNS, StepShape
from loadgen.profiler.watch import ProfileEvidence
from loadgen.results.findings import Finding, FindingKind, Statement, Usage

_LEAST_SHARE = 0.2
_TITLES = {"postgres": "in Postgres", "redis": "in Redis", "upstream": "waiting for the upstream"}
_REMEDIES: dict[FindingKind, str] = {
    "upstream": "Cache its answer, make independent calls at once, or move it out of the request.",
    "redis": "Redis runs one command at a time, so make this one touch fewer keys or less data.",
}


def slow_call(shape: StepShape, sources: Sources, weights: Weights, unseen_queue: bool) -> Finding | None:
    """With an `unseen_queue`, requests wait for something that the probe does not measure, and not for a core."""
    kind: FindingKind = "redis" if shape.store == "redis" else "upstream"
    if shape.sql or not shape.count or shape.quickest_s < SLOW_S or shape.text.startswith(("BL", "BR", "BZ", "XREAD")):
        return None
    origin, direct = sources.of_shape(shape), weights.direct(shape)
    share = weights.of_work(shape) if unseen_queue else min(1.0, direct + weights.queued_behind(origin.frame))
    if share < _LEAST_SHARE:
        return None
    queued = f" ({direct:.0%} in the call, the rest queued behind it)" if share - direct > 0.1 else ""
    message = (
        f"Requests spend {share:.0%} of their time{queued} waiting for the {NOUNS[shape.store]} "
        f"{origin.quote(shape.text)}{f', in `{origin.operation}`' if origin.operation else ''}. "
        f"It takes {1000 * shape.seconds / shape.count:,.0f} ms on average. {_REMEDIES[kind]}"
    )
    return origin.place(Finding(kind=kind, message=message, share=share, statements=[Statement("slow", shape.text)]))


def where_time_went(evidence: ProfileEvidence, usage: list[Usage], totals: Totals) -> str:
    seconds: dict[str, float] = defaultdict(float)
    for shape in evidence.traffic.shapes:
        seconds[_TITLES[shape.store]] += shape.seconds
    if _TITLES["postgres"] not in seconds and evidence.activity.running:
        seconds[_TITLES["postgres"]] = sum(sum(events.values()) for events in evidence.activity.running.values())
    for group in usage:
        if group.name == "service":
            seconds["on the service's CPU"] = group.cpu_cores * totals.duration_s
    # Steps can overlap, and a service also works in the background.
    whole = max(totals.latency_s, sum(seconds.values()))
    seconds["queued, or waiting for something that was not watched"] = whole - sum(seconds.values())
    parts = [f"{each / whole:.0%} {where}" for where, each in sorted(seconds.items(), key=lambda item: -item[1])]
    told = f"A request took {1000 * totals.latency_s / totals.requests:,.1f} ms on average: {'; '.join(parts)}."
    # Under load even the quickest request may have queued, so only one that ran alone shows its own cost.
    if len(totals.operations) > 1 and totals.operations.keys() <= evidence.traffic.typical().keys():
        weights = Weights(evidence.traffic, totals, [], rest=1.0)
        name = max(totals.operations, key=weights.of_operation)
        if weights.of_operation(name) > 0.5:
            told += f" Queueing aside, {weights.of_operation(name):.0%} of the time goes to `{name}`."
    return told
