"""Turns one call of a locustfile's client, with its redirects and retries, into operations of the history."""

import contextlib
import socket
import ssl
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from locust.exception import CatchResponseError
from urllib3.exceptions import ConnectTimeoutError

from loadgen.drive.swarm.host_guard import HostRefused
from loadgen.history.operation import Operation, as_key
from loadgen.wire.response import classify

# Nothing was sent, so nothing can have taken effect. urllib3's NewConnectionError is a ConnectTimeoutError.
_NEVER_CONNECTED = (ConnectionRefusedError, ConnectTimeoutError, ssl.SSLCertVerificationError, socket.gaierror)
# The request may have been carried out, where 307 and 308 only ask for it again elsewhere.
_SEE_ELSEWHERE = (301, 302, 303)


@dataclass(slots=True, eq=False)
class Hop:
    """One request on the wire. It is `ours` if it went to the service under test."""

    operation: Operation
    ours: bool
    body: bytes
    in_flight: bool = True
    has_socket: bool = False
    again: "Hop | None" = None

    @property
    def latest(self) -> "Hop":
        """The last try of this request."""
        return self.again.latest if self.again else self

    def answer(self, status: int) -> None:
        classify(self.operation, status, None, None)
        if status in (307, 308):
            self.operation.outcome = "failed"

    def fail(self, error: BaseException) -> None:
        operation, causes = self.operation, list(_causes(error))
        operation.status, operation.outcome = None, "unknown"
        operation.detail = f"{type(causes[-1]).__name__}: {causes[-1]}"[:200]
        if is_host_refusal(error):  # It never left, and the service is not to blame.
            self.ours = False
        elif any(isinstance(cause, _NEVER_CONNECTED) for cause in causes):
            operation.outcome, operation.error = "failed", "no connection"
        elif any(isinstance(cause, TimeoutError) or "Timeout" in type(cause).__name__ for cause in causes):
            operation.error = "timeout"
        else:
            operation.error = "connection lost"


@dataclass(slots=True)
class ClientCall:
    """One call of a client.

    `event` is what Locust's `request` event says of it, or would say: it was fired only if `reported`.
    """

    client: object
    name: object
    streamed: bool
    by_locust: bool = False
    hops: list[Hop] = field(default_factory=list)
    event: Mapping[str, Any] = field(default_factory=dict)
    reported: bool = False
    response: Any = None
    raised: BaseException | None = None

    @property
    def key(self) -> Any:
        key = (self.event.get("context") or {}).get("key")
        return None if key is None else as_key(key)

    def note_broken_body(self, error: BaseException | None) -> None:
        """Keeps the client's error after a good head, before a `with` block can erase it with success()."""
        if error and self.hops and self.hops[-1].operation.outcome == "ok" and not is_host_refusal(error):
            self.hops[-1].fail(error)

    def operations(self, body_limit: int) -> list[Operation]:
        """Returns one operation for the call, as in Locust's statistics, and an incidental one for each other hop.

        So the figures agree with Locust's, and the history still has every request that the service saw.
        """
        chain = [hop for hop in self.hops if hop is self.hops[-1] or (hop.operation.status or 0) // 100 == 3]
        ours = [hop.operation for hop in self.hops if hop.ours]
        if (main := next((hop.operation for hop in chain if hop.ours), None)) is None:
            return ours
        main.name, main.key = str(self.event.get("name") or self.name or main.path), self.key
        redirected = main is not chain[-1].operation and main.status in _SEE_ELSEWHERE
        self._conclude(chain[-1], body_limit)
        for other in ours:
            if other is not main:
                _name_beside(other, main)
        self._stand_for_all(main, chain[-1].operation)
        if redirected and main.outcome == "failed" and main.method not in ("GET", "HEAD"):
            main.outcome = "unknown"
        return ours

    def _stand_for_all(self, main: Operation, last: Operation) -> None:
        for name in ("status", "outcome", "error", "detail", "allowed", "body", "truncated"):
            setattr(main, name, getattr(last, name))
        began = self.hops[0].operation.sent
        main.finished = max(last.finished, began + self.event.get("response_time", 0) / 1000)
        if began < main.sent:  # Its latency includes the earlier tries.
            main.due = began

    def _conclude(self, hop: Hop, body_limit: int) -> None:
        """Gives the last hop its body, and the verdict of Locust and the locustfile."""
        operation, exception = hop.operation, self.raised or self.event.get("exception")
        if is_host_refusal(exception):
            return
        if exception is None:
            # success() was called, or a redirect not followed. No answer has status 0, which `< 500` lets through.
            if self.reported and operation.status and operation.outcome != "ok":
                operation.error, operation.allowed = None, True
        elif not self.raised and not _raised_by_client(exception):
            operation.error, operation.detail = operation.error or "bad response", str(exception)[:200]
            if operation.outcome == "ok":  # The locustfile disliked the answer. The work may still have been done.
                operation.outcome = "unknown"
        elif operation.outcome == "ok":  # The head was good, so the body broke off.
            hop.fail(exception)
        elif (operation.status or 0) // 100 == 3:  # The redirects may be endless.
            operation.error, operation.detail = "bad response", f"{type(exception).__name__}: {exception}"[:200]
        response = self.event.get("response", self.response)
        if operation.status and response is not None and not self.streamed:  # A stream is the locustfile's to read.
            with contextlib.suppress(Exception):  # The client has reported a broken body already.
                operation.body = response.content[:body_limit].decode(errors="replace")
                operation.truncated = len(response.content) > body_limit


def _name_beside(other: Operation, main: Operation) -> None:
    other.incidental = True
    if other.sent < main.sent and (other.method, other.path) == (main.method, main.path):
        other.name, other.key = main.name, main.key  # This earlier try may have taken effect too.
    elif other.name == main.name:  # A check that counts the name must not count the call twice.
        other.name += " (redirected)"


def is_host_refusal(exception: object) -> bool:
    return isinstance(exception, BaseException) and any(isinstance(each, HostRefused) for each in _causes(exception))


def _raised_by_client(exception: BaseException) -> bool:
    """Says whether the HTTP client raised this error.

    Locust caught the client's own errors itself. One given to failure() was caught elsewhere, or never raised.
    """
    caught_in = exception.__traceback__.tb_frame.f_globals["__name__"] if exception.__traceback__ else ""
    in_a_client = str(caught_in).startswith(("locust.", "urllib3.", "requests."))
    return in_a_client and not isinstance(exception, CatchResponseError)


def _causes(error: BaseException) -> Iterator[BaseException]:
    """Yields the error and what a client wrapped in it.

    It does not follow `__context__`: during a retry, that leads on to the error of the try before.
    """
    yield error
    inner = (error.__cause__, getattr(error, "reason", None), *error.args)
    if cause := next((each for each in inner if isinstance(each, BaseException)), None):
        yield from _causes(cause)
