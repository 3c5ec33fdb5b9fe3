"""Runs the user's async code so that a crash, a hang or a forgotten `await` is reported, and ends nothing else."""

import asyncio
import contextlib
import inspect
import sys
import warnings
from collections.abc import Awaitable, Iterator
from pathlib import Path
from typing import TypeVar

from loadgen.checks.reading import Unreadable
from loadgen.scenario.asserts import never_awaited
from loadgen.scenario.helper_modules import is_installed
from loadgen.scenario.loader import describe
from loadgen.scenario.model import Scenario

T = TypeVar("T")

# This many frames reach the user's frame from inside a store's watched client.
_ORIGIN_FRAMES = 2


class Crashed(Exception):
    """The user's code, or a check, did not come to an answer."""


async def guarded(work: Awaitable[T], scenario: Scenario) -> T:
    """Runs `work` in a task of its own, so that a cancellation inside the user's code is not taken for Ctrl-C."""

    async def contained() -> T:
        try:
            return await work
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # SystemExit, for one, would end the event loop.
            raise Crashed(explain(error, scenario)) from error

    deadline_s, task = max(60, 2 * scenario.timeout), asyncio.create_task(contained())
    # Taking the exception keeps asyncio from logging that of an abandoned task.
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    try:
        with _refusing_dropped_coroutines():
            if not (await asyncio.wait([task], timeout=deadline_s))[0]:
                raise Crashed(f"it had no answer after {deadline_s:g} s")
        if inspect.iscoroutine(result := task.result()):
            result.close()
            raise Crashed(_forgotten(result) or never_awaited(result.__qualname__))
        return result
    finally:
        task.cancel()


def explain(error: BaseException, scenario: Scenario) -> str:
    message = str(error) if isinstance(error, Unreadable) else describe(error, scenario.directory)
    forgot = "; is an `await` missing?" if "'coroutine'" in message else ""
    return message[:2000] + forgot


@contextlib.contextmanager
def _refusing_dropped_coroutines() -> Iterator[None]:
    """Python only warns of a coroutine that is dropped unawaited, and the code around it goes on as if it had run."""
    depth = sys.get_coroutine_origin_tracking_depth()
    sys.set_coroutine_origin_tracking_depth(_ORIGIN_FRAMES)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.filterwarnings("always", "coroutine .* was never awaited", RuntimeWarning)
            yield
    finally:
        sys.set_coroutine_origin_tracking_depth(depth)
    for warning in caught:
        if not inspect.iscoroutine(warning.source):
            warnings.showwarning(warning.message, warning.category, warning.filename, warning.lineno)
    for warning in caught:
        if message := _forgotten(warning.source):
            raise Crashed(message)


def _forgotten(coroutine: object) -> str | None:
    """Says where an `await` was forgotten, or returns None if the user's own code did not make the coroutine."""
    for file, line, _ in getattr(coroutine, "cr_origin", None) or ():
        if not is_installed(file):
            return f"{Path(file).name}:{line}: {never_awaited(getattr(coroutine, '__qualname__', ''))}"
    return None
