"""A pattern says what equal runs had in common, and tells whether another run's value fits that.

A part that was the same in every run must be the same again. A part that differed is a hole, which anything fits,
unless it moved with the clock: then it must be as far from its own run's start.
"""

import collections
import contextlib
import functools
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from loadgen.stores.tokens import ISO_TIME, as_time

# Among more members than this, each stays with the first pattern that it fits.
_MOST_TRADED = 30
WORDS = re.compile(rf"""{ISO_TIME}|[^\s,;"'<>()\[\]{{}}&]+|.""", re.DOTALL)
# A text is cut into lines, a line into words, and a word into parts such as those of a key or a path.
CUTS = (re.compile(r"[^\n]+|\n"), WORDS, re.compile(rf"{ISO_TIME}|[^:|/@?=#]+|."))


class Span(NamedTuple):
    """When a run took place, by the wall clock."""

    started: float
    finished: float


class Unordered(list[Any]):
    """A list whose order means nothing, such as the members of a set."""


Path = tuple[str | int | None, ...]
"""The keys and indexes that lead into a value. None stands for a member of something unordered."""


@dataclass
class Fitting:
    """One attempt to fit a value from the run at `span`. `filled` gets each part that varies with what stood in it."""

    span: Span
    filled: list[tuple["Hole | MovingTime", Any]] = field(default_factory=list)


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
    """Every sample has its `start`, such as a role before a token, and its `ending`, such as a running number."""

    samples: list[Any] = field(repr=False)
    start: str = ""
    ending: str = ""

    def misfits(self, value: Any, fitting: Fitting) -> Iterator[str]:
        is_framed = str(value).startswith(self.start) and str(value).endswith(self.ending)
        if (value is None and None not in self.samples) or not is_framed:
            yield str(value or "")
        fitting.filled.append((self, value))

    def varying(self, path: Path = ()) -> Iterator[tuple[Path, Pattern]]:
        yield path, self


@dataclass(eq=False)
class MovingTime(Pattern):
    """A time that is `ahead_s` after its run's start, give or take the length of the run."""

    ahead_s: float = field(repr=False)
    slack_s: float = field(repr=False)

    def misfits(self, value: Any, fitting: Fitting) -> Iterator[str]:
        started, finished = fitting.span
        time = as_time(value, started) if isinstance(value, str) else None
        if time is None or abs(time - started - self.ahead_s) > self.slack_s + finished - started:
            yield str(value)
        fitting.filled.append((self, value))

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
        pieces = CUTS[self.cut].findall(value)
        # A token in base64 has a slash in it now and then, and is then cut into more parts than usual.
        is_base64 = self.cut == len(CUTS) - 1 and value.lower() != value != value.upper() and "/" in value + self._usual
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
        unused, by_fields = [], dict[tuple[object, ...], dict[str, collections.deque[int]]]()
        for index, fixed in self._in_turn:
            if (names := tuple(fixed)) not in by_fields:
                by_fields[names] = collections.defaultdict(collections.deque)
                for place, member in enumerate(members):
                    by_fields[names][repr([*map(_fields(member).get, names)])].append(place)
            pattern, alike = self.always[index], by_fields[names][repr([*fixed.values()])]
            while alike and given[alike[0]] is not None:
                alike.popleft()
            if (at := next((at for at in alike if not given[at] and pattern.fits(members[at], fitting)), None)) is None:
                unused.append(index)
            else:
                given[at] = pattern
        free = [at for at, pattern in enumerate(given) if pattern is None]
        for index in list(unused) if free and len(members) <= _MOST_TRADED else ():
            if (at := self._trade(self.always[index], members, given, set(), fitting.span)) is not None:
                unused.remove(index)
                free.remove(at)
        for at in free:
            given[at] = next((each for each in self.sometimes if each.fits(members[at], Fitting(fitting.span))), None)
        return given, unused

    @functools.cached_property
    def _in_turn(self) -> list[tuple[int, dict[object, object]]]:
        """Gives the index of each of `always`. Among many, it comes with the texts by which to look up its member.

        A pattern with fewer holes chooses first, or a looser one could take its only member.
        """
        ordered = sorted(enumerate(self.always), key=lambda each: len(list(each[1].varying())))
        return [(index, _fixed_texts(each) if len(ordered) > _MOST_TRADED else {}) for index, each in ordered]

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


_Part = TypeVar("_Part", Hole, MovingTime)


def _fields(value: Any) -> dict[Any, Any]:
    return value if isinstance(value, dict) else {None: value}


def _fixed_texts(pattern: Pattern) -> dict[object, object]:
    """Gives the fields in which all that fits it has one text, or one list of texts."""
    named = pattern.named if isinstance(pattern, Fields) else {}
    same = {name: each.value for name, each in named.items() if isinstance(each, Same)}
    return {
        name: value
        for name, value in (_fields(pattern.value) if isinstance(pattern, Same) else same).items()
        if all(isinstance(each, str) for each in (value if isinstance(value, list) else [value]))
    }


def parts(pattern: Pattern, kind: type[_Part], path: Path = ()) -> Iterator[tuple[_Part, Path]]:
    """Yields each part of that kind with a path to it. Members of a bag that are alike have the same path."""
    if isinstance(pattern, kind):
        yield pattern, path
    elif isinstance(pattern, Text | Fields):
        yield from parts(pattern.pieces if isinstance(pattern, Text) else pattern.others, kind, path)
    for key, child in pattern.children():
        yield from parts(child, kind, (*path, repr(child) if key is None else key))


def filling(pattern: Pattern, kind: type[_Part], value: Any, span: Span) -> Iterator[tuple[Path, Any]]:
    """Yields what the value has in each part of that kind, after the path to that part."""
    if paths := dict[Pattern, Path](parts(pattern, kind)):
        pattern.fits(value, fitting := Fitting(span))
        yield from ((paths[part], text) for part, text in fitting.filled if part in paths)


def value_at(value: Any, path: Path) -> Any:
    """Gives None if the path leads nowhere."""
    with contextlib.suppress(LookupError, TypeError):
        for key in path:
            value = value[key]
        return value
    return None


def words_of(value: Any) -> set[str]:
    return {word for _, text in leaves_of(value) for word in WORDS.findall(str(text)) if word.strip()}


def is_telling(word: str) -> bool:
    """A number or a flag may be the same in two places by chance."""
    return word not in ("true", "false", "None") and not word.replace(".", "").isdecimal()


def leaves_of(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves_of(item, (*path, key))
    else:
        yield path, value
