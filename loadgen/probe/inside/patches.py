"""Patches the locks and pools of each library, and tells for each whether a caller will have to wait."""

from __future__ import annotations

import sys
from functools import wraps

from . import awaits, stacks, waits
from .imports import after_import
from .wrappers import PooledCall, watch_creation, watch_return, watch_taking

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def install() -> None:
    after_import(
        {
            "threading": _threading,
            "queue": lambda module: _queue(module.Queue, "queue.Queue", "put"),
            "asyncio.base_events": lambda module: awaits.watch_loops(module.BaseEventLoop),
            "uvloop": lambda module: awaits.watch_loops(module.Loop),
            "asyncio.locks": _asyncio_locks,
            "asyncio.queues": lambda module: _queue(module.Queue, "asyncio.Queue", "put_nowait"),
            "concurrent.futures.thread": _executor,
            "anyio._backends._asyncio": _anyio,
            "asyncpg.pool": _asyncpg,
            "sqlalchemy.pool.impl": _sqlalchemy,
            "psycopg_pool.pool": lambda module: _psycopg(module.ConnectionPool),
            "psycopg_pool.pool_async": lambda module: _psycopg(module.AsyncConnectionPool),
        }
    )


def _lock(cls: Any, name: str, busy: Callable[[Any], Any], capacity: Callable[[Any], int] = lambda _: 1) -> None:
    watch_creation(cls, "lock", name, capacity)
    watch_taking(cls, "acquire", busy, lambda owner, _: owner)
    watch_return(cls, "release", _hold_that_ends)


def _hold_that_ends(resource: waits.Lockable, _: object) -> object:
    # `wait_for(lock.acquire())` takes it in one task and releases it in another.
    owner = stacks.current_owner()
    return owner if owner in resource.holders else next(iter(resource.holders.copy()), None)


def _pool(cls: Any, name: str, take: str, give: str, busy: Callable[[Any], Any], size: Callable[[Any], int]) -> None:
    # __init__ is left alone, since SQLAlchemy reads its code to learn which of its options are the pool's.
    def __new__(subclass: Any, *args: Any, **kwargs: Any) -> Any:
        pool = object.__new__(subclass)
        waits.resources[id(pool)] = waits.Lockable(waits.sums_for((name, stacks.here()), "pool", name))
        return pool

    def exhausted(pool: Any) -> Any:
        capacity = waits.resources[id(pool)].capacity = size(pool)
        return capacity and busy(pool)

    watch_taking(cls, take, exhausted, lambda _, connection: id(connection))
    watch_return(cls, give, lambda _, connection: id(connection))
    cls.__new__ = staticmethod(__new__)


def _queue(cls: Any, name: str, put: str) -> None:
    """A queue is a pool when those who take an item put the same item back. Otherwise its waiters are idle workers."""
    watch_creation(cls, "queue", name, lambda _: 1)
    watch_taking(cls, "get", lambda queue: queue.empty(), lambda owner, item: (owner, id(item)))
    watch_return(cls, put, lambda _, item: (stacks.current_owner(), id(item)))


def _asyncio_locks(module: Any) -> None:
    def busy(lock: Any) -> Any:
        return lock._waiters or lock.locked()  # A newcomer queues behind a waiter that has yet to wake.

    _lock(module.Lock, "asyncio.Lock", busy)
    _lock(module.Semaphore, "asyncio.Semaphore", busy, lambda semaphore: semaphore._value)


def _threading(module: Any) -> None:
    _lock(
        module.Semaphore,
        "threading.Semaphore",
        lambda semaphore: not semaphore._value,
        lambda semaphore: semaphore._value,
    )
    module.Semaphore.__enter__ = module.Semaphore.acquire
    watch_return(module.BoundedSemaphore, "release", _hold_that_ends)  # It does not call the one that it overrides.
    module.Lock = _noting_creation(module.Lock, "Lock")
    module.RLock = _noting_creation(module.RLock, "RLock")


def _noting_creation(original: Any, name: str) -> Any:
    """Gives the real lock, unwrapped; the sampler finds its waiters and its holder in the threads' frames.

    A wrapper written in Python lets the interpreter switch threads inside `with lock: n += 1`, where it otherwise
    never would, and so causes the very contention that it then reports.
    """

    class Factory(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            lock = original(*args, **kwargs)
            caller = sys._getframe().f_back
            if caller and caller.f_globals.get("__name__") != "threading":
                key = (name, caller.f_code, caller.f_lasti)
                waits.thread_locks[id(lock)] = waits.sums_for(key, "lock", f"threading.{name}")
            else:
                waits.thread_locks.pop(id(lock), None)
            return lock

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, original)

        def __subclasscheck__(cls, subclass: type) -> bool:
            return subclass is cls or issubclass(subclass, original)

    return Factory(name, (), {"__module__": "threading", "__doc__": original.__doc__})


def _executor(module: Any) -> None:
    cls = module.ThreadPoolExecutor
    original = cls.submit

    @wraps(original)
    def submit(self: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        resource = waits.resources.get(id(self))
        if resource is None:
            return original(self, function, *args, **kwargs)
        job = PooledCall(resource, function, len(resource.holders) + self._work_queue.qsize() >= resource.capacity)
        try:
            future = original(self, job, *args, **kwargs)
        except BaseException:
            job.leave_queue()
            raise
        future.add_done_callback(job.leave_queue)  # A cancelled job never runs.
        return future

    watch_creation(cls, "threads", "ThreadPoolExecutor", lambda executor: executor._max_workers)
    cls.submit = submit


def _anyio(module: Any) -> None:
    backend = module.AsyncIOBackend
    original = backend.run_sync_in_worker_thread.__func__
    pools: dict[int, waits.Lockable] = {}

    @wraps(original)
    async def run_sync(cls: Any, func: Any, *args: Any, **kwargs: Any) -> Any:
        limiter = kwargs.get("limiter") or cls.current_default_thread_limiter()
        resource = pools.get(id(limiter))
        if resource is None:
            sums = waits.all_sums.setdefault("anyio", waits.WaitSums("threads", "anyio thread pool", ()))
            resource = pools[id(limiter)] = waits.Lockable(sums)
        resource.capacity = int(min(limiter.total_tokens, sys.maxsize))
        job = PooledCall(resource, func, limiter.available_tokens < 1)
        try:
            return await original(cls, job, *args, **kwargs)
        finally:
            job.leave_queue()

    backend.run_sync_in_worker_thread = classmethod(run_sync)
    _lock(module.Lock, "anyio.Lock", lambda lock: lock.locked())
    _lock(module.Semaphore, "anyio.Semaphore", lambda semaphore: not semaphore.value, lambda semaphore: semaphore.value)


def _asyncpg(module: Any) -> None:
    def busy(pool: Any) -> Any:
        return pool._queue.empty()

    _pool(module.Pool, "asyncpg pool", "_acquire", "release", busy, lambda pool: pool._maxsize)


def _sqlalchemy(module: Any) -> None:
    def size(pool: Any) -> Any:
        return pool.size() + pool._max_overflow if pool._max_overflow >= 0 else 0

    def busy(pool: Any) -> Any:
        return pool.checkedout() >= size(pool)

    _pool(module.QueuePool, "SQLAlchemy pool", "_do_get", "_do_return_conn", busy, size)


def _psycopg(cls: Any) -> None:
    _pool(cls, "psycopg pool", "getconn", "putconn", lambda pool: not pool._pool, lambda pool: pool.max_size)
