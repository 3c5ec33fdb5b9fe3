import pytest
import trustme

from tests.servers import already_up, scenario_text
from tests.servers.shared_run import run_scenario

SERVER = "{python} sockets.py {port}"
TOKEN = "Zq81xKp3Lm09RtYw44VbNc7d"
CONVERSATION = f"""
    import json

    def conversation(user):
        user.cookies["mine"], user.headers["X-Mine"] = "1", "yes"
        with user.websocket("/protocol/chat", subprotocols=["chat", "{TOKEN}"], headers={{"Origin": "here"}}) as socket:
            assert (socket.subprotocol, user.cookies["seen"]) == ("chat", "yes")
            for message in ("é", "", b"\\xff", "x" * 3_000_000):
                socket.send(message)
                assert socket.receive() == message
            socket.send({{"password": "{TOKEN[::-1]}"}})
            assert json.loads(socket.receive()) == socket.last.json() == {{"password": "{TOKEN[::-1]}"}}
            assert user.get("/").status == 200
            socket.send("headers")
            headers = json.loads(socket.receive())
            assert (headers["x-mine"], headers["origin"]) == ("yes", "here") and "mine=1" in headers["cookie"]
            socket.send("ping me")
            user.sleep(0.5)
            socket.send("pongs")
            assert socket.receive(until=lambda message: message != "ping me") == '["there?"]'
            assert socket.receive(abandon_after=0.01) is None
        for receives, is_refused in ((1, True), (2, False)):
            socket = user.websocket("/echo/greet")
            socket.send("a")
            assert [socket.receive() for _ in range(receives)] == ["hello", "a"][:receives]
            try:
                socket.close()
            except RuntimeError as error:
                assert is_refused and "greeting" in str(error)
            else:
                assert not is_refused, "a greeting passed for the answer"
"""
# Each is one user's task: its path and options, what it does, and the errors that this gives, with some of their words.
CASES = [
    ("'/echo/greet'", "assert s.receive() == 'hello'", []),
    ("'/status/403'", "s.send('a'); s.receive()", [("socket refused", "allow=403")]),
    ("'/status/403', allow=403", "s.receive()", []),
    ("'/status/200'", "pass", [("socket refused", "no WebSocket")]),
    ("'/status/503'", "pass", [("5xx", "")]),
    ("'/impostor'", "s.send('a')", [("bad response", "Accept")]),
    ("'/protocol/chat'", "pass", [("bad response", "did not offer")]),
    ("'/drop/after'", "s.send('a'); s.receive()", [("connection lost", "1006")]),
    ("'/drop/after'", "s.send('a')", [("connection lost", "1006")]),
    ("'/drop'", "[s.send('a') for _ in iter(int, 1)]", [("connection lost", "1006")]),
    ("'/drop'", "pass", [("connection lost", "1006")]),
    ("'/drop', allow=1006", "pass", []),
    ("'/answer'", "s.send('a'); s.receive()", []),
    ("'/answer'", "s.send('a'); s.receive(); user.sleep(0.3)", [("connection lost", "1006")]),
    ("'/close/1011-after'", "s.send('a')", [("connection lost", "1011 (internal error) why")]),
    ("'/close/1000-after'", "s.send('a'); s.receive()", [("connection lost", "1000")]),
    ("'/close/4001', allow=4001", "s.receive()", []),
    ("'/silent'", "s.send('a'); s.receive(timeout=0.2)", [("timeout", "no message within 0.2 s")]),
    ("'/silent'", "s.send('a')", []),
    ("'/deaf', timeout=1", "s.send('a')", [("timeout", "close frame")]),
    ("'/deaf', timeout=1", "s.send(bytes(20_000_000))", [("timeout", "whole message")]),
    ("'/endless'", "s.receive()", [("bad response", "over 16 MiB")]),
    ("'/endless/slow'", "s.receive(timeout=0.2)", [("timeout", "no message")]),
    ("'/ticks/on'", "s.receive(timeout=0.2, until=lambda m: False)", [("timeout", "no such message")]),
    ("'/garbage'", "s.receive()", [("bad response", "not a WebSocket frame")]),
]
# These are opened in on_start and kept.
KEPT = [
    ("'/echo'", "pass", []),
    ("'/silent'", "s.send('a')", []),
    ("'/flood'", "pass", []),
    ("'/drop'", "pass", [("connection lost", "1006")]),
    ("'/close/1000'", "pass", [("connection lost", "1000")]),
    ("'/drop/after'", "s.send('a')", [("connection lost", "1006")]),
    ("'/deaf', timeout=1", "s.send('a')", [("timeout", "nor a ping")]),
]


