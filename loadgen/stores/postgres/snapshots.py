"""Puts a private Postgres back in place, so that the service's connections stay open.

A trigger on each table logs every row that is added or removed. Restoring undoes the sum of that log, so its cost
follows what was changed, and not the size of the database. The log is kept up to the last mark, so that it can be
done again as well as undone. Materialised views and large objects are not covered.
"""

import collections
import contextlib
import itertools
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from decimal import Decimal

import asyncpg
import msgspec

from loadgen.stores.access import StoredTable
from loadgen.stores.postgres.catalogue import TableCatalogue
from loadgen.stores.postgres.dsn import for_asyncpg
from loadgen.stores.postgres.server.use import APPLICATION_NAME
from loadgen.stores.postgres.tables import SCHEMA, USERS_RELATIONS, read_definitions, read_tables
from loadgen.stores.snapshots import CannotRestore, Change, Row, Snapshots
from loadgen.stores.wire import WireStep

# A row's text must be the same whichever session writes it.
_SPELLING = {
    "extra_float_digits": "3",
    "datestyle": "ISO",
    "intervalstyle": "postgres",
    "timezone": "UTC",
    "bytea_output": "hex",
    "search_path": "pg_catalog",
}
_INSTALL = f"""
    create schema {SCHEMA};
    create unlogged table {SCHEMA}.log (id bigserial primary key, relation oid, copies integer, content text);
    create function {SCHEMA}.note() returns trigger language plpgsql security definer
    {" ".join(f"set {name} = '{value}'" for name, value in _SPELLING.items())} as $$
    begin
        if tg_op = 'TRUNCATE' then
            execute format('insert into {SCHEMA}.log (relation, copies, content) '
                'select %s, -1, (whole.*)::text from only %s whole', tg_relid, tg_relid::regclass);
        end if;
        if tg_op in ('UPDATE', 'DELETE') then
            insert into {SCHEMA}.log (relation, copies, content) values (tg_relid, -1, old::text);
        end if;
        if tg_op in ('UPDATE', 'INSERT') then
            insert into {SCHEMA}.log (relation, copies, content) values (tg_relid, 1, new::text);
        end if;
        return null;
    end $$;
    -- A mark must not cut a transaction in two, and a framework may commit only after it has answered.
    create function {SCHEMA}.last_id() returns bigint language plpgsql set lock_timeout = '250ms' as $$
    begin
        begin
            lock table {SCHEMA}.log in share mode;
        exception when lock_not_available then
        end;
        return (select coalesce(max(id), 0) from {SCHEMA}.log);
    end $$
"""
_WATCH = f"""
    create trigger {SCHEMA}_rows after insert or update or delete on {{0}}
        for each row execute function {SCHEMA}.note();
    create trigger {SCHEMA}_all before truncate on {{0}} execute function {SCHEMA}.note();
    alter table {{0}} enable always trigger {SCHEMA}_rows, enable always trigger {SCHEMA}_all;
"""
_NET = f"""
    select relation::bigint, content, sum(copies * weight)
    from unnest($1::bigint[], $2::bigint[], $3::integer[]) span (low, high, weight)
    join {SCHEMA}.log on id > low and id <= high
    group by 1, 2 having sum(copies * weight) <> 0 order by min(id)
"""
# In one statement, or an entry that is committed between the sum and the deletion would be lost.
_NET_AND_FORGET = f"with gone as (delete from {SCHEMA}.log where id > $4) {_NET}"
_END = 2**62
_LAYOUT = f"""
    select array_agg(c.oid::bigint * 2000 + relnatts order by c.oid)
    from {USERS_RELATIONS} and c.relkind = 'r'
"""
_SEQUENCES = f"select c.oid::bigint, c.oid::regclass::text from {USERS_RELATIONS} and c.relkind = 'S'"
# Far from any count, price or year that a test has, and with room for each sequence to have a range of its own.
_MOVE_SEQUENCES = """
    select setval(seqrelid, 730000000 + 100000 * place + $2::bigint)
    from (select *, row_number() over (order by seqrelid) as place from pg_sequence) each
    where seqincrement > 0 and seqmax >= 2147483647 and place < 1900 and seqrelid <> $1::text::regclass
    and coalesce(pg_sequence_last_value(seqrelid), seqstart) < 700000000
"""
_decode_row = msgspec.json.Decoder(dict, float_hook=Decimal).decode
_encode_row = msgspec.json.Encoder(decimal_format="number").encode
_Sequence = tuple[int, int, bool]
_Span = tuple[int, int, int]


@dataclass(frozen=True)
class PostgresMark:
    """The sum of the log up to `log_id`, less the entries after the first id of `gap`, up to its second."""

    log_id: int
    sequences: tuple[_Sequence, ...] = ()
    gap: tuple[int, int] = (0, 0)

    def has(self, log_id: int) -> bool:
        return log_id <= self.log_id and not self.gap[0] < log_id <= self.gap[1]


