"""Races one request against the job that it hands to a worker."""

from collections.abc import Iterator, Mapping, Sequence

from loadgen.commands.explore.outcome import Outcome, Step
from loadgen.commands.explore.play.player import Player
from loadgen.commands.explore.schedules import Actor, ActorPair, Schedule
from loadgen.commands.explore.search.pair import PairSearch
from loadgen.stores.access import common, total


class JobSearch(PairSearch):
    """The pair is one actor twice. Its only serial order is the one in which each job follows its request's answer.

    A request is held at its last step first. If the worker does nothing meanwhile, the job had yet to be handed out,
    and so no earlier step is tried.
    """

    def __init__(self, actor: Actor, player: Player, alone: Mapping[Actor, list[Outcome]]) -> None:
        super().__init__(ActorPair(actor, actor), player, alone)

    def schedules(self, pair: ActorPair) -> list[tuple[bool, Schedule]]:
        return [(True, each) for each in holds(pair.a, self.controls.whole) if each not in self._settled]

    async def interleave(self, schedule: Schedule, patient: bool = False) -> Outcome:
        raced = await super().interleave(schedule, patient)
        if raced.held and not any(step.seen.by_worker for step in raced.meanwhile):
            self.give_up_request(schedule)
        return raced


def holds(actor: Actor, runs: Sequence[Outcome]) -> Iterator[Schedule]:
    """Yields a schedule for each step whose order with the job's steps may matter, from each request's last step."""
    run = runs[-1]
    for index in range(len(run.operations[actor])):
        jobs = [step for each in runs for step in each.steps_of(actor, index) if step.seen.by_worker]
        job, own = total(step.access for step in jobs), [step for step in run.steps_of(actor, index) if not step.later]
        for step in reversed(own[1:]) if jobs else ():
            meets = common(step.access.writes | step.access.locks, job.touched) | common(step.access.reads, job.writes)
            if (meets or (run.unexplained and step.access.touched)) and not step.meaning.is_queued:
                yield Schedule(ActorPair(actor, actor), index, step.point)


def with_jobs(alone: Mapping[Actor, list[Outcome]]) -> list[Actor]:
    """Gives the actors that could race their own jobs. Of those that send the same steps, one stands for all."""
    chosen: dict[object, Actor] = {}
    for actor, runs in alone.items():
        if any(holds(actor, runs)):
            chosen.setdefault((actor.task, frozenset(map(_likeness, runs[-1].steps_with_effect(actor)))), actor)
    return list(chosen.values())


def _likeness(step: Step) -> object:
    return step.request, step.point, step.meaning.shape
