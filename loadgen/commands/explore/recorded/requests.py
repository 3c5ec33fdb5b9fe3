"""A recording's requests with their steps, and which few of them are worth putting together."""

import bisect
import collections
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import parse_qsl

from loadgen.commands.explore.conflicts import Catalogues
from loadgen.commands.explore.outcome import Answer, Outcome, Step
from loadgen.commands.explore.schedules import Actor, ActorPair, RecordedState
from loadgen.commands.explore.search.occasional import has_effect
from loadgen.recording.exchange import Exchange, header
from loadgen.recording.links import nouns
from loadgen.recording.naming.calls import document
from loadgen.stores.access import Access, common, total
from loadgen.tap.attribution import Seen, likeness

# How many requests of the other case are looked at, before and after each request.
_NEIGHBOURS = 3
_MOST_COMPARED = 60
_FARTHEST_UNDONE = 50


@dataclass(eq=False)
class RecordedRequest:
    """`steps` are those that touched data, each statement with its values once.

    One that the client did not send says how it was `made` from one that it did, and has that one's answer and steps.
    """

    index: int
    name: str
    exchange: Exchange
    answer: Answer
    steps: list[Step] = field(default_factory=list)
    made: str = ""
    does_more_at_first: bool = False
    """Whether it made a table, or wrote something that it writes only once in the service's life."""

    @functools.cached_property
    def access(self) -> Access:
        return total(step.access for step in self.steps)

    @functools.cached_property
    def ids(self) -> frozenset[tuple[str, str]]:
        """The values in its path and in fields such as `order_id`, each with the kind of thing that it names."""
        exchange = self.exchange
        body = document(exchange.body, header(exchange.headers, "content-type"))
        fields = dict(parse_qsl(exchange.target.partition("?")[2])) | (body if isinstance(body, dict) else {})
        named = {kind_of_field(name): str(value) for name, value in fields.items() if isinstance(value, str | int)}
        return frozenset((kind, id) for kind, id in (named | dict(self.path_parts)).items() if kind)

    @property
    def path_parts(self) -> list[tuple[str, str]]:
        """Each part of its path, with the kind of thing that it names. A fixed part names none."""
        parts, fixed, kind = [], self.name.split(" ")[1].split("/"), ""
        for before, part in itertools.pairwise(["", *self.exchange.path.split("/")]):
            # The second value of /repos/ada/engine is of another kind than the first.
            named = f"{kind} part" if kind else nouns.of_path([before]) or "thing"
            kind = "" if part in fixed else named
            parts.append((kind, part))
        return parts

    @property
    def is_read(self) -> bool:
        return self.exchange.method in ("GET", "HEAD", "OPTIONS")

    @property
    def sender(self) -> tuple[str, str]:
        return header(self.exchange.headers, "authorization"), header(self.exchange.headers, "cookie")

    def actor(self, start: RecordedState | None = None) -> Actor:
        """By default in the state that it met."""
        return Actor(self.name, self.index, request=self.index, start=start or RecordedState(self.index))

    def keep_steps(self, steps: list[Step]) -> None:
        self.steps, self.access = steps, total(step.access for step in steps)

    def repeats(self, other: "RecordedRequest") -> bool:
        ours, theirs = self.exchange, other.exchange
        return (ours.target, ours.body, self.sender) == (theirs.target, theirs.body, other.sender)


@dataclass(eq=False)
class Case:
    """The requests of one operation that took the same way through its code: the same status and kinds of step.

    `late` is what one of them was seen to set off after its answer, which a recording cannot tell the owner of.
    """

    name: str
    requests: list[RecordedRequest]
    late: Access = field(default_factory=Access)

    @property
    def answer(self) -> Answer:
        return self.requests[0].answer

    @property
    def access(self) -> Access:
        return self.requests[0].access | self.late

    @property
    def writes(self) -> bool:
        return bool(self.access.writes or self.access.locks)


@dataclass
class Recording:
    """It holds the client's credentials. `raced` has the pair in which each race was found, by the race's id."""

    variant: str
    requests: list[RecordedRequest]
    raced: dict[str, ActorPair] = field(default_factory=dict)

    def before(self, start: RecordedState) -> list[RecordedRequest]:
        """The requests that led to that state."""
        return [each for each in self.requests[: start.before] if each.index != start.without]


def cases_of(requests: Iterable[RecordedRequest], is_stray: Callable[[Seen], bool] = lambda _: False) -> list[Case]:
    """Those that the service failed, or that cannot be sent again, are in none. A stray step makes no new case."""
    groups: dict[object, list[RecordedRequest]] = collections.defaultdict(list)
    for each in requests:
        if each.answer != "error" and not each.exchange.skip_reason:
            own = (step for step in each.steps if not is_stray(step.seen))
            kinds = frozenset((step.point.label, step.access, has_effect(step)) for step in own)
            groups[each.name, each.exchange.status, each.answer, kinds].append(each)
    return [Case(own[0].name, own) for own in groups.values()]


