import subprocess
import sys

import msgspec
import pytest
import trustme

from loadgen import Locustfile
from loadgen.errors import UsageError
from tests.drive.test_gate import AGREES
from tests.servers import already_up, scenario_text

WEIGHTS_AND_WAITS = """
    import time
    from locust import HttpUser, between, task

    class Shopper(HttpUser):
        host = "http://127.0.0.1:1"
        wait_time = between(0.01, 0.05)

        def on_start(self):
            self.client.post("/cookie", data="session=a-planted-cookie")

        @task
        def look(self):
            self.client.get("/echo")
            self.client.get("/status/302")

        @task(3)
        def items(self):
            for item in range(3):
                self.client.get(f"/late/0.05?id={item}", name="/http")
                time.sleep(0.01)
"""
FAST_AND_CHECKED = """
    from locust import FastHttpUser, constant, task

    class Reader(FastHttpUser):
        weight = 3

        @task
        def read(self):
            with self.client.get("/echo", catch_response=True, name="/fast") as response:
                self.client.get("/status/302")
                if response.json()["method"] != "GET":
                    response.failure("wrong method")

    class Writer(FastHttpUser):
        fixed_count = 1
        wait_time = constant(0.02)

        @task
        def write(self):
            with self.rest("POST", "/echo", json={"a": 1}) as response:
                assert response.js["size"]
            with self.client.get("/status/503", catch_response=True) as response:
                response.success()
"""
TASK_SETS_AND_EVENTS = """
    from locust import HttpUser, SequentialTaskSet, constant_throughput, events, tag, task

    @events.init_command_line_parser.add_listener
    def add_options(parser):
        parser.add_argument("--shop", default="main")

    @events.test_start.add_listener
    def on_test_start(environment, **_):
        environment.started = True

    class Checkout(SequentialTaskSet):
        @tag("cart")
        @task
        def fill(self):
            assert self.user.environment.started
            self.client.post(f"/ok/{self.user.environment.parsed_options.shop}", name="/sets")

        @task
        def pay(self):
            self.client.post("/late/0.2")
            self.interrupt()

    class Buyer(HttpUser):
        tasks = [Checkout]
        wait_time = constant_throughput(20)

        def on_stop(self):
            self.client.post("/ok/logout")
"""
LOAD = 'Locustfile("locustfile.py", users=6, duration=1)'


def variants(*names):
    return f"variants={ {name: {} for name in names} }"


def test_a_locustfile_runs_unchanged_and_the_counts_equal_the_servers(cli, write):
    write("load/locustfile.py", WEIGHTS_AND_WAITS, FAST_AND_CHECKED, TASK_SETS_AND_EVENTS)
    write("load/locust.conf", "users = 8\nrun-time = 1s\nhost = http://replaced.invalid")
    scenario = scenario_text(options=variants("a", "b"), load="Locustfile('load/locustfile.py')")
    done = cli("run", write("s.py", scenario, AGREES))
    assert done.code == 0, done
    history = done.history("b")
    for name in ("/http", "/fast", "/sets"):
        items = [operation for operation in history if operation["name"] == name]
        assert items
        assert all(operation["outcome"] == "ok" and operation["body"] for operation in items)
    assert len({operation["user"] for operation in history}) == 8
    assert done.variant("b")["load"] == "8 users of load/locustfile.py for 1 s"
    assert not [path for path in done.out.rglob("*") if path.is_file() and b"a-planted-cookie" in path.read_bytes()]


