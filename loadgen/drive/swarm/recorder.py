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
from loadgen.history.operation import Operation
from loadgen.wire.response import Response

_BATCH_OPERATIONS = 1024
_BATCH_BYTES = 2**20
_MOST_OPERATIONS = 8 * _BATCH_OPERATIONS
_MOST_BYTES = 16 * _BATCH_BYTES
_INTERVAL_S = 0.1
_EAGER_INTERVAL_S = 0.002
_MOST_REMEMBERED = 100_000
_MOST_PROBLEMS = 20
_encode_lines = msgspec.json.Encoder().encode_lines


class Recorder:
    """Ships operations in batches. With `eager` they go at once, for a fault that is timed by the round's progress."""

    def __init__(self, process_index: int, reply: Callable[[Reply], None]) -> None:
        self._process_index, self._reply = process_index, reply
        self.operations: list[Operation] = []
        self.measurements: list[Measurement] = []
        self.shipped = 0
        self.eager = self._is_due = False
        self.count_users: Callable[[], int] = int
        self._body_bytes = 0
        self._printed = io.BytesIO()
        self._output = io.TextIOWrapper(self._printed, "utf-8", "backslashreplace", write_through=True)
        self._secrets: list[str] = []
        self._known: set[str] = set()
        self._problems: dict[tuple[str, bool, str], Problem] = {}
        self.turn, self._wanted = Semaphore(), Event()

    def record(self, responses: list[Response]) -> None:
        """Takes a user's held operations, and empties its list."""
        for response in responses:
            response.recorded = True
            self.operations.append(response.operation)
            self._body_bytes += len(response.operation.body)
        responses.clear()
        if self._is_due:
            return
        if len(self.operations) >= _BATCH_OPERATIONS or self._body_bytes >= _BATCH_BYTES or self.eager:
            self._is_due = True
            self._wanted.set()

    def keep_up(self) -> None:
        """Holds this user back while the coordinator is behind, so that memory stays bounded."""
        while len(self.operations) >= _MOST_OPERATIONS or self._body_bytes >= _MOST_BYTES:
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
            batches, secrets = _in_batches(self.operations, self._body_bytes), self._secrets
            self.operations, self._secrets, self._body_bytes = [], [], 0
            printed = self._printed.getvalue().decode(errors="replace")
            self._printed.seek(0)
            self._printed.truncate()
            taken, self.measurements = self.measurements, []
            while batches:
                batch = batches.popleft()  # Popping it frees its bodies once it has gone.
                self.shipped += len(batch)
                lines = _encode_lines(batch)
                self._reply(Batch(self._process_index, lines, len(batch), secrets, self.count_users(), printed, taken))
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
            self._is_due = False
            self.flush()
            if self.eager:
                gevent.sleep(_EAGER_INTERVAL_S)


def _in_batches(operations: list[Operation], body_bytes: int) -> collections.deque[list[Operation]]:
    """Splits operations into batches, of which there is at least one, even if it is empty.

    A batch is copied several times on its way, so its bytes are bounded too.
    """
    if len(operations) <= 2 * _BATCH_OPERATIONS and body_bytes <= _BATCH_BYTES:
        return collections.deque([operations])
    batches: collections.deque[list[Operation]] = collections.deque([[]])
    size = 0
    for operation in operations:
        if size >= _BATCH_BYTES or len(batches[-1]) >= _BATCH_OPERATIONS:
            batches.append([])
            size = 0
        batches[-1].append(operation)
        size += len(operation.body)
    return batches
