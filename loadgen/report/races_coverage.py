"""How every report words a recording: how its client ended, and what became of each operation."""

import collections
from typing import get_args

from loadgen.report.tables import Table
from loadgen.report.text import one_line
from loadgen.results.races import Coverage, Covered, Recorded
from loadgen.results.result import Result
from loadgen.wording import counted

HEADING = "Coverage"
MOST_OPERATIONS = 60
_RACED = "Raced means put to the test, whether or not a race was found."
# What a pass does not cover comes first, so that a table which is cut short keeps it.
_ORDER: tuple[Coverage, ...] = ("skipped", "never ok", "raced", "read-only")


def operations(result: Result) -> list[Covered]:
    found = result.explored.operations if result.explored else []
    return sorted(found, key=lambda each: (_ORDER.index(each.coverage), each.name.partition(" ")[2], each.name))


def name(result: Result, operation: Covered) -> str:
    return one_line(operation.name, 200) + _in_variant(result, operation.variant)


def table(result: Result, most: int | None = MOST_OPERATIONS) -> Table:
    every = operations(result)
    shown, racing = every[:most], _racing(result)
    rows = [
        [name(result, each), each.coverage, f"{each.requests:,}", f"{each.explored:,}", _remark(each, racing)]
        for each in shown
    ]
    width = 5 if any(row[-1] for row in rows) else 4
    notes = [
        _RACED * any(each.coverage == "raced" for each in shown),
        f"report.html lists {counted(len(every) - len(shown), 'more operation')}." * (len(every) > len(shown)),
    ]
    return Table(
        ["operation", "coverage", "sent", "explored", "remark"][:width],
        [[*row[:width]] for row in rows],
        prose=(1, 4),
        note=" ".join(filter(None, notes)),
    )


def summary(result: Result) -> list[str]:
    """A sentence for each recording."""
    return [_summary(result, each) for each in result.explored.recordings] if result.explored else []


def problems(result: Result) -> list[tuple[str, str]]:
    """For each client that did not end well: what happened, and the last lines of its output."""
    found = []
    for each in result.explored.recordings if result.explored else ():
        if each.problem:
            said, _, output = each.problem.partition("\n")
            variant = f"In {one_line(each.variant, 80)}: " * (len(result.variants) > 1)
            found.append((variant + one_line(said, 1500), "\n".join(line[:300] for line in output.splitlines())))
    return found


def _summary(result: Result, recorded: Recorded) -> str:
    own = [each for each in operations(result) if each.variant == recorded.variant]
    counts = collections.Counter(each.coverage for each in own)
    parts = ", ".join(f"{counts[coverage]:,} {coverage}" for coverage in get_args(Coverage) if counts[coverage])
    text = (
        f"Recorded {counted(recorded.requests, 'request')} in {recorded.duration_s:.1f} s"
        f"{_in_variant(result, recorded.variant)}"
    )
    joint = "and kept to" if sum(each.requests for each in own) < recorded.requests else "of"
    text += f", {joint} {counted(len(own), 'operation')}: {parts}." if parts else "."
    if recorded.overlapped:
        text += f" {counted(recorded.overlapped, 'request')} came in parallel; all were passed on one at a time."
    return text


def _racing(result: Result) -> collections.Counter[tuple[str, str]]:
    return collections.Counter(
        (race.variant, task) for race in result.races for task in set().union(race.tasks, *race.also)
    )


def _remark(operation: Covered, racing: collections.Counter[tuple[str, str]]) -> str:
    found = racing[operation.variant, operation.name]
    return "; ".join(filter(None, [f"{counted(found, 'race')} found" * bool(found), one_line(operation.reason, 300)]))


def _in_variant(result: Result, variant: str) -> str:
    return f" in {one_line(variant, 80)}" * (len(result.variants) > 1)
