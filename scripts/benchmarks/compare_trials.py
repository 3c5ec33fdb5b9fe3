"""How often `compare` gives the right verdict on services whose truth is known, and how soon.

Each trial is the command itself, with its default tolerances and budget, a seed of its own, and no profiling after
the verdict unless the case asks for a line. A line is printed after each trial.
Usage: python -m scripts.benchmarks.compare_trials [--trials N] [CASE ...]
"""

import argparse
import collections
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

SERVICE = """
import asyncio, concurrent.futures, os, random, sys

KIND, WORK, THREADS = os.environ["KIND"], float(os.environ.get("WORK", 1)), int(os.environ.get("THREADS", 0))
MIX_S = {b"/home": 0.004, b"/search": 0.012, b"/item": 0.006, b"/cart": 0.008, b"/checkout": 0.02}
pool = concurrent.futures.ThreadPoolExecutor(THREADS) if THREADS else None

def compute():
    # It holds the interpreter's lock, so more threads take turns at it and make the service no faster.
    sum(range(int(100_000 * WORK)))

async def handle(path):
    if KIND == "waits":
        await asyncio.sleep(0.016 * WORK)
    elif KIND == "mix":
        slow = path == b"/item" and random.random() < float(os.environ.get("SHARE", 1))
        await asyncio.sleep(MIX_S[path] * (WORK if slow else 1))
    elif pool:
        await asyncio.get_running_loop().run_in_executor(pool, compute)
    else:
        compute()

async def serve(reader, writer):
    try:
        while head := await reader.readuntil(b"\\r\\n\\r\\n"):
            await handle(head.split()[1])
            writer.write(b"HTTP/1.1 200 OK\\r\\ncontent-length: 2\\r\\n\\r\\nok")
    except (OSError, EOFError):
        writer.close()

async def main():
    await (await asyncio.start_server(serve, "127.0.0.1", int(sys.argv[1]))).serve_forever()

asyncio.run(main())
"""
SCENARIO = """
from loadgen import Scenario, Service, Steady

MIX = {kind!r} == "mix"
scenario = Scenario(
    "trial",
    service=Service("{{python}} service.py {{port}}", env={{"KIND": {kind!r}}}),
    variants={{"old": {old!r}, "new": {new!r}}},
    measure=Steady(users=20 if MIX else 8),
)

@scenario.task
def visit(user):
    path = user.random.choice(["/home", "/search", "/item", "/cart", "/checkout"]) if MIX else "/"
    user.get(path, name=path)
    if MIX:
        user.sleep(user.random.uniform(0.05, 0.25))
"""


class Case(NamedTuple):
    """`named` are the operations that must be found slower, and no others. None leaves that open."""

    kind: str
    new: dict[str, float]
    verdict: str
    named: list[str] | None = None
    old: dict[str, float] | None = None


CASES = {
    "computes-same": Case("computes", {}, "pass"),
    "computes-more": Case("computes", {"WORK": 1.25}, "fail"),
    "waits-same": Case("waits", {}, "pass"),
    "waits-more": Case("waits", {"WORK": 1.25}, "fail"),
    "threads-same": Case("computes", {"THREADS": 4}, "pass", old={"THREADS": 1}),
    "threads-more": Case("computes", {"THREADS": 4, "WORK": 1.25}, "fail", old={"THREADS": 1}),
    "mix-same": Case("mix", {}, "pass", []),
    "mix-median": Case("mix", {"WORK": 3}, "fail", ["/item"]),
    "mix-tail": Case("mix", {"WORK": 10, "SHARE": 1 / 6}, "fail", ["/item"]),
    "mutex": Case("order-cache", {}, "fail"),
}


def trial(folder: Path, case: Case, seed: int) -> Any:
    (folder / "trial.py").write_text(SCENARIO.format(kind=case.kind, old=case.old or {}, new=case.new))
    sides = (
        ["order-cache", "dedup", "mutex"] if case.kind == "order-cache" else ["trial.py", "old", "new", "--no-explain"]
    )
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "loadgen", "compare", *sides, "--json", f"--seed={seed}", f"--out={out}"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if not done.stdout or (result := json.loads(done.stdout))["comparison"]["ratio"] is None:
        sys.exit(f"The comparison gave no ratio:\n{done.stdout}{done.stderr}")
    return result


def is_right(case: Case, result: Any) -> bool:
    named = [each["name"] for each in result["comparison"]["operations"] if each["verdict"] == "fail"]
    if case.kind == "order-cache" and "async with" not in _blamed_line(result):
        return False
    return result["verdict"] == case.verdict and case.named in (None, named)


def _blamed_line(result: Any) -> str:
    top = next(iter(result["findings"]), {})
    return Path(top["file"]).read_text().splitlines()[top["line"] - 1] if top.get("file") else ""


def run_case(folder: Path, name: str, trials: int, first_seed: int) -> None:
    results = []
    for seed in range(first_seed, first_seed + trials):
        results.append(result := trial(folder, CASES[name], seed))
        comparison, right = result["comparison"], is_right(CASES[name], result)
        ratio = "{ratio:.3f} ({low:.3f} to {high:.3f})".format(**comparison)
        how = f"{len(comparison['pairs'])} pairs, {comparison['method']}, {result['duration_s']:.0f} s"
        why = "" if right else f"\n    NOT RIGHT: {result['reason']} Method: {comparison['method_reason']}."
        print(f"  {name} {seed}: {result['verdict']}, {ratio}, {how}{why}", flush=True)
    verdicts = collections.Counter(result["verdict"] for result in results)
    counts = ", ".join(f"{verdicts[verdict]} {verdict}" for verdict in ("pass", "inconclusive", "fail"))
    right = sum(is_right(CASES[name], result) for result in results)
    seconds = statistics.median(result["duration_s"] for result in results)
    print(f"{name}: right in {right} of {trials} ({counts}), median {seconds:.0f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; by default all")
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as name:
        Path(name, "service.py").write_text(SERVICE)
        for case in arguments.cases or CASES:
            run_case(Path(name), case, arguments.trials, arguments.first_seed)
    print("Target: each case is right at least 9 times in 10, and a same one never fails.")


if __name__ == "__main__":
    main()