@pytest.fixture(scope="module")
def burst(tmp_path_factory):
    lines = [f"def case_{at}(user):\n with user.websocket({each[0]}) as s: {each[1]}" for at, each in enumerate(CASES)]
    for at, (opening, action, _) in enumerate(KEPT, len(CASES)):
        lines.append(f"def case_{at}(user):\n s = user.vars['s']; {action}")
        lines.append(f"@scenario.on_start\ndef open_{at}(user):\n if user.index == {at}:")
        lines.append(f"  user.vars['s'] = user.websocket({opening})")
    lines.append("@scenario.task\ndef task(user):\n globals().get(f'case_{user.index}', conversation)(user)")
    text = scenario_text(SERVER, load=f"Burst(users={len(CASES) + len(KEPT) + 1}, rounds=1)")
    return run_scenario(tmp_path_factory.mktemp("burst"), text, CONVERSATION, "\n".join(lines))


@pytest.mark.parametrize(("user", "case"), list(enumerate(CASES + KEPT)), ids=str)
def test_each_way_to_go_wrong_is_one_error_and_its_twin_is_none(burst, user, case):
    own = [each for each in burst.history() if each["user"] == user]
    errors = [each for each in own if "error" in each]
    assert own and [each["error"] for each in errors] == [kind for kind, _ in case[2]], own
    assert all(words in each.get("detail", "") for each, (_, words) in zip(errors, case[2], strict=True)), errors
    assert not any("phase" in each for each in errors)


def test_a_conversation_keeps_its_credentials_out_of_the_history(burst):
    assert (burst.verdicts()["tasks"], burst.verdicts()["errors"]) == ("pass", "fail"), burst
    own = [each for each in burst.history() if each["user"] == len(CASES) + len(KEPT)]
    assert [(each["name"], each["method"]) for each in own[:2]] == [("task socket", "GET"), ("task", "WS")]
    assert any("abandoned" in each for each in own) and "sec-websocket-protocol" in str(own)
    assert TOKEN not in str(own) and TOKEN[::-1] not in str(own)


def test_the_gate_holds_the_first_message_and_checks_match_keys(cli, write):
    text = """
        @scenario.on_start
        def connect(user):
            for kind in ("count/racy", "store/lossy") if FAULTY else ("count", "store"):
                user.vars[kind[:5]] = user.websocket(f"/{kind}")

        @scenario.task
        def add(user):
            user.vars["count"].send("1")
            user.vars["count"].receive()
            user.vars["store"].send(key := f"k{user.index}")
            user.vars["store"].receive(name="store", key=key)

        scenario.check(checks.Counter("add", path="/", field="count", name="counted"))
        scenario.check(checks.ExactlyOnce("store", path="/", field="stored", name="stored"))
    """
    head = scenario_text(SERVER, load="Burst(users=10, rounds=1)")
    bad, good = (cli("run", write("s.py", head, f"FAULTY = {faulty}", text)) for faulty in (True, False))
    assert bad.checks()["counted"]["observed"] == "a change of 1", bad
    assert "1 lost, such as 'k3'" in bad.checks()["stored"]["message"]
    assert good.code == 0 and good.variant()["rounds"][0]["gate"]["at_gate"] == 10, good


