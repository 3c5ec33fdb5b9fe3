"""How long Linearizable takes to judge a million operations, read from a history file as in a run.

The history is legal by construction, so the check has to look at all of it; then one stale read is added.
Usage: python scripts/benchmarks/linearizability.py [OPERATIONS]
"""

import asyncio
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import msgspec

from loadgen import Operation, Scenario, Service, State, Steady, checks
from loadgen.history.history import History

TARGET_S = 30
IN_FLIGHT = 100


def read(key: int, value: str, sent: float, finished: float) -> Operation:
    return Operation("read", 0, 0, "GET", f"/{key}", "ok", 200, sent, finished, body=f'"{value}"', key=key)


def legal(count: int, keys: int) -> Iterator[Operation]:
    """Operation n takes effect at time n. Half are writes, and 1% of those have an unknown outcome."""
    rng, values = random.Random(0), ["unset"] * keys
    for now in range(count):
        key, sent, finished = rng.randrange(keys), now - rng.uniform(0, IN_FLIGHT), now + rng.uniform(0, IN_FLIGHT)
        if rng.random() < 0.5:
            yield read(key, values[key], sent, finished)
            continue
        write = Operation("write", 0, 0, "PUT", f"/{key}", "ok", 204, sent, finished, key=key, value=f"v{now}")
        if rng.random() < 0.01:
            write.outcome, write.status = "unknown", None
        if write.outcome == "ok" or rng.random() < 0.5:
            values[key] = write.value
        yield write


def judge(path: Path, expected: str) -> float:
    history, stage = History(path), SimpleNamespace(scenario=Scenario("bench", service=Service("unused")))
    state = State(round=0, load=Steady(), history=history, all_history=history, stage=cast(Any, stage))
    started = time.perf_counter()
    judgement = asyncio.run(checks.Linearizable("read", "write").fresh().judge(state))
    if judgement.verdict != expected:
        sys.exit(f"Expected {expected}, got {judgement.verdict}: {judgement.message}")
    return time.perf_counter() - started


def main() -> None:
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
    encoder = msgspec.json.Encoder()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "history.jsonl"
        for keys in (1, 1000):
            path.write_bytes(encoder.encode_lines(legal(count, keys)))
            legal_s = judge(path, "pass")
            with path.open("ab") as file:
                file.write(encoder.encode_lines([read(0, "unset", count, count + 1)]))
            print(
                f"{count:,} operations on {keys:,} key{'s' if keys > 1 else ''}: {legal_s:.1f} s to pass, "
                f"{judge(path, 'fail'):.1f} s to find one stale read (target: under {TARGET_S} s for a million)"
            )


if __name__ == "__main__":
    main()
