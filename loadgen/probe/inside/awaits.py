"""Adds up where suspended tasks are waiting. They are on no thread's stack, so py-spy cannot see them."""

from __future__ import annotations

import sys
from _weakrefset import WeakSet
from itertools import count

from . import stacks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container
    from typing import Any

    from .stacks import Stack

_TASKS_A_LOOK = 12
_looks = count()
_loops: WeakSet[Any] = WeakSet()
seconds_at: dict[Stack, float] = {}


def watch_loops(cls: Any) -> None:
    """Notes each new loop of this class, since asyncio lists tasks only by loop, and lists no loops."""
    original = cls.__init__

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        _loops.add(self)

    cls.__init__ = __init__


def look(seconds: float, queued: Container[Any]) -> None:
    """`queued` are the tasks that wait for a lock or a pool, whose time is recorded with that lock."""
    tasks = [task for loop in list(_loops) for task in sys.modules["asyncio"].all_tasks(loop)]
    stride = len(tasks) // _TASKS_A_LOOK + 1
    chosen = tasks[next(_looks) % stride :: stride]
    for task in chosen:
        awaited = getattr(task, "_fut_waiter", None)
        if awaited is not None and not awaited.done() and task not in queued:
            stack = stacks.plain([frame for frame, _ in stacks.awaiting(task)])
            seconds_at[stack] = seconds_at.get(stack, 0.0) + seconds * stride
