"""Findings from Postgres: who blocks whom, slow statements and deadlocks, traced to the line that sends the SQL."""

import ast
import linecache
import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from loadgen.profiler.code import Frame, syntax_nodes
from loadgen.profiler.explain.totals import LEAST_SHARE, Totals, heaviest
from loadgen.profiler.postgres import MODES, Activity, Blocker, Wait
from loadgen.results.findings import Finding, Statement

_LEAST_RUNNING_SHARE = 0.2
# No query or write takes a table in these modes, only LOCK TABLE and DDL.
_EXPLICIT_MODES = MODES[MODES.index("ShareLock") :]
_PLACEHOLDER = re.compile(r"\$\d+|'\?'|(?<!\w)\d")
_LONGEST_QUOTE = 200


class Sources:
    """The user's files that were seen to run, in which a statement's text is looked for."""

    def __init__(self, seen: Iterable[Frame]) -> None:
        self._seen = set(seen)
        self._lines = [
            (Frame(file, number, ""), _squeeze(text))
            for file in sorted({frame.file for frame in self._seen})
            for number, text in enumerate(linecache.getlines(file), 1)
            if not text.lstrip().startswith("#")
        ]
        self._strings = [string for file in sorted({frame.file for frame in self._seen}) for string in _strings(file)]

    def find(self, sql: str) -> Frame | None:
        """The one line or string with the whole text, or else the text up to a parameter, which drivers rewrite."""
        running = {(frame.file, frame.line) for frame in self._seen}
        for text in (_squeeze(sql), _squeeze(_PLACEHOLDER.split(sql)[0])):
            found = [frame for frame, line in self._lines if len(text) >= 10 and text in line]
            found = found or [frame for frame, string in self._strings if len(text) >= 10 and text in string]
            found = [frame for frame in found if (frame.file, frame.line) in running] or found
            if len(found) == 1:
                return found[0]
        return None


def _strings(file: str) -> list[tuple[Frame, str]]:
    """String constants that span lines, other than docstrings, each at its first line."""
    nodes = syntax_nodes(file)
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    return [
        (Frame(file, node.lineno, ""), _squeeze(node.value))
        for node in nodes
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
        if node.end_lineno != node.lineno and node not in docstrings
    ]


def _squeeze(text: str) -> str:
    return " ".join(text.lower().split()).rstrip(";")


def quote(sql: str) -> str:
    return f"`{sql}`" if len(sql) <= _LONGEST_QUOTE else f"`{sql[:_LONGEST_QUOTE].rpartition(' ')[0]} ...`"


def blocked_seconds(activity: Activity) -> float:
    return sum(sum(blockers.values()) for blockers in activity.blocked.values())


def lock_findings(activity: Activity, queued_seconds: float, sources: Sources, totals: Totals) -> list[Finding]:
    """`queued_seconds` were spent waiting for a pool whose holders were blocked here."""
    findings, blocked = [], blocked_seconds(activity)
    for waits in by_target(activity):
        seconds = sum(sum(blockers.values()) for blockers in waits.values())
        direct, share = totals.share(seconds), totals.share(seconds + queued_seconds * seconds / blocked)
        if share >= LEAST_SHARE:
            queued = f" ({direct:.0%} in Postgres, the rest queued for a pool)" if share - direct > 0.1 else ""
            findings.append(blocking(waits, sources, f"Requests spend {share:.0%} of their time{queued}", share))
    return findings


def by_target(activity: Activity) -> list[dict[Wait, dict[Blocker, float]]]:
    """All who wait for one table have one cause. Rows and advisory locks are told apart by the statement."""
    groups: dict[object, dict[Wait, dict[Blocker, float]]] = defaultdict(dict)
    for wait, blockers in activity.blocked.items():
        groups[wait.table or (wait.target, wait.statement)][wait] = blockers
    return list(groups.values())


def blocking(waits: dict[Wait, dict[Blocker, float]], sources: Sources, opening: str, share: float | None) -> Finding:
    wait = max(waits, key=lambda wait: sum(waits[wait].values()))
    blockers: Counter[Blocker] = Counter()
    for each in waits.values():
        blockers.update(each)
    seen = {blocker: seconds for blocker, seconds in blockers.items() if blocker.running}
    holder = heaviest(seen) or Blocker("", "", "", False)
    took = heaviest({blocker.took: seconds for blocker, seconds in seen.items() if blocker.took}) or ""
    line = sources.find(took or holder.running)
    if not took and holder.mode in _EXPLICIT_MODES:
        line = sources.find(f"lock table {wait.table}") or line
    line = line or sources.find(wait.statement)
    message = f"{opening} waiting for {wait.target} in Postgres: {quote(wait.statement)} waits for {wait.mode}"
    statements = [Statement("blocked", wait.statement, wait.mode)]
    if holder.running:
        message += f", {_describe(holder, took)}"
        statements.insert(0, Statement("blocking", took or holder.running, holder.mode))
    return _finding(f"{message}.", line, share, statements)


def _describe(holder: Blocker, took: str) -> str:
    held = f"holds {holder.mode}" if holder.mode else "holds it"
    if took:
        held += f" from {quote(took)}"
    elif holder.mode in _EXPLICIT_MODES:
        held += " (from LOCK TABLE or DDL)"
    if holder.running == took:
        return f"blocked by a transaction that {held}{' and then sits idle' if holder.idle else ''}"
    doing = "sits idle in its transaction after" if holder.idle else "runs"
    return f"blocked by a transaction that {held} and meanwhile {doing} {quote(holder.running)}"


def slow_statements(activity: Activity, sources: Sources, totals: Totals) -> list[Finding]:
    findings = []
    for sql, events in activity.running.items():
        if (share := totals.share(sum(events.values()))) >= _LEAST_RUNNING_SHARE:
            event = heaviest(events)
            how = "on the CPU" if event == "CPU" else f"waiting on {event}"
            message = f"Requests spend {share:.0%} of their time while Postgres runs {quote(sql)}, mostly {how}."
            findings.append(_finding(message, sources.find(sql), share, [Statement("running", sql)]))
    return findings


def _finding(message: str, line: Frame | None, share: float | None, statements: list[Statement]) -> Finding:
    return Finding(
        kind="postgres",
        file=line.file if line else None,
        line=line.line if line else None,
        message=message + (f" See {line.place}." if line else ""),
        share=share,
        sites=[line.site("statement at")] if line else [],
        statements=statements,
    )
