"""Makes a thread give way in the middle of the code under test.

Under the GIL a short function runs to its end before the next thread wakes, whatever the switch interval, and CPython
never switches inside `self.count += 1`. A trace function can: it sleeps, at random, before a line or a store. Each such
switch is one that the language allows and that a free-threaded build makes by itself.
"""

import dis
import random
import sys
import sysconfig
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from loadgen.installed import installed_as

_STORES = frozenset(dis.opmap[name] for name in ("STORE_ATTR", "STORE_SUBSCR", "STORE_GLOBAL", "STORE_DEREF"))
_NEVER_TRACED = (sysconfig.get_path("stdlib"), "<frozen", str(Path(__file__).parent))

# Tracing is slow. Each of the user's functions gets this many chances to switch, and all installed libraries share
# one such allowance, so that neither a hot loop nor a web framework runs a round into its deadline.
_POINTS = 100

# This is long enough for another thread to wake. sleep(0) mostly takes the GIL straight back.
_LONGEST_PAUSE_S = 0.0005

# Python 3.12 crashes when several threads trace opcodes, so there a line is split only after a call, as the GIL does.
SPLITS_LINES = sys.version_info[:2] != (3, 12)


class _Preempter:
    def __init__(self, chance: float) -> None:
        self._chance = chance
        self._random = random.Random()
        self._spent: Counter[CodeType | None] = Counter()

    def on_call(self, frame: FrameType, event: str, arg: object) -> Any:
        code = frame.f_code
        installed = installed_as(code.co_filename) and not code.co_filename.startswith(_NEVER_TRACED[-1])
        account = None if installed else code
        if self._spent[account] >= _POINTS or (not installed and code.co_filename.startswith(_NEVER_TRACED)):
            return None
        bytecode = code.co_code

        def on_step(frame: FrameType, event: str, arg: object) -> Any:
            if event == "line" or (event == "opcode" and bytecode[frame.f_lasti] in _STORES):
                self._spent[account] += 1
                if self._spent[account] > _POINTS:
                    frame.f_trace_lines = frame.f_trace_opcodes = False
                elif self._random.random() < self._chance:
                    time.sleep(self._random.uniform(0, _LONGEST_PAUSE_S))
            return frame.f_trace

        frame.f_trace = on_step  # Python 3.13 ignores f_trace_opcodes on a frame that has no trace function yet.
        frame.f_trace_opcodes = SPLITS_LINES
        return on_step


@contextmanager
def preempted(chance: float) -> Iterator[None]:
    """Switches away from this thread with this chance at each point. Other threads are left as they are."""
    if not chance:
        yield
        return
    trace, profile = sys.gettrace(), sys.getprofile()
    sys.settrace(_Preempter(chance).on_call)
    if not SPLITS_LINES:
        sys.setprofile(_after_call)
    try:
        yield
    finally:
        sys.settrace(trace)
        sys.setprofile(profile)


def _after_call(frame: FrameType, event: str, arg: object) -> None:
    if event == "c_return" and frame.f_trace is not None:
        frame.f_trace(frame, "line", None)