class PostgresSnapshots(Snapshots[PostgresMark]):
    """`tables` describes the columns of what `changes` gives. Values are as to_json gives them."""

    def __init__(self, connection: asyncpg.Connection) -> None:
        self._db = connection
        self.tables: dict[int, StoredTable] = {}
        self._read_sequences = ""
        self._layout: list[int] | None = None
        # The database is as at `_at`, but for what has been logged since `_last`.
        self._at = self._last = PostgresMark(0)

    async def install(self) -> None:
        self.tables = await read_tables(self._db)
        self.catalogue = TableCatalogue(self.tables.values(), await read_definitions(self._db))
        sequences = await self._db.fetch(_SEQUENCES)
        # A session that kept numbers in hand would give them out again after a restore.
        cached = await self._db.fetch("select seqrelid::regclass::text from pg_sequence where seqcache > 1")
        script = [_INSTALL, *(_WATCH.format(table.quoted) for table in self.tables.values())]
        await self._db.execute(";".join([*script, *(f"alter sequence {name} cache 1" for (name,) in cached)]))
        self._read_sequences = " union all ".join(
            f"select {oid}::bigint, last_value, is_called from {name}" for oid, name in sequences
        )
        self._layout = await self._db.fetchval(_LAYOUT)

    async def mark(self) -> PostgresMark:
        if spans := _spans(self._at, self._last):
            columns = zip(*spans, strict=True)
            await self._db.execute(f"insert into {SCHEMA}.log (relation, content, copies) {_NET}", *columns)
        log_id = await self._db.fetchval(f"select {SCHEMA}.last_id()")
        known = {each: each for each in self._last.sequences}  # Thousands of marks share those that stood still.
        sequences = tuple(known.get(each, each) for each in await self._sequences())
        self._at = self._last = PostgresMark(log_id, sequences)
        return self._last

    def without(self, mark: PostgresMark, first: PostgresMark, last: PostgresMark) -> PostgresMark:
        return replace(mark, gap=(first.log_id, last.log_id))

    async def kept_bytes(self) -> int:
        return int(await self._db.fetchval(f"select pg_total_relation_size('{SCHEMA}.log')"))

    async def changes(self, since: PostgresMark) -> list[Change]:
        changes = []
        for table, net in await self._net(since):
            query = f"select to_json(content::{table.quoted})::text from unnest($1::text[]) content"
            rows = [_decode_row(text) for (text,) in await self._db.fetch(query, list(net))]
            changes += _paired(table, list(zip(rows, net.values(), strict=True)))
        return changes

    async def restore(self, mark: PostgresMark) -> None:
        try:
            async with self._db.transaction():
                for table, net in await self._net(mark):
                    await self._undo(table, net)
                if left := await self._net(mark, forget=True):
                    raise CannotRestore(f"{left[0][0].name} changed again meanwhile")
            self._at, moved = mark, {*mark.sequences} - {*await self._sequences()}
            if moved:
                await self._db.executemany("select setval($1::bigint::oid, $2, $3)", moved)
        except asyncpg.LockNotAvailableError:
            raise CannotRestore("the service still holds a lock in an open transaction") from None
        except asyncpg.PostgresError as error:
            raise CannotRestore(f"Postgres says: {error.args[0]}") from None

    async def move_ids(self, shift: int) -> None:
        await self._db.execute(_MOVE_SEQUENCES, f"{SCHEMA}.log_id_seq", shift)

    async def overwrite(self, change: Change) -> None:
        """In a table with no key, the row that is set is the one that differs least."""
        wanted = _encode_row(change.after).decode()
        try:
            for table in (each for each in self.tables.values() if each.name == change.table):
                if await self._overwrite(table, wanted):
                    return
        except asyncpg.PostgresError as error:
            raise CannotRestore(f"Postgres refuses the value, with error {error.sqlstate}") from None
        raise CannotRestore(f"{change.table} has no such row")

    async def _overwrite(self, table: StoredTable, wanted: str) -> bool:
        given = f"json_populate_record(null::{table.quoted}, $1::text::json) given"
        match = " and ".join(f"whole.{column.quoted} = given.{column.quoted}" for column in table.key) or "true"
        differing = "select key from jsonb_each(to_jsonb(whole.*)) where value <> $1::text::jsonb -> key"
        rows = f"select whole.ctid, array({differing}) from only {table.quoted} whole, {given} where {match}"
        found = await self._db.fetchrow(f"{rows} order by cardinality(array({differing})) limit 1", wanted)
        if found and (columns := [column.quoted for column in table.columns if column.name in found[1]]):
            values = ", ".join(f"{name} = given.{name}" for name in columns)
            update = f"update only {table.quoted} whole set {values} from {given} where whole.ctid = $2"
            await self._db.execute(update, wanted, found[0])
        return found is not None

    async def is_blocked(self, step: WireStep) -> bool:
        return bool(step.backend and await self._db.fetchval("select pg_blocking_pids($1)", step.backend))

    async def detect_deadlocks_sooner(self) -> None:
        """Each deadlock would cost a second. A deadlock_timeout that the scenario has set is kept."""
        if await self._db.fetchval("select source = 'default' from pg_settings where name = 'deadlock_timeout'"):
            await self._db.execute("alter system set deadlock_timeout = '100ms'")
            await self._db.execute("select pg_reload_conf()")

    async def _sequences(self) -> list[_Sequence]:
        return list(map(tuple, await self._db.fetch(self._read_sequences) if self._read_sequences else ()))

    async def _net(self, mark: PostgresMark, forget: bool = False) -> list[tuple[StoredTable, dict[str, int]]]:
        """For each table, the text of each row with the copies of it that were gained or lost.

        With `forget`, what was logged since the last mark is deleted.
        """
        if not forget and await self._db.fetchval(_LAYOUT) != self._layout:
            raise CannotRestore("the service has made, dropped or altered a table")
        by_table: dict[int, dict[str, int]] = collections.defaultdict(dict)
        spans = [*_spans(self._at, mark), (self._last.log_id, _END, 1)]
        query, last = (_NET_AND_FORGET, [self._last.log_id]) if forget else (_NET, [])
        for relation, content, copies in await self._db.fetch(query, *zip(*spans, strict=True), *last):
            by_table[relation][content] = copies
        return [(self.tables[relation], net) for relation, net in by_table.items()]

    async def _undo(self, table: StoredTable, net: dict[str, int]) -> None:
        gained = [content for content, copies in net.items() for _ in range(copies)]
        lost = [content for content, copies in net.items() for _ in range(-copies)]
        rows = f"unnest($1::text[]::{table.quoted}[])"
        if gained and table.key:
            match = " and ".join(f"whole.{column.quoted} = gone.{column.quoted}" for column in table.key)
            await self._db.execute(f"delete from only {table.quoted} whole using {rows} gone where {match}", gained)
        elif gained:
            one = f"select ctid from only {table.quoted} whole where (whole.*)::text = $1 limit 1"
            await self._db.executemany(f"delete from only {table.quoted} where ctid = ({one})", zip(gained))
        if lost:
            names = ", ".join(column.quoted for column in table.columns if not column.computed)
            source = f"select {names} from {rows}"
            await self._db.execute(f"insert into {table.quoted} ({names}) overriding system value {source}", lost)


