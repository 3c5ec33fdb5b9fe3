"""Learns a pattern from values that equal runs gave, and tells whether another run's value fits it.

A part that was the same in every run must be the same again. A part that differed is a hole, which anything fits,
unless it moved with the clock: then it must be as far from its own run's start.
"""

import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from loadgen.stores.tokens import ISO_TIME, as_time

# A clock that counts whole seconds can be one ahead or behind.
_CLOCK_SLACK_S = 1.5
# Beyond this many, rows are lined up in their order, and not by trying each with each.
_MOST_LINED_UP, _MOST_TRADED = 150, 30
# Values that vary by themselves hardly ever end in so many equal digits by chance.
_SHORTEST_ENDING = 4
WORDS = re.compile(rf"""{ISO_TIME}|[^\s,;"'<>()\[\]{{}}&]+|.""", re.DOTALL)
# A text is cut into lines, a line into words, and a word into parts such as those of a key or a path.
_CUTS = (re.compile(r"[^\n]+|\n"), WORDS, re.compile(rf"{ISO_TIME}|[^:|/@?=#]+|."))


class Span(NamedTuple):
    """When a run took place, by the wall clock."""

    started: float
    finished: float


class Unordered(list[Any]):
    """A list whose order means nothing, such as the members of a set."""


Sample = tuple[Any, Span]
Path = tuple[str | int | None, ...]
"""The keys and indexes that lead into a value. None stands for a member of something unordered."""


@dataclass
class Fitting:
    """One attempt to fit a value from the run at `span`. `filled` gets each hole with what stood in it."""

    span: Span
    filled: list[tuple["Hole", Any]] = field(default_factory=list)


class Pattern(ABC):
    @abstractmethod
    def misfits(self, value: Any, fitting: Fitting) -> Iterator[str]:
        """Yields the words of the value that do not fit. Something that is missing yields an empty word."""

    def children(self) -> Iterator[tuple[str | int | None, "Pattern"]]:
        return iter(())

    def varying(self, path: Path = ()) -> Iterator[tuple[Path, "Pattern"]]:
        """Yields each value in it that differed between the runs, with the path to it."""
        for key, child in self.children():
            yield from child.varying((*path, key))

    def fits(self, value: Any, fitting: Fitting) -> bool:
        before = len(fitting.filled)
        if next(self.misfits(value, fitting), None) is None:
            return True
        del fitting.filled[before:]
        return False


@dataclass
class Same(Pattern):
    value: Any

    def misfits(self, value: Any, fitting: Fitting) -> Iterator[str]:
        if value != self.value:
            yield from words_of(value) - words_of(self.value) or [""]


@dataclass(eq=False)
class Hole(Pattern):
    """`ending` is the digits in which every sample ends, such as a running number after a time."""

    samples: list[Any] = field(repr=False)
    ending: str = ""

    def misfits(self, value: Any, fitting: Fitting) -> Iterator[str]:
        if (value is None and None not in self.samples) or not str(value).endswith(self.ending):
            yield str(value or "")
        fitting.filled.append((self, value))

    def varying(self, path: Path = ()) -> Iterator[tuple[Path, Pattern]]:
        yield path, self


@dataclass
class Clock(Pattern):
    """A time that is `ahead_s` after its run's start, give or take the length of the run."""

    ahead_s: float = field(repr=False)
    slack_s: float = field(repr=False)

    def misfits(self, value: Any, fitting: Fitting) -> Iterator[str]:
        started, finished = fitting.span
        time = as_time(value, started) if isinstance(value, str) else None
        if time is None or abs(time - started - self.ahead_s) > self.slack_s + finished - started:
            yield str(value)

    def varying(self, path: Path = ()) -> Iterator[tuple[Path, Pattern]]:
        yield path, self


@dataclass
class Items(Pattern):
    items: list[Pattern]

    def misfits(self, value: Any, fitting: Fitting) -> Iterator[str]:
        if not isinstance(value, list) or len(value) != len(self.items):
            yield ""
        for pattern, item in zip(self.items, value if isinstance(value, list) else (), strict=False):
            yield from pattern.misfits(item, fitting)

    def children(self) -> Iterator[tuple[int, Pattern]]:
        return enumerate(self.items)


