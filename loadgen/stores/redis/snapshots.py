"""Puts a private Redis back, with the time that each key had left to live."""

import asyncio
import contextlib
import datetime
import itertools
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from loadgen.stores.redis.command import RedisCommand
from loadgen.stores.redis.journal import Journal
from loadgen.stores.redis.keys import KeyCatalogue
from loadgen.stores.redis.monitor import Monitor
from loadgen.stores.redis.tracking import Tracker, own_connections
from loadgen.stores.redis.values import Command, commands_to_set, unread_by, value_of
from loadgen.stores.snapshots import CannotRestore, Change, IdCounter, Row, Snapshots
from loadgen.stores.wire import WireStep, as_text

Key = tuple[int, bytes]
"""The number of the database, and the name."""

# These commands change keys without naming them.
_FLUSHES = ("cmdstat_flushall", "cmdstat_flushdb", "cmdstat_swapdb")
_BATCH = 500
# Redis 6 has no PEXPIRETIME. There, the sum is exact if the clock stood still while the time to live was read.
_READ = """
    local function now()
        local time = redis.call('time')
        return time[1] * 1000 + math.floor(time[2] / 1000)
    end
    local function expiry(name)
        if redis.call('pttl', name) < 0 then return 0 end
        local at = redis.pcall('pexpiretime', name)
        while type(at) ~= 'number' do
            local before, left = now(), redis.call('pttl', name)
            if now() == before then at = before + left end
        end
        return at
    end
    redis.call('select', ARGV[1])
    local readers = {string = {'get'}, list = {'lrange', 0, -1}, set = {'smembers'}, hash = {'hgetall'},
                     zset = {'zrange', 0, -1, 'withscores'}, stream = {'xrange', '-', '+'}}
    local found = {}
    for i = 2, #ARGV do
        local kind = redis.call('type', ARGV[i]).ok
        local reader = readers[kind] or {'dump'}
        local groups = kind == 'stream' and redis.call('xinfo', 'groups', ARGV[i]) or {}
        found[i - 1] = kind == 'none' and {} or {kind, redis.call('dump', ARGV[i]), expiry(ARGV[i]),
                                                 redis.call(reader[1], ARGV[i], unpack(reader, 2)), groups}
    end
    return found
"""
# An entry of a stream that a consumer has taken and not acknowledged may be claimed once it has been idle for long.
_RUN_OUT = """
    redis.call('select', ARGV[1])
    local name, left, count = ARGV[2], redis.call('pttl', ARGV[2]), 0
    if ARGV[4] == 'new' and left >= 0 and left <= tonumber(ARGV[3]) then return redis.call('del', name) end
    for _, group in ipairs(redis.call('type', name).ok == 'stream' and redis.call('xinfo', 'groups', name) or {}) do
        for _, entry in ipairs(redis.call('xpending', name, group[2], '-', '+', 1000)) do
            count = count + #redis.call('xclaim', name, group[2], entry[2], 0, entry[1], 'idle', ARGV[3], 'justid')
        end
    end
    return count
"""
_TRY = "redis.call('select', ARGV[1]); return redis.pcall(unpack(ARGV, 2)) and 0"
_CALL = "redis.call('select', ARGV[1]); return redis.call(unpack(ARGV, 2))"
# The service can read a time to live, so a paused key is only ever given a little more than it has.
_LEAST_LEFT_MS, _TOP_UP_EVERY_S = 1500, 0.25
_LAST_MS = 253_402_300_799_000


@dataclass(frozen=True)
class StoredKey:
    """`expires_ms` is on the snapshots' clock, or None if the key does not expire."""

    kind: str
    dump: bytes
    expires_ms: int | None
    raw: Any = field(compare=False)
    groups: Any = field(compare=False)
    """A stream's consumer groups, as Redis describes them."""


@dataclass(frozen=True)
class RedisMark:
    """The first `length` pages of the journal, less those in `gap`, as they stood at `time_ms`."""

    length: int
    time_ms: int = 0
    gap: range = range(0)


