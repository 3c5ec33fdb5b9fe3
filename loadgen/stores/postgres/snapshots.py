"""Follows and restores every database in a private Postgres."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import replace

import asyncpg

from loadgen.stores.access import StoredTable
from loadgen.stores.postgres import large_objects
from loadgen.stores.postgres.catalogue import ClusterCatalogue
from loadgen.stores.postgres.dialect import POSTGRES
from loadgen.stores.postgres.dsn import for_asyncpg
from loadgen.stores.postgres.listener import Listener
from loadgen.stores.postgres.server.use import APPLICATION_NAME
from loadgen.stores.postgres.tables import read_definitions
from loadgen.stores.postgres.triggers import SPELLING
from loadgen.stores.postgres.undo_log import LogMark, UndoLog
from loadgen.stores.postgres.unwatched import UnloggedData
from loadgen.stores.snapshots import CannotRestore, Change, Snapshots
from loadgen.stores.sql.catalogue import TableCatalogue
from loadgen.stores.wire import WireStep

_SETTINGS = {
    **SPELLING,
    # As a replica it fires no foreign key, and none of the user's ordinary triggers.
    "session_replication_role": "replica",
    "lock_timeout": "3s",
    "statement_timeout": "0",
    "default_transaction_isolation": "read committed",
    "default_transaction_read_only": "off",
    # The log has no statistics, and the planner would read all of it to find its last few entries.
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "jit": "off",
}
# The user's functions in indexes and checks run when a row is put back, and they find names by the database's own
# path. The other schemas follow it, in case the service sets a path of its own.
_WIDEN_SEARCH_PATH = """
    select set_config('search_path', concat_ws(', ', nullif(current_setting('search_path'), ''),
        string_agg(quote_ident(nspname), ', ' order by oid)), false)
    from pg_namespace where nspname !~ '^pg_' and nspname <> 'information_schema'
"""
_OTHER_DATABASES = """
    select datname from pg_database
    where datallowconn and not datistemplate and datconnlimit <> -2 and datname <> current_database() order by oid
