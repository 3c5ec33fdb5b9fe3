"""Tells whether two schedules fail for the same cause."""

from dataclasses import dataclass
from typing import NamedTuple

from loadgen.commands.explore.outcome import Step
from loadgen.commands.explore.schedules import Actor
from loadgen.commands.explore.story import RaceEvidence, contested
from loadgen.probe.code import Frame
from loadgen.redaction.credentials import mask_by_shape
from loadgen.stores.access import Resources, common
from loadgen.stores.kinds import is_memory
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
    failing: frozenset[object] = frozenset()
    """The steps, each at its line, whose error has a remedy of its own, whichever request brought it about."""
    spoiling: frozenset[object] = frozenset()
    """The steps, each at its line, with which two recorded requests touch the data that ends wrong."""

    @classmethod
    def of(cls, evidence: RaceEvidence) -> "RaceCause":
        schedule, anomaly = evidence.schedule, evidence.anomaly
        a, b = schedule.actors[:2]
        others = frozenset(
            _handler(evidence, b, index) for index in range(len(evidence.b_then_a.operations.get(b, ())))
        )
        held = _handler(evidence, a, schedule.request or 0)
        group = "job" if schedule.pair.is_one else anomaly.group
        failed = (step for step in evidence.raced.steps if group == "error" and step.meaning.error_remedies)
        failing = frozenset(map(_at_its_line, failed))
        return cls(group, held, others, anomaly.resources or contested(evidence), failing, _spoiling(evidence))

    def is_same(self, other: "RaceCause") -> bool:
        """The same handler loses the same data, or two handlers meet with their parts swapped."""
        if self.failing and other.failing:
            return not self.failing.isdisjoint(other.failing)
        # Code that every route runs, such as a middleware, would otherwise be told once for each of them.
        if self.spoiling and (self.group, self.spoiling) == (other.group, other.spoiling):
            return True
        swapped = any(map(self.held.is_same, other.others)) and any(map(other.held.is_same, self.others))
        same_data = bool(common(self.resources, other.resources)) or not (self.resources and other.resources)
        # A variable that one line spoils for many handlers, as in a middleware, is one race.
        is_one_variable = self.resources == other.resources and {is_memory(e.store) for e in self.resources} == {True}
        return self.group == other.group and same_data and (self.held.is_same(other.held) or swapped or is_one_variable)


def harms(evidence: RaceEvidence) -> set[str]:
    """Names what fails, the columns that end as in no serial order, and what is wrong with the answers.

    Which request gets an error is left out, since that changes with the way round in which a pair is run. Baselines
    hold these names, so they must stay as they are.
    """
    anomaly, found = evidence.anomaly, set()
    for each in anomaly.failures:
        if each.kind in ("check", "assert"):
            found.add(f"{each.kind} {each.name}")
        else:
            found.add("deadlock" if anomaly.deadlock else each.kind)
    for resource in anomaly.resources:
        columns = anomaly.closest.columns(resource) if anomaly.closest else {""}
        found |= {f"{resource.store} {resource.name}" + (f".{name}" if name else "") for name in columns}
    if anomaly.waited_inside:
        found.add("lock in one process")
    elif anomaly.answers.unexplained:
        found.add("answers that the stores do not explain")
    elif (anomaly.too_many_ok or anomaly.answers.what) and not (evidence.schedule.together and anomaly.resources):
        # Where a collision spoils data, chance and the size of the crowd decide whether that shows in the answers too.
        found.add("answers")
    whose = ", with its own job" if evidence.schedule.pair.is_one else ""
    return {mask_by_shape(harm) + whose for harm in found}


def _spoiling(evidence: RaceEvidence) -> frozenset[object]:
    """It is empty unless each step has a known line. The few tasks of a scenario are told apart."""
    wrong = evidence.anomaly.resources
    steps = (step for step in evidence.raced.steps if common(step.access.touched, wrong))
    found = set(map(_at_its_line, steps))
    is_known = evidence.schedule.pair.a.request is not None and all(frame for _, frame in found)
    return frozenset(found if is_known else ())


def _at_its_line(step: Step) -> tuple[str, Frame | None]:
    return step.meaning.shape, step.seen.sender.frame if step.seen.sender else None


def _handler(evidence: RaceEvidence, actor: Actor, request: int) -> _Handler:
    outcome = evidence.a_then_b if actor == evidence.schedule.actors[0] else evidence.b_then_a
    operation = outcome.operations[actor][request]
    steps = (step for step in outcome.steps_of(actor, request) if step.access.writes)
    path = pattern(operation.path.partition("?")[0])
    return _Handler((actor.task, request), (operation.method, path), frozenset(step.meaning.shape for step in steps))
