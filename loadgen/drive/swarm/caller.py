"""Sends one user's requests, each at most once, and says what became of them."""

import contextlib
import errno
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING

import gevent
from gevent.lock import Semaphore

from loadgen.drive.swarm.connection import Connection
from loadgen.drive.swarm.gate import Gate
from loadgen.drive.swarm.stream_parts import StreamParts
from loadgen.history.operation import Operation
from loadgen.wire.body import Body
from loadgen.wire.reader import BadResponse, ResponseReader

if TYPE_CHECKING:
    from loadgen.drive.swarm.socket_connection import SocketConnection

_OUR_OWN_ERRORS = (errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL, errno.ENOBUFS, errno.ENOMEM)
# A refusal comes at once, so without this a closed loop would fill the history with them.
_BACK_OFF_S = 0.01


@dataclass(slots=True)
class Shared:
    """What the callers of one load process share.

    `turns` limits how many set-up requests are in flight: a thousand log-ins at once would be a test of its own.
    """

    epoch: float
    uncertainty_s: float
    turns: Semaphore | None
    on_own_error: Callable[[OSError], None]
    connect_to: Callable[[str], Connection]
    """Makes a connection to the further service of that name."""


class Caller:
    """Sends one user's requests.

    `gate` and `due` apply to the next request only. `leave_at` is when this user's part in a timed load ends.
    """

    __slots__ = ("_further", "_parts", "_shared", "connection", "due", "gate", "leave_at")

    def __init__(self, connection: Connection, shared: Shared) -> None:
        self.connection, self._shared = connection, shared
        self.gate: Gate | None = None
        self.due: float | None = None
        self.leave_at = math.inf
        self._parts: StreamParts | None = None
        self._further: dict[str, Connection] = {}

    def exchange(
        self, operation: Operation, head: bytes, body: Body, timeout: float, abandon_after: float | None
    ) -> ResponseReader | None:
        connection = self.connection
        if not (
            connection.cycle.open_until
            and self.gate is None
            and self._shared.turns is None
            and abandon_after is None
            and type(body) is bytes
            and operation.method != "HEAD"
        ):
            return self._exchange_alone(operation, head, body, timeout, abandon_after)
        try:
            went = connection.send_in_cycle(head + body, timeout)
            if went and (connection.awaiting or connection.failure):
                connection.read(connection.sent_at + timeout)
        except BaseException as error:
            self._note_times(operation, connection.sent_at or monotonic(), monotonic())
            self._give_up(operation, head_left=connection.written >= len(head))
            if not isinstance(error, OSError | BadResponse):
                raise
            self._explain(operation, error, True, timeout)
            return None
        if not went:
            return self._exchange_alone(operation, head, body, timeout, abandon_after)
        self._note_times(operation, connection.sent_at, connection.last_active)
        return connection.reader

    def _exchange_alone(
        self, operation: Operation, head: bytes, body: Body, timeout: float, abandon_after: float | None
    ) -> ResponseReader | None:
        connection, turns, sent = self.connection, self._shared.turns, monotonic()
        connected = answered = False
        head_bytes = len(head)
        if turns is not None:
            turns.acquire()
            sent = monotonic()
        try:
            whole = body if isinstance(body, bytes) else b""
            request = None
            if self.gate is not None:
                gate, self.gate = self.gate, None
                request = gate.hold(connection, head, whole)
                sent = request.released if request and request.released else monotonic()
            deadline = sent + timeout
            if request is None:
                connection.ready(deadline, sent)
                connection.expect(operation.method == "HEAD")
                connected = True
                connection.write(connection.seal(head + whole), deadline)
            else:
                connected, head_bytes = True, 1
                if connection.written < len(request.rest):
                    connection.write(request.rest[connection.written :], deadline)
            if not isinstance(body, bytes):
                self._send_chunks(body, deadline)
            if abandon_after is not None and abandon_after < timeout:
                operation.abandoned = True
                deadline = min(deadline, sent + abandon_after)
            connection.read(deadline)
            answered, operation.abandoned = True, False
        except (OSError, BadResponse) as error:
            self._explain(operation, error, connected, timeout)
        finally:
            if turns is not None:
                turns.release()
            self._note_times(operation, sent, connection.last_active if answered else monotonic())
            if not answered:
                self._give_up(operation, connection.written >= head_bytes if connected else connection.awaiting)
        if not connected:
            gevent.sleep(_BACK_OFF_S)
        return connection.reader if answered else None

    def _note_times(self, operation: Operation, sent: float, finished: float) -> None:
        shared = self._shared
        operation.sent = sent - shared.epoch
        operation.finished = (finished if finished > sent else sent) - shared.epoch
        if shared.uncertainty_s:
            operation.uncertainty = shared.uncertainty_s
        if self.due is not None:
            operation.due, self.due = self.due - shared.epoch, None

    def _give_up(self, operation: Operation, head_left: bool) -> None:
        operation.outcome = "unknown" if head_left else "failed"
        self.connection.dispose()

    @property
    def epoch(self) -> float:
        return self._shared.epoch

    @contextlib.contextmanager
    def turned_to(self, service: str) -> Iterator[None]:
        """In this block, requests go over the user's connection to that further service."""
        usual = self.connection
        self.connection = self._further.pop(service) if service in self._further else self._shared.connect_to(service)
        if self.gate is not None:
            self.gate.expect_instead(usual, self.connection)
        try:
            yield
        finally:
            if self.gate is not None:  # Nothing was sent.
                self.gate.expect_instead(self.connection, usual)
            self._further[service], self.connection = self.connection, usual

    def hang_up(self) -> None:
        for connection in (self.connection, *self._further.values()):
            connection.dispose()

    def expect_stream(self) -> None:
        self._parts = StreamParts(self.connection)
        self.connection.on_data = self._parts.collect

    def take_stream(self) -> StreamParts | None:
        """Hands over the event stream, if one began. Further requests then go over another connection."""
        connection, parts, self._parts = self.connection, self._parts, None
        if not connection.streaming:
            connection.on_data = None
            return None
        self.connection = connection.another()
        return parts

    def expect_socket(self, subprotocols: Sequence[str]) -> "SocketConnection":
        from loadgen.drive.swarm.socket_connection import SocketConnection  # Most runs can skip importing websockets.

        return SocketConnection(self, subprotocols)

    def _send_chunks(self, chunks: Iterator[bytes], deadline: float) -> None:
        connection = self.connection
        for count, chunk in enumerate(chunks, 1):
            if not connection.awaiting:  # The server has answered, or closed, before the body's end.
                connection.close()
                return
            if monotonic() >= deadline:
                raise TimeoutError
            connection.write(connection.seal(chunk), deadline)
            if count % 64 == 0:
                gevent.sleep(0)

    def _explain(self, operation: Operation, error: Exception, connected: bool, timeout: float) -> None:
        if isinstance(error, TimeoutError) and operation.abandoned:
            return
        operation.abandoned = False
        operation.detail = getattr(error, "strerror", None) or str(error)
        if isinstance(error, TimeoutError):
            operation.error = "timeout"
            operation.detail = f"{operation.detail or 'no whole answer'} within {timeout:g} s"
        elif isinstance(error, BadResponse):
            operation.error = "bad response"
        elif isinstance(error, OSError) and error.errno in _OUR_OWN_ERRORS:
            self._shared.on_own_error(error)
        else:
            operation.error = "connection lost" if connected else "no connection"
