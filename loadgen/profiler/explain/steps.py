"""Enters in the account the steps that cost requests time: repeats, scans, slow calls and slow statements."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from loadgen.installed import installed_as
from loadgen.profiler.explain import database, repeats, scans, stores
from loadgen.profiler.explain.account import Cause
from loadgen.profiler.explain.sources import Origin, Sources
from loadgen.profiler.explain.spots import Stall
from loadgen.profiler.explain.totals import LEAST_SHARE, Totals
from loadgen.profiler.traffic import StepShape
from loadgen.profiler.watch import ProfileEvidence

# A step that can be quicker than this only looks slow because the machine is busy.
SLOW_S = 0.005
_LEAST_SLOW_SHARE = 0.2


class CostlyStep(NamedTuple):
    """`part_of_work` is its part of what requests take with no queue, which is its part in any queue that it causes.

    A repeat or a scan `is_waste`. Those and a slow call each count as a fault, which answers for a pool that it fills.
    """

    cause: Cause
    origin: Origin
    part_of_work: float
    is_fault: bool = False
    is_waste: bool = False
    repeated: StepShape | None = None

    @property
    def line(self) -> tuple[str, int] | None:
        return self.origin.frame[:2] if self.origin.frame else None

    def relate_to(self, stall: Stall) -> None:
        """The CPU time of sending a step is the step's. A repeat also has that of its callers and of the libraries.

        But if one step blocks the loop, the fault is in how it is sent, and not in how long it takes.
        """
        senders = self.repeated.senders if self.repeated else []
        on_the_way = any(frame[:2] == stall.frame[:2] for sender in senders for frame in sender.stack)
        if on_the_way or (senders and installed_as(stall.frame.file)):
            stall.cause.waits_for({self.cause: 1.0})
        elif stall.frame[:2] == self.line and stall.is_blocking:
            self.cause.waits_for({stall.cause: 1.0})
        elif stall.frame[:2] == self.line and self.is_fault:
            stall.cause.waits_for({self.cause: 1.0})


def costly(evidence: ProfileEvidence, sources: Sources, totals: Totals) -> list[CostlyStep]:
    """Enters each shape once, as the most particular thing that is known of it."""
    found = dict(_faults(evidence, sources, totals))
    statements = []
    for activity in evidence.activities.values():
        for sql, events in activity.running.items():
            if (shape := evidence.traffic.find(sql)) not in found:
                seconds = sum(events.values())
                seconds = min(seconds, shape.seconds) if shape and shape.in_background else seconds
                tell = partial(database.slow_statement, activity, sql, sources, totals.share(seconds))
                part = _part_of_work(shape, sources, totals) if shape and shape.quickest_s >= SLOW_S else 0.0
                statements.append(CostlyStep(Cause(tell, seconds, _LEAST_SLOW_SHARE), sources.of_statement(sql), part))
    return [*found.values(), *statements]


def _faults(evidence: ProfileEvidence, sources: Sources, totals: Totals) -> Iterator[tuple[StepShape, CostlyStep]]:
    work, repeated = totals.parts_of_work(sources.traffic), repeats.repeats(sources, totals)
    for shape in evidence.traffic.shapes:
        own = [repeat for repeat in repeated if repeat.shape is shape]
        parts = [repeat.part * work.get(repeat.origin.operation or "", 0.0) for repeat in own]
        part = max(sum(parts), _part_of_work(shape, sources, totals))
        seconds = max(0.0, shape.seconds - database.blocked_s(shape, evidence.activities.values(), sources))
        if own:
            repeat = own[parts.index(max(parts))]
            cause = Cause(partial(repeats.finding, repeat), seconds, LEAST_SHARE)
            yield shape, CostlyStep(cause, repeat.origin, part, is_fault=True, is_waste=True, repeated=shape)
        elif (plan := evidence.plans.get(shape)) and scans.is_scan(shape, plan):
            cause = Cause(partial(scans.finding, shape, plan, origin := sources.of_shape(shape)), seconds, LEAST_SHARE)
            yield shape, CostlyStep(cause, origin, part, is_fault=True, is_waste=True)
        elif shape.count and shape.quickest_s >= SLOW_S and not (shape.kind.speaks_sql or shape.meaning.waits_for_work):
            tell = partial(stores.slow_call, shape, origin := sources.of_shape(shape), totals.share(seconds))
            yield shape, CostlyStep(Cause(tell, seconds, _LEAST_SLOW_SHARE), origin, part, is_fault=True)


def _part_of_work(shape: StepShape, sources: Sources, totals: Totals) -> float:
    all_work_s, work = sum(totals.work_s(sources.traffic).values()), totals.parts_of_work(sources.traffic)
    alone = 0.0
    for name, request in sources.traffic.typical().items():
        seconds = sum(step.finished - step.wire.started for step in request.steps if step.shape is shape)
        # It counts for no longer than it takes under load, or one delay would pass for its cost.
        seconds = min(seconds, shape.seconds / totals.operations[name].requests)
        alone += work.get(name, 0.0) * min(1.0, seconds / request.latency_s)
    at_its_quickest_s = min(shape.seconds, shape.count * shape.quickest_s) if shape.count else 0.0
    return max(alone, min(1.0, at_its_quickest_s / all_work_s) if all_work_s else 0.0)
