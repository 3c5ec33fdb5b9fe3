"""How a task behaves when nothing is in its way, by which to tell quickly that something is."""

import collections
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field

from loadgen.commands.explore.outcome import Outcome, answer_of
from loadgen.commands.explore.schedules import Actor, Point
from loadgen.history.operation import READ_METHODS

_MOST_MISSES_FOR_EACH = 4


@dataclass
class Habits:
    """`successions` are the shapes of each two steps in a row, and `most` is how often a request sends each label.

    `gap_s` is its longest silence. `later` counts the steps that follow each request's answer, if one of them
    writes or is a worker's. It `reads_late` if the service itself reads after an answer.
    """

    successions: set[tuple[str, str]] = field(default_factory=set)
    most: collections.Counter[str] = field(default_factory=collections.Counter)
    gap_s: float | None = None
    requests: int = 0
    later: collections.Counter[int] = field(default_factory=collections.Counter)
    followed: collections.Counter[tuple[frozenset[str], bool]] = field(default_factory=collections.Counter)
    """For each way through a request, by the labels of its effects, whether late work followed, and how often."""
    was_followed_alone: bool = False
    begins_work_late: bool = False
    """Whether more follows an answer than the end of the request's own transaction."""
    reads_late: bool = False
    needs_restart: bool = False
    posts: bool = False
    writes: bool = False
    is_in_memory: bool = False
    writes_memory: bool = False
    waits_for_job: set[int] = field(default_factory=set)
    """The requests that are not answered until a worker has begun their job."""
    queues_early: dict[int, Point] = field(default_factory=dict)
    """The requests that were found to race their own jobs, each with the step that hands the job out."""

    @property
    def may_use_memory(self) -> bool:
        """Whether it depends on memory that is not watched, or is accepted as a change and is seen to write nothing."""
        return self.needs_restart or (self.posts and not (self.writes or self.writes_memory))

    def may_be_followed(self, way: frozenset[str]) -> bool:
        """Work that did not follow the task alone, and since then only seldom, was some slow loop's that came by."""
        times, misses = self.followed[way, True], self.followed[way, False]
        return misses <= _MOST_MISSES_FOR_EACH * times or (times > 0 and self.was_followed_alone)

    def learn(self, outcome: Outcome, actor: Actor) -> None:
        """From a run in which no requests overlapped."""
        self.requests = max(self.requests, count := len(outcome.operations[actor]))
        self.posts |= any(
            each.method not in READ_METHODS and answer_of(each) == "ok" for each in outcome.operations[actor]
        )
        self.writes |= bool(outcome.access(actor).writes)
        own = [step.touch for step in outcome.in_memory if step.actor == actor]
        self.is_in_memory |= bool(own)
        self.writes_memory |= any(touch.may_write for touch in own)
        for index in range(count):
            steps = [step for step in outcome.steps_of(actor, index) if step.access.touched]
            self.successions.update(itertools.pairwise(["", *(step.meaning.shape for step in steps)]))
            self.most |= collections.Counter(step.point.label for step in steps)
            if any(step.later and (step.seen.by_worker or not step.only_reads) for step in steps):
                self.later |= collections.Counter({index: sum(step.later for step in steps)})
            self.begins_work_late |= any(step.later and not step.ends for step in steps)
            self.reads_late |= any(step.later and step.only_reads and not step.seen.by_worker for step in steps)

    def forget_steps(self) -> None:
        """Some of them have turned out to be background work."""
        self.most.clear()
        self.later.clear()
        self.begins_work_late = self.reads_late = False

    def time(self, outcomes: Iterable[Outcome], actor: Actor) -> None:
        """The shorter of two runs' silences, since the first is cold and either may have met a busy machine."""
        self.was_followed_alone = bool(self.later)
        self.gap_s = max(self.gap_s or 0, min(outcome.gap_s[actor] for outcome in outcomes))
