"""Tells whether a run that was to delay the work after an answer did no more than that. Only then is it a control."""

import itertools
from collections.abc import Sequence

from loadgen.commands.explore.conflicts import Catalogues
from loadgen.commands.explore.outcome import Outcome, Step
from loadgen.stores.access import Resources, common


def ran_a_job_twice(run: Outcome, whole: Sequence[Outcome]) -> bool:
    """Holding a job's first step only delays it, unless that step is the claim and another worker takes it too."""
    if (held := run.held) is None:
        return False
    counts = [sum(step.point.label == held.point.label for step in each.steps) for each in (run, *whole)]
    return counts[0] > max(counts[1:])


def is_like_two_in_a_row(run: Outcome) -> bool:
    """Whether only one request, and none of its own late work, got past the held step."""
    if (held := run.held) is None or any(step.later for step in run.meanwhile):
        return False
    return all(len(own) == 1 for actor, own in run.operations.items() if actor != held.actor)


def acted_on_an_old_poll(run: Outcome, polled: Resources, catalogue: Catalogues) -> bool:
    """Work that a poll began has begun before its first step. It is overtaken if the other changes what was polled."""
    assert run.held is not None
    actor = run.held.actor
    return any(
        other.actor != actor and other.access.writes and not other.later and catalogue.can_meet(own, other)
        for other, own in itertools.combinations(run.steps, 2)
        if changes_what_is_polled(own, polled) and run.steps.index(own) >= run.steps.index(run.held)
    )


def changes_what_is_polled(step: Step, polled: Resources) -> bool:
    return step.later and bool(common(step.access.writes, polled))


def came_in_turn(run: Outcome, whole: Sequence[Outcome]) -> bool:
    """Whether all the late work of requests in a row came after the last of them, and one piece after the other."""
    usual = [_shapes(each.steps_of(actor), later=True) for each in whole for actor in each.operations]
    firsts, lasts = ({own[end] for own in usual if own} for end in (0, -1))
    of_requests = {shape for each in whole for shape in _shapes(each.steps, later=False)}
    late = _shapes(run.steps, later=True)
    sent = [step.seen.wire.started for step in run.steps if not step.later] or [0.0]
    return (
        not any(poll.rows and sent[0] < poll.started < sent[-1] for poll in run.polls)
        and len({step.actor for step in run.steps if step.later and not step.seen.by_worker}) <= 1
        and all(step.later for step in itertools.dropwhile(lambda step: not step.later, _with_data(run.steps)))
        and not {*_shapes(run.steps, later=False)} & {*itertools.chain(*usual)} - of_requests
        and all(before in lasts for before, shape in itertools.pairwise(late) if shape in firsts)
    )


def _with_data(steps: Sequence[Step]) -> list[Step]:
    return [step for step in steps if step.access.touched]


def _shapes(steps: Sequence[Step], later: bool) -> list[str]:
    return [step.meaning.shape for step in _with_data(steps) if step.later == later]
