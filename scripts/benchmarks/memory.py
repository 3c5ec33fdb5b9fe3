"""Peak memory for a burst of 1,000 answers of 60 KB, beside the same burst with answers of 2 bytes."""

import contextlib
import subprocess
import sys
import time
from pathlib import Path

import psutil

from scripts.benchmarks import rig

USERS = 1000
SERVICE = """
import os

BODY = b"x" * int(os.environ["BYTES"])

async def app(scope, receive, send):
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"%d" % len(BODY))]})
    await send({"type": "http.response.body", "body": BODY})
"""
SCENARIO = """
from loadgen import Burst, Scenario, Service

command = "{python} -m uvicorn answers:app --port {port} --no-access-log --lifespan off"
scenario = Scenario("memory", service=Service(command, env={"BYTES": "%d"}), load=Burst(users=%d, rounds=3))

@scenario.task
def read(user):
    user.get("/")
"""


def _high_water_mb(process: psutil.Process) -> float:
    """Reads the kernel's own record, so that a peak between two samples is not missed."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def peaks(answer_bytes: int) -> dict[str, float]:
    found = {}
    with rig.scratch() as folder:
        (folder / "answers.py").write_text(SERVICE)
        (folder / "scenario.py").write_text(SCENARIO % (answer_bytes, USERS))
        command = [*rig.LOADGEN, "run", "scenario.py", "--out", "out"]
        with psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
            while run.poll() is None:
                with contextlib.suppress(psutil.Error, OSError, IndexError):
                    found["coordinator"] = _high_water_mb(run)
                    for child in run.children():
                        if "loadgen.drive.swarm" in child.cmdline():
                            found["load process"] = _high_water_mb(child)
                time.sleep(0.02)
        if run.returncode not in (0, 3):
            sys.exit(f"The run exited with code {run.returncode}.")
    return found


def main() -> None:
    small, large = peaks(2), peaks(60_000)
    for name, peak in large.items():
        print(f"{name}: {peak:.0f} MB, against {small[name]:.0f} MB")
    growth = sum(large.values()) - sum(small.values())
    print(f"together: {sum(large.values()):.0f} MB; the growth is {growth / (USERS * 0.06):.1f} times a round's bodies")
