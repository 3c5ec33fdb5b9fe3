"""What `loadgen explore --openapi` finds in a FastAPI service from its OpenAPI file alone, and in its correct twin.

The target: every planted race and no other in the racy variant, and no race in the correct one, where only the
writes that were never accepted are left unjudged. The scenario, in race_services/box_office, has no task and no check.

    python -m scripts.benchmarks.openapi [--seed 0]
"""

import argparse
import collections
import time
from pathlib import Path

from scripts.benchmarks import rig

SCENARIO = Path(__file__).with_name("race_services") / "box_office" / "scenario.py"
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


def meets_target(variant: str, planted: set[str], seed: int) -> bool:
    began = time.monotonic()
    result = rig.result("explore", SCENARIO, "--variant", variant, "--openapi", "/openapi.json", "--seed", seed)
    seconds, explored = time.monotonic() - began, result["explored"]
    if not explored:
        raise SystemExit(f"{variant} was not explored: {result['reason']}")
    pairs = [tasks for race in result["races"] for tasks in (race["tasks"], *race["also"])]
    found = planted & {name for pair in pairs for name in pair}
    false_alarms = {" + ".join(pair) for pair in pairs if planted.isdisjoint(pair)}
    coverage = collections.Counter(each["coverage"] for each in explored["operations"])
    print(
        f"{variant}: {result['verdict']}; found {len(found)} of {len(planted)}, missed {sorted(planted - found)}, "
        f"falsely reported {sorted(false_alarms)}; {seconds:.0f} s in all\n"
        f"  {explored['recordings'][0]['requests']} requests, {explored['pairs']} pairs, {len(explored['unjudged'])} "
        f"unjudged, {explored['schedules']} schedules; operations: "
        + ", ".join(f"{count} {kind}" for kind, count in coverage.most_common()),
        flush=True,
    )
    for each in explored["unjudged"]:
        print(f"  not judged: {each['what']}: {each['reason']}")
    never_ok = {each["name"] for each in explored["operations"] if each["coverage"] == "never ok"}
    return found == planted and not false_alarms and {each["what"] for each in explored["unjudged"]} <= never_ok


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    met = [meets_target("racy", PLANTED, seed), meets_target("correct", set(), seed)]
    print(f"Target: {'met' if all(met) else 'MISSED'}")


if __name__ == "__main__":
    main()
