"""Tells whether two schedules fail for the same cause."""

from dataclasses import dataclass

from loadgen.analysis.attribution import shape
from loadgen.exploring.access import Resources, common
from loadgen.exploring.schedules import Actor
from loadgen.exploring.story import Evidence, contested
from loadgen.exploring.words import pattern

_Handler = tuple[str, str, frozenset[str]]


@dataclass(frozen=True)
class Cause:
    """A handler is known by its method, its path and the statements that it sends. `held` is the one that was held."""

    group: str
    held: _Handler
    others: frozenset[_Handler]
    resources: Resources

    @classmethod
    def of(cls, evidence: Evidence) -> "Cause":
        schedule, anomaly = evidence.schedule, evidence.anomaly
        a, b = schedule.pair.a, schedule.pair.b
        others = frozenset(_handler(evidence, b, index) for index in range(len(evidence.b_then_a.operations[b])))
        held = _handler(evidence, a, schedule.request or 0)
        return cls(anomaly.group, held, others, anomaly.resources or contested(evidence))

    def is_same(self, other: "Cause") -> bool:
        """The same handler loses the same data, or two handlers meet with their parts swapped."""
        swapped = self.held in other.others and other.held in self.others
        same_data = bool(common(self.resources, other.resources)) or not (self.resources and other.resources)
        return self.group == other.group and same_data and (self.held == other.held or swapped)


def _handler(evidence: Evidence, actor: Actor, request: int) -> _Handler:
    outcome = evidence.a_then_b if actor == evidence.schedule.pair.a else evidence.b_then_a
    operation = outcome.operations[actor][request]
    steps = (step for step in outcome.steps_of(actor, request) if step.access.touched)
    path = pattern(operation.path.partition("?")[0])
    return operation.method, path, frozenset(shape(step.seen.wire) for step in steps)
