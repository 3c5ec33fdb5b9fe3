"""Sums what the tap saw during a profile by shape. Steps have one shape if they differ only in their values."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from loadgen.probe.locate import Sender
from loadgen.stores.base import Store
from loadgen.stores.kinds import KINDS, meaning
from loadgen.stores.meaning import Meaning
from loadgen.stores.names import Names
from loadgen.stores.wire import WireStep

Locate = Callable[[WireStep], Sender | None]

_LOCATED_OF_EACH = 20


@dataclass(eq=False)
class StepShape:
    """`text` has no values. The figures are those under load, and `example` still has the user's data in it.

    `after_locking` are the shapes that wrote or locked rows before it in a transaction. What is sent in the background
    is in no figure, so a shape's `count` can be 0.
    """

    store: str
    text: str
    meaning: Meaning
    example: WireStep
    count: float = 0
    rows: float = 0
    seconds: float = 0.0
    quickest_s: float = math.inf
    in_background: bool = False
    senders: list[Sender] = field(default_factory=list)
    after_locking: set["StepShape"] = field(default_factory=set)

    @property
    def sender(self) -> Sender | None:
        """Gives a sender from the line that sent it most often."""
        lines = Counter(sender.frame for sender in self.senders)
        return max(self.senders, key=lambda sender: lines[sender.frame], default=None)

    @property
    def kind(self) -> type[Store]:
        return KINDS[self.store]

    @property
    def is_work(self) -> bool:
        return self.meaning.is_work


class LoneStep(NamedTuple):
    shape: StepShape
    wire: WireStep
    sender: Sender | None

    @property
    def finished(self) -> float:
        return self.wire.finished or self.wire.started


class LoneRequest(NamedTuple):
    """A request that was sent with no other in flight, so that the steps are its own."""

    name: str
    latency_s: float
    steps: list[LoneStep]


class StepCount(NamedTuple):
    steps: int
    rows: int


class Traffic:
    def __init__(self, names: Names | None = None) -> None:
        self._names = names or Names()
        self.alone: list[LoneRequest] = []
        self.openers: dict[str, Counter[StepShape]] = defaultdict(Counter)
        """For each store, this counts the first work that was sent on each connection."""
        self._shapes: dict[tuple[str, str], StepShape] = {}

    @property
    def shapes(self) -> list[StepShape]:
        return list(self._shapes.values())

    def add_load(
        self, steps: Sequence[WireStep], locate: Locate, ended: float, weight: float = 1.0, workers: Container[int] = ()
    ) -> None:
        """A step with no answer lasts until `ended`. Each stands for `weight` steps, where not all were kept.

        `workers` are the connections of the scenario's workers.
        """
        locking: dict[int, set[StepShape]] = defaultdict(set)
        opened: set[int] = set()
        by_shape: dict[StepShape, list[WireStep]] = defaultdict(list)
        for step in steps:
            by_shape[shape := self._shape(step)].append(step)
            if step.connection in workers:
                shape.in_background = True
            else:
                shape.count += weight
                shape.rows += weight * (step.rows or 0)
                shape.seconds += weight * ((step.finished or ended) - step.started)
            if step.finished and not step.error:
                shape.quickest_s = min(shape.quickest_s, step.finished - step.started)
            if not step.in_transaction:
                locking.pop(step.connection, None)
            shape.after_locking |= locking[step.connection]
            if shape.meaning.table_use.locked:
                locking[step.connection].add(shape)
            if step.connection not in opened and shape.is_work:
                opened.add(step.connection)
                self.openers[step.store][shape] += 1
        for shape, own in by_shape.items():
            shape.example = sorted(own, key=lambda step: (step.finished or ended) - step.started)[len(own) // 2]
            shape.senders += filter(None, map(locate, own[:: math.ceil(len(own) / _LOCATED_OF_EACH)]))

    def add_alone(self, name: str, latency_s: float, steps: Iterable[tuple[WireStep, Sender | None]]) -> None:
        lone = [LoneStep(self._shape(step), step, sender) for step, sender in steps]
        self.alone.append(LoneRequest(name, latency_s, lone))

    def discount(self, idle: Iterable[WireStep], weight: float, later: Iterable[WireStep] = ()) -> None:
        """Takes out of the load's figures what no request waits for. Add the requests that ran alone first.

        An `idle` step, sent with no request to serve, stands for `weight` under load. `later` ones followed an answer.
        """
        own = {step.shape for request in self.alone for step in request.steps}
        idling = Counter(map(self._shape, idle))
        for shape in {*idling, *map(self._shape, later)} - own:
            # With no stacks, a request's step that looks like a poller's is not among its own. Only the rates tell.
            by_rate = shape.count and shape in idling and not (self.alone and shape.senders)
            left = max(0.0, 1 - idling[shape] * weight / shape.count) if by_rate else 0.0
            shape.count, shape.rows, shape.seconds = shape.count * left, shape.rows * left, shape.seconds * left
            shape.in_background = True

    def typical(self) -> dict[str, LoneRequest]:
        """Picks each operation's quickest request with the usual number of steps. A busy machine only adds time."""
        by_name: dict[str, list[LoneRequest]] = defaultdict(list)
        for request in self.alone:
            by_name[request.name].append(request)
        usual = {name: sorted(len(each.steps) for each in own)[len(own) // 2] for name, own in by_name.items()}
        return {
            name: min((each for each in own if len(each.steps) == usual[name]), key=lambda each: each.latency_s)
            for name, own in by_name.items()
        }

    def of_one_request(self, name: str, requests: dict[str, int]) -> dict[StepShape, StepCount] | None:
        """Counts the work that one such request sends. The load's sums serve, if it had no other operation."""
        counts: dict[StepShape, StepCount] = {}
        if request := self.typical().get(name):
            for shape, wire, _ in request.steps:
                steps, rows = counts.get(shape, (0, 0))
                counts[shape] = StepCount(steps + 1, rows + (wire.rows or 0))
        elif list(requests) == [name]:
            for shape in self.shapes:
                if steps := round(shape.count / requests[name]):
                    counts[shape] = StepCount(steps, round(shape.rows / requests[name]))
        else:
            return None
        return {shape: count for shape, count in counts.items() if shape.is_work}

    def find(self, shown: str) -> StepShape | None:
        """Finds a shape by a statement's text without values, which a database's own views may have cut short."""
        start = shown.removesuffix(" ...").rpartition(" ")[0] if len(shown) > 200 else None
        known = [shape for shape in self._shapes.values() if shape.kind.speaks_sql]
        if exact := next((shape for shape in known if shape.text == shown), None):
            return exact
        for store in dict.fromkeys(shape.store for shape in known):
            with_values = WireStep(store=store, text=shown.replace("?", "''"))
            if same := self._shapes.get((store, meaning(with_values).group(self._names).key)):
                return same
        return next((shape for shape in known if start and shape.text.startswith(start)), None)

    def _shape(self, step: WireStep) -> StepShape:
        meant = meaning(step)
        key, text = meant.group(self._names)
        if (step.store, key) not in self._shapes:
            self._shapes[step.store, key] = StepShape(step.store, text, meant, step)
        return self._shapes[step.store, key]
