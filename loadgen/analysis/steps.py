"""Figures for each step of a load that has steps, such as a ramp, a plateau and a spike."""

import bisect
import itertools
from collections.abc import Iterable, Sequence

from loadgen.analysis.tally import Tally
from loadgen.history.operation import FaultRecord, Operation
from loadgen.results.figures import StepFigures
from loadgen.scenario.loads import Load

_CHUNK = 8192


class StepTally:
    """An operation belongs to the step in which it was due or sent."""

    def __init__(self, load: Load) -> None:
        self._steps, self._unit = load.steps() if load.shaped else (), load.unit
        self._starts = list(itertools.accumulate((step.seconds for step in self._steps), initial=0.0))[:-1]
        self._tallies = [Tally(most_names=0) for _ in self._steps]
        self._rounds = 0

    def add_round(self, history: Iterable[Operation], started_s: float, faults: Sequence[FaultRecord] = ()) -> None:
        self._rounds += 1
        operations = iter(history if self._steps else ())
        while chunk := list(itertools.islice(operations, _CHUNK)):
            by_step: dict[int, list[Operation]] = {}
            for operation in chunk:
                began_s = operation.finished - operation.latency - started_s
                by_step.setdefault(max(0, bisect.bisect_right(self._starts, began_s + 1e-6) - 1), []).append(operation)
            for index, own in by_step.items():
                self._tallies[index].add(own, faults)

    def figures(self) -> list[StepFigures]:
        found = []
        for step, start_s, counts in zip(self._steps, self._starts, self._tallies, strict=True):
            whole = counts.blend().figures("", step.seconds * self._rounds)
            found.append(
                StepFigures(
                    start_s=start_s,
                    duration_s=step.seconds,
                    unit=self._unit,
                    from_level=step.from_level,
                    to_level=step.to_level,
                    requests=whole.requests,
                    errors=whole.errors,
                    throughput=whole.throughput,
                    latency=whole.latency,
                )
            )
        return found if self._rounds else []
