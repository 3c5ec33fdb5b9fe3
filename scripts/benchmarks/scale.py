"""A burst of 10,000 users, and the memory and judging time of 5 million operations against a tenth of that.

Counter holds each run to nginx's own count of requests. Judging runs from the drain to the end of the command, so it
includes the reports. Memory is the peak resident size of each of our processes.
"""

import contextlib
import json
import shutil
import subprocess
import time
from pathlib import Path

import psutil

from scripts.benchmarks import rig

SCENARIO = """
from loadgen import *
scenario = Scenario("bench", service=Service(url="{url}"), load={load})
looks = []

@scenario.task
def get(user):
    user.get("/")

async def served(state):
    looks.append(1)
    return int((await state.get("/status")).text.splitlines()[2].split()[2]) - len(looks)

scenario.check(checks.Counter(read=served))
"""


def measure(folder: Path, url: str, load: str) -> tuple[dict, dict[str, float], float]:
    """Returns the variant's result, the peak megabytes by process, and the seconds of judging."""
    (folder / "bench.py").write_text(SCENARIO.format(url=url, load=load))
    peaks: dict[str, float] = {}
    command = [*rig.LOADGEN, "run", folder / "bench.py", "--out", folder / "out"]
    with subprocess.Popen(
        rig.pinned("generator", command), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as run:
        history, size, drained = folder / "out/variants/default/history.jsonl", 0, 0.0
        while run.poll() is None:
            with contextlib.suppress(psutil.Error, OSError, IndexError):
                for process in (psutil.Process(run.pid), *psutil.Process(run.pid).children()):
                    words = " ".join(process.cmdline())
                    name = "load process" if "swarm" in words else "guardian" if "guardian" in words else "coordinator"
                    kilobytes = Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]
                    peaks[name] = max(peaks.get(name, 0), int(kilobytes) * 1024 / 1e6)
                if history.stat().st_size > size:
                    size, drained = history.stat().st_size, time.monotonic()
            time.sleep(0.05)
    judging_s = time.monotonic() - drained
    variant = json.loads((folder / "out/result.json").read_text())["variants"][0]
    shutil.rmtree(folder / "out")
    memory = ", ".join(f"{name} {peak:.0f} MB" for name, peak in peaks.items())
    counted = variant["checks"][0]["message"]
    print(f"{load}: {variant['verdict']}, Counter {counted}; {memory}; judged in {judging_s:.1f} s", flush=True)
    return variant, peaks, judging_s


def main() -> None:
    with rig.scratch() as folder, rig.nginx(folder) as url:
        burst, _, _ = measure(folder, url, "Burst(users=10_000, rounds=2)")
        print(f"At the gate: {[round['gate']['at_gate'] for round in burst['rounds']]}")
        trial, _, _ = measure(folder, url, "Steady(users=1000, duration=3)")
        seconds = 5.5e6 / trial["throughput"]
        small, _, small_s = measure(folder, url, f"Steady(users=1000, duration={seconds / 10:.1f})")
        large, peaks, large_s = measure(folder, url, f"Steady(users=1000, duration={seconds:.0f})")
    times = large["requests"]["ok"] / small["requests"]["ok"]
    print(f"{times:.1f} times the operations took {large_s / small_s:.1f} times as long to judge.")
    print(f"The largest process peaked at {max(peaks.values()):.0f} MB. Target: under 500 MB at 5 million operations.")
