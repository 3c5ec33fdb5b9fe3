"""Clients that die, garbage, huge results, TLS, and stores that the user names."""

import asyncio
import contextlib
import random
import socket
import ssl
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
import psycopg
import pytest
import redis
import trustme

from loadgen.machine.needs import free_port
from loadgen.stores.base import Address
from loadgen.stores.postgres import dsn as dsns
from loadgen.stores.redis.store import Cache, find_redis
from loadgen.tap.relay import LOST

MB = 2**20


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def tap(rig):
    """Its process. Afterwards it must still work, with no connection left open."""
    process = psutil.Process(rig.tap.pid)
    yield process
    with psycopg.connect(rig.tapped["postgres"]) as db:
        assert db.execute("select 1").fetchone() == (1,)
    until(lambda: all(each.status == psutil.CONN_LISTEN for each in process.net_connections("tcp")))


@contextlib.contextmanager
def logged_in(rig):
    """The socket of a connection to Postgres, for bytes that no driver would send."""
    db = psycopg.connect(rig.tapped["postgres"])
    with contextlib.closing(db), socket.fromfd(db.fileno(), socket.AF_INET, socket.SOCK_STREAM) as raw:
        raw.settimeout(60)
        yield raw
        with contextlib.suppress(OSError):
            raw.shutdown(socket.SHUT_RDWR)


def query(text):
    return b"Q" + (len(text) + 5).to_bytes(4) + text + b"\0"


def test_a_client_that_dies_in_mid_message_sent_no_step(rig, tap):
    def talk(at):
        with logged_in(rig) as raw:
            raw.sendall(query(b"select 1")[:-3])
        with socket.create_connection(("127.0.0.1", rig.ports["redis"])) as raw:
            raw.sendall(b"*2\r\n$3\r\nGET\r\n$500000000\r\nab")

    assert rig.record(talk)[1] == []


def test_a_client_that_dies_while_its_step_is_held(rig, tap):
    def die():
        with logged_in(rig) as raw:
            raw.sendall(query(b"select 1") + query(b"select 2"))

    async def hold_until_dead():
        dead = asyncio.Event()
        async with rig.tap.recording(lambda step: dead.wait()) as steps:
            await asyncio.to_thread(die)
            dead.set()
            await asyncio.to_thread(until, lambda: steps and not rig.tap.running)
        return steps

    steps = rig.run(hold_until_dead())
    assert steps[0].text == "select 1" and {step.error for step in steps} <= {None, LOST}


@pytest.mark.parametrize("store", ["postgres", "redis", "upstream"])
def test_garbage_is_passed_on_and_said(rig, tap, store):
    with socket.create_connection(("127.0.0.1", rig.ports[store])) as raw, contextlib.suppress(ConnectionError):
        raw.sendall(b"\xff" + random.Random(1).randbytes(MB))
    until(lambda: any(f"could not read a connection to {store}" in note for note in rig.tap.notes))


@pytest.mark.parametrize(
    "text", [b"select repeat('x', 100 << 20)", b"select repeat('x', 1024) from generate_series(1, 102400)"]
)
def test_100_mb_to_a_slow_reader_do_not_grow_the_tap(rig, tap, text):
    def talk(at):
        with logged_in(rig) as raw:
            raw.sendall(query(text))
            size, end, peak = len(raw.recv(1)), b"", 0
            time.sleep(0.3)
            while not end.endswith(b"Z\0\0\0\5I"):
                data = raw.recv(MB)
                assert data
                size, end, peak = size + len(data), (end + data[-6:])[-6:], max(peak, tap.memory_info().rss)
        return size, peak

    before = tap.memory_info().rss
    (size, peak), [step] = rig.record(talk)
    assert size > 100 * MB and peak - before < 10 * MB and step.rows in (1, 102400)


