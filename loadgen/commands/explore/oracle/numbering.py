"""Tells when two runs added the same rows, and the service only numbered them in another order."""

from collections.abc import Sequence

from loadgen.commands.explore.oracle.state import Comparer, Fact
from loadgen.commands.explore.outcome import Outcome
from loadgen.stores.access import Resources

# Two rows get their numbers either way round in one of the serial orders, which must then explain the rest too.
_FEWEST_ROWS = 3


def only_numbers_differ(resources: Resources, one: Outcome, other: Outcome, comparer: Comparer) -> bool:
    """Two batches that take a number for each row share them out in turn. None may be left out or given twice."""
    for resource in resources:
        ours, theirs = ([fact for fact in comparer.facts(each) if fact.resource == resource] for each in (one, other))
        if any((fact.verb, fact.form) != ("added", "row") for fact in ours + theirs):
            return False
        if sorted(fact.text for fact in ours) == sorted(fact.text for fact in theirs):
            return False  # They differ in their times or their links.
        numbered = (column for column in ours[0].cells if _counts_up(ours, column)) if ours else ()
        if not any(_apart(ours, column) == _apart(theirs, column) for column in numbered):
            return False
    return True


def _counts_up(rows: Sequence[Fact], column: str) -> bool:
    places = zip(*(row.cells[column].words for row in rows), strict=False)
    varying = [words for words in places if len(set(words)) > 1]
    if len(rows) < _FEWEST_ROWS or len(varying) != 1 or not all(w.isdecimal() and len(w) < 20 for w in varying[0]):
        return False
    numbers = sorted(map(int, varying[0]))
    return numbers == list(range(numbers[0], numbers[0] + len(rows)))


def _apart(rows: Sequence[Fact], column: str) -> tuple[list[str], list[list[str]]]:
    """The column's values, and the rest of each row."""
    rest = ([str(cell) for name, cell in row.cells.items() if name != column] for row in rows)
    return sorted(str(row.cells[column]) for row in rows), sorted(rest)
