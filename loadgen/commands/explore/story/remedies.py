"""Gives the usual remedies for each kind of race."""

from loadgen.commands.explore.oracle.rules import Lasting, losers
from loadgen.commands.explore.story.evidence import RaceEvidence, contested
from loadgen.commands.explore.story.kinds import surplus
from loadgen.commands.explore.story.meetings import Meeting
from loadgen.results.races import RaceKind
from loadgen.stores.access import common, total
from loadgen.stores.base import Store
from loadgen.stores.kinds import KINDS
from loadgen.stores.server_log import FOR_A_GAP

_REMEDIES: dict[RaceKind, list[str]] = {
    "lost update": [
        "Change the value in one statement, as in UPDATE ... SET n = n + 1.",
        "Or read the row with SELECT ... FOR UPDATE, in the transaction that writes it.",
        "Or keep a version column, write WHERE version = the one that was read, and retry if no row matched.",
    ],
    "duplicate": [
        "Add a unique constraint, and insert with ON CONFLICT or handle its error.",
        "Or hold a lock on the key from the look-up to the commit, such as pg_advisory_xact_lock.",
    ],
    "check then act": [
        "Put the condition in the write, as in UPDATE ... WHERE NOT used, and go on only if a row matched.",
        "Or lock what is checked with SELECT ... FOR UPDATE, in the transaction that acts on it.",
    ],
    "write skew": [
        "Lock every row that the rule depends on, or one row that stands for them all, before reading.",
        "Or run the transaction as SERIALIZABLE, and retry it when Postgres rolls it back.",
    ],
    "stale fill": [
        "Hold the row's lock (FOR SHARE) until the fill has landed, and invalidate under the writer's lock.",
        "Or put a version in the entry or its key. A short expiry only limits how long it is wrong.",
    ],
    "deadlock": [
        "Take the locks in one order everywhere, such as by id.",
        "Or, where Postgres detects it, retry the transaction that it rolls back.",
    ],
    "read skew": [
        "Read it all in one statement, or in one REPEATABLE READ transaction.",
        "And have the writer make all of its changes in one transaction.",
    ],
    "shared state": [
        "Keep what belongs to one request in a local variable or a ContextVar, not in a global or on a shared object.",
        "If it is a cache, or a scratch key or table, put all that it depends on in its key, such as the user.",
    ],
    "lock in one process": [
        "Lock in the store, which every process shares: SELECT ... FOR UPDATE, an advisory lock, or SET NX in Redis.",
        "Or explore the service with as many processes as it has in production, to see whether it is then safe.",
    ],
    "before commit": [
        "Queue the job after the commit, and after all else that the job depends on.",
        "Or have the framework do so, as with Django's transaction.on_commit or Celery's delay_on_commit.",
        "Or write the job to an outbox table in the same transaction, and have a worker take it from there.",
    ],
    "error": [
        "Expect the other request: handle the conflict or the missing row, and retry or refuse with a 409.",
        "Or do the steps in one transaction that locks what it reads.",
    ],
}


_ACROSS_REQUESTS = ["Have the write carry what was read (If-Match, or a version), and refuse it if that has changed."]
_READ_ACROSS_REQUESTS = [
    "Serve what must agree in one request, or give each answer a version for the caller to compare."
]
_READ_BACK = ["Take the value from the write itself, as with UPDATE ... RETURNING or the answer to INCR."]
_READ_FROM_CACHE = ["Read it all in one command (MGET), MULTI or Lua script, and write it all in one too."]
_ONE_CONNECTION = [
    "The two used one connection, and so one's COMMIT or ROLLBACK ended the other's transaction. Give each request a "
    "connection of its own, or hold a lock from its first write to the end of its transaction."
]
_INSIDE = [
    "Take the service's own locks in one order everywhere, such as by id, or use one lock for both.",
    "To see the lines that wait, send these tasks as a burst with `loadgen run`, which records the stacks of a hang.",
]
_IN_MEMORY = [
    "No look-up was seen as a step. If the check is in memory, claim the key before the first await or call, and let "
    "other requests wait for that one result.",
    "If it is in a trigger or a function, or there are several processes, claim it in a store: a unique constraint, or "
    "SET NX in Redis.",
]
_FOR_WHAT_LASTS: dict[Lasting, str] = {
    "left taken": "Give back the lock or the slot on every way out of the handler, as in a finally block.",
    "taken unseen": "Take only what was read, by its ids or its number. Or read and take in one step, as with "
    "DELETE ... RETURNING, or with both commands in one MULTI.",
    "passed over": "Move the cursor only as far as the last item that was read, and not to the newest or to now.",
    "given to neither": "Take the item from the write itself, as with UPDATE ... RETURNING, and not by a later read.",
    "newest row": "Make both writes under one lock, or order the rows by a version that the other write gives out.",
}
_ALREADY_GUARDED = [
    "The store turned down A's write, which thus has its condition already. Do the rest, and answer, by whether that "
    "write matched. Or accept the race if it is harmless."
]
_REFUSED_TOO_LATE = [
    "A is refused, but only after it has written. Undo that on the way out, or accept the race if it is harmless."
]


