"""Finds connections that sit idle in a transaction, and so keep their place in a pool and their locks."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from loadgen.installed import installed_as
from loadgen.profiler.explain.account import Cause
from loadgen.profiler.explain.locks import LockWaiting
from loadgen.profiler.explain.sources import Origin, Sources
from loadgen.profiler.explain.totals import LEAST_SHARE, Totals
from loadgen.profiler.traffic import LoneStep, Traffic
from loadgen.results.findings import Finding, Statement
from loadgen.stores.activity import Activity, IdleSessions
from loadgen.wording import counted

# A busy service leaves short gaps between any two statements. These are too long for that.
_STUCK_S = 1.0
_FAR_LONGER = 10
_LEAST_PAUSE_ALONE_S = 0.015
_POOLS = re.compile(r"sqlalchemy/|asyncpg/pool|psycopg_pool/")
_BELOW_A_POOL = 0.2
_SECOND_CONNECTION = (
    "This is typical of a statement that asks the pool for a second connection while its request holds one: "
    "run it in the same transaction. Otherwise look for a long wait, or a path with no commit or rollback."
)
_END_SOONER = "Commit, or give the connection back, before waiting for anything else."


class Pause(NamedTuple):
    """A gap inside the transaction of a request that was sent alone, and the longest step elsewhere during it."""

    seconds: float
    meanwhile: LoneStep | None


class Idling(NamedTuple):
    """Connections that sat idle for `seconds` after one statement. They answer for at `most` this part of a queue."""

    cause: Cause
    seconds: float
    most: float

    def part_of(self, held_s: float) -> float:
        return min(self.most, self.seconds / held_s) if held_s else 0.0


def stuck(activity: Activity, sources: Sources) -> list[Finding]:
    """Finds them in the one sample that is taken after requests have timed out."""
    return [
        _finding(sql, idle, sources, _SECOND_CONNECTION, None)
        for sql, idle in sorted(activity.idle.items(), key=lambda item: -item[1].most)
        if idle.longest_s >= _STUCK_S / 2
    ]


def causes(
    activity: Activity, sources: Sources, waits: Sequence[LockWaiting], probed: bool, totals: Totals
) -> Iterator[Idling]:
    pools = [each for each in waits if each.kind in ("pool", "queue")]
    held_s = activity.idle_s + activity.running_s
    tapped = any(shape.store == activity.store for shape in sources.traffic.shapes)
    for sql, idle in activity.idle.items():
        # In a database that others share, a statement that the tap never saw is not the service's.
        foreign = tapped and not sources.traffic.find(sql)
        pause = pause_after(sql, sources.traffic)
        if foreign or not (pause or idle.longest_s >= _STUCK_S):
            continue
        # One long transaction, such as a background job's, keeps nobody waiting while most connections are free.
        if not probed and max(idle.most, held_s / totals.duration_s) < activity.sessions / 2:
            continue
        most = 1.0
        # Alone, the request gets its second connection, and so it may show a pause that is no wait of its own.
        is_stuck = idle.longest_s >= max(_STUCK_S, _FAR_LONGER * pause.seconds if pause and not probed else 0.0)
        if is_stuck and (not probed or any(map(_waits_for_itself, pools))):
            remedy = _SECOND_CONNECTION
        elif pause and pause.meanwhile:
            origin = Origin.of(pause.meanwhile.sender, None)
            remedy = f"Meanwhile the request waits for {origin.quote(pause.meanwhile.shape.text)}. {_END_SOONER}"
        else:
            # The pool's own finding knows what the holder does instead, so it goes first.
            remedy, most = _END_SOONER, _BELOW_A_POOL if probed else 1.0
        tell = partial(_finding, sql, idle, sources, f"Other requests queue for a connection. {remedy}")
        yield Idling(Cause(tell, least=LEAST_SHARE), idle.seconds, most)


def pause_after(sql: str, traffic: Traffic) -> Pause | None:
    shape, pauses = traffic.find(sql), []
    for request in traffic.typical().values():
        for index, step in enumerate(request.steps):
            if step.shape is shape:
                later = request.steps[index + 1 :]
                following = next((each for each in later if each.wire.connection == step.wire.connection), None)
                if following and following.wire.in_transaction:
                    seconds, between = following.wire.started - step.finished, later[: later.index(following)]
                elif not following and later and step.wire.in_transaction:
                    # A framework may end the transaction only after it has answered.
                    seconds, between = later[-1].finished - step.finished, later
                else:
                    continue
                longest = max(between, key=lambda each: each.finished - each.wire.started, default=None)
                matters = longest and longest.finished - longest.wire.started > seconds / 4
                pauses.append(Pause(seconds, longest if matters else None))
    return max((each for each in pauses if each.seconds >= _LEAST_PAUSE_ALONE_S), key=lambda p: p.seconds, default=None)


def _waits_for_itself(pool: LockWaiting) -> bool:
    """Whether the pool's holders are mostly in the pool's or the ORM's code, where they ask for a second connection."""
    own = sum(
        each.seconds for each in pool.charges if any(_POOLS.match(installed_as(frame.file)) for frame in each.doing)
    )
    return own > sum(charge.seconds for charge in pool.charges) / 2


def _finding(sql: str, idle: IdleSessions, sources: Sources, ending: str, share: float | None) -> Finding:
    origin = sources.of_statement(sql)
    where = f"In `{origin.operation}`, " if origin.operation else ""
    message = (
        f"{where}{counted(idle.most, 'connection')} sat idle in a transaction, for up to {idle.longest_s:.2f} s. "
        f"The last statement was {origin.quote(sql)}. {ending}"
    )
    statements = [Statement("last", sql)]
    return origin.place(Finding(kind="idle-transaction", message=message, share=share, statements=statements))
