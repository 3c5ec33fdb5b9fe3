"""What the probe costs: throughput of order-cache's `dedup` with it over throughput without it.

Each set runs three fresh services in random order: no probe, the passive probe of `run`, and the recording probe of
`profile`. py-spy is not attached. Usage: python scripts/benchmarks/probe.py [SETS]
"""

import contextlib
import math
import random
import statistics
import sys
import tempfile
from pathlib import Path

from loadgen import Steady
from loadgen.probe.mailbox import Probe
from loadgen.results.result import Result
from loadgen.runner.context import Run, execute
from loadgen.runner.options import Options
from loadgen.runner.session import Session
from loadgen.runner.watchers.base import Watcher
from loadgen.scenario.loader import find

WARM_UP, LOAD = Steady(users=50, duration=0.5), Steady(users=50, duration=2)
MODES = ("none", "passive", "recording")


class Probed(Watcher):
    def __init__(self, recording: bool) -> None:
        self.recording = recording

    def environment(self, env: dict[str, str], scratch: Path) -> dict[str, str]:
        self.probe = Probe(scratch, active=self.recording)
        return self.probe.environment(env)

    def during(self, session: Session, measured: bool) -> contextlib.AbstractAsyncContextManager[object]:
        return self.probe.recording(session.stage.pids()) if self.recording else contextlib.nullcontext()


async def throughput(run: Run, mode: str) -> float:
    card, probed = run.scorecard(run.plan("dedup"), LOAD), Probed(recording=mode == "recording")
    async with run.session(card, watchers=[] if mode == "none" else [probed]) as session:
        await session.round(WARM_UP, measured=False)
        await session.round(LOAD)
    if card.result().verdict != "pass" or (mode == "recording" and not probed.probe.answered):
        sys.exit(f"The round with probe {mode!r} did not pass, or its probe did not answer.")
    return card.result().throughput


async def measure(run: Run, sets: int) -> None:
    rates = [{mode: await throughput(run, mode) for mode in random.sample(MODES, len(MODES))} for _ in range(sets)]
    print(f"no probe: {statistics.median(each['none'] for each in rates):,.0f} requests a second, median of {sets}")
    for mode in MODES[1:]:
        logs = [math.log(each[mode] / each["none"]) for each in rates]
        ratio, error = math.exp(statistics.mean(logs)), statistics.stdev(logs) / math.sqrt(sets)
        print(f"{mode} probe / no probe: {ratio:.3f} (standard error {error:.3f}; target: at least 0.95)")


def main(sets: int = 64) -> None:
    with tempfile.TemporaryDirectory() as folder:
        options = Options(out=Path(folder))
        execute(Result(verdict="inconclusive"), find("order-cache"), options, lambda run: measure(run, sets))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
