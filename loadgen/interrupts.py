"""Handles Ctrl-C. The first asks a run to end in order, and a repeat only sets a deadline for that.

The command line imports this before anything slow, so it imports nothing slow itself.
"""

from __future__ import annotations

import os
import signal
import sys

TYPE_CHECKING = False  # Importing typing takes longer than all the rest.
if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine
    from typing import Any

EXIT_CODE = 130
_PATIENCE_S = 5


class _Interrupts:
    """The process has one handler of SIGINT, so there is one of these."""

    def __init__(self) -> None:
        self.count = 0
        self.cancel: Callable[[], object] | None = None
        self.last_steps: list[Callable[[], object]] = []

    def __call__(self, *_: object) -> None:
        self.count += 1
        if self.count == 2:
            signal.signal(signal.SIGALRM, exit_now)
            signal.alarm(_PATIENCE_S)
        elif self.count == 1:
            if self.cancel is None:
                raise KeyboardInterrupt
            self.cancel()


_interrupts = _Interrupts()
last_steps = _interrupts.last_steps
"""These are called even when there is no time to end in order."""


def exit_now(*_: object) -> None:
    try:
        for step in last_steps:
            step()
        if os.isatty(2):
            os.write(2, b"\x1b[?25h\n")  # The status line hides the cursor.
    finally:
        os._exit(EXIT_CODE)


def exit_at_once() -> None:
    """Makes Ctrl-C exit at once, for use before anything is started.

    An exception raised in the middle of an import could be lost, or printed.
    """
    _handle_with(exit_now)


def end_in_order() -> None:
    """From here on, the first Ctrl-C raises KeyboardInterrupt."""
    report = sys.unraisablehook

    def on_unraisable(unraisable: Any) -> None:
        if isinstance(unraisable.exc_value, KeyboardInterrupt):  # It was raised in a finaliser, and so is lost.
            exit_now()
        elif not happened():
            report(unraisable)

    sys.unraisablehook = on_unraisable
    _handle_with(_interrupts)


def ignore() -> None:
    """Ignores Ctrl-C while the interpreter exits, during which it would put back the default handlers."""
    _handle_with(signal.SIG_IGN)
    signal.signal(signal.SIGALRM, exit_now)
    signal.alarm(_PATIENCE_S)  # A thread of the user's may never end.


def happened() -> bool:
    return _interrupts.count > 0


def run(main: Coroutine[Any, Any, None]) -> None:
    """Takes the place of asyncio.run, which on a second Ctrl-C would raise in the middle of the clean-up."""
    import asyncio

    async def cancellable() -> None:
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert task is not None
        _interrupts.cancel = lambda: loop.is_closed() or loop.call_soon_threadsafe(task.cancel)
        await main

    if not isinstance(signal.getsignal(signal.SIGINT), _Interrupts):
        return asyncio.run(main)
    try:
        asyncio.run(cancellable())
    finally:
        _interrupts.cancel = None
        main.close()
        if happened():
            raise KeyboardInterrupt from None


def _handle_with(handler: Any) -> None:
    # It is set even where SIGINT was ignored, as in a background job, since a run must be able to end in order.
    signal.signal(signal.SIGINT, handler)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)