def leave_out_late_work_of_others(cases: Iterable[Case], alone: Mapping[Actor, Sequence[Outcome]]) -> None:
    """What follows one answer falls into the next request of the recording, which does not send it when alone."""
    late = {likeness(step.seen) for runs in alone.values() for run in runs for step in run.steps if step.later}
    for case in cases:
        if runs := alone.get(case.requests[0].actor()):
            theirs = late - {likeness(step.seen) for run in runs for step in run.steps}
            for request in case.requests:
                request.keep_steps([step for step in request.steps if likeness(step.seen) not in theirs])


def is_seen_to_write(runs: Sequence[Outcome]) -> bool:
    """Takes one request's runs alone. A write that followed the answer only once may have been a loop's."""
    writes = [[step for step in run.steps if step.access.writes or step.access.locks] for run in runs]
    return any(not step.later for step in writes[-1]) or sum(map(bool, writes)) > 1


def kind_of_field(name: str) -> str:
    """Gives "order" for `order_id` or `orderId`, and "" for a field that names no other thing."""
    return nouns.of_field((name,), [])[0] if nouns.is_id(name) else ""


def effects(steps: Iterable[Step]) -> frozenset[str]:
    return frozenset(step.point.label for step in steps if has_effect(step))


def conflicting(cases: Sequence[Case]) -> dict[tuple[str, str], list[tuple[Case, Case]]]:
    """By the two operations' names, sorted. First come the cases that were accepted and write.

    Then one with a refusal takes its turn early: it shows a rule, which is what a race gets past.
    """
    found: dict[tuple[str, str], list[tuple[Case, Case]]] = collections.defaultdict(list)
    accesses = {case: case.access for case in cases}
    ordered = sorted(cases, key=lambda case: (case.answer != "ok", not case.writes))
    for one, other in itertools.combinations_with_replacement(ordered, 2):
        if accesses[one].conflicts(accesses[other]):
            found[min(one.name, other.name), max(one.name, other.name)].append((one, other))
    for own in found.values():
        if refusal := next((two for two in own if two[0].answer != two[1].answer), None):
            own.remove(refusal)
            own.insert(1, refusal)
    return found


def meetings(one: Case, other: Case, catalogue: Catalogues) -> Iterator[tuple[RecordedRequest, RecordedRequest]]:
    """A request of each that may touch the same data, the earlier first.

    Those that name the same ids lead, and then those that were sent closest together.
    """
    near = {*_neighbours(one.requests, other.requests)}
    named = collections.defaultdict(list)
    for request in other.requests:
        for id in request.ids:
            named[id].append(request)
    for request in one.requests:
        for id in request.ids:
            near.update(_neighbours([request], named[id]))
    if one is other:
        near = {(first, second) for first, second in near if not first.repeats(second)}
    ranked = sorted(near, key=lambda two: (not two[0].ids & two[1].ids, two[1].index - two[0].index, two[0].index))
    meet_late = one.late.conflicts(other.access) or other.late.conflicts(one.access)
    for first, second in ranked[:_MOST_COMPARED]:
        if meet_late or any(catalogue.can_meet(*two) for two in itertools.product(first.steps, second.steps)):
            yield first, second


def are_kept_apart(one: Case, other: Case) -> bool:
    """Whether the two change things of one kind, such as orders, and were never sent for the same one."""
    if not (one.answer == other.answer == "ok" and one.writes and other.writes):
        return False
    kinds = dict(one.requests[0].ids).keys() & dict(other.requests[0].ids).keys()
    ours, theirs = (
        {frozenset(id for id in request.ids if id[0] in kinds) for request in case.requests} for case in (one, other)
    )
    return bool(kinds) and ours.isdisjoint(theirs)


def starts(
    first: RecordedRequest, second: RecordedRequest, requests: Sequence[RecordedRequest]
) -> Iterator[RecordedState]:
    """The states in which both may be valid, the likeliest first.

    The first can be taken back out of the second's state only if nothing that was written since rests on it.
    """
    yield RecordedState(first.index)
    if first.access.writes and 1 < second.index - first.index <= _FARTHEST_UNDONE:
        between = (each.access for each in requests[first.index + 1 : second.index])
        if not any(each.writes and common(first.access.writes, each.touched) for each in between):
            yield RecordedState(second.index, without=first.index)
    yield RecordedState(second.index)


def _neighbours(
    these: Iterable[RecordedRequest], those: Sequence[RecordedRequest]
) -> Iterator[tuple[RecordedRequest, RecordedRequest]]:
    for request in these:
        at = bisect.bisect(those, request.index, key=lambda each: each.index)
        for other in those[max(0, at - _NEIGHBOURS) : at + _NEIGHBOURS]:
            if other is not request:
                yield (request, other) if request.index < other.index else (other, request)
