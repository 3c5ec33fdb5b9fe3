"""One job, set up for the library that QUEUE names."""

import os

import psycopg

QUEUE, REDIS_URL = os.environ["QUEUE"], os.environ["REDIS_URL"]


def ship(order: int) -> int:
    with psycopg.connect(os.environ["DATABASE_URL"]) as database:
        [(found,)] = database.execute("SELECT id FROM orders WHERE id = %s", [order])
        database.execute("UPDATE orders SET shipped = true WHERE id = %s", [found])
    return int(found)


async def ship_async(context: object, order: int) -> int:
    return ship(order)


if QUEUE == "celery":
    from celery import Celery

    celery = Celery("jobs", broker=REDIS_URL, backend=REDIS_URL)
    celery.task(name="ship")(ship)
elif QUEUE == "rq":
    from redis import Redis
    from rq import Queue

    rq = Queue(connection=Redis.from_url(REDIS_URL))
else:
    from arq.connections import RedisSettings

    class Arq:
        functions = (ship_async,)
        redis_settings = RedisSettings.from_dsn(REDIS_URL)
