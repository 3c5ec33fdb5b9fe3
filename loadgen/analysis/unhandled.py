"""Decides which exceptions are unhandled errors, and words them."""

import bisect
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from loadgen.analysis.error_log import UsersLines
from loadgen.history.operation import Operation
from loadgen.machine.stack_traces import shorten
from loadgen.probe.code import Frame
from loadgen.probe.raised import Raised
from loadgen.results.judgement import Judgement, failed, inconclusive
from loadgen.scenario.model import AllowedException
from loadgen.wording import counted

RULE = "No exception goes unhandled in a worker, in a further service, or after an answer."
_PLACES = {
    "after answer": "after its answer",
    "websocket": "in a WebSocket handler",
    "job": "in a job",
    "retry": "in a job",
    "task": "in an asyncio task",
    "kept task": "in an asyncio task that nothing awaited",
    "callback": "in an asyncio callback",
    "thread": "in a thread",
    "future": "in an executor, where nothing asked for the result",
    "greenlet": "in a greenlet",
    "process": "in one of its processes",
    "request": "in a request",
}
# An exception of these kinds may be a request's. Of the last two, it is not known whether the answer had gone out.
_MAY_FAIL_A_REQUEST = ("request", "handler", "log")
# Libraries raise and log these kinds for reasons of their own, so one counts only if it came through the user's code.
_NEEDS_USERS_CODE = ("callback", "future", "greenlet", "process", "logged", "log")
_CALLER_LEFT = frozenset({"WebSocketDisconnect", "ClientDisconnect", "ClientDisconnected", "ConnectionClosedOK"})
_LOST_CONNECTION = frozenset({"ConnectionResetError", "ConnectionAbortedError", "BrokenPipeError"})
# A server may log an exception only after it has sent the 500.
_LOGGED_WITHIN_S = 1.0
_MOST_NAMED, _MOST_FRAMES = 5, 6


class Unhandled(NamedTuple):
    """`frame` is the user's innermost, or else a library's."""

    raised: Raised
    frame: Frame | None

    @property
    def cause(self) -> tuple[str, str, Frame | None]:
        return self.raised.process, self.raised.types[0], self.frame

    @property
    def exception(self) -> str:
        message = shorten(self.raised.message.strip().partition("\n")[0], 200)
        return f"{self.raised.types[0]}: {message}" if message else self.raised.types[0]

    @property
    def what(self) -> str:
        """This leaves out the exception's message, which may have values that differ each time."""
        return f"{self.raised.process} raises {self.raised.types[0]}{f' at {self.frame.place}' if self.frame else ''}"

    def traceback(self) -> str:
        if self.raised.kind == "crash":
            return ""
        lines = ["Traceback (most recent call last):"]
        stack = next((each for each in self.raised.stacks if self.frame in each), self.raised.stacks[0])
        shown = [each for at, each in enumerate(stack) if at < _MOST_FRAMES or each == self.frame]
        for frame in reversed(shown):
            lines.append(f'  File "{frame.file}", line {frame.line}, in {frame.function}')
            lines += [f"    {shorten(frame.source)}"] if frame.source else []
        return "\n".join([*lines, self.exception])


def as_unhandled(raised: Raised, lines: UsersLines, allowed: Collection[AllowedException]) -> Unhandled | None:
    """Gives None for an exception that the user's code caught or allows, or that only says that a caller has left."""
    frame, is_users = lines.place(raised.stacks, raised.language)
    if raised.kind in _NEEDS_USERS_CODE and not is_users:
        return None
    is_known_by_logging = raised.language == "python" and (raised.logged_at or raised.kind == "log")
    if is_known_by_logging and any(map(lines.code.is_users, (*raised.stacks[0][-1:], *raised.logged_at))):
        return None
    if raised.kind in ("websocket", *_MAY_FAIL_A_REQUEST) and _says_caller_left(raised, is_users):
        return None
    frames = [each for stack in raised.stacks for each in stack]
    return None if any(_allows(each, raised.types, frames) for each in allowed) else Unhandled(raised, frame)


def unexplained(
    found: Iterable[Unhandled], operations: Iterable[Operation], epoch: float, main: str, tolerates_errors: bool
) -> list[Unhandled]:
    """Leaves out the exceptions of requests whose answers are judged already. Each answer explains one in a process.

    A 5xx that fails the run explains none in a further service, so that the verdict still names that line.
    """
    found = [each for each in found if not (each.raised.kind == "request" and each.raised.process == main)]
    kept = [each for each in found if each.raised.kind not in _MAY_FAIL_A_REQUEST]
    in_requests = [each for each in found if each.raised.kind in _MAY_FAIL_A_REQUEST]
    if not in_requests:
        return kept
    spoiled = [each for each in operations if each.error or each.abandoned or (each.status or 0) >= 500]
    spoiled.sort(key=lambda each: each.finished)
    for process in dict.fromkeys(each.raised.process for each in in_requests):
        left = [each for each in spoiled if process == main or tolerates_errors or not each.error]
        for each in (each for each in in_requests if each.raised.process == process):
            if not _take_answer(each.raised, left, epoch):
                kept.append(each)
    return kept