def test_its_failures_time_outs_and_refused_connections(cli, write):
    text = """
        import contextlib, time
        from gevent.event import Event
        from locust import FastHttpUser, HttpUser, LoadTestShape, constant, task

        ready, finished, gone = [], [], Event()

        def call(user):
            name = type(user).__name__
            with user.client.get("/ok", catch_response=True, name=f"{name} disliked") as response:
                response.failure(ValueError("not what I wanted"))
            user.client.post("/hang", name=f"{name} hang")
            user.client.post("/short", name=f"{name} short")
            with user.client.post("/short", name=f"{name} excused", catch_response=True) as response:
                response.success()
            with contextlib.suppress(Exception):
                user.client.post("/short", name=f"{name} streamed", stream=True).content
            assert user.client.get("/ok", name=f"{name} whole", stream=True).content
            ready.append(user)
            if len(ready) == 2:
                user.client.post("/exit")
                time.sleep(0.3)
                gone.set()
            gone.wait()
            user.client.post("/long-enough-to-be-cut-from-a-message" * 9, name=f"{name} refused")
            finished.append(user)

        class Slow(HttpUser):
            wait_time, tasks = constant(600), [call]

        class Fast(FastHttpUser):
            wait_time, tasks = constant(600), [call]

        class UntilDone(LoadTestShape):
            def tick(self):
                return None if len(finished) == 2 else (2, 2)
    """
    write("locustfile.py", text)
    done = cli("run", write("s.py", scenario_text(options="timeout=0.5", load=LOAD)))
    found = {operation["name"]: (operation["outcome"], operation.get("error")) for operation in done.history()}
    expected = {
        "disliked": ("unknown", "bad response"),
        "hang": ("unknown", "timeout"),
        "short": ("unknown", "connection lost"),
        "excused": ("unknown", "connection lost"),
        "streamed": ("ok", None),
        "streamed (body)": ("unknown", "connection lost"),
        "whole": ("ok", None),
        "refused": ("failed", "no connection"),
    }
    assert found.pop("/exit")
    assert found == {f"{user} {name}": each for user in ("Slow", "Fast") for name, each in expected.items()}
    assert "UntilDone decides the users and the end" in done.stdout + done.stderr


def test_a_kill_or_the_end_hides_no_request_that_hangs(cli, write):
    text = """
        import gevent
        from locust import HttpUser, task

        class Caller(HttpUser):
            @task
            def call(self):
                given_up = gevent.spawn(self.client.get, "/hang", name="given up")
                given_up.join(0.1)
                given_up.kill()
                self.poller = gevent.spawn_later(1.5, self.client.get, "/hang", name="poller")
                gevent.spawn_later(1.4, self.client.get, "/hang", name="spawned")
                gevent.sleep(1)
                self.client.get("/hang", name="stopped")

            def on_stop(self):
                self.poller.kill()
    """
    write("locustfile.py", text)
    write("locust.conf", "stop-timeout = 1")
    load = 'Locustfile("locustfile.py", users=1, duration=0.3)'
    done = cli("run", write("s.py", scenario_text(options="timeout=0.8", load=load)))
    errors = {each["name"]: each.get("error") for each in done.history()}
    assert errors.pop("poller") is None
    assert errors == dict.fromkeys(("given up", "spawned", "stopped"), "timeout"), done


def test_what_a_client_would_hide_is_an_error_and_a_task_that_never_ran_is_named(cli, write):
    text = """
        import time
        import gevent
        from locust import FastHttpUser, HttpUser, LoadTestShape, TaskSet, constant, tag, task

        finished = []

        def deadlines(user):
            for path, seconds in (("/hang", 0.1), ("/ok", 20)):
                with gevent.Timeout(seconds, False):
                    user.client.get(path, name=f"{type(user).__name__} {path}")

        class Inner(TaskSet):
            @task
            def reached(self):
                finished.append(self)
                self.wait_time = lambda: 600

            @task
            def too_late(self):
                pass

        class Slow(HttpUser):
            tasks = {deadlines: 1000, Inner: 1}

        class Fast(FastHttpUser):
            wait_time = constant(600)

            @task
            def call(self):
                deadlines(self)
                for _ in range(4):
                    self.client.put("/drop")
                for idle_s in (0, 0, 1):
                    time.sleep(idle_s)
                    self.client.get("/peer")
                finished.append(self)

            @tag("left-out")
            @task
            def left_out(self):
                pass

        class UntilDone(LoadTestShape):
            def tick(self):
                return None if len(finished) == 2 else (2, 2)
    """
    write("locustfile.py", text)
    done = cli("run", write("s.py", scenario_text(load='Locustfile("locustfile.py", exclude_tags=["left-out"])')))
    history = done.history()
    errors = sorted((each["name"], each["error"]) for each in history if "error" in each)
    assert errors == [("/drop", "connection lost"), ("Fast /hang", "timeout"), ("Slow /hang", "timeout")], done
    assert done.code == 1 and done.checks()["unrun tasks"]["message"].startswith("Inner.too_late never ran")
    before, last, after = (each for each in history if each["name"] == "/peer")
    assert before["body"] == last["body"]
    assert last["body"] != after["body"] or after["sent"] - last["finished"] > 1.1


