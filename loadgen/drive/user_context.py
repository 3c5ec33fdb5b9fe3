"""What a `User` needs of its load process. They are protocols, so that it can be imported without Locust."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol

from loadgen.drive.stream import PartSource
from loadgen.history.operation import Operation, Phase
from loadgen.scenario.loads import Load
from loadgen.wire.body import Body
from loadgen.wire.reader import ResponseReader
from loadgen.wire.response import Response
from loadgen.wire.target import Target

if TYPE_CHECKING:
    from loadgen.drive.swarm.socket_connection import SocketConnection


class Link(Protocol):
    """Carries a user's requests to the service."""

    leave_at: float

    @property
    def epoch(self) -> float: ...
    def turned_to(self, service: str) -> AbstractContextManager[None]: ...
    def expect_stream(self) -> None: ...
    def take_stream(self) -> PartSource | None: ...
    def expect_socket(self, subprotocols: Sequence[str]) -> "SocketConnection": ...

    def exchange(
        self, operation: Operation, head: bytes, body: Body, timeout: float, abandon_after: float | None
    ) -> ResponseReader | None:
        """Sends a request once, and fills in the operation's times, and what went wrong if no whole response came."""


class UserContext(Protocol):
    """What the users of one load process share."""

    round: int
    round_ends: float
    load: Load
    data: Any
    phase: Phase
    seed: int
    timeout: float
    body_limit: int
    further: dict[str, Target]
    hang_ups: list[tuple[float, float]]

    def unique(self) -> str: ...
    def sleep(self, seconds: float) -> None: ...
    def measure(self, name: str, seconds: float) -> None: ...
    def keep_up(self) -> None: ...
    def learn(self, secrets: Iterable[str]) -> None: ...
    def record(self, responses: list[Response]) -> None: ...
