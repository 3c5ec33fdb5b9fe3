"""Peak memory over a steady run, beside one that is ten times as long.

SOAK_SECONDS sets the length of the long one. The load is a fixed rate, so that the two differ in nothing else. The
coordinator's peak is given up to the end of the load too, since judging then sorts every latency.
"""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

from scripts.benchmarks import rig

PER_SECOND = 3000
SCENARIO = """
from loadgen import *
load = Rate(per_second={per_second}, duration={seconds}, users=200)
scenario = Scenario("soak", service=Service(url="{url}"), load=load)

@scenario.on_start
def log_in(user):
    user.headers["Authorization"] = "Bearer " + user.post("/login").json()["access_token"]

@scenario.task
def order(user):
    reference = user.unique()
    assert user.post("/orders", json={{"reference": reference}}, key=reference).status == 201
"""


def peaks(url: str, seconds: float) -> dict[str, float]:
    found, size = {}, 0
    with rig.scratch() as folder:
        (folder / "soak.py").write_text(SCENARIO.format(url=url, per_second=PER_SECOND, seconds=seconds))
        history = folder / "out/variants/default/history.jsonl"
        command = [*rig.LOADGEN, "run", "soak.py", "--out", "out"]
        with psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
            while run.poll() is None:
                with contextlib.suppress(psutil.Error, OSError, IndexError):
                    earlier = found.get("coordinator, with judging")
                    found["coordinator, with judging"] = _high_water_mb(run)
                    for child in run.children():
                        if "loadgen.drive.swarm" in child.cmdline():
                            found["load process"] = _high_water_mb(child)
                    # The history has grown since the earlier reading, so that one was taken under load.
                    if earlier and (grown := history.stat().st_size) > size:
                        size, found["coordinator, under load"] = grown, earlier
                time.sleep(0.1)
        if run.returncode not in (0, 3):
            sys.exit(f"The run exited with code {run.returncode}.")
    return found


def _high_water_mb(process: psutil.Process) -> float:
    return int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def main() -> None:
    seconds = float(os.environ.get("SOAK_SECONDS", 120))
    with rig.scratch() as folder, rig.nginx(folder) as url:
        short, long = peaks(url, seconds / 10), peaks(url, seconds)
    more_operations = 0.9 * seconds * PER_SECOND
    for name, peak in sorted(long.items()):
        print(
            f"{name}: {short[name]:.1f} MB in {seconds / 10:g} s and {peak:.1f} MB in {seconds:g} s, which is "
            f"{peak / short[name]:.2f} times, or {(peak - short[name]) * 1e6 / more_operations:.1f} bytes an operation"
        )
