"""All that a user could see of one run, as a list of facts: stored state, effects and answers."""

import collections
import contextlib
import fnmatch
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal

import msgspec

from loadgen.commands.explore.oracle.learning import learn
from loadgen.commands.explore.oracle.patterns import WORDS, Fitting, Hole, MovingTime, Pattern, Span, Unordered
from loadgen.commands.explore.outcome import Outcome, committed
from loadgen.commands.explore.schedules import Actor
from loadgen.drive.messages import AnswerHead
from loadgen.stores.access import Resource, Resources
from loadgen.stores.snapshots import Change, Members
from loadgen.stores.tokens import http_date_as_iso, json_in_base64, pattern, signed_payload

KEY = ""
"""The cell that holds a row's primary key, a cache's key or a path. No column can have this name."""
ANSWERS = "answers"
CHECKSUM = "checksum"
"""The cell that stands for a body which is too long to be compared part by part."""
# Where a long body was cut off depends on the length of each token in it, so only its start is compared.
_WORDS_OF_A_CUT_BODY = 2000
# These carry the message, say only that a cache had it, or repeat a part of it that is compared by itself.
OF_HTTP = frozenset(
    {"age", "connection", "content-length", "date", "keep-alive", "location", "set-cookie", "transfer-encoding"}
)
_decode = msgspec.json.Decoder(float_hook=Decimal).decode

Request = tuple[Actor, int]
Group = tuple[str, *tuple[object, ...]]
"""It begins with the name of the store."""
Verb = Literal["added", "changed", "removed", "sent", "answered"]


@dataclass(eq=False)
class Fact:
    """Of a changed row, `cells` has the key and what changed. Only facts of an equal `group` are compared."""

    resource: Resource
    verb: Verb
    group: Group
    cells: dict[str, Any]
    change: Change | None = None
    request: Request | None = None
    is_a_message: bool = False
    """Whether it was sent to tell the world outside something, and not only to ask."""

    @property
    def may_be_half_an_update(self) -> bool:
        """In a table with no key, an update shows as one row that is removed and another that is added."""
        return bool(self.verb == "removed" and self.change and not self.change.key)


@dataclass
class Observer:
    """Reads a run's facts, without what the user `ignored` and what the service also does when it is idle."""

    ignored: Sequence[str] = ()
    idle_cells: dict[tuple[str, str, str], set[str]] = field(default_factory=dict)
    """For each row or key that changed with no request, the cells that did."""
    hidden: set[Resource] = field(default_factory=set)
    """Those with an idle cell that is not a time, so that a request's change to it would go unseen."""
    _idle_rows: dict[Resource, list[tuple[Any, Span]]] = field(default_factory=dict)
    _idle_patterns: dict[Resource, Pattern] = field(default_factory=dict)
    _idle: set[Resource] = field(default_factory=set)

    @property
    def background(self) -> Resources:
        return frozenset(self._idle)

    def learn_idle(self, changes: Iterable[Change], span: Span) -> None:
        """These came about with no request. New rows that look like them are the background's, and so are the cells."""
        for fact in filter(None, map(self._of_change, changes)):
            assert fact.change is not None
            self._idle.add(fact.resource)
            if fact.verb == "added":
                self._idle_rows.setdefault(fact.resource, []).append((fact.cells, span))
                self._idle_patterns[fact.resource] = learn(self._idle_rows[fact.resource])
            if fact.verb != "added" or fact.change.form != "row":
                self.idle_cells.setdefault(_identity(fact.change), set()).update(fact.cells.keys() - {KEY})
                moved = (value for name, value in fact.cells.items() if name != KEY)
                if not all(MovingTime(0, span.finished - span.started + 2).fits(each, Fitting(span)) for each in moved):
                    self.hidden.add(fact.resource)

    def facts(self, outcome: Outcome) -> list[Fact]:
        changes = [*filter(None, map(outcome.without_raised, outcome.changes)), *outcome.variables]
        state = (self._without_idling(fact, outcome.span) for fact in map(self._of_change, changes) if fact)
        return [*filter(None, state), *self._effects(outcome), *_answers(outcome)]

    def is_ignored(self, *names: str) -> bool:
        return any(fnmatch.fnmatchcase(name, each) for name in names for each in self.ignored)

    def _of_change(self, change: Change) -> Fact | None:
        before, after = change.before, change.after
        # A table outside the usual schema is known by its whole name, and can be ignored by its own name too.
        names = {change.table, change.table.rpartition(".")[2]} if change.form == "row" else {str(change.key[0])}
        names |= {change.table, change.table.partition("[")[0]} if change.form == "variable" else set()
        cells = {
            column: plain(value)
            for column, value in (after or (before if change.form == "row" else None) or {}).items()
            if not (before and after and before.get(column) == value)
            and not self.is_ignored(*(f"{name}.{column}" for name in names))
        }
        if self.is_ignored(*names) or (before and after and not cells):
            return None
        if before and after and change.form == "key" and "value" in cells and before["type"] == after["type"]:
            cells["value"] = _with_losses(before["value"], after["value"]) or cells["value"]
        verb: Verb = "changed" if before and after else "added" if after else "removed"
        group = change.store, change.table, verb
        return Fact(change.resource, verb, group, {KEY: plain(list(change.key)), **cells}, change)

    def _without_idling(self, fact: Fact, span: Span) -> Fact | None:
        assert fact.change is not None
        if (idle := self.idle_cells.get(_identity(fact.change))) is not None:
            fact.cells = {name: value for name, value in fact.cells.items() if name not in idle}
            return fact if len(fact.cells) > 1 else None
        looks_idle = self._idle_patterns.get(fact.resource, Hole([]))
        is_idle = fact.verb == "added" and fact.resource in self._idle_patterns
        return None if is_idle and looks_idle.fits(fact.cells, Fitting(span)) else fact

    def _effects(self, outcome: Outcome) -> Iterator[Fact]:
        for step in committed(outcome.steps):
            for target, content in step.meaning.effects:
                if not self.is_ignored(target):
                    store, cells = step.seen.wire.store, {KEY: [target], "content": plain(content)}
                    yield Fact(
                        Resource(store, pattern(target)),
                        "sent",
                        (store, "sent"),
                        cells,
                        is_a_message=not step.meaning.only_asks,
                    )


