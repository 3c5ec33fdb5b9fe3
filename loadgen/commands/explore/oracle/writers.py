"""Finds the fresh values that serially come from one request, and that an overlap leaves from two.

A salt and its hash differ in every run, so neither can be compared. Who wrote each of them can.
"""

import base64
import collections
import enum
import hashlib
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from loadgen.commands.explore.conflicts import Catalogues
from loadgen.commands.explore.oracle.expectation import Expectation, Variation
from loadgen.commands.explore.oracle.facts import KEY, Fact, Request, plain
from loadgen.commands.explore.oracle.patterns import Hole, Path, Text, leaves_of, value_at
from loadgen.commands.explore.oracle.picks import lasting, words_sent
from loadgen.commands.explore.outcome import Outcome, Step, committed, filled, without_long_loops, written
from loadgen.stores.access import Resource, Resources, common
from loadgen.stores.kinds import KINDS
from loadgen.stores.tokens import ISO_TIME, pattern

# A time is a word of its own, so that its parts are not taken for codes.
_WORD = re.compile(rf"{ISO_TIME}|\d+\.\d+(?![\w-])|[\w-]{{4,}}")
_NUMBER = re.compile(r"-?\d+(\.\d+)?([eE]-?\d+)?")
_UUID = re.compile(r"[\da-f]{8}-?[\da-f]{4}-?[147][\da-f]{3}-?[89ab][\da-f]{3}-?[\da-f]{12}")
# Of a long value the tap keeps only the start, and a short one may stand in a step by chance.
_SOUGHT_START, _SHORTEST_SOUGHT = 24, 8
# Each is compared with each other, so of a bulk write only this many are.
_MOST_PLACES = 24
_MAY_BELONG_TOGETHER = (
    "after an overlap, {mix}, where serially one request writes both. Both are new in each run, so it cannot be seen "
    "whether they still fit. If they belong together, as a salt and its hash do, that is a race: write them at once, "
    "or under one lock. If not, scenario.ignore({name!r})"
)


class Bond(enum.IntEnum):
    """How much speaks for two values belonging together."""

    UNLIKELY = enum.auto()
    """They are UUIDs or versions of other data, or the stored one is for the caller and the other is in a message."""
    UNKNOWN = enum.auto()
    SHOWN = enum.auto()
    """One is the other's digest, or one answer hands out both."""


class _Place(NamedTuple):
    """A part of a row or a key, or of the last message. `key` is None where the resource has only one such."""

    resource: Resource
    is_sent: bool
    key: str | None
    path: Path

    @property
    def name(self) -> str:
        if self.is_sent:
            return f"the last message to {self.resource.name}"
        if not KINDS[self.resource.store].is_cache:
            return ".".join([self.resource.name, *map(str, self.path)])
        return " of ".join([*map(str, self.path[1:2]), self.resource.name])


class Mix(NamedTuple):
    bond: Bond
    names: tuple[str, str]
    resources: Resources

    def __str__(self) -> str:
        return "{} is from one request and {} from the other".format(*self.names)


@dataclass
class _Written:
    """What a run has left in a place: the `fact`, the `words` that no other run has there, and who sent them."""

    run: Outcome
    facts: Sequence[Fact]
    fact: Fact
    words: set[str]
    step: Step

    @property
    def request(self) -> object:
        return self.step.actor, self.step.request


def mixes(raced: Outcome, orders: Sequence[Expectation], catalogue: Catalogues) -> list[Mix]:
    """Gives each two such values, those with the strongest bond first."""
    every = dict.fromkeys(place for order in orders for place in _places(order))
    # A row whose key is new in each run is in no other run, and would only crowd out the rest.
    keys = {repr(fact.cells[KEY]) for fact in orders[0].compare(raced).facts if fact.change} if every else set()
    places = [place for place in every if place.key is None or place.key in keys][:_MOST_PLACES]
    if len(places) < 2 or not raced.overlapped or all(place.is_sent for place in places):
        return []
    runs = [(raced, orders[0].compare(raced).facts)]
    runs += [each for order in orders for each in zip(order.runs, order.facts, strict=True)]
    by_place = {place: own for place in places if (own := _written(place, runs)) and _is_shared(own[1], catalogue)}
    found = []
    for (one, ours), (other, theirs) in itertools.combinations(sorted(by_place.items(), key=lambda e: e[0].is_sent), 2):
        is_mixed = ours[0].step.actor != theirs[0].step.actor and not one.is_sent
        go_together = all(a.request == b.request for a, b in zip(ours[1:], theirs[1:], strict=True))
        if is_mixed and go_together and (bond := _bond(ours[1:], theirs[1:])):
            names = one.name, other.name if other.name != one.name else f"another {other.name}"
            found.append(Mix(bond, names, frozenset({one.resource, other.resource})))
    return sorted(found, key=lambda each: -each.bond)


