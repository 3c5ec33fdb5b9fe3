"""What every running store can say about its use."""

import asyncio

import asyncpg
from redis.asyncio import Redis

from loadgen import Scenario, Service, Upstream
from loadgen.machine.workspace import Workspace
from loadgen.stage.plan import make_plan
from loadgen.stage.stage import open_stage
from loadgen.stores.base import Address
from loadgen.stores.postgres.store import open_postgres
from loadgen.stores.redis.store import open_redis
from tests.servers import HERE, WILD

RELAY = Address("127.0.0.1", 1)


def run(main):
    with Workspace() as workspace:
        asyncio.run(main(workspace))


async def moves(store, action):
    before = await store.write_mark()
    await action
    return await store.write_mark() != before


def test_postgres_knows_who_connected_and_whether_anything_was_written(tmp_path):
    async def main(workspace):
        async with open_postgres(None, None, workspace, tmp_path / "log") as database:
            migration = await asyncpg.connect(database.dsn)
            await migration.execute("create table t as select generate_series(1, 5000) as n")
            await migration.close()
            await database.watch()
            await asyncio.gather(*(database.reader.execute("select pg_sleep(0.01)") for _ in range(3)))
            assert await database.touched() is False
            service = await asyncpg.connect(database.dsn, server_settings={"application_name": "loadgen-shop"})
            assert await database.touched() is True
            for sql, writes in [
                ("select count(*) from t", False),
                ("update t set n = 0 where n = 1", True),
                ("update t set n = 0 where false", False),
                ("begin; delete from t; rollback", False),
                ("analyze t", False),
                ("begin; delete from t", False),
                ("commit", True),
            ]:
                assert await moves(database, service.execute(sql)) is writes, sql
            await service.close()
            assert database.placeholders(RELAY)["postgres"] == database.dsn.replace(str(database.address), str(RELAY))
            async with open_postgres(database.dsn, None, workspace, tmp_path / "own") as own:
                await own.watch()
                assert (await own.touched(), await own.write_mark()) == (None, None)

    run(main)


def test_redis_knows_who_connected_and_whether_anything_was_written(tmp_path):
    async def main(workspace):
        async with open_redis(None, workspace, tmp_path / "log") as cache:
            async with Redis.from_url(cache.url) as setup:
                await setup.set("a", 1)
            await cache.watch()
            await asyncio.gather(*(cache.client.get("a") for _ in range(3)))
            assert await cache.touched() is False
            async with Redis.from_url(cache.url) as service:
                assert not await moves(cache, service.get("a"))
                assert await cache.touched() is True
                assert await moves(cache, service.set("b", 1, px=20))
                assert not await moves(cache, asyncio.sleep(0.15))
            assert cache.placeholders(RELAY)["redis"] == cache.url.replace(str(cache.address), str(RELAY))
            async with open_redis(cache.url, workspace, tmp_path / "own") as own:
                assert (await own.touched(), await own.write_mark()) == (None, None)

    run(main)


def test_only_the_service_is_rerouted(tmp_path):
    service = Service(WILD, cwd=HERE, env={"SLOW": "{upstream}"})
    scenario, given = Scenario("s", service=service, upstream=Upstream()), {}

    async def reroute(name, store):
        return RELAY

    def environment(env, scratch):
        given.update(env)
        return env

    async def main(workspace):
        plan = make_plan(scenario, "default", scenario.variant("default"), ())
        async with open_stage(scenario, plan, workspace, tmp_path, "127.0.0.1", environment, reroute) as stage:
            assert given["SLOW"] == f"http://{RELAY}" != stage.stores["upstream"].url

    run(main)
