"""Words what a search covered and skipped, and for a recording how its client ended and how each operation fared."""

import collections
from typing import get_args

from loadgen.report.tables import Table
from loadgen.report.text import one_line
from loadgen.results.races import Coverage, Covered, Recorded, Skip
from loadgen.results.result import Result
from loadgen.stores.kinds import KINDS
from loadgen.wording import counted

HEADING = "Coverage"
MOST_OPERATIONS, MOST_SKIPS = 60, 20
_RACED = "Raced means put to the test, whether or not a race was found."
# What a pass does not cover comes first, so that a table which is cut short keeps it.
_ORDER: tuple[Coverage, ...] = ("skipped", "never ok", "raced", "read-only")


def searched(result: Result) -> list[str]:
    """What was searched, and what no search can speak for."""
    if not (explored := result.explored):
        return []
    if explored.recordings and not (explored.pairs or explored.schedules):
        return _recordings(result)
    stores = ", ".join(KINDS[store].in_a_sentence for store in explored.stores)
    why = "did not conflict as the client sent them" if explored.recordings else "could not conflict"
    pruned = f" {counted(explored.pruned, 'other pair')} {why}." * bool(explored.pruned)
    tasks = "requests" if explored.recordings else "tasks"
    return [
        *_recordings(result),
        f"Explored {counted(explored.pairs, 'pair')} of {tasks} in {counted(explored.schedules, 'schedule')} "
        f"and {explored.search_s:.1f} s.{pruned}",
        f"That covers two {tasks} at a time and one switch between them{f', at a step in {stores}' * bool(stores)}. "
        "A race in the service's memory, or among three requests, takes a burst: `loadgen run`.",
    ]


def skips(result: Result) -> list[str]:
    """Those with one reason share a line, since a budget that runs out leaves many."""
    by_reason: dict[str, list[str]] = {}
    for skip in result.explored.skips if result.explored else ():
        by_reason.setdefault(skip.reason, []).append(skipped(result, skip))
    lines = [
        f"Skipped {', '.join(names[:5])}{f' and {len(names) - 5:,} more' * (len(names) > 5)}: {one_line(reason, 600)}"
        for reason, names in by_reason.items()
    ]
    return lines[:MOST_SKIPS] + ["result.json lists more that was skipped."] * (len(lines) > MOST_SKIPS)


def skipped(result: Result, skip: Skip) -> str:
    variant = f" in {skip.variant}" * (len(result.variants) > 1)
    return one_line(f"{' against '.join(skip.tasks) or 'every task'}{variant}", 200)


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


def _recordings(result: Result) -> list[str]:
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
    parts = ", ".join(f"{counts[kind]:,} {kind}" for kind in get_args(Coverage) if counts[kind])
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
