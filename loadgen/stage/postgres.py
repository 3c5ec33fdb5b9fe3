"""Postgres: a private throwaway cluster, or the user's own by its DSN."""

import asyncio
import contextlib
import os
import pwd
import secrets
import shutil
import signal
import stat
import subprocess
import tempfile
import time
import weakref
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import asyncpg

from loadgen.errors import StageError, UsageError, writing
from loadgen.scenario.model import Scenario
from loadgen.stage import dsn as dsns
from loadgen.stage import logs
from loadgen.stage.machine import free_port, program_directories
from loadgen.stage.postgres_use import APPLICATION_NAME, Commits, Connections
from loadgen.stage.store import Address, RunningStore, Site, Store
from loadgen.stage.workspace import Process, Workspace

INSTALL = (
    "Install it with `sudo apt-get install postgresql`, `brew install postgresql` or "
    "`conda install -c conda-forge postgresql`, or set LOADGEN_POSTGRES_BIN to the folder with initdb."
)
_PLACES = (
    "/usr/lib/postgresql/*/bin",
    "/usr/pgsql-*/bin",
    "/opt/homebrew/opt/postgresql*/bin",
    "/usr/local/opt/postgresql*/bin",
    "/Applications/Postgres.app/Contents/Versions/*/bin",
)
_SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "max_connections": "300",
    "shared_buffers": "64MB",
    # The cluster is thrown away, so durability buys nothing, and a disk's moods would blur comparisons.
    "fsync": "off",
    # Keeps shared memory inside the cluster's folder, so that removing it leaves nothing in /dev/shm.
    "dynamic_shared_memory_type": "mmap",
    "log_lock_waits": "on",
    "log_connections": "on",
}
_CONNECT_ERRORS = (OSError, TimeoutError, ValueError, asyncpg.PostgresError, asyncpg.InterfaceError)


class PostgresStore(Store):
    name = "postgres"
    title = "Postgres"
    parts = ("user", "password", "host", "port", "database")
    install = INSTALL

    def __init__(self, dsn: str | None, setup: Path | None) -> None:
        self.url, self._setup = dsn, setup

    @classmethod
    def of(cls, scenario: Scenario) -> Self | None:
        given = scenario.postgres
        return cls(given.dsn, scenario.directory / given.setup if given.setup else None) if given else None

    @classmethod
    def program(cls) -> Path | None:
        return binaries / "postgres" if (binaries := find_postgres()) else None

    def check(self) -> None:
        if self._setup:
            read_sql(self._setup)

    def open(self, site: Site) -> contextlib.AbstractAsyncContextManager["Database"]:
        return open_postgres(self.url, self._setup, site.workspace, site.log)


class Database(RunningStore):
    """`writer` is for before_round, and `reader` for checks: read-only where the database is the user's own."""

    title = "Postgres"

    def __init__(self, dsn: str, writer: asyncpg.Pool, reader: asyncpg.Pool, process: Process | None) -> None:
        self.dsn, self.writer, self.reader, self.process = dsn, writer, reader, process
        self.private, self._keywords = process is not None, dsns.resolve(dsn)
        self.address = dsns.addresses(self._keywords)[0]
        self._connections: Connections | None = None
        self._commits = Commits()

    def placeholders(self, address: Address) -> dict[str, str]:
        return {
            "postgres": self.dsn if address == self.address else dsns.through(self.dsn, address),
            "postgres.user": self._keywords["user"],
            "postgres.password": self._keywords.get("password", ""),
            "postgres.host": address.host,
            "postgres.port": str(address.port),
            "postgres.database": self._keywords["dbname"],
        }

    async def watch(self) -> None:
        if self.process and self.process.log:
            self._connections = Connections(self.process.log)

    async def touched(self) -> bool | None:
        return self._connections.any_foreign() if self._connections else None

    async def write_mark(self) -> int | None:
        return await self._commits.look(self.writer) if self.private else None


@dataclass(frozen=True)
class _Template:
    """initdb takes most of a second, so a run makes one cluster and copies it for each stage."""

    binaries: Path
    directory: Path
    password: str


_templates: "weakref.WeakKeyDictionary[Workspace, _Template]" = weakref.WeakKeyDictionary()


def find_postgres() -> Path | None:
    """The folder with `initdb` and `postgres`."""
    for directory in _candidates():
        binaries = (directory / "postgres").resolve().parent
        present = all(os.access(binaries / name, os.X_OK) for name in ("postgres", "initdb"))
        if present and (os.geteuid() != 0 or _open_to_all(binaries)):
            return binaries
    return None


def _candidates() -> Iterator[Path]:
    yield from program_directories("LOADGEN_POSTGRES_BIN", _PLACES)
    if "LOADGEN_POSTGRES_BIN" not in os.environ and (pg_config := shutil.which("pg_config")):
        yield Path(subprocess.run([pg_config, "--bindir"], capture_output=True, text=True).stdout.strip())


def _open_to_all(path: Path) -> bool:
    return all(folder.stat().st_mode & stat.S_IXOTH for folder in (path, *path.parents))


