"""A burst that fails runs again one user at a time, and a burst can have the service restarted for it."""

import itertools
import json

import pytest

import loadgen
from loadgen.commands.run import serial

APP = """
    import json, os, sys, threading
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    state, lock, arrivals = {"racy": 0, "wrong": 0, "requests": 0}, threading.Lock(), threading.Barrier(2)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with lock:
                state["requests"] += 1
                body = json.dumps(state).encode()
            with open("requests.log", "a") as log:
                log.write(f"{os.getpid()} {self.path}\\n")
            if self.path == "/add":
                seen = state["racy"]
                if first_stage:  # The burst is made to lose an update, whatever the machine's speed.
                    arrivals.wait()
                with lock:
                    state["racy"], state["wrong"] = seen + 1, state["wrong"] + 2
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    first_stage = not os.path.exists("requests.log")
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""
SCENARIO = """
    from loadgen import *

    scenario = Scenario("s", service=Service("{python} app.py {port}"), load=Burst(users=4, rounds=1), %s)

    @scenario.task
    def add(user):
        user.get("/add")

    @scenario.invariant
    async def racy(state):
        assert (await state.get("/")).json()["racy"] == len(state.history)

    @scenario.invariant
    async def wrong(state):
        assert (await state.get("/")).json()["wrong"] == len(state.history)
"""


@pytest.fixture(autouse=True)
def service(monkeypatch, write):
    monkeypatch.delenv("LOADGEN_SERIAL")
    write("app.py", APP)


def test_a_race_is_told_from_a_plain_bug(cli, write):
    write("scenario.py", SCENARIO % "upstream=Upstream()")
    done = cli("run", "scenario.py", "--processes", 2)
    assert done.code == 1, done
    assert {name: check["serially"] for name, check in done.checks().items()} == {
        "racy": "pass",
        "wrong": "fail",
        "errors": None,
    }
    assert done.variant()["notes"] == [
        '"wrong" fails serially too: this is no race. See variants/default/serial.',
        '"racy" holds with one user at a time, so this is a race.',
        "To find its lines, if it goes through a store: loadgen explore scenario.py",
    ]
    assert "fails serially too: this is no race" in done.stdout
    assert "Look for a plain bug" in (done.out / "brief.md").read_text()
    assert done.variant()["requests"]["ok"] == 4
    lines = (done.out / "variants/default/serial/history.jsonl").read_text().splitlines()
    turns = sorted(map(json.loads, lines), key=lambda each: each["sent"])
    assert sorted(each["user"] for each in turns) == [0, 1, 2, 3]
    assert all(one["finished"] <= other["sent"] for one, other in itertools.pairwise(turns))


def test_users_that_the_time_limit_leaves_out_are_counted(write, tmp_path, monkeypatch):
    monkeypatch.setattr(serial, "WITHIN_S", 1e-9)
    [variant] = loadgen.run(write("scenario.py", SCENARIO % ""), out=tmp_path / "run").variants
    assert variant.verdict == "fail"
    assert "The serial run ended early, and left out 4 users' turns." in variant.notes
    assert not any(note.endswith("this is a race.") or "no race" in note for note in variant.notes)
    assert "loadgen suspects" in variant.notes[-1]


def test_it_can_be_turned_off(cli, write):
    write("scenario.py", SCENARIO % "")
    done = cli("run", "scenario.py", "--no-serial")
    assert (done.code, done.variant()["notes"]) == (1, []), done
    assert not (done.out / "variants/default/serial").exists()


def test_after_a_restart_the_burst_is_all_that_the_service_is_sent(cli, write, tmp_path):
    scenario = """
        from loadgen import *

        scenario = Scenario(
            "s",
            service=Service("{python} app.py {port}", ready="/ready"),
            load=Burst(users=3, rounds=2, restart=True, stagger_every=2),
        )
        scenario.check(checks.Conserved(path="/baseline", field="racy"))

        @scenario.prepare
        def look(user):
            user.get("/prepare")

        @scenario.task
        def first(user):
            assert user.get("/first").json()["requests"] <= 3
    """
    write("scenario.py", scenario)
    done = cli("run", "scenario.py")
    assert done.code == 0, done
    by_process = {}
    for pid, path in map(str.split, (tmp_path / "requests.log").read_text().splitlines()):
        by_process.setdefault(pid, []).append(path)
    assert [paths[:3] for paths in by_process.values() if "/first" in paths] == [["/first"] * 3] * 2


def test_a_service_given_by_url_cannot_be_restarted(cli, write):
    text = SCENARIO.replace('"{python} app.py {port}"', 'url="http://127.0.0.1:1"').replace("rounds=1", "restart=True")
    write("scenario.py", text % "")
    done = cli("run", "scenario.py")
    assert done.code == 2
    assert "restart=True needs a service that loadgen started" in done.stderr


def test_a_serial_failure_may_be_a_race_where_work_follows_the_answer(write, tmp_path):
    [variant] = loadgen.run(write("scenario.py", SCENARIO % "settle=0.1"), out=tmp_path / "run").variants
    assert variant.notes[0].startswith('"wrong" fails with one user at a time too. That may still be a race')
    assert not any("no race" in note for note in variant.notes)