def messages(facts: Iterable[Fact]) -> list[Fact]:
    """Gives those whose order can be seen. One that is sent twice alike, such as a signal to reload, hides no other."""
    sent = [fact for fact in facts if fact.is_a_message]
    counts = collections.Counter(repr(fact.cells) for fact in sent)
    return [fact for fact in sent if counts[repr(fact.cells)] == 1]


def plain(value: Any) -> Any:
    """Gives a value as texts, None, lists and dicts. JSON in a text is opened, also where it is signed or in base64."""
    if isinstance(value, str):
        value = signed_payload(value) or json_in_base64(value) or http_date_as_iso(value) or value
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            return plain(_decode(value))
    if isinstance(value, dict):
        return {str(name): plain(item) for name, item in value.items()}
    if isinstance(value, frozenset | Members):
        return Unordered(map(plain, sorted(value, key=str)))
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _with_losses(before: Any, after: Any) -> dict[str, Any] | None:
    """Gives what is new in a collection that has lost members, and those members.

    Where they are picked at random, what is left is another collection in each run, and no pattern would fit them all.
    """
    gained: dict[str, Any] = {}
    if isinstance(before, dict) and isinstance(after, dict):
        lost = Members(before.keys() - after.keys())
        gained = {name: value for name, value in after.items() if before.get(name) != value}
    elif isinstance(before, frozenset) and isinstance(after, frozenset):
        lost, gained = Members(before - after), {"(added)": after - before} if after - before else {}
    elif isinstance(before, list) and isinstance(after, list):
        lost, left = Members(), collections.deque(after)
        for item in before:
            if left and left[0] == item:
                left.popleft()
            else:
                lost.append(item)
        # The members that a list has lost say all only if it has gained none, and if no two of them are equal.
        if left or len(set(map(repr, before))) < len(before):
            return None
    else:
        return None
    return plain({**gained, "(removed)": lost}) if lost else None


def _identity(change: Change) -> tuple[str, str, str]:
    return change.store, change.table, repr(change.key or change.before)


def _answers(outcome: Outcome) -> Iterator[Fact]:
    """Of equal reads in a row only the last counts, since a task may poll. A crowd's members are not told apart."""
    for actor, operations in outcome.operations.items():
        earlier = collections.Counter[str]()
        for index, each in enumerate(operations):
            following = operations[index + 1 : index + 2]
            if each.method == "GET" and [(one.method, one.path) for one in following] == [("GET", each.path)]:
                continue
            body = "".join(WORDS.findall(each.body)[:_WORDS_OF_A_CUT_BODY]) if each.truncated else each.body
            head = outcome.heads.get((actor, index), AnswerHead())
            cells = {
                "status": str(each.status or each.error),
                "location": head.location,
                "cookies": plain(head.cookies),
                "body": plain(body),
            }
            cells["headers"] = {name: plain(value) for name, value in head.headers.items() if name not in OF_HTTP}
            cells |= {CHECKSUM: head.checksum} if head.checksum else {}
            group = ANSWERS, actor._replace(seat=min(actor.seat, 0)), each.name, earlier[each.name]
            earlier[each.name] += 1
            yield Fact(Resource(ANSWERS, each.name), "answered", group, cells, request=(actor, index))
