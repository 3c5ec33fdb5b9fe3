"""Picks the steps that tell a race."""

import collections
from collections.abc import Iterator, Sequence

import msgspec

from loadgen.commands.explore.outcome import Step, answer_of, filled
from loadgen.commands.explore.schedules import Actor
from loadgen.commands.explore.story.evidence import RaceEvidence, before_the_switch, contested
from loadgen.commands.explore.story.jobs import steps_around_job
from loadgen.commands.explore.story.memory import data_in_memory
from loadgen.commands.explore.story.places import Places
from loadgen.commands.explore.story.rows import step_data
from loadgen.commands.explore.story.values import Redact
from loadgen.probe.code import Code
from loadgen.results.races import RaceStep
from loadgen.stores.access import common, total
from loadgen.tap.shown_steps import store_step

_MOST_ALIKE, _MOST_UNCHOSEN = 3, 6


def steps_that_matter(evidence: RaceEvidence) -> list[Step]:
    """Of the requests that met: what touches the contested data, and whatever waited, failed or committed it."""
    raced, schedule, anomaly = evidence.raced, evidence.schedule, evidence.anomaly
    if schedule.pair.is_one:
        return steps_around_job(evidence)
    a, shared = schedule.actors[0], contested(evidence)
    decided_on = common(shared, frozenset(each for step in before_the_switch(evidence) for each in step.access.reads))
    focus = anomaly.resources | (decided_on or shared)
    if anomaly.resources & filled(raced):  # A stale fill is told by the row that the entry came from, too.
        focus |= shared
    if common(anomaly.resources, decided_on) and not (anomaly.too_many_ok or anomaly.resources & filled(raced)):
        focus = anomaly.resources
        # What is written may come from another table, as a total does from the rows that it sums.
        last_read = [step for step in before_the_switch(evidence) if not step.access.writes][-1:]
        focus |= common(shared, frozenset(each for step in last_read for each in step.access.reads))

    # Where they share nothing in the stores, any step may be the last before the harm.
    if not (focus or anomaly.deadlock):
        focus = raced.access(a, schedule.request).touched
    last_steps = {step.actor: step for step in raced.steps if step.access.touched}.values()
    blocked = [at for at, step in enumerate(raced.steps) if step.waited or step.seen.wire.error]
    wanted, earlier = total(raced.steps[at].access for at in blocked).touched, {*raced.steps[: max(blocked, default=0)]}

    def matters(step: Step) -> bool:
        if step.in_memory or step in evidence.foreign_ends:  # The evidence has only those that matter.
            return True
        if evidence.hangs_inside:  # No statement is to blame. These only show how far each request got.
            return step.held or step in last_steps
        if anomaly.deadlock and not raced.hung and not (step.held or step.waited or step.seen.wire.error):
            return step in earlier and bool(common(step.access.writes | step.access.locks, wanted))
        return bool(step.held or step.waited or step.seen.wire.error or common(step.access.touched, focus))

    last = schedule.request or 0
    requests = {(a, index) for index in range(last if schedule.hold or schedule.together else 0, last + 1)}
    rest = [_other_actor(evidence)] if schedule.together else schedule.actors[1:]
    others = [step for step in raced.steps if step.actor in rest and step.access.touched and matters(step)]
    own = raced.access(a, schedule.request)
    meeting = [step for step in others if step.waited or step.access.writes] or others
    meeting = [step for step in meeting if step.waited or step.access.conflicts(own)] or meeting
    requests |= {(step.actor, step.request) for step in meeting}
    alike = collections.Counter[tuple[Actor, str]]()
    kept = []
    for step in raced.steps:
        if (step.actor, step.request) in requests and step.access.touched and matters(step):
            alike[key := (step.actor, step.meaning.shape)] += 1
            if alike[key] <= _MOST_ALIKE or step.held or step.seen.wire.error:
                kept.append(step)
    return _completed(kept, raced.steps) if schedule.together else kept


def _other_actor(evidence: RaceEvidence) -> Actor:
    """Of a crowd, the one that is shown beside A is one that failed, or else one that wrote what is wrong."""
    raced, wrong = evidence.raced, evidence.anomaly.resources

    def weight(actor: Actor) -> tuple[bool, ...]:
        steps = raced.steps_of(actor)
        has_failed = any(answer_of(each) == "error" for each in raced.operations.get(actor, ()))
        wrote = bool(common(raced.access(actor).writes, wrong))
        return any(step.seen.wire.error for step in steps), has_failed and bool(steps), wrote, bool(steps)

    return max(evidence.schedule.actors[1:], key=weight)


def _completed(kept: Sequence[Step], steps: Sequence[Step]) -> list[Step]:
    """Whose each step of a collision was is a guess, so the choice by actor can miss the one that failed, or all."""
    kept = kept or [step for step in steps if step.access.touched][:_MOST_UNCHOSEN]
    if not any(step.seen.wire.error for step in kept):
        kept = [*kept, *[step for step in steps if step.seen.wire.error][:1]]
    return [step for step in steps if step in kept]


def shown_steps(
    steps: Sequence[Step], evidence: RaceEvidence, code: Code, places: Places, redact: Redact
) -> Iterator[RaceStep]:
    omitted = collections.Counter[tuple[Actor, int]]()
    for step in evidence.raced.steps:
        if step not in steps:
            omitted[step.actor, step.request] += bool(step.access.touched)
            continue
        operations = evidence.raced.operations.get(step.actor, [])
        worker = step.seen.worker if evidence.schedule.pair.is_one else ""
        yield RaceStep(
            **msgspec.structs.asdict(store_step(step.seen, code, steps[0].seen.wire.started, frame=places.frame(step))),
            actor=worker or ("A" if step.actor == evidence.schedule.actors[0] else "B"),
            request=operations[step.request].name if step.request < len(operations) else step.actor.task,
            held=step.held,
            waited=step.waited,
            by_worker=step.seen.by_worker,
            omitted=omitted.pop((step.actor, step.request), 0),
            data=data_in_memory(step, redact) if step.in_memory else step_data(step, evidence, redact),
        )
