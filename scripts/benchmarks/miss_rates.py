"""What order-cache's `mutex` costs against `dedup` at several miss rates, as a Markdown table.

A miss rate is upstream fetches over reads, in the measured rounds. It differs between the sides: entries expire by the
clock, and the slower side makes fewer reads meanwhile. Usage: python scripts/benchmarks/miss_rates.py [PAIRS]
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from loadgen.scenario.samples import samples

# Each setting is a number of orders, and their time to live in seconds.
SETTINGS = ((2, 1.0), (5, 0.5), (10, 0.5), (20, 0.5), (200, 0.5))
SIDES = ("dedup", "mutex")
# This is the sample as it stands, with one more function that writes down each round's fetches.
SCENARIO = """
import json, runpy
from dataclasses import replace

scenario = runpy.run_path({sample!r})["scenario"]
scenario.service = replace(scenario.service, cwd={targets!r})

@scenario.invariant
async def count_fetches(state):
    fetches = sum(state.upstream.calls(f"/orders/{{order}}") for order in state.data)
    with open("rounds.jsonl", "a") as file:
        print(json.dumps([state.variant, state.round, fetches, len(state.history)]), file=file)
"""


def row(folder: Path, orders: int, ttl_s: float, pairs: int) -> list[str]:
    log = folder / "rounds.jsonl"
    log.unlink(missing_ok=True)
    command = [sys.executable, "-m", "loadgen", "compare", "counted.py", *SIDES, "--pairs", str(pairs), "--json"]
    command.append("--one-at-a-time")  # Then no trial run adds rounds to the log.
    env = {**os.environ, "ORDERS": str(orders), "TTL_S": str(ttl_s)}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if not done.stdout:
        sys.exit(done.stderr)
    result = json.loads(done.stdout)
    comparison = result["comparison"]
    if comparison["ratio"] is None or any(side["verdict"] != "pass" for side in result["variants"]):
        sys.exit(f"With {orders} orders: {result['reason']}")
    rounds = [json.loads(line) for line in log.read_text().splitlines()]
    cells = [str(orders), f"{ttl_s:g} s"]
    for side in SIDES:
        # Any after the first `pairs` were profiled.
        counts = [(fetches, reads) for name, index, fetches, reads in rounds if name == side and index == 1][:pairs]
        cells.append(f"{sum(fetches for fetches, _ in counts) / sum(reads for _, reads in counts):.2%}")
    cells += [f"{side['throughput']:,.0f}" for side in result["variants"]]
    lost = "{:.1%} ({:.1%} to {:.1%})".format(*(1 - comparison[name] for name in ("ratio", "high", "low")))
    return [*cells, lost, result["verdict"] + (" (generator-limited)" if comparison["generator_limited"] else "")]


def main(pairs: int = 8) -> None:
    sample = samples()["order-cache"]
    headers = ["orders", "time to live", *(f"miss rate, {side}" for side in SIDES)]
    headers += [*(f"ok a second, {side}" for side in SIDES), "throughput lost (95% interval)", "verdict"]
    print(f"| {' | '.join(headers)} |\n|{' --- |' * len(headers)}", flush=True)
    with tempfile.TemporaryDirectory() as name:
        targets = sample.parent.parent / "targets"
        Path(name, "counted.py").write_text(SCENARIO.format(sample=str(sample), targets=str(targets)))
        for orders, ttl_s in SETTINGS:
            print(f"| {' | '.join(row(Path(name), orders, ttl_s, pairs))} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
