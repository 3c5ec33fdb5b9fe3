"""Finds the exceptions of tasks that a race's code started and nobody awaited."""

import asyncio
from contextvars import ContextVar
from typing import Any

# A borrowed loop also runs tasks that are none of the race's.
owner: ContextVar["Background | None"] = ContextVar("owner", default=None)


class Background:
    """Tracks the tasks that a race starts.

    asyncio reports an unawaited exception only when its task is collected, which the state may prevent for good.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._tasks: set[asyncio.Future[Any]] = set()
        self._earlier_factory = loop.get_task_factory()
        loop.set_task_factory(self._create)

    def _create(self, loop: asyncio.AbstractEventLoop, coro: Any, /, **options: Any) -> Any:
        earlier = self._earlier_factory
        task = earlier(loop, coro, **options) if earlier else asyncio.Task(coro, loop=loop, **options)
        if owner.get() is self:
            self._tasks.add(task)
        return task

    def lost_errors(self) -> list[BaseException]:
        done = [task for task in self._tasks.copy() if task.done()]
        self._tasks.difference_update(done)
        # The flag is asyncio's only record that nobody has retrieved the exception.
        lost = [task for task in done if task._log_traceback]
        return [error for task in lost if (error := task.exception()) is not None]

    def close(self) -> None:
        if self._loop.get_task_factory() == self._create:
            self._loop.set_task_factory(self._earlier_factory)
