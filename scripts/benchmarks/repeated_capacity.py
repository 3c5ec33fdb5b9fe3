"""Five `capacity` searches of the order cache's mutex, which should agree within 15%; then one beside a CPU hog."""

import contextlib
import math
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

from scripts.benchmarks import rig

SEARCH = ("capacity", "order-cache", "--variant", "mutex")
AGREEMENT = 0.15
WARNINGS = ("other_load", "lower_bound", "once_behind")
# It ends by itself, should this process be killed.
HOG = "import time\nend = time.time() + 300\nwhile time.time() < end: pass"


@contextlib.contextmanager
def hogs(count: int) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", HOG])).kill)
        yield


def search(*flags: object) -> Any:
    result = rig.result(*SEARCH, *flags)
    print(f"{len(result['capacity']['steps'])} steps in {result['duration_s']:.0f} s: {result['reason']}", flush=True)
    return result["capacity"]


def main() -> None:
    searches = [search() for _ in range(5)]
    rates = [found["per_second"] for found in searches]
    apart = (max(rates) - min(rates)) / (statistics.median(rates) or 1)
    warned = sum(any(map(found.get, WARNINGS)) or not found["settled"] for found in searches)
    ranges = [(found["range_low"] or 0, found["range_high"] or math.inf) for found in searches]
    overlap = max(low for low, _ in ranges) <= min(high for _, high in ranges)
    print(
        f"{min(rates):,g} to {max(rates):,g} a second, {apart:.0%} of the median apart: "
        f"{'they agree' if min(rates) and apart <= AGREEMENT else 'they DISAGREE'}; {warned} of 5 said why they might "
        f"not, and their ranges {'share a rate' if overlap else 'share NO rate'}",
        flush=True,
    )
    with hogs(max(1, (os.cpu_count() or 1) // 2)):
        found = search("--max", 200)
    print(f"Beside a CPU hog it {'warns' if found['other_load'] else 'DOES NOT WARN'}.")
