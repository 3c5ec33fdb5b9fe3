"""Works out how much of request time a step accounts for: its own time, and the queueing of others behind it."""

import math
from collections.abc import Sequence

from loadgen.probe.code import Frame
from loadgen.profiler.explain.locks import LockWaiting
from loadgen.profiler.explain.totals import Totals
from loadgen.profiler.traffic import StepShape, Traffic

# A step that can be quicker than this only looks slow because the machine is busy.
SLOW_S = 0.005


class Weights:
    """Under a load that saturates a service, most latency is queueing, and it falls on cheap requests too.

    So work is weighed as it is with no queue, and the queue is shared out in proportion. `rest` is the part of request
    time that no lock or blocked loop explains.
    """

    def __init__(self, traffic: Traffic, totals: Totals, pools: Sequence[LockWaiting], rest: float) -> None:
        self.totals, self.pools, self._rest = totals, pools, rest
        self._alone = alone = traffic.typical()
        self._work_s = {
            name: each.requests
            * (min(each.quick_s or math.inf, alone[name].latency_s) if name in alone else each.quick_s)
            for name, each in totals.operations.items()
        }
        self._all_work_s = sum(self._work_s.values())

    @property
    def queueing(self) -> float:
        return self._rest * (1 - self.totals.share(self._all_work_s))

    def direct(self, shape: StepShape) -> float:
        return self.totals.share(shape.seconds)

    def of_operation(self, name: str) -> float:
        return self._rest * self._work_s.get(name, 0.0) / self._all_work_s if self._all_work_s else 0.0

    def of_work(self, shape: StepShape) -> float:
        """Gives the share of a step that uses what others queue for, such as a core or a connection."""
        known = self._all_work_s and shape.quickest_s < math.inf
        part = min(1.0, shape.count * shape.quickest_s / self._all_work_s) if known else 0.0
        alone = 0.0
        for name, request in self._alone.items():
            seconds = sum(step.finished - step.wire.started for step in request.steps if step.shape is shape)
            # It counts for no longer than it takes under load, or one delay would pass for its cost.
            seconds = min(seconds, shape.seconds / self.totals.operations[name].requests)
            alone += self.of_operation(name) * min(1.0, seconds / request.latency_s)
        return max(self.direct(shape), self._rest * part, alone)

    def queued_behind(self, frame: Frame | None) -> float:
        """Gives the share of the waiting for pools whose holders the probe saw at this line."""
        seconds, line = 0.0, frame[:2] if frame else None
        for pool in self.pools:
            if not pool.is_pool:  # A client's lock is held only within the call that waits for it.
                if any(each[:2] == line for each in pool.parts[0].waited_at):
                    seconds += pool.seconds
            elif charged := sum(charge.seconds for charge in pool.charges):
                there = (charge for charge in pool.charges if any(each[:2] == line for each in charge.doing))
                seconds += pool.seconds * sum(charge.seconds for charge in there) / charged
        return self.totals.share(seconds)
