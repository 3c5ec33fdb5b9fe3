"""Notes what one check reads through its `State`: for the rule of evidence, and for the run folder."""

import functools
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

T = TypeVar("T")

MOST_KEPT = 50


@dataclass(frozen=True)
class LoggedRead:
    """One value that a check read. `again`, which only a `Source` gives, takes a State and repeats the read."""

    source: str
    value: Any
    columns: tuple[str, ...] = ()
    again: Callable[[Any], Awaitable[Any]] | None = None


@dataclass
class ReadLog:
    """`stores` has the names of the stores that were asked for. `count` includes the reads beyond those kept."""

    stores: set[str] = field(default_factory=set)
    reads: list[LoggedRead] = field(default_factory=list)
    count: int = 0
    _keeps_values: bool = True

    def add(
        self,
        source: str,
        value: Any,
        *,
        columns: tuple[str, ...] = (),
        again: Callable[[Any], Awaitable[Any]] | None = None,
    ) -> None:
        self.count += 1
        if self._keeps_values and len(self.reads) < MOST_KEPT:
            self.reads.append(LoggedRead(source, value, columns, again))

    def stores_only(self) -> "ReadLog":
        """Gives a log that notes only the stores, for a reader that adds its own result after several calls."""
        return ReadLog(self.stores, _keeps_values=False)

    def watch(self, store: str, client: T) -> T:
        self.stores.add(store)
        return cast(T, _Watched(client, self)) if self._keeps_values else client


class _Watched:
    """Stands in for a store's client, and logs what its coroutines return."""

    def __init__(self, client: Any, log: ReadLog) -> None:
        self._client, self._log = client, log

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Answers with the client's class, so that a library's `isinstance` takes this for the client."""
        return type(self._client)

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._client, name)
        return functools.partial(self._call, name, attribute) if inspect.ismethod(attribute) else attribute

    def _call(self, name: str, method: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        result = method(*arguments, **options)
        if not inspect.iscoroutine(result):
            return result
        logged: Any = self._logged(" ".join([name, *map(str, arguments)]), result)
        logged.__qualname__ = name
        return logged

    async def _logged(self, source: str, work: Awaitable[Any]) -> Any:
        value = await work
        self._log.add(source, value)
        return value
