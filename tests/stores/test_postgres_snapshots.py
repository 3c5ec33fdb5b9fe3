import asyncio
import dataclasses
import random

import asyncpg
import pytest

from loadgen import Postgres
from loadgen.stores.postgres.triggers import MOVING
from loadgen.stores.snapshots import CannotRestore, Change
from loadgen.stores.wire import WireStep
from tests.stores.test_restore import on_store


def test_a_row_can_be_overwritten_with_or_without_a_key():
    async def work(database):
        db = database.writer
        await db.execute("""
            create table keyed (id int generated always as identity primary key, n numeric check (n < 9), t text);
            create table loose (n numeric check (n < 9), t text);
            insert into keyed (n, t) values (0, 'a'), (0, 'b'); insert into loose select n, t from keyed
        """)
        async with database.snapshots() as snapshots:
            mark = await snapshots.mark()
            await db.execute("update keyed set n = 1.5 where t = 'b'; update loose set n = 1.5 where t = 'b'")
            for change in (each for each in await snapshots.changes(mark) if each.after):
                await snapshots.overwrite(dataclasses.replace(change, after=change.after | {"n": 7}))
                assert dict(await db.fetch(f"select t, n from {change.table}")) == {"a": 0, "b": 7}
                with pytest.raises(CannotRestore, match="23514"):
                    await snapshots.overwrite(dataclasses.replace(change, after=change.after | {"n": 9}))
            await snapshots.restore(mark)
            assert await db.fetchval("select sum(keyed.n + loose.n) from keyed, loose") == 0

    on_store(work, postgres=Postgres())


def test_rows_keep_their_order_and_the_service_sees_nothing_of_the_log():
    async def work(database):
        db, chance = await asyncpg.connect(database.dsn), random.Random(5)
        await db.execute("""
            create function inside(text) returns text language sql immutable as 'select lower($1)';
            create function outside(text) returns text language sql immutable as 'select public.inside($1)';
            create function is_fine(text) returns bool language plpgsql as 'begin return inside($1) is not null; end';
            create table seats (id serial primary key, note text check (is_fine(note)));
            create index on seats (outside(note));
            create table marks (seat int references seats on delete cascade, kind regclass default 'seats');
            insert into seats select n, repeat('x', n * 37 % 300) from generate_series(1, 200) n order by md5(n::text);
            insert into marks values (3), (1), (3), (2); select setval('seats_id_seq', 5000)
        """)
        writes = [
            "update seats set note = note where id % 50 = {}",
            "update seats set note = 'taken' where id % 50 = {}",
            "delete from seats where id % 4 = {} % 4",
            "update marks set seat = seat where seat = {} % 4",
            "insert into seats (note) values ('{}')",
        ]

        async def contents():
            return [await db.fetch(f"select t::text from {name} t") for name in ("seats", "marks")]

        async def after_a_run():
            await db.execute("update seats set note = 'a' where id < 9; insert into seats (note) values ('new')")
            assert await db.fetchval("select lastval()") == 5001
            return await contents()

        async with database.snapshots() as snapshots:
            mark, before = await snapshots.mark(), await contents()
            runs = []
            for _ in range(12):
                for write in chance.choices(writes, k=2):
                    await db.execute(write.format(chance.randrange(50)))
                await snapshots.restore(mark)
                assert await contents() == before
                runs.append(await after_a_run())
                await snapshots.restore(mark)
            assert all(run == runs[1] for run in runs[1:])
        await db.close()

    on_store(work, postgres=Postgres())


def test_a_table_that_was_once_large_gets_its_order_back_without_filling_each_gap():
    async def work(database):
        db = database.writer
        await db.execute("create table events (id int primary key); insert into events values (1), (2), (3)")
        async with database.snapshots() as snapshots:
            mark = await snapshots.mark()
            # The last two rows end up behind all the room that the others leave.
            await db.execute(f"""
                set {MOVING} = 'on';
                insert into events select generate_series(4, 100000); delete from events where id in (2, 3);
                insert into events values (2), (3); delete from events where id > 3;
                reset {MOVING}
            """)
            await db.execute("vacuum events")
            await db.execute("update events set id = 4 where id = 3")
            before = await db.fetchval("select pg_current_wal_insert_lsn()")
            await snapshots.restore(mark)
            assert [id for (id,) in await db.fetch("select id from events")] == [1, 2, 3]
            assert await db.fetchval("select pg_current_wal_insert_lsn()") - before < 2**21

    on_store(work, postgres=Postgres())


