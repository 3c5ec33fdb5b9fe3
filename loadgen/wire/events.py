"""Parses server-sent events from a body's parts, in bounded memory."""

from collections.abc import Generator, Iterable, Iterator
from typing import Any

import msgspec

from loadgen.history.operation import BodyError
from loadgen.wire.head import Headers, parse_content_type
from loadgen.wire.reader import OWN_BODY_BYTES, SHARED_BODY_BYTES, BadResponse

MAX_EVENT_BYTES = 4 * 2**20


class Event(msgspec.Struct, frozen=True):
    """One event. `event` is "message" unless the service names it, and `id` is the last one that the service gave."""

    event: str
    id: str | None
    data: str

    def json(self) -> Any:
        try:
            return msgspec.json.decode(self.data)
        except (msgspec.DecodeError, RecursionError):
            raise BodyError(f"the data of a {self.event!r} event is not JSON: {self.data[:80]!r}") from None


def is_event_stream(status: int, head: bytes) -> bool:
    kind = Headers(head).get("content-type", "")
    return 200 <= status < 300 and parse_content_type(kind)[0] == "text/event-stream"


class _BodyEnded(Exception):
    """Stops the parser, which at a plain end would take half an event for a whole one."""


class EventParser:
    """Parses one stream. `between_events` is whether the last part left no event half read."""

    # A thousand endless events must not each keep MAX_EVENT_BYTES.
    _shared_bytes = 0

    def __init__(self) -> None:
        self.between_events = True
        self._pending = self._borrowed = 0
        self._tail = b""

    def parse(self, parts: Iterable[bytes]) -> Generator[Event, None, None]:
        """Takes a part only when the events of the last one are used up. Raises BadResponse for an endless event."""
        from sseclient import SSEClient

        client: Any = SSEClient
        last_id = None
        try:
            for event in client(self._bounded(parts)).events():
                last_id = last_id if event.id is None else event.id
                yield Event(event.event, last_id, event.data)
        except _BodyEnded:
            return
        finally:
            self._hold(0)

    def _bounded(self, parts: Iterable[bytes]) -> Iterator[bytes]:
        for part in parts:
            seen = self._tail + part
            ends = [at + len(blank) for blank in (b"\n\n", b"\n\r", b"\r\r") if (at := seen.rfind(blank)) >= 0]
            rest = seen[max(ends) :] if ends else part
            self._hold(len(rest) + (0 if ends else self._pending))
            self._tail = seen[-1:]
            only_comments = all(line[:1] in b":" for line in rest.splitlines())
            self.between_events = only_comments and (bool(ends) or self.between_events)
            if self._pending > MAX_EVENT_BYTES:
                raise BadResponse(f"an event has not ended after {MAX_EVENT_BYTES // 2**20} MiB")
            if self._borrowed and EventParser._shared_bytes > SHARED_BODY_BYTES:
                raise BadResponse(f"the users' events have not ended after {SHARED_BODY_BYTES // 2**20} MiB in all")
            yield part
        raise _BodyEnded

    def _hold(self, pending: int) -> None:
        borrowed = max(0, pending - OWN_BODY_BYTES)
        EventParser._shared_bytes += borrowed - self._borrowed
        self._pending, self._borrowed = pending, borrowed