def test_every_client_trusts_the_services_ca_and_duration_cuts_an_endless_shape(cli, write, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    text = """
        import requests
        from locust import FastHttpUser, HttpUser, LoadTestShape, constant, tag, task

        class Slow(HttpUser):
            wait_time = constant(600)

            @tag("chosen")
            @task
            def call(self):
                self.client.get("/echo", name="slow")
                requests.get(f"{self.host}/echo")
                self.client.mount("https://", requests.adapters.HTTPAdapter())
                self.client.get("/echo", name="mounted")

            @task(1000)
            def untagged(self):
                self.client.get("/status/500")

        class Fast(FastHttpUser):
            wait_time, insecure = constant(600), False

            @tag("chosen")
            @task
            def call(self):
                self.client.get("/echo", name="fast")

        class Endless(LoadTestShape):
            def tick(self):
                return 2, 2
    """
    write("locustfile.py", text)
    with already_up("wild.py", "{port}", tmp_path / "server.pem") as port:
        scenario = f"""
            from loadgen import *
            service = Service(url="https://localhost:{port}", ca="ca.pem", headers={{"X-Shop": "main"}})
            scenario = Scenario("tls", service=service, load=Locustfile("locustfile.py", tags="chosen"))
        """
        done = cli("run", write("s.py", scenario), "--duration", 0.3)
    assert done.code == 0, done
    assert {each["name"] for each in done.history() if "x-shop" in each["body"]} == {"slow", "/echo", "mounted", "fast"}
    assert done.variant()["load"] == "locustfile.py, shaped by Endless"


def test_a_locustfile_that_is_broken_or_given_as_the_scenario(cli, write):
    as_scenario = cli("run", write("locustfile.py", "from locust import HttpUser\nundefined"))
    broken = cli("run", write("s.py", scenario_text(load=LOAD)))
    write("locustfile.py", WEIGHTS_AND_WAITS)
    write("locust.conf", "exclude-tag = slow\nusers = many")
    mistyped = cli("run", "s.py")
    assert (as_scenario.code, "load=Locustfile(" in as_scenario.stderr) == (2, True), as_scenario
    assert (broken.code, "NameError" in broken.stderr) == (2, True), broken
    assert (mistyped.code, "'many'" in mistyped.stderr, "locust.conf" in mistyped.stderr) == (2, True, True), mistyped


MISHAPS = {
    "task": ("fail", "in a task"),
    "on_stop": ("fail", "in on_stop"),
    "own_stop": ("fail", "in on_stop"),
    "listener": ("fail", "in a listener"),
    "exit_code": ("fail", "exit_code"),
    "own_event": ("fail", "gone"),
    "quit": ("inconclusive", "stopped the test"),
    "shape": ("inconclusive", "ZeroDivisionError"),
}


def test_what_locust_would_only_log_decides_the_verdict(cli, write):
    text = f"""
        from locust import HttpUser, LoadTestShape, constant, events, task
        from locust.exception import StopUser

        to_come = {[*MISHAPS, "none"]}

        class Caller(HttpUser):
            wait_time = constant(0.1)

            @task
            def call(self):
                self.client.get("/ok")
                assert to_come[0] != "task", "in a task"
                if to_come[0] == "own_event":
                    gone = OSError("gone")
                    events.request.fire(request_type="x", name="x", response_time=1, response_length=0, exception=gone)
                if to_come[0] == "own_stop":
                    raise StopUser
                if to_come[0] == "quit":
                    self.environment.runner.quit()

            def on_stop(self):
                assert to_come[0] not in ("on_stop", "own_stop"), "in on_stop"

        class One(LoadTestShape):
            def tick(self):
                return 1, 1 / (to_come[0] != "shape")

        @events.test_stop.add_listener
        def stop(**_):
            assert to_come[0] != "listener", "in a listener"

        @events.quitting.add_listener
        def end(environment, **_):
            environment.process_exit_code = int(to_come.pop(0) == "exit_code")
    """
    write("locustfile.py", text)
    done = cli("run", write("s.py", scenario_text(options=variants(*MISHAPS, "none"), load=LOAD)), "--duration", 0.2)
    for name, (verdict, words) in MISHAPS.items():
        assert (done.variant(name)["verdict"], words in done.checks(name)["tasks"]["message"]) == (verdict, True), done
    assert done.variant("none")["verdict"] == "pass", done


def test_a_default_yields_to_locusts_settings_and_a_given_value_does_not():
    load = Locustfile("f.py", tags="a b")
    assert (load.users, load.duration, load.defaulted, load.tags) == (50, 10, ("users", "duration"), ("a", "b"))
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(load), type=Locustfile) == load
    assert Locustfile("f.py", users=50).defaulted == load.overridden(users=50).defaulted == ("duration",)
    assert (load.overridden().cut, load.overridden(duration=3).cut, load.warm_up().cut) == (False, True, True)
    with pytest.raises(UsageError, match="exclude_tags=3; give a list of strings"):
        Locustfile("f.py", exclude_tags=3)


