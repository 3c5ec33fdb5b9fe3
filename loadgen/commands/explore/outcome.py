"""What one run of a schedule did."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from loadgen.commands.explore.schedules import Actor, Point
from loadgen.history.operation import Operation
from loadgen.stores.access import Access, Resources, total
from loadgen.stores.meaning import Meaning
from loadgen.stores.snapshots import Change, IdCounter
from loadgen.tap.attribution import Seen

Answer = Literal["ok", "refused", "error"]


@dataclass(eq=False)
class Step:
    """`request` counts the actor's requests from 0. A `later` step began after the answer, or came from a worker.

    `access` is empty for a step that touches no data. That of a COMMIT is what its transaction wrote or locked.
    """

    seen: Seen
    actor: Actor
    request: int
    point: Point
    access: Access
    later: bool = False
    in_transaction: bool = False
    ends: bool = False
    held: bool = False
    waited: bool = False

    @property
    def meaning(self) -> Meaning:
        return self.seen.meaning

    @property
    def only_reads(self) -> bool:
        return not (self.access.writes or self.access.locks)


class Failure(NamedTuple):
    """`name` is what failed: a request, a task or a check. Failures with equal kind and name are the same failure."""

    kind: Literal["error", "hang", "assert", "check"]
    name: str
    message: str


@dataclass(kw_only=True, eq=False)
class Outcome:
    """Times are the wall clock's. `gap_s` is the longest that each actor went without a step or an answer.

    `troubles` are tasks that raised. B was `silent` if it sent no step while A was held, and the service serves
    `one_at_a_time` if it then answered nobody else either.
    """

    operations: dict[Actor, list[Operation]] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    background: Resources = frozenset()
    failures: list[Failure] = field(default_factory=list)
    troubles: list[str] = field(default_factory=list)
    gap_s: dict[Actor, float] = field(default_factory=dict)
    started: float = 0.0
    finished: float = 0.0
    ids_moved: bool = False
    """Whether the sequences were moved to numbers that nothing else has."""
    raised: Mapping[IdCounter, int] = field(default_factory=dict)
    """The counters that were moved likewise, and by how much."""
    silent: bool = False
    one_at_a_time: bool = False
    held_too_long: bool = False
    traceback: str | None = None

    @property
    def held(self) -> Step | None:
        return next((step for step in self.steps if step.held), None)

    @property
    def overlapped(self) -> bool:
        """Whether a request was held before its answer. To hold what follows the answer only delays that work."""
        return self.held is not None and not self.held.later

    @property
    def hung(self) -> bool:
        return any(failure.kind == "hang" for failure in self.failures)

    @property
    def changed(self) -> Resources:
        return frozenset(change.resource for change in self.changes)

    @property
    def unexplained(self) -> Resources:
        """What changed though no step names it, as through a cascade, a rule or a script."""
        return self.changed - total(step.access for step in self.steps).writes - self.background

    def steps_of(self, actor: Actor, request: int | None = None) -> list[Step]:
        return [step for step in self.steps if step.actor == actor and request in (None, step.request)]

    def steps_with_effect(self, actor: Actor, request: int | None = None) -> list[Step]:
        """Less the work after the answer if all of it only reads, as when it feeds a search index."""
        steps = [step for step in self.steps_of(actor, request) if step.access.touched]
        matters = any(step.later and (step.held or not step.only_reads) for step in steps)
        return [step for step in steps if matters or not step.later]

    def access(self, actor: Actor, request: int | None = None) -> Access:
        return total(step.access for step in self.steps_of(actor, request))

    def answers(self, actor: Actor) -> list[tuple[str, str, Answer]]:
        """A run of equal reads counts once, since a task may poll."""
        answers = [(each.name, each.method, answer_of(each)) for each in self.operations.get(actor, [])]
        runs = itertools.groupby(answers)
        return [each for answer, run in runs for each in ([answer] if answer[1] == "GET" else run)]


def answer_of(operation: Operation) -> Answer:
    """By its status, whatever the task allows: a form that is accepted answers with a redirect."""
    if operation.error or (operation.status or 0) >= 500:
        return "error"
    return "refused" if operation.sent_to_login or (operation.status or 0) >= 400 else "ok"
