"""Puts a private Redis back. Its keyspace events say which keys to look at again."""

import contextlib
import itertools
import pickletools
import re
import time
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from loadgen.stores.redis.journal import Journal
from loadgen.stores.redis.keys import KeyCatalogue
from loadgen.stores.snapshots import CannotRestore, Change, IdCounter, Row, Snapshots

Key = tuple[int, bytes]
"""The number of the database, and the name."""

_BARRIER = b"loadgen:barrier"
# It also counts the commands that change keys with no event.
_RAISE_BARRIER = """
    redis.call('publish', ARGV[1], '')
    local counts, sum = redis.call('info', 'commandstats'), 0
    for _, name in ipairs({'flushall', 'flushdb', 'swapdb'}) do
        sum = sum + (string.match(counts, 'cmdstat_' .. name .. ':calls=(%d+)') or 0)
    end
    return sum
"""
_BATCH = 500
# A key with less time than this to live gets that time back at each restore, or it would expire during a search.
_SHORT_LIVED_MS = 3_600_000
_READ = """
    redis.call('select', ARGV[1])
    local readers = {string = {'get'}, list = {'lrange', 0, -1}, set = {'smembers'}, hash = {'hgetall'},
                     zset = {'zrange', 0, -1, 'withscores'}, stream = {'xrange', '-', '+'}}
    local found = {}
    for i = 2, #ARGV do
        local kind = redis.call('type', ARGV[i]).ok
        local reader = readers[kind] or {'dump'}
        found[i - 1] = kind == 'none' and {} or {kind, redis.call('dump', ARGV[i]), redis.call('pttl', ARGV[i]),
                                                 redis.call(reader[1], ARGV[i], unpack(reader, 2))}
    end
    return found
"""
_SCAN = "redis.call('select', ARGV[1]); return redis.call('scan', ARGV[2], 'count', 5000)"
_PAUSE_MS = 60_000
# A key whose expiry was set anew meanwhile keeps that.
_RESUME = f"""
    redis.call('select', ARGV[1])
    local left = redis.call('pttl', ARGV[2])
    if left > tonumber(ARGV[3]) + {_PAUSE_MS // 2} and left <= tonumber(ARGV[3]) + {_PAUSE_MS} then
        redis.call('pexpire', ARGV[2], ARGV[3])
    end
"""
_PICKLE = re.compile(rb"\x80[\x02-\x05].*\.", re.DOTALL)
_PICKLE_PLUMBING = re.compile(r"PROTO|FRAME|\w*(PUT|GET)")
_TRY = "redis.call('select', ARGV[1]); return redis.pcall(unpack(ARGV, 2)) and 0"
_CALL = "redis.call('select', ARGV[1]); return redis.call(unpack(ARGV, 2))"


@dataclass(frozen=True)
class StoredKey:
    """`ttl_ms` is the time that it had left when it was read, or 0 if it does not expire."""

    kind: str
    dump: bytes
    ttl_ms: int
    value: Any
    read_at: float = field(default_factory=time.monotonic, compare=False)

    def left_ms(self, at: float) -> int:
        return self.ttl_ms and max(1, self.ttl_ms - round(1000 * (at - self.read_at)))

    def row(self) -> Row:
        return {"type": self.kind, "value": self.value, "expires": self.ttl_ms > 0}


@dataclass(frozen=True)
class RedisMark:
    """The first `length` pages of the journal, less those in `gap`, as they stood at `time`."""

    length: int
    time: float = 0.0
    gap: range = range(0)


