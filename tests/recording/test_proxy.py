"""The proxy, `send` and `run_client`, with real clients and a real uvicorn."""

import asyncio
import contextlib
import gzip
import socket
import subprocess
import threading

import httpx
import pytest
import requests
import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse, RedirectResponse, Response, StreamingResponse
from starlette.routing import Route

from loadgen.errors import UsageError
from loadgen.machine.workspace import Workspace
from loadgen.recording import client as client_module
from loadgen.recording.client import check_command, run_client
from loadgen.recording.exchange import Exchange, header
from loadgen.recording.proxy import server as proxy_module
from loadgen.recording.proxy.server import open_proxy
from loadgen.recording.sending import send
from loadgen.wire.target import Target

TOKEN, COOKIE, PASSWORD = "tk9Zq81LmWx0", "ck7Hd02PqRs5", "pw4Yt66BnVc3"


async def echo(request):
    return JSONResponse({"body": (await request.body()).decode("latin-1"), "headers": dict(request.headers)})


async def log_in(request):
    response = JSONResponse({"access_token": TOKEN})
    response.set_cookie("sid", COOKIE)
    response.set_cookie("theme", "dark")
    return response


async def events(request):
    async def endless():
        yield "data: first\n\n"
        await asyncio.Future()

    return StreamingResponse(endless(), media_type="text/event-stream")


async def poll(request):
    while not await request.is_disconnected():
        await asyncio.sleep(0.02)
    return Response()


ROUTES = [
    Route("/echo", echo, methods=["GET", "POST"]),
    Route("/login", log_in, methods=["POST"]),
    Route("/events", events),
    Route("/poll", poll),
    Route("/packed", lambda _: Response(gzip.compress(b"plain" * 99), headers={"Content-Encoding": "gzip"})),
    Route("/large", lambda _: StreamingResponse(iter([b"x" * 2**20] * 3))),
    Route("/empty", lambda _: Response(status_code=204)),
    Route("/by-host", lambda request: RedirectResponse(f"{request.base_url}echo", 303), methods=["POST"]),
    Route("/by-port", lambda request: RedirectResponse("http://{}:{}/echo".format(*request.scope["server"]))),
]


def target_at(port, headers=None):
    return Target.of(f"http://127.0.0.1:{port}", "127.0.0.1", headers or {})


