"""What one run of a schedule did."""

import collections
import heapq
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, cast

from loadgen.commands.explore.oracle.patterns import Span
from loadgen.commands.explore.schedules import Actor, Point
from loadgen.drive.messages import AnswerHead
from loadgen.history.operation import Operation
from loadgen.stores.access import Access, Resource, Resources, total
from loadgen.stores.kinds import KINDS, is_memory
from loadgen.stores.meaning import Meaning
from loadgen.stores.memory.meaning import MemoryStep
from loadgen.stores.snapshots import AwaitedLock, Change, IdCounter, Row
from loadgen.stores.wire import WireStep
from loadgen.tap.attribution import Seen

Answer = Literal["ok", "refused", "error"]
Pauses = Mapping[tuple[Actor, int, Point], float]
"""How long each step, by its actor, request and point, is to take at least."""
# Every id that was moved or raised is in this range. It is far from any count, price or year that a test has.
_MOVED_IDS = range(600_000_000, 1_000_000_000)
_ENDS_OF_A_LOOP = 10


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
    awaited: AwaitedLock | None = None
    queues_a_job: bool = False
    """Whether it writes to what a worker waits on or polls."""

    @property
    def meaning(self) -> Meaning:
        return self.seen.meaning

    @property
    def in_memory(self) -> bool:
        return is_memory(self.seen.wire.store)

    @property
    def touch(self) -> MemoryStep:
        """The meaning of a step in memory."""
        return cast(MemoryStep, self.seen.meaning)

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
    polls: list[WireStep] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    in_memory: list[Step] = field(default_factory=list)
    """The steps in the service's memory. Among `steps` there is only a held one, and that touches nothing there."""
    variables: list[Change] = field(default_factory=list)
    """What has changed in the service's memory."""
    background: Resources = frozenset()
    failures: list[Failure] = field(default_factory=list)
    troubles: list[str] = field(default_factory=list)
    gap_s: dict[Actor, float] = field(default_factory=dict)
    started: float = 0.0
    finished: float = 0.0
    heads: dict[tuple[Actor, int], AnswerHead] = field(default_factory=dict)
    settings: dict[Actor, dict[str, object]] = field(default_factory=dict)
    """The last values with which each actor sent each shape of step that touches no data, such as a SET."""
    collided: bool = False
    was_cold: bool = False
    """Whether it was this task's first run in new processes."""
    died: bool = False
    raised: Mapping[IdCounter, int] = field(default_factory=dict)
    """The counters that hand out ids and were raised, and by how much."""
    silent: bool = False
    stood_still: bool = False
    """Whether B got neither to its answer nor to a further step while A was held."""
    one_at_a_time: bool = False
    held_too_long: bool = False
    never_rested: bool = False
    """Whether the work that a request set off was still going on when the wait for it ended."""
    traceback: str | None = None
    logged_by: str = ""
    """The worker or further service in whose log the traceback is. It is empty for the service."""

    @property
    def held(self) -> Step | None:
        return next((step for step in self.steps if step.held), None)

    @property
    def all_steps(self) -> list[Step]:
        return list(heapq.merge(self.steps, self.in_memory, key=lambda step: step.seen.wire.started))

    @property
    def taken_up(self) -> set[Step]:
        """The writes of a page that a redirect led to, where they only take up what the request left for that page.

        A flash message is kept and cleared so. Another request may rightly come between the two.
        """
        found = set()
        for request, at in ((each, head.redirected_at) for each, head in self.heads.items() if head.redirected_at):
            own = [step for step in self.all_steps if (step.actor, step.request) == request and step.access.writes]
            left = total(step.access for step in own if step.seen.wire.arrived < at).writes
            found |= {step for step in own if step.seen.wire.arrived >= at and step.access.writes <= left}
        return found

    @property
    def meanwhile(self) -> list[Step]:
        """The steps that began while one was held."""
        held = self.held
        before = self.steps[: self.steps.index(held)] if held else []
        return [step for step in before if held and step.seen.wire.started >= held.seen.wire.arrived]

    @property
    def queuing(self) -> Step | None:
        """The step with which the held request handed out a job. If none wrote to a known queue, it is a guess."""
        held = self.held
        before = self.steps[: self.steps.index(held)] if held else []
        own = [step for step in before if held and step.request == held.request and not step.later]

        def likelihood(step: Step) -> tuple[bool, ...]:
            is_visible = step.ends or not step.in_transaction or step.meaning.is_queued
            return step.queues_a_job, is_visible, bool(step.meaning.effects), bool(step.access.writes)

        return max(own, key=likelihood, default=None)

    @property
    def span(self) -> Span:
        return Span(self.started, self.finished)

    @property
    def verdicts(self) -> dict[Actor, list[tuple[str, str, Answer]]]:
        return {actor: self.answers(actor) for actor in self.operations}

    @property
    def outline(self) -> object:
        """What is the same in two runs whose tasks fare alike, whatever their ids and tokens."""
        own = (step for step in self.steps if step.access.touched and not step.later)
        found_nothing = {(step.actor, step.point.label) for step in own if step.seen.wire.rows == 0}
        return self.verdicts, found_nothing, len(self.failures)

    @property
    def pauses(self) -> Pauses:
        """How long each step of a request took, from the end of the one before. Most of a long loop is left out."""
        pauses, ends = {}, dict[tuple[Actor, int], float]()
        for step in (step for step in self.steps if not step.later):
            wire, request = step.seen.wire, (step.actor, step.request)
            end = wire.finished or wire.started
            pauses[*request, step.point], ends[request] = end - ends.get(request, wire.arrived), end
        kept = {(step.actor, step.request, step.point) for step in without_long_loops(self.steps)}
        return {place: seconds for place, seconds in pauses.items() if place in kept}

    def without_raised(self, change: Change) -> Change | None:
        """Gives what is left of a change without the counters that hand out ids, whose gaps mean nothing."""
        own = {
            each.field for each in self.raised if (*each[:2], (each.key,)) == (change.store, change.table, change.key)
        }
        if not own:
            return change

        def rest(row: Row | None) -> Row | None:
            fields = {name: value for name, value in row["value"].items() if name not in own} if row else {}
            return {**row, "value": fields} if row and fields else None

        if None in own or rest(change.before) == rest(change.after):
            return None
        return replace(change, before=rest(change.before), after=rest(change.after))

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
    def signals(self) -> Resources:
        """The lists on which a request itself waited. What is pushed there wakes it, as a lock does, and is no job."""
        waits = (step for step in self.steps if step.meaning.waits_for_work and step.seen.wire.finished)
        return total(step.access for step in waits if not step.later).reads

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


