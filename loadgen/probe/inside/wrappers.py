"""Wraps methods so that they record waits and holds. No wrapper adds a point at which a task can be suspended."""

from __future__ import annotations

import sys
from _thread import get_ident
from functools import wraps

from . import stacks, waits
from .waits import resources

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_COROUTINE = 0x80
# These queues belong to pools that are watched as a whole, or hand out jobs.
_INTERNAL = ("asyncpg", "sqlalchemy", "psycopg_pool", "anyio", "concurrent", "multiprocessing")


def watch_creation(cls: Any, kind: str, name: str, capacity: Callable[[Any], int]) -> None:
    original = cls.__init__

    @wraps(original)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        resources.pop(id(self), None)
        caller = sys._getframe(1)
        while caller.f_back and (caller.f_locals.get("self") is self if caller.f_code.co_name == "__init__" else False):
            caller = caller.f_back
        if kind == "queue" and caller.f_globals.get("__name__", "").startswith(_INTERNAL):
            return
        size = _ask(capacity, self)
        # A semaphore that starts at zero is a signal, and under gevent a thread's id does not tell holders apart.
        if size and "gevent.monkey" not in sys.modules:
            key = (name, caller.f_code, caller.f_lasti)
            resources[id(self)] = waits.Lockable(waits.sums_for(key, kind, name), size)

    cls.__init__ = __init__


def watch_taking(cls: Any, method: str, busy: Callable[[Any], Any], key: Callable[[Any, Any], object]) -> None:
    """`key` names a hold, given its owner and what `method` returned."""
    original = getattr(cls, method)

    def taken(resource: waits.Lockable, result: Any, ticket: object) -> None:
        if result is not False:
            owner = stacks.current_owner()
            resource.take(key(owner, result), owner, stacks.here(), ticket is not None)

    async def take_async(self: Any, *args: Any, **kwargs: Any) -> Any:
        resource = resources.get(id(self))
        ticket = resource.begin_wait(stacks.current_owner()) if resource and _ask(busy, self) else None
        if resource is None or not resource.sums.contended:
            return await original(self, *args, **kwargs)
        try:
            result = await original(self, *args, **kwargs)
        finally:
            resource.end_wait(ticket)
        taken(resource, result, ticket)
        return result

    def take(self: Any, *args: Any, **kwargs: Any) -> Any:
        resource = resources.get(id(self))
        ticket = resource.begin_wait(stacks.current_owner()) if resource and _ask(busy, self) else None
        if resource is None or not resource.sums.contended:
            return original(self, *args, **kwargs)
        try:
            result = original(self, *args, **kwargs)
        finally:
            resource.end_wait(ticket)
        taken(resource, result, ticket)
        return result

    setattr(cls, method, wraps(original)(take_async if original.__code__.co_flags & _COROUTINE else take))


def watch_return(cls: Any, method: str, key: Callable[[waits.Lockable, Any], object]) -> None:
    """`key` names the hold that ends, given the method's first argument."""
    original = getattr(cls, method)

    def returned(self: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        resource = resources.get(id(self))
        if resource and resource.sums.contended:
            resource.give_back(key(resource, args[0] if args else next(iter(kwargs.values()), None)))

    async def give_async(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return await original(self, *args, **kwargs)
        finally:
            returned(self, args, kwargs)

    def give(self: Any, *args: Any, **kwargs: Any) -> Any:
        returned(self, args, kwargs)
        return original(self, *args, **kwargs)

    setattr(cls, method, wraps(original)(give_async if original.__code__.co_flags & _COROUTINE else give))


class PooledCall:
    """A function on its way through a thread pool. The thread that runs it is the holder."""

    def __init__(self, resource: waits.Lockable, function: Any, must_wait: bool) -> None:
        self.resource, self.function = resource, function
        self.ticket = resource.begin_wait(None) if must_wait else None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self.leave_queue()
        self.resource.take(self, get_ident(), (), False)
        try:
            return self.function(*args, **kwargs)
        finally:
            self.resource.give_back(self)

    def leave_queue(self, _future: object = None) -> None:
        self.resource.end_wait(self.ticket)


def _ask(question: Callable[[Any], Any], subject: Any) -> Any:
    """Gives None if the question fails. It reads private attributes, which another version of a library may lack."""
    try:
        return question(subject)
    except Exception:
        return None
