"""Tells of time spent waiting for a store that is no database, and of where all the time went."""

from collections import defaultdict

from loadgen.profiler.explain.sources import Origin
from loadgen.profiler.explain.totals import Totals
from loadgen.profiler.traffic import StepShape
from loadgen.profiler.watch import ProfileEvidence
from loadgen.results.findings import Finding, Statement, Usage
from loadgen.stores.kinds import KINDS, kind_of


def slow_call(shape: StepShape, origin: Origin, direct: float, share: float) -> Finding:
    queued = f" ({direct:.0%} in the call, the rest queued behind it)" if share - direct > 0.1 else ""
    message = (
        f"Requests spend {share:.0%} of their time{queued} waiting for the {shape.kind.profile_words.step} "
        f"{origin.quote(shape.text)}{f', in `{origin.operation}`' if origin.operation else ''}. "
        f"It takes {1000 * shape.seconds / shape.count:,.0f} ms on average. {shape.kind.profile_words.for_slow_step}"
    )
    statements = [Statement("slow", shape.text)]
    return origin.place(Finding(kind=kind_of(shape.store), message=message, share=share, statements=statements))


def where_time_went(evidence: ProfileEvidence, usage: list[Usage], totals: Totals) -> str:
    seconds: dict[str, float] = defaultdict(float)
    for shape in evidence.traffic.shapes:
        seconds[_spent_in(shape.store)] += shape.seconds
    for store, activity in evidence.activities.items():
        if activity.running:
            seconds.setdefault(_spent_in(store), activity.running_s)
    for group in usage:
        if group.name == "service" and group.process not in evidence.workers:
            seconds[f"on {group.process or 'the service'}'s CPU"] = group.cpu_cores * totals.duration_s
    # Steps can overlap, and a service also works in the background.
    whole = max(totals.latency_s, sum(seconds.values()))
    seconds["queued, or waiting for something that was not watched"] = whole - sum(seconds.values())
    parts = [f"{each / whole:.0%} {where}" for where, each in sorted(seconds.items(), key=lambda item: -item[1])]
    told = f"A request took {1000 * totals.latency_s / totals.requests:,.1f} ms on average: {'; '.join(parts)}."
    # Under load even the quickest request may have queued, so only one that ran alone shows its own cost.
    if len(totals.operations) > 1 and totals.operations.keys() <= evidence.traffic.typical().keys():
        for name, part in totals.parts_of_work(evidence.traffic).items():
            if part > 0.5:
                told += f" Queueing aside, {part:.0%} of the time goes to `{name}`."
    return told


def _spent_in(store: str) -> str:
    kind = KINDS[store]
    return f"{'waiting for' if kind.is_outside else 'in'} {kind.in_a_sentence}"
