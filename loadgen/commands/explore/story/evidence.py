"""All that is known of one race, and the questions that each part of its story asks of that."""

import functools
from dataclasses import dataclass

from loadgen.commands.explore.conflicts import ends_that_may_be_shared
from loadgen.commands.explore.oracle.expectation import Expectation, Mismatch
from loadgen.commands.explore.oracle.facts import Fact
from loadgen.commands.explore.oracle.leaks import answered_for_the_other, misdirected
from loadgen.commands.explore.oracle.rules import Anomaly
from loadgen.commands.explore.outcome import Outcome, Step
from loadgen.commands.explore.schedules import Actor, Schedule
from loadgen.stores.access import Resources
from loadgen.stores.wire import LOST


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

    @property
    def facts(self) -> list[list[Fact]]:
        """Those of the race, and of each serial order."""
        closest = self.anomaly.closest
        return [[] if closest is None else closest.facts, *(each.facts[-1] for each in self.orders)]

    @functools.cached_property
    def mismatches(self) -> list[Mismatch]:
        """How the race differs from each serial order."""
        return [order.compare(self.raced) for order in self.orders]

    @property
    def onlookers(self) -> list[Actor]:
        """Those who ran afterwards. If any answer differs, only those of them whose own does."""
        wrong = {fact.request[0] for each in self.mismatches for fact in each.extra if fact.request}
        return [each for each in self.raced.operations if each.is_onlooker and (each in wrong or not wrong)]

    @functools.cached_property
    def misdirected(self) -> list[Step]:
        """The writes that put the other request's data into what ends wrong."""
        wrong, serial = self.anomaly.resources, [run for order in self.orders for run in order.runs]
        return [step for step in misdirected(self.raced, serial) if step.access.writes & wrong] if wrong else []

    @functools.cached_property
    def foreign_ends(self) -> list[Step]:
        """The steps with which the other request ended the held one's transaction, and in the opposite way."""
        if (held := self.raced.held) is None or not held.ends:
            return []
        theirs = [step for step in self.raced.meanwhile if step.actor != held.actor]
        return ends_that_may_be_shared(theirs, [held])

    @functools.cached_property
    def given_away(self) -> list[str]:
        """The names of the requests that are answered with the other user's data, where the state is wrong too."""
        serial = [run for order in self.orders for run in order.runs]
        return answered_for_the_other(self.raced, serial) if self.anomaly.resources else []

    @property
    def is_leak(self) -> bool:
        return self.anomaly.answers.unexplained or bool(self.misdirected or self.given_away)

    @property
    def unlike(self) -> list[Resources]:
        """Gives for each serial order the resources and the answers in which the race differs from it."""
        return [
            frozenset(fact.resource for fact in each.extra + each.missing)
            | each.relinked
            | ((each.reordered | each.overtaken) & self.reordered)
            for each in self.mismatches
        ]

    @property
    def reordered(self) -> Resources:
        """The wrong resources that got the right messages, but in the wrong order."""
        if (closest := self.anomaly.closest) is None:
            return frozenset()
        return (self.anomaly.resources & (closest.reordered | closest.overtaken | closest.outdated)) - {
            each.resource for each in closest.extra + closest.missing
        }

    @functools.cached_property
    def hangs_inside(self) -> bool:
        """Whether it hangs though the stores have answered every step, and turned down no attempt to take a lock."""
        last = {step.actor: step for step in self.raced.steps if step.access.touched}.values()
        is_turned_down = any(step.access.writes and step.meaning.was_turned_down for step in last)
        waits = any(step.seen.wire.finished is None or step.seen.wire.error == LOST for step in self.raced.steps)
        return self.raced.hung and not (waits or is_turned_down)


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
    switch = next((index for index, step in enumerate(steps) if step.actor != schedule.actors[0] or step.held), None)
    return [step for step in steps[:switch] if not schedule.hold or step.request == schedule.request]