class RedisSnapshots(Snapshots[RedisMark]):
    """Each mark adds a page of what has changed to a journal. A change's table is "db0", and its key the name.

    The snapshots have a clock of their own, which a restore sets back to the mark's time. It is `_behind_ms` behind.
    """

    def __init__(self, client: Any, tracker: Tracker, monitor: Monitor) -> None:
        self._client, self._tracker, self._monitor, self.catalogue = client, tracker, monitor, KeyCatalogue()
        self._entries: dict[Key, StoredKey] = {}
        self._flushes: int | None = None
        self._databases: set[int] = set()
        self._streams: set[Key] = set()
        self._journal = Journal[Key, StoredKey]()
        self._touched: set[Key] = set()
        """The keys at which `_entries` may differ from the journal's present page."""
        self._postponed: dict[Key, tuple[int, int]] = {}
        """The expiry that a pause gave a key, with the one that it stands for."""
        self._kept_bytes = self._behind_ms = 0

    async def mark(self) -> RedisMark:
        await self._refresh()
        page = {key: self._entries.get(key) for key in self._differing(RedisMark(len(self._journal)))}
        self._journal.add(page)
        self._kept_bytes += sum(len(entry.dump) for entry in page.values() if entry)
        self._touched = set()
        await self._monitor.forget()
        return RedisMark(len(self._journal), self._now_ms())

    def without(self, mark: RedisMark, first: RedisMark, last: RedisMark) -> RedisMark:
        return replace(mark, gap=range(first.length, last.length))

    async def kept_bytes(self) -> int:
        return self._kept_bytes

    async def changes(self, since: RedisMark) -> list[Change]:
        """A key that is gone because the time that it had at the mark ran out is no change."""
        await self._refresh()
        changes = []
        for key in self._differing(since):
            old, new = self._journal.values.get(key), self._entries.get(key)
            if old and not new and old.expires_ms is not None and old.expires_ms <= self._now_ms():
                continue
            if (before := self._row(old)) != (after := self._row(new)):
                changes.append(Change("redis", f"db{key[0]}", (as_text(key[1]),), before, after, "key"))
        return changes + await self._monitor.heard()

    async def restore(self, mark: RedisMark) -> None:
        await self._refresh()
        keys, kept = {*self._differing(mark)}, self._journal.values
        self._behind_ms += self._now_ms() - mark.time_ms
        commands: list[tuple[int, Command]] = []
        for number, name in sorted(keys):
            entry = kept.get((number, name))
            commands.append((number, ("restore", name, 0, entry.dump, "replace") if entry else ("del", name)))
            self._put((number, name), entry)
        self._touched, self._postponed = set(), {}
        expiries = {key: entry.expires_ms for key, entry in kept.items() if entry.expires_ms is not None}
        await self._tracker.write([*commands, *self._expiring(expiries)])
        await self._monitor.forget()

    async def overwrite(self, change: Change) -> None:
        await self._refresh()
        key = int(change.table.removeprefix("db")), change.key[0].encode()
        if not (change.after and (entry := self._entries.get(key))):
            raise CannotRestore("the key to be set is not there")
        commands = commands_to_set(key[1], entry.kind, entry.raw, change.after["value"])
        await self._tracker.write((key[0], command) for command in commands)
        await self._read([key])

    async def raise_counter(self, counter: IdCounter, by: int) -> None:
        words = ("incrby", counter.key) if counter.field is None else ("hincrby", counter.key, counter.field)
        await self._client.eval(_TRY, 0, counter.table.removeprefix("db"), *words, by)

    async def run_out(self, change: Change, seconds: float) -> bool:
        """A key from before the mark stays, since it was made for other requests too."""
        words = change.table.removeprefix("db"), change.key[0], round(1000 * seconds), "old" if change.before else "new"
        return bool(await self._client.eval(_RUN_OUT, 0, *words))

    async def is_blocked(self, step: WireStep) -> bool:
        """Redis knows only the tap's end of a connection, so the client is found by what it waits for."""
        if not (command := RedisCommand(step)).waits_for_work:
            return False
        for client in await self._client.client_list():
            if "b" in client["flags"] and client["cmd"].upper() == step.text:
                # A stream is there while it is waited on. A list or a sorted set is not.
                if step.text.startswith("X") or not (keys := command.awaited_keys):
                    return True
                if not await self._client.eval(_CALL, 0, client["db"], "exists", *keys):
                    return True
        return False

    @contextlib.asynccontextmanager
    async def expiry_paused(self, since: RedisMark) -> AsyncIterator[None]:
        """No key that was written since the mark expires in this block, and each then has about the time that it had.

        A key is left alone while it has time to spare, since to set its expiry fails a transaction that watches it.
        """
        await self._refresh()
        written = ((key, self._entries.get(key)) for key in self._differing(since))
        expiries = {key: entry.expires_ms for key, entry in written if entry and entry.expires_ms is not None}
        had_ms, ended = {key: self._left_ms(key, at) for key, at in expiries.items()}, asyncio.Event()

        async def top_up() -> None:
            short = (key for key, at in expiries.items() if self._left_ms(key, at) < _LEAST_LEFT_MS)
            await self._postpone(dict.fromkeys(short, _LEAST_LEFT_MS), expiries)

        async def keep_alive() -> None:
            while expiries and not ended.is_set():
                try:
                    await asyncio.wait_for(ended.wait(), _TOP_UP_EVERY_S)
                except TimeoutError:
                    await top_up()

        await top_up()
        keeping = asyncio.create_task(keep_alive())
        try:
            yield
        finally:
            ended.set()
            await keeping
        off = {key: had for key, had in had_ms.items() if abs(self._left_ms(key, expiries[key]) - had) > had / 10}
        await self._postpone(off, expiries)

    async def _postpone(self, left_ms: Mapping[Key, int], expiries: Mapping[Key, int]) -> None:
        """Gives keys that much time to live. One whose expiry the service has set anew meanwhile keeps that."""
        await self._read(left_ms)
        same = (key for key in left_ms if key in self._entries and self._entries[key].expires_ms == expiries[key])
        later = {key: self._now_ms() + max(1, left_ms[key]) for key in same}
        self._postponed |= {key: (at, expiries[key]) for key, at in later.items()}
        await self._tracker.write(self._expiring(later))

    def _left_ms(self, key: Key, expires_ms: int) -> int:
        given, stands_for = self._postponed.get(key, (0, None))
        return (given if stands_for == expires_ms else expires_ms) - self._now_ms()

    def _expiring(self, expiries: Mapping[Key, int]) -> list[tuple[int, Command]]:
        return [(number, ("pexpireat", name, at + self._behind_ms)) for (number, name), at in expiries.items()]

    def _now_ms(self) -> int:
        return time.time_ns() // 1_000_000 - self._behind_ms

    def _row(self, entry: StoredKey | None) -> Row | None:
        if entry is None:
            return None
        expires = None
        if entry.expires_ms is not None:
            seconds = min(entry.expires_ms + self._behind_ms, _LAST_MS) / 1000
            expires = datetime.datetime.fromtimestamp(seconds, datetime.UTC).isoformat(timespec="milliseconds")
        row = {"type": entry.kind, "value": value_of(entry.kind, entry.raw), "expires": expires}
        return row | {"unread": unread_by(entry.groups, entry.raw)} if entry.groups else row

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
        names = await self._tracker.changed_names()
        counts, in_use = await self._client.pipeline(transaction=False).info("commandstats").info("keyspace").execute()
        self._databases |= {int(name.removeprefix("db")) for name in in_use}
        keys = set(itertools.product(self._databases, names))
        if (flushes := sum(counts[name]["calls"] for name in _FLUSHES if name in counts)) != self._flushes:
            self._flushes, keys = flushes, {*self._entries, *await self._all_keys()}
        # Reading from a stream as a group changes it, and that is not reported.
        await self._read(keys | self._streams)

    async def _all_keys(self) -> list[Key]:
        keys: list[Key] = []
        for number in self._databases:
            cursor = None
            while cursor != b"0":
                cursor, names = await self._client.eval(_CALL, 0, number, "scan", cursor or 0, "count", 5000)
                keys += [(number, name) for name in names]
        return keys

    async def _read(self, keys: Iterable[Key]) -> None:
        for number, group in itertools.groupby(sorted(keys), lambda key: key[0]):
            while names := [name for _, name in itertools.islice(group, _BATCH)]:
                for name, found in zip(names, await self._client.eval(_READ, 0, number, *names), strict=True):
                    entry = self._entry((number, name), *found) if found else None
                    # An equal entry is not replaced, or a restore would write it again for nothing.
                    if entry != self._entries.get((number, name)):
                        self._put((number, name), entry)

    def _entry(self, key: Key, kind: bytes, dump: bytes, expires_ms: int, raw: Any, groups: Any) -> StoredKey:
        at = expires_ms - self._behind_ms if expires_ms else None
        given, stands_for = self._postponed.get(key, (None, None))
        return StoredKey(as_text(kind), dump, stands_for if at == given else at, raw, groups)


@contextlib.asynccontextmanager
async def open_redis_snapshots(client: Any) -> AsyncIterator[RedisSnapshots]:
    async with own_connections(client, 3) as (writer, listener, monitoring):
        await (tracker := Tracker(writer, listener)).begin()
        yield RedisSnapshots(client, tracker, Monitor(monitoring, client))
