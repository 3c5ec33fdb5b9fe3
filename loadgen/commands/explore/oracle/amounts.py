"""Finds the numbers that vary only a little between equal runs, and that an overlap leaves far from there.

An amount such as the seconds since a timer was started is never the same twice, and yet it cannot be just anything.
"""

import collections
import re
import statistics
from collections.abc import Sequence

from loadgen.commands.explore.conflicts import Catalogues
from loadgen.commands.explore.oracle.expectation import Fitted, Mismatch
from loadgen.commands.explore.oracle.facts import KEY, plain
from loadgen.commands.explore.oracle.patterns import Hole, Path, value_at
from loadgen.commands.explore.oracle.stale_reads import stale_reads, stale_writes
from loadgen.commands.explore.outcome import Outcome, is_moved_id
from loadgen.stores.access import Resource, Resources, common, total

_NUMBER = re.compile(r"-?\d{1,18}(\.\d+)?([eE]-?\d{1,2})?")
# A duration or a random number strays further from any straight line than this share of its size.
_STEADY = 0.1
# An amount is far off if it misses that line by this share of its size, and by this many times what any control did.
_FAR_SHARE, _FAR_TIMES = 0.2, 3


def far_off(mismatch: Mismatch, raced: Outcome, catalogue: Catalogues) -> Resources:
    """Gives where such an amount was written after a stale read. With no such cause, it may be a slow request's."""
    if not (raced.held and (ours := _amounts(mismatch.fitted))):
        return frozenset()
    order = mismatch.expected
    usual = list(zip(order.runs, map(_amounts, order.fitted), strict=True))
    found = frozenset(
        place[0]
        for place, amount in ours.items()
        if all(place in own for _, own in usual)
        and _is_far(raced.started, amount, [run.started for run, _ in usual], [own[place] for _, own in usual])
    )
    if not found:
        return found
    stale = (*(write for _, write in stale_reads(raced, catalogue)), *stale_writes(raced, catalogue))
    return common(found, total(step.access for step in stale).writes | raced.unexplained) if stale else frozenset()


def _is_far(time: float, amount: float, times: Sequence[float], amounts: Sequence[float]) -> bool:
    """The amount may grow with the clock. Any two lie on a line, so it takes three to show that."""
    slope, start = (
        statistics.linear_regression(times, amounts) if len(set(times)) > 2 else (0, statistics.mean(amounts))
    )
    stray = max(abs(each - start - slope * at) for at, each in zip(times, amounts, strict=True))
    due = start + slope * time
    is_steady = stray < _STEADY * min(map(abs, amounts))
    return is_steady and abs(amount - due) > _FAR_SHARE * abs(due) + _FAR_TIMES * stray


def _amounts(fitted: Fitted) -> dict[tuple[Resource, str, Path], float]:
    """Gives by how much each varying number has changed. Those of rows or messages that are alike are added up."""
    found: dict[tuple[Resource, str, Path], float] = collections.defaultdict(float)
    for fact, pattern in (each for each in fitted if not each[0].request):
        for path, part in pattern.varying():
            text = str(value_at(fact.cells, path)) if isinstance(part, Hole) and path[:1] != (KEY,) else ""
            if _NUMBER.fullmatch(text) and not is_moved_id(text):
                old = str(value_at(plain(fact.change.before), path)) if fact.verb == "changed" and fact.change else ""
                before = float(old) if _NUMBER.fullmatch(old) else 0
                found[fact.resource, repr((fact.group, pattern)), path] += float(text) - before
    return found
