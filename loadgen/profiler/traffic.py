"""What the tap saw during a profile, summed by shape. Steps have one shape if they differ only in their values."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from loadgen.probe.locate import Sender
from loadgen.stores.names import Names
from loadgen.stores.postgres.sql import Sql, read_sql
from loadgen.stores.wire import WireStep

Locate = Callable[[WireStep], Sender | None]

NOUNS = {"postgres": "statement", "redis": "Redis command", "upstream": "upstream call"}
_LOCATED_OF_EACH = 20
# What drivers and pools call when a connection is opened or given back.
_HOUSEKEEPING = {"set_config", "current_setting", "pg_advisory_unlock_all"}
# Only a key for the cache. Some drivers write values into the text, and parsing each such text would take minutes.
_VALUES = re.compile(r"'(?:[^']|'')*'|(?<![\w$])\d+")


@dataclass(eq=False)
class StepShape:
    """`text` has no values. The figures are those under load, and `example` still has the user's data in it.

    `after_locking` are the shapes that wrote or locked rows before it in a transaction. What is sent in the background
    is in no figure, so a shape's `count` can be 0.
    """

    store: str
    text: str
    sql: Sql | None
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
        """From the line that sent it most often."""
        lines = Counter(sender.frame for sender in self.senders)
        return max(self.senders, key=lambda sender: lines[sender.frame], default=None)

    @property
    def locked_tables(self) -> frozenset[str]:
        return (self.sql.reads if self.sql.locks else self.sql.writes) if self.sql else frozenset()

    @property
    def is_work(self) -> bool:
        """As against what only frames it, such as BEGIN or SET."""
        if self.sql:
            if not self.sql.reads and self.sql.functions and self.sql.functions <= _HOUSEKEEPING:
                return False
            return not {"select", "insert", "update", "delete"}.isdisjoint(self.sql.verbs)
        return self.text.partition(" ")[0] not in ("MULTI", "EXEC", "PING", "CLIENT", "HELLO", "AUTH", "SELECT")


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
        """For each store, the first work that was sent on each connection."""
        self._shapes: dict[tuple[str, str], StepShape] = {}
        self._by_text: dict[tuple[str, str], StepShape] = {}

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
            if shape.locked_tables:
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
        """Take out of the load's figures what no request waits for. Add the requests that ran alone first.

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
        """For each operation, the quickest of those with the usual number of steps: a busy machine only adds time."""
        by_name: dict[str, list[LoneRequest]] = defaultdict(list)
        for request in self.alone:
            by_name[request.name].append(request)
        usual = {name: sorted(len(each.steps) for each in own)[len(own) // 2] for name, own in by_name.items()}
        return {
            name: min((each for each in own if len(each.steps) == usual[name]), key=lambda each: each.latency_s)
            for name, own in by_name.items()
        }

    def of_one_request(self, name: str, requests: dict[str, int]) -> dict[StepShape, StepCount] | None:
        """The work that one such request sends. The load's own sums tell as much, if it had no other operation."""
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
        """By a statement's text without values, which Postgres's own views may have cut short."""
        start = shown.removesuffix(" ...").rpartition(" ")[0] if len(shown) > 200 else None
        known = [shape for shape in self._shapes.values() if shape.sql]
        exact = next((shape for shape in known if shape.text == shown), None)
        same = exact or self._shapes.get(("postgres", _key(read_sql(shown.replace("?", "''")))))
        return same or next((shape for shape in known if start and shape.text.startswith(start)), None)

    def _shape(self, step: WireStep) -> StepShape:
        is_sql = step.store == "postgres"
        describe = _command if step.store == "redis" else _call
        shown, text = ("", _VALUES.sub("?", step.text)) if is_sql else describe(step, self._names)
        if (step.store, text) not in self._by_text:
            sql = read_sql(step.text) if is_sql else None
            new = StepShape(step.store, sql.shown if sql else shown, sql, step)
            self._by_text[step.store, text] = self._shapes.setdefault((step.store, _key(sql) if sql else text), new)
        return self._by_text[step.store, text]


def _key(sql: Sql) -> str:
    """Postgres's fingerprint ignores the names of result columns, which may be all that tells two queries apart."""
    words = set(re.findall(r"\b[a-z_]\w*", sql.shown.lower())) if sql.verbs == ("select",) else set()
    return " ".join([sql.shape, *sorted(words)])


def _command(step: WireStep, names: Names) -> tuple[str, str]:
    """What to show, and what to group by. A key that the source does not have is grouped by its first word."""
    key = (step.parameters[0] or "") if step.parameters and not step.text.startswith("EVAL") else "?"
    if not step.parameters or names.knows(key):
        return (text := f"{step.text} {names.key(key)}" if step.parameters else step.text), text
    named = re.match(r"[A-Za-z_.-]+:", key)
    return f"{step.text} ?", f"{step.text} {named[0] if named else ''}?"


def _call(step: WireStep, names: Names) -> tuple[str, str]:
    """As `_command`. A path that the source does not have is grouped by its plain lower-case words."""
    method, _, target = step.text.partition(" ")
    path = target.partition("?")[0]
    shown = f"{method} {names.path(path)}"
    plain = (each if re.fullmatch(r"[a-z_-]*|v[0-9]", each) else "?" for each in path.split("/"))
    return shown, shown if names.knows(path) else f"{method} {'/'.join(plain)}"