"""
# A DEFERRABLE transaction waits for others to end, with no lock.
_BLOCKERS = "select pg_blocking_pids($1) || pg_safe_snapshot_blocking_pids($1)"
_HOLDS_ADVISORY_LOCK = "select exists (select from pg_locks where locktype = 'advisory' and granted and pid = $1)"

PostgresMark = tuple[LogMark, ...]


class PostgresSnapshots(Snapshots[PostgresMark]):
    """`connection` is to the scenario's own database. A mark has a part for each database."""

    catalogue: ClusterCatalogue

    def __init__(self, connection: asyncpg.Connection) -> None:
        self._db, self.catalogue = connection, ClusterCatalogue()
        self._logs: list[UndoLog] = []
        self._unwatched: list[UnloggedData] = []
        self._listeners: list[Listener] = []
        self._changed_tables: set[str] = set()

    async def watch(self, connection: asyncpg.Connection) -> None:
        """Begins to follow the database of that connection."""
        database = await connection.fetchval("select current_database()")
        prefix = "" if connection is self._db else f"{database}."
        await connection.execute(_WIDEN_SEARCH_PATH)
        known: dict[str, StoredTable] = {}

        async def learn_tables(log: UndoLog) -> None:
            """A table that was taken away stays known, since a statement may be about to make it again."""
            known.update({table.quoted: table for table in log.tables.values()})
            definitions = large_objects.FUNCTIONS | await read_definitions(connection)
            self.catalogue.add(database, TableCatalogue(POSTGRES, known.values(), definitions))

        self._logs.append(log := UndoLog(connection, prefix, learn_tables))
        await log.install()
        self._unwatched.append(unwatched := UnloggedData(connection, prefix, log.large_objects is None))
        self._listeners.append(listener := Listener(connection, prefix))
        await listener.begin()
        await unwatched.begin()

    async def mark(self) -> PostgresMark:
        await self._forget_messages()
        return tuple([await log.mark() for log in self._logs])

    def without(self, mark: PostgresMark, first: PostgresMark, last: PostgresMark) -> PostgresMark:
        parts = zip(mark, first, last, strict=True)
        return tuple(replace(part, gap=(start.log_id, end.log_id)) for part, start, end in parts)

    async def kept_bytes(self) -> int:
        return sum([await log.kept_bytes() for log in self._logs])

    async def changes(self, since: PostgresMark) -> list[Change]:
        rows = [change for log, part in zip(self._logs, since, strict=True) for change in await log.changes(part)]
        self._changed_tables.update(change.table for change in rows)
        return rows + [message for each in self._listeners for message in await each.heard()]

    @property
    def layouts(self) -> int:
        return sum(log.layouts for log in self._logs)

    async def restore_layout(self, mark: PostgresMark) -> None:
        await self.restore(mark, exactly=True)

    async def restore(self, mark: PostgresMark, exactly: bool = False) -> None:
        try:
            for log, part in zip(self._logs, mark, strict=True):
                await log.restore(part, exactly)
        except asyncpg.LockNotAvailableError:
            raise CannotRestore("the service still holds a lock in an open transaction") from None
        except asyncpg.PostgresError as error:
            raise CannotRestore(f"Postgres says: {error.args[0]}") from None
        await self._forget_messages()

    async def roll_back(self, mark: PostgresMark) -> None:
        """A rollback gives no id back."""
        parts = zip(mark, await self.mark(), strict=True)
        await self.restore(tuple(replace(then, sequences=now.sequences) for then, now in parts))

    async def _forget_messages(self) -> None:
        for listener in self._listeners:
            await listener.forget()

    async def move_ids(self, shift: int) -> None:
        ranges_taken = 0
        for log in self._logs:
            await log.move_ids(shift, ranges_taken)
            ranges_taken += len(log.sequences)

    async def overwrite(self, change: Change) -> None:
        try:
            for log in self._logs:
                for table in log.tables.values():
                    if table.name == change.table and await log.overwrite(table, change.after):
                        return
        except asyncpg.PostgresError as error:
            raise CannotRestore(f"Postgres refuses the value, with error {error.sqlstate}") from None
        raise CannotRestore(f"{change.table} has no such row")

    async def unwatched(self) -> dict[str, str]:
        found = dict.fromkeys(self.catalogue.unknown, "this database is a template, or was made after the search began")
        for each in self._unwatched:
            found |= await each.changed()
        for listener in self._listeners:
            found |= listener.unheard(self._changed_tables)
        return found

    async def is_blocked(self, step: WireStep) -> bool:
        return bool(step.backend and await self._db.fetchval(_BLOCKERS, step.backend))

    async def holds_named_lock(self, step: WireStep) -> bool:
        return bool(step.backend and await self._db.fetchval(_HOLDS_ADVISORY_LOCK, step.backend))

    @contextlib.asynccontextmanager
    async def colliding(self) -> AsyncIterator[None]:
        for log in self._logs:
            await log.delay_commits(True)
        try:
            yield
        finally:
            for log in self._logs:
                await log.delay_commits(False)

    async def detect_deadlocks_sooner(self) -> None:
        """Each deadlock would cost a second. A deadlock_timeout that the scenario has set is kept."""
        if await self._db.fetchval("select source = 'default' from pg_settings where name = 'deadlock_timeout'"):
            await self._db.execute("alter system set deadlock_timeout = '100ms'")
            await self._db.execute("select pg_reload_conf()")


@contextlib.asynccontextmanager
async def open_postgres_snapshots(dsn: str, main_database: str = "") -> AsyncIterator[PostgresSnapshots]:
    with contextlib.ExitStack() as stack:

        async def connect(database: str | None = None) -> asyncpg.Connection:
            options = for_asyncpg(dsn, application_name=APPLICATION_NAME, **_SETTINGS)
            # The query for hundreds of sequences is long, and would otherwise be planned anew for each restore.
            connection = await asyncpg.connect(**options, database=database, max_cacheable_statement_size=0)
            stack.callback(connection.terminate)
            return connection

        try:
            first = await connect(main_database or None)
        except asyncpg.InvalidCatalogNameError:
            first = await connect()
        snapshots = PostgresSnapshots(first)
        try:
            await snapshots.watch(first)
            for (database,) in await first.fetch(_OTHER_DATABASES):
                await snapshots.watch(await connect(database))
        except asyncpg.LockNotAvailableError:
            raise CannotRestore("the service holds a lock in an open transaction") from None
        await snapshots.detect_deadlocks_sooner()
        yield snapshots