def judge_unhandled(found: Sequence[Unhandled]) -> Judgement:
    lines = [*_sentences(found), f"If that is expected, add {_allowing(_causes(found)[0][0])}."]
    return failed("\n".join(lines), expected="no unhandled exception", observed=f"{len(found):,}")


def judge_retries(waiting: Sequence[Unhandled]) -> Judgement:
    """Judges the jobs that failed, and whose retries had not succeeded when the run ended."""
    jobs, first = len({each.raised.job for each in waiting}), waiting[0]
    return inconclusive(
        f"{_sentence(first, 1)}, and no retry of {counted(jobs, 'job')} had succeeded when the run ended\n"
        f"Give the retries time with settle=, shorten their delay, or add {_allowing(first)}."
    )


def judge_untaken_jobs() -> Judgement:
    return inconclusive(
        "jobs were sent, but no worker had taken any when the run ended, so they were not tested\n"
        "See that a worker reads their queue on the same broker, and give it ready= and the scenario settle=."
    )


def outlasts_faults(raised: Raised, starts: Iterable[tuple[float, float]]) -> bool:
    """Says whether a lasting part of the service has ended, and not one piece of work. No fault excuses that.

    Such a part is a task that is still kept, or a thread that was made during one of the service's `starts`.
    """
    made = raised.thread_made
    return raised.kind == "kept task" or (made is not None and any(start <= made <= end for start, end in starts))


def excused_note(excused: Sequence[Unhandled]) -> str:
    return f"Exceptions during a fault or a restart were excused: {'; '.join(_sentences(excused))}."


def _sentences(found: Sequence[Unhandled]) -> list[str]:
    causes = _causes(found)
    rest = [f"and {counted(len(causes) - _MOST_NAMED, 'rarer cause')}"] if len(causes) > _MOST_NAMED else []
    return [*(_sentence(*each) for each in causes[:_MOST_NAMED]), *rest]


def _causes(found: Sequence[Unhandled]) -> list[tuple[Unhandled, int]]:
    """Gives the first exception of each cause with its count, the commonest first."""
    counts, first = Counter(each.cause for each in found), {each.cause: each for each in reversed(found)}
    return [(first[cause], count) for cause, count in counts.most_common()]


def _take_answer(raised: Raised, answers: list[Operation], epoch: float) -> bool:
    """Removes the first answer whose request was in flight when the exception was raised, if there is one."""
    earliest = (raised.since if raised.is_late else raised.time) - epoch - _LOGGED_WITHIN_S
    for at in range(bisect.bisect_left(answers, earliest, key=lambda each: each.finished), len(answers)):
        if answers[at].sent - answers[at].uncertainty <= raised.time - epoch:
            del answers[at]
            return True
    return False


def _says_caller_left(raised: Raised, is_users: bool) -> bool:
    """Python's own server has only the caller's socket, so an error that passed no code of the user's is of that."""
    stack = raised.stacks[0]
    is_own_socket = any(each.within("socketserver.py", "write") for each in stack[:2]) or (
        not is_users and any(each.within("socketserver.py", "finish_request") for each in stack)
    )
    is_lost = not _LOST_CONNECTION.isdisjoint(raised.types)
    return (is_own_socket and is_lost) or not _CALLER_LEFT.isdisjoint(raised.types)


def _allows(allowed: AllowedException, types: Sequence[str], frames: Sequence[Frame]) -> bool:
    files = ((each, Path(each.file).name) for each in frames)
    places = (place for each, file in files for place in (each.function, file, f"{file}:{each.line}", each.place))
    return allowed.name in types and (allowed.at is None or allowed.at in places)


def _sentence(unhandled: Unhandled, count: int) -> str:
    raised, frame = unhandled
    did = f"lost a process to {raised.types[0]}" if raised.kind == "crash" else f"raised `{unhandled.exception}`"
    parts = [raised.process, did, f"at {frame.place}" if frame else ""]
    times = f", {count:,} times" if count > 1 else ""
    return " ".join(filter(None, [*parts, _PLACES.get(raised.kind)])) + times


def _allowing(unhandled: Unhandled) -> str:
    frame = unhandled.frame
    at = f', at="{frame.function if frame.function.isidentifier() else frame.place}"' if frame else ""
    return f'scenario.allow_exception("{unhandled.raised.types[0]}"{at})'
