"""Redis or Valkey: a private throwaway server, or the user's own by its URL."""

import asyncio
import contextlib
import os
import secrets
import signal
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from loadgen.errors import StageError, writing
from loadgen.stage import logs
from loadgen.stage.machine import free_port, program_directories
from loadgen.stage.workspace import Process, Workspace

if TYPE_CHECKING:
    from redis.asyncio import Redis

INSTALL = (
    "Install it with `sudo apt-get install redis-server`, `brew install valkey` or "
    "`conda install -c conda-forge valkey-server`, or set LOADGEN_REDIS_BIN to the folder with the server."
)


@dataclass(frozen=True)
class Cache:
    url: str
    client: "Redis"
    process: Process | None


def find_redis() -> Path | None:
    places = program_directories("LOADGEN_REDIS_BIN")
    programs = (directory / name for directory in places for name in ("redis-server", "valkey-server"))
    return next((program for program in programs if os.access(program, os.X_OK)), None)


@contextlib.asynccontextmanager
async def open_redis(url: str | None, workspace: Workspace, log: Path) -> AsyncIterator[Cache]:
    from redis.asyncio import Redis  # It is slow to import, and most scenarios have no Redis.

    async with contextlib.AsyncExitStack() as stack:
        server = None
        if url is None:
            url, server = await stack.enter_async_context(_private_server(workspace, log))
        client = await stack.enter_async_context(Redis.from_url(url, socket_connect_timeout=10))
        await _until_up(client, server)
        yield Cache(url, client, server)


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
            await asyncio.wait_for(client.execute_command("PING"), 10)  # type: ignore[no-untyped-call]
            return
        except (RedisError, OSError) as error:
            if server is None:
                raise StageError(f"Cannot connect to Redis: {error} Check the URL, and that it is up.") from None
            if server.exit_status() or time.monotonic() > deadline:
                raise StageError(f"The private Redis did not start. {logs.ending(server.log)}") from None
        await asyncio.sleep(0.01)
