"""Writes steps as result.json holds them: with their lines, and without the user's data."""

import zlib
from collections.abc import Sequence

from loadgen.probe.code import Code, Frame, above_loop
from loadgen.results.steps import StoreStep
from loadgen.results.trace import TracedRequest
from loadgen.stores.names import Names
from loadgen.tap.attribution import Seen, SeenRequest, transactions

_MOST_CALLERS = 3


def traced_request(request: SeenRequest, code: Code, names: Names) -> TracedRequest:
    operation = request.operation
    groups = [group for group in transactions(request.steps + request.later) if _is_transaction(group)]
    numbers = {step: number for number, group in enumerate(groups, 1) for step in group}
    return TracedRequest(
        name=operation.name,
        method=operation.method,
        path=operation.path,
        status=operation.status,
        latency_s=operation.latency,
        steps=[store_step(step, code, request.sent, numbers.get(step), names) for step in request.steps],
        later=[store_step(step, code, request.sent, numbers.get(step), names) for step in request.later],
        warm_up_only=[store_step(step, code, names=names) for step in request.warm_up_only],
        task=request.task,
        cold=request.cold,
        error=operation.error,
    )


def store_step(
    step: Seen,
    code: Code,
    sent: float | None = None,
    transaction: int | None = None,
    names: Names | None = None,
    frame: Frame | None = None,
) -> StoreStep:
    """`frame` is the line to show, where that is not the innermost of the user's own."""
    wire, sender = step.wire, step.sender
    frame = frame or (sender.frame if sender else None)
    text = step.meaning.shown(names, [frame.file for frame in sender.stack] if sender else ())
    same = step.meaning.shown_shape(text, names) if names else step.meaning.shape
    frames = [("sent at", sender.user), ("through", sender.library)] if sender else []
    if sender and sender.user:  # The innermost line is often a helper that all statements go through.
        outer = above_loop(sender.stack[sender.stack.index(sender.user) + 1 :])
        callers = [each for each in outer if code.is_users(each)]
        frames += [("called from", each) for at, each in enumerate(callers) if at < _MOST_CALLERS or each == frame]
    return StoreStep(
        store=wire.store,
        text=text,
        rows=wire.rows,
        duration_s=None if wire.finished is None else wire.finished - wire.started,
        file=frame.file if frame else None,
        line=frame.line if frame else None,
        sites=[each.site(role) for role, each in frames if each],
        error=step.meaning.shown_error,
        started_s=None if sent is None else wire.started - sent,
        transaction=transaction,
        process=step.process,
        shape=f"{zlib.crc32(same.encode(errors='replace')):08x}",  # A shape can hold part of a secret key.
    )


def _is_transaction(group: Sequence[Seen]) -> bool:
    return len(group) > 1 or group[0].wire.in_transaction