def remedies(kind: RaceKind, evidence: RaceEvidence) -> list[str]:
    """A kind that is unsure has none."""
    if lasting := evidence.anomaly.lasting:
        return [_FOR_WHAT_LASTS[lasting]]
    if kind not in _REMEDIES:
        return []
    schedule, meeting = evidence.schedule, Meeting(evidence)
    stores = [
        KINDS[name] for name in sorted({each.store for each in evidence.anomaly.resources or contested(evidence)})
    ]
    steps = evidence.raced.steps
    if kind == "error" and (known := [each for step in steps for each in step.meaning.error_remedies]):
        return list(dict.fromkeys(known))
    if kind == "shared state" and evidence.foreign_ends:
        return _ONE_CONNECTION
    databases = (KINDS[step.seen.wire.store] for step in steps if KINDS[step.seen.wire.store].speaks_sql)
    usual = _REMEDIES | {name: list(own) for name, own in next(databases, Store).sql_remedies.items()}
    if kind in ("error", "before commit", "stale fill", "shared state", "lock in one process"):
        return usual[kind]
    if kind == "deadlock" and any(step.awaited and step.awaited.is_gap for step in steps):
        return [FOR_A_GAP, *usual[kind][1:]]
    if kind == "deadlock":
        return _INSIDE if evidence.hangs_inside else usual[kind]
    if not (schedule.hold or schedule.together):
        return _READ_ACROSS_REQUESTS if kind == "read skew" else _ACROSS_REQUESTS
    if kind == "read skew":
        if all(meeting.writes) and not meeting.saw_half():
            return _READ_BACK
        return _READ_FROM_CACHE if stores and all(store.is_cache for store in stores) else usual[kind]
    outside = [remedy for store in stores if store.is_outside for remedy in store.race_remedies]
    if kind in ("duplicate", "check then act") and not any(meeting.stale_reads):
        return _IN_MEMORY + outside
    if kind in ("duplicate", "check then act") and schedule.hold and not evidence.anomaly.failures:
        if meeting.is_guarded:
            return outside + _ALREADY_GUARDED
        if (schedule.pair.a, schedule.request or 0) in losers(evidence.raced, [evidence.a_then_b]):
            return outside + _REFUSED_TOO_LATE
    # The fix lies in the store that was read, wherever the harm is.
    decided_on = meeting.decided_on
    if kind == "lost update":  # What else was read, such as a table of jobs, has no part in it.
        decided_on = common(decided_on, evidence.anomaly.resources)
    read = [KINDS[name] for name in sorted({each.store for each in decided_on})] or stores
    if read and all(store.race_remedies for store in read):
        return [*dict.fromkeys([*outside, *(remedy for store in read for remedy in store.race_remedies)])]
    # A row that is not there yet can be neither locked nor named in a condition.
    if kind == "check then act" and _fails_to_add(evidence, meeting):
        return outside + usual["duplicate"]
    return outside + usual["write skew" if kind == "check then act" and _counts_rows(evidence, meeting) else kind]


def _fails_to_add(evidence: RaceEvidence, meeting: Meeting) -> bool:
    """Whether a look-up found no row, and the write of that row then failed."""
    missing = total(step.access for side in meeting.stale_reads for step in side if not step.seen.wire.rows).reads
    return any(step.seen.wire.error and common(step.access.writes, missing) for step in evidence.raced.steps)


def _counts_rows(evidence: RaceEvidence, meeting: Meeting) -> bool:
    return bool(meeting.decided_on) and meeting.decided_on <= surplus(evidence)
