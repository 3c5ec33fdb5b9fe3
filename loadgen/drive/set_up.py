"""Tells a refused log-in, which explains why tasks then go wrong, from a refusal that set-up gets past."""

from collections.abc import Iterable

from loadgen.history.operation import READ_METHODS, Operation

_DENIED = (401, 403, 407, 429)
# A sign-up that finds its account there already has what it wanted.
_ALREADY_THERE = 409
# What the losers of a fair race get, logged in or not.
_LOST_A_RACE = (409, 410, 412, 423, 429)
_LONGEST_QUOTED = 200


def standing_refusal(before: Operation | None, operations: Iterable[Operation]) -> Operation | None:
    """The first refusal in one user's set-up that nothing after it made good."""
    for operation in operations:
        if before is None:
            if operation.is_refusal and not operation.allowed and operation.status != _ALREADY_THERE:
                before = operation
        elif operation.outcome == "ok" and _makes_good(operation, before):
            before = None
        elif not operation.allowed and _is_likelier_cause(operation, before):
            before = operation
    return before


def _makes_good(later: Operation, refused: Operation) -> bool:
    """A retry does, and so does a log-in after a probe or a sign-up. Nothing else mends a log-in that was denied."""
    if (later.method, later.path) == (refused.method, refused.path):
        return True
    return later.method not in READ_METHODS and not _is_denied_write(refused)


def _is_likelier_cause(denied: Operation, before: Operation) -> bool:
    """A denied write is taken for the log-in, unless one came before it. A denied read is more likely its result."""
    return _is_denied_write(denied) and not _is_denied_write(before)


def _is_denied_write(operation: Operation) -> bool:
    return operation.status in _DENIED and operation.method not in READ_METHODS


def went_wrong(operation: Operation) -> bool:
    """Whether this request of a task could be the result of a set-up that failed."""
    return operation.outcome != "ok" and not operation.allowed and operation.status not in (None, *_LOST_A_RACE)


def explain(refusal: Operation) -> str:
    """For a standing refusal of a user whose tasks went wrong."""
    # Whole or not at all: a credential that is cut in two would not be recognised and masked.
    answer = f": {refusal.body.strip()}" if 0 < len(refusal.body) <= _LONGEST_QUOTED and not refusal.truncated else ""
    return (
        f"Tasks went wrong for users whose {refusal.phase} was refused. "
        f"In {refusal.name}, {refusal.method} {refusal.path} got {refusal.status}{answer}. "
        f"Mend that request first, or give it allow={refusal.status} if that is expected."
    )
