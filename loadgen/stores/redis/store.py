"""Redis or Valkey: a private throwaway server, or the user's own by its URL."""

import asyncio
import contextlib
import os
import secrets
import signal
import time
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import parse_qsl, unquote, urlsplit

from loadgen.errors import StageError, writing
from loadgen.machine import logs
from loadgen.machine.hosts import distinct_hosts, split_url
from loadgen.machine.needs import free_port, program_directories
from loadgen.machine.workspace import Process, Workspace
from loadgen.scenario.model import Scenario
from loadgen.stores.base import Address, EncryptedAddress, ProfileWords, RunningStore, Store, StoreSite
from loadgen.stores.fetched import Fetched
from loadgen.stores.redis.command import RedisCommand
from loadgen.stores.redis.query import fetch_keys
from loadgen.stores.redis.reader import RedisReader
from loadgen.stores.redis.sizes import KeySizes
from loadgen.stores.redis.snapshots import open_redis_snapshots
from loadgen.stores.snapshots import Snapshots

if TYPE_CHECKING:
    from redis.asyncio import Redis

INSTALL = (
    "Install it with `sudo apt-get install redis-server`, `brew install valkey` or "
    "`conda install -c conda-forge valkey-server`, or set LOADGEN_REDIS_BIN to the folder with the server."
)


class RedisStore(Store):
    name = "redis"
    title = "Redis"
    install = INSTALL
    on_demand = True
    in_a_sentence = "Redis"
    step_noun = "cache command"
    colour = "magenta"
    reader = RedisReader
    meaning = RedisCommand
    is_cache = True
    profile_words = ProfileWords(
        step="Redis command",
        for_repeats="Send them together, with MGET or a pipeline.",
        for_slow_step="Redis runs one command at a time, so make this one touch fewer keys or less data.",
    )
    source_keyword = "redis"
    if_absent = "there is no Redis to read; add redis=Redis() to the Scenario"
    race_remedies = (
        "Do it in one command (INCR, SET NX, HINCRBY) or one Lua script.",
        "Or WATCH the key and retry, or hold a lock from the read to the write.",
    )

    def __init__(self, url: str | None) -> None:
        self.url = url

    @classmethod
    def of(cls, scenario: Scenario) -> Self | None:
        return cls(scenario.redis.url) if scenario.redis else None

    @classmethod
    def program(cls) -> Path | None:
        return find_redis()

    def hosts(self, env: Mapping[str, str]) -> list[str]:
        """Some clients take the host from the query."""
        if not self.url or (url := split_url(self.url)).scheme == "unix":
            return []
        in_query = [value for name, value in parse_qsl(url.query) if name == "host"]
        return distinct_hosts([unquote(url.hostname or ""), *in_query])

    def lack(self) -> str | None:
        return super().lack() and f"a Redis or Valkey server. {INSTALL}"

    def open(self, site: StoreSite) -> contextlib.AbstractAsyncContextManager["Cache"]:
        return open_redis(self.url, site.workspace, site.log)


class Cache(RunningStore):
    title = "Redis"

    def __init__(self, url: str, process: Process | None) -> None:
        from redis.asyncio import Redis  # It is slow to import, and most scenarios have no Redis.

        self.url, self.process, self.private = url, process, process is not None
        counting: dict[str, Any] = {"redis_connect_func": self._count_ours} if process else {}
        self.client: Redis = Redis.from_url(url, socket_connect_timeout=10, **counting)
        place = self.client.connection_pool.connection_kwargs
        kind = EncryptedAddress if urlsplit(url).scheme == "rediss" else Address
        self.address = kind(place.get("path") or place.get("host", "localhost"), int(place.get("port", 6379)))
        self._ours = self._foreign_before = 0
        self._sizes = KeySizes(self.client)

    def placeholders(self, address: Address) -> dict[str, str]:
        if address == self.address:
            return {"redis": self.url}
        url = urlsplit(self.url)
        login, at, _ = url.netloc.rpartition("@")
        over_tcp = url._replace(scheme="redis", path="") if url.scheme == "unix" else url
        return {"redis": over_tcp._replace(netloc=f"{login}{at}{address}").geturl()}

    def client_for(self, *, writable: bool) -> "Redis":
        return self.client

    async def fetch(self, query: str, *, writable: bool) -> Fetched:
        return Fetched(await fetch_keys(self.client, query))

    async def fetch_level(self, query: str) -> Fetched:
        return Fetched(await self._sizes.read(query))

    async def watch(self) -> None:
        self._foreign_before = await self._foreign_connections() or 0

    async def touched(self) -> bool | None:
        count = await self._foreign_connections()
        return None if count is None else count != self._foreign_before

    async def write_mark(self) -> tuple[int, int] | None:
        """A save sets the count of changes back. A key that expires is no change."""
        info = await self._info("persistence")
        return (info["rdb_changes_since_last_save"], info["rdb_last_save_time"]) if info else None

    def snapshots(self) -> contextlib.AbstractAsyncContextManager[Snapshots[Any]]:
        return open_redis_snapshots(self.client) if self.private else super().snapshots()

    async def _foreign_connections(self) -> int | None:
        info = await self._info("stats")
        return info["total_connections_received"] - self._ours if info else None

    async def _info(self, section: str) -> dict[str, int] | None:
        from redis import RedisError

        with contextlib.suppress(RedisError, OSError):
            return dict(await self.client.info(section)) if self.private else None
        return None

    async def _count_ours(self, connection: Any) -> None:
        self._ours += 1
        await connection.on_connect()


def find_redis() -> Path | None:
    places = program_directories("LOADGEN_REDIS_BIN")
    programs = (directory / name for directory in places for name in ("redis-server", "valkey-server"))
    return next((program for program in programs if os.access(program, os.X_OK)), None)


@contextlib.asynccontextmanager
async def open_redis(url: str | None, workspace: Workspace, log: Path) -> AsyncIterator[Cache]:
    async with contextlib.AsyncExitStack() as stack:
        server = None
        if url is None:
            url, server = await stack.enter_async_context(_private_server(workspace, log))
        cache = Cache(url, server)
        await _until_up(await stack.enter_async_context(cache.client), server)
        yield cache


@contextlib.asynccontextmanager
async def _private_server(workspace: Workspace, log: Path) -> AsyncIterator[tuple[str, Process]]:
    program = find_redis()
    if program is None:
        raise StageError(f"This scenario needs a Redis or Valkey server, and none was found. {INSTALL}")
    home, port, password = workspace.scratch(), free_port(), secrets.token_hex(16)
    workspace.redactor.declare([password])
    # In a file, because any user of the machine can read a command line.
    with writing(home):
        (home / "redis.conf").write_text(f'bind 127.0.0.1\nport {port}\nrequirepass {password}\nsave ""\n')
    command = [str(program), str(home / "redis.conf")]
    async with workspace.process("Redis", command, log=log, cwd=home, stop_signal=signal.SIGKILL) as server:
        yield f"redis://:{password}@127.0.0.1:{port}/0", server


async def _until_up(client: "Redis", server: Process | None) -> None:
    from redis import RedisError

    deadline = time.monotonic() + 30
    while True:
        try:
            async with asyncio.timeout(10):
                await client.execute_command("PING")  # type: ignore[no-untyped-call]
            return
        except (RedisError, OSError) as error:
            if server is None:
                raise StageError(f"Cannot connect to Redis: {error} Check the URL, and that it is up.") from None
            if server.exit_status() or time.monotonic() > deadline:
                raise StageError(f"The private Redis did not start. {logs.ending(server.log)}") from None
        await asyncio.sleep(0.01)
