"""Collects a load process's operations and problems, and ships them to the coordinator."""

import collections
import contextlib
import io
from collections.abc import Callable, Iterable, Iterator

import gevent
import msgspec
from gevent.event import Event
from gevent.lock import Semaphore

from loadgen.drive.measurement import Measurement
from loadgen.drive.messages import Batch, Problem, Reply
from loadgen.errors import UsageError
from loadgen.wire.response import Response

_BATCH_BYTES = 2**18
_MOST_BYTES = 16 * 2**20
_INTERVAL_S = 0.1
_EAGER_INTERVAL_S = 0.002
_MOST_REMEMBERED = 100_000
_MOST_PROBLEMS = 20
_encode_into = msgspec.json.Encoder().encode_into


class Recorder:
    """Ships operations in batches. With `eager` they go at once, for a fault that is timed by the round's progress."""

    def __init__(self, process_index: int, reply: Callable[[Reply], None]) -> None:
        self._process_index, self._reply = process_index, reply
        self.measurements: list[Measurement] = []
        self.shipped = 0
        self.eager = False
        self.count_users: Callable[[], int] = int
        self._lines, self._count = bytearray(), 0
        self._batches: collections.deque[tuple[bytes, int]] = collections.deque()
        self._batched_bytes = 0
        self._failure: UsageError | None = None
        self._printed = io.BytesIO()
        self._output = io.TextIOWrapper(self._printed, "utf-8", "backslashreplace", write_through=True)
        self._secrets: list[str] = []
        self._known: set[str] = set()
        self._problems: dict[tuple[str, bool, str], Problem] = {}
        self.turn, self._wanted = Semaphore(), Event()

    def record(self, responses: list[Response]) -> None:
        """Takes a user's held operations, and empties its list.

        Each is encoded at once, while it is still in the processor's cache.
        """
        for response in responses:
            response.recorded, lines = True, self._lines
            try:
                _encode_into(response.operation, lines, -1)
            except Exception as error:  # Locust would swallow it here, so `flush` raises it.
                self._failure = UsageError(
                    f"the history cannot hold the operation {response.operation.name!r}: {error}. "
                    "Give its name=, key= and value= as valid text or JSON."
                )
            lines += b"\n"
            self._count += 1
            if len(lines) >= _BATCH_BYTES:
                self._close_batch()
                self._wanted.set()
        responses.clear()
        if self.eager:
            self._wanted.set()

    def keep_up(self) -> None:
        """Holds this user back while the coordinator is behind, so that memory stays bounded."""
        while self._batched_bytes >= _MOST_BYTES:
            gevent.sleep(0.001)

    def learn(self, secrets: Iterable[str]) -> None:
        for secret in secrets:
            if secret not in self._known:
                if len(self._known) >= _MOST_REMEMBERED:
                    self._known.clear()
                self._known.add(secret)
                self._secrets.append(secret)

    def note(self, problem: Problem) -> None:
        """Keeps a problem. Problems from the same place count as one."""
        place = problem.message.partition(": ")[0] if len(self._problems) < _MOST_PROBLEMS else ""
        first = self._problems.setdefault((problem.check, problem.proven, place), problem)
        first.count += first is not problem

    def has_problems(self) -> bool:
        return bool(self._problems)

    def take_problems(self) -> list[Problem]:
        problems, self._problems = list(self._problems.values()), {}
        return problems

    def flush(self) -> None:
        """Ships all that is waiting. Users never call this: one killed during a write would tear the message."""
        with self.turn:
            if self._count or not self._batches:  # An empty batch is a sign of life.
                self._close_batch()
            batches, secrets = self._batches, self._secrets
            self._batches, self._secrets, self._batched_bytes = collections.deque(), [], 0
            if failure := self._failure:
                self._failure = None
                raise failure
            printed = self._printed.getvalue().decode(errors="replace")
            self._printed.seek(0)
            self._printed.truncate()
            taken, self.measurements = self.measurements, []
            while batches:
                lines, count = batches.popleft()  # Popping it frees it once it has gone.
                self.shipped += count
                self._reply(Batch(self._process_index, lines, count, secrets, self.count_users(), printed, taken))
                secrets, printed, taken = [], "", []

    @contextlib.contextmanager
    def shipping_prints(self) -> Iterator[None]:
        """Sends what tasks print to the coordinator. Written directly, it would be erased by the live view."""
        with contextlib.redirect_stdout(self._output), contextlib.redirect_stderr(self._output):
            yield

    def ship_forever(self) -> None:
        while True:
            self._wanted.wait(_INTERVAL_S)
            self._wanted.clear()
            self.flush()
            if self.eager:
                gevent.sleep(_EAGER_INTERVAL_S)

    def _close_batch(self) -> None:
        self._batches.append((bytes(self._lines), self._count))
        self._batched_bytes += len(self._lines)
        self._lines, self._count = bytearray(), 0
