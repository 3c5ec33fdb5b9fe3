"""How long `loadgen trace` of ten tasks takes after start-up. The target is under 10 s.

The service is Django with Postgres, Redis, the upstream, a queue worker and a polling thread; half the tasks write.
Time runs from the scenario's first hook to the end of the command, so it includes taking down and the reports.
"""

import shutil
import statistics
import sys
import time
from pathlib import Path

from scripts.benchmarks import rig

SHOP = Path(__file__).parents[2] / "tests" / "trace" / "shop"
RUNS, TASKS, TARGET_S = 3, 10, 10
TEN_TASKS = """
import pathlib, time

scenario.tasks.clear()

@scenario.before_round
async def note_the_time(state):
    if state.round == 0:
        pathlib.Path(__file__).with_name("began").write_text(str(time.time()))

def add(name, method, path):
    def task(user):
        user.request(method, path)

    task.__name__ = name
    scenario.task(task)

for number in range(5):
    add(f"books_{number}", "GET", "/books")
    add(f"order_{number}", "POST", "/order")
"""


def once() -> float:
    with rig.scratch() as folder:
        shutil.copy(SHOP / "app.py", folder)
        (folder / "scenario.py").write_text((SHOP / "scenario.py").read_text() + TEN_TASKS)
        result = rig.result("trace", folder / "scenario.py")
        if result["verdict"] != "pass" or len(result["trace"]) != TASKS:
            sys.exit(f"The trace is not of {TASKS} good requests: {result['reason']}")
        return time.time() - float((folder / "began").read_text())


def main() -> None:
    times = [once() for _ in range(RUNS)]
    print(
        f"{TASKS} tasks: {statistics.median(times):.1f} s, the median of {RUNS} runs from {min(times):.1f} to "
        f"{max(times):.1f} s. Target of {TARGET_S} s: {'met' if max(times) < TARGET_S else 'MISSED'}"
    )
