"""Takes an order and queues its shipping with the library that QUEUE names. The "early" variant commits too late."""

import asyncio
import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jobs
import psycopg


async def queue_with_arq(order: int) -> None:
    from arq import create_pool

    pool = await create_pool(jobs.Arq.redis_settings)
    await pool.enqueue_job("ship_async", order)
    await pool.aclose()


def queue(order: int) -> None:
    if jobs.QUEUE == "celery":
        jobs.celery.send_task("ship", [order])
    elif jobs.QUEUE == "rq":
        jobs.rq.enqueue(jobs.ship, order)
    else:
        asyncio.run(queue_with_arq(order))


class Orders(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        is_early = os.environ["VARIANT"] == "early"
        with psycopg.connect(os.environ["DATABASE_URL"]) as database:
            [(order,)] = database.execute("INSERT INTO orders DEFAULT VALUES RETURNING id")
            if is_early:
                queue(order)
        if not is_early:
            queue(order)
        self.send_response(201)
        self.send_header("Content-Length", "0")
        self.end_headers()


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Orders).serve_forever()
