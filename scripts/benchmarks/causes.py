"""How often `profile` puts a planted fault first, with its operation and line, and stays quiet on the fixed twin.

The services are in tests/profiler/faults. Each fault is a quarter of a mix that 20 users send with no pause, which
saturates the service. A profile waits for more than half of its time, so three at once keep two cores busy. That makes
each one noisier, and no easier. `--help` says how to run fewer.
"""

import argparse
import os
import runpy
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from scripts.benchmarks import rig

FOLDER = Path(__file__).parents[2] / "tests" / "profiler" / "faults"
KINDS = {
    **dict.fromkeys(("repeat", "redis-repeat", "upstream-repeat"), "n-plus-one"),
    **dict.fromkeys(("scan", "scanning-write"), "scan"),
    **dict.fromkeys(("leak", "descriptors", "threads", "memory"), "leak"),
    **dict.fromkeys(("second-connection", "call-in-transaction"), "idle-transaction"),
    "row-lock": "postgres",
    "slow-upstream": "upstream",
    "blocking": "blocking-call",
}


def is_of_kind(finding: Any, fault: str) -> bool:
    blocked = any(statement["role"] == "blocked" for statement in finding["statements"])
    return bool(finding["kind"] == KINDS[fault]) and blocked == (fault == "row-lock")


def is_right(finding: Any, style: str, fault: str) -> bool:
    """A fault whose line has no mark is one that no step leads to, and only its kind is judged."""
    file = FOLDER / f"{style}_shop.py"
    lines = [number for number, line in enumerate(file.read_text().splitlines(), 1) if line.endswith(f"# {fault}")]
    # Under Django every request leaks.
    operations = ("work", "cheap") if (style, fault) == ("django", "leak") else ("work",)
    placed = finding["file"] == str(file) and finding["line"] in lines and finding["operation"] in operations
    return is_of_kind(finding, fault) and (placed or not lines)


def miss(style: str, fault: str, fixed: bool) -> str:
    """Says what is wrong with one profile, if anything."""
    variant = f"{style}-{fault}{'-fixed' if fixed else ''}"
    # A leak shows by how much has piled up. The others show at once.
    seconds = 4 if KINDS[fault] == "leak" else 2
    result = rig.result("profile", FOLDER / "scenario.py", "--variant", variant, "--duration", seconds)
    findings = result["findings"]
    # A twin that breaks would be quiet too.
    quiet = result["verdict"] == "pass" and not any(is_of_kind(finding, fault) for finding in findings)
    found_first = findings and not fixed and is_right(findings[0], style, fault)
    if found_first or (fixed and quiet):
        return ""
    told = (f"    {each['kind']}, line {each['line']}, {each['operation']}: {each['message']}" for each in findings)
    return "\n".join([f"  {variant}, seed {result['seed']}: {result['reason']}", *told])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="runs of each fault (5), and parts of the names of those to run")
    parser.add_argument("--twin-runs", type=int, default=1, help="runs of each fixed twin (1)")
    parser.add_argument("--jobs", type=int, default=3, help="profiles at a time (3)")
    options = parser.parse_intermixed_args()
    runs = next((int(word) for word in options.words if word.isdecimal()), 5)
    wanted = [word for word in options.words if not word.isdecimal()] or [""]
    cases = [
        (style, fault)
        for style, faults in runpy.run_path(str(FOLDER / "scenario.py"))["FAULTS"].items()
        for fault in faults
        if any(word in f"{style}-{fault}" for word in wanted)
    ]
    if not cases:
        parser.error(f"no fault has {' or '.join(wanted)} in its name; see FAULTS in {FOLDER / 'scenario.py'}")
    pool, began = ThreadPoolExecutor(options.jobs), time.monotonic()
    try:
        # They go pass by pass, so that a fault which computes runs beside one which waits.
        twins = [False] * runs + [True] * options.twin_runs
        passes = [[pool.submit(miss, style, fault, fixed) for style, fault in cases] for fixed in twins]
        print(f"{len(cases) * len(twins)} profiles. The figures come with the last {len(cases)}.", flush=True)
        for (style, fault), *profiles in zip(cases, *passes, strict=True):
            name = f"{style}-{fault}"
            misses = [profile.result() for profile in profiles]
            first, quiet = misses[:runs].count(""), misses[runs:].count("")
            line = f"{name}: right first finding in {first} of {runs}; twin quiet in {quiet} of {options.twin_runs}"
            print(line, *filter(None, misses), sep="\n", flush=True)
    finally:
        pool.shutdown(cancel_futures=True)
    used = os.times()
    print(f"{time.monotonic() - began:.0f} s, and {used.children_user + used.children_system:.0f} s of CPU")


if __name__ == "__main__":
    main()
