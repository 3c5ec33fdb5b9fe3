import pytest
import trustme

from tests.drive.test_gate import AGREES
from tests.servers import RACES, already_up, scenario_text
from tests.servers.shared_run import run_scenario

EXCHANGES = """
    import time

    def exchanges(user):
        echo = user.post("/echo", data=(piece for piece in (b"ab", b"", "c"))).json()
        assert (echo["body"], echo["headers"]["transfer-encoding"]) == ("abc", "chunked")
        echo = user.put("/echo/a b\\r\\nX: é", json={"a": 1}, params={"q": "x&y"}, headers={"accept": "a/b"}).json()
        assert echo["path"] == "/echo/a%20b%0D%0AX:%20%C3%A9?q=x%26y"
        assert (echo["body"], echo["headers"]["content-type"]) == ('{"a":1}', "application/json")
        assert echo["headers"]["accept"] == "a/b"
        assert user.patch("/echo", data={"a": "b c"}).json()["body"] == "a=b+c"
        assert user.post("/echo", data=b"x" * 5_000_000).json()["size"] == 5_000_000
        try:
            user.post("/ok", jsn={})
            assert False, "a misspelt option was taken"
        except TypeError as error:
            assert "'jsn'" in str(error)
        user.own_attribute = 1
        assert user.get("/chunked").text == "abc"
        assert user.get("/gzip").text == "unzipped"
        assert len(user.get("/big/300000").json()) == 300000
        assert user.get("/until-close").text == "all of it"
        assert user.get("/twice").text == "first"
        assert user.delete("/ok").headers["Content-LENGTH"] == "2"
        user.post("/cookie", data="a=1; Path=/; Partitioned")
        user.post("/cookie", data="b=2")
        user.post("/cookie", data="b=; Expires=Thu, 01 Jan 1970 00:00:00 GMT")
        assert user.cookies == {"a": "1"}
        user.headers["X-Mine"] = "yes"
        assert user.get("/echo").json()["headers"].items() >= {"cookie": "a=1", "x-mine": "yes"}.items()
        assert len({user.get("/peer").json() for _ in range(10)}) < 3, "the connection was not kept"
        user.get("/idle-close")
        user.sleep(0.3)
        assert user.post("/ok").status == 200
        user.get("/idle-close")
        computed = time.monotonic() + 0.3
        while time.monotonic() < computed:  # The close arrives while the event loop cannot see it.
            pass
        assert user.post("/ok").status == 200
        assert [event.data for event in user.events("/events/one?last")] == ["first"]
"""
# Each is one user's first request, so it goes through the gate. Its path, options, outcome and error.
POSTS = [
    ("/status/201", "", "ok", None),
    ("/status/200", "ok=[201]", "failed", None),
    ("/status/302", "", "unknown", None),
    ("/status/303", "ok=303", "ok", None),
    ("/status/409", "", "failed", None),
    ("/status/500", "", "unknown", "5xx"),
    ("/status/503", "allow=[503]", "unknown", None),
    ("/refuse-early", "data=b'x' * 30_000_000", "failed", None),
    ("/reset", "", "unknown", "connection lost"),
    ("/short", "", "unknown", "connection lost"),
    ("/garbage", "", "unknown", "bad response"),
    ("/headers", "", "unknown", "bad response"),
    ("/drip", "timeout=0.5", "unknown", "timeout"),
    ("/hang/1", "timeout=0.5", "unknown", "timeout"),
    ("/hang/2", "abandon_after=0.05", "unknown", None),
    ("/redirect/302?to=/late/0.2&after=0.2", "follow=True", "ok", None),
    ("/redirect/302?to=/reset/2", "follow=True", "unknown", "connection lost"),
    ("/redirect/302?to=/login", "follow=True", "unknown", None),
    ("/redirect/307", "follow=True", "unknown", "bad response"),
    ("/redirect/307?after=0.3", "follow=True, timeout=0.5", "unknown", "timeout"),
]
# Its path, options, the events' data, outcome and error.
STREAMS = [
    ("/events/two", "", ["first", "second"], "ok", None),
    ("/events/one", "json={}", ["first"], "ok", None),
    ("/redirect/308?to=/events/one?moved", "follow=True", ["first"], "ok", None),
    ("/events/quiet", "timeout=1.5, abandon_after=2", ["first"], "ok", None),
    ("/events/drip", "timeout=1.5", ["first"], "ok", "timeout"),
    ("/events/broken", "", ["first"], "ok", "connection lost"),
    ("/events/empty", "", [], "unknown", None),
    ("/events/silent", "timeout=0.5", [], "unknown", "timeout"),
    ("/events/silent?leave", "abandon_after=0.5", [], "unknown", None),
    ("/events/huge", "", [], "unknown", "bad response"),
    ("/ok/no-stream", "", [], "unknown", "bad response"),
    ("/status/429", "", [], "failed", None),
    ("/status/204", "", [], "failed", None),
]
TASKS = """
    def post(user, path, **options):
        user.post(path, name="post", **options)
        user.get("/ok", name="then").outcome = "failed"

    def listen(user, path, expected, **options):
        assert [event.data for event in user.events(path, name="listen", **options)] == expected, path

    def talks_while_it_listens(user):
        for count, event in enumerate(user.events("/events/flood", name="flood")):
            assert user.get("/ok", name="inside").status == 200
            if count == 300:
                break

    def reads_late(user):
        stream = user.events("/events/endless", name="late")
        user.sleep(2)
        first = next(stream)
        assert (stream.response.status, first.event, first.id, next(stream).event) == (200, "hello", "1", "message")

    def logs_in(user):
        page = user.post("/redirect/302?to=../echo&cookie=s%3D1", data={"a": 1}, follow=True, name="login")
        assert (page.path, page.json()["method"], page.json()["headers"]["cookie"]) == ("/echo", "GET", "s=1")

    @scenario.invariant
    async def state_follows(state):
        echo = await state.post("/redirect/308?to=/echo&cookie=s%3D2", files={"f": ("a", b"sent")}, follow=True)
        assert "sent" in echo.json()["body"] and echo.json()["headers"]["cookie"] == "s=2"
        assert (await state.get("/echo", headers={"Cookie": "s=3"})).json()["headers"]["cookie"] == "s=3"
        assert (await state.get("/redirect/302", follow=True)).error == "bad response"

    @scenario.invariant
    async def nothing_is_sent_twice(state):
        seen = (await state.get("/seen")).json()["paths"]
        once = [op.path for op in state.history if op.name in ("post", "listen") and "/redirect/307" not in op.path]
        assert {seen[path] for path in once} == {1}

    @scenario.task
    def call(user):
        CASES[user.index](user)
"""


