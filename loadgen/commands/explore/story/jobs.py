"""Tells the race of a request with its own job."""

from loadgen.commands.explore.outcome import Step
from loadgen.commands.explore.story.evidence import RaceEvidence
from loadgen.commands.explore.story.places import Places
from loadgen.stores.access import common, total


def steps_around_job(evidence: RaceEvidence) -> list[Step]:
    """Gives the step that queued the job, the held one, and all that touch what the job uses."""
    raced, request = evidence.raced, (evidence.schedule.pair.a, evidence.schedule.request)
    steps = raced.steps_of(*request)
    job = (step for step in steps + evidence.a_then_b.steps_of(*request) if step.seen.by_worker)
    used, queuing = total(step.access for step in job).touched, raced.queuing
    return [step for step in steps if step.held or step is queuing or common(step.access.touched, used)]


def when_job_overtakes(evidence: RaceEvidence, places: Places) -> str:
    held, queuing = evidence.raced.held, evidence.raced.queuing
    assert held is not None
    where = f" at {places.name(queuing)}" if queuing else ""
    before = "the request has committed" if held.ends else f"the request has got to {places.name(held)}"
    return f"a worker takes the job that {held.actor.task} queues{where} before {before}"
