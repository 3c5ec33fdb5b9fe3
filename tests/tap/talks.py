"""What each Python client says to its store. Each returns all that it was told."""

import asyncio
import io
import threading

import asyncpg
import psycopg
import psycopg2
import pytest
import redis

CREATE = "create temp table t (n int primary key, s text)"
SLEEP = "select pg_sleep(60)"


def with_asyncpg(at):
    async def talk():
        db, heard, copied = await asyncpg.connect(at["postgres"]), asyncio.Queue(), io.BytesIO()
        await db.execute(CREATE)
        await db.executemany("insert into t values ($1, $2)", [(1, "é"), (2, None)])
        with pytest.raises(asyncpg.UniqueViolationError) as refused:
            await db.execute("insert into t values ($1, $2)", 1, "again")
        await db.copy_records_to_table("t", records=[(3, None), (4, None), (5, None)])
        await db.copy_from_table("t", output=copied)
        await db.add_listener("news", lambda *notice: heard.put_nowait(notice[-1]))
        await db.execute("notify news, 'hello'")
        with pytest.raises(TimeoutError):
            await db.execute(SLEEP, timeout=0.2)
        async with db.transaction():
            rows = [tuple(row) async for row in db.cursor("select * from t where n > $1", 0, prefetch=3)]
        await db.close()
        return str(refused.value), copied.getvalue(), await heard.get(), rows

    return asyncio.run(talk())


def _cancelled(db, send_cancel, error):
    """A cancel that comes before its statement is lost, so it is sent until one lands."""
    done = threading.Event()

    def cancel():
        while not done.wait(0.1):
            send_cancel()

    (thread := threading.Thread(target=cancel)).start()
    with pytest.raises(error) as cancelled:
        db.cursor().execute(SLEEP)
    done.set()
    thread.join()
    return str(cancelled.value)


def with_psycopg(at):
    heard = []
    with psycopg.connect(at["postgres"], autocommit=True) as db:
        db.add_notify_handler(lambda notice: heard.append(notice.payload))
        db.execute(CREATE)
        with db.pipeline():
            for row in [(1, "é"), (2, None)]:
                db.execute("insert into t values (%s, %s)", row, prepare=True)
        with pytest.raises(psycopg.IntegrityError) as refused:
            db.execute("insert into t values (%s, %s)", (1, "again"))
        with db.cursor().copy("copy t (n) from stdin") as copy:
            copy.write("3\n4\n5\n")
        with db.cursor().copy("copy t to stdout") as copy:
            copied = b"".join(copy)
        db.execute("listen news")
        db.execute("notify news, 'hello'")
        rows = db.execute("select * from t where n > %s", [0], binary=True).fetchall()
        return str(refused.value), copied, heard, rows, _cancelled(db, db.cancel_safe, psycopg.errors.QueryCanceled)


def with_psycopg2(at):
    db, copied = psycopg2.connect(at["postgres"]), io.StringIO()
    db.autocommit, cursor = True, db.cursor()
    cursor.execute(CREATE)
    cursor.executemany("insert into t values (%s, %s)", [(1, "é"), (2, None)])
    with pytest.raises(psycopg2.IntegrityError) as refused:
        cursor.execute("insert into t values (1, 'again')")
    cursor.copy_expert("copy t (n) from stdin", io.StringIO("3\n4\n5\n"))
    cursor.copy_expert("copy t to stdout", copied)
    cursor.execute("listen news")
    cursor.execute("notify news, 'hello'")
    cursor.execute("select * from t where n > 0")
    told = str(refused.value), copied.getvalue(), db.notifies[0].payload, cursor.fetchall()
    cancelled = _cancelled(db, db.cancel, psycopg2.errors.QueryCanceled)
    db.close()
    return told, cancelled


def with_redis(at, protocol):
    with redis.Redis.from_url(at["redis"], protocol=protocol) as cache, cache.pubsub() as channel:
        channel.subscribe("a", "b")
        told = [channel.get_message(timeout=10) for _ in range(2)]
        told.append(cache.pipeline().delete("l").rpush("l", "message", "x").execute()[1])
        cache.publish("a", "hello")
        told.append(channel.get_message(timeout=10))
        channel.unsubscribe()
        told += [channel.get_message(timeout=10)["data"] for _ in range(2)]
        several = cache.pipeline(transaction=False).lrange("l", 0, -1).get("nothing").get("l")
        told += map(str, several.execute(raise_on_error=False))
        return told, cache.eval("return {1, {2, ARGV[1]}, 3}", 0, "é")
