"""Finds, in one look at all threads, those that wait for a threading lock and the thread that holds it."""

from __future__ import annotations

import sys
from _thread import LockType, RLock
from types import FrameType
from typing import Any

from . import lock_uses, stacks, waits

_THREAD_POOLS = ("concurrent.futures.thread", "anyio._backends._asyncio")


class Contention:
    """A lock that has been waited for. `keys` stand for it and for the wrappers through which it is taken."""

    def __init__(self, sums: waits.WaitSums) -> None:
        self.sums = sums
        self.keys: set[object] = set()
        self.waiters: list[int] = []
        self.certain = False
        self.holder: tuple[int, lock_uses.LockInFrame] | None = None


class ThreadLocks:
    def __init__(self) -> None:
        self.known: dict[object, Contention] = {}

    def look(self, threads: dict[int, FrameType]) -> list[Contention]:
        """Lists the locks that are held or waited for now, among those that have ever been waited for."""
        if len(self.known) > 256:
            self.known.clear()  # The service has a lock for each key or request.
        for lock in self.known.values():
            lock.waiters, lock.holder, lock.certain = [], None, False
        for thread, leaf in threads.items():
            if lock_uses.may_be_taking(leaf):
                self._note_waiter(thread, stacks.outward(leaf))
        if self.known:
            self._find_holders(threads)
        return [lock for lock in self.known.values() if lock.holder or lock.certain]

    def _note_waiter(self, thread: int, frames: list[FrameType]) -> None:
        chain = lock_uses.wanted(frames)
        if not chain or not (chain[0].subject is None or type(chain[0].subject) in (LockType, RLock)):
            return
        first = chain[0]
        lock = self.known.get(first.key)
        if lock is None:
            lock = self.known[first.key] = Contention(_sums_of(first))
        lock.keys.update(use.key for use in chain)
        lock.waiters.append(thread)
        lock.sums.waited_at = stacks.plain(frames)
        # A lock can be a signal on which idle workers sleep, but never by `with`, nor in a job that someone awaits.
        # A thread can also stand on a call, or in Python 3.9 a `with`, that has just succeeded, so there it takes two.
        in_job = any(frame.f_globals.get("__name__") in _THREAD_POOLS for frame in frames)
        enough = len(lock.waiters) > (sys.version_info < (3, 10) or not first.by_with)
        lock.certain = (first.by_with or in_job) and first.subject is not None and enough

    def _find_holders(self, threads: dict[int, FrameType]) -> None:
        by_key = {key: lock for lock in self.known.values() for key in lock.keys}
        for thread, leaf in threads.items():
            for use in lock_uses.held(stacks.outward(leaf)):
                lock = by_key.get(use.key)
                if lock and thread not in lock.waiters:
                    lock.holder = (thread, use)


def _sums_of(use: Any) -> waits.WaitSums:
    created = waits.thread_locks.get(id(use.subject))
    key = (use.frame.f_code.co_filename, use.text)
    return created or waits.all_sums.setdefault(key, waits.WaitSums("lock", "threading lock", ()))
