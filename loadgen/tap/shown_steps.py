"""Steps as result.json holds them: with their lines, and without the user's data."""

import zlib
from collections.abc import Sequence
from urllib.parse import parse_qsl

from asyncpg.exceptions import PostgresError

from loadgen.probe.code import Code, above_loop
from loadgen.results.steps import StoreStep
from loadgen.results.trace import TracedRequest
from loadgen.stores.names import Names
from loadgen.stores.postgres.reader import SKIPPED
from loadgen.stores.postgres.sql import read_sql
from loadgen.stores.wire import WireStep
from loadgen.tap.attribution import Seen, SeenRequest, redis_key, shape, transactions
from loadgen.tap.relay import LOST

_MOST_CALLERS = 3
# Errors whose messages name tables, columns and constraints. Others can quote a value.
_WITHOUT_VALUES = ("23", "25", "40", "42703", "42P01", "42501", "53", "55P03", "57")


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
    step: Seen, code: Code, sent: float | None = None, transaction: int | None = None, names: Names | None = None
) -> StoreStep:
    wire, sender = step.wire, step.sender
    text = shown_text(wire, names, [frame.file for frame in sender.stack] if sender else ())
    same = text if names and wire.store != "postgres" and names.knows(text.partition(" ")[2]) else shape(wire)
    frames = [("sent at", sender.user), ("through", sender.library)] if sender else []
    if sender and sender.user:  # The innermost line is often a helper that all statements go through.
        outer = above_loop(sender.stack[sender.stack.index(sender.user) + 1 :])
        frames += [("called from", frame) for frame in outer if code.is_users(frame)][:_MOST_CALLERS]
    return StoreStep(
        store=wire.store,
        text=text,
        rows=wire.rows,
        duration_s=None if wire.finished is None else wire.finished - wire.started,
        file=sender.frame.file if sender else None,
        line=sender.frame.line if sender else None,
        sites=[frame.site(role) for role, frame in frames if frame],
        error=shown_error(wire),
        started_s=None if sent is None else wire.started - sent,
        transaction=transaction,
        shape=f"{zlib.crc32(same.encode(errors='replace')):08x}",  # A shape can hold part of a secret key.
    )


def shown_text(step: WireStep, names: Names | None = None, files: Sequence[str] = ()) -> str:
    """Without `names`, a key or a path is whole. It can then hold a credential, and must go through the redactor."""
    if step.store == "postgres":
        return read_sql(step.text).shown
    if step.store == "redis":
        key = redis_key(step) or ""
        return f"{step.text} {names.key(key, files) if names else key}".rstrip()
    path, mark, query = step.text.partition("?")
    if names:
        method, _, path = path.partition(" ")
        path = f"{method} {names.path(path, files)}"
    return path + mark + "&".join(f"{name}=?" for name, _ in parse_qsl(query))


def shown_error(step: WireStep) -> str | None:
    if step.error in (None, LOST, SKIPPED) or step.store == "upstream":
        return step.error
    code = (step.error or "").partition(" ")[0].removesuffix(":")
    if step.store == "redis":
        return code
    if code.startswith(_WITHOUT_VALUES):
        return step.error
    return f"{code}: {PostgresError.get_message_class_for_sqlstate(code).__name__.removesuffix('Error')}"


def _is_transaction(group: Sequence[Seen]) -> bool:
    return len(group) > 1 or group[0].wire.in_transaction