def overwritten_by_refused(raced: Outcome, serial: Sequence[Outcome], refused: Collection[Request]) -> Resources:
    """Gives where a fresh value from a refused request has taken the place of the accepted one's, as a hash can."""
    kept = committed(raced.steps)
    own = [step for step in kept if (step.actor, step.request) in refused and step.access.writes]
    theirs = [step for step in kept if (step.actor, step.request) not in refused]
    if not (shared := common(written(own), written(theirs))):
        return frozenset()
    known = [*theirs, *(step for run in serial for step in run.steps)]
    fresh = lasting(_sent_words(own) - _sent_words(known), raced)
    changes = (each for each in raced.changes if each.before and each.after and each.resource in shared)
    return frozenset(
        each.resource for each in changes if fresh & (_words(plain(each.after)) - _words(plain(each.before)))
    )


def _sent_words(steps: Iterable[Step]) -> set[str]:
    words = _words([[step.seen.wire.text, *step.seen.wire.parameters] for step in steps])
    return {word for word in words if len(word) >= _SHORTEST_SOUGHT}


def _places(order: Expectation) -> Iterator[_Place]:
    if not (fresh := list(filter(_is_fresh, order.variations))):
        return
    caches, counts = filled(order.runs[0]), collections.Counter(e.resource for e in order.facts[0] if _is_stored(e))
    for fact, path, _ in fresh:
        if fact.verb == "sent":
            yield _Place(fact.resource, True, None, ())
        elif fact.resource not in caches:
            yield _Place(fact.resource, False, repr(fact.cells[KEY]) if counts[fact.resource] > 1 else None, path)


def _is_fresh(variation: Variation) -> bool:
    """A stored number is a measure, and an item of a list takes no other's place."""
    fact, path, part = variation
    if not isinstance(part, Hole | Text) or fact.verb == "sent":
        return isinstance(part, Hole | Text)
    is_field = bool(path) and all(isinstance(each, str) and each != KEY for each in path)
    return is_field and _is_stored(fact) and not _NUMBER.fullmatch(str(value_at(fact.cells, path)))


def _is_stored(fact: Fact) -> bool:
    return bool(fact.change and fact.change.after and fact.change.form in ("row", "key"))


def _written(place: _Place, runs: Sequence[tuple[Outcome, Sequence[Fact]]]) -> list[_Written]:
    """Gives one for each run, or none unless every run has left a fresh value there."""
    facts = [fact for _, own in runs if (fact := _fact_at(place, own))]
    if len(facts) < len(runs):
        return []
    words = [lasting(_words(value_at(fact.cells, place.path)), run) for fact, (run, _) in zip(facts, runs, strict=True)]
    found = []
    for at, (fact, (run, own)) in enumerate(zip(facts, runs, strict=True)):
        fresh = words[at].difference(*words[:at], *words[at + 1 :])
        if not (fresh and (step := _writer(place, fact, fresh, run))):
            return []
        found.append(_Written(run, own, fact, fresh, step))
    return found


def _fact_at(place: _Place, facts: Sequence[Fact]) -> Fact | None:
    if place.is_sent:
        return next((fact for fact in reversed(facts) if (fact.resource, fact.verb) == (place.resource, "sent")), None)
    stored = (fact for fact in facts if fact.resource == place.resource and _is_stored(fact))
    own = [fact for fact in stored if place.key in (None, repr(fact.cells[KEY]))]
    return own[0] if len(own) == 1 else None


def _words(value: object) -> set[str]:
    """A call's headers are left out, since they have its own ids, and so are fractions, which are measures."""
    texts = (str(text) for path, text in leaves_of(value) if path[:2] != ("content", "headers"))
    return {word for text in texts for word in _WORD.findall(text) if "." not in word}


