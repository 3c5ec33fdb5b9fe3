"""Tells a refused log-in, which explains why tasks then go wrong, from a refusal that set-up gets past."""

from collections.abc import Iterable

from loadgen.history.operation import Operation

_DENIED = (401, 403, 407, 429)
# A sign-up that finds its account there already has what it wanted.
_ALREADY_THERE = 409
# What the losers of a fair race get, logged in or not.
_LOST_A_RACE = (409, 410, 412, 423, 429)
_READS = ("GET", "HEAD")
_LONGEST_QUOTED = 200


def standing_refusal(before: Operation | None, operations: Iterable[Operation]) -> Operation | None:
    """The first refusal in one user's set-up that nothing after it made good."""
    for operation in operations:
        if before is None:
            if operation.is_refusal and not operation.allowed and operation.status != _ALREADY_THERE:
                before = operation
        elif operation.outcome == "ok" and _makes_good(operation, before):
            before = None
        elif operation.status in _DENIED and not operation.allowed and not _is_denied_write(before):
            before = operation
    return before


def _makes_good(later: Operation, refused: Operation) -> bool:
    """A retry does, and so does a log-in after a probe or a sign-up. Nothing else mends a log-in that was denied."""
    if (later.method, later.path) == (refused.method, refused.path):
        return True
    return later.method not in _READS and not _is_denied_write(refused)


def _is_denied_write(operation: Operation) -> bool:
    return operation.status in _DENIED and operation.method not in _READS


def went_wrong(operation: Operation) -> bool:
    """Whether this request of a task could be the result of a set-up that failed."""
    return operation.outcome != "ok" and not operation.allowed and operation.status not in (None, *_LOST_A_RACE)


def explain(refusals: list[Operation]) -> str:
    """For the standing refusals of the users whose tasks went wrong."""
    if not refusals:
        return ""
    first = refusals[0]
    # Whole or not at all: a credential that is cut in two would not be recognised and masked.
    answer = f": {first.body.strip()}" if 0 < len(first.body) <= _LONGEST_QUOTED and not first.truncated else ""
    return (
        f"Tasks went wrong for users whose {first.phase} was refused. In {first.name}, {first.method} {first.path} "
        f"got {first.status}{answer}. Mend that request first, or give it allow={first.status} if that is expected."
    )
