"""Sends recorded requests again, in the place of a scenario's users."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence

import msgspec

from loadgen.commands.explore.play.player import Player
from loadgen.commands.explore.play.stores import Mark
from loadgen.commands.explore.recorded.requests import RecordedRequest
from loadgen.commands.explore.schedules import Actor, RecordedState
from loadgen.drive.messages import LONGEST_KEPT_REQUEST, AnswerHead
from loadgen.history.operation import ErrorKind, Operation
from loadgen.recording.exchange import Exchange, all_of, header
from loadgen.recording.proxy.server import credentials_given
from loadgen.recording.sending import send
from loadgen.runner.commander import Performed
from loadgen.stores.access import common
from loadgen.stores.snapshots import CannotRestore
from loadgen.wire.log_in import is_sent_to_login


class Replayer:
    """A user's number is the index of the one request that it sends. `marks` has the state that each met."""

    def __init__(self, player: Player, exchanges: Sequence[Exchange], marks: Sequence[Mark]) -> None:
        self._session, self._stores = player.session, player.parts.stores
        self._exchanges, self._marks, self._first = list(exchanges), marks, 0
        self._player, self._settled = player, dict[RecordedState, Mark]()
        self.data = player.parts.commander.data

    def add(self, exchange: Exchange) -> None:
        """Takes a request that the client did not send, as the next user's."""
        self._exchanges.append(exchange)

    def begin(self, actor: Actor) -> None:
        assert actor.start is not None
        self._stores.start, self._first = self.mark(actor.start), actor.user

    def mark(self, start: RecordedState) -> Mark:
        marks = self._marks
        if settled := self._settled.get(start._replace(is_cold=False)):
            return settled
        if start.without is None:
            return marks[start.before]
        return self._stores.without(marks[start.before], marks[start.without], marks[start.without + 1])

    async def restore_to(self, start: RecordedState) -> bool:
        """Whether it could be done. A request cannot be left out if what it changed was changed again."""
        before, self._stores.start = self._stores.start, self.mark(start)
        try:
            async with self._player.parts.turns.shut():
                await self._stores.restore()
        except CannotRestore:
            self._stores.start = before
            return False
        return True

    async def settle(self, start: RecordedState, before: Iterable[RecordedRequest]) -> None:
        """Let the workers finish the jobs that wait in that state, or they would at any moment of each run.

        `before` are the requests that led to it, the latest first.
        """
        parts = self._player.parts
        if start in self._settled or start.is_cold or not parts.processes.have_workers:
            return
        wait_s, latest = 1.1 * parts.pollers.period_s + parts.linger_s, 0.0
        for step in (step for request in before for step in reversed(request.steps)):
            latest = latest or step.seen.wire.started
            if latest - step.seen.wire.started > wait_s:
                return
            if common(step.access.writes, parts.pollers.polled):
                if await self.restore_to(start):
                    await self._player.watch(wait_s)
                    self._settled[start] = await self._stores.mark()
                return

    async def perform(self, user: int, task: str, between: Callable[[], Awaitable[None]] | None = None) -> Performed:
        stage = self._session.stage
        exchange, sent = self._exchanges[user if user < len(self._exchanges) else self._first], stage.workspace.now()
        again = await send(exchange, stage.client.target, max(stage.scenario.timeout, 3 * exchange.latency_s))
        stage.workspace.redactor.learn(credentials_given(again))
        operation = as_operation(again, task, user, sent, stage.scenario.body_limit)
        self._session.writer.write(msgspec.json.encode(operation) + b"\n")
        cookies = (each.partition(";")[0].partition("=") for each in all_of(again.answer_headers, "set-cookie"))
        headers = {name.lower(): value for name, value in again.answer_headers}
        head = AnswerHead(headers.get("location", ""), {name: value for name, _, value in cookies}, headers)
        head.request = str([exchange.target, exchange.headers, exchange.body[:LONGEST_KEPT_REQUEST]])
        if operation.truncated:
            head.keep_long_body(again.answer)
        return Performed([operation], [], [head], [name for name, _ in exchange.headers])

    async def send_again(self, user: int, task: str) -> Performed:
        return await self.perform(user, task)

    async def copy_first_user(self, seat: int = 0) -> int:
        return len(self._exchanges) + seat

    async def catch_up(self) -> None:
        await asyncio.sleep(0.003)

    async def restore(self, users: Sequence[int]) -> None:
        """A recorded request carries all that its sender knew."""

    async def hang_up(self, user: int) -> None:
        """Each request has a connection of its own."""


def as_operation(exchange: Exchange, name: str, user: int, sent: float = 0.0, body_limit: int = 0) -> Operation:
    status = exchange.status
    error: ErrorKind | None = "5xx" if status and status >= 500 else msgspec.convert(exchange.error, ErrorKind | None)
    location = header(exchange.answer_headers, "location") if status and 300 <= status < 400 else ""
    to_login = bool(location) and is_sent_to_login(exchange.method, exchange.target, location)
    is_ok = status is not None and status < 400 and not to_login
    return Operation(
        name=name,
        user=user,
        round=0,
        method=exchange.method,
        path=exchange.target,
        outcome="unknown" if error else "ok" if is_ok else "failed",
        status=status,
        sent=sent,
        finished=sent + exchange.latency_s,
        body=exchange.answer[:body_limit].decode(errors="replace"),
        truncated=len(exchange.answer) > body_limit,
        error=error,
        sent_to_login=to_login,
    )
