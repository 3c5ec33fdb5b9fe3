"""The `user` that tasks get. It is plain Python, so a scenario can import it for its annotations."""

import functools
from collections.abc import Iterable
from random import Random
from typing import Any, Protocol, TypedDict, Unpack

import msgspec

from loadgen.history.operation import Operation, Phase, as_key
from loadgen.scenario.loads import Load
from loadgen.wire.body import Body, Data, Fields, Files
from loadgen.wire.reader import ResponseReader
from loadgen.wire.request import RequestEncoder, RequestHeaders
from loadgen.wire.response import Response, Statuses, respond

# A task's operations are held back until it ends, so that it can set their outcomes; but not without limit.
MOST_HELD = 256


class LoadEnded(BaseException):
    """Ends a task whose event stream outlasts a timed load. Ending only its loop would fail the asserts after it."""


class Options(TypedDict, total=False):
    json: Any
    data: Data | None
    files: Files | None
    headers: RequestHeaders | None
    params: Fields | None
    name: str | None
    key: object
    keys: Iterable[object] | None
    value: Any
    ok: Statuses | None
    allow: Statuses | None
    timeout: float | None
    abandon_after: float | None


class Link(Protocol):
    """A user's way to the service."""

    def exchange(
        self, operation: Operation, head: bytes, body: Body, timeout: float, abandon_after: float | None
    ) -> ResponseReader | None:
        """Send a request once, and fill in the operation's times. With no whole response, also what went wrong."""


class UserContext(Protocol):
    """What the users of one load process share."""

    round: int
    load: Load
    data: Any
    phase: Phase
    seed: int
    timeout: float
    body_limit: int
    hang_ups: list[tuple[float, float]]

    def unique(self) -> str: ...
    def sleep(self, seconds: float) -> None: ...
    def learn(self, secrets: Iterable[str]) -> None: ...
    def record(self, responses: list[Response]) -> None: ...


class User:
    """One simulated caller with its own connection. `vars`, `cookies` and `headers` last across rounds."""

    def __init__(self, index: int, context: UserContext, link: Link, encoder: RequestEncoder) -> None:
        self.index = index
        self.vars: dict[str, Any] = {}
        self.cookies: dict[str, str] = {}
        self.headers: dict[str, str] = {}
        self._context, self._link, self._encoder = context, link, encoder
        self._task, self._in_flight = "", False
        self._held: list[Response] = []

    @property
    def round(self) -> int:
        return self._context.round

    @property
    def data(self) -> Any:
        """What `before_round` returned."""
        return self._context.data

    @property
    def load(self) -> Load:
        return self._context.load

    @functools.cached_property
    def random(self) -> Random:
        return Random(f"{self._context.seed}:{self.index}")

    def unique(self) -> str:
        """Text that never repeats, across rounds, variants or runs."""
        return self._context.unique()

    def sleep(self, seconds: float) -> None:
        self._context.sleep(seconds)

    def get(self, path: str, **options: Unpack[Options]) -> Response:
        return self.request("GET", path, **options)

    def post(self, path: str, **options: Unpack[Options]) -> Response:
        return self.request("POST", path, **options)

    def put(self, path: str, **options: Unpack[Options]) -> Response:
        return self.request("PUT", path, **options)

    def patch(self, path: str, **options: Unpack[Options]) -> Response:
        return self.request("PATCH", path, **options)

    def delete(self, path: str, **options: Unpack[Options]) -> Response:
        return self.request("DELETE", path, **options)

    def request(
        self,
        method: str,
        path: str,
        *,
        json: Any = None,
        data: Data | None = None,
        files: Files | None = None,
        headers: RequestHeaders | None = None,
        params: Fields | None = None,
        name: str | None = None,
        key: object = None,
        keys: Iterable[object] | None = None,
        value: Any = None,
        ok: Statuses | None = None,
        allow: Statuses | None = None,
        timeout: float | None = None,
        abandon_after: float | None = None,
    ) -> Response:
        """Send one request, once. A network error does not raise: the response's status is None.

        `key` is the identity that checks match with rows, `keys` those of a batch, and `value` what a write wrote.
        """
        context, held = self._context, self._held
        if self._in_flight:
            raise RuntimeError("a user sends one request at a time; for a double click, give two users the same key")
        path = self._encoder.path(path, params)
        head, body = self._encoder.encode(method, path, json, data, self.headers, headers, self.cookies, files)
        operation = Operation(
            self._task if name is None else str(name), self.index, context.round, method, path, "failed", None, 0.0, 0.0
        )
        if key is not None:
            operation.key = as_key(key)
        if keys is not None:
            operation.keys = tuple(map(as_key, keys))
        if value is not None:
            operation.value = msgspec.to_builtins(value)
        if context.phase != "task":
            operation.phase = context.phase
        elif context.hang_ups and abandon_after is None:
            abandon_after = self._hang_up()
        if len(held) >= MOST_HELD:
            context.record(held)
        # Held before it is sent, so that the history has it even if this user is killed in flight.
        response = Response(operation)
        held.append(response)
        self._in_flight = True
        try:
            reader = self._link.exchange(operation, head, body, timeout or context.timeout, abandon_after)
        finally:
            self._in_flight = False
        if reader is not None:
            if respond(response, reader, ok, allow):
                target = self._encoder.target.prefix + path
                self._encoder.take_cookies(response.headers.get_all("set-cookie"), target, self.cookies)
            # The answer to a log-in holds credentials that nothing has named yet, and no check reads it.
            if context.phase == "task" or operation.outcome != "ok":
                content = response.content
                operation.body = content[: context.body_limit].decode("utf-8", "replace")
                operation.truncated = response.truncated or len(content) > context.body_limit
        return response

    def _hang_up(self) -> float | None:
        return next((after for share, after in self._context.hang_ups if self._fault_chance.random() < share), None)

    @functools.cached_property
    def _fault_chance(self) -> Random:
        """Apart from `random`, so that adding a fault does not change what the tasks choose."""
        return Random(f"{self._context.seed}:faults:{self.index}")
