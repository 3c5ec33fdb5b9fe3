"""A threaded service with one race, and two correct handlers that invite a false alarm."""

import asyncio
import os
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer

import asyncpg
import redis

FIXED = os.environ.get("VARIANT") == "fixed"
cache = redis.Redis.from_url(os.environ["REDIS_URL"])
loop = asyncio.new_event_loop()
pool = loop.run_until_complete(asyncpg.create_pool(os.environ["DATABASE_URL"], min_size=3, max_size=3, loop=loop))


async def withdraw(db, user):
    async with db.transaction():
        balance = await db.fetchval("select balance from wallets where id = $1" + " for update" * FIXED, user)
        await db.execute("update wallets set balance = $2 where id = $1", user, balance - 10)


async def order(db, user):
    insert = "insert into orders (owner, token, at) values ($1, $2, $3) returning id"
    number = await db.fetchval(insert, user, secrets.token_hex(16), int(time.time()))
    await db.fetchval("select count(*) from orders")
    await db.execute("insert into mail (body) values ($1)", f"order {number} of user {user}")


async def in_postgres(handler, user):
    async with pool.acquire() as db:
        await handler(db, user)


def visit():
    with cache.lock("lock", timeout=2, sleep=0.002):
        cache.set("visits", int(cache.get("visits") or 0) + 1)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        _, name, user = self.path.split("/")
        if name == "visit":
            visit()
        else:
            asyncio.run_coroutine_threadsafe(in_postgres(globals()[name], int(user)), loop).result()
        self.send_response(204)
        self.end_headers()


threading.Thread(target=loop.run_forever, daemon=True).start()
server = HTTPServer if os.environ.get("VARIANT") == "single" else ThreadingHTTPServer
server(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
