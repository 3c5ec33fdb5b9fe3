"""ASGI services with planted races and limits."""

import asyncio
import collections
import os
import time

from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

# These take longer to import than most tests take to run.
if "DATABASE_URL" in os.environ:
    import asyncpg
if "REDIS_URL" in os.environ:
    import redis.asyncio

MODE = os.environ.get("MODE")
claimed = set()
stored = []
state = collections.Counter()
lock = asyncio.Lock()
slots = asyncio.Semaphore(8)
pools = []


async def claim(request):
    """Check, then act, with one turn of the event loop between."""
    key = request.path_params["key"]
    if key in claimed:
        return JSONResponse({}, 409)
    if MODE != "correct":
        await asyncio.sleep(0)
    claimed.add(key)
    return JSONResponse({})


async def database():
    if not pools:
        pools.append(await asyncpg.create_pool(os.environ["DATABASE_URL"], min_size=2, max_size=4))
    return pools[0]


async def add(request):
    """Right within one process, and wrong across two."""
    async with lock:
        pool = await database()
        value = await pool.fetchval("select n from counter, pg_sleep(0.005)")
        await pool.execute("update counter set n = $1", value + 1)
    return JSONResponse({"pid": os.getpid()})


async def store(request):
    key = request.path_params["key"]
    async with lock:
        pool = await database()
    if MODE == "write-behind":
        stored.append(key)
        if len(stored) == 1:
            state["task"] = asyncio.create_task(flush(pool))
    elif MODE == "one-connection":
        if len(pools) == 1:
            pools.append(await pool.acquire())
        async with lock:
            await pools[1].execute("insert into rows select $1::text from pg_sleep(0.002)", key)
    else:
        await pool.execute("insert into rows select $1::text from pg_sleep(0.01)", key)
    if MODE == "write-behind":
        await asyncio.sleep(int(key.rpartition("-")[2]) % 50 / 100)
    return JSONResponse({})


async def flush(pool):
    await asyncio.sleep(1)
    await pool.executemany("insert into rows values ($1)", [(key,) for key in stored])
    stored.clear()


async def enqueue(request):
    async with redis.asyncio.Redis.from_url(os.environ["REDIS_URL"]) as client:
        await client.rpush("jobs", request.path_params["key"])
    return JSONResponse({})


async def slot(request):
    """8 slots of 20 ms."""
    async with slots:
        state["count"] += 1
        await asyncio.sleep(0.02)
    state["served"] += 1
    if MODE == "stall" and state["served"] == 50:
        time.sleep(1)
    return JSONResponse({})


async def buffer(request):
    """Takes 40 writes between two flushes, which are GETs, and drops the rest."""
    state["buffered"] = 0 if request.method == "GET" else state["buffered"] + 1
    state["count"] += 0 < state["buffered"] <= 40
    return JSONResponse({})


async def crowd(request):
    """Loses a write only with more than 12 requests in flight."""
    state["busy"] += 1
    state["count"] += state["busy"] <= 12
    await asyncio.sleep(0.2)
    state["busy"] -= 1
    return JSONResponse({})


async def count(request):
    return JSONResponse(state["count"])


routes = [Route(f"/{handler.__name__}/{{key}}", handler, methods=["POST"]) for handler in (claim, store, enqueue)]
for each in (add, slot, buffer, crowd, count):
    routes.append(Route(f"/{each.__name__}", each, methods=["GET", "POST"]))
app = Starlette(routes=routes)
