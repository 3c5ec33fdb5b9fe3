"""Tells a refused log-in, which explains why tasks then go wrong, from a refusal that set-up gets past."""

from collections.abc import Iterable

from loadgen.history.operation import CONTENDED, READ_METHODS, Operation

_DENIED = (401, 403, 407, 429)
# A sign-up that finds its account there already has what it wanted.
_ALREADY_THERE = 409
_LONGEST_QUOTED = 200


def standing_refusal(before: Operation | None, operations: Iterable[Operation]) -> Operation | None:
    """Returns the first refusal in one user's set-up that no later request made good."""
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
    """Says whether a later success makes up for a refusal.

    A retry does, and so does a log-in after a probe or a sign-up. Only a retry makes up for a log-in that was denied.
    """
    if (later.method, later.path) == (refused.method, refused.path):
        return True
    return later.method not in READ_METHODS and not _is_denied_write(refused)


def _is_likelier_cause(denied: Operation, before: Operation) -> bool:
    """Takes the first denied write for the log-in. A denied read is more likely the result of a failed log-in."""
    return _is_denied_write(denied) and not _is_denied_write(before)


def _is_denied_write(operation: Operation) -> bool:
    return operation.status in _DENIED and operation.method not in READ_METHODS


def went_wrong(operation: Operation) -> bool:
    """Says whether this request of a task could be the result of a set-up that failed."""
    return operation.outcome != "ok" and not operation.allowed and operation.status not in (None, *CONTENDED)


def explain(refusal: Operation) -> str:
    """Words the standing refusal of a user whose tasks went wrong."""
    # The body is quoted whole or not at all, since a credential that is cut in two would not be masked.
    answer = f": {refusal.body.strip()}" if 0 < len(refusal.body) <= _LONGEST_QUOTED and not refusal.truncated else ""
    return (
        f"Tasks went wrong for users whose {refusal.phase} was refused. "
        f"In {refusal.name}, {refusal.method} {refusal.path} got {refusal.status}{answer}. "
        f"Mend that request first, or give it allow={refusal.status} if that is expected."
    )
