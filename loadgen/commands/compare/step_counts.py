"""Compares what one request sends to its stores in the candidate and in the baseline. Counts carry no noise."""

from collections.abc import Iterator, Sequence

import msgspec

from loadgen.profiler.explain.ranking import LEADING_SHARE, is_named_cause
from loadgen.profiler.explain.sources import Sources
from loadgen.profiler.traffic import StepCount, StepShape
from loadgen.results.findings import Finding, Statement
from loadgen.stores.kinds import KINDS, kind_of
from loadgen.wording import counted

_FEWEST_MORE_ROWS = 50


def with_counts(findings: Sequence[Finding], before: Sources, after: Sources, slowed: Sequence[str]) -> list[Finding]:
    """Each growth opens the finding about the same step, or else is a finding of its own, after the large causes."""
    merged = list(findings)
    position = next((n for n, each in enumerate(merged) if not _leads(each)), len(merged))
    for name in slowed or after.operations:
        for opening, grown in _growths(name, before, after):
            same = (n for n, each in enumerate(merged) if _is_about(each, grown))
            if (index := next(same, None)) is not None:
                known = merged.pop(index)
                grown = msgspec.structs.replace(known, message=f"{opening} {known.message}", operation=name)
                position -= index < position
            merged.insert(position if index is None else min(index, position), grown)
            position += 1
    return merged


def _leads(finding: Finding) -> bool:
    return finding.kind in ("deadlock", "leak") or (is_named_cause(finding) and (finding.share or 0) >= LEADING_SHARE)


def _is_about(finding: Finding, grown: Finding) -> bool:
    same_step = [each.sql for each in finding.statements[:1]] == [grown.statements[0].sql]
    return same_step and finding.operation in (None, grown.operation)


def _growths(name: str, before: Sources, after: Sources) -> Iterator[tuple[str, Finding]]:
    old, new = (_counts(name, side) for side in (before, after))
    if old is None or new is None:
        return
    for store in sorted({shape.store for shape in new}):
        kind = KINDS[store]
        was = {shape.text: count for shape, count in old.items() if shape.store == store}
        now = {shape: count for shape, count in new.items() if shape.store == store}
        first, second = (StepCount(*map(sum, zip(StepCount(0, 0), *side.values(), strict=True))) for side in (was, now))
        gains = {shape: _difference(count, was.get(shape.text, StepCount(0, 0))) for shape, count in now.items()}
        rows = f"{counted(first.rows, 'row')} a request became {second.rows:,}"
        more_rows = second.rows >= max(2 * first.rows, first.rows + _FEWEST_MORE_ROWS) and not kind.is_outside
        if second.steps > first.steps:
            shape = max(gains, key=lambda shape: gains[shape].steps)
            change = f"{counted(first.steps, kind.profile_words.step)} a request became {second.steps:,}"
        elif more_rows:
            shape, change, more_rows = max(gains, key=lambda shape: gains[shape].rows), rows, False
        else:
            continue
        # One request alone may have missed a cache that the load mostly hit.
        if shape.count < now[shape].steps * after.operations[name].requests / 2:
            continue
        origin = after.of_shape(shape, name)
        place = f", at {origin.frame.place}" if origin.frame else ""
        opening = f"In `{name}`, {change}{place}{f', and {rows}' if more_rows else ''}."
        message = f"{opening} Most of the increase is {origin.quote(shape.text)}."
        yield (
            opening,
            origin.place(Finding(kind=kind_of(store), message=message, statements=[Statement("grew", shape.text)])),
        )


def _counts(name: str, side: Sources) -> dict[StepShape, StepCount] | None:
    requests = {name: each.requests for name, each in side.operations.items()}
    return side.traffic.of_one_request(name, requests) if name in requests else None


def _difference(count: StepCount, other: StepCount) -> StepCount:
    return StepCount(count.steps - other.steps, count.rows - other.rows)
