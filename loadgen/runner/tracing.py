"""Runs each task alone on a tapped session, and finds what each request did to the stores."""

import asyncio
import contextlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import psutil

from loadgen.analysis.attribution import Idle, Seen, SeenRequest, attribute, choose
from loadgen.drive.messages import Problem
from loadgen.history.operation import Operation
from loadgen.profiler.code import Code
from loadgen.runner.commander import Commander, SetUpFailed
from loadgen.runner.locating import Locator
from loadgen.runner.session import Session
from loadgen.tap.client import Tap
from loadgen.tap.sql import read_sql
from loadgen.tap.step import WireStep

# Long enough to see a poller that wakes once a second.
IDLE_S = 1.1
QUIET_S = 0.1
WORKER_QUIET_S = 0.3
LONGEST_WAIT_S = 2.0
MOST_PAUSES = 30
_LOOK_EVERY_S = 0.01
_BLOCKING = frozenset(
    {"BLPOP", "BRPOP", "BLMOVE", "BLMPOP", "BRPOPLPUSH", "BZPOPMIN", "BZPOPMAX", "BZMPOP", "XREAD", "XREADGROUP"}
)


@dataclass(kw_only=True)
class Traced:
    """`operations` and `problems` are of both runs of each task. After a `failure` of set-up, no more tasks ran."""

    requests: list[SeenRequest] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    idle: Sequence[Seen] = ()
    notes: list[str] = field(default_factory=list)
    failure: SetUpFailed | None = None


async def trace_tasks(
    session: Session, tap: Tap, locator: Locator, tasks: Sequence[str] = (), *, warm_up: bool = True
) -> Traced:
    """Run the named `tasks`, or all, as a warm-up and then again as another user, who has used nothing up.

    Play the session's own rounds first, and have no recording open. It may raise LoadProcessLost.
    """
    names = list(tasks or (task.name for task in session.stage.scenario.tasks))
    if not session.card.load.runs_tasks:
        return Traced(notes=["A locustfile's users cannot be run one task at a time, so no request was traced."])
    async with tap.recording() as steps:
        tracer = _Tracer(session, tap, locator, steps)
        await tracer.run(names, warm_up)
    tracer.traced.notes = list(dict.fromkeys(tracer.traced.notes + tap.notes))
    return tracer.traced


class _Tracer:
    def __init__(self, session: Session, tap: Tap, locator: Locator, steps: list[WireStep]) -> None:
        self._session, self._stage, self._tap, self._locator, self._wire = session, session.stage, tap, locator, steps
        self._commander = Commander(session)
        self._code = Code([self._stage.scenario.directory, self._stage.plan.cwd])
        self._seen: list[Seen] = []
        self._worker_ports: set[int] = set()
        self._idle: Idle | None = None
        self.traced = Traced()

    async def run(self, names: Sequence[str], warm_up: bool) -> None:
        warm_ups = await self._each(names, 0, "warming up") if warm_up else {}
        warm = await self._each(names, min(1, self._session.card.load.users - 1), "tracing")
        for name in names:
            self.traced.requests += choose(warm_ups.get(name, []), warm.get(name, []))

    async def _each(self, names: Sequence[str], user: int, doing: str) -> dict[str, list[SeenRequest]]:
        """Set-up goes as in the scenario's own load: before each task of a burst, and otherwise once."""
        session, runs = self._session, dict[str, list[SeenRequest]]()
        for name in names:
            if self._stage.exits() or self.traced.failure:
                break
            session.options.progress.status(f"{session.label}: {doing} {name}")
            if session.card.load.together or not runs:
                position = await self._position()
                try:
                    await self._commander.set_up([user])
                except SetUpFailed as failure:
                    self.traced.failure = failure
                    break
                if self._idle is None:
                    self._idle = await self._watch_idling()
                elif await self._position() > position:
                    await self._wait_for_quiet(position)
            runs[name] = await self._one(name, user)
        return runs

    async def _one(self, name: str, user: int) -> list[SeenRequest]:
        start, pauses = await self._position(), 0
        position, scenario = start, self._stage.scenario
        patience_s = 4 * scenario.timeout + 10

        async def between() -> None:
            nonlocal position, pauses
            if (pauses := pauses + 1) <= MOST_PAUSES:
                limit.reschedule(asyncio.get_running_loop().time() + patience_s + LONGEST_WAIT_S)
                await self._wait_for_quiet(position)
                position = len(self._seen)
            elif pauses == MOST_PAUSES + 1:
                self.traced.notes.append(
                    f"After its first {MOST_PAUSES} requests, {name} ran with no pause between them, so a step that "
                    "follows one answer may be shown with the next request."
                )

        try:
            async with asyncio.timeout(patience_s) as limit:
                performed = await self._commander.perform(user, name, between)
        except TimeoutError:
            message = f"{name} had not returned after {patience_s:g} s; does it loop for ever?"
            self.traced.problems.append(Problem(check="tasks", proven=False, message=message))
            return []
        await self._wait_for_quiet(position)
        self.traced.operations += performed.operations
        self.traced.problems += performed.problems
        return attribute(
            name, performed.operations, self._stage.workspace.epoch, self._seen[start:], self._idle or Idle()
        )

    async def _watch_idling(self) -> Idle:
        """Before any task, or a queue worker's late work on one would be learnt as a habit."""
        await asyncio.sleep(QUIET_S)
        start = await self._position()
        await asyncio.sleep(IDLE_S)
        await self._position()
        self.traced.idle = self._seen[start:]
        return Idle(self.traced.idle, IDLE_S)

    async def _wait_for_quiet(self, position: int) -> None:
        """Until the stores have heard nothing new for a while. After a write, that is long enough for a poll."""
        idle, began = self._idle or Idle(), time.monotonic()
        slow_s = max(WORKER_QUIET_S * bool(self._stage.workers), idle.period_s * 1.1)
        while True:
            await self._position()
            now, news = time.monotonic(), [step.wire for step in self._seen[position:] if step not in idle]
            ends = (step.started if step.text in _BLOCKING else step.finished or now for step in news)
            if now - max([began, *ends]) >= max(QUIET_S, slow_s * any(map(_may_write, news))):
                return
            if now - began > LONGEST_WAIT_S + slow_s:
                self.traced.notes.append(
                    f"The stores were still busy {LONGEST_WAIT_S:g} s after an answer, so some of that work may be "
                    "shown with the next request."
                )
                return
            await asyncio.sleep(_LOOK_EVERY_S)

    async def _position(self) -> int:
        """How many steps there have been, once all of them have their senders."""
        await self._tap.catch_up()
        fresh = self._wire[len(self._seen) :]
        if any(step.connection not in self._worker_ports for step in fresh):
            for process in (member for worker in self._stage.workers for member in worker.tree()):
                with contextlib.suppress(psutil.Error):
                    self._worker_ports.update(each.laddr.port for each in process.net_connections("tcp") if each.laddr)
        locate, ports = self._locator.locate, self._worker_ports
        self._seen += [Seen(step, locate(step, self._code), step.connection in ports) for step in fresh]
        return len(self._seen)


def _may_write(step: WireStep) -> bool:
    if step.store == "postgres":
        sql = read_sql(step.text)
        return bool(sql.writes) or "other" in sql.verbs or "pg_notify" in sql.functions
    return step.text not in ("GET", "MGET", "HGET", "HGETALL", "EXISTS", "PING")
