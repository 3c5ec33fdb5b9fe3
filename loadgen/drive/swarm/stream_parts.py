"""Keeps what has arrived of an event stream until the task reads it."""

from collections import deque
from time import monotonic

from loadgen.drive.swarm.connection import Connection
from loadgen.wire.events import is_event_stream

# Beyond this, the rest of a stream waits in the kernel for a task that is slow to read it.
_MOST_UNREAD_BYTES = 128 * 1024
_BYTES_PER_PART = 128


class StreamParts:
    """Each part keeps its time of arrival, so the first event's latency holds however late the task reads it."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._parts: deque[tuple[float, bytes]] = deque()
        self._unread_bytes = 0

    def collect(self) -> None:
        """Takes what the connection has just read, if its answer is an event stream."""
        connection, reader = self._connection, self._connection.reader
        if not connection.streaming:
            if not is_event_stream(reader.status, reader.head):
                return
            connection.streaming, connection.last_active = True, monotonic()
        if part := reader.take_part():
            self._parts.append((monotonic(), part))
            self._unread_bytes += len(part) + _BYTES_PER_PART
            if self._unread_bytes > _MOST_UNREAD_BYTES:
                connection.pause_reading()

    def next_part(self, deadline: float) -> tuple[float, bytes] | None:
        """Returns the next part and when it arrived, or None at the stream's end."""
        connection = self._connection
        while not self._parts and connection.awaiting:
            connection.keep_reading()
            connection.wait(deadline)
            if not self._parts and monotonic() >= deadline:
                connection.catch_up()
                if not self._parts and connection.awaiting:
                    raise TimeoutError
        if self._parts:
            self._unread_bytes -= len(self._parts[0][1]) + _BYTES_PER_PART
            return self._parts.popleft()
        if connection.failure:
            raise connection.failure
        return None

    def dispose(self) -> None:
        self._connection.on_data = None
        self._connection.dispose()
