"""Compares the findings of the candidate's profile with the baseline's."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from loadgen.probe.code import Code, Frame, Stack
from loadgen.profiler.explain.ranking import LEADING_SHARE, is_named_cause
from loadgen.profiler.explain.totals import LEAST_SHARE
from loadgen.results.findings import Finding

# Below this many more threads on a line, on average, sampling cannot tell two profiles apart.
_LEAST_THREADS = 0.5
_TAKES_A_LOCK = re.compile(r"\.acquire\(|^with .*lock", re.IGNORECASE)

Threads = Mapping[Stack, float]
"""The mean number of threads in each stack."""


def contrast(
    baseline: str,
    before: Sequence[Finding],
    after: Sequence[Finding],
    crowded: Finding | None = None,
    slowed: Sequence[str] = (),
) -> list[Finding]:
    """Ranks the candidate's findings by how much they grew, since a cost that both sides pay explains no difference.

    `crowded` comes first if none of them grew. A finding of an operation that is not in `slowed` comes last.
    """
    shares = {_cause(finding): finding.share or 0.0 for finding in before}

    def growth(finding: Finding) -> float:
        if finding.kind == "leak" and _cause(finding) not in shares:
            return 1.5
        return 2.0 if finding.kind == "deadlock" else (finding.share or 0.0) - shares.get(_cause(finding), 0.0)

    def compared(finding: Finding) -> Finding:
        share = shares.get(_cause(finding))
        there = f"In {baseline} this takes {share:.0%} of request time." if share else f"It is in {baseline} too."
        there = f"The profile of {baseline} has no such finding." if share is None else there
        return (
            finding
            if finding.kind == "time"
            else msgspec.structs.replace(finding, message=f"{finding.message} {there}")
        )

    def order(finding: Finding) -> tuple[bool, float]:
        # One operation's lock or scan can slow all the others, so a cause that grew much never comes last.
        elsewhere = bool(slowed) and finding.operation not in (None, *slowed) and growth(finding) < LEADING_SHARE
        leads = is_named_cause(finding) and growth(finding) >= LEADING_SHARE
        return elsewhere, -(growth(finding) + 1 if leads else growth(finding))

    ranked = [compared(finding) for finding in sorted(after, key=order)]
    if crowded and all(
        growth(each) < LEAST_SHARE and (each.file, each.line) != (crowded.file, crowded.line) for each in after
    ):
        ranked.insert(0, crowded)
    return ranked


def crowded_line(baseline: str, before: Threads, after: Threads, code: Code) -> Finding | None:
    """Finds the line of the user's code that gained the most threads.

    One profile alone cannot tell threads that hold up requests from workers that wait for work, as at a lock that one
    thread takes and another releases. Beside a faster baseline that has none there, they are the difference.
    """

    def by_line(threads: Threads) -> dict[Frame, float]:
        lines: dict[Frame, float] = defaultdict(float)
        for stack, count in threads.items():
            idle = stack[0].within("threading.py", "wait") or stack[0].within("selectors.py", "select")
            if stack[-1].file and not idle and (frame := code.users(stack)):
                lines[frame] += count
        return lines

    def text(frame: Frame) -> tuple[str, str, str]:
        return Path(frame.file).name, frame.function, frame.source

    old, new = {text(frame): count for frame, count in by_line(before).items()}, by_line(after)
    gains = {frame: count - old.get(text(frame), 0.0) for frame, count in new.items()}
    if not gains or gains[line := max(gains, key=gains.__getitem__)] < _LEAST_THREADS:
        return None
    locks = _TAKES_A_LOCK.search(line.source)
    message = (
        f"On average {new[line]:.1f} threads {'wait for the lock' if locks else 'are'} at {line.quote()}, against "
        f"{old.get(text(line), 0.0):.1f} in {baseline}. No line differs more between the two profiles."
    )
    site = line.site("taken at" if locks else "blocks at")
    return Finding(
        kind="lock" if locks else "blocking-call", file=line.file, line=line.line, message=message, sites=[site]
    )


def _cause(finding: Finding) -> tuple[object, ...]:
    """Identifies a finding without its folders and line numbers, which differ between two revisions."""
    site = next((site for site in finding.sites if (site.file, site.line) == (finding.file, finding.line)), None)
    where = (site.function, site.source) if site else finding.line
    statements = (each.sql for each in finding.statements[:1])
    return finding.kind, finding.process, Path(finding.file or "").name, where, *statements