def test_truncate_is_undone_whatever_its_snapshot_showed_and_a_deferrable_wait_is_seen():
    async def work(database):
        db, other = database.writer, await asyncpg.connect(database.dsn)
        await db.execute("create table hits (n int); insert into hits values (1), (2)")
        async with database.snapshots() as snapshots:
            mark = await snapshots.mark()
            for level in ("read committed", "repeatable read", "serializable"):
                for meanwhile in ("delete from hits where n = 1", "insert into hits values (3); truncate hits"):
                    await other.execute(f"begin isolation level {level}; select 1")
                    await db.execute(f"{meanwhile}; insert into hits values (4)")
                    await other.execute("insert into hits values (5); truncate hits; truncate hits")
                    await other.execute("insert into hits values (6); commit")
                    changes = {str((each.before, each.after)) for each in await snapshots.changes(mark)}
                    assert changes == {"({'n': 1}, None)", "({'n': 2}, None)", "(None, {'n': 6})"}
                    await snapshots.restore(mark)
                    assert await db.fetchval("select array_agg(n) from hits") == [1, 2]
            truncate, insert = (
                snapshots.catalogue.access(WireStep(text=text))
                for text in ("truncate hits", "insert into hits values (1)")
            )
            assert truncate.conflicts(insert) and not insert.conflicts(insert)

            step = WireStep(text="", backend=other.get_server_pid())
            async with db.acquire() as writer, writer.transaction(isolation="serializable"):
                await writer.execute("update hits set n = 0")
                assert not await snapshots.is_blocked(step)
                report = asyncio.create_task(
                    other.execute("begin isolation level serializable read only deferrable; select 1")
                )
                async with asyncio.timeout(5):
                    while not await snapshots.is_blocked(step):
                        await asyncio.sleep(0.01)
            await report
            for function, is_held in [("lock", True), ("unlock", False)]:
                await other.execute(f"commit; select pg_advisory_{function}(1)")
                assert await snapshots.holds_named_lock(step) == is_held
        await other.close()

    on_store(work, postgres=Postgres())


def test_every_schema_and_database_is_watched_and_the_rest_is_named():
    async def work(database):
        db = database.writer
        await db.execute("create database billing")
        billing = await asyncpg.connect(database.dsn, database="billing")
        await billing.execute("create table orders (id serial primary key)")
        await db.execute("""
            create schema old; create schema api; create table ledger (n int);
            create table orders (id serial primary key); create table old.orders (total int);
            create view api.orders as select sum(n) from ledger;
            create materialized view totals as select count(*) from ledger;
            create unique index on totals (count)
        """)
        async with database.snapshots() as snapshots:

            def reads(text, name):
                return {each.name for each in snapshots.catalogue.access(WireStep(text=text, database=name)).reads}

            assert reads("select * from orders", "postgres") == {"orders", "old.orders", "ledger"}
            assert reads("select * from orders", "billing") == {"billing.public.orders"}
            mark = await snapshots.mark()
            await snapshots.move_ids(0)
            await db.execute("insert into orders default values; insert into old.orders values (1)")
            await billing.execute("insert into orders default values")
            keys = {change.table: change.key for change in await snapshots.changes(mark)}
            assert keys == {"orders": (730_100_000 + 1,), "old.orders": (), "billing.public.orders": (730_200_000 + 1,)}
            await snapshots.restore(mark)
            assert await billing.fetch("select * from orders") == []
            await db.execute("select * from totals")
            assert await snapshots.unwatched() == {}
            await db.execute("insert into ledger values (1)")
            await db.execute("refresh materialized view concurrently totals")
            assert reads("select * from orders", "later") == {""}
            assert (await snapshots.unwatched()).keys() == {"totals", "later"}
        await billing.close()

    on_store(work, postgres=Postgres())


def test_with_colliding_two_statements_that_are_sent_together_overlap():
    claim = "insert into {0} select $1::int where not exists (select from {0} where n = $1) on conflict do nothing"

    async def work(database):
        db = database.writer
        await db.execute("create table loose (n int); create table strict (n int unique)")
        async with database.snapshots() as snapshots:
            for table, copies in (("loose", 2), ("strict", 1)):
                await asyncio.gather(*(db.execute("select pg_sleep(0.01) from (select) t") for _ in range(2)))
                async with snapshots.colliding():
                    for n in range(5):
                        await asyncio.gather(*(db.execute(claim.format(table), n) for _ in range(2)))
                assert (
                    await db.fetchval(f"select max(count) from (select count(*) from {table} group by n) t") == copies
                )

    on_store(work, postgres=Postgres())


def test_roles_and_a_sequence_that_is_set_are_unwatched():
    async def work(database):
        db = database.writer
        await db.execute("""
            create table orders (id serial); create role clerk;
            create function skip() returns bigint language sql as $$ select setval('orders_id_seq', 9) $$
        """)
        async with database.snapshots() as snapshots:
            texts = "select nextval('orders_id_seq')", "select setval('orders_id_seq', 9)", "select skip()"
            assert [bool(snapshots.catalogue.unwatched(WireStep(text=each))) for each in texts] == [False, True, True]
            await db.execute("create table notes (id serial); insert into orders default values")
            await snapshots.changes(await snapshots.mark())
            assert await snapshots.unwatched() == {}
            await db.execute("grant select on orders to clerk")
            assert list(await snapshots.unwatched()) == ["roles and privileges"]

    on_store(work, postgres=Postgres())


