import asyncio
import dataclasses
import datetime
import pickle
import time

import pytest

from loadgen import Redis
from loadgen.stores.payloads import PAYLOAD_BYTES
from loadgen.stores.redis.command import RedisCommand
from loadgen.stores.redis.keys import KeyCatalogue
from loadgen.stores.redis.reader import RedisReader
from loadgen.stores.snapshots import CannotRestore
from loadgen.stores.upstream.meaning import UpstreamCall
from loadgen.stores.upstream.reader import UpstreamReader
from loadgen.stores.wire import WireStep
from tests.stores.test_restore import on_store


def with_snapshots(test):
    async def work(cache):
        async with cache.snapshots() as snapshots:
            await test(cache.client, snapshots)

    return lambda: on_store(work, redis=Redis())


async def changed(snapshots, mark):
    return {change.key[0]: change for change in await snapshots.changes(mark)}


def sent(*words, answer=b":1\r\n"):
    reader = RedisReader(lambda step: None)
    request = f"*{len(words)}\r\n" + "".join(f"${len(word)}\r\n{word}\r\n" for word in words)
    ((_, step),) = reader.from_service(request.encode())
    reader.from_store(answer)
    return RedisCommand(step)


@with_snapshots
async def test_only_an_expiry_that_the_service_set_is_a_change(redis, snapshots):
    await redis.pipeline().set("brief", 1, px=150).set("count", 1, ex=7200).set("lease", 1, ex=60).execute()
    mark = await snapshots.mark()
    for _ in range(2):
        await redis.pipeline().incr("count").expire("lease", 600).execute()
        began = time.time()
        await asyncio.sleep(0.2)
        assert not await redis.exists("brief")
        changes = await changed(snapshots, mark)
        assert changes.keys() == {"count", "lease"}
        assert changes["count"].before["expires"] == changes["count"].after["expires"]
        expires = datetime.datetime.fromisoformat(changes["lease"].after["expires"])
        assert expires.timestamp() - began == pytest.approx(600, abs=1)
        await snapshots.restore(mark)
        assert await snapshots.changes(mark) == []


@with_snapshots
async def test_a_pause_keeps_a_lease_and_shows_in_no_change(redis, snapshots):
    mark = await snapshots.mark()
    await redis.pipeline().set("lease", 1, px=500).set("renewed", 1, px=500).set("long", 1, ex=30).execute()
    before = await changed(snapshots, mark)
    async with snapshots.expiry_paused(mark):
        await redis.expire("renewed", 50)
        await asyncio.sleep(0.6)
        assert await redis.ttl("long") <= 30
    assert 0 < await redis.pttl("lease") <= 500 and await redis.ttl("renewed") > 40
    await redis.set("lease", 1, keepttl=True)
    assert [name for name, each in (await changed(snapshots, mark)).items() if each != before[name]] == ["renewed"]


@with_snapshots
async def test_a_hyperloglog_changes_only_with_its_members(redis, snapshots):
    await redis.pipeline().pfadd("few", "a", "b").pfadd("many", *range(5000)).execute()
    mark = await snapshots.mark()
    await redis.pipeline().pfcount("few").pfcount("many").execute_command("pfdebug", "todense", "few").execute()
    assert await snapshots.changes(mark) == []
    await redis.pipeline().delete("few").pfadd("few", "a", "c").execute()
    assert "about 2 members" in (await changed(snapshots, mark))["few"].after["value"]


@with_snapshots
async def test_a_value_is_overwritten_and_keeps_its_expiry(redis, snapshots):
    mark = await snapshots.mark()
    await redis.pipeline().set("s", "a").hset("h", mapping={"f": "a", "raw": b"\xff"}).rpush("l", "a", "b").execute()
    await redis.pipeline().set("p", pickle.dumps({"token": "abc"})).set("raw", b"\xff").execute()
    for name, value in {"s": "x", "h": {"f": "x", "raw": "\\xff"}, "l": ["a", "x"], "p": ["token", "xyz"]}.items():
        await redis.expire(name, 100)
        change = (await changed(snapshots, mark))[name]
        await snapshots.overwrite(wanted := dataclasses.replace(change, after=change.after | {"value": value}))
        assert (await changed(snapshots, mark))[name] == wanted
    change = (await changed(snapshots, mark))["raw"]
    with pytest.raises(CannotRestore):
        await snapshots.overwrite(dataclasses.replace(change, after=change.after | {"value": "\\xee"}))
    await snapshots.restore(mark)
    assert await redis.keys() == []