def _account() -> dict[str, Any]:
    """Postgres refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def _hand_over(directory: Path) -> None:
    if account := _account():
        for path in (directory, *directory.rglob("*")):
            os.chown(path, account["user"], account["group"])


async def _template(workspace: Workspace, log: Path) -> _Template:
    if workspace in _templates:
        return _templates[workspace]
    binaries = find_postgres()
    if binaries is None:
        as_root = " As root it runs as `nobody`, who must be able to read that folder." if _account() else ""
        raise StageError(f"This scenario needs the Postgres server, and it was not found. {INSTALL}{as_root}")
    reachable = not _account() or _open_to_all(Path(tempfile.gettempdir()))
    home, password = workspace.scratch(None if reachable else "/tmp"), secrets.token_hex(16)
    workspace.redactor.declare([password])
    with writing(home):
        (home / "password").write_text(password)
    _hand_over(home)
    command = [str(binaries / "initdb"), "--pgdata=template", "--username=loadgen", "--pwfile=password"]
    command += ["--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync"]
    async with workspace.process("initdb", command, log=log, cwd=home, env=_environment(), **_account()) as initdb:
        if await initdb.wait(120) != 0:
            raise StageError(f"initdb could not make a private Postgres cluster. {logs.ending(log)}")
    log.write_bytes(b"")
    _templates[workspace] = _Template(binaries, home / "template", password)
    return _templates[workspace]


def _environment() -> dict[str, str]:
    """Without the caller's PGDATA and the like. On macOS the server needs a valid locale to start."""
    return {name: value for name, value in os.environ.items() if not name.startswith("PG")} | {"LC_ALL": "C"}


@contextlib.asynccontextmanager
async def _private_cluster(workspace: Workspace, log: Path) -> AsyncIterator[tuple[str, Process]]:
    template, port = await _template(workspace, log), free_port()
    data = template.directory.with_name(f"cluster-{secrets.token_hex(4)}")
    command = [str(template.binaries / "postgres"), "-D", str(data), "-p", str(port)]
    command += [f"--{name}={value}" for name, value in _SETTINGS.items()]
    dsn = f"postgresql://loadgen:{template.password}@127.0.0.1:{port}/postgres"
    try:
        with writing(data):
            shutil.copytree(template.directory, data)
        _hand_over(data)
        async with workspace.process(
            "Postgres", command, log=log, cwd=data, env=_environment(), stop_signal=signal.SIGQUIT, **_account()
        ) as server:
            await _until_up(dsn, server)
            yield dsn, server
    finally:
        shutil.rmtree(data, ignore_errors=True)


async def _until_up(dsn: str, server: Process) -> None:
    deadline = time.monotonic() + 60
    while server.exit_status() is None and time.monotonic() < deadline:
        with contextlib.suppress(*_CONNECT_ERRORS):
            await (await asyncpg.connect(dsn, ssl=False, timeout=5)).close()
            return
        await asyncio.sleep(0.02)
    raise StageError(f"The private Postgres did not start. {logs.ending(server.log)}")


@contextlib.asynccontextmanager
async def _pool(dsn: str, *, read_only: bool) -> AsyncIterator[asyncpg.Pool]:
    settings = {"application_name": APPLICATION_NAME} | ({"default_transaction_read_only": "on"} if read_only else {})
    try:
        # No statement cache: before_round may drop and recreate a table that a check has read.
        pool = await asyncpg.create_pool(
            dsn, min_size=1, max_size=4, timeout=10, statement_cache_size=0, server_settings=settings
        )
    except _CONNECT_ERRORS as error:
        raise StageError(
            f"Cannot connect to Postgres: {error or 'timed out'}. Check the DSN, and that the server is up."
        ) from None
    try:
        yield pool
    finally:
        pool.terminate()


@contextlib.asynccontextmanager
async def open_postgres(
    dsn: str | None, setup: Path | None, workspace: Workspace, log: Path
) -> AsyncIterator[Database]:
    async with contextlib.AsyncExitStack() as stack:
        server = None
        if dsn is None:
            dsn, server = await stack.enter_async_context(_private_cluster(workspace, log))
        writer = await stack.enter_async_context(_pool(dsn, read_only=False))
        if setup:
            await _run_setup(writer, setup)
        reader = writer if server else await stack.enter_async_context(_pool(dsn, read_only=True))
        yield Database(dsn, writer, reader, server)


def read_sql(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. setup= is relative to the scenario file.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8. Save it as UTF-8.") from None


async def _run_setup(pool: asyncpg.Pool, path: Path) -> None:
    sql = read_sql(path)
    try:
        # The last statement is there for a file with only comments, for which asyncpg gets no status and crashes.
        await pool.execute(f"{sql}\n;select", timeout=600)
    except asyncpg.PostgresError as error:
        position = getattr(error, "position", None)
        line = f":{sql[: int(position)].count(chr(10)) + 1}" if position else ""
        raise StageError(f"{path.name}{line}: {error}. Mend the SQL; psql's backslash commands do not work.") from None
    except TimeoutError:
        raise StageError(f"{path.name} was still running after 10 minutes. Is it waiting for a lock?") from None