@dataclass
class Text(Pattern):
    """A text of which only some pieces vary. `cut` is the index of the way in which it is cut into pieces."""

    pieces: Items
    cut: int

    def misfits(self, value: Any, fitting: Fitting) -> Iterator[str]:
        if not isinstance(value, str):
            yield ""
            return
        pieces = _CUTS[self.cut].findall(value)
        # A token in base64 has a slash in it now and then, and is then cut into more parts than usual.
        is_base64 = (
            self.cut == len(_CUTS) - 1 and value.lower() != value != value.upper() and "/" in value + self._usual
        )
        if len(pieces) == len(self.pieces.items) or not is_base64:
            yield from self.pieces.misfits(pieces, fitting)

    def varying(self, path: Path = ()) -> Iterator[tuple[Path, Pattern]]:
        yield path, self

    @property
    def _usual(self) -> str:
        return "".join(each.value for each in self.pieces.items if isinstance(each, Same))

    def leaves(self) -> Iterator[Pattern]:
        for piece in self.pieces.items:
            yield from piece.leaves() if isinstance(piece, Text) else [piece]


@dataclass
class Bag(Pattern):
    """Members in any order. Each run had one for each of `always`, and only some runs had any of `sometimes`."""

    always: list[Pattern]
    sometimes: list[Pattern]

    def misfits(self, value: Any, fitting: Fitting) -> Iterator[str]:
        given, unused = self.assign(value if isinstance(value, list) else [value], fitting)
        for member, pattern in zip(value if isinstance(value, list) else [value], given, strict=True):
            if pattern is None:
                yield from words_of(member) or [""]
        if unused:
            yield ""

    def assign(self, members: Sequence[Any], fitting: Fitting) -> tuple[list[Pattern | None], list[int]]:
        """Gives the pattern that each member fits, if any, and the indexes of those of `always` that got no member."""
        given: list[Pattern | None] = [None] * len(members)
        free, unused = list(range(len(members))), []
        # A pattern with fewer holes chooses first, or a looser one could take its only member.
        for index, pattern in sorted(enumerate(self.always), key=lambda each: len(list(each[1].varying()))):
            if (at := next((at for at in free if pattern.fits(members[at], fitting)), None)) is None:
                unused.append(index)
            else:
                given[at] = pattern
                free.remove(at)
        for index in list(unused) if free and len(members) <= _MOST_TRADED else ():
            if (at := self._trade(self.always[index], members, given, set(), fitting.span)) is not None:
                unused.remove(index)
                free.remove(at)
        for at in free:
            given[at] = next((each for each in self.sometimes if each.fits(members[at], Fitting(fitting.span))), None)
        return given, unused

    def _trade(
        self, pattern: Pattern, members: Sequence[Any], given: list[Pattern | None], tried: set[int], span: Span
    ) -> int | None:
        """Takes a member from another pattern that can have a free one in its place. Gives the index of that one."""
        for at, member in enumerate(members):
            if at not in tried and pattern.fits(member, Fitting(span)):
                tried.add(at)
                owner = given[at]
                if (taken := at if owner is None else self._trade(owner, members, given, tried, span)) is not None:
                    given[at] = pattern
                    return taken
        return None

    def children(self) -> Iterator[tuple[None, Pattern]]:
        return ((None, pattern) for pattern in self.always)

    def varying(self, path: Path = ()) -> Iterator[tuple[Path, Pattern]]:
        if self.sometimes:
            yield (*path, None), self
        yield from super().varying(path)


@dataclass
class Fields(Pattern):
    """`named` are the fields that every run had. `others` are the rest, each as its name and its value."""

    named: dict[str, Pattern]
    others: Bag

    def misfits(self, value: Any, fitting: Fitting) -> Iterator[str]:
        if not isinstance(value, dict):
            yield from words_of(value) or [""]
            return
        for name, pattern in self.named.items():
            yield from pattern.misfits(value[name], fitting) if name in value else [""]
        yield from self.others.misfits([[name, value[name]] for name in value if name not in self.named], fitting)

    def children(self) -> Iterator[tuple[str, Pattern]]:
        return iter(self.named.items())

    def varying(self, path: Path = ()) -> Iterator[tuple[Path, Pattern]]:
        yield from super().varying(path)
        yield from self.others.varying(path)


