"""Tells whether two schedules fail for the same cause."""

import collections
from dataclasses import dataclass
from typing import NamedTuple

from loadgen.commands.explore.oracle.state import KEY, Comparer
from loadgen.commands.explore.outcome import Outcome
from loadgen.commands.explore.schedules import Actor
from loadgen.commands.explore.story import RaceEvidence, contested
from loadgen.stores.access import Resources, common
from loadgen.stores.tokens import pattern


class _Handler(NamedTuple):
    """The code behind a request of a task."""

    request: tuple[str, int]
    route: tuple[str, str]
    writes: frozenset[str]

    def is_same(self, other: "_Handler") -> bool:
        """Reads are left out, since a cache or a background thread makes them differ from run to run."""
        return self.route == other.route and (self.request == other.request or self.writes == other.writes)


@dataclass(frozen=True)
class RaceCause:
    """`held` is the handler that was held, and `others` are those of the task that ran meanwhile."""

    group: str
    held: _Handler
    others: frozenset[_Handler]
    resources: Resources

    @classmethod
    def of(cls, evidence: RaceEvidence) -> "RaceCause":
        schedule, anomaly = evidence.schedule, evidence.anomaly
        a, b = schedule.pair.a, schedule.pair.b
        others = frozenset(_handler(evidence, b, index) for index in range(len(evidence.b_then_a.operations[b])))
        held = _handler(evidence, a, schedule.request or 0)
        return cls(anomaly.group, held, others, anomaly.resources or contested(evidence))

    def is_same(self, other: "RaceCause") -> bool:
        """The same handler loses the same data, or two handlers meet with their parts swapped."""
        swapped = any(map(self.held.is_same, other.others)) and any(map(other.held.is_same, self.others))
        same_data = bool(common(self.resources, other.resources)) or not (self.resources and other.resources)
        return self.group == other.group and same_data and (self.held.is_same(other.held) or swapped)


def harms(evidence: RaceEvidence, comparer: Comparer) -> set[tuple[str, ...]]:
    """The columns that end as in neither serial order, the requests that succeed too often, and what fails."""
    anomaly = evidence.anomaly

    def cells(outcome: Outcome) -> collections.Counter[tuple[str, str, str]]:
        facts = (fact for fact in comparer.facts(outcome) if fact.resource in anomaly.resources)
        found = ((fact.resource.name, name, str(cell)) for fact in facts for name, cell in fact.cells.items())
        return collections.Counter(each for each in found if each[1] != KEY)

    raced, orders = cells(evidence.raced), map(cells, (evidence.a_then_b, evidence.b_then_a))
    columns = min(({each[:2] for each in (raced - serial) + (serial - raced)} for serial in orders), key=len)
    return {*columns, *((name,) for name in anomaly.too_many_ok), *(each[:2] for each in anomaly.failures)}


def _handler(evidence: RaceEvidence, actor: Actor, request: int) -> _Handler:
    outcome = evidence.a_then_b if actor == evidence.schedule.pair.a else evidence.b_then_a
    operation = outcome.operations[actor][request]
    steps = (step for step in outcome.steps_of(actor, request) if step.access.writes)
    path = pattern(operation.path.partition("?")[0])
    return _Handler((actor.task, request), (operation.method, path), frozenset(step.meaning.shape for step in steps))