def test_what_a_trigger_notifies_is_a_change_until_the_next_restore():
    async def work(database):
        db = database.writer
        await db.execute("""
            create table orders (state text); insert into orders values ('new');
            create function tell() returns trigger language plpgsql as $$
                begin perform pg_notify(tg_argv[0], new.state); return null; end $$;
            create trigger told after update on orders for each row execute function tell('Order-news')
        """)
        async with database.snapshots() as snapshots:
            mark = await snapshots.mark()
            await db.execute("begin; update orders set state = 'lost'; rollback")
            assert await snapshots.changes(mark) == []
            for _ in range(2):
                await db.execute("update orders set state = 'new'")
            assert await snapshots.changes(mark) == [Change.message("postgres", "Order-news", "new")] * 2
            await snapshots.restore(mark)
            assert await snapshots.changes(mark) == []
            assert await snapshots.unwatched() == {}

    on_store(work, postgres=Postgres())


def test_a_trigger_that_works_out_its_channel_is_unwatched_once_its_table_has_changed():
    async def work(database):
        await database.writer.execute("""
            create table orders (id int); create table visits (id int);
            create function tell() returns trigger language plpgsql as $$
                begin perform pg_notify('order_' || new.id, 'new'); return null; end $$;
            create trigger told after insert on orders for each row execute function tell()
        """)
        async with database.snapshots() as snapshots:
            mark = await snapshots.mark()
            for table, unwatched in (("visits", []), ("orders", ["tell()"])):
                await database.writer.execute(f"insert into {table} values (1)")
                await snapshots.changes(mark)
                assert list(await snapshots.unwatched()) == unwatched

    on_store(work, postgres=Postgres())


def test_what_the_service_makes_stays_until_it_is_stopped_and_comes_back_with_its_mark():
    migration = """
        alter table posts add column mood text not null default 'a, "b"', add column rank int;
        update posts set rank = id; alter table posts alter rank set not null, alter mood drop default;
        create unique index ranks on posts (rank); create schema more;
        create table more.notes (id serial primary key, post int references posts);
        insert into more.notes (post) values (1); create table copied as select id from posts
    """
    layout = """
        select table_schema, table_name, column_name, column_default, is_nullable from information_schema.columns
        where table_schema in ('public', 'more') union all
        select schemaname, tablename, indexname, indexdef, '' from pg_indexes where schemaname in ('public', 'more')
        order by 1, 2, 3
    """

    async def work(database):
        db = database.writer

        async def state():
            tables = await db.fetch(
                "select schemaname, tablename from pg_tables where schemaname in ('public', 'more')"
            )
            rows = {name: await db.fetch(f"select t::text from {home}.{name} t order by 1") for home, name in tables}
            return rows, await db.fetch(layout)

        await db.execute("create table posts (id int primary key, n int); insert into posts values (1, 0), (2, 0)")
        async with database.snapshots() as snapshots:
            first, before = await snapshots.mark(), await state()
            await db.execute("update posts set n = 1 where id = 1; create temporary table scratch (n int)")
            await snapshots.mark()
            assert snapshots.layouts == 0
            await db.execute(migration)
            last, after = await snapshots.mark(), await state()
            assert snapshots.layouts == 1 and snapshots.catalogue.access(WireStep(text="delete from notes")).writes
            for other in ("alter table posts add column other int default 5; update posts set other = 6", migration):
                await snapshots.restore_layout(first)
                assert await state() == before
                await db.execute(other)
                await snapshots.restore(last)
                assert await state() == after
            await snapshots.restore(first)
            assert await db.fetchval("select array_agg(t::text) from posts t where id = 1") == ['(1,0,"a, ""b""",)']
            assert await db.fetchval("insert into more.notes (post) values (2) returning id") == 1
            assert [change.table for change in await snapshots.changes(first)] == ["more.notes"]

    on_store(work, postgres=Postgres())


def test_large_objects_are_compared_and_put_back():
    async def work(database):
        db, objects = database.writer, "select oid, lo_get(oid) from pg_largeobject_metadata"
        await db.execute("select lo_from_bytea(7, 'a'), lo_from_bytea(8, 'b'), lo_from_bytea(9, 'c')")
        async with database.snapshots() as snapshots:
            mark = await snapshots.mark()
            for _ in range(2):
                await db.execute("select lo_put(7, 1, 'x'), lo_unlink(8), lo_get(9), lo_from_bytea(10, 'd')")
                changes = {each.key[0]: each.after and each.after["content"] for each in await snapshots.changes(mark)}
                assert changes == {"7": "\\x6178", "8": None, "10": "\\x64"}
                await snapshots.restore(mark)
                assert dict(await db.fetch(objects)) == {7: b"a", 8: b"b", 9: b"c"}
            assert snapshots.catalogue.access(WireStep(text="select lo_put($1, 0, $2)")).writes
            assert await snapshots.unwatched() == {}

    on_store(work, postgres=Postgres())
