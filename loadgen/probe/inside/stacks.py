"""Gives the frames of threads and of suspended tasks, innermost first, without the probe's own."""

from __future__ import annotations

import gc
import os
import sys
from _thread import get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from types import FrameType
    from typing import Any

    Stack = tuple[tuple[str, int, str], ...]

FOLDER = os.path.dirname(__file__)
_MAIN_THREAD = get_ident()
_DEPTH = 48
_SUSPENDABLE = {
    "coroutine": ("cr_frame", "cr_await"),
    "generator": ("gi_frame", "gi_yieldfrom"),
    "async_generator": ("ag_frame", "ag_await"),
}


def outward(frame: FrameType | None) -> list[FrameType]:
    frames = []
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    return frames


def callers() -> list[FrameType]:
    """Gives the frames that led to this call, the innermost first, without the probe's own."""
    return [each for each in outward(sys._getframe()) if FOLDER not in each.f_code.co_filename]


def plain(frames: Iterable[FrameType]) -> Stack:
    lines = [(frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name) for frame in frames]
    return tuple([line for line in lines[:_DEPTH] if not line[0].startswith(FOLDER)])


def here() -> Stack:
    frames = outward(sys._getframe(1))
    # SQLAlchemy's asyncio support runs its pool in a greenlet, whose stack stops short of the caller.
    greenlet = sys.modules.get("greenlet")
    parent = greenlet and greenlet.getcurrent().parent
    return plain(frames + outward(parent.gr_frame) if parent else frames)


def awaiting(task: Any) -> list[tuple[FrameType, Any]]:
    """Lists each frame of a suspended task, with the coroutine that owns it."""
    chain = []
    link = task.get_coro()
    while link is not None:
        names = _SUSPENDABLE.get(type(link).__name__)
        if names is None:
            # `__await__()` and `asend()` give opaque objects that refer to the coroutine behind them.
            link = next((inner for inner in gc.get_referents(link) if type(inner).__name__ in _SUSPENDABLE), None)
            continue
        frame = getattr(link, names[0])
        if frame is not None:
            chain.append((frame, link))
        link = getattr(link, names[1])
    return chain[::-1]


def current_owner() -> Any:
    """Gives the running task, or gevent's running greenlet, or else this thread's id."""
    asyncio = sys.modules.get("asyncio")
    loop = getattr(asyncio, "_get_running_loop", lambda: None)()
    if asyncio and loop and (task := asyncio.current_task(loop)):
        return task
    monkey = sys.modules.get("gevent.monkey")
    return sys.modules["greenlet"].getcurrent() if "socket" in getattr(monkey, "saved", ()) else get_ident()


def doing(owner: Any, threads: dict[int, FrameType]) -> Stack:
    if isinstance(owner, int):
        return plain(outward(threads.get(owner)))
    if hasattr(owner, "gr_frame"):
        # A greenlet that is running has no frame of its own to show.
        return plain(outward(owner.gr_frame or (threads.get(_MAIN_THREAD) if owner else None)))
    coroutine = owner.get_coro()
    if getattr(coroutine, "cr_running", False):
        for leaf in threads.values():
            frames = outward(leaf)
            if coroutine.cr_frame in frames:
                return plain(frames)
    return plain([frame for frame, _ in awaiting(owner)])
