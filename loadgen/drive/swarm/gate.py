"""The gate: each user sends its first request short of the last byte of the head, and one loop releases the rest."""

import gc
import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic

import gevent
from gevent.event import Event

from loadgen.drive.swarm.connection import Connection

# Servers time out a half-sent request. With the waits for acknowledgements and a quiet service, this stays under 2 s.
MAX_HOLD_S = 1.2
MAX_ACKNOWLEDGE_S = 0.3
# A longer body is left for its user to finish, so that the loop stays short.
RELEASED_BYTES = 16 * 1024
_ATTEMPTS = 4


@dataclass(slots=True)
class HeldRequest:
    """A held request. `rest` is what is still to send, and `released` when its head left whole."""

    rest: bytes
    head_only: bool
    held: float
    released: float | None = None


_Send = tuple[Callable[[bytes], int], bytes, Connection, HeldRequest]


class Gate:
    def __init__(self, connections: list[Connection], chance: random.Random) -> None:
        self._connections, self._chance = connections, chance
        self._expected = set(connections)
        self._requests: dict[Connection, HeldRequest] = {}
        self._messages: list[_Send] = []
        self._deadline = monotonic() + MAX_HOLD_S
        self._full, self._open = Event(), Event()
        self._shut = False
        self._released = 0.0
        self._server_patience_s = math.inf
        if not connections:
            self._full.set()

    def hold(self, connection: Connection, head: bytes, body: bytes) -> HeldRequest | None:
        """Waits at the gate. None means that the request did not leave whole, and is still to be sent.

        Whatever goes wrong in here is the gate's doing, and never reaches the history.
        """
        for _ in range(_ATTEMPTS):
            if self._shut or not (request := self._send_half(connection, head, body)):
                break
            while not self._open.is_set() and (connection.socket is not None or request.released):
                connection.wait(math.inf)
            if request.released:
                return request
            if not self._shut:  # The server gave up on the half-sent request; try a new connection.
                self._server_patience_s = min(self._server_patience_s, monotonic() - request.held)
            self._requests.pop(connection, None)
        self.pass_by(connection)
        self._open.wait()
        return None

    def hold_message(self, connection: Connection, send: Callable[[bytes], int], frame: bytes) -> float | None:
        """Waits at the gate with a WebSocket's message, and returns when it counts as sent. None means that it was not.

        All of it is held back: a pong could not be sent in the middle of a frame.
        """
        request = HeldRequest(frame, False, monotonic())
        self._messages.append((send, frame, connection, request))
        opened = self.stand_aside(connection)
        return request.released and max(request.released, opened)

    def pass_by(self, connection: Connection) -> None:
        """Stops waiting for this user."""
        self._expected.discard(connection)
        if not self._expected:
            self._full.set()

    def expect_instead(self, usual: Connection, other: Connection) -> None:
        """Waits for a user on its connection to a further service."""
        self._connections.append(other)
        self._expected.add(other)
        self._expected.discard(usual)

    def stand_aside(self, connection: Connection) -> float:
        """Waits for the release without a request, and returns the moment from which the service had the others'."""
        self.pass_by(connection)
        self._open.wait()
        return self._released

    def fill(self) -> None:
        """Waits until every user is at the gate, or has had its time."""
        self._full.wait(MAX_HOLD_S)
        deadline, unsure = monotonic() + MAX_ACKNOWLEDGE_S, list(self._requests)
        while (unsure := [each for each in unsure if not each.is_acknowledged()]) and monotonic() < deadline:
            gevent.sleep(0.005)

    def release(self) -> list[float]:
        """Sends the last bytes, without ever blocking, and returns when each one left."""
        self._shut = True
        sends: list[_Send] = [
            (connection.socket.send, request.rest[:RELEASED_BYTES], connection, request)
            for connection, request in self._usable_requests()
            if connection.socket is not None
        ]
        for _, _, connection, request in sends:
            connection.expect(request.head_only)
        sends += self._messages
        self._chance.shuffle(sends)
        gc.disable()
        self._released = monotonic()
        for send, data, connection, request in sends:
            now = monotonic()
            try:
                connection.written = send(data)
                request.released = now
            except OSError:
                connection.close()
        gc.enable()
        return [request.released for _, _, _, request in sends if request.released]

    def open(self, resumed: float) -> None:
        """Lets the users go on. No request counts as sent before the service `resumed`."""
        for request in self._requests.values():
            if request.released:
                request.released = max(request.released, resumed)
        self._released = max(self._released, resumed)
        self._open.set()
        for connection in self._connections:
            gevent.get_hub().loop.run_callback(connection.wake)

    def _send_half(self, connection: Connection, head: bytes, body: bytes) -> HeldRequest | None:
        try:
            connection.ready(self._deadline, monotonic())
            if self._shut:
                return None
            connection.written, connection.half_sent = 0, True
            connection.reader.start(head_only=False)
            connection.write(connection.seal(head[:-1]), self._deadline)
            if self._shut:
                raise TimeoutError
            request = self._requests[connection] = HeldRequest(
                connection.seal(head[-1:] + body), head.startswith(b"HEAD "), monotonic()
            )
        except OSError:
            connection.close()
            return None
        self.pass_by(connection)
        return request

    def _usable_requests(self) -> list[tuple[Connection, HeldRequest]]:
        """Closes the connections that cannot be trusted with a last byte. Their users send anew once the gate opens."""
        now = monotonic()
        for connection, request in self._requests.items():
            if connection.socket is not None:
                connection.catch_up()
                if connection.socket is None:
                    self._server_patience_s = min(self._server_patience_s, now - request.held)
        for connection in self._connections:
            held = self._requests.get(connection)
            if held is None:
                # A connection with no request on it would occupy a sync worker, and the others would wait for it.
                if not connection.used:
                    connection.close()
            elif now - held.held > self._server_patience_s / 2 or not connection.is_acknowledged():
                connection.close()
        return list(self._requests.items())
