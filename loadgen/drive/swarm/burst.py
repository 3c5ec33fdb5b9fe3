"""A burst in one load process: dialling ahead, and the gated, staggered and serial rounds."""

import contextlib
import random
from collections.abc import Callable
from time import monotonic

import gevent

from loadgen.drive import pacing
from loadgen.drive.messages import Dial
from loadgen.drive.swarm.connection import Connection
from loadgen.drive.swarm.gate import Gate
from loadgen.drive.swarm.sleeps import sleep_until
from loadgen.drive.swarm.user_group import Member, UserGroup
from loadgen.scenario.model import Task

# An older connection might reach the server's keep-alive time-out while it is held.
_OLDEST_KEPT_S = 0.6
_DIAL_PATIENCE_S = 0.25
_PACED_DIAL_PATIENCE_S = 1.0


def dial(group: UserGroup, order: Dial) -> list[int]:
    """Connects the users ahead of the round, and returns their ports. Whoever fails here tries again at the gate."""
    connections = [member.caller.connection for member in group.members]
    replace, now = set(order.replace or ()), monotonic()
    for connection in connections:
        stale = not replace and now - connection.last_active > _OLDEST_KEPT_S
        if order.replace is None or stale or _port(connection) in replace:
            connection.close()
    if order.pace_s:
        dials = []
        for index, connection in enumerate(connections):
            sleep_until(now + index * order.pace_s)
            dials.append(gevent.spawn(_connect, connection, _PACED_DIAL_PATIENCE_S))
        gevent.joinall(dials)
    else:
        # Users connect one at a time, so never faster than the service accepts, and stop once it no longer accepts.
        for index, connection in enumerate(connections):
            if not (connection.socket and replace) and not _connect(connection, _DIAL_PATIENCE_S):
                break
            if index % 500 == 499:
                gevent.sleep(0.001)
    return [port for connection in connections if (port := _port(connection))]


def arm(group: UserGroup) -> Gate:
    tasks = _deal(group)
    gate = Gate([member.caller.connection for member in group.members], _chance(group, "order"))

    def job(member: Member) -> None:
        task = tasks[member.user.index]
        member.caller.gate = gate
        group.run(member, task.name, task.function)
        member.caller.gate = None
        gate.pass_by(member.caller.connection)

    group.start(job)
    gate.fill()
    return gate


def stagger(group: UserGroup, start: float, span_s: float) -> None:
    tasks, offsets = _deal(group), pacing.offsets(group.users, span_s, _chance(group, "offsets"))

    def job(member: Member) -> None:
        task = tasks[member.user.index]
        sleep_until(start + offsets[member.user.index])
        member.caller.connection.close_if_idle()
        group.run(member, task.name, task.function)

    group.start(job)
    group.drain(not_before=start + span_s)


def take_turns(group: UserGroup, deadline: float, wait_for_all: Callable[[], None]) -> int:
    """Runs one user's task at a time, and returns how many users had not started by the `deadline`."""
    tasks = _deal(group)

    def job(member: Member) -> None:
        task = tasks[member.user.index]
        group.run(member, task.name, task.function)
        member.caller.hang_up()  # A server with few threads would wait on it, and not serve the next.

    return group.one_at_a_time(job, wait_for_all, give_up=lambda: monotonic() > deadline)


def _deal(group: UserGroup) -> list[Task]:
    """Gives each user a task. Every load process draws for all users from the same seed, so they all agree."""
    tasks = group.scenario.tasks
    # A comparison has the same rounds in each pair, but the next seed.
    dealt = pacing.deal([task.weight for task in tasks], group.users, _chance(group, "deal"), group.seed + group.round)
    return [tasks[index] for index in dealt]


def _chance(group: UserGroup, purpose: str) -> random.Random:
    return random.Random(f"{group.seed}:{group.round}:{purpose}")


def _connect(connection: Connection, patience_s: float) -> bool:
    with contextlib.suppress(OSError):
        connection.ready(monotonic() + patience_s, monotonic())
        return True
    connection.close()
    return False


def _port(connection: Connection) -> int | None:
    return connection.socket.getsockname()[1] if connection.socket else None
