"""The records of a history: one for each request, and one for each fault."""

from decimal import Decimal
from typing import Any, Literal

import msgspec

Outcome = Literal["ok", "failed", "unknown"]
ErrorKind = Literal["5xx", "timeout", "no connection", "connection lost", "bad response", "socket refused"]
Phase = Literal["task", "on_start", "prepare"]
Key = str | int | float | tuple[str | int | float | None, ...]

READ_METHODS = ("GET", "HEAD")
# This stands for the method in the operations of an open WebSocket.
SOCKET_METHOD = "WS"
# These are how a service turns away the loser of a race, which any load can bring about.
CONTENDED = frozenset({409, 410, 412, 423, 429})


class BodyError(ValueError):
    """A body was asked for as JSON, and is not."""


class Operation(msgspec.Struct, omit_defaults=True, gc=False):
    """One request, as the history records it. Times are seconds since the run began.

    `outcome` says whether it took effect, and `error` whether the service misbehaved: the two are independent. `due` is
    set where a schedule or the gate wanted the request out at another time than `sent`. Times from another machine are
    right to within `uncertainty`. An `incidental` request is one that a locustfile's client made by itself, such as a
    redirect's next hop: checks see it, and figures do not. `sent_to_login` is set where follow= ended on a log-in page,
    whose 200 says nothing about the request.
    """

    name: str
    user: int
    round: int
    method: str
    path: str
    outcome: Outcome
    status: int | None
    sent: float
    finished: float
    body: str = ""
    due: float | None = None
    key: Key | None = None
    keys: tuple[Key, ...] = ()
    value: Any = None
    error: ErrorKind | None = None
    detail: str = ""
    abandoned: bool = False
    allowed: bool = False
    truncated: bool = False
    phase: Phase = "task"
    uncertainty: float = 0.0
    incidental: bool = False
    sent_to_login: bool = False

    @property
    def latency(self) -> float:
        return self.finished - (self.sent if self.due is None else self.due)

    @property
    def is_refusal(self) -> bool:
        """Whether the answer is a 4xx or a redirect that the task did not count as a success."""
        return self.outcome != "ok" and (self.sent_to_login or 300 <= (self.status or 0) < 500)

    @property
    def is_empty_wait(self) -> bool:
        """Whether this is a WebSocket's `receive` that ended with no message and no error."""
        return self.abandoned and self.method == SOCKET_METHOD

    @property
    def all_keys(self) -> tuple[Key, ...]:
        """The identities that this operation carries: its `key`, or the `keys` of a batch."""
        return self.keys if self.key is None else (self.key, *self.keys)

    def json(self) -> Any:
        if self.truncated:
            raise BodyError(f"the history kept only the start of the answer to {self}; raise Scenario(body_limit=)")
        return parse_json(self.body, self)

    def __str__(self) -> str:
        answer = self.status or self.error or ("abandoned" if self.abandoned else "no answer")
        return f"{self.method} {self.path} ({answer})"


class FaultRecord(msgspec.Struct, kw_only=True):
    """A fault as it happened. Errors of the kinds in `explains` are excused from `started` to `excused_until`."""

    fault: str
    round: int
    started: float
    finished: float
    excused_until: float
    explains: tuple[ErrorKind, ...]
    detail: str

    def overlaps(self, operation: Operation) -> bool:
        slack = operation.uncertainty
        return operation.finished + slack >= self.started and operation.sent - slack <= self.excused_until

    def excuses(self, operation: Operation) -> bool:
        return operation.error in self.explains and self.overlaps(operation)


def parse_json(body: str | bytes, operation: Operation) -> Any:
    try:
        return msgspec.json.decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise BodyError(f"the answer to {operation} is not JSON: {body[:80]!r}") from None


def as_key(value: object) -> Key:
    """Returns a key as the history stores it.

    A UUID or a Decimal becomes its text, and a list or tuple a composite key.
    """
    if isinstance(value, list | tuple):
        return tuple(None if part is None else _scalar(part) for part in value)
    return _scalar(value)


def _scalar(value: object) -> str | int | float:
    if isinstance(value, str | int | float) and type(value) in (str, int, float):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return format(value.normalize(), "f") if isinstance(value, Decimal) else str(value)
