"""Serves the connections that have something to read, a few dozen at a time: read, run the tasks, send.

Taking each request through all three steps by itself costs far more. Every system call pushes the interpreter out of
the processor's caches, every send has to wake the server, and every connection needs a poll of its own.
"""

import functools
import operator
import select
from collections import deque
from time import monotonic
from typing import Any, Protocol

import gevent

from loadgen.drive.swarm.dial import new_poll

_MOST_CONNECTIONS = 64
# Once the tasks have run this long, what they have queued goes out. So slow tasks do not send in clumps.
_LONGEST_HOLD_S = 0.001
_descriptor = operator.attrgetter("descriptor")


class Served(Protocol):
    """What a cycle needs of a connection. `waiter` is the greenlet that is waiting for it, if one is."""

    descriptor: int
    waiter: Any

    def receive(self) -> bool:
        """Reads once, and says whether there is news for the waiter."""

    def send_queued(self) -> bool:
        """Sends the queued request, and says whether it left whole. If not, the rest is up to the waiter."""


class Cycle:
    """Reads, runs tasks and sends, for all connections.

    A request may be `queued` only while `open_until` is set, and is dealt with before the event loop goes on.
    """

    __slots__ = ("_watcher", "note_readable", "open_until", "queued", "readable", "woken")

    def __init__(self) -> None:
        self.readable: list[Served] = []
        self.note_readable = self.readable.append
        self.woken: deque[Served] = deque()
        self.queued: list[Served] = []
        self.open_until = 0.0
        loop: Any = gevent.get_hub().loop
        # At the lowest priority, it runs after the read watchers have filled `readable`.
        self._watcher = loop.check(ref=False, priority=loop.MINPRI)
        self._watcher.start(self._serve)

    def _serve(self) -> None:
        readable, woken = self.readable, self.woken
        # Connections that were opened in a row lie in a row in memory, ours and the kernel's, and so are fetched ahead.
        readable.sort(key=_descriptor)
        while readable:
            some = readable[:_MOST_CONNECTIONS]
            del readable[:_MOST_CONNECTIONS]
            woken.extend([each for each in some if each.receive() and each.waiter is not None])
            while woken:
                self._run_tasks()
                if self.queued:
                    self._send()

    def _run_tasks(self) -> None:
        woken = self.woken
        self.open_until = until = monotonic() + _LONGEST_HOLD_S
        try:
            while woken:
                if (waiter := woken.popleft().waiter) is not None:
                    waiter.switch()
                if monotonic() >= until:
                    return
        finally:
            self.open_until = 0.0

    def _send(self) -> None:
        """Sends the queued requests. It skips a connection with anything to read, which the server may have closed."""
        queued, self.queued = self.queued, []
        poll = new_poll()
        for connection in queued:
            poll.register(connection.descriptor, select.POLLIN)
        doubtful = dict(poll.poll(0))
        self.woken.extend([each for each in queued if each.descriptor in doubtful or not each.send_queued()])


@functools.cache
def shared_cycle() -> Cycle:
    return Cycle()
