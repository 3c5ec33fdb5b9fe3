"""Opens TCP connections without overrunning a small listen backlog."""

import _socket
import errno
import os
import select
import socket
from time import monotonic
from typing import Any

import gevent.monkey
import gevent.socket
from gevent.lock import Semaphore

from loadgen.machine.hosts import is_loopback
from loadgen.wire.target import Target

new_poll: Any = gevent.monkey.get_original("select", "poll")
_FIRST_PATIENCE_S = 0.004
_LAST_PATIENCE_S = 0.05


class Dialer:
    """Opens connections to one target.

    On loopback a handshake takes microseconds, so one that lingers means that the backlog was full.

    The kernel would try again after a second, for all waiting users at once, and then less and less often: time-outs
    that are not the service's fault. So those users form a queue, and the first of them keeps trying.
    """

    def __init__(self, target: Target) -> None:
        self._address = (target.address, target.port)
        self._family = socket.AF_INET6 if ":" in target.address else socket.AF_INET
        self._near = is_loopback(target.address)
        self._turn = Semaphore()

    def dial(self, deadline: float) -> _socket.socket:
        """Returns a connected, non-blocking socket. Raises OSError, or TimeoutError at the deadline."""
        if not self._near:
            return self._attempt(deadline - monotonic()) or _timed_out()
        if not self._turn.locked() and (connected := self._attempt(_FIRST_PATIENCE_S)):
            return connected
        if not self._turn.acquire(timeout=max(0, deadline - monotonic())):
            return _timed_out()
        try:
            patience_s = _FIRST_PATIENCE_S
            while monotonic() < deadline:
                if connected := self._attempt(patience_s):
                    return connected
                patience_s = min(2 * patience_s, _LAST_PATIENCE_S)
            return _timed_out()
        finally:
            self._turn.release()

    def _attempt(self, patience_s: float) -> _socket.socket | None:
        attempt = _socket.socket(self._family, socket.SOCK_STREAM)
        try:
            attempt.setblocking(False)
            attempt.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            code = attempt.connect_ex(self._address)
            if code == errno.EINPROGRESS:
                if not _writable(attempt, patience_s):
                    attempt.close()
                    return None
                code = attempt.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
            if code:
                raise OSError(code, os.strerror(code))
        except BaseException:
            attempt.close()
            raise
        return attempt


def _writable(attempt: _socket.socket, patience_s: float) -> bool:
    poll = new_poll()
    poll.register(attempt, select.POLLOUT)
    try:
        if not poll.poll(0):
            gevent.socket.wait_write(attempt.fileno(), max(0, patience_s), TimeoutError())
    except TimeoutError:
        return bool(poll.poll(0))
    return True


def _timed_out() -> _socket.socket:
    raise TimeoutError("the service did not accept a connection")
