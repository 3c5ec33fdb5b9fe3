"""Reads the deadlocks that Postgres broke from its log, which alone holds the statements of both sides."""

import re
from collections import Counter

from loadgen.profiler.explain.database import quote
from loadgen.results.findings import Finding, Statement
from loadgen.stores.postgres.sql import without_values

# After the first line of a message, each further line begins with a tab.
_DETAIL = re.compile(r"DETAIL:  (Process \d+ waits for .*(?:\n\t.*)*)")
_WAIT = re.compile(r"Process (\d+) waits for (\w+) on ")
_STATEMENT = re.compile(r"^\tProcess (\d+): (.*?)(?=^\tProcess \d+: |\Z)", re.MULTILINE | re.DOTALL)


def from_log(log: str) -> Finding | None:
    cycles = [tuple(sorted(_sides(detail))) for detail in _DETAIL.findall(log)]
    if not cycles:
        return None
    # The shortest cycle is the easiest to read, and the longer ones are mostly the same mistake.
    sides = min(Counter(cycles).most_common(), key=lambda counted: len(counted[0]))[0]
    times = "a deadlock" if len(cycles) == 1 else f"{len(cycles):,} deadlocks"
    waits = " and ".join(
        f"{quote(sql)}{f' in {count} transactions' if count > 1 else ''} waited for {mode}"
        for (sql, mode), count in Counter(sides).items()
    )
    return Finding(
        kind="deadlock",
        message=f"Postgres broke {times} by aborting a transaction: {waits}, each on a lock that another of them "
        "held. Take locks in the same order in every transaction.",
        statements=[Statement("deadlocked", sql, mode) for sql, mode in sides],
    )


def _sides(detail: str) -> list[tuple[str, str]]:
    modes = dict(_WAIT.findall(detail))
    return [(without_values(sql), modes.get(pid, "a lock")) for pid, sql in _STATEMENT.findall(detail)]
