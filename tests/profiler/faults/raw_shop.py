"""The shop on asyncpg. A comment marks the line that each fault's finding must name."""

import contextlib
import os
import threading

import asyncpg
import httpx
import redis.asyncio
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

FAULT, FIXED, DSN = os.environ["FAULT"], bool(os.environ["FIXED"]), os.environ["DATABASE_URL"]
upstream = httpx.AsyncClient(base_url=os.environ["UPSTREAM"])
cache = redis.asyncio.from_url(os.environ.get("REDIS_URL", "redis://"))
kept = []


async def repeat(pool, n):
    owners = [row["owner_id"] for row in await pool.fetch("select owner_id from item where id <= 30")]
    if FIXED:
        return await pool.fetch("select name from owner where id = any($1)", owners)
    return [await pool.fetchval("select name from owner where id = $1", owner) for owner in owners]  # repeat


async def scan(pool, n):
    await pool.fetch("select id from item where code = $1", f"code-{n}")  # scan


async def scanning_write(pool, n):
    await pool.execute("update item set sold = sold + 1 where code = $1", f"code-{n}")  # scanning-write


async def row_lock(pool, n):
    async with pool.acquire() as db, db.transaction():
        await db.execute("update owner set visits = visits + 1 where id = $1", n if FIXED else 1)  # row-lock
        await db.execute("select pg_sleep(0.05)")


async def leak(pool, n):
    db = await asyncpg.connect(DSN)
    await db.fetchval("select count(*) from owner")  # leak
    await db.close() if FIXED else kept.append(db)


async def second_connection(pool, n):
    async with pool.acquire() as db, db.transaction():
        await db.execute("select name from owner where id = $1 for share", n)  # second-connection
        await (db if FIXED else pool).fetchval("select count(*) from owner")


async def call_in_transaction(pool, n):
    async with pool.acquire() as db, db.transaction():
        await db.execute("select visits from owner where id = $1", n)  # call-in-transaction
        for _ in range(0 if FIXED else 3):
            await upstream.get(f"/prices/{n}")
    for _ in range(3 if FIXED else 0):
        await upstream.get(f"/prices/{n}")


async def redis_repeat(pool, n):
    async with cache.pipeline(transaction=False) as pipeline:
        for index in range(40):
            await (pipeline if FIXED else cache).get(f"price:{index}")  # redis-repeat
        await pipeline.execute()


async def upstream_repeat(pool, n):
    for index in range(1 if FIXED else 8):
        await upstream.get(f"/prices/{index}")  # upstream-repeat


async def slow_upstream(pool, n):
    for path in () if FIXED else ("/prices", "/prices", "/prices", "/prices"):
        await upstream.get(path)  # slow-upstream


async def descriptors(pool, n):
    kept.append(open(__file__))  # noqa: SIM115
    if FIXED:
        kept.pop().close()


async def threads(pool, n):
    threading.Thread(target=threading.Event().wait, args=[0 if FIXED else None], daemon=True).start()


async def memory(pool, n):
    kept.append(b"x" * 2**20)
    del kept[20 if FIXED else 1000 :]


async def work(request):
    await globals()[FAULT.replace("-", "_")](request.state.pool, int(request.query_params["n"]))
    return JSONResponse({})


async def cheap(request):
    return JSONResponse(await request.state.pool.fetchval("select id from item where id = $1", 1))


@contextlib.asynccontextmanager
async def lifespan(app):
    async with asyncpg.create_pool(DSN, min_size=5, max_size=5) as pool:
        if FAULT.startswith("scan") and not FIXED:
            await pool.execute("drop index item_code")
        yield {"pool": pool}


app = Starlette(routes=[Route("/work", work), Route("/cheap", cheap)], lifespan=lifespan)
