"""One user's connection. The event loop reads and parses; the user's greenlet wakes only when it has an answer."""

import _socket
import contextlib
import fcntl
import math
import select
import socket
import ssl
import struct
import sys
import termios
from collections.abc import Callable
from time import monotonic
from typing import TYPE_CHECKING, Any

import gevent
from greenlet import getcurrent

from loadgen.drive.swarm.cycle import shared_cycle
from loadgen.drive.swarm.dial import Dialer, new_poll
from loadgen.drive.swarm.tls import Tls
from loadgen.wire.reader import BadResponse, ResponseReader
from loadgen.wire.response import ends_at_close

if TYPE_CHECKING:
    from loadgen.drive.swarm.socket_connection import SocketConnection

_READ, _WRITE = 1, 2
_SO_NWRITE = 0x1024  # macOS
# Keep-alive time-outs are whole seconds, so none ends before this.
SAFELY_IDLE_S = 0.9


def is_near_time_out(idle_s: float) -> bool:
    """Says whether a request could cross the server's close of a connection that has been idle this long.

    Since it may not be sent again, it would count as an error.
    """
    return idle_s > SAFELY_IDLE_S and not 0.1 < idle_s % 1 < 0.9


class Connection:
    """A connection that is opened again whenever it is needed.

    Its methods raise OSError (TimeoutError among them) or BadResponse, and the caller then closes it.

    The read watcher and the timer outlive a request: starting and stopping them each time would cost system calls.
    """

    __slots__ = (
        "_context", "_dialer", "_host", "_hub", "_poll", "_timer", "_timer_due", "_unsent", "_watcher", "awaiting",
        "cycle", "descriptor", "failure", "half_sent", "last_active", "on_data", "reader", "sent_at", "socket",
        "streaming", "tls", "used", "waiter", "websocket", "written",
    )  # fmt: skip

    def __init__(self, dialer: Dialer, context: ssl.SSLContext | None, host: str) -> None:
        self._dialer, self._context, self._host = dialer, context, host
        self._hub: Any = gevent.get_hub()
        self.cycle = shared_cycle()
        self.socket: _socket.socket | None = None
        self.descriptor = -1
        self.tls: Tls | None = None
        self.reader = ResponseReader()
        self.awaiting = False
        """This says whether a response is due. Bytes or a close at any other time just end the connection."""
        self.failure: Exception | None = None
        self.used = self.half_sent = False
        self.on_data: Callable[[], None] | None = None
        self.streaming = False
        """This says whether `on_data` has found an event stream, which it then takes in parts as they arrive."""
        self.websocket: SocketConnection | None = None
        """This is set from a WebSocket's handshake on, and takes all that follows a 101."""
        self.written = 0
        self.last_active = self.sent_at = 0.0
        self._unsent = b""
        self._watcher: Any = None
        self._poll: Any = None
        self._timer: Any = None
        self._timer_due = math.inf
        self.waiter: Any = None

    def another(self) -> "Connection":
        return Connection(self._dialer, self._context, self._host)

    def ready(self, deadline: float, now: float) -> None:
        """Keeps the connection if it is still good, or else replaces it."""
        if self.socket is not None:
            if is_near_time_out(now - self.last_active):
                self.close()
            elif self._poll(0):
                self.catch_up()
        if self.socket is None:
            self._open(deadline)

    def close_if_idle(self) -> None:
        """Closes a connection that the server may be about to close.

        Between rounds all fall idle together, and a busy server ends their keep-alive late, at no telling when.
        """
        if monotonic() - self.last_active > SAFELY_IDLE_S:
            self.close()

    def catch_up(self) -> None:
        """Reads what the event loop has not come to yet."""
        for _ in range(16):
            if self.socket is None or not self._poll(0):
                return
            self.receive()

    def expect(self, head_only: bool) -> None:
        self.reader.start(head_only)
        self.awaiting = self.used = True
        self.failure, self.written, self.half_sent = None, 0, False

    def send_in_cycle(self, request: bytes, timeout: float) -> bool:
        """Queues a request to be sent with other users', at `sent_at`, and sleeps until there is news of it.

        False means that not a byte of it left, and that it is still to be sent. The cycle must be open, and the
        request no HEAD.
        """
        if self.socket is None:
            return False
        cycle, now = self.cycle, monotonic()
        self._unsent, self.sent_at, self.written = request, 0.0, 0
        cycle.queued.append(self)
        if now + timeout < self._timer_due:
            self._start_timer(now + timeout)
        # This switches straight to the next user. By way of the hub, it would take two switches.
        following = cycle.woken.popleft().waiter if now < cycle.open_until and cycle.woken else None
        self.waiter = getcurrent()
        try:
            (self._hub if following is None else following).switch()
        finally:
            self.waiter = None
        if self._unsent:
            unsent, self._unsent = self._unsent, b""
            if not self.sent_at:
                return False
            self.write(unsent, self.sent_at + timeout)
        return True

    def send_queued(self) -> bool:
        now = monotonic()
        if self.socket is None or now - self.last_active > SAFELY_IDLE_S:
            return False
        request = self._unsent
        try:
            if self.tls is not None:
                request = self.tls.encrypt(request)
            self.written = count = self.socket.send(request)
        except OSError:
            self.close()
            return False
        self.reader.start(False)
        self.awaiting = self.used = True
        self.failure, self.sent_at = None, now
        self._unsent = rest = request[count:]
        return not rest

    def seal(self, data: bytes) -> bytes:
        return data if self.tls is None else self.tls.encrypt(data)

    def write(self, sealed: bytes, deadline: float) -> None:
        """Sends all the bytes, unless the server answers first, as it may to refuse a large body."""
        rest: bytes | memoryview = sealed
        while self.socket is not None:
            try:
                count = self.socket.send(rest)
            except BlockingIOError:
                count = 0
            except OSError:
                self.catch_up()
                if self.used and self.reader.done and self.written:
                    break
                raise
            self.written += count
            if count == len(rest):
                return
            rest = memoryview(rest)[count:]
            self._until_writable(deadline)
            if self.used and self.reader.done and self.written:
                break
        self.close()
        if not (self.used and self.reader.done and self.written):
            raise self.failure or ConnectionResetError("the service closed the connection")

    def read(self, deadline: float) -> None:
        """Waits for the whole response, or for the head of an event stream."""
        while self.awaiting and not self.streaming:
            self.wait(deadline)
            if self.awaiting and monotonic() >= deadline:
                self.catch_up()  # If we are the slow one, the answer may be there already.
                if self.awaiting and not self.streaming:
                    raise TimeoutError
        if self.failure and not self.streaming:
            raise self.failure

    def keep_reading(self) -> None:
        if not self._watcher.active:
            self._watcher.start(self.cycle.note_readable, self)

    def pause_reading(self) -> None:
        self._watcher.stop()

    def wait(self, deadline: float) -> None:
        """Sleeps until something happens. It may also return for no reason."""
        if deadline < self._timer_due:
            self._start_timer(deadline)
        self.waiter = getcurrent()
        try:
            self._hub.switch()
        finally:
            self.waiter = None

    def wake(self) -> None:
        """Wakes the greenlet that is waiting. Only the hub may call this."""
        if self.waiter is not None:
            self.waiter.switch()

    def is_acknowledged(self) -> bool:
        """Says whether the server's kernel has all that we sent.

        With a full backlog it can answer a handshake from a SYN cookie and keep nothing. It accepts a repeat of the
        first fragment later, but resets the connection if a second one comes before that.
        """
        if self.socket is None or self.used or self.tls:
            return True
        if sys.platform == "darwin":
            return self.socket.getsockopt(socket.SOL_SOCKET, _SO_NWRITE) == 0
        return not any(fcntl.ioctl(self.socket, termios.TIOCOUTQ, bytes(4)))

    def close(self) -> None:
        if self.socket is not None:
            if self.half_sent:
                # This sends a reset. Python's http.server takes an orderly close for the head's end, and serves it.
                with contextlib.suppress(OSError):
                    self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self._watcher.stop()
            self._watcher.close()
            self.socket.close()
            self.socket = self.tls = None
        self.awaiting = self.half_sent = False

    def dispose(self) -> None:
        self.close()
        self._stop_timer()
        self.reader.take_body()

    def _open(self, deadline: float) -> None:
        self.reader.take_body()
        self.reader, self.used, self.failure = ResponseReader(), False, None
        self.socket = self._dialer.dial(deadline)
        self.descriptor = self.socket.fileno()
        poll = new_poll()
        poll.register(self.socket, select.POLLIN)
        self._poll = poll.poll
        self._watcher = self._hub.loop.io(self.socket.fileno(), _READ)
        self.keep_reading()
        if self._context:
            tls = self.tls = Tls(self._context, self._host)
            self.write(tls.shake_hands(), deadline)
            while not tls.established:
                if monotonic() >= deadline:
                    raise TimeoutError("the TLS handshake did not finish")
                self.wait(deadline)
                self.write(tls.shake_hands(), deadline)
        self.last_active = monotonic()

    def _until_writable(self, deadline: float) -> None:
        assert self.socket is not None
        if monotonic() >= deadline:
            raise TimeoutError
        watcher = self._hub.loop.io(self.socket.fileno(), _WRITE)
        watcher.start(self.wake)
        try:
            self.wait(deadline)
        finally:
            watcher.stop()
            watcher.close()

    def receive(self) -> bool:
        if self.socket is None:
            return True
        reader = self.reader
        try:
            data = self.socket.recv(65536)
            ended = not data
            if self.tls is not None and data:
                data = self.tls.decrypt(data)
                ended = self.tls.closed
            if not self.awaiting:
                if self.websocket is not None and self.websocket.is_switched:
                    self.websocket.take(data, ended)
                elif data or ended:
                    self.close()
                return True
            if data:
                reader.feed(data)
                if self.on_data is not None:
                    self.on_data()
            if ended and not reader.done:
                reader.done = ends_at_close(reader)
                if not reader.done:
                    raise ConnectionResetError("the service closed the connection")
        except BlockingIOError:
            return not self.awaiting or self.streaming
        except (OSError, BadResponse) as error:
            if self.websocket is not None and self.websocket.take_error(error):
                return True
            if self.awaiting:
                self.failure = error
            self.close()
            return True
        if reader.done:
            self.awaiting = False
            self.last_active = monotonic()
            # After an unhandled exception uvicorn closes without saying so, and the next request would cross that.
            if ended or not reader.keep_alive or reader.status == 500:
                self.close()
            return True
        return self.streaming

    def _start_timer(self, deadline: float) -> None:
        self._stop_timer()
        self._timer_due = deadline
        self._timer = self._hub.loop.timer(max(0.0, deadline - monotonic()))
        self._timer.start(self._on_timer, update=True)

    def _on_timer(self) -> None:
        self._stop_timer()
        self.wake()

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.stop()
            self._timer.close()
            self._timer, self._timer_due = None, math.inf