@pytest.fixture(scope="module")
def burst(tmp_path_factory):
    cases = [
        *(f"lambda user: post(user, {path!r}, {options})" for path, options, *_ in POSTS),
        *(f"lambda user: listen(user, {path!r}, {data}, {options})" for path, options, data, *_ in STREAMS),
        *("exchanges", "talks_while_it_listens", "reads_late", "logs_in"),
    ]
    folder = tmp_path_factory.mktemp("send_path")
    head = scenario_text(load=f"Burst(users={len(cases)}, rounds=1)")
    return run_scenario(folder, head, EXCHANGES + TASKS, f"CASES = [{', '.join(cases)}]")


def named(done, name):
    return {operation["path"]: operation for operation in done.history() if operation["name"] == name}


def latency(operation):
    return operation["finished"] - operation["sent"]


def test_the_tasks_and_the_state_got_what_they_expected(burst):
    verdicts = burst.verdicts()
    assert verdicts.get("tasks", "pass") == verdicts["state_follows"] == "pass", burst
    assert verdicts["nothing_is_sent_twice"] == "pass", burst
    assert burst.variant()["rounds"][0]["gate"]["at_gate"] == len(POSTS) + len(STREAMS) + 4
    big = named(burst, "call")["/big/300000"]
    assert (big["truncated"], len(big["body"])) == (True, 65536)


def test_outcomes_and_errors(burst):
    found = {path: (op["outcome"], op.get("error")) for path, op in named(burst, "post").items()}
    assert found == {path: (outcome, error) for path, _, outcome, error in POSTS}
    then = [(op["status"], op["outcome"]) for op in burst.history() if op["name"] == "then"]
    assert then == [(200, "failed")] * len(POSTS)


def test_a_chain_of_redirects_is_one_operation(burst):
    (login,) = (op for op in burst.history() if op["name"] == "login")
    assert (login["method"], login["status"], login["outcome"], login["detail"]) == ("POST", 200, "ok", "302 to /echo")
    assert latency(named(burst, "post")["/redirect/302?to=/late/0.2&after=0.2"]) >= 0.4
    assert named(burst, "post")["/redirect/302?to=/login"]["sent_to_login"]


