"""Who runs when, and the ids that name it."""

import hashlib
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from loadgen.stores.kinds import is_memory

_ID = re.compile(r"([0-9a-f]{8})-([0-9a-f]{3})([0-9a-f]{3})")
CROWD = 8


class RecordedState(NamedTuple):
    """A state of a recording: the one that request `before` met, but as if request `without` had yet to be sent.

    If it `is_cold`, the service has just been started on it.
    """

    before: int
    without: int | None = None
    is_cold: bool = False


class Actor(NamedTuple):
    """A task as one user runs it. A `twin` has that user's index, cookies and random choices, as a second tab has.

    Of a recording, `task` names an operation, and the actor sends the request with the index `request` from `start`.
    The twins of a crowd each have a `seat`, from 1. An onlooker, who only reads once all is over, has seat -1.
    """

    task: str
    user: int = 0
    twin: bool = False
    request: int | None = None
    start: RecordedState | None = None
    seat: int = 0

    @property
    def is_onlooker(self) -> bool:
        return self.seat < 0

    @property
    def is_cold(self) -> bool:
        return self.start is not None and self.start.is_cold


class ActorPair(NamedTuple):
    """`after` runs first, to reach a state in which the two do more than they do at the start."""

    a: Actor
    b: Actor
    after: Actor | None = None

    @property
    def swapped(self) -> "ActorPair":
        return ActorPair(self.b, self.a, self.after)

    @property
    def has_twin(self) -> bool:
        return self.a.twin or self.b.twin

    @property
    def is_one(self) -> bool:
        """Whether it is one actor twice, which stands for that actor and the jobs that it hands out."""
        return self.a == self.b

    @property
    def tasks(self) -> tuple[str, str]:
        return self.a.task, self.b.task

    @property
    def all_tasks(self) -> frozenset[str]:
        return frozenset(actor.task for actor in self if actor)

    def __str__(self) -> str:
        other = "its job" if self.is_one else self.b.task
        return f"{self.a.task} and {other}" + (f" after {self.after.task}" if self.after else "")


class Point(NamedTuple):
    """A step of a request: the `nth` with that label. Labels have no values and no lines, so they outlast a fix."""

    label: str
    nth: int

    @property
    def in_memory(self) -> bool:
        return is_memory(self.label.partition(" ")[0])


POLL = Point("poll", 0)
"""The first poll after a request's answer that reads what the request wrote. It is a step only when it is held."""


class Send(NamedTuple):
    """The actor sends so many more requests, or with None all, with nothing in their way."""

    actor: Actor
    requests: int | None = None


class Hold(NamedTuple):
    """The actor begins its next request, which is kept back at that step."""

    actor: Actor
    point: Point


class Overtake(NamedTuple):
    """While a step is held, the actor goes as far as it can: to its end, or until it waits for the held request.

    If it is the held actor itself, the jobs that it has handed out do so.
    """

    actor: Actor
    until: tuple[int, Point] | None = None


class LetGo(NamedTuple):
    """The held step goes on, and each actor ends the request that it is in."""


class Collide(NamedTuple):
    """The next requests of these actors are released at the same instant, and no step is held."""

    actors: tuple[Actor, ...]


class SendInARow(NamedTuple):
    """The actors send their next requests one after the other. Jobs and polls wait until the last is answered."""

    actors: tuple[Actor, ...]


Action = Send | Hold | Overtake | LetGo | Collide | SendInARow


