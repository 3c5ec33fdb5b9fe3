"""All that is known of one race, and the questions that each part of its story asks of that."""

from dataclasses import dataclass

from loadgen.commands.explore.oracle.expectation import Expectation
from loadgen.commands.explore.oracle.rules import Anomaly
from loadgen.commands.explore.outcome import Outcome, Step
from loadgen.commands.explore.schedules import Schedule
from loadgen.stores.access import Resources


@dataclass(frozen=True)
class RaceEvidence:
    schedule: Schedule
    anomaly: Anomaly
    raced: Outcome
    orders: tuple[Expectation, Expectation]
    """What A and then B end in, and B and then A. Both are the same for a crowd."""
    seen: tuple[int, int] = (1, 1)

    @property
    def a_then_b(self) -> Outcome:
        return self.orders[0].runs[-1]

    @property
    def b_then_a(self) -> Outcome:
        return self.orders[1].runs[-1]


def contested(evidence: RaceEvidence) -> Resources:
    """What A's request and B both use, and at least one of them writes or locks."""
    a, b = evidence.schedule.actors[:2]
    ours = evidence.a_then_b if evidence.schedule.together else evidence.raced
    return ours.access(a, evidence.schedule.request).conflicts(evidence.raced.access(b) | evidence.b_then_a.access(b))


def before_the_switch(evidence: RaceEvidence) -> list[Step]:
    """The steps of A's request before B began. Between two requests, those of all A's earlier ones."""
    schedule, steps = evidence.schedule, evidence.raced.steps
    if schedule.together:
        return [step for step in evidence.a_then_b.steps_of(schedule.actors[0], schedule.request) if not step.ends]
    switch = next((index for index, step in enumerate(steps) if step.actor != schedule.pair.a or step.held), None)
    return [step for step in steps[:switch] if not schedule.hold or step.request == schedule.request]
