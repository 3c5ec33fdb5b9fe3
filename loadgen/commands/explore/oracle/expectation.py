"""What the runs of one serial order have in common, and how another run differs from that."""

import collections
import functools
import itertools
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from loadgen.commands.explore.oracle.facts import KEY, Fact, Group, Observer, messages, plain
from loadgen.commands.explore.oracle.learning import learn_bag
from loadgen.commands.explore.oracle.patterns import (
    Bag,
    Fitting,
    Hole,
    MovingTime,
    Path,
    Pattern,
    filling,
    value_at,
    words_of,
)
from loadgen.commands.explore.oracle.retired import retired_caches
from loadgen.commands.explore.outcome import Outcome
from loadgen.stores.access import Resource, Resources
from loadgen.stores.kinds import is_memory
from loadgen.stores.tokens import as_time

# Two values that vary by themselves and are this long are not equal by chance.
_SHORTEST_LINK = 8
# Two shorter ones, down to this length, are linked only if they are equal in every control.
_SHORTEST_CODE = 3

Fitted = list[tuple[Fact, Pattern]]
"""A run's facts with the patterns that they fit, except for those that come and go."""
_Place = tuple[Resource, str, str]
"""A hole: its fact's resource and pattern, and its path in that pattern."""


class Variation(NamedTuple):
    """A value that differed between equal runs, at `path` in the cells of `fact`. A Bag's members come and go."""

    fact: Fact
    path: Path
    pattern: Pattern


@dataclass
class Mismatch:
    """`extra` are the run's facts that fit no pattern, and `missing` the serial order's that it lacks.

    `words` are those that do not fit in each extra answer. `relinked` has the resources in which ids or tokens stand
    in other places than serially, as when a line belongs to the other user's order.
    """

    expected: "Expectation"
    facts: list[Fact]
    extra: list[Fact] = field(default_factory=list)
    missing: list[Fact] = field(default_factory=list)
    in_memory: list[Fact] = field(default_factory=list)
    """The extra and the missing facts of the service's memory. They are in no other field, since few are harm."""
    fitted: Fitted = field(default_factory=list)
    words: dict[Fact, set[str]] = field(default_factory=dict)
    relinked: Resources = frozenset()
    reordered: Resources = frozenset()
    """Those to which the same messages were sent, but another one last."""
    outdated: Resources = frozenset()
    """Those whose last message has a token that is no longer stored. They are among the `relinked`."""

    @property
    def overtaken(self) -> Resources:
        """The paths and channels that got their store's last message, where serially another one gets it."""
        ours, *usual = (
            {fact.resource.store: fact.resource for fact in messages(facts)}
            for facts in (self.facts, *self.expected.facts)
        )
        return frozenset(to for store, to in ours.items() if all(each.get(store, to) != to for each in usual))

    def columns(self, resource: Resource) -> set[str]:
        """Gives those of a resource's columns in which the run differs. Those that vary by themselves are left out."""
        varying = {
            each.path[0] for each in self.expected.variations if each.fact.resource == resource and len(each.path) == 1
        }
        sides = [[fact for fact in facts if fact.resource == resource] for facts in (self.extra, self.missing)]
        names = {name for facts in sides for fact in facts for name in fact.cells}

        def values(facts: list[Fact], name: str) -> list[str]:
            return sorted(repr(fact.cells.get(name)) for fact in facts)

        differing = {name for name in names if values(sides[0], name) != values(sides[1], name)}
        return (differing - varying or differing) - {KEY} or {KEY}

    def __len__(self) -> int:
        return len(self.extra) + len(self.missing) + len(self.relinked) + len(self.reordered)


