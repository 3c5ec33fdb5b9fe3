"""Says where the threads and tasks of an overdue round are, and keeps them from holding up the process."""

import asyncio
import concurrent.futures.thread
import selectors
import sys
import threading
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

_PLUMBING = (
    str(Path(__file__).parent),
    str(Path(asyncio.__file__).parent),
    str(Path(concurrent.futures.__file__).parent),
    selectors.__file__,
    threading.__file__,
)
_MOST_STACKS = 8


def stacks(threads: Iterable[threading.Thread], tasks: Iterable[asyncio.Task[Any]]) -> str:
    """Shows each distinct stack once, rarest first, since a lock has one holder and many waiters."""
    frames = sys._current_frames()
    found: Counter[tuple[str, str]] = Counter()
    for thread in threads:
        if thread.ident in frames:
            found["thread", _format(reversed(list(traceback.walk_stack(frames[thread.ident]))))] += 1
    for task in tasks:
        found["task", _format(_awaiting(task.get_coro()))] += 1
    shown = [
        f"{count} {kind}{'' if count == 1 else 's'} at:\n{stack}"
        for (kind, stack), count in sorted(found.items(), key=lambda item: item[1])
        if stack
    ]
    rest = [f"and {len(shown) - _MOST_STACKS} other stacks"] if len(shown) > _MOST_STACKS else []
    return "\n".join(shown[:_MOST_STACKS] + rest)


def _awaiting(coroutine: Any) -> Iterator[tuple[FrameType, int]]:
    # Task.get_stack() stops at the outermost coroutine, which is ours.
    while (frame := getattr(coroutine, "cr_frame", None)) is not None:
        yield frame, frame.f_lineno
        coroutine = coroutine.cr_await


def _format(frames: Iterable[tuple[FrameType, int]]) -> str:
    theirs = [(frame, line) for frame, line in frames if not frame.f_code.co_filename.startswith(_PLUMBING)]
    return "".join(traceback.StackSummary.extract(iter(theirs)).format()).rstrip()


def interrupt(threads: Iterable[threading.Thread]) -> None:
    """Ends traced threads at their next line, since one that polls a flag would slow every later test.

    A thread that is blocked on a lock stays blocked: it is a daemon, and costs nothing. PyThreadState_SetAsyncExc would
    reach untraced threads too, but while one is pending on a blocked thread, Python 3.11 hangs every traced thread.
    """

    def leave(frame: FrameType, event: str, arg: object) -> None:
        raise SystemExit

    frames = sys._current_frames()
    for thread in threads:
        if thread.is_alive() and thread.ident in frames:
            for frame, _ in traceback.walk_stack(frames[thread.ident]):
                if not frame.f_code.co_filename.startswith(_PLUMBING):
                    frame.f_trace, frame.f_trace_lines = leave, True


def excuse_from_exit(threads: Iterable[threading.Thread]) -> None:
    """Keeps Python from joining these threads at exit.

    It joins every ThreadPoolExecutor thread, daemon or not, and has no public way to leave one out.
    """
    joined_at_exit: Any = concurrent.futures.thread._threads_queues
    for thread in threads:
        joined_at_exit.pop(thread, None)
