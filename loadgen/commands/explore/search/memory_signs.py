"""Finds the signs, in runs that should be equal, that a service keeps state in its memory."""

import collections
import itertools
import re
from collections.abc import Collection, Mapping

from loadgen.commands.explore.oracle.expectation import Expectation, Variation
from loadgen.commands.explore.oracle.patterns import Bag, Hole, Pattern, Text
from loadgen.commands.explore.outcome import Outcome
from loadgen.commands.explore.schedules import Actor
from loadgen.stores.tokens import looks_random, split


def served_from_memory(*rounds: Mapping[Actor, Outcome]) -> list[Actor]:
    """Gives those who are sometimes answered with no step at all, though the same request at other times only reads."""
    steps = collections.defaultdict(list)
    for actor, run in (each for runs in rounds for each in runs.items() if not each[1].access(each[0]).writes):
        sent = tuple((each.method, each.path, each.status) for each in run.operations[actor])
        reads = any(step.access.reads for step in run.steps_of(actor) if not step.later)
        steps[actor.task, actor.request, sent].append((actor, reads))
    return [seen[0][0] for seen in steps.values() if len({reads for _, reads in seen}) > 1]


def telling_holes(expected: Expectation) -> list[tuple[Variation, Pattern]]:
    """Gives what varied and is no time and no random token. It may be chance, or come from the service's memory."""
    parts = (
        (each, part)
        for each in expected.variations
        for part in (each.pattern.leaves() if isinstance(each.pattern, Text) else [each.pattern])
    )
    return [
        (each, part)
        for each, part in parts
        if isinstance(part, Bag) or (isinstance(part, Hole) and not all(map(_is_token, part.samples)))
    ]


def _is_token(sample: object) -> bool:
    return isinstance(sample, str) and any(map(looks_random, [sample, *split(sample)]))


def place_of(hole: tuple[Variation, Pattern]) -> object:
    return hole[0].fact.group, hole[0].path


def shared_place(hole: tuple[Variation, Pattern]) -> object:
    """A column or a header is the same one whichever request has it, and a field of a body is not."""
    fact, path, _ = hole[0]
    return path if fact.request and path[:1] == ("headers",) else (fact.resource, path)


def may_be_memory(expected: Expectation, known_not_to_be: Collection[object]) -> bool:
    """A number that goes up and down is chance or a duration. Anything else is worth a restart to find out."""
    for hole in telling_holes(expected):
        if isinstance(part := hole[1], Hole) and shared_place(hole) not in known_not_to_be:
            numbers = [float(each) for each in part.samples if re.fullmatch(r"-?\d+(\.\d+)?", str(each))]
            rises = {round(new - old, 9) for old, new in itertools.pairwise(numbers)}
            if len(numbers) < len(part.samples) or len(rises) == 1 or len(set(numbers)) == 2:
                return True
    return False


def shows_chance(cold: Expectation, warm: Expectation, later: Expectation) -> bool:
    """Whether the `cold` runs, each just after a restart, may only have drawn the same lot.

    Memory gives the `warm` runs that followed them the same too, and seldom returns to a value in `later` ones.
    """
    known = set(map(place_of, telling_holes(cold)))
    holes = (hole[1] for hole in telling_holes(later) if place_of(hole) not in known)
    recurs = any(isinstance(each, Hole) and len(set(map(repr, each.samples))) < len(each.samples) for each in holes)
    return recurs or not known.issuperset(map(place_of, telling_holes(warm)))