class RedisSnapshots(Snapshots[RedisMark]):
    """Each mark adds a page of what has changed to a journal. A change's table is "db0", and its key the name."""

    def __init__(self, client: Any, events: Any) -> None:
        self._client, self._events, self.catalogue = client, events, KeyCatalogue()
        self._entries: dict[Key, StoredKey] = {}
        self._flushes: int | None = None
        self._streams: set[Key] = set()
        self._journal = Journal[Key, StoredKey]()
        # Where `_entries` may differ from the journal's present page, and where its times to live are out of date.
        self._touched: set[Key] = set()
        self._renewed: set[Key] = set()
        self._kept_bytes = 0

    async def mark(self) -> RedisMark:
        await self._refresh()
        await self._read(self._renewed)
        page = {key: self._entries.get(key) for key in self._differing(RedisMark(len(self._journal)))}
        self._journal.add(page)
        self._kept_bytes += sum(len(entry.dump) for entry in page.values() if entry)
        self._touched, self._renewed = set(), set()
        return RedisMark(len(self._journal), time.monotonic())

    def without(self, mark: RedisMark, first: RedisMark, last: RedisMark) -> RedisMark:
        return replace(mark, gap=range(first.length, last.length))

    async def kept_bytes(self) -> int:
        return self._kept_bytes

    async def changes(self, since: RedisMark) -> list[Change]:
        await self._refresh()
        changes = []
        for key in self._differing(since):
            entries = self._journal.values.get(key), self._entries.get(key)
            before, after = (entry.row() if entry else None for entry in entries)
            if before != after:
                changes.append(Change("redis", f"db{key[0]}", (_text(key[1]),), before, after, "key"))
        return changes

    async def restore(self, mark: RedisMark) -> None:
        await self._refresh()
        keys, kept = {*self._differing(mark)}, self._journal.values
        keys |= {key for key, entry in kept.items() if 0 < entry.left_ms(mark.time) < _SHORT_LIVED_MS}
        pipeline = self._client.pipeline(transaction=True)
        for number, name in keys:
            entry = kept.get((number, name))
            words = ("restore", name, entry.left_ms(mark.time), entry.dump, "replace") if entry else ("del", name)
            pipeline.eval(_CALL, 0, number, *words)
        # In the same transaction, so that only the events of the restore itself are passed over.
        if keys:
            await pipeline.publish(_BARRIER, "").execute()
            await self._announced()
        for key in keys:
            self._put(key, kept.get(key))
        self._touched, self._renewed = set(), self._renewed | {key for key in keys if key in kept and kept[key].ttl_ms}

    async def raise_counter(self, counter: IdCounter, by: int) -> None:
        words = ("incrby", counter.key) if counter.field is None else ("hincrby", counter.key, counter.field)
        await self._client.eval(_TRY, 0, counter.table.removeprefix("db"), *words, by)

    @contextlib.asynccontextmanager
    async def expiry_paused(self, since: RedisMark) -> AsyncIterator[None]:
        """No key that was written since the mark expires in this block, and each then has the time that it had."""
        await self._refresh()
        written = ((key, self._entries.get(key)) for key in self._differing(since))
        left_ms = {key: entry.ttl_ms for key, entry in written if entry and 0 < entry.ttl_ms < _PAUSE_MS}
        for (number, name), ttl_ms in left_ms.items():
            await self._client.eval(_CALL, 0, number, "pexpire", name, ttl_ms + _PAUSE_MS)
        yield
        for (number, name), ttl_ms in left_ms.items():
            await self._client.eval(_RESUME, 0, number, name, ttl_ms)

    def _differing(self, mark: RedisMark) -> list[Key]:
        """It also turns the journal to that mark."""
        self._touched |= self._journal.turn_to(mark.length, mark.gap)
        return sorted(key for key in self._touched if self._journal.values.get(key) is not self._entries.get(key))

    def _put(self, key: Key, entry: StoredKey | None) -> None:
        self._touched.add(key)
        self._streams.add(key) if entry and entry.kind == "stream" else self._streams.discard(key)
        if entry:
            self._entries[key] = entry
        else:
            self._entries.pop(key, None)

    async def _refresh(self) -> None:
        flushes = await self._client.eval(_RAISE_BARRIER, 0, _BARRIER)
        keys = await self._announced()
        if flushes != self._flushes:
            self._flushes, keys = flushes, {*self._entries, *await self._all_keys()}
        # Reading from a stream as a group changes it, with no event.
        await self._read(keys | self._streams)

    async def _announced(self) -> set[Key]:
        """The keys of the events up to the barrier."""
        keys: set[Key] = set()
        while True:
            if (event := await self._events.get_message(timeout=10)) is None:
                raise CannotRestore("Redis does not answer")
            if event["channel"] == _BARRIER and event["type"] == "message":
                return keys
            if event["type"] == "pmessage" and (match := re.match(rb"__keyspace@(\d+)__:", event["channel"])):
                keys.add((int(match[1]), event["channel"][match.end() :]))

    async def _all_keys(self) -> list[Key]:
        keys: list[Key] = []
        for number in (int(name.removeprefix("db")) for name in await self._client.info("keyspace")):
            cursor = None
            while cursor != b"0":
                cursor, names = await self._client.eval(_SCAN, 0, number, cursor or 0)
                keys += [(number, name) for name in names]
        return keys

    async def _read(self, keys: Iterable[Key]) -> None:
        for number, group in itertools.groupby(sorted(keys), lambda key: key[0]):
            while names := [name for _, name in itertools.islice(group, _BATCH)]:
                for name, found in zip(names, await self._client.eval(_READ, 0, number, *names), strict=True):
                    if found:
                        kind, dump, ttl_ms, value = found
                        ttl_ms = 0 if ttl_ms < 0 else max(1, ttl_ms)
                        entry = StoredKey(
                            _text(kind), dump, ttl_ms, _value(_text(kind), _unpickled(value) or _text(value))
                        )
                        # Or it would be written again for nothing.
                        if ttl_ms or entry != self._entries.get((number, name)):
                            self._put((number, name), entry)
                    else:
                        self._put((number, name), None)


def _text(value: Any) -> Any:
    return [_text(item) for item in value] if isinstance(value, list) else value.decode(errors="backslashreplace")


def _unpickled(value: Any) -> list[Any] | None:
    """The numbers and texts in a pickle, which is how Python's caches store things. None of it is run."""
    if not (isinstance(value, bytes) and _PICKLE.fullmatch(value)):
        return None
    try:
        codes = [(code.name, item) for code, item, _ in pickletools.genops(value)]
    except ValueError:
        return None
    constants = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
    return [
        constants.get(name, item.hex() if isinstance(item, bytes | bytearray) else item)
        for name, item in codes
        if name in constants or not (item is None or _PICKLE_PLUMBING.fullmatch(name))
    ]


def _value(kind: str, value: Any) -> Any:
    """A stream is a list of its entries' fields, without the ids, which are times."""
    if kind in ("hash", "zset"):
        return dict(zip(value[::2], value[1::2], strict=True))
    if kind == "stream":
        return [_value("hash", fields) for _, fields in value]
    return sorted(value) if kind == "set" else value


@contextlib.asynccontextmanager
async def open_redis_snapshots(client: Any) -> AsyncIterator[RedisSnapshots]:
    await client.config_set("notify-keyspace-events", "KA")
    await client.config_set("client-output-buffer-limit", "pubsub 0 0 0")
    async with client.pubsub() as events:
        await events.psubscribe("__keyspace@*")
        await events.subscribe(_BARRIER)
        for _ in range(2):  # Until both are confirmed, an event could be missed.
            await events.get_message(timeout=10)
        yield RedisSnapshots(client, events)