class Expectation:
    def __init__(self, runs: Sequence[Outcome], observer: Observer) -> None:
        self.runs, self._observer = list(runs), observer
        self.facts = [observer.facts(run) for run in runs]
        self._groups = [_grouped(facts) for facts in self.facts]
        self._bags: dict[Group, Bag] = {}
        self._compared = weakref.WeakKeyDictionary[Outcome, Mismatch]()
        # Among many members that are alike, some would be lined up for what they share by chance. Keys have no order.
        is_crowd = any(actor.seat > 0 for run in runs for actor in run.operations)
        keys = {fact.group for facts in self.facts for fact in facts if fact.change and fact.change.form != "row"}
        resources = {id(fact.cells): fact.resource for facts in self.facts for fact in facts}
        for group in dict.fromkeys(group for groups in self._groups for group in groups):
            members = ([fact.cells for fact in groups.get(group, [])] for groups in self._groups)
            samples = [(cells, run.span) for cells, run in zip(members, runs, strict=True)]
            self._bags[group] = learn_bag(samples, lambda cells: resources[id(cells)], is_crowd and group not in keys)

    def compare(self, outcome: Outcome) -> Mismatch:
        if outcome not in self._compared:
            self._compared[outcome] = self._compare(outcome)
        return self._compared[outcome]

    def _compare(self, outcome: Outcome) -> Mismatch:
        mismatch = Mismatch(self, self._observer.facts(outcome))
        groups, fitted = _grouped(mismatch.facts), mismatch.fitted
        for group in dict.fromkeys([*self._bags, *groups]):
            bag, facts = self._bags.get(group, Bag([], [])), groups.get(group, [])
            given, unused = bag.assign([fact.cells for fact in facts], Fitting(outcome.span))
            extra = [fact for fact, pattern in zip(facts, given, strict=True) if pattern is None]
            missing = [self._example(group, bag.always[index]) for index in unused]
            if is_memory(group[0]):
                mismatch.in_memory += extra + missing
                continue
            mismatch.extra += extra
            mismatch.missing += missing
            fitted += _regular(facts, given, bag)
            for fact in (fact for fact in extra if fact.request):
                ways = ({*bag.always[index].misfits(fact.cells, Fitting(outcome.span))} for index in unused)
                mismatch.words[fact] = min(ways, key=len, default={""})
        mismatch.outdated = _end_outdated(fitted, outcome).difference(*self._end_outdated)
        mismatch.relinked = self._relinked(fitted, outcome, mismatch) | mismatch.outdated
        usual = [_last_sent(own, facts) for own, facts in zip(self.fitted, self.facts, strict=True)]
        last = _last_sent(fitted, mismatch.facts).items()
        mismatch.reordered = frozenset(to[0] for to, sent in last if all(each.get(to, sent) != sent for each in usual))
        return mismatch

    @functools.cached_property
    def variations(self) -> list[Variation]:
        found = []
        for group, bag in (each for each in self._bags.items() if not is_memory(each[0][0])):
            found += [Variation(self._example(group, each), (), bag) for each in bag.sometimes]
            for pattern in bag.always:
                if varying := list(pattern.varying()):
                    found += [Variation(self._example(group, pattern), *each) for each in varying]
        return found

    def only_times_change(self) -> Resources:
        """Gives the resources in which this order does no more than to set times, such as "last seen"."""
        clocks = {(each.fact, *each.path) for each in self.variations if isinstance(each.pattern, MovingTime)}
        other = (
            fact.resource
            for fact in self.facts[0]
            if fact.verb != "changed" or any(name and (fact, name) not in clocks for name in fact.cells)
        )
        return frozenset(fact.resource for fact in self.facts[0]).difference(other)

    @functools.cached_property
    def _examples(self) -> dict[int, Fact]:
        return {id(pattern): fact for own in reversed(self.fitted) for fact, pattern in own}

    def _example(self, group: Group, pattern: Pattern) -> Fact:
        if fact := self._examples.get(id(pattern)):
            return fact
        facts = [
            (fact, run.span)
            for groups, run in zip(self._groups, self.runs, strict=True)
            for fact in groups.get(group, [])
        ]
        return next((fact for fact, span in facts if pattern.fits(fact.cells, Fitting(span))), facts[0][0])

    def _relinked(self, fitted: Fitted, outcome: Outcome, mismatch: Mismatch) -> Resources:
        """Links are compared among the resources in which every fact fits. Those of any one of the runs will do."""
        left_out = {fact.resource for fact in mismatch.extra + mismatch.missing}
        values = list(_long_values(fitted, outcome))

        def differing(left_out: set[Resource]) -> set[Resource]:
            ours = _links(values, left_out)
            theirs = (_links(own, left_out) for own in self._long_values)
            closest = min(((ours - each) + (each - ours) for each in theirs), key=len)
            always = set.intersection(*(_pairs(own, left_out) for own in self._long_values))
            return {place[0] for link in (*closest, *(always - _pairs(values, left_out))) for place in link}

        # A link that differs only where it leads into an answer is that answer's fault.
        answers = {fact.resource for facts in (mismatch.facts, *self.facts) for fact in facts if fact.request}
        shared = set.intersection(*map(_shared_times, self.fitted, self.runs)) - _shared_times(fitted, outcome)
        untold = {place[0] for two in shared for place in two if left_out.isdisjoint(each[0] for each in two)}
        left_out |= retired_caches(outcome) if values else frozenset()
        old = {place[0] for value, place in values if value in self._old_values and place in self._fresh_places}
        old -= left_out
        in_state = differing(left_out | answers) | (old - answers)
        return frozenset(in_state or (differing(left_out) & answers) | untold | old)

    @functools.cached_property
    def _old_values(self) -> set[str]:
        """The long words that every run has, or finds stored."""
        words = (
            words_of([[fact.cells, plain(fact.change and fact.change.before)] for fact in each]) for each in self.facts
        )
        return {word for word in set.intersection(*words) if len(word) >= _SHORTEST_LINK}

    @functools.cached_property
    def _fresh_places(self) -> set[_Place]:
        """The holes in which no run has an old value."""
        values = [each for own in self._long_values for each in own]
        return {place for _, place in values} - {place for value, place in values if value in self._old_values}

    @functools.cached_property
    def _long_values(self) -> list[list[tuple[str, _Place]]]:
        return [list(_long_values(own, run)) for own, run in zip(self.fitted, self.runs, strict=True)]

    @functools.cached_property
    def _end_outdated(self) -> list[Resources]:
        return list(map(_end_outdated, self.fitted, self.runs))

    @functools.cached_property
    def fitted(self) -> list[Fitted]:
        found: list[Fitted] = []
        for groups, run in zip(self._groups, self.runs, strict=True):
            found.append([])
            for group, facts in (each for each in groups.items() if not is_memory(each[0][0])):
                given, _ = self._bags[group].assign([fact.cells for fact in facts], Fitting(run.span))
                found[-1] += _regular(facts, given, self._bags[group])
        return found


