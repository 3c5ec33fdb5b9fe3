"""Sends steps in every style at once. Each step says in its text which line sends it, and in which style."""

import sys

if sys.argv[1] == "gevent":
    from gevent import monkey

    monkey.patch_all()

import asyncio
import os
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import psycopg
import psycopg2
import psycopg2.extras
import redis

POSTGRES, REDIS, UPSTREAM = sys.argv[2:]


def mark(style, depth=1):
    return f"{style}_at_{sys._getframe(depth).f_lineno}"


def sql(style):
    return f"select 1 as {mark(style, 2)}"


def with_psycopg():
    with psycopg.connect(POSTGRES) as db:
        db.execute(sql("psycopg"))
        with db.pipeline():
            db.execute(sql("pipeline"))
            db.execute(sql("pipeline"))


def with_psycopg2():
    with psycopg2.connect(POSTGRES) as db:
        db.cursor().execute(sql("psycopg2"))
        rows = db.cursor(cursor_factory=psycopg2.extras.RealDictCursor)
        rows.execute(sql("psycopg2_dict"))
        assert list(rows.fetchone().values()) == [1]
        named = db.cursor("named")
        named.execute(sql("psycopg2_named"))
        assert list(named) == [(1,)]


def with_sockets():
    redis.Redis.from_url(REDIS).get(mark("redis"))
    urllib.request.urlopen(f"{UPSTREAM}/{mark('urllib')}").close()


def with_a_declared_view():
    from django.conf import settings
    from django.test import RequestFactory
    from django.views import View

    class Declared(View):
        get = staticmethod(lambda _: redis.Redis.from_url(REDIS).get("declared"))

    settings.configure()
    Declared().dispatch(RequestFactory().get("/"))


async def with_asyncpg():
    import asyncpg

    async with asyncpg.create_pool(POSTGRES, min_size=1, max_size=2) as pool:
        await pool.fetch(sql("asyncpg"))
        await asyncio.gather(pool.execute(sql("gather")), pool.fetchval(sql("gather")))
        async with pool.acquire() as db:
            await (await db.prepare(sql("prepared"))).fetch()


async def with_async_clients():
    import aiohttp
    import httpx
    import redis.asyncio

    # The other tasks block the loop with their imports, which on a first run can outlast the default 5 s.
    async with redis.asyncio.from_url(REDIS, socket_timeout=60, socket_connect_timeout=60) as cache:
        await cache.get(mark("redis_asyncio"))
    async with httpx.AsyncClient(verify=False, trust_env=False, timeout=60) as client:
        await client.get(f"{UPSTREAM}/{mark('httpx')}")
    async with aiohttp.ClientSession() as session:
        await session.post(f"{UPSTREAM}/{mark('aiohttp')}", data=b"body")
    async with await psycopg.AsyncConnection.connect(POSTGRES) as db:
        await db.execute(sql("psycopg_async"))


async def with_hops():
    from asgiref.sync import sync_to_async
    from sqlalchemy import text
    from sqlalchemy.ext.asyncio import create_async_engine
    from starlette.concurrency import run_in_threadpool

    engine = create_async_engine(POSTGRES.replace("postgresql://", "postgresql+asyncpg://"))
    async with engine.connect() as db:
        await db.execute(text(sql("sqlalchemy")))
    await engine.dispose()
    get = redis.Redis.from_url(REDIS).get
    await sync_to_async(get)(mark("sync_to_async"))
    await run_in_threadpool(get, mark("threadpool"))
    await asyncio.to_thread(get, mark("to_thread"))


async def tasks():
    await asyncio.gather(with_asyncpg(), with_async_clients(), with_hops())


def threads():
    with ThreadPoolExecutor() as pool:
        for job in [pool.submit(each) for each in (with_psycopg, with_psycopg2, with_sockets) * 2]:
            job.result()


if sys.argv[1] == "gevent":
    import gevent

    threads()
    gevent.spawn(redis.Redis.from_url(REDIS).get, mark("spawn")).get()
else:
    import uvloop

    with_sockets()
    if child := os.fork():
        with_a_declared_view()
        threads()
        asyncio.run(tasks())
        assert os.waitpid(child, 0)[1] == 0
    else:
        uvloop.run(tasks())
