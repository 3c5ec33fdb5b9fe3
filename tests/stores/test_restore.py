import asyncio
import random

import pytest

from loadgen import Postgres, Redis, Scenario, Service
from loadgen.machine.workspace import Workspace
from loadgen.stores.base import StoreSite
from loadgen.stores.kinds import stores_of
from loadgen.stores.snapshots import CannotRestore

SCHEMA = """
    create table "Odd owner" (id serial primary key, whole text unique, seen timestamptz default now(), f float8);
    create table item (id int generated always as identity primary key, n int,
        twice int generated always as (2 * n) stored,
        owner int references "Odd owner" on delete cascade, tags text[], data jsonb, raw bytea);
    create table audit (whole text);
    create function audit() returns trigger language plpgsql
        as $$ begin insert into audit values (tg_op); return null; end $$;
    create trigger audit after insert or update or delete on item for each row execute function audit();
    create table event (n int primary key) partition by range (n);
    create table event_low partition of event for values from (0) to (50);
    create table event_high partition of event default;
    insert into "Odd owner" (whole) select n from generate_series(1, 5) n;
    insert into item (n, owner) select n, 1 + n % 5 from generate_series(1, 20) n;
    insert into event values (1), (2), (60)
"""
WRITES = [
    """insert into "Odd owner" (whole, f) values (random(), random())""",
    """insert into item (n, tags, data, raw) values ({n}, array['a"b', null], '{{"a": 1.10}}', '\\x00ff')""",
    "update item set n = n + 1 where id % 7 = {n} % 7",
    'delete from "Odd owner" where id = {n} % 8',
    "update event set n = n + 100 + {n} where n < 50",
    "truncate audit",
    "truncate event",
    "set timezone = 'Asia/Tokyo'; set extra_float_digits = 0; update \"Odd owner\" set f = f / 3",
    "begin; delete from item; rollback",
]


def on_store(work, **store):
    async def run():
        (declared,) = stores_of(Scenario("s", service=Service("x"), **store))
        async with declared.open(StoreSite(workspace, workspace.scratch() / "store.log")) as running:
            await work(running)

    with Workspace() as workspace:
        asyncio.run(run())


def test_postgres_comes_back_from_any_writes_and_says_what_changed():
    async def contents(db):
        tables = ('"Odd owner"', "item", "audit", "event")
        rows = [sorted(row[0] for row in await db.fetch(f"select (t.*)::text from {name} t")) for name in tables]
        return rows, [tuple(row) for row in await db.fetch("select * from pg_sequences where schemaname = 'public'")]

    async def work(database):
        db, chance = database.writer, random.Random(13)
        await db.execute(SCHEMA)
        async with database.snapshots() as snapshots:
            first = await snapshots.mark()
            marks = []
            for _ in range(8):
                for _ in range(2):
                    marks.append((await snapshots.mark(), await contents(db)))
                    for write in chance.choices(WRITES, k=4):
                        await db.execute(write.format(n=chance.randrange(50)))
                for mark, expected in chance.sample(marks, 2):
                    await snapshots.restore(mark)
                    assert await contents(db) == expected
            await snapshots.restore(first)
            await db.execute("update item set n = 7 where id = 1; update event set n = n where n = 1")
            changes = {change.table: change for change in await snapshots.changes(first)}
            item = changes.pop("item")
            assert (item.key, item.before["twice"], item.after["twice"]) == ((1,), 2, 14)
            assert [(name, change.after) for name, change in changes.items()] == [("audit", {"whole": "UPDATE"})]
            columns = snapshots.catalogue.tables["item"].columns
            assert (columns[0].default, columns[3].references) == ("identity", ("Odd owner", "id"))
            await db.execute("create table kept as select 1 n; alter table kept add at float default random()")
            rewritten = await snapshots.mark()
            await db.execute("alter table kept add more float default random()")
            await snapshots.restore(rewritten)
            await db.execute("alter table kept alter n type int using n + 1")
            with pytest.raises(CannotRestore, match=r"dropped or altered public\.kept"):
                await snapshots.restore(rewritten)
            await db.execute("drop table audit")
            with pytest.raises(CannotRestore, match=r"dropped or altered public\.audit"):
                await snapshots.restore(first)

    on_store(work, postgres=Postgres())


def test_redis_comes_back_with_its_times_to_live():
    async def work(cache):
        redis = cache.client
        await redis.pipeline().set("n", 1).set("brief", 1, px=60_000).hset("h", "a", 1).xadd("s", {"a": 1}).execute()
        await redis.xgroup_create("s", "g", 0)
        async with cache.snapshots() as snapshots:
            mark = await snapshots.mark()
            await redis.pipeline().incr("n").pexpire("brief", 1).hset("h", "a", 1).sadd(b"\xff", 2, 1).execute()
            await redis.xreadgroup("g", "c", {"s": ">"})
            await asyncio.sleep(0.01)
            await redis.exists("brief")
            changes = await snapshots.changes(mark)
            assert {c.key[0]: c.after and c.after.get("unread", c.after["value"]) for c in changes} == {
                "s": {"g": 0},
                "n": "2",
                "brief": None,
                "\\xff": {"1", "2"},
            }
            for _ in range(2):
                await snapshots.restore(mark)
                assert await snapshots.changes(mark) == []
                assert sorted(await redis.keys()) == [b"brief", b"h", b"n", b"s"]
                assert (await redis.get("n"), await redis.pttl("n"), await redis.pttl("brief") > 1000) == (
                    b"1",
                    -1,
                    True,
                )
                assert len(await redis.xreadgroup("g", "c", {"s": ">"})) == 1
                await redis.flushall()

    on_store(work, redis=Redis())


@pytest.mark.parametrize("store", ["postgres", "redis"])
def test_a_write_can_be_left_out_of_a_later_state_unless_it_was_built_on(store):
    async def work(running):
        if store == "postgres":
            await running.writer.execute("create table t (key text primary key, n int)")

        async def put(key, n):
            if store == "redis":
                return await running.client.set(key, n)
            await running.writer.execute("insert into t values ($1, $2) on conflict (key) do update set n = $2", key, n)

        async def contents():
            if store == "redis":
                return {key.decode(): int(await running.client.get(key)) for key in await running.client.keys()}
            return dict(await running.writer.fetch("select * from t"))

        async with running.snapshots() as snapshots:
            marks = [await snapshots.mark()]
            for key, n in [("a", 1), ("a", 2), ("b", 1), ("a", 3)]:
                await put(key, n)
                marks.append(await snapshots.mark())
            await snapshots.restore(gapped := snapshots.without(marks[3], marks[1], marks[2]))
            assert await contents() == {"a": 1, "b": 1}
            await put("c", 1)
            assert [change.key for change in await snapshots.changes(gapped)] == [("c",)]
            branch = await snapshots.mark()
            with pytest.raises(CannotRestore, match="changed again"):
                await snapshots.restore(snapshots.without(marks[4], marks[1], marks[2]))
            for mark, expected in [(marks[4], {"a": 3, "b": 1}), (marks[0], {}), (branch, {"a": 1, "b": 1, "c": 1})]:
                await snapshots.restore(mark)
                assert await contents() == expected
            assert await snapshots.kept_bytes() > 0

    on_store(work, **{store: Redis() if store == "redis" else Postgres()})
