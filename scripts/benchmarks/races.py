"""What `loadgen explore` finds, misses and falsely reports in three services whose races are known.

The targets: every race, no false alarm in 10 runs, the Django service in under a minute, and every replay races again.
The services are in race_services/. Node's needs `scripts/setup node npm node-clients`.

    python -m scripts.benchmarks.races [SERVICE ...] [--runs 10] [--replays 20] [--keep FOLDER]
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

from scripts.benchmarks import rig

SERVICES = Path(__file__).with_name("race_services")
# Each is a task that races itself, or two that race each other. Any other pair is safe.
PLANTED = {
    "django_site": "like redeem subscribe add_tag leave_shift book transfer download price+set_price",
    "sqlalchemy_api": "top_up withdraw pay",
    "node_api": "buy register vote",
}
TARGET_S = 60


def explore(service: str, out: Path, *flags: str) -> Any:
    command = [*rig.LOADGEN, "explore", SERVICES / service / "scenario.py", "--json", "--out", out, *flags]
    return json.loads(rig.output(command))


def pairs_of(race: Any) -> set[str]:
    return {"+".join(sorted(set(tasks))) for tasks in (race["tasks"], *race["also"])}


def listed(names: set[str]) -> str:
    return f"{len(names)}" + f" ({', '.join(sorted(names))})" * bool(names)


def run_once(service: str, out: Path) -> tuple[Any, bool]:
    began = time.monotonic()
    result = explore(service, out)
    seconds, explored = time.monotonic() - began, result["explored"]
    if not explored:
        raise SystemExit(f"{service} was not explored: {result['reason']}")
    planted, reported = set(PLANTED[service].split()), set().union(*map(pairs_of, result["races"]))
    print(
        f"{service}: found {len(planted & reported)} of {len(planted)}, missed {listed(planted - reported)}, "
        f"falsely reported {listed(reported - planted)}, skipped {explored['skipped']}; {seconds:.1f} s in all; "
        f"{explored['pairs']} pairs, {explored['schedules']} schedules, "
        f"{explored['schedules'] / (explored['search_s'] or seconds):.1f} a second of search",
        flush=True,
    )
    if reported != planted:
        print(f"  {result['verdict']}: {result['reason']} See {out}")
    return result, reported == planted and not explored["skipped"] and seconds < TARGET_S


def replay(service: str, race: Any, times: int, out: Path) -> bool:
    results = (explore(service, out / f"{race['id']}-{each}", "--replay", race["id"]) for each in range(times))
    raced = sum(race["id"] in [again["id"] for again in result["races"]] for result in results)
    print(f"  {race['id']} ({race['kind']}, {'+'.join(race['tasks'])}) replayed {raced} times of {times}", flush=True)
    return raced == times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("services", nargs="*", metavar="SERVICE", help=", ".join(PLANTED))
    parser.add_argument("--runs", type=int, default=10, help="how often to explore each service")
    parser.add_argument("--replays", type=int, default=0, help="how often to replay each race that was reported")
    parser.add_argument("--keep", type=Path, help="a new folder in which to keep the run folders")
    given = parser.parse_args()
    if unknown := set(given.services) - set(PLANTED):
        parser.error(f"there is no service {', '.join(unknown)}; choose from {', '.join(PLANTED)}")
    with rig.scratch() as scratch:
        for service in given.services or PLANTED:
            out = (given.keep or scratch) / service
            runs = [run_once(service, out / f"run-{number}") for number in range(given.runs)]
            races = {race["id"]: race for result, _ in runs for race in result["races"]}
            replayed = [replay(service, race, given.replays, out) for race in races.values() if given.replays]
            good = sum(met for _, met in runs)
            print(
                f"{service}: {good} of {given.runs} runs were exact, whole and under {TARGET_S} s, with {len(races)} "
                f"ids among them. Targets: {'met' if good == given.runs and all(replayed) else 'MISSED'}"
            )


if __name__ == "__main__":
    main()