def _spans(one: PostgresMark, other: PostgresMark) -> list[_Span]:
    """The runs of the log that only one of the two has, with 1 if that is the first and -1 if the second."""
    edges = itertools.pairwise(sorted({one.log_id, *one.gap, other.log_id, *other.gap}))
    return [(low, high, weight) for low, high in edges if (weight := one.has(high) - other.has(high))]


def _paired(table: StoredTable, rows: list[tuple[Row, int]]) -> list[Change]:
    if not table.key:
        sides = [(row, None) if copies < 0 else (None, row) for row, copies in rows for _ in range(abs(copies))]
        return [Change("postgres", table.name, (), *side) for side in sides]
    by_key: dict[str, list[Row | None]] = {}
    for row, copies in rows:
        by_key.setdefault(repr([row[column.name] for column in table.key]), [None, None])[copies > 0] = row
    return [
        Change("postgres", table.name, tuple((after or before or {})[c.name] for c in table.key), before, after)
        for before, after in by_key.values()
    ]


@contextlib.asynccontextmanager
async def open_postgres_snapshots(dsn: str) -> AsyncIterator[PostgresSnapshots]:
    options = for_asyncpg(dsn, application_name=APPLICATION_NAME)
    # As a replica it fires no foreign key, and none of the user's ordinary triggers.
    own = {
        "session_replication_role": "replica",
        "lock_timeout": "3s",
        "default_transaction_isolation": "read committed",
        # The log has no statistics, and the planner would read all of it to find its last few entries.
        "enable_seqscan": "off",
        "enable_bitmapscan": "off",
    }
    connection = await asyncpg.connect(**options)
    try:
        for name, value in (_SPELLING | own | {"statement_timeout": "0", "jit": "off"}).items():
            await connection.execute("select set_config($1, $2, false)", name, value)
        snapshots = PostgresSnapshots(connection)
        try:
            await snapshots.install()
        except asyncpg.LockNotAvailableError:
            raise CannotRestore("the service holds a lock in an open transaction") from None
        await snapshots.detect_deadlocks_sooner()
        yield snapshots
    finally:
        connection.terminate()
