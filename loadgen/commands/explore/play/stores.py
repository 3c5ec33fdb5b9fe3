"""A stage's private stores as one: their state at the start, what has changed since, and going back."""

import asyncio
import collections
import contextlib
from collections.abc import AsyncIterator, Awaitable, Iterable, Mapping
from typing import Any, TypeVar

from loadgen.commands.explore.outcome import IdCounter
from loadgen.stage.stage import Stage
from loadgen.stores.access import Catalogue
from loadgen.stores.postgres.snapshots import PostgresSnapshots, open_postgres_snapshots
from loadgen.stores.redis.snapshots import RedisSnapshots, open_redis_snapshots
from loadgen.stores.snapshots import Change, Snapshots

T = TypeVar("T")
Mark = dict[Snapshots[Any], Any]
_IN_DATABASE = "redis.call('select', ARGV[1]); return redis.pcall(unpack(ARGV, 2)) and 0"


class Stores:
    """`start` is what they go back to. The upstream's state is its count of calls to each path, none at first."""

    def __init__(self, stage: Stage, postgres: PostgresSnapshots | None, redis: RedisSnapshots | None) -> None:
        self._upstream, self._postgres, self._redis = stage.upstream, postgres, redis
        self._cache = stage.cache
        self.catalogue = Catalogue(postgres.tables.values(), postgres.definitions) if postgres else Catalogue()
        self._snapshots: list[Snapshots[Any]] = [each for each in (postgres, redis) if each]
        self.start: Mark = {}

    async def mark(self) -> Mark:
        """The present state, which becomes the start."""
        marks = await asyncio.gather(*(each.mark() for each in self._snapshots))
        self.start = dict(zip(self._snapshots, marks, strict=True))
        return self.start

    def without(self, mark: Mark, first: Mark, last: Mark) -> Mark:
        return {each: each.without(mark[each], first[each], last[each]) for each in self._snapshots}

    async def kept_bytes(self) -> int:
        return sum([await each.kept_bytes() for each in self._snapshots])

    async def restore(self, move_ids: bool = False) -> None:
        await _together(snapshots.restore(mark) for snapshots, mark in self.start.items())
        if self._postgres and move_ids:
            await self._postgres.move_sequences()
        if self._upstream:
            self._upstream.reset()

    async def raise_counters(self, offsets: Mapping[IdCounter, int]) -> None:
        """Until the next restore."""
        for (database, key, field), offset in offsets.items():
            assert self._cache is not None
            client: Any = self._cache.client
            words = ("incrby", key, offset) if field is None else ("hincrby", key, field, offset)
            await client.eval(_IN_DATABASE, 0, database.removeprefix("db"), *words)

    async def changes(self) -> list[Change]:
        found = await _together(snapshots.changes(mark) for snapshots, mark in self.start.items())
        changes = [change for own in found for change in own]
        calls = self._upstream.counts if self._upstream else collections.Counter()
        return changes + [Change("upstream", "", (path,), None, {"calls": count}) for path, count in calls.items()]

    async def is_blocked(self, backend: int | None) -> bool:
        return bool(self._postgres and backend and await self._postgres.is_blocked(backend))

    def expiry_paused(self) -> contextlib.AbstractAsyncContextManager[None]:
        """A lock's lease must not run out merely because its owner is being held."""
        return self._redis.expiry_paused(self.start[self._redis]) if self._redis else contextlib.nullcontext()


async def _together(calls: Iterable[Awaitable[T]]) -> list[T]:
    """If one raises, the others have still ended, so that their connections are free for another try."""
    results = []
    for result in await asyncio.gather(*calls, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results


@contextlib.asynccontextmanager
async def open_stores(stage: Stage) -> AsyncIterator[Stores]:
    async with contextlib.AsyncExitStack() as stack:
        postgres = await stack.enter_async_context(open_postgres_snapshots(stage.database)) if stage.database else None
        redis = await stack.enter_async_context(open_redis_snapshots(stage.cache)) if stage.cache else None
        if postgres:
            await postgres.detect_deadlocks_sooner()
        yield Stores(stage, postgres, redis)
