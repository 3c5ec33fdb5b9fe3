"""Requests a second against nginx with 1,000 connections, each tool on one core and nginx on another.

The tools take turns, three times over, and the median counts. loadgen's coordinator, which writes the history, shares
the one core with its load process. With OTHER_LOADGEN set to the path of another installation's `loadgen` command,
that one takes turns too.
"""

import contextlib
import json
import os
import pty
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from scripts.benchmarks import rig

CONNECTIONS, SECONDS, TURNS = 1000, 5, 3

ONE_NAME = """
from loadgen import *
scenario = Scenario("bench", service=Service(url="{url}"), load=Steady(users={connections}, duration={seconds}))

@scenario.task
def get(user):
    user.get("/")
"""
TWENTY_NAMES = """
from loadgen import *
names = [f"page_{{index}}" for index in range(20)]
scenario = Scenario(
    "bench",
    service=Service(url="{url}"),
    load=Steady(users={connections}, duration={seconds}),
    limits=Limits(per={{name: Limits(p95=10) for name in names}}),
)

for name in names:
    def get(user):
        user.get("/")

    get.__name__ = name
    scenario.task(get)
"""
# This task is as people write them, with a cookie and a bearer header, a JSON body, a key, and an assert on the answer.
ORDER = """
from loadgen import *
scenario = Scenario("bench", service=Service(url="{url}"), load=Steady(users={connections}, duration={seconds}))

@scenario.on_start
def log_in(user):
    user.headers["Authorization"] = "Bearer " + user.post("/login").json()["access_token"]

@scenario.task
def order(user):
    reference = user.unique()
    response = user.post("/orders", json={{"reference": reference, "sku": "A-1", "quantity": 2}}, key=reference)
    assert response.status == 201 and response.json()["status"] == "created"
"""
# Requests are counted from when every user is running, so that Locust's ramp-up is not held against it.
FAST_HTTP_USER = """
import locust, gevent, sys, time
from locust.env import Environment

class User(locust.FastHttpUser):
    host = "{url}"

    @locust.task
    def get(self):
        self.client.get("/")

environment = Environment(user_classes=[User])
environment.create_local_runner().spawn_users({{"User": {connections}}})
total = environment.stats.total
gevent.sleep(2)
before, began = total.num_requests - total.num_failures, time.monotonic()
gevent.sleep({seconds})
print((total.num_requests - total.num_failures - before) / (time.monotonic() - began), flush=True)
"""
K6 = """
import http from "k6/http";
export const options = {{ vus: {connections}, duration: "{seconds}s" }};
export default function () {{ http.get("{url}/"); }}
export function handleSummary(data) {{ return {{ stdout: JSON.stringify(data.metrics.http_reqs.values.rate) }}; }}
"""

# Each ratio is the first over the second, and should be at least the third.
RATIOS = [
    ("loadgen", "FastHttpUser", 9),
    ("loadgen", "k6", 3),
    ("loadgen", "wrk", 0.55),
    ("JSON POST", "loadgen", 0.75),
    ("live view", "loadgen", None),
    ("20 names", "loadgen", 0.95),
    ("loadgen", "other", None),
    ("JSON POST", "other, JSON POST", None),
]


def loadgen(scenario: Path, program: list[str] = rig.LOADGEN, watched: bool = False) -> float:
    with tempfile.TemporaryDirectory() as out:
        command = rig.pinned("generator", [*program, "run", scenario, "--out", out])
        shown = in_a_terminal(command) if watched else rig.output(command)
        path = Path(out, "result.json")
        if not path.exists() or (result := json.loads(path.read_text()))["verdict"] == "fail":
            sys.exit(f"{command} failed:\n{shown[-2000:]}")
    return result["variants"][0]["throughput"]


def in_a_terminal(command: list[str]) -> str:
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm-256color", "COLUMNS": "120", "LINES": "40"}
    shown = b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment), open(ours, "rb", 0) as screen:
        os.close(theirs)
        with contextlib.suppress(OSError):  # That is how a terminal says that its program has ended.
            while part := screen.read(65536):
                shown += part
    if b"\x1b[2K" not in shown:
        sys.exit(f"The live view was never redrawn:\n{shown.decode()}")
    return shown.decode()


def tools(folder: Path, url: str) -> dict[str, Callable[[], float]]:
    """Tools that are compared closely stand side by side, since the machine's speed drifts."""

    def file(name: str, text: str) -> Path:
        (folder / name).write_text(text.format(url=url, connections=CONNECTIONS, seconds=SECONDS))
        return folder / name

    def run(*command: object) -> str:
        return rig.output(rig.pinned("generator", command))

    def wrk() -> float:
        report = run("wrk", "-t1", f"-c{CONNECTIONS}", f"-d{SECONDS}", url)
        return float(re.findall(r"Requests/sec:\s+(\S+)", report)[0])

    other = os.environ.get("OTHER_LOADGEN", "")
    if other and not shutil.which(other):
        sys.exit(f"OTHER_LOADGEN is {other}, which is no program. Give a path such as ../old/.venv/bin/loadgen.")
    one_name, order = file("one_name.py", ONE_NAME), file("order.py", ORDER)
    found = {
        "live view": lambda: loadgen(one_name, watched=True),
        "20 names": lambda: loadgen(file("twenty_names.py", TWENTY_NAMES)),
        "loadgen": lambda: loadgen(one_name),
        "other": lambda: loadgen(one_name, [other]),
        "wrk": wrk,
        "FastHttpUser": lambda: float(run(sys.executable, file("fast.py", FAST_HTTP_USER))),
        "k6": lambda: json.loads(run("k6", "run", "--quiet", "--no-usage-report", "--address=", file("k6.js", K6))),
        "JSON POST": lambda: loadgen(order),
        "other, JSON POST": lambda: loadgen(order, [other]),
    }
    return {name: measure for name, measure in found.items() if other or not name.startswith("other")}


def main() -> None:
    with rig.scratch() as folder, rig.nginx(folder) as url:
        measures = tools(folder, url)
        turns = [{name: measure() for name, measure in measures.items()} for _ in range(TURNS)]
    medians = {name: statistics.median(turn[name] for turn in turns) for name in measures}
    for name, median in medians.items():
        print(f"{name:17} {median:9,.0f} a second ({', '.join(f'{turn[name]:,.0f}' for turn in turns)})")
    for first, second, target in RATIOS:
        if second in medians:
            ratio = medians[first] / medians[second]
            each = ", ".join(f"{turn[first] / turn[second]:.2f}" for turn in turns)
            verdict = f"; the target of {target:g} is {'met' if ratio >= target else 'MISSED'}" if target else ""
            print(f"{first} over {second}: {ratio:.2f} (by turn: {each}){verdict}")
