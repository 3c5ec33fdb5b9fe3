"""Works out which request each step belongs to, where requests were sent one at a time."""

import collections
import functools
import time
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from loadgen.history.operation import Operation
from loadgen.probe.locate import Sender
from loadgen.stores import tokens
from loadgen.stores.kinds import meaning
from loadgen.stores.meaning import Meaning
from loadgen.stores.wire import WireStep

# The statements of one loop come closer together than two rounds of a poller.
POLLS_APART_S = 0.2


@dataclass(frozen=True, eq=False)
class Seen:
    """Holds a step, and the code that sent it if that is known. It is `by_worker` if a scenario's worker sent it."""

    wire: WireStep
    sender: Sender | None = None
    by_worker: bool = False
    worker: str = ""
    """That worker's name, where it was looked up."""
    process: str = ""
    """The name of the service or the worker that sent it, where a trace has several."""

    @functools.cached_property
    def meaning(self) -> Meaning:
        return meaning(self.wire)


@dataclass(kw_only=True)
class SeenRequest:
    """`sent` is on the steps' clock. `later` began after the answer, or came from a worker or a polling thread.

    `warm_up_only` is what the same request did in the warm-up and not here, such as filling a cache. A `cold` request
    is the warm-up's own, because the run after it was refused or never came.
    """

    task: str
    operation: Operation
    sent: float
    steps: list[Seen] = field(default_factory=list)
    later: list[Seen] = field(default_factory=list)
    warm_up_only: list[Seen] = field(default_factory=list)
    cold: bool = False


def transactions(steps: Iterable[Seen]) -> list[list[Seen]]:
    """Groups the steps by transaction, in the order that they began. A step outside any is a group by itself."""
    groups: list[list[Seen]] = []
    open_on: dict[tuple[str, int], list[Seen]] = {}
    for step in steps:
        wire, connection = step.wire, (step.wire.store, step.wire.connection)
        if step.meaning.begins or connection not in open_on:
            groups.append(group := [])
        else:
            group = open_on.pop(connection)
        group.append(step)
        # A pipelined BEGIN has no answer yet when the next step is sent, so the text decides as well.
        inside = len(group) > 1 or wire.in_transaction or step.meaning.begins
        ends_the_one_before = step.meaning.begins and wire.in_transaction
        if inside and (ends_the_one_before or not step.meaning.ends):
            open_on[connection] = group
        else:
            open_on.pop(connection, None)
    return groups


class IdleWork:
    """Holds what the service did in `seconds` with no request to serve."""

    def __init__(self, steps: Sequence[Seen], seconds: float) -> None:
        self.steps, self._seconds = steps, seconds
        self._counts = collections.Counter(map(likeness, steps))

    def __contains__(self, step: Seen) -> bool:
        return bool(self._counts) and likeness(step) in self._counts

    def explains(self, seen: Seen) -> bool:
        """With no stack, only its values can tell a request's statement from the same one of a background thread's."""
        if seen not in self or seen.sender or seen.by_worker:
            return seen in self
        usual = {_values(step.wire) for step in self.steps if step.meaning.shape == seen.meaning.shape}
        return len(usual) > 1 or _values(seen.wire) in usual

    def and_polls_in(self, steps: Sequence[Seen]) -> "IdleWork":
        """Adds the polls among steps that followed requests. Only what keeps coming and changes nothing is a poll."""
        times = collections.defaultdict(list)
        for step in steps:
            if step not in self and not step.meaning.may_write:
                times[likeness(step)].append(step.wire.started)
        polls = {kind for kind, seen in times.items() if seen[-1] - seen[0] >= POLLS_APART_S}
        return IdleWork([*self.steps, *(step for step in steps if likeness(step) in polls)], self._seconds)

    @functools.cached_property
    def period_s(self) -> float:
        """This is at least the time between two rounds of the slowest poller, or 0 with none. A ping is no poll."""
        polls = [step for step in self.steps if step.meaning.touches_data and not step.meaning.waits_for_work]
        return self._seconds / max(1, min(self._counts[likeness(step)] for step in polls) - 1) if polls else 0.0

    def split(self, steps: Sequence[Seen], seconds: float) -> tuple[list[Seen], list[Seen]]:
        """Splits the steps of `seconds` into those that requests sent, and those that they set off elsewhere.

        Whole transactions are judged, so a request keeps its BEGIN, and a poll that found a job stays with the job.
        """
        counts = collections.Counter(map(likeness, steps))

        def is_idle(step: Seen) -> bool:
            # With no stack to tell them apart, more of a statement than idling could explain are the request's.
            usual = self._counts[kind := likeness(step)]
            return usual > 0 and (step.sender is not None or counts[kind] <= usual * (1 + seconds / self._seconds))

        own: set[Seen] = set()
        elsewhere: set[Seen] = set()
        for group in transactions(steps):
            significant = [step for step in group if not step.meaning.is_control] or group
            if not all(map(is_idle, significant)):
                polled = any(step.by_worker or (step.sender and is_idle(step)) for step in significant)
                (elsewhere if polled else own).update(group)
        return [step for step in steps if step in own], [step for step in steps if step in elsewhere]


def attribute(
    task: str, operations: Sequence[Operation], epoch: float, steps: Sequence[Seen], idle: IdleWork
) -> list[SeenRequest]:
    """Each request gets the steps from when it was sent until the next was. `epoch` is the operations' zero."""
    requests = [SeenRequest(task=task, operation=operation, sent=epoch + operation.sent) for operation in operations]
    for request, until in zip(requests, [*(each.sent for each in requests[1:]), float("inf")], strict=False):
        answered = epoch + request.operation.finished
        window = [step for step in steps if request.sent <= step.wire.started < until]
        own, elsewhere = idle.split(window, window[-1].wire.started - request.sent if window else 0.0)
        request.steps = [step for step in own if step.wire.started <= answered]
        later = elsewhere + [step for step in own if step.wire.started > answered]
        request.later = sorted(
            (step for step in later if not step.meaning.waits_for_work), key=lambda step: step.wire.started
        )
    return requests


def choose(warm_up: list[SeenRequest], warm: list[SeenRequest]) -> list[SeenRequest]:
    """Chooses the second of a task's two runs, unless the first used up what it needed."""
    if warm_up and (not warm or _refusals(warm) > _refusals(warm_up)):
        for request in warm_up:
            request.cold = True
        return warm_up
    unmatched = list(warm_up)
    for request in warm:
        if first := next((each for each in unmatched if each.operation.name == request.operation.name), None):
            unmatched.remove(first)
            shapes = {step.meaning.shape for step in request.steps + request.later}
            request.warm_up_only = [
                step for step in first.steps if step.meaning.shape not in shapes and step.meaning.touches_data
            ]
    return warm


def likeness(step: Seen) -> Hashable:
    return step.wire.store, step.meaning.shape, step.sender.stack if step.sender else step.by_worker


def _values(wire: WireStep) -> tuple[str, ...]:
    """Gives the words of a step's text and parameters, without its times and tokens."""
    found = (word for text in (wire.text, *wire.parameters) for word in tokens.split(text or ""))
    return tuple(word for word in found if not tokens.looks_random(word) and tokens.as_time(word, time.time()) is None)


def _refusals(requests: Iterable[SeenRequest]) -> int:
    return sum(request.operation.is_refusal for request in requests)
