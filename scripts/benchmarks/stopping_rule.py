"""How often `compare`'s stopping rule is wrong, in a seeded simulation of 20 operations on a drifting machine.

The rule is the real one. Errors are counted where they are likeliest: with the truth just to either side of a bound.
Usage: python -m scripts.benchmarks.stopping_rule [TRIALS]
"""

import collections
import math
import random
import statistics
import sys
from typing import NamedTuple

from loadgen.commands.compare.statistics.assessment import PairedRounds, decide
from loadgen.commands.compare.statistics.samples import Sample, Samples, Tolerances
from loadgen.results.comparison import Comparison, Observation, Pair

OPERATIONS = 20
PAIRS_IN_THE_BUDGET = 12
# Standard deviations of logs: the machine's speed from pair to pair, the part of that which the sides do not share,
# one launch of a service as a whole, one operation in a launch, and the sampling of a median and of a tail.
DRIFT, UNSHARED, LAUNCH, OPERATION, MEDIAN, TAIL = 0.15, 0.02, 0.03, 0.04, 0.03, 0.12
JUST = 1.0001


class Truth(NamedTuple):
    """Holds the candidate's ratios: of throughput, and of the median and tail of its first `slowed` operations."""

    throughput: float = 1.0
    slowed: int = 0
    median: float = 1.0
    tail: float = 1.0
    wrong: str = "fail"


CASES = {
    "the same": Truth(),
    "everything just within its bound": Truth(0.9 * JUST, OPERATIONS, 1.5 / JUST, 1.5 / JUST),
    "throughput just beyond": Truth(0.9 / JUST, wrong="pass"),
    "one median just beyond": Truth(slowed=1, median=1.5 * JUST, wrong="pass"),
    "one tail just beyond": Truth(slowed=1, tail=1.5 * JUST, wrong="pass"),
    "one operation 3 times as slow": Truth(slowed=1, median=3, tail=3, wrong="pass"),
}


def launch(truth: Truth, machine: float, chance: random.Random) -> tuple[Observation, Samples]:
    slowness = math.exp(machine + chance.gauss(0, UNSHARED) + chance.gauss(0, LAUNCH))
    samples = {}
    for index in range(OPERATIONS):
        typical_s = 0.01 * (1 + index) * slowness * chance.lognormvariate(0, OPERATION)
        median, tail = (truth.median, truth.tail) if index < truth.slowed else (1, 1)
        p50_s = typical_s * median * chance.lognormvariate(0, MEDIAN)
        p95_s = 3 * typical_s * tail * chance.lognormvariate(0, TAIL)
        samples[f"operation {index}"] = Sample(200, 200, 200, p50_s, p95_s, 200 * p50_s)
    throughput = 1000 * truth.throughput / slowness
    return Observation(throughput=throughput, p50_s=slowness, p99_s=slowness, starved=False, folder=""), samples


def comparison(truth: Truth, chance: random.Random) -> Comparison:
    evidence, machine = PairedRounds("old", "new"), 0.0
    while True:
        machine += chance.gauss(0, DRIFT)
        (old, before), (new, after) = launch(Truth(), machine, chance), launch(truth, machine, chance)
        evidence.pairs.append(Pair(baseline=old, candidate=new, baseline_first=True))
        evidence.before.append(before)
        evidence.after.append(after)
        if decided := decide(evidence, Tolerances(), out_of_time=len(evidence.pairs) == PAIRS_IN_THE_BUDGET):
            return decided


def simulate(name: str, trials: int) -> tuple[collections.Counter[str], float]:
    """Returns the verdicts, and the mean number of pairs."""
    chance = random.Random(name)
    results = [comparison(CASES[name], chance) for _ in range(trials)]
    return collections.Counter(each.verdict for each in results), statistics.fmean(len(each.pairs) for each in results)


def main(trials: int = 1000) -> None:
    for name, truth in CASES.items():
        verdicts, pairs = simulate(name, trials)
        counts = ", ".join(f"{verdicts[verdict]} {verdict}" for verdict in ("pass", "inconclusive", "fail"))
        wrong = f"falsely {truth.wrong} {verdicts[truth.wrong] / trials:.1%}"
        print(f"{name}: {wrong} ({counts}), {pairs:.1f} pairs on average", flush=True)
    print("Target: at most 5% in each.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
