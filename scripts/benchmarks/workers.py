"""Whether `loadgen explore` finds a job that is queued before its commit, with Celery, RQ and arq as they come.

The targets: the early variant has one race, of the kind "before commit", and the fixed one passes with no warning.
Each library is installed with uv into an environment of its own, since they need different versions of redis-py.

    python -m scripts.benchmarks.workers [LIBRARY ...] [--runs 3]
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from scripts.benchmarks import rig

SCENARIO = Path(__file__).with_name("worker_service") / "scenario.py"
PACKAGES = {"celery": ["celery", "redis", "packaging"], "rq": ["rq"], "arq": ["arq"]}
BUDGET_S = 300


def install(library: str, folder: Path) -> Path:
    python = folder / "bin" / "python"
    subprocess.run(["uv", "venv", "-q", "--python", sys.executable, folder], check=True)
    subprocess.run(["uv", "pip", "install", "-q", "-p", python, "psycopg[binary]", *PACKAGES[library]], check=True)
    return python


def run_once(library: str, python: Path, out: Path) -> bool:
    began, env = time.monotonic(), os.environ | {"QUEUE": library, "QUEUE_PYTHON": str(python)}
    command = [*rig.LOADGEN, "explore", str(SCENARIO), "--json", "--budget", str(BUDGET_S), "--out", str(out)]
    result = json.loads(subprocess.run(command, env=env, capture_output=True, text=True, check=False).stdout)
    verdicts = {variant["name"]: variant["verdict"] for variant in result["variants"]}
    found = [(race["variant"], race["kind"]) for race in result["races"] + result["warnings"]]
    print(f"  {verdicts}, {found}; {result['explored']['schedules']} schedules, {time.monotonic() - began:.0f} s")
    return verdicts == {"early": "fail", "fixed": "pass"} and found == [("early", "before commit")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("libraries", nargs="*", metavar="LIBRARY", help=", ".join(PACKAGES))
    parser.add_argument("--runs", type=int, default=3, help="how often to explore with each library")
    given = parser.parse_args()
    if given.runs < 1 or not set(given.libraries) <= set(PACKAGES):
        parser.error(f"give at least one run, and choose from {', '.join(PACKAGES)}")
    with rig.scratch() as scratch:
        for library in given.libraries or PACKAGES:
            print(library, flush=True)
            python = install(library, scratch / library)
            right = sum(run_once(library, python, scratch / f"{library}-{number}") for number in range(given.runs))
            print(f"{library}: {right} of {given.runs} right. Targets: {'met' if right == given.runs else 'MISSED'}")


if __name__ == "__main__":
    main()
