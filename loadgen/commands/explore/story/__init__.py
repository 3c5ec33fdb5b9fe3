"""Tells a race: its kind, the steps that matter, what differs, and the usual remedies."""

from loadgen.commands.explore.story.differences import other_differences, state_differences
from loadgen.commands.explore.story.evidence import RaceEvidence, before_the_switch, contested
from loadgen.commands.explore.story.kinds import kind_of, severity_of
from loadgen.commands.explore.story.message import message
from loadgen.commands.explore.story.remedies import remedies
from loadgen.commands.explore.story.steps import shown_steps, steps_that_matter
from loadgen.probe.code import Code
from loadgen.results.races import Race
from loadgen.stores.access import Resource

__all__ = ["RaceEvidence", "contested", "tell"]


def tell(evidence: RaceEvidence, id: str, variant: str, code: Code) -> Race:
    pair, raced = evidence.schedule.pair, evidence.raced
    anomaly, schedule = evidence.anomaly, evidence.schedule
    kind, steps = kind_of(evidence), steps_that_matter(evidence)
    differences = (
        state_differences(_most_telling_first(evidence), anomaly, evidence.orders) if anomaly.resources else []
    )
    differences += other_differences(anomaly, schedule.actors, [raced, evidence.a_then_b, evidence.b_then_a])
    return Race(
        id=id,
        variant=variant,
        tasks=pair.tasks,
        users=(pair.a.user, pair.b.user),
        kind=kind,
        message=message(evidence, kind, steps, differences),
        steps=list(shown_steps(steps, evidence, code)),
        differences=differences,
        remedies=remedies(kind, evidence),
        traceback=raced.traceback if evidence.anomaly.group in ("error", "deadlock") else None,
        severity=severity_of(anomaly),
        crowd=len(schedule.actors) if schedule.together else 0,
        seen=evidence.seen,
    )


def _most_telling_first(evidence: RaceEvidence) -> list[Resource]:
    """What A decided on, and then the rest as it was written: an order comes before its email and its statistics."""
    read = frozenset(each for step in before_the_switch(evidence) for each in step.access.reads)
    written = [each for step in evidence.raced.steps for each in sorted(step.access.writes)]
    resources = sorted(evidence.anomaly.resources)
    return sorted(resources, key=lambda each: (each not in read, (written + resources).index(each)))