@dataclass(frozen=True)
class Schedule:
    """A sends `request` requests first, or with None all. Then, if it has more to send:

    With a `hold`, its next request is kept back at that step while B runs. Without, B sends `others` requests, or with
    None all, before A's next one. B then finishes, and A last.

    With `together`, A's next request collides with B's next, and with `in_a_row` it comes just before that. A `crowd`
    of that many twins of A takes the place of the pair; with a hold, all but the first take B's. With `only_a` B is
    left out. Requests overlap only with a hold or together.
    """

    pair: ActorPair
    request: int | None = None
    hold: Point | None = None
    others: int | None = None
    together: bool = False
    in_a_row: bool = False
    crowd: int = 0
    only_a: bool = False
    second: tuple[int, Point] | None = None
    """A request and a step of B's, at which B stops in its turn until the held request has ended."""
    behind: bool = False
    """Whether A is itself in the crowd, and the rest are twins of B, who all begin while it is held."""
    sooner: Point | None = None
    """A is kept from sending its held step by getting no answer to this one."""

    @property
    def actors(self) -> tuple[Actor, ...]:
        if self.behind:
            return self.pair.a, *(self.pair.b._replace(twin=True, seat=seat) for seat in range(1, self.crowd))
        if self.crowd:
            return tuple(self.pair.a._replace(twin=True, seat=seat) for seat in range(1, self.crowd + 1))
        return (self.pair.a,) if self.only_a else (self.pair.a, self.pair.b)

    @property
    def actions(self) -> list[Action]:
        actors, a, b = self.actors, self.pair.a, self.pair.b
        meeting: list[Action] = [Collide(actors)] if self.together else [SendInARow(actors)] if self.in_a_row else []
        if self.crowd:
            if self.hold:
                meeting = [Hold(actors[0], self.hold), *map(Overtake, actors[1:]), LetGo()]
            meeting = meeting or [Send(each, 1) for each in actors]
            return [*(Send(each, self.request) for each in actors), *meeting, *map(Send, actors)]
        if self.only_a:
            return [Send(a, self.request)]
        if meeting:
            return [Send(a, self.request), Send(b, self.others), *meeting, Send(b), Send(a)]
        middle: list[Action] = (
            [Hold(a, self.hold), Overtake(b, self.second), LetGo()] if self.hold else [Send(b, self.others), Send(a, 1)]
        )
        return [Send(a, self.request), *middle, Send(b), Send(a)]


class RaceId(NamedTuple):
    """Hashes of the pair, of A's request and of the held step. The variant is left out, since it may be the fix."""

    pair: str
    request: str
    step: str

    @classmethod
    def of(cls, schedule: Schedule, request_names: Sequence[str]) -> "RaceId":
        *earlier, name = request_names[: (schedule.request or 0) + 1]
        step: tuple[object, ...] = (*(schedule.hold or ()), *(schedule.second or ()))
        step = (*step, schedule.crowd) if schedule.crowd else step
        step = (*step, "behind") if schedule.behind else step
        step = ("together", schedule.crowd, schedule.others) if schedule.together else step
        step = ("job", *step) if schedule.pair.is_one else step
        return cls(pair_hash(schedule.pair), short_hash((name, earlier.count(name)), 3), short_hash(step, 3))

    @classmethod
    def parse(cls, text: str) -> "RaceId | None":
        match = _ID.fullmatch(text.strip().lower())
        return cls(*match.groups()) if match else None

    def __str__(self) -> str:
        return f"{self.pair}-{self.request}{self.step}"


def pair_hash(pair: ActorPair) -> str:
    """Recorded requests count only by their operations, since the next recording may have others."""
    return short_hash([actor[:3] if actor.request is None else actor.task for actor in pair if actor], 8)


def find_pair(wanted: str, tasks: Sequence[str], users: int) -> ActorPair | None:
    return next((pair for pair in _all_pairs(tasks, users) if pair_hash(pair) == wanted), None)


def _all_pairs(tasks: Sequence[str], users: int) -> Iterator[ActorPair]:
    yield from (ActorPair(Actor(task, user), Actor(task, user)) for task in tasks for user in range(users))
    for first, second in itertools.product(tasks, repeat=2):
        others = [Actor(second, user) for user in range(1, users)] + [Actor(second, twin=True)]
        preludes = tasks if first == second else (first, second)
        afters = [None, *(Actor(task, user) for task in preludes for user in range(users))]
        for other, after in itertools.product(others, afters):
            yield (pair := ActorPair(Actor(first), other, after))
            yield pair.swapped


def short_hash(value: object, digits: int) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:digits]
