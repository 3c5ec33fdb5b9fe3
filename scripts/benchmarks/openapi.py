"""What `loadgen explore --openapi` finds in a FastAPI service from its OpenAPI file alone, and in its correct twin.

The target: every planted race and no other in the racy variant, and a pass for the correct one. The scenario, in
race_services/box_office, has no task and no check.

    python -m scripts.benchmarks.openapi [--seed 0] [--keep FOLDER]
"""

import argparse
import collections
import time
from pathlib import Path

from scripts.benchmarks import rig
from scripts.benchmarks.races import explore, listed

# The endpoints that lack a lock or a handler. A race counts for each of them that takes part in it.
PLANTED = {
    "POST /api/venues",
    "POST /api/events/{event_id}/likes",
    "POST /api/events/{event_id}/reviews",
    "POST /api/reservations",
    "POST /api/reservations/{reference}/cancel",
    "POST /api/wallets/{wallet_id}/withdrawals",
    "POST /api/vouchers/redeem",
}


def meets_target(variant: str, planted: set[str], seed: int, out: Path) -> bool:
    began = time.monotonic()
    result = explore("box_office", out, "--variant", variant, "--openapi", "/openapi.json", "--seed", str(seed))
    seconds, explored = time.monotonic() - began, result["explored"]
    if not explored:
        raise SystemExit(f"{variant} was not explored: {result['reason']}")
    pairs = [tasks for race in result["races"] for tasks in (race["tasks"], *race["also"])]
    found = planted & {name for pair in pairs for name in pair}
    false_alarms = {" + ".join(pair) for pair in pairs if planted.isdisjoint(pair)}
    coverage = collections.Counter(each["coverage"] for each in explored["operations"])
    print(
        f"{variant}: {result['verdict']}; found {len(found)} of {len(planted)}, missed {listed(planted - found)}, "
        f"falsely reported {listed(false_alarms)}; {seconds:.0f} s in all\n"
        f"  {explored['recordings'][0]['requests']} requests, {explored['pairs']} pairs, {explored['skipped']} "
        f"skipped, {explored['schedules']} schedules; operations: "
        + ", ".join(f"{count} {kind}" for kind, count in coverage.most_common()),
        flush=True,
    )
    return found == planted and not false_alarms and result["verdict"] == ("fail" if planted else "pass")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a new folder in which to keep the run folders")
    given = parser.parse_args()
    with rig.scratch() as scratch:
        met = [
            meets_target(variant, planted, given.seed, (given.keep or scratch) / variant)
            for variant, planted in (("racy", PLANTED), ("correct", set()))
        ]
    print(f"Target: {'met' if all(met) else 'MISSED'}")


if __name__ == "__main__":
    main()
