"""What `user.events()` returns: a stream of server-sent events, and the one operation that records it."""

import math
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from time import monotonic
from typing import Protocol, Self

from loadgen.wire.events import Event, EventParser
from loadgen.wire.reader import BadResponse
from loadgen.wire.response import Response

# A stream gets this long after the end of a timed load, so that a short one that just began is read whole.
GRACE_S = 1.0


class LoadEnded(BaseException):
    """Ends a task whose event stream outlasts a timed load. Ending only its loop would fail the asserts after it."""


class PartSource(Protocol):
    """A connection whose answer is an event stream."""

    def next_part(self, deadline: float) -> tuple[float, bytes] | None:
        """Returns the body's next part and when it arrived, or None at its end. Raises OSError or BadResponse."""

    def dispose(self) -> None: ...


@dataclass(frozen=True, kw_only=True)
class StreamLimits:
    """The limits under which a stream is read.

    `epoch` is when the run began, and `leave_at` when the user's part in it ends, on the monotonic clock.
    """

    epoch: float
    leave_at: float
    timeout: float
    abandon_after: float | None
    body_limit: int


class EventStream:
    """Iterate over it for the events. `response` has the status and headers, and the body of a refusal."""

    def __init__(self, response: Response, events: Generator[Event, None, None], close: Callable[[], None]) -> None:
        self.response, self._events, self._close = response, events, close

    def __iter__(self) -> Iterator[Event]:
        return self

    def __next__(self) -> Event:
        return next(self._events)

    def close(self) -> None:
        self._events.close()
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        """Closes the stream, so that `break` hangs up at once."""
        self.close()


def no_events(response: Response) -> EventStream:
    """Wraps an answer that is no stream. A 204 is how a service says that there is nothing to listen to."""
    operation = response.operation
    if operation.status == 204:
        operation.outcome = "failed"
    elif operation.outcome == "ok" and operation.status is not None and operation.status < 300:
        kind = response.headers.get("content-type", "no Content-Type")[:100]
        operation.outcome, operation.error = "unknown", "bad response"
        operation.detail = f"not an event stream: it has {kind}, where text/event-stream was expected"
    nothing: list[Event] = []
    return EventStream(response, (event for event in nothing), lambda: None)


class StreamReader:
    """Reads a stream, and keeps its operation up to date, since the task may stop reading at any moment."""

    def __init__(
        self, response: Response, source: PartSource, terms: StreamLimits, on_close: Callable[[], None]
    ) -> None:
        self._response, self._source, self._terms, self._on_close = response, source, terms, on_close
        self._operation = operation = response.operation
        self._parser = EventParser()
        self._arrived = self._sent = terms.epoch + operation.sent
        self._started, self._deadline = False, self._sent + terms.timeout
        self._abandon_at = math.inf if terms.abandon_after is None else self._sent + terms.abandon_after
        # A wait that the task has bounded is left to run out, so that its assert on a missing event still fires.
        self._leave_at = math.inf if self._abandon_at <= self._deadline else terms.leave_at + GRACE_S
        self._outcome_if_started = operation.outcome
        operation.outcome, operation.abandoned = "unknown", True

    def events(self) -> Generator[Event, None, None]:
        try:
            for event in self._parser.parse(self._parts()):
                self._check_task()
                if not self._started:
                    self._start(event)
                elif monotonic() >= self._stop_at():
                    self._stop()
                yield event
                self._deadline = monotonic() + self._terms.timeout
            if not self._started:
                self._end_unstarted("the stream ended with no event")
        except (OSError, BadResponse) as error:
            self._explain(error)
        finally:
            self.close()

    def close(self) -> None:
        self._source.dispose()
        self._on_close()

    def _parts(self) -> Iterator[bytes]:
        terms = self._terms
        if (coding := self._response.headers.get("content-encoding", "identity")).lower() != "identity":
            raise BadResponse(f"the event stream is compressed with {coding[:40]}; send Accept-Encoding: identity")
        while True:
            self._check_task()
            # Comments keep a quiet stream alive, but only after the first event. Half an event is no progress.
            if self._started and self._parser.between_events:
                self._deadline = monotonic() + terms.timeout
            stop_at = self._stop_at()
            try:
                part = self._source.next_part(min(self._deadline, stop_at))
            except TimeoutError:
                if self._deadline < stop_at:
                    raise
                part = (stop_at, b"")
            if part is None:
                return
            if part[0] >= stop_at:
                self._stop()
            if part[0] > self._deadline:
                raise TimeoutError
            self._arrived = part[0]
            yield part[1]

    def _stop_at(self) -> float:
        """Returns when to stop reading.

        The wait for the first event is a request in flight like any other, which the end of a load lets finish.
        """
        return min(self._abandon_at, self._leave_at) if self._started else self._abandon_at

    def _stop(self) -> None:
        raise _Abandoned if self._stop_at() == self._abandon_at else LoadEnded

    def _check_task(self) -> None:
        if self._response.recorded:
            raise RuntimeError("an event stream lasts only as long as the task that opened it; open it in this one")

    def _start(self, first: Event) -> None:
        operation, limit = self._operation, self._terms.body_limit
        self._started = True
        operation.outcome, operation.abandoned = self._outcome_if_started, False
        operation.finished = max(operation.sent, self._arrived - self._terms.epoch)
        if operation.phase == "task":
            operation.body, operation.truncated = first.data[:limit], len(first.data) > limit

    def _end_unstarted(self, detail: str) -> None:
        operation = self._operation
        operation.abandoned, operation.detail = False, detail
        operation.finished = monotonic() - self._terms.epoch

    def _explain(self, error: Exception) -> None:
        operation = self._operation
        if isinstance(error, _Abandoned):
            operation.finished = operation.finished if self._started else monotonic() - self._terms.epoch
            return
        if isinstance(error, TimeoutError):
            operation.error = "timeout"
            detail = f"no {'further' if self._started else 'first'} event within {self._terms.timeout:g} s"
        else:
            operation.error = "bad response" if isinstance(error, BadResponse) else "connection lost"
            detail = getattr(error, "strerror", None) or str(error)
        if self._started:
            operation.detail = detail
        else:
            self._end_unstarted(detail)


class _Abandoned(TimeoutError):
    """`abandon_after` has run out."""
