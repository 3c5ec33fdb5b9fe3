"""Orders findings: causes before their symptoms, and otherwise by share of request time."""

import heapq
import math
from collections.abc import Sequence
from functools import partial

from loadgen.installed import installed_as
from loadgen.profiler.explain.totals import MINOR_SHARE
from loadgen.results.findings import Finding
from loadgen.stores.kinds import is_database

# A cause of this size goes before any symptom, whose share is mostly a guess at the same queueing.
LEADING_SHARE = 0.25
_WASTE = ("n-plus-one", "scan")
_NAMED = ("lock", "blocking-call", "n-plus-one", "scan", "idle-transaction")


def is_named_cause(finding: Finding) -> bool:
    """Whether it names a fault, and not just a place where time goes, such as a full pool or a slow statement."""
    if finding.kind == "lock" and installed_as(finding.file or ""):
        return False  # It is often a client's own lock, at which calls queue behind a slow one.
    return finding.kind in _NAMED or any(statement.role == "blocked" for statement in finding.statements)


def is_minor(finding: Finding) -> bool:
    """Says whether it is too small to be called the cause. Needless work is worth ending at any size."""
    return (finding.share or 0.0) < MINOR_SHARE and finding.kind not in _WASTE


def rank(findings: Sequence[Finding]) -> list[Finding]:
    return sorted(findings, key=partial(_order, beside=findings))


def join(seen: Sequence[Finding], measured: Sequence[Finding]) -> list[Finding]:
    """Merges a profile's findings with those `seen` during its rounds: deadlocks, leaks, errors and hangs."""
    # The log's account of a deadlock has the statements, where the statistics have only a count.
    logged = any(finding.kind == "deadlock" and finding.statements for finding in seen)
    measured = [
        each for each in measured if not ((logged and each.kind == "deadlock") or (seen and each.kind == "time"))
    ]

    def order(finding: Finding) -> tuple[int, float]:
        still_blocked = (each for each in seen if is_database(each.kind) and _says_the_same(finding, each))
        return min(_order(each, measured) for each in (finding, *still_blocked))

    return sorted(
        [*measured, *(each for each in seen if not any(_says_the_same(m, each) for m in measured))], key=order
    )


def _says_the_same(measured: Finding, seen: Finding) -> bool:
    """Whether the measured finding says all that one sample after a time-out showed."""
    if seen.kind == "hang":
        return bool(seen.file) and len(seen.sites) == 1 and (seen.file, seen.line) == (measured.file, measured.line)
    if is_database(seen.kind):
        blocked = [{each.sql for each in f.statements if each.role == "blocked"} for f in (measured, seen)]
        return not blocked[0].isdisjoint(blocked[1])
    return seen.kind == measured.kind == "idle-transaction"


def across_variants(earlier: Sequence[Finding], later: Sequence[Finding]) -> list[Finding]:
    """Merges the findings of two variants. Each list keeps its own order."""
    return list(heapq.merge(earlier, later, key=_order))


def _order(finding: Finding, beside: Sequence[Finding] = ()) -> tuple[int, float]:
    """What was merely seen after a time-out has no share, and comes after what was measured.

    But sessions that were still blocked then tell more than a symptom which leaves most of the time unexplained.
    """
    share = finding.share or 0.0
    if finding.kind == "time":
        return 3, -MINOR_SHARE
    if finding.kind == "cpu" and not finding.file:
        # What uses the CPU, and any large cause, says more than the bare fact that it has run out.
        using = (each.share or 0.0 for each in beside if each.kind in _WASTE or (each.kind == "cpu" and each.file))
        share = math.nextafter(min(share, LEADING_SHARE, *using), 0.0)
    if is_database(finding.kind) and finding.share is None and is_named_cause(finding):
        return 3, -0.5
    leads = is_named_cause(finding) and (share >= LEADING_SHARE or (finding.kind == "idle-transaction" and not share))
    return {"deadlock": 0, "leak": 1}.get(finding.kind, 2 if leads else 3), -share
