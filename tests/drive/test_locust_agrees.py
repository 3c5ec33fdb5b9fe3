"""The same locustfile under Locust and under loadgen, against one recording server; and the guard on its hosts."""

import collections
import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.conftest import Finished

FILES = Path(__file__).parent / "locustfiles"
ARGS = ["Slow", "Fast", "Idler", "--shelf", "from-args"]
# Locust's statistics lack these: a `with` block left by an exception, and a request of plain `requests`.
ONLY_OURS = {"Slow rescheduled": (1, 0), "Fast rescheduled": (1, 0), "/ok/plain": (1, 0)}


class Recording(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        seen = self.server.seen
        if self.path != "/":
            seen.append((self.command, self.path, body, tuple(sorted(self.headers.items()))))
        what, _, rest = self.path[1:].partition("/")
        status, headers = 200, {}
        if what == "status":
            status = int(rest)
        elif what == "to":
            status, headers = int(rest[:3]), {"Location": rest[3:]}
        elif what == "away":
            status, headers = 302, {"Location": f"http://{rest}/"}
        elif what == "cookie":
            headers = {"Set-Cookie": "session=a-planted-cookie"}
        elif what == "flaky" and sum(each[1] == self.path for each in seen) < 3:
            status = 503
        echo = json.dumps({"path": self.path, "said": re.findall(r"a-planted-\w+", body.decode())}).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(echo)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(echo)

    do_GET = do_POST = do_DELETE = do_CONNECT = answer

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def recording():
    with ThreadingHTTPServer(("127.0.0.1", 0), Recording) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def python(folder, *arguments, **env):
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")} | env
    command = [sys.executable, "-m", *arguments]
    return subprocess.run(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)


def loadgen(folder, server, load, *flags, **env):
    scenario = f"from loadgen import *\nscenario = Scenario('s', service=Service(url={server.url!r}), load={load})"
    (folder / "s.py").write_text(scenario)
    done = python(folder, "loadgen", "run", "s.py", "--out", "out", *flags, **env)
    assert "Traceback" not in done.stderr, done.stderr
    return Finished(done.returncode, done.stdout, done.stderr, folder / "out")


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tour")
    shutil.copy(FILES / "tour.py", folder)
    (folder / "locust.conf").write_text("exclude-tags = [destructive]\nstop-timeout = 60\n")
    (folder / "pyproject.toml").write_text("[tool.locust]\nshop = 'from-pyproject'\n")

    def env():
        return {"LOCUST_AISLE": "from-env", "FINISHED": str(tmp_path_factory.mktemp("finished"))}

    with recording() as server:
        flags = ["-f", "tour.py", "--headless", "--host", server.url, "--json-file", "stats", *ARGS]
        theirs = python(folder, "locust", *flags, **env())
        their_requests, server.seen = server.seen, []
        ours = loadgen(folder, server, f"Locustfile('tour.py', args={ARGS})", "--processes=2", **env())
    stats = json.loads((folder / "stats.json").read_text())
    return SimpleNamespace(theirs=theirs, their_requests=their_requests, stats=stats, ours=ours, requests=server.seen)


def test_the_server_sees_the_same_requests(both):
    assert collections.Counter(both.requests) == collections.Counter(both.their_requests), both.ours
    paths = collections.Counter(request[1] for request in both.requests)
    assert paths["/ok/from-pyproject/from-env/from-args?page=1"] == 2
    assert (paths["/ok/hello"], paths["/ok/bye?ending=False"], paths["/ok/bye?ending=True"]) == (5, 3, 2)
    assert not paths["/ok/everything"]


def test_the_history_has_each_request_that_the_server_saw(both):
    recorded = collections.Counter((each["method"], each["path"]) for each in both.ours.history())
    assert recorded == collections.Counter(request[:2] for request in both.requests)


def test_names_counts_and_failures_equal_locusts_statistics(both):
    theirs = {entry["name"]: (entry["num_requests"], entry["num_failures"]) for entry in both.stats}
    requests, failures = collections.Counter(), collections.Counter()
    for each in both.ours.history():
        if not each.get("incidental"):
            requests[each["name"]] += 1
            failures[each["name"]] += "error" in each or (400 <= each["status"] < 500 and not each.get("allowed"))
    # The locustfile's own listener keeps this request from Locust's.
    only_ours = ONLY_OURS | {"given up by a listener": (2, 0)}
    assert {name: (requests[name], failures[name]) for name in requests} == theirs | only_ours
    reported = {each["name"]: sum(each["requests"].values()) for each in both.ours.variant()["operations"]}
    assert reported == requests


def test_the_shape_sees_all_processes_users_and_ends_the_round(both):
    saw = [re.findall(r"the shape saw (\d+)", done.stdout + done.stderr) for done in (both.theirs, both.ours)]
    assert [set(each) for each in saw] == [{"0", "7", "4"}] * 2
    assert saw[1].count("7") == 2
    assert both.ours.variant()["load"] == "tour.py, shaped by UpAndDown"


@pytest.mark.parametrize(
    ("name", "status", "outcome", "error", "allowed"),
    [
        ("{} disliked", 200, "unknown", "bad response", False),
        ("{} inner", 200, "ok", None, False),
        ("{} sold out", 409, "failed", None, True),
        ("{} missing", 404, "failed", None, False),
        ("{} excused", 503, "unknown", None, True),
        ("{} rescheduled", 200, "ok", None, False),
        ("log in", 200, "ok", None, False),
        ("moved", 200, "ok", None, False),
        ("to an error", 500, "unknown", "5xx", False),
    ],
)
def test_what_each_kind_of_call_means_to_a_check(both, name, status, outcome, error, allowed):
    names = {name.format("Slow"), name.format("Fast")}
    found = [each for each in both.ours.history() if each["name"] in names]
    meant = [(each["status"], each["outcome"], each.get("error"), each.get("allowed", False)) for each in found]
    assert meant == [(status, outcome, error, allowed)] * 2
    assert all(each["body"] for each in found)


def test_the_tries_of_a_retried_request_may_each_have_taken_effect(both):
    tries = [(each["outcome"], "incidental" in each) for each in both.ours.history() if each["name"] == "retried"]
    assert tries == [("unknown", True), ("unknown", True), ("ok", False)]


def test_keys_are_kept_and_credentials_are_not(both):
    assert [each["key"] for each in both.ours.history() if each["name"] == "/cookie"] == [7, 7]
    assert not [path for path in both.ours.out.rglob("*") if path.is_file() and b"a-planted-" in path.read_bytes()]


def test_every_way_to_name_another_host_is_refused(tmp_path):
    shutil.copy(FILES / "strays.py", tmp_path)
    with recording() as server:
        done = loadgen(tmp_path, server, "Locustfile('strays.py', users=3, duration=0.5)", HTTP_PROXY=server.url)
    ways = dict(re.findall(r"^way (\S+): (.*)", done.stdout + done.stderr, re.MULTILINE))
    assert set(ways) == set(re.findall(r'attempt\(\s*"(\S+)"', (FILES / "strays.py").read_text())), done
    assert not {way: outcome for way, outcome in ways.items() if f"--allow-host {way}.invalid" not in outcome}
    paths = sorted(request[1] for request in server.seen)
    assert paths == ["/away/fast-redirect.invalid", "/away/redirect.invalid", "/ok/near"]
    assert (done.code, "--allow-host" in done.checks()["tasks"]["message"]) == (3, True), done


def test_an_allowed_name_and_its_addresses_pass_the_guard_and_no_others():
    """The look-up is faked and the connection only announced, so nothing leaves the process."""
    code = """if True:
        from loadgen.drive.swarm.host_guard import HostGuard, HostRefused
        import _socket, contextlib, socket, sys

        _socket.getaddrinfo = lambda *_, **__: [(2, 1, 6, "", ("192.0.2.1", 80))]
        refusals = []
        HostGuard(["Tokens.invalid"], refusals.append).install()

        def announce(address):
            with contextlib.suppress(HostRefused), socket.socket() as unused:
                sys.audit("socket.connect", unused, (address, 80))

        announce("192.0.2.1")
        sys.audit("socket.getaddrinfo", "tokens.invalid", 80, 0, 0, 0)
        socket.getaddrinfo("tokens.invalid", 80)
        for address in ("192.0.2.1", "127.0.0.1", "192.0.2.2"):
            announce(address)
        print(*(refusal.split()[0] for refusal in refusals))
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.split() == ["192.0.2.1", "192.0.2.2"], done.stderr
