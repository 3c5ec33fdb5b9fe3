"""One planted cause a route. Tests find a line by its `# mark` comment."""

import asyncio
import hashlib
import logging
import os
import threading
import time
from contextlib import asynccontextmanager

import asyncpg
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route

async_lock, other_async_lock = asyncio.Lock(), asyncio.Lock()  # async-lock-created
thread_lock = threading.Lock()  # thread-lock-created
both_hold_a_row = asyncio.Barrier(2)
hits, callers, files = 0, [], []
NAP = "select pg_sleep(0.02), 'hunter2'"


async def asyncio_lock(request):
    async with async_lock:  # asyncio_lock
        await asyncio.sleep(0.01)  # asyncio-holder
    return PlainTextResponse("ok")


def threading_lock(request):
    with thread_lock:  # threading_lock
        time.sleep(0.01)  # threading-holder
    return PlainTextResponse("ok")


async def table_lock(request):
    async with request.state.pool.acquire() as db, db.transaction():
        await db.execute("LOCK TABLE items IN EXCLUSIVE MODE")  # table_lock
        await db.execute(NAP)
    return PlainTextResponse("ok")


async def exhausted_pool(request):
    async with request.state.pool.acquire() as db:  # exhausted_pool
        await db.execute("select pg_sleep(0.05)")
    return PlainTextResponse("ok")


async def blocking_call(request):
    time.sleep(0.01)  # blocking_call
    return PlainTextResponse("ok")


def crunch(size=400_000):
    return sum(number * number for number in range(size))  # cpu_heavy


async def cpu_heavy(request):
    return PlainTextResponse(str(crunch()))  # cpu-caller


def cpu_in_threads(request):
    return PlainTextResponse(str(crunch(150_000)))


async def cpu_in_c(request):
    return PlainTextResponse(hashlib.pbkdf2_hmac("sha256", b"a", b"b", 60_000).hex())  # cpu_in_c


def thread_pool(request):
    time.sleep(0.3)  # thread_pool
    return PlainTextResponse("ok")


class SlowHandler(logging.Handler):
    def emit(self, record):
        time.sleep(0.01)  # logging-holder


audit = logging.Logger("audit")
audit.addHandler(SlowHandler())


def logging_lock(request):
    audit.warning("seen")  # logging_lock
    return PlainTextResponse("ok")


async def slow_await(request):
    await asyncio.sleep(0.05)  # slow_await
    return PlainTextResponse("ok")


async def uncontended(request):
    global hits
    for _ in range(20):
        async with async_lock:
            hits += 1
    await asyncio.sleep(0.01)
    return PlainTextResponse("ok")


def uncontended_threads(request):
    global hits
    for _ in range(200):
        with thread_lock:
            hits += 1
    time.sleep(0.01)
    return PlainTextResponse("ok")


async def until_taken(lock, request):
    await asyncio.sleep(0.05)
    while "meet" in request.query_params and not lock.locked():
        await asyncio.sleep(0.01)


async def forward(request):
    async with async_lock:
        await until_taken(other_async_lock, request)
        async with other_async_lock:  # forward
            return PlainTextResponse("ok")


async def backward(request):
    async with other_async_lock:
        await until_taken(async_lock, request)
        async with async_lock:  # backward
            return PlainTextResponse("ok")


async def crossed_rows(request):
    first = int(request.query_params["first"])
    async with request.state.pool.acquire() as db, db.transaction():
        await db.execute("update items set n = n + 1 where id = $1", first)
        await both_hold_a_row.wait()
        await db.execute("update items set n = n - 1 where id = $1", 1 - first)
    return PlainTextResponse("ok")


async def hot_row(request):
    """Alone it answers. With another request behind it, it never does."""
    callers.append(request)
    async with request.state.pool.acquire() as db, db.transaction():
        await db.execute("update items set n = 0 where id = 0")  # hot_row
        await db.execute("select pg_sleep(0.05)")
        if len(callers) > 1:
            await asyncio.Event().wait()
    callers.pop()
    return PlainTextResponse("ok")


async def open_file(request):
    files.append(open(__file__))  # noqa: SIM115
    return PlainTextResponse("ok")


@asynccontextmanager
async def lifespan(app):
    if "DATABASE_URL" not in os.environ:
        yield {}
        return
    async with asyncpg.create_pool(os.environ["DATABASE_URL"], min_size=6, max_size=6) as pool:  # pool-created
        await pool.execute("create table if not exists items as select generate_series(0, 1) as id, 0 as n")
        yield {"pool": pool}


HANDLERS = [asyncio_lock, threading_lock, table_lock, exhausted_pool, blocking_call, cpu_heavy, cpu_in_threads]
HANDLERS += [cpu_in_c, thread_pool, uncontended, uncontended_threads, forward, backward, crossed_rows]
HANDLERS += [logging_lock, slow_await, hot_row, open_file]
app = Starlette(routes=[Route(f"/{handler.__name__}", handler) for handler in HANDLERS], lifespan=lifespan)
