"""Adds up a variant's 5xx answers, and what the service and its stores logged in the same rounds."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from loadgen.history.operation import Operation
from loadgen.machine.stack_traces import StackTrace, may_hold_one, shorten, stack_traces
from loadgen.probe.code import Code, Frame, Stack, caller
from loadgen.probe.raised import stacks_of
from loadgen.stores.server_log import LoggedError, LogReader

T = TypeVar("T")

_MOST_KINDS = 200
_MOST_PATHS = 50_000
_VALUE = re.compile(r"'[^']*'|(?<=: )\"[^\"]*\"|[\w-]*\d[\w-]*")
_PATH = re.compile(r"(?<![\w/])/[^\s\"'?,]*")
_COMPLAINTS = ("rror", "ERR", "xception", "ailed", "FATAL", "CRITICAL", "panic")
_ACCESS_LINE = re.compile(r"HTTP/\d|\b(?:GET|POST|PUT|PATCH|DELETE) +\"?/\S* \d{3}\b")
_NOT_USERS = re.compile(r"^node:|^internal/|/node_modules/|/pkg/mod/|/vendor/|@v\d|/(go[-\d.]*|golang|libexec)/src/")


def shape(text: str) -> str:
    """Gives a text that is equal for messages that differ only in their values."""
    return _VALUE.sub("?", text)


class BoundedCounter(Generic[T]):
    """Counts things by a key and keeps the first of each, for a bounded number of keys."""

    def __init__(self) -> None:
        self._counts: Counter[object] = Counter()
        self._first: dict[object, T] = {}

    def add(self, key: object, item: T) -> T:
        if key in self._first or len(self._first) < _MOST_KINDS:
            self._counts[key] += 1
            return self._first.setdefault(key, item)
        return item

    def commonest(self) -> list[tuple[T, int]]:
        return [(self._first[key], count) for key, count in self._counts.most_common()]


@dataclass
class ErrorCause:
    """`frame` is the user's innermost, or else a library's. `operations` are those that the log names."""

    trace: StackTrace
    frame: Frame | None
    is_users: bool
    process: str
    operations: Counter[str] = field(default_factory=Counter)


class UsersLines:
    """Finds the user's line in an exception's stacks. `roots` are the user's folders, the service's own first."""

    def __init__(self, roots: Sequence[Path]) -> None:
        self._roots, self.code = [root.resolve() for root in roots], Code(roots)

    def place(self, stacks: Sequence[Stack], language: str) -> tuple[Frame | None, bool]:
        """Gives the user's innermost frame, or else a library's, and says whether it is the user's."""
        for stack in stacks:
            own = self.code.users(stack) if language == "python" else next(filter(self._is_users, stack), None)
            if own:
                return own._replace(file=str(self._roots[0] / own.file)), True
        return caller(tuple(frame for frame in stacks[0] if frame.file.startswith("/"))), False

    def _is_users(self, frame: Frame) -> bool:
        if not frame.file.startswith("/"):  # It is from Go's -trimpath, or is one of Node's own modules.
            return frame.function.startswith("main.")
        paths = (frame.file.removeprefix(str(root)) for root in self._roots)
        return not all(map(_NOT_USERS.search, paths))


class ErrorLog:
    """`roots` are the user's folders, the service's working folder first. `whole` is off once a log was too long."""

    def __init__(self, roots: Sequence[Path]) -> None:
        self._lines = UsersLines(roots)
        self.answers: Counter[str] = Counter()
        self.bodies: BoundedCounter[Operation] = BoundedCounter()
        self.causes: BoundedCounter[ErrorCause] = BoundedCounter()
        self.complaints: BoundedCounter[str] = BoundedCounter()
        self.store_errors: BoundedCounter[LoggedError] = BoundedCounter()
        self.has_log = False
        self.whole = True
        self._names: dict[str, set[str]] = {}

    def add_answers(self, operations: Iterable[Operation]) -> None:
        for operation in operations:
            self.answers[operation.name] += 1
            self.bodies.add((operation.name, operation.status, shape(operation.body[:200])), operation)
            if len(self._names) < _MOST_PATHS:
                self._names.setdefault(operation.path.partition("?")[0], set()).add(operation.name)

    def add_service_log(self, lines: Iterable[str], process: str = "") -> None:
        self.has_log = True
        for trace in stack_traces(self._noting_complaints(lines)):
            frame, is_users = self._lines.place(stacks_of(trace), trace.language)
            key = (process, frame, *shape(trace.exception).split()[:5])
            cause = self.causes.add(key, ErrorCause(trace, frame, is_users, process))
            cause.operations.update(self._operation_above(trace))

    def add_store_log(self, reader: LogReader, lines: Iterable[str]) -> None:
        for error in reader.errors(lines):
            message = shorten(error.message)
            self.store_errors.add((error.store, shape(message), error.statement), error._replace(message=message))

    def _noting_complaints(self, lines: Iterable[str]) -> Iterator[str]:
        """Counts the lines that mention an error. A service that logs no trace, as Go services do, shows no more."""
        for line in lines:
            if _complains(line) and not _ACCESS_LINE.search(line, 0, 2000) and not line[:1].isspace():
                self.complaints.add(shape(line[:300]), shorten(line.strip(), 300))
            yield line

    def _operation_above(self, trace: StackTrace) -> set[str]:
        """An access line may be any request's, except that uvicorn logs the failed one's just before its trace."""
        *earlier, line = trace.before or ("",)
        if "Exception in ASGI application" in line:
            line = earlier[0] if earlier and '" 500' in earlier[0] else ""
        elif _ACCESS_LINE.search(line):
            return set()
        names = {name for path in _PATH.findall(line) for name in self._names.get(path.rstrip(":"), ())}
        return names if len(names) == 1 else set()


def speaks_of_errors(text: str) -> bool:
    return may_hold_one(text) or _complains(text)


def _complains(text: str) -> bool:
    return any(word in text for word in _COMPLAINTS)