def is_moved_id(word: str) -> bool:
    return len(word) == 9 and word.isdecimal() and int(word) in _MOVED_IDS


def answer_of(operation: Operation) -> Answer:
    """A 2xx is ok unless its task says otherwise. So is a redirect, since a form that is accepted answers with one."""
    if operation.error or ((operation.status or 0) >= 500 and not operation.allowed):
        return "error"
    is_turned_down = operation.outcome == "failed" and (operation.status or 0) // 100 in (2, 3)
    return "refused" if is_turned_down or operation.sent_to_login or (operation.status or 0) >= 400 else "ok"


def committed(steps: Iterable[Step]) -> list[Step]:
    """Gives the steps that did what they asked for and were not rolled back, in the order that this became so."""
    kept: list[Step] = []
    pending: dict[tuple[str, int], list[Step]] = collections.defaultdict(list)
    sent: set[object] = set()
    for step in steps:
        connection = step.seen.wire.store, step.seen.wire.connection
        if step.meaning.counts_once and step.meaning.took_effect:
            call = step.seen.wire.text, *step.seen.wire.parameters
            kept += [] if call in sent else [step]
            sent.add(call)
        elif step.ends:
            inside = pending.pop(connection, [])
            kept += inside if step.meaning.took_effect else []
        elif step.meaning.took_effect:
            (pending[connection] if step.in_transaction else kept).append(step)
    return [*kept, *itertools.chain(*pending.values())]


def without_long_loops(steps: Sequence[Step]) -> list[Step]:
    """Keeps only the first and the last rounds of a long loop, for whoever compares each step with each other."""
    alike: dict[object, list[Step]] = collections.defaultdict(list)
    for step in steps:
        alike[step.actor, step.request, step.meaning.shape].append(step)
    middle = {step for own in alike.values() for step in own[_ENDS_OF_A_LOOP:-_ENDS_OF_A_LOOP] if not step.held}
    return [step for step in steps if step not in middle]


def written(steps: Iterable[Step]) -> Resources:
    return total(step.access for step in committed(steps)).writes


def filled(outcome: Outcome) -> Resources:
    """Gives the keys that a request missed, and then set after reading their source. They are a cache.

    The source is another store, or any other key if the request writes nothing but what it missed.
    """
    found: set[Resource] = set()
    missed: dict[tuple[Actor, int], set[Resource]] = collections.defaultdict(set)
    fetched: dict[tuple[Actor, int], set[Resource]] = collections.defaultdict(set)
    for step in outcome.steps:
        wire, request = step.seen.wire, (step.actor, step.request)
        is_source = not KINDS[wire.store].is_cache or (
            step.only_reads and wire.rows and missed[request] and outcome.access(*request).writes <= missed[request]
        )
        if is_source and step.access.reads:
            fetched[request] |= missed[request]
        elif step.meaning.can_fill:
            found |= fetched[request] & step.access.writes
        elif not step.access.writes and not wire.rows:
            missed[request] |= step.access.reads
    return frozenset(found)
