"""WebSocket messages a second, and memory for 5,000 open sockets, beside k6. Each tool has one core.

A message is 64 bytes, sent and echoed, and its latency is recorded. The echo server has the other core. loadgen's
coordinator, which writes the history, counts in its CPU time and memory. k6 runs in two ways: with a virtual user for
each socket, as loadgen does, and with 100 sockets for each, which is its leanest.
"""

import contextlib
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from loadgen.machine.needs import free_port
from scripts.benchmarks import rig

BUSY_SOCKETS, OPEN_SOCKETS, SECONDS, TURNS = 200, 5000, 5, 3
# Each of the open sockets sends a message this often.
PAUSE_S = 1

LOADGEN = """
from loadgen import *
scenario = Scenario("bench", service=Service(url="http://{address}"), load=Steady(users={sockets}, duration={seconds}))

@scenario.on_start
def connect(user):
    user.vars["socket"] = user.websocket("/")

@scenario.task
def echo(user):
    socket = user.vars["socket"]
    socket.send("x" * 64)
    socket.receive()
    if {pause_s}:
        user.sleep({pause_s})
"""
# Each socket sends for the whole time from when it opens, so that connecting is not held against k6.
K6 = """
import {{ WebSocket }} from "k6/experimental/websockets";
import {{ Trend }} from "k6/metrics";
export const options = {{
    scenarios: {{ all: {{ executor: "per-vu-iterations", vus: {sockets} / {per_user}, iterations: 1 }} }},
}};
const latency = new Trend("latency"), message = "x".repeat(64);
function open() {{
    const socket = new WebSocket("ws://{address}/");
    let sent, end;
    const send = () => {{ sent = Date.now(); sent < end ? socket.send(message) : socket.close(); }};
    socket.onopen = () => {{ end = Date.now() + {seconds} * 1000; send(); }};
    socket.onmessage = () => {{
        latency.add(Date.now() - sent);
        {pause_s} ? setTimeout(send, {pause_s} * 1000) : send();
    }};
}}
export default function () {{ for (let count = 0; count < {per_user}; count++) open(); }}
export function handleSummary(data) {{ return {{ stdout: String(data.metrics.ws_msgs_received.values.count) }}; }}
"""
TOOLS = {"loadgen": 0, "k6": 1, "k6, 100 a user": 100}


class Measured(NamedTuple):
    messages: int
    cpu_s: float
    server_cpu_s: float
    memory_mb: float


@contextlib.contextmanager
def echo_server() -> Iterator[tuple[psutil.Process, str]]:
    port = free_port()
    with psutil.Popen(rig.pinned("server", [sys.executable, "-m", "scripts.benchmarks.echo_server", port])) as server:
        try:
            rig.wait_for_port(server, port)
            yield server, f"127.0.0.1:{port}"
        finally:
            server.terminate()


def measure(tool: str, sockets: int, pause_s: float) -> Measured:
    """CPU time counts only while the sockets are open. Memory is the most that all the tool's processes held."""
    with rig.scratch() as folder, echo_server() as (server, address):
        terms = {"address": address, "sockets": sockets, "seconds": SECONDS, "pause_s": pause_s}
        if tool == "loadgen":
            (folder / "s.py").write_text(LOADGEN.format(**terms))
            command = [*rig.LOADGEN, "run", "s.py", "--json", "--out", "out"]
        else:
            (folder / "k6.js").write_text(K6.format(**terms, per_user=TOOLS[tool]))
            command = ["k6", "run", "--quiet", "--no-usage-report", "--address=", "k6.js"]
        own_files, samples, memory_mb, most_open = server.num_fds(), [], 0.0, 0
        with (
            (folder / "printed").open("w") as printed,
            psutil.Popen(
                rig.pinned("generator", command), cwd=folder, stdout=printed, stderr=subprocess.DEVNULL
            ) as run,
        ):
            while run.poll() is None:
                with contextlib.suppress(psutil.Error):
                    processes, now_open = [run, *run.children(recursive=True)], server.num_fds() - own_files
                    memory_mb = max(memory_mb, sum(each.memory_info().rss for each in processes) / 1e6)
                    most_open = max(most_open, now_open)
                    if now_open >= 0.99 * sockets:
                        samples.append((sum(map(_cpu_s, processes)), _cpu_s(server)))
                time.sleep(0.1)
        if not samples:
            sys.exit(f"{tool} had at most {most_open:,} of {sockets:,} sockets open at once.")
        cpu_s, server_cpu_s = (last - first for first, last in zip(samples[0], samples[-1], strict=True))
        return Measured(_messages(tool, folder / "printed"), cpu_s, server_cpu_s, memory_mb)


def _cpu_s(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def _messages(tool: str, printed: Path) -> int:
    result = json.loads(printed.read_text())
    if tool != "loadgen":
        return result
    if result["verdict"] == "fail":
        sys.exit(f"loadgen failed: {result['reason']}")
    return result["variants"][0]["requests"]["ok"]


def main() -> None:
    turns = [{tool: measure(tool, BUSY_SOCKETS, 0) for tool in TOOLS} for _ in range(TURNS)]
    rates = {tool: statistics.median(turn[tool].messages / SECONDS for turn in turns) for tool in TOOLS}
    for tool, rate in rates.items():
        own = [turn[tool] for turn in turns]
        cost_us = statistics.median(1e6 * each.cpu_s / each.messages for each in own)
        print(
            f"{tool:15} {rate:7,.0f} messages a second ({', '.join(f'{each.messages / SECONDS:,.0f}' for each in own)})"
            f", {cost_us:.1f} µs of CPU each; the server used {max(each.server_cpu_s for each in own) / SECONDS:.0%}"
        )
    memory = {tool: measure(tool, OPEN_SOCKETS, PAUSE_S).memory_mb for tool in TOOLS}
    for tool, megabytes in memory.items():
        print(f"{tool:15} {megabytes:7,.0f} MB with {OPEN_SOCKETS:,} sockets open")
    for tool in list(TOOLS)[1:]:
        speed, size = rates["loadgen"] / rates[tool], memory["loadgen"] / memory[tool]
        verdict = "met" if speed > 1 > size else "MISSED"
        print(f"loadgen over {tool}: {speed:.2f} of the rate, {size:.2f} of the memory; beating both is {verdict}")