def test_a_stream_is_one_operation_with_the_first_events_latency(burst):
    streams = named(burst, "listen") | named(burst, "late") | named(burst, "flood")
    assert {path: (op["outcome"], op.get("error")) for path, op in streams.items()} == {
        path: (outcome, error) for path, _, _, outcome, error in STREAMS
    } | {"/events/endless": ("ok", None), "/events/flood": ("ok", None)}
    assert 0.1 <= latency(streams["/events/two"]) < 1.1
    assert 0.1 <= latency(streams["/events/endless"]) < 2
    assert (streams["/events/two"]["body"], streams["/events/one"]["method"]) == ("first", "POST")
    assert [path for path, op in streams.items() if op.get("abandoned")] == ["/events/silent?leave"]
    assert "has not ended after 4 MiB" in streams["/events/huge"]["detail"]
    assert "not an event stream" in streams["/ok/no-stream"]["detail"]
    assert sum(op["name"] == "inside" for op in burst.history()) == 301


def test_https_verifies_the_certificate(cli, write, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    with already_up("wild.py", "{port}", tmp_path / "server.pem") as port:
        text = f"""
            from loadgen import *
            service = Service(url="https://localhost:{port}", ca="ca.pem")
            scenario = Scenario("tls", service=service, load=Burst(users=2, rounds=2))
        """
        done = cli("run", write("s.py", text, EXCHANGES, "scenario.task(exchanges)", AGREES))
        untrusted = cli("burst", f"https://localhost:{port}/ok")
    assert done.code == 0, done
    assert done.variant()["rounds"][0]["gate"]["at_gate"] == 2
    assert (untrusted.code, "--ca" in untrusted.stderr) == (4, True), untrusted


@pytest.mark.parametrize(
    "load", ["Burst(users=200, rounds=3)", "Steady(users=20, duration=0.5)", "Rate(per_second=300, duration=0.5)"]
)
def test_the_history_agrees_with_a_server_that_drops_connections_or_streams_for_ever(cli, write, load):
    task = """
        listeners = []

        @scenario.task
        def call(user):
            if not isinstance(user.load, Burst) and not listeners:
                listeners.append(user)
                for _ in user.events("/events/endless"):
                    pass
                assert False, "the end of the load must end the task, and not only its loop"
            user.get("/drop")
            user.put("/drop")

        @scenario.invariant
        async def a_third_is_unknown(state):
            outcomes = [op.outcome for op in state.all_history if op.path == "/drop"]
            assert outcomes.count("unknown") == len(outcomes) // 3
    """
    done = cli("run", write("s.py", scenario_text(load=load), task, AGREES))
    assert done.verdicts().items() >= {"server_agrees": "pass", "a_third_is_unknown": "pass", "errors": "fail"}.items()
    assert done.verdicts().get("tasks", "pass") == "pass", done
    streams = [op["outcome"] for op in done.history() if op["path"] == "/events/endless"]
    assert set(streams) == (set() if load.startswith("Burst") else {"ok"})


def test_endless_responses_end_in_time_outs_and_bounded_memory(cli, write):
    task = """
        import resource

        @scenario.task
        def call(user):
            user.get("/endless")
            mebibyte = 2**20 if sys.platform == "darwin" else 2**10
            assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 500 * mebibyte
    """
    done = cli(
        "run", write("s.py", "import sys", scenario_text(options="timeout=2", load="Burst(users=100, rounds=3)"), task)
    )
    assert done.verdicts() == {"tasks": "pass", "load": "inconclusive", "errors": "fail"}
    assert {operation["error"] for operation in done.history()} == {"timeout"}
    assert len(done.variant()["rounds"]) == 1


def test_the_request_after_an_unhandled_exception_is_not_lost(cli, write):
    task = """
        @scenario.task
        def call(user):
            for _ in range(10):
                user.post("/enqueue/no-redis", allow=500)
                user.get("/count")
    """
    done = cli("run", write("s.py", scenario_text(RACES), task))
    assert (done.code, done.variant()["requests"]) == (0, {"ok": 50, "failed": 0, "unknown": 50}), done


def test_an_operation_that_cannot_be_written_ends_the_run(cli, write):
    task = """
        @scenario.task
        def call(user):
            assert user.get("/ok", key="cut in \\ud83d" if user.index == 3 else "whole").status == 200
    """
    done = cli("run", write("s.py", scenario_text(), task))
    assert (done.code, "cannot hold the operation 'call'" in done.stderr) == (2, True), done