def _writer(place: _Place, fact: Fact, words: set[str], run: Outcome) -> Step | None:
    """It is the first step that brought the value. If the store made the value, it is the last to name its place."""
    steps = without_long_loops(committed(run.steps))
    if place.is_sent:
        sent = (step for step in steps if any(pattern(to) == place.resource.name for to, _ in step.meaning.effects))
        return [None, *sent][-1]
    writes = [step for step in steps if common(step.access.writes, frozenset({place.resource}))]
    starts = [word[:_SOUGHT_START] for word in words if len(word) >= _SHORTEST_SOUGHT]
    for step in writes:
        if any(start in (text or "") for text in (step.seen.wire.text, *step.seen.wire.parameters) for start in starts):
            return step
    for name in (*place.path, *fact.cells[KEY]):
        writes = [step for step in writes if str(name) in words_sent(step)] or writes
    return writes[-1] if writes else None


def _is_shared(value: _Written, catalogue: Catalogues) -> bool:
    """Whether the other actor writes to the same place, and does not only add its own beside it, as in a log."""
    theirs = (step for step in value.run.steps if step.actor != value.step.actor)
    like = (step for step in theirs if common(step.access.writes, value.step.access.writes))
    if (change := value.fact.change) and change.form == "key":
        return any(change.key[0] in step.seen.wire.parameters for step in like)
    return value.fact.verb == "sent" or any(catalogue.meeting([value.step], like))


def _bond(stored: Sequence[_Written], others: Sequence[_Written]) -> Bond | None:
    """Gives None for a message that has nothing fresh but ids of its own, as every job does."""
    if all(_are_bound(*two) for two in zip(stored, others, strict=True)):
        return Bond.SHOWN
    one, other = stored[0], others[0]
    if other.fact.verb != "sent":
        is_apart = (_are_ids(stored) and _are_ids(others)) or (_is_a_version(one) and _is_a_version(other))
    elif _are_ids(others):
        return None
    else:
        is_apart = _are_ids(stored) or any(_match(one.words, told) for told in _answers(one))
    return Bond.UNLIKELY if is_apart else Bond.UNKNOWN


def _are_ids(values: Sequence[_Written]) -> bool:
    """A UUID says by its form that it is made from nothing else."""
    return all(_UUID.fullmatch(word) for value in values for word in value.words)


def _are_bound(one: _Written, other: _Written) -> bool:
    if _match(one.words, other.words):
        return True
    is_stored = other.fact.verb != "sent"
    return is_stored and any(_match(one.words, told) and _match(other.words, told) for told in _answers(one))


def _answers(value: _Written) -> Iterator[set[str]]:
    return (_words(fact.cells) for fact in value.facts if fact.request == value.request)


def _match(these: set[str], those: set[str]) -> bool:
    """Whether one has a word of the other, or a usual digest of such a word."""
    return bool(these & (those | _digests(those)) or those & _digests(these))


def _digests(words: set[str]) -> set[str]:
    raw = [hashlib.new(name, word.encode()).digest() for name in ("md5", "sha1", "sha256", "sha512") for word in words]
    return {text for each in raw for text in (each.hex(), base64.urlsafe_b64encode(each).decode().rstrip("="))}


def _is_a_version(value: _Written) -> bool:
    """Whether it may only mark a change to a number in the same row or key. A time is no such number."""
    fact = value.fact
    before = plain(fact.change.before) if fact.change and fact.change.before else {}
    pairs = ((str(value_at(before, path)), str(new)) for path, new in leaves_of(fact.cells))
    changed = (new for old, new in pairs if old != new and _NUMBER.fullmatch(old) and _NUMBER.fullmatch(new))
    return bool(lasting(changed, value.run))


def unjudged_mixes(found: Iterable[Mix]) -> dict[str, str]:
    """Gives the reason for each that may or may not be harm, by a name that scenario.ignore takes."""
    unknown = {" with ".join(each.names): each for each in found if each.bond is Bond.UNKNOWN}
    return {name: _MAY_BELONG_TOGETHER.format(mix=each, name=name) for name, each in unknown.items()}