@with_snapshots
async def test_the_service_gets_its_own_events_and_none_of_ours(redis, snapshots):
    mark = await snapshots.mark()
    assert await redis.config_get("notify-keyspace-events") == {"notify-keyspace-events": ""}
    await redis.config_set("notify-keyspace-events", "gE")
    async with redis.pubsub() as listener:
        await listener.psubscribe("*")
        await listener.get_message(timeout=5)
        await redis.pipeline().set("a", 1).set("b", 1).move("b", 3).execute()
        assert [(each.table, *each.key) for each in await snapshots.changes(mark)] == [("db0", "a"), ("db3", "b")]
        await snapshots.restore(mark)
        await redis.pipeline().set("c", 1).delete("c").execute()
        assert [(await listener.get_message(timeout=5))["data"] for _ in range(3)] == [b"b", b"b", b"c"]
    assert await redis.info("keyspace") == {}


@with_snapshots
async def test_a_client_is_blocked_only_while_it_has_nothing_to_take(redis, snapshots):
    waiting = asyncio.create_task(redis.blpop("empty"))
    await redis.rpush("full", 1)
    while not await snapshots.is_blocked(WireStep(text="BLPOP", parameters=["empty", "0"])):
        await asyncio.sleep(0.01)
    assert not await snapshots.is_blocked(WireStep(text="BLPOP", parameters=["full", "0"]))
    await redis.rpush("empty", 1)
    await waiting
    assert not await snapshots.is_blocked(WireStep(text="BLPOP", parameters=["empty", "0"]))


@pytest.mark.parametrize(
    ("command", "reads", "writes"),
    [
        ("BLPOP a b 0", "ab", "ab"),
        ("BLMOVE a b LEFT RIGHT 1", "ab", "ab"),
        ("BZMPOP 1 2 a b MIN", "ab", "ab"),
        ("XREAD BLOCK 0 STREAMS a b 0 0", "ab", ""),
        ("XREADGROUP GROUP g c STREAMS a b > >", "ab", "ab"),
        ("SPUBLISH a hello", "", "a"),
        ("MEMORY USAGE a", [""], [""]),
    ],
)
def test_a_command_touches_all_its_keys(command, reads, writes):
    access = KeyCatalogue().access(sent(*command.split()).wire)
    assert [{each.name for each in found} for found in (access.reads, access.writes)] == [set(reads), set(writes)]


@pytest.mark.parametrize(
    ("command", "answer", "took_effect"),
    [
        ("PUBLISH a b", b":0", True),
        ("SETNX a b", b":0", False),
        ("SETNX a b", b":1", True),
        ("SET a b NX", b"$-1", False),
        ("SET a b GET", b"$-1", True),
        ("SET a b NX GET", b"$1\r\nc", False),
        ("EVALSHA abc 1 a", b"$-1", True),
    ],
)
def test_the_answer_says_whether_it_wrote(command, answer, took_effect):
    assert sent(*command.split(), answer=answer + b"\r\n").took_effect == took_effect


def test_messages_and_jobs_are_effects():
    assert sent("PUBLISH", "news", "hello").effects == [("news", "hello")]
    assert sent("RPUSH", "jobs", "a", "b").effects == [("jobs", "a"), ("jobs", "b")]
    assert sent("XADD", "jobs", "MAXLEN", "~", "9", "*", "n", "1").effects == [("jobs", {"n": "1"})]
    assert sent("SET", "a", "b").effects == []


@pytest.mark.parametrize("rest", ["word " * 100, "word " * PAYLOAD_BYTES, ("w" * 100 + " ") * 100])
def test_the_length_of_a_token_does_not_move_the_end_of_a_payload(rest):
    payloads = (sent("PUBLISH", "news", f"{'t' * length} {rest}").effects[0][1] for length in (20, 23, 160))
    (end,) = {payload.lstrip("t") for payload in payloads}
    assert len(end) > 256


def test_an_upstream_call_is_an_effect_with_its_body():
    reader = UpstreamReader(lambda step: None)
    for body in ("n=1", "n=2"):
        ((_, step),) = reader.from_service(b"POST /pay?b=1&a=2 HTTP/1.1\r\nContent-Length: 3\r\nAccount: ann\r\n\r\n")
        reader.from_service(body.encode())
        reader.from_store(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
        content = {"method": "POST", "query": [("a", "2"), ("b", "1")], "headers": {"account": "ann"}, "body": body}
        assert (UpstreamCall(step).effects, step.values) == ([("/pay", content)], ["ok"])
