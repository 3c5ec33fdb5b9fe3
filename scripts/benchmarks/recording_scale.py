"""What recording and exploring a large pytest suite cost: 200 and 2,000 requests over 40 operations.

The targets: it is recorded at under 3 times its own time and explored within the default budget, and ten times the
requests cost no more than ten times the time and disk. The service and the suite are in recording_service/.

    python -m scripts.benchmarks.recording_scale [REQUESTS ...] [--keep FOLDER]
"""

import argparse
import asyncio
import contextlib
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from loadgen.machine.workspace import Workspace
from loadgen.scenario import loader
from loadgen.stage.plan import make_plan
from loadgen.stage.stage import open_stage
from scripts.benchmarks import rig

SERVICE = Path(__file__).with_name("recording_service")
SUITE = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", str(SERVICE / "suite.py")]
MOST_SLOWDOWN = 3


@dataclass
class Cost:
    seconds: float
    disk_bytes: int
    met: bool


async def own_time_s(requests: int) -> float:
    """Times the suite against a fresh service, with no proxy and no tap."""
    scenario = loader.load(loader.find(SERVICE / "scenario.py"))
    plan = make_plan(scenario, "default", scenario.variant("default"), ())
    with Workspace() as workspace:
        async with open_stage(scenario, plan, workspace, workspace.scratch(), "127.0.0.1", lambda env, _: env) as stage:
            env = os.environ | {"LOADGEN_URL": stage.client.target.url, "REQUESTS": str(requests)}
            began = time.monotonic()
            await asyncio.to_thread(subprocess.run, SUITE, env=env, check=True, stdout=subprocess.DEVNULL)
            return time.monotonic() - began


def size_of(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                total += os.lstat(os.path.join(parent, name)).st_size
    return total


def measure(requests: int, folder: Path) -> Cost:
    """Disk is the most that the scratch folders, with Postgres's own, and the run folder held together."""
    own_s = asyncio.run(own_time_s(requests))
    (scratch := folder / "tmp").mkdir(parents=True)
    env = os.environ | {"TMPDIR": str(scratch), "REQUESTS": str(requests)}
    command = [*rig.LOADGEN, "explore", str(SERVICE / "scenario.py"), "--out", str(folder / "run"), "--", *SUITE]
    began, disk, memory = time.monotonic(), 0, 0
    with psutil.Popen(command, env=env, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            disk = max(disk, size_of(folder))
            with contextlib.suppress(psutil.Error):
                memory = max(memory, process.memory_info().rss)
                process.wait(1)
    seconds, result = time.monotonic() - began, json.loads((folder / "run/result.json").read_text())
    if not (explored := result["explored"]) or not explored["recordings"]:
        raise SystemExit(f"The suite was not recorded: {result['reason']}")
    recorded = explored["recordings"][0]
    print(
        f"{recorded['requests']:,} requests, {len(explored['operations'])} operations: {own_s:.1f} s alone, "
        f"{recorded['duration_s']:.1f} s recorded ({recorded['duration_s'] / own_s:.2f} times); {result['verdict']} "
        f"after {explored['pairs']} pairs and {explored['schedules']} schedules, {seconds:.1f} s in all; "
        f"at most {disk / 2**20:.0f} MiB of disk, and {memory / 2**20:.0f} MiB of memory in the main process",
        flush=True,
    )
    if result["verdict"] != "pass":
        print(f"  {result['reason']}")
    return Cost(seconds, disk, result["verdict"] == "pass" and recorded["duration_s"] < MOST_SLOWDOWN * own_s)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sizes", nargs="*", type=int, default=[200, 2000], metavar="REQUESTS")
    parser.add_argument("--keep", type=Path, help="a new folder in which to keep the run folders")
    given = parser.parse_args()
    sizes = sorted(set(given.sizes))
    with rig.scratch() as scratch:
        scratch.chmod(0o755)  # Under root, Postgres runs as nobody, and would keep its files where they go uncounted.
        costs = [measure(size, (given.keep or scratch).absolute() / str(size)) for size in sizes]
    growth = sizes[-1] / sizes[0]
    slower, larger = costs[-1].seconds / costs[0].seconds, costs[-1].disk_bytes / costs[0].disk_bytes
    met = all(cost.met for cost in costs) and max(slower, larger) <= growth
    print(
        f"{growth:g} times the requests took {slower:.1f} times the time and {larger:.1f} times the disk. "
        f"Targets: {'met' if met else 'MISSED'}"
    )


if __name__ == "__main__":
    main()
