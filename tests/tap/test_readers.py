"""The readers in process, on real conversations whose bytes are split, joined and damaged."""

import contextlib
import itertools
import random
import select
import socket
import threading
import urllib.request

import msgspec
import pytest

from loadgen.stores.kinds import KINDS
from loadgen.stores.wire import CannotFollow
from tests.tap import talks


def recorded(rig, store, talk):
    """For each connection, its turns: whether the service spoke, and the bytes."""
    conversations, threads = [], []

    def copy(service, turns):
        with service, socket.create_connection(("127.0.0.1", rig.ports[store])) as far, contextlib.suppress(OSError):
            while data := (source := select.select([far, service], [], [])[0][0]).recv(65536):
                turns.append((source is service, data))
                (far if source is service else service).sendall(data)

    def accept():
        while not done.is_set():
            with contextlib.suppress(TimeoutError):
                service = server.accept()[0]
                conversations.append(turns := [])
                threads.append(thread := threading.Thread(target=copy, args=(service, turns), daemon=True))
                thread.start()

    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(0.02)
        done = threading.Event()
        (accepting := threading.Thread(target=accept, daemon=True)).start()
        talk({store: rig.tapped[store].replace(f":{rig.ports[store]}", f":{server.getsockname()[1]}")})
        done.set()
        accepting.join()
    for thread in threads:
        thread.join(10)
    return conversations


def read(store, turns):
    ended, began = [], []
    reader = KINDS[store].reader(lambda step: ended.append(msgspec.structs.replace(step)))
    for from_service, data in turns:
        if from_service:
            sent = reader.from_service(data)
            offsets = [0, *(offset for offset, _ in sent), len(data)]
            assert offsets == sorted(offsets)
            began += [step.text for _, step in sent]
        else:
            reader.from_store(data)
    return began, ended


def joined(turns):
    return [(side, b"".join(data for _, data in run)) for side, run in itertools.groupby(turns, lambda turn: turn[0])]


def split(turns, size):
    for side, data in joined(turns):
        while data:
            piece = data[: size()]
            yield side, piece
            data = data[len(piece) :]


def call_upstream(at):
    for method, body in (("GET", None), ("POST", b"x" * 500), ("HEAD", None)):
        urllib.request.urlopen(urllib.request.Request(f"{at['upstream']}/a?b=c", body, method=method)).read()


@pytest.mark.parametrize(
    ("store", "talk"),
    [
        ("postgres", talks.with_asyncpg),
        ("postgres", talks.with_psycopg),
        ("redis", lambda at: talks.with_redis(at, 2)),
        ("redis", lambda at: talks.with_redis(at, 3)),
        ("upstream", call_upstream),
    ],
    ids=["asyncpg", "psycopg", "resp2", "resp3", "http"],
)
def test_steps_do_not_depend_on_where_bytes_are_cut_and_damage_is_only_unreadable(rig, store, talk):
    chance, steps = random.Random(1), 0
    for turns in recorded(rig, store, talk):
        expected = read(store, turns)
        steps += len(expected[1])
        assert read(store, joined(turns)) == expected
        for most in (1, *[3, 10, 100] * 10):
            assert read(store, split(turns, lambda most=most: chance.randint(1, most))) == expected
        for _ in range(200):
            damaged = [(side, bytearray(data)) for side, data in turns]
            for _, data in chance.choices(damaged, k=2):
                data[chance.randrange(len(data))] = chance.choice([0, 255, *b"-*\n0", chance.randrange(256)])
            with contextlib.suppress(CannotFollow):
                read(store, [(side, bytes(data)) for side, data in damaged])
    assert steps >= 3


def confirmed(kind, channel, count):
    return b"*3\r\n+%b\r\n%b\r\n:%d\r\n" % (kind, b"+" + channel if channel else b"$-1", count)


def test_a_subscribers_pipeline_keeps_in_line():
    asked = (
        b"LRANGE l 0 -1\r\nSUBSCRIBE a b\r\nPSUBSCRIBE p\r\nUNSUBSCRIBE\r\nPUNSUBSCRIBE\r\nUNSUBSCRIBE\r\nKEYS *\r\n"
    )
    answers = [
        b"*2\r\n+message\r\n+x\r\n",
        *(confirmed(b"subscribe", *each) for each in ((b"a", 1), (b"b", 2))),
        confirmed(b"psubscribe", b"p", 3),
        b"*3\r\n+message\r\n+a\r\n+hello\r\n",
        *(confirmed(b"unsubscribe", *each) for each in ((b"a", 2), (b"b", 1))),
        confirmed(b"punsubscribe", b"p", 0),
        confirmed(b"unsubscribe", b"", 0),
        b"*1\r\n+message\r\n",
    ]
    began, ended = read("redis", [(True, asked), (False, b"".join(answers))])
    assert [(step.text, step.rows) for step in ended] == list(zip(began, [2, *[None] * 5, 1], strict=True))


def test_the_sync_that_commits_one_step_is_not_held_with_the_next():
    reader, sync = KINDS["postgres"].reader(print), b"S\0\0\0\4"
    reader.from_service(b"\0\0\0\x08\0\3\0\0")
    assert [offset for offset, _ in reader.from_service(sync + b"Q\0\0\0\6x\0")] == [len(sync)]
