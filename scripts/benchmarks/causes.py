"""How often `profile` puts a planted fault first, with its operation and line, and stays quiet on the fixed twin.

The services are in tests/profiler/faults. Give a number of runs, or parts of the cases' names, to run fewer.
"""

import runpy
import sys
from pathlib import Path
from typing import Any

from scripts.benchmarks import rig

RUNS = 5
FOLDER = Path(__file__).parents[2] / "tests" / "profiler" / "faults"
KINDS = {
    **dict.fromkeys(("repeat", "redis-repeat", "upstream-repeat"), "n-plus-one"),
    **dict.fromkeys(("scan", "scanning-write"), "scan"),
    **dict.fromkeys(("leak", "descriptors", "threads", "memory"), "leak"),
    **dict.fromkeys(("second-connection", "call-in-transaction"), "idle-transaction"),
    "row-lock": "postgres",
    "slow-upstream": "upstream",
}


def is_of_kind(finding: Any, fault: str) -> bool:
    blocked = any(statement["role"] == "blocked" for statement in finding["statements"])
    return bool(finding["kind"] == KINDS[fault]) and blocked == (fault == "row-lock")


def is_right(finding: Any, style: str, fault: str) -> bool:
    """A fault whose line has no mark is one that no step leads to, and only its kind is judged."""
    file = FOLDER / f"{style}_shop.py"
    lines = [number for number, line in enumerate(file.read_text().splitlines(), 1) if line.endswith(f"# {fault}")]
    # Under Django every request leaks. In a service that hangs, no task can be run alone to learn whose a step is.
    other = "cheap" if (style, fault) == ("django", "leak") else None if fault == "second-connection" else "work"
    placed = finding["file"] == str(file) and finding["line"] in lines and finding["operation"] in ("work", other)
    return is_of_kind(finding, fault) and (placed or not lines)


def sweep(style: str, fault: str, runs: int) -> None:
    first = quiet = 0
    for _ in range(runs):
        faulty, fixed = (
            rig.result("profile", FOLDER / "scenario.py", "--variant", f"{style}-{fault}{twin}")["findings"]
            for twin in ("", "-fixed")
        )
        right, alarms = bool(faulty) and is_right(faulty[0], style, fault), [f for f in fixed if is_of_kind(f, fault)]
        first, quiet = first + right, quiet + (not alarms)
        for finding in [*([] if right else faulty), *alarms]:
            print(f"  {finding['kind']}, line {finding['line']}, {finding['operation']}: {finding['message']}")
    print(f"{style}-{fault}: right first finding in {first} of {runs}; twin quiet in {quiet} of {runs}", flush=True)


def main() -> None:
    runs = next((int(word) for word in sys.argv[1:] if word.isdecimal()), RUNS)
    wanted = [word for word in sys.argv[1:] if not word.isdecimal()] or [""]
    for style, faults in runpy.run_path(str(FOLDER / "scenario.py"))["FAULTS"].items():
        for fault in faults:
            if any(word in f"{style}-{fault}" for word in wanted):
                sweep(style, fault, runs)


if __name__ == "__main__":
    main()
