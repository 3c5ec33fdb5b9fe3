"""Learns the narrowest pattern that the values of equal runs all fit."""

import itertools
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from loadgen.commands.explore.oracle.patterns import (
    CUTS,
    Bag,
    Fields,
    Hole,
    Items,
    MovingTime,
    Pattern,
    Same,
    Span,
    Text,
    Unordered,
    leaves_of,
    words_of,
)
from loadgen.stores.tokens import UUID, as_time

# A clock that counts whole seconds can be one ahead or behind.
_CLOCK_SLACK_S = 1.5
# Beyond this many, rows are lined up in their order, and not by trying each with each.
_MOST_LINED_UP = 150
# Values that vary by themselves hardly ever end in so many equal digits by chance.
_SHORTEST_ENDING = 4
_ONE_VALUE = re.compile(rf"{UUID}|[\d.+-]+(e-?\d+)?")
_UP_TO_A_JOINT = re.compile(r"^(?:.+[-_.])?", re.DOTALL)

Sample = tuple[Any, Span]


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
    for at in range(cut, len(CUTS)):
        pieces = [CUTS[at].findall(value) for value in values]
        if len(set(map(len, pieces))) > 1:
            break
        if len(pieces[0]) > 1:
            return Text(each_of(pieces, at + 1), at)
    return _clock(samples) or _hole(values)


def shared_start(texts: Sequence[str]) -> str:
    alike = itertools.takewhile(lambda each: len(set(each)) == 1, zip(*texts, strict=False))
    return "".join(each[0] for each in alike)


def _hole(texts: list[str]) -> Hole:
    """What is only joined to a token, as by a dash, is kept. The start of a UUID or a number is a part of it."""
    start, end = shared_start(texts), shared_start([each[::-1] for each in texts])
    digits = "".join(itertools.takewhile(str.isdigit, end))
    if all(map(_ONE_VALUE.fullmatch, texts)):
        start = end = ""
    start, end = (_UP_TO_A_JOINT.findall(each)[0] for each in (start, end))
    return Hole(list(texts), start, max(end, digits if len(digits) >= _SHORTEST_ENDING else "", key=len)[::-1])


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


def _line_up(known: Sequence[Any], members: Sequence[Any]) -> dict[int, int]:
    """Gives the index of the known member that goes with each of the new ones, as far as there are enough."""
    if max(len(known), len(members)) > _MOST_LINED_UP:
        return {at: at for at in range(min(len(known), len(members)))}
    old, new = (
        [{(path, word) for path, text in leaves_of(each) for word in words_of(text)} for each in side]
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


def _clock(samples: Sequence[Sample]) -> MovingTime | None:
    ahead = [time - span.started for text, span in samples if (time := as_time(text, span.started)) is not None]
    slack_s = max(span.finished - span.started for _, span in samples) + _CLOCK_SLACK_S
    if len(ahead) < len(samples) or max(ahead) - min(ahead) > slack_s:
        return None
    return MovingTime((max(ahead) + min(ahead)) / 2, slack_s)