@pytest.fixture(scope="module")
def target():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        config = uvicorn.Config(Starlette(routes=ROUTES), log_config=None, loop="asyncio", timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield target_at(listener.getsockname()[1])
        server.should_exit = True
        thread.join()


class Recording(list):
    inside = 0

    @contextlib.asynccontextmanager
    async def around(self, exchange):
        assert exchange.status is None and not self.inside
        self.inside += 1
        yield
        await asyncio.sleep(0)
        self.inside -= 1
        self.append(exchange)


def record(target, client):
    """`client` is a function of the proxy's address."""

    async def main():
        async with open_proxy(target, recording.around, list) as recording.proxy:
            await asyncio.to_thread(client, recording.proxy.url)

    recording = Recording()
    asyncio.run(main())
    return recording


def curl(*words):
    return subprocess.run(["curl", "-sS", "--noproxy", "", *words], capture_output=True, text=True, timeout=30)


@pytest.mark.parametrize("session", [requests.Session, lambda: httpx.Client(follow_redirects=True)])
def test_a_session_gets_what_the_service_sent(target, session):
    def client(url):
        with session() as http:
            http.post(f"{url}/login")
            assert http.get(f"{url}/echo").json()["headers"]["cookie"] == f"sid={COOKIE}; theme=dark"
            assert "\0\xff" in http.post(f"{url}/echo", files={"f": ("a.bin", b"\0\xff")}).json()["body"]
            assert http.get(f"{url}/packed").text == "plain" * 99
            assert int(http.head(f"{url}/packed").headers["content-length"]) > 0
            assert http.get(f"{url}/empty").status_code == 204
            assert len(http.get(f"{url}/large").content) == 3 * 2**20
            assert str(http.post(f"{url}/by-host").url) == str(http.get(f"{url}/by-port").url) == f"{url}/echo"

    recording = record(target, client)
    assert [each.status for each in recording] == [200, 200, 200, 200, 200, 204, 200, 303, 200, 307, 200]
    assert recording[3].answer == b"plain" * 99 and len(recording[6].answer) == 2**20
    assert not any(each.overlapped or each.skip_reason or each.error for each in recording)


def test_a_body_is_whole_however_it_was_framed_and_replays_the_same(target):
    def client(url):
        for flags in (["-H", "Transfer-Encoding: chunked"], ["--http2"], ["-0"], ["-H", "Expect: 100-continue"]):
            done = curl("-v", "-d", "a=1", "-H", f"Origin: {url}", *flags, f"{url}/echo")
            assert '"body":"a=1"' in done.stdout
        assert "< HTTP/1.1 100" in done.stderr

    recording = record(target, client)
    assert [each.body for each in recording] == [b"a=1"] * 4
    for exchange in recording:
        assert header(exchange.headers, "origin") == f"http://{header(exchange.headers, 'host')}"
        assert asyncio.run(send(exchange, target, 30)).answer == exchange.answer


def test_the_scenarios_host_is_sent_and_the_origin_agrees(target):
    def client(url):
        answer = requests.post(f"{url}/by-host", headers={"Origin": url, "X-Own": "client"})
        assert answer.url == f"{url}/echo"
        sent = answer.json()["headers"]
        assert [sent[name] for name in ("host", "origin", "x-own")] == ["shop.test", "http://shop.test", "client"]

    record(target_at(target.port, {"Host": "shop.test", "X-Own": "scenario"}), client)


def test_only_the_service_is_reached_and_refusals_are_noted(target):
    def client(url):
        assert "for another host" in curl("-x", url, other).stdout
        assert "403" in curl("-p", "-x", url, other).stderr
        assert (
            "over 64 MiB" in curl("-d", "a", "-H", f"Content-Length: {2**27}", "-H", "Expect: 100-continue", url).stdout
        )
        assert '"body"' in curl("-x", url, f"{url}/echo").stdout

    with socket.create_server(("127.0.0.1", 0)) as listener:
        other = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        recording = record(target, client)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert [each.target for each in recording] == ["/echo"]
    assert [note[:29] for note in recording.proxy.notes] == [
        "The proxy refused 2 requests:", "The proxy refused 1 request: "
    ]  # fmt: skip


def test_parallel_requests_take_turns(target):
    async def main():
        @contextlib.asynccontextmanager
        async def around(exchange):
            async with recording.around(exchange):
                while len(learned) < 3:
                    await asyncio.sleep(0.005)
                yield

        async with open_proxy(target, around, learned.append) as proxy, httpx.AsyncClient() as http:
            await asyncio.gather(*(http.post(f"{proxy.url}/echo", timeout=30) for _ in range(3)))

    recording, learned = Recording(), []
    asyncio.run(main())
    assert [(each.status, each.overlapped) for each in recording] == [(200, False), (200, True), (200, True)]


def test_an_endless_answer_does_not_block_the_rest(target, monkeypatch):
    monkeypatch.setattr(proxy_module, "READ_PATIENCE_S", 0.1)

    def client(url):
        with requests.get(f"{url}/events", stream=True, timeout=30) as stream:
            assert next(lines := stream.iter_lines()) == b"data: first"
            with pytest.raises(requests.Timeout):
                requests.get(f"{url}/poll", timeout=(30, 0.1))
            assert requests.post(f"{url}/echo", timeout=30).ok and lines

    stream, long_poll, last = record(target, client)
    assert "had not ended" in stream.skip_reason and stream.answer == b"data: first\n\n"
    assert "had not ended" in long_poll.skip_reason
    assert (last.status, last.skip_reason, last.overlapped) == (200, None, False)


def test_a_websocket_is_carried_and_a_lost_request_is_sent_once():
    async def serve(incoming, outgoing):
        heads.append(await incoming.readuntil(b"\r\n\r\n"))
        if b"Upgrade: websocket" in heads[-1]:
            outgoing.write(b"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
            outgoing.write((await incoming.readexactly(4)).upper())
        outgoing.close()

    async def main():
        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            target = target_at(server.sockets[0].getsockname()[1])
            async with open_proxy(target, recording.around, list) as proxy, httpx.AsyncClient() as http:
                incoming, outgoing = await asyncio.open_connection("127.0.0.1", httpx.URL(proxy.url).port)
                outgoing.write(b"GET /ws HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
                assert b" 101 " in await incoming.readuntil(b"\r\n\r\n")
                assert (await http.post(proxy.url, timeout=30)).status_code == 502
                outgoing.write(b"ping")
                assert await incoming.read() == b"PING"
                outgoing.close()
            assert (await send(recording[1], target, 30)).error == "connection lost"

    recording, heads = Recording(), []
    asyncio.run(main())
    assert "WebSocket" in recording[0].skip_reason and recording[1].error == "connection lost"
    assert len(heads) == 3


def test_send_gives_up_in_time(target):
    again = asyncio.run(send(Exchange(method="GET", target="/events"), target, 0.05))
    assert (again.status, again.error) == (None, "timeout")


def test_past_the_memory_limit_a_request_is_passed_on_and_not_kept(target, monkeypatch):
    monkeypatch.setattr(proxy_module, "MAX_RECORDED_BYTES", 3000)
    first, second = record(target, lambda url: [requests.post(f"{url}/echo", "x" * 1000) for _ in range(2)])
    assert first.body and not first.skip_reason
    assert second.status == 200 and not second.body and "limit" in second.skip_reason


def test_a_failure_of_the_recording_is_raised(target):
    async def main():
        def around(exchange):
            raise OSError("disk full")

        async with open_proxy(target, around, list) as proxy, httpx.AsyncClient() as http:
            assert (await http.get(proxy.url, timeout=30)).status_code == 503

    with pytest.raises(OSError, match="disk full"):
        asyncio.run(main())


@pytest.fixture(scope="module")
def workspace():
    with Workspace() as workspace:
        yield workspace


@pytest.fixture
def run(target, workspace, tmp_path):
    async def main(command, timeout_s=60, **options):
        async with open_proxy(target, run_command.recording.around, workspace.redactor.learn) as proxy:
            return await run_client(command, proxy, workspace, tmp_path, timeout_s, **options)

    def run_command(*command, **options):
        run_command.recording = Recording()
        return asyncio.run(main(command, **options))

    return run_command


def test_a_clients_output_is_kept_without_its_credentials(run, tmp_path, monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{unused.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("NO_PROXY", "")
        script = f"curl -s -F password={PASSWORD} $LOADGEN_URL/login; echo saw {TOKEN} {COOKIE} {PASSWORD}; exit 4"
        problem = run("sh", "-c", script)
    assert "code 4 after 1 request" in problem
    for text in (problem, (tmp_path / "client.log").read_text()):
        assert "saw " in text and not any(secret in text for secret in (TOKEN, COOKIE, PASSWORD))


def test_each_ending_is_told_apart(run):
    assert run("curl", "-s", "{url}/echo") == ""
    assert "No request reached" in (nothing := run("true")) and "LOADGEN_URL" in nothing
    assert "hung: it sent and printed nothing for 0.1 s" in run("sleep", "60", silence_s=0.1)
    assert "--budget" in run("sleep", "60", timeout_s=0.1)
    large = f"curl -s -d a -H 'Content-Length: {2**27}' -H 'Expect: 100-continue' {{url}}/echo"
    assert "over 64 MiB" in run("sh", "-c", f"curl -s {{url}}/echo; {large}")
    assert "was not found" in run("no-such-client")


def test_what_a_script_leaves_in_the_background_is_waited_for_and_never_cut_short_in_silence(run, monkeypatch):
    monkeypatch.setattr(client_module, "_BACKGROUND_S", 60)
    assert run("sh", "-c", "curl -s {url}/echo {url}/echo &") == "" and len(run.recording) == 2
    assert "--budget" in run("sh", "-c", "sleep 60 &", timeout_s=0.2)


def test_a_command_that_cannot_start_gets_its_remedy(tmp_path):
    (script := tmp_path / "smoke.sh").write_text("true")
    for command, remedy in [([], "No command"), ([str(script)], "chmod"), (["pytest -q"], "no shell")]:
        with pytest.raises(UsageError, match=remedy):
            check_command(command)


def test_a_script_with_a_wrong_first_line_is_told_so(tmp_path):
    (script := tmp_path / "smoke.sh").touch(0o700)
    for text, cause in [("#!/bin/sh\r\n", "Windows"), ("true\n", "not begin"), ("#!/no/sh -e\n", "/no/sh, which")]:
        script.write_bytes(text.encode())
        with pytest.raises(UsageError, match=cause):
            check_command([str(script)])
    script.write_text("#! /usr/bin/env sh\ntrue\n")
    check_command([str(script)])
