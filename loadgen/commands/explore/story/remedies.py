"""Gives the usual remedies for each kind of race."""

from loadgen.commands.explore.story.evidence import RaceEvidence, contested
from loadgen.results.races import RaceKind
from loadgen.stores.kinds import KINDS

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
    "error": [
        "Expect the other request: handle the conflict or the missing row, and retry or refuse with a 409.",
        "Or do the steps in one transaction that locks what it reads.",
    ],
}


_ACROSS_REQUESTS = ["Have the write carry what was read (If-Match, or a version), and refuse it if that has changed."]


def remedies(kind: RaceKind, evidence: RaceEvidence) -> list[str]:
    stores = [KINDS[name] for name in {each.store for each in evidence.anomaly.resources or contested(evidence)}]
    if kind not in _REMEDIES or not (stores or kind == "error"):
        return []
    if not (evidence.schedule.hold or evidence.schedule.together) and kind != "error":
        return _ACROSS_REQUESTS
    if kind in ("stale fill", "deadlock", "error"):
        return _REMEDIES[kind]
    if len(stores) == 1 and stores[0].race_remedies:
        return list(stores[0].race_remedies)
    return [remedy for store in stores if store.is_outside for remedy in store.race_remedies] + _REMEDIES[kind]
