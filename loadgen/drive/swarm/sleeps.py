"""Makes a task's `time.sleep` and `gevent.sleep` mean what `user.sleep` means."""

import time
from collections.abc import Callable
from weakref import WeakKeyDictionary

import gevent
from greenlet import getcurrent

plain_sleep = gevent.sleep
_own_sleeps: WeakKeyDictionary[object, Callable[[float], None]] = WeakKeyDictionary()


def sleep(seconds: float = 0, ref: bool = True) -> None:
    if seconds > 0 and (own := _own_sleeps.get(getcurrent())):
        own(seconds)
    else:
        plain_sleep(seconds, ref)


def install() -> None:
    """Replaces both sleeps. Call it before the scenario is loaded, since that may say `from time import sleep`."""
    vars(time)["sleep"] = vars(gevent)["sleep"] = sleep


def replace_in_this_greenlet(own: Callable[[float], None]) -> None:
    _own_sleeps[getcurrent()] = own


def sleep_until(moment: float) -> None:
    """Sleeps until a moment on the monotonic clock.

    The event loop's timers count from when it last looked at the clock, so one sleep can end early.
    """
    while (remaining := moment - time.monotonic()) > 0:
        plain_sleep(remaining)