def _grouped(facts: Iterable[Fact]) -> dict[Group, list[Fact]]:
    groups: dict[Group, list[Fact]] = collections.defaultdict(list)
    for fact in facts:
        groups[fact.group].append(fact)
    return dict(groups)


def _last_sent(fitted: Iterable[tuple[Fact, Pattern]], facts: Sequence[Fact]) -> dict[tuple[Resource, str], str]:
    """Gives the pattern of the last message to each path or channel. Those whose names vary between runs are one."""
    patterns = dict(fitted)
    sent = ((fact, patterns[fact]) for fact in messages(facts) if fact in patterns)
    return {(fact.resource, _address(fact, pattern)): repr(pattern) for fact, pattern in sent}


def _address(message: Fact, pattern: Pattern) -> str:
    return "" if any(path[:1] == (KEY,) for path, _ in pattern.varying()) else repr(message.cells[KEY])


def _end_outdated(fitted: Fitted, outcome: Outcome) -> Resources:
    """Gives those that were sent a token that is stored, and after it a like message with one that is not."""
    if len(sent := [each for each in fitted if each[0].verb == "sent"]) < 2:
        return frozenset()
    stored = {value for value, _ in _long_values((each for each in fitted if each[0].change), outcome)}
    are_stored: dict[tuple[Resource, str], list[bool]] = collections.defaultdict(list)
    for fact, pattern in sent:
        tokens = {
            value for value, _ in _long_values([(fact, pattern)], outcome) if as_time(value, outcome.started) is None
        }
        are_stored[fact.resource, repr(pattern)].append(bool(tokens & stored))
    return frozenset(to for (to, _), each in are_stored.items() if any(each) and not each[-1])


def _regular(facts: Sequence[Fact], given: Sequence[Pattern | None], bag: Bag) -> Fitted:
    always = set(map(id, bag.always))
    return [(fact, pattern) for fact, pattern in zip(facts, given, strict=True) if pattern and id(pattern) in always]


def _long_values(fitted: Iterable[tuple[Fact, Pattern]], outcome: Outcome) -> Iterator[tuple[str, _Place]]:
    """Yields each id or token that stands in a hole, with that hole's place."""
    for fact, pattern in fitted:
        filled = filling(pattern, Hole, fact.cells, outcome.span)
        if long := [each for each in filled if isinstance(each[1], str) and len(each[1]) >= _SHORTEST_CODE]:
            kind = repr((fact.group, pattern))
            yield from ((value, (fact.resource, kind, repr(path))) for path, value in long)


def _shared_times(fitted: Fitted, outcome: Outcome) -> set[tuple[_Place, _Place]]:
    """Gives each two places in which two actors are told the same time, to a part of a second. That is no chance."""
    places = collections.defaultdict(list)
    for fact, pattern in fitted:
        for path, part in pattern.varying() if fact.request else ():
            time = as_time(str(value_at(fact.cells, path)), outcome.started) if isinstance(part, MovingTime) else None
            if time and time % 1:
                places[time].append((fact.resource, repr(fact.group), repr(path)))
    pairs = (two for found in places.values() for two in itertools.combinations(sorted(found), 2))
    return {(one, other) for one, other in pairs if one[1] != other[1]}


def _links(values: Iterable[tuple[str, _Place]], left_out: set[Resource]) -> collections.Counter[tuple[_Place, ...]]:
    """Gives the places of each id or token that stands in several. Renaming the ids and tokens changes none."""
    places: dict[str, list[_Place]] = collections.defaultdict(list)
    for value, place in values:
        if place[0] not in left_out and len(value) >= _SHORTEST_LINK:
            places[value].append(place)
    return collections.Counter(tuple(sorted(found)) for found in places.values() if len(found) > 1)


def _pairs(values: Iterable[tuple[str, _Place]], left_out: set[Resource]) -> set[tuple[_Place, _Place]]:
    """Gives each two places that hold the same value, however short.

    One column of two rows is no link. It only shows what requests in a row share, such as a connection's number.
    """
    places: dict[str, set[_Place]] = collections.defaultdict(set)
    for value, place in values:
        if place[0] not in left_out:
            places[value].add(place)
    pairs = (two for found in places.values() for two in itertools.combinations(sorted(found), 2))
    return {(one, other) for one, other in pairs if (one[0], one[2]) != (other[0], other[2])}