def learn(samples: Sequence[Sample], cut: int = 0) -> Pattern:
    """Gives the narrowest pattern that all the samples fit. Values are texts, None, and lists and dicts of values."""
    values, spans = [value for value, _ in samples], [span for _, span in samples]

    def each_of(columns: Any, cut: int = 0) -> Items:
        return Items([learn(list(zip(column, spans, strict=True)), cut) for column in zip(*columns, strict=True)])

    if all(value == values[0] for value in values):
        return Same(values[0])
    if all(isinstance(value, Unordered) for value in values):
        return learn_bag(samples)
    if all(isinstance(value, dict) for value in values):
        names = [name for name in values[0] if all(name in value for value in values)]
        others = [([[name, value[name]] for name in value if name not in names], span) for value, span in samples]
        return Fields({name: learn([(v[name], span) for v, span in samples]) for name in names}, learn_bag(others))
    if all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        return each_of(values)
    if not all(isinstance(value, str) for value in values):
        return Hole(values)
    for at in range(cut, len(_CUTS)):
        pieces = [_CUTS[at].findall(value) for value in values]
        if len(set(map(len, pieces))) > 1:
            break
        if len(pieces[0]) > 1:
            return Text(each_of(pieces, at + 1), at)
    digits = itertools.takewhile(
        lambda each: len(set(each)) == 1 and each[0].isdigit(), zip(*map(reversed, values), strict=False)
    )
    ending = "".join(each[0] for each in digits)[::-1]
    return _clock(samples) or Hole(values, ending if len(ending) >= _SHORTEST_ENDING else "")


def learn_bag(samples: Sequence[Sample], kind: Callable[[Any], Hashable] = id, in_order: bool = False) -> Bag:
    """Each sample is a list of members. Those of different runs that are most alike are taken for the same member.

    Members that only some runs have are learnt together if they are of one `kind`. If `in_order`, the runs have
    their members in the same order.
    """
    groups: list[list[Sample]] = []
    for members, span in samples:
        known = [group[0][0] for group in groups]
        partners = (
            dict(enumerate(range(len(known)))) if in_order and len(known) == len(members) else _line_up(known, members)
        )
        for at, member in enumerate(members):
            if at in partners:
                groups[partners[at]].append((member, span))
            else:
                groups.append([(member, span)])
    always = [learn(group) for group in groups if len(group) == len(samples)]
    sometimes: dict[Hashable, list[Sample]] = {}
    for group in (group for group in groups if len(group) < len(samples)):
        sometimes.setdefault(kind(group[0][0]), []).extend(group)
    return Bag(always, list(map(learn, sometimes.values())))


def holes(pattern: Pattern, path: Path = ()) -> Iterator[tuple[Hole, Path]]:
    """Yields each hole with a path to it. Members of a bag that are alike have the same path."""
    if isinstance(pattern, Hole):
        yield pattern, path
    elif isinstance(pattern, Text | Fields):
        yield from holes(pattern.pieces if isinstance(pattern, Text) else pattern.others, path)
    for key, child in pattern.children():
        yield from holes(child, (*path, repr(child) if key is None else key))


def words_of(value: Any) -> set[str]:
    return {word for _, text in _leaves(value) for word in WORDS.findall(str(text)) if word.strip()}


def _leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*path, key))
    else:
        yield path, value


def _line_up(known: Sequence[Any], members: Sequence[Any]) -> dict[int, int]:
    """Gives the index of the known member that goes with each of the new ones, as far as there are enough."""
    if max(len(known), len(members)) > _MOST_LINED_UP:
        return {at: at for at in range(min(len(known), len(members)))}
    old, new = (
        [{(path, word) for path, text in _leaves(each) for word in words_of(text)} for each in side]
        for side in (known, members)
    )
    partners: dict[int, int] = {}
    taken: set[int] = set()
    every = itertools.product(range(len(members)), range(len(known)))
    for at, index in sorted(every, key=lambda two: -len(new[two[0]] & old[two[1]])):
        if at not in partners and index not in taken:
            partners[at] = index
            taken.add(index)
    return partners


def _clock(samples: Sequence[Sample]) -> Clock | None:
    ahead = [time - span.started for text, span in samples if (time := as_time(text, span.started)) is not None]
    slack_s = max(span.finished - span.started for _, span in samples) + _CLOCK_SLACK_S
    if len(ahead) < len(samples) or max(ahead) - min(ahead) > slack_s:
        return None
    return Clock((max(ahead) + min(ahead)) / 2, slack_s)