def test_100_mb_to_redis_and_back_do_not_grow_the_tap(rig, tap):
    def talk(at):
        with redis.Redis.from_url(at["redis"]) as cache:
            return len(cache.echo(b"x" * 100 * MB))

    def high_water():
        lines = Path(f"/proc/{tap.pid}/status").read_text().splitlines() if psutil.LINUX else []
        return next((int(line.split()[1]) * 1024 for line in lines if "VmHWM" in line), tap.memory_info().rss)

    before = high_water()
    size, steps = rig.record(talk)
    assert size == 100 * MB and high_water() - before < 10 * MB and len(steps[-1].parameters[0]) < 1000


def accepts(path):
    """A socket's file is there a moment before its server listens."""
    with socket.socket(socket.AF_UNIX) as caller:
        return caller.connect_ex(str(path)) == 0


@pytest.fixture(scope="module")
def users_redis():
    """On a Unix socket, and on a TLS port whose certificate names only localhost."""
    with tempfile.TemporaryDirectory() as name:
        folder, port, authority = Path(name), free_port(), trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca")
        authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(folder / "pem")
        options = f"--port 0 --bind 127.0.0.1 --unixsocket {folder}/s --tls-port {port} --tls-auth-clients no"
        options += " --tls-cert-file pem --tls-key-file pem"
        with subprocess.Popen([find_redis(), *options.split()], cwd=folder, stdout=subprocess.DEVNULL) as server:
            try:
                until(lambda: accepts(folder / "s"))
                yield folder, port
            finally:
                server.kill()


def url_for_service(rig, url):
    cache = Cache(url, None)
    return cache.placeholders(rig.run(rig.tap.relay("redis", cache.address)))["redis"]


def test_redis_on_a_unix_socket(rig, users_redis):
    with redis.Redis.from_url(url_for_service(rig, f"unix://{users_redis[0]}/s?db=2")) as cache:
        told, steps = rig.record(lambda at: cache.client_info()["db"])
    assert told == 2 and steps[-1].parameters == ["INFO"]


def test_a_url_that_insists_on_tls_keeps_its_host_name_and_that_is_said(rig, users_redis):
    folder, port = users_redis
    url = f"rediss://localhost:{port}?ssl_ca_certs={folder}/ca&ssl_check_hostname=true"
    with redis.Redis.from_url(url_for_service(rig, url)) as cache:
        assert cache.ping() and "URL of redis insists on TLS" in rig.tap.notes[-1]
    for mode, direct in (("verify-full", True), ("require", True), ("prefer", False)):
        [address] = dsns.addresses(dsns.resolve(f"postgresql://u@localhost:{port}/d?sslmode={mode}"))
        assert (rig.run(rig.tap.relay("postgres", address)) == address) is direct


def test_tls_that_the_client_starts_by_itself_passes_through_and_is_said(rig, users_redis):
    folder, port = users_redis
    context = ssl.create_default_context(cafile=folder / "ca")
    for store in ("redis", "postgres"):  # Postgres 17 takes a handshake with no request before it, as Redis does.
        address = rig.run(rig.tap.relay(store, Address("127.0.0.1", port)))
        with context.wrap_socket(socket.create_connection(address), server_hostname="localhost") as secure:
            secure.sendall(b"PING\r\n")
            assert secure.recv(100) == b"+PONG\r\n"
        until(lambda store=store: any(f"{store}: it is encrypted" in note for note in rig.tap.notes))


def test_postgres_that_agrees_to_tls_is_said(rig):
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{folder}/.s.PGSQL.6000")
        server.listen()
        server.settimeout(30)
        [named] = dsns.addresses(dsns.resolve(f"postgresql://u@/d?host={folder}&port=6000"))
        request = (8).to_bytes(4) + (80877103).to_bytes(4)
        with socket.create_connection(rig.run(rig.tap.relay("postgres", named))) as client, server.accept()[0] as store:
            for sender, receiver, data in ((client, store, request), (store, client, b"S"), (client, store, b"\x16\3")):
                sender.sendall(data)
                assert receiver.recv(100) == data
    until(lambda: any("sslmode=disable" in note for note in rig.tap.notes))


def test_a_store_that_is_down_is_said(rig):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with socket.create_connection(rig.run(rig.tap.relay("redis", Address(*closed.getsockname())))):
            until(lambda: any("could not connect to redis" in note for note in rig.tap.notes))
