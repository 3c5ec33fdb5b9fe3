"""`capacity` on examples/checkout, whose Celery worker is slowed to 10 jobs a second. Flags go to `capacity`."""

import shutil
import sys
from pathlib import Path

from scripts.benchmarks import rig

EXAMPLE = Path(__file__).parents[2] / "examples" / "checkout"
KNOWN_PER_S, TOLERANCE, WORKER = 10, 0.15, "the worker charger"


def main() -> None:
    with rig.scratch() as scratch:
        folder = shutil.copytree(EXAMPLE, scratch / "checkout", ignore=shutil.ignore_patterns(".venv"))
        (folder / ".venv").symlink_to(sys.prefix)
        result = rig.result("capacity", folder / "release.py", "--variant", "slow-worker", *sys.argv[1:])
    found = result["capacity"]
    for step in found["steps"]:
        print(f"{step['level']:4g} a second for {step['duration_s']:4.1f} s: {step['reason'] or 'held'}")
    off = found["per_second"] / KNOWN_PER_S - 1
    print(f"{found['per_second']:g} a second ({off:+.0%} of the worker's rate), in {result['duration_s']:.0f} s")
    print(f"What gave out: {found['gave_out']}")
    if abs(off) > TOLERANCE or not found["gave_out"].startswith(f"{WORKER},"):
        sys.exit(f"It must come within {TOLERANCE:.0%} of {KNOWN_PER_S} a second, and name {WORKER} alone.")
