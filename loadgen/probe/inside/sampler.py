"""Runs a thread that, during a recording, charges each moment of waiting to what the holder is doing."""

from __future__ import annotations

import os
import sys
from _thread import get_ident, start_new_thread
from time import perf_counter, sleep

from . import RECORDING, awaits, send, stacks, waits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .contention import ThreadLocks

_INTERVAL_SECONDS = 0.02
# A worker may be recycled or killed before the recording ends.
_REPORT_SECONDS = 1.0
_HOLDERS_A_LOOK = 8
_PR_SET_PTRACER = 0x59616D61
_running_in = 0


def start() -> None:
    global _running_in
    if _running_in != os.getpid():
        _running_in = os.getpid()
        # The service would see a threading.Thread in threading.enumerate(), and gevent would make it a greenlet.
        start_new_thread(_run, ())


def _run() -> None:
    global _running_in
    try:
        _record()
    except Exception:
        pass  # It would be printed to the service's log. The coordinator reports the missing answer.
    finally:
        _running_in = 0


def _record() -> None:
    from .contention import ThreadLocks

    _allow_py_spy()
    for sums in list(waits.all_sums.values()):
        sums.clear()
    awaits.seconds_at.clear()
    locks = ThreadLocks()
    send("started", True)
    looked = reported = perf_counter()
    while os.path.exists(RECORDING):
        sleep(_INTERVAL_SECONDS)
        now = perf_counter()
        try:  # noqa: SIM105
            _look(locks, now - looked)
        except Exception:
            pass  # Frames and tasks change under us. One look is lost.
        looked = now
        if now - reported > _REPORT_SECONDS:
            _send_sums()
            reported = now
    _send_sums()
    send("stopped", True)


def _send_sums() -> None:
    send("waits", _report())
    send("awaits", list(awaits.seconds_at.items()))


def _allow_py_spy() -> None:
    """Under Yama only an ancestor may attach, unless the process names another: the coordinator, and its children."""
    if sys.platform == "linux":
        try:
            import ctypes

            with open(RECORDING, encoding="ascii") as file:
                ctypes.CDLL(None).prctl(_PR_SET_PTRACER, ctypes.c_ulong(int(file.read())), 0, 0, 0)
        except (ImportError, OSError):
            pass  # py-spy's refusal is reported.


def _look(locks: ThreadLocks, seconds: float) -> None:
    threads = sys._current_frames()
    del threads[get_ident()]
    contended = locks.look(threads)
    queued = list(waits.queued)
    waiting: dict[Any, waits.WaitSums] = {thread: lock.sums for lock in contended for thread in lock.waiters}
    for resource in queued:
        waiting.update((owner, resource.sums) for owner, _ in list(resource.waiters.values()))

    for resource in queued:
        holders = list(resource.holders.values())
        if resource.sums.kind == "queue":
            resource.capacity = max(resource.capacity, len(holders))
        holders = holders[:: len(holders) // _HOLDERS_A_LOOK + 1]
        for owner, taken_at, _ in holders:
            share = seconds * len(resource.waiters) / len(holders)
            resource.sums.charge(share, taken_at, stacks.doing(owner, threads), waiting.get(owner))

    for lock in contended:
        sums, waited = lock.sums, seconds * len(lock.waiters)
        sums.hold_seconds += seconds
        sums.wait_seconds += waited
        if waited:
            sums.capacities[id(lock)] = 1
        if waited and lock.holder:
            thread, use = lock.holder
            (file, _, function), *callers = stacks.plain(stacks.outward(use.frame))
            taken_at = ((file, use.line, function), *callers)
            # Reading source can take long enough for the holder to leave, and its callers are then on later lines.
            if use.frame in stacks.outward(sys._current_frames().get(thread)):
                sums.charge(waited, taken_at, stacks.doing(thread, threads), waiting.get(thread))

    awaits.look(seconds, waiting)


def _report() -> list[dict[str, object]]:
    unfinished: dict[waits.WaitSums, float] = {}
    held: dict[waits.WaitSums, float] = {}
    for resource in list(waits.queued):
        sums = resource.sums
        holders = list(resource.holders.values())[-resource.capacity :]
        held[sums] = held.get(sums, 0.0) + sum(perf_counter() - max(began, sums.since) for _, _, began in holders)
        waited = sum(perf_counter() - max(began, sums.since) for _, began in list(resource.waiters.values()))
        unfinished[sums] = unfinished.get(sums, 0.0) + waited
        sums.capacities[id(resource)] = resource.capacity
    return [
        {
            "id": id(sums),
            "kind": sums.kind,
            "name": sums.name,
            "created": sums.created,
            "waited_at": sums.waited_at,
            "wait_seconds": sums.wait_seconds + unfinished.get(sums, 0.0),
            "hold_seconds": sums.hold_seconds + held.get(sums, 0.0),
            "instances": len(sums.capacities),
            "capacity": max(sums.capacities.copy().values(), default=1),
            "charges": [(*key, seconds) for key, seconds in sums.charges.items()],
        }
        for sums in list(waits.all_sums.values())
        if (sums.wait_seconds or sums in unfinished) and (sums.kind != "queue" or sums.returned > sums.taken / 2)
    ]
