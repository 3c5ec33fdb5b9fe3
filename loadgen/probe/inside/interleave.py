"""Makes the service's threads take turns far more often."""

from __future__ import annotations

import _thread
import sys

from .imports import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# By default a thread keeps the GIL for 5 ms, in which most requests run from start to end with no other between.
_SHORTEST_SECONDS = 10e-6
# Each thread that waits for the GIL wakes once in every interval. With hundreds, as in a server that starts one for
# each connection, the waking would take all the processor and requests would time out. So past this many it grows.
_MANY_THREADS = 40


def install() -> None:
    usual = sys.getswitchinterval()
    sys.setswitchinterval(_SHORTEST_SECONDS)
    after_import({"threading": lambda module: _follow_thread_count(module.Thread, usual)})


def _follow_thread_count(cls: Any, longest: float) -> None:
    from functools import wraps

    original = cls.start

    @wraps(original)
    def start(self: Any) -> Any:
        crowding = max(1, _thread._count() / _MANY_THREADS)
        sys.setswitchinterval(min(longest, _SHORTEST_SECONDS * crowding**3))
        return original(self)

    cls.start = start