@pytest.fixture(scope="module")
def steady_run(tmp_path_factory):
    text = """
        PATHS = ["/slow/greet", "/ticks", "/ticks/on", "/drop/after", "/silent/greet", "/echo"]
        PATHS += ["/ticks", "/ticks", "/echo"]

        @scenario.on_start
        def connect(user):
            user.vars["s"] = user.websocket(PATHS[user.index], timeout=2)

        @scenario.task
        def task(user):
            socket = user.vars["s"]
            if user.index in (0, 3):
                socket.send("a")
                socket.receive()
                user.sleep(0.2)
            elif user.index == 6:
                socket.receive(), socket.receive()
                with user.websocket("/silent", timeout=1.5) as fresh:
                    fresh.receive()
            elif user.index == 7:
                user.request("DELETE", "/")
                socket.receive()
            elif user.index == 8:
                assert socket.receive(name="none due", until=lambda message: False, abandon_after=0.3) is None
                socket.receive(name="never", abandon_after=0.01)
            else:
                if user.index == 5:
                    for message in ("a", "b", "c", "ignore me"):
                        socket.send(message)
                while True:
                    socket.receive()
    """
    head = scenario_text(SERVER, load="Steady(users=9, duration=1.5)")
    return run_scenario(tmp_path_factory.mktemp("steady"), head, text)


@pytest.fixture(scope="module")
def steady(steady_run):
    tasks = [each for each in steady_run.history() if "phase" not in each]
    return [[each for each in tasks if each["user"] == user] for user in range(9)]


def test_an_answer_that_is_read_one_send_late_keeps_its_latency(steady):
    _, second, *_ = steady[0]
    assert second["body"] == "a" and second["finished"] - second.get("due", second["sent"]) >= 0.1


def test_a_feed_ends_with_the_load_and_a_greeting_is_no_feed(steady):
    assert steady[1][-1]["abandoned"] and len(steady[2]) > 5
    assert not any("error" in each for each in steady[1] + steady[2])
    assert [each.get("error") for each in steady[4]] == [None, "timeout"]


def test_a_feed_that_fell_silent_during_the_load_is_inconclusive(steady_run):
    tasks = steady_run.checks()["tasks"]
    assert tasks["verdict"] == "inconclusive" and "fell silent" in tasks["message"] and "more)" not in tasks["message"]


def test_a_wait_on_a_fresh_socket_or_after_a_write_is_for_no_feed(steady):
    assert [steady[user][-1].get("error") for user in (6, 7)] == ["timeout", "timeout"]


def test_a_name_that_never_got_a_message_is_inconclusive_unless_the_task_asserts_that(steady_run):
    assert steady_run.checks()["unanswered waits"]["message"].startswith("no message ever came for 'never':")


def test_an_answer_that_is_owed_gets_its_time_after_the_load(steady):
    assert [each.get("error") for each in steady[5]] == [None, None, None, "timeout"]


def test_each_use_of_a_dropped_socket_is_an_error(steady):
    first, *later = (each["error"] for each in steady[3])
    assert (first, set(later)) == ("connection lost", {"no connection"}) and len(later) <= 150


def test_over_tls_and_to_no_other_host(cli, write, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    with already_up("sockets.py", "{port}", tmp_path / "server.pem") as port:
        text = f"""
            from loadgen import *
            service = Service(url="https://localhost:{port}", ca="ca.pem")
            scenario = Scenario("tls", service=service, load=Burst(users=1, rounds=1))

            @scenario.task
            def task(user):
                conversation(user)
                user.websocket("wss://localhost:{port}/echo").close(4000)
                assert user.get("/").json()["closed with"] == 4000
                try:
                    user.websocket("ws://127.0.0.1:{port}/echo")
                except ValueError as error:
                    assert "only to the service" in str(error)
                else:
                    assert False, "it went to another origin"
        """
        done = cli("run", write("s.py", text, CONVERSATION))
    assert done.code == 0, done
