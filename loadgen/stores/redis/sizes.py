"""Reads the length of a list, a set or a stream for a gauge, without fetching its items."""

from typing import Any

from loadgen.stores.redis.query import fetch_keys

_LENGTH_COMMANDS = {"list": "LLEN", "set": "SCARD", "zset": "ZCARD", "stream": "XLEN"}


class KeySizes:
    """Tells an empty queue from a misspelt key, though Redis has neither: only the queue is ever written to.

    A queue whose worker is waiting for it never exists between two commands. WATCH notices the write all the same.
    """

    def __init__(self, redis: Any) -> None:
        self._redis = redis
        self._watching: dict[str, Any] = {}
        self._written: set[str] = set()

    async def read(self, key: str) -> Any:
        """Gives a collection's length, any other key's content, or None for a key that nothing has written."""
        kind = await self._redis.type(key)
        if command := _LENGTH_COMMANDS.get(kind.decode() if isinstance(kind, bytes) else kind):
            return await self._redis.execute_command(command, key)
        if kind in (b"none", "none") and "*" not in key:
            return 0 if await self._was_written(key) else None
        return await fetch_keys(self._redis, key)

    async def _was_written(self, key: str) -> bool:
        from redis import WatchError

        if key in self._written:
            return True
        # The next watch begins before the last one ends, so that no write falls between them.
        pipeline = self._redis.pipeline()
        await pipeline.watch(key)
        earlier, self._watching[key] = self._watching.get(key), pipeline
        if earlier is not None:
            try:
                await earlier.execute()
            except WatchError:
                self._written.add(key)
        return key in self._written