def test_a_tick_at_the_moment_of_the_end_does_not_start_the_test_anew():
    code = """if True:
        from loadgen.drive.swarm.locust_runner import SharingRunner
        import gevent, gevent.event, locust, types
        from locust.env import Environment

        ticking, may_tick, starts = gevent.event.Event(), gevent.event.Event(), []

        class Idle(locust.User):
            wait_time, tasks = locust.constant(60), [lambda user: None]

        class Shape(locust.LoadTestShape):
            def tick(self):
                if not starts:
                    return 100, 1
                ticking.set()
                may_tick.wait()
                return 2, 1

        environment = Environment(user_classes=[Idle], shape_class=Shape())
        environment.events.test_start.add_listener(lambda **_: starts.append(1))
        runner = SharingRunner(environment, print)
        runner.begin(types.SimpleNamespace(process_index=0, process_count=1, patience_s=5))
        runner.start_shape()
        ticking.wait()
        may_tick.set()
        runner.finish()
        gevent.sleep(0.05)
        print(len(starts), runner.users_here)
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.split() == ["1", "0"], done.stderr


def test_the_private_names_of_locust_that_we_rely_on():
    code = """if True:
        import gevent, gevent.pool, locust
        from locust.env import Environment
        from locust.user.task import LOCUST_STATE_STOPPING, LOCUST_STATE_WAITING

        class Probe(locust.User):
            wait_time, tasks = locust.constant(0.01), [lambda user: None]

        user = Probe(Environment())
        greenlet = user.start(gevent.pool.Group())
        assert greenlet.args == (user,) and user._state is None
        gevent.sleep(0)
        assert user._state == LOCUST_STATE_WAITING
        user._state = LOCUST_STATE_STOPPING
        greenlet.get(timeout=20)
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert not done.returncode, f"Locust stops its users in another way. Adapt swarm/locust_runner.py.\n{done.stderr}"
