"""`compare` runs a pilot, then pairs of fresh launches, and profiles both sides if the candidate is slower."""

import math
import time
from pathlib import Path

from loadgen.commands.compare import explanation
from loadgen.commands.compare.baseline_and_candidate import Against, Named, Side, make_sides
from loadgen.commands.compare.paired_runs import MOST_PAIRS, Pairs
from loadgen.commands.compare.pilot import Pilot, run_pilot
from loadgen.commands.compare.statistics.comparison import (
    allow_for_other_work,
    conclude,
    first_problem,
    is_slower,
    unmeasured,
)
from loadgen.commands.compare.statistics.error_rates import FEWEST_PAIRS
from loadgen.commands.compare.statistics.fairness import Choice
from loadgen.commands.compare.statistics.samples import Tolerances
from loadgen.errors import UsageError
from loadgen.results.result import Result
from loadgen.runner.context import Run, execute
from loadgen.runner.options import Options
from loadgen.scenario.loader import ScenarioFile
from loadgen.scenario.loads import Load, Rate, Steady

PAIRS = 8
"""Rounds are shortened so that about this many pairs fit in the budget."""
BUDGET_S = 60.0
# Where a service is slow to start, a minute holds so few pairs that even a fivefold slowdown is not sure.
_FEWEST_PAIRS_BY_DEFAULT = 6
_LONGEST_BUDGET_S = 86_400
# A launch also starts, warms up and checks its services.
_MEASURED_SHARE = 2 / 3
_SHORTEST_CUT_S = 2.0
_FEWEST_REQUESTS = 100
_PLENTY_OF_REQUESTS = 500
_FEWEST_REQUESTS_EACH = 3


def compare(
    source: ScenarioFile,
    wanted: Named | Against,
    options: Options,
    pairs: int | None = None,
    tolerance: float | None = None,
    *,
    latency_tolerance: float | None = None,
    budget_s: float | None = None,
    one_at_a_time: bool = False,
    explain: bool = True,
) -> Result:
    """Compares two sides. With no number of `pairs`, it goes on until the answer is sure or the budget is spent."""
    _check_length(pairs, budget_s)
    check_tolerances(tolerance, latency_tolerance)
    given = {"--pairs": pairs, "--budget": budget_s, "--tolerance": tolerance, "--latency-tolerance": latency_tolerance}
    flags = [word for flag, value in given.items() if value is not None for word in (flag, str(value))]
    flags += [flag for flag, on in (("--one-at-a-time", one_at_a_time), ("--no-explain", not explain)) if on]
    fewest, budget_s = FEWEST_PAIRS if budget_s else _FEWEST_PAIRS_BY_DEFAULT, budget_s or BUDGET_S

    async def body(run: Run) -> None:
        result, load = run.result, options.apply(run.scenario.measure).for_timing()
        result.repeat = run.command("compare", *wanted.words(), *flags)
        sides = baseline, candidate = await make_sides(run, wanted, load)
        if isinstance(wanted, Against) and baseline.revision:
            # A name such as HEAD moves on with the next commit, and the change would then be compared with itself.
            pinned = Against(baseline.revision.worktree.commit[:12], wanted.variant)
            result.repeat = run.command("compare", *pinned.words(), *flags)
            baseline.card.repeat = candidate.card.repeat = result.repeat
        run.cards += [baseline.card, candidate.card]
        tolerances = Tolerances.given(tolerance, latency_tolerance, scheduled=load.scheduled)
        # Should the pilot break off, this tells the reports which side is only the baseline.
        result.comparison = unmeasured(baseline.name, candidate.name, tolerances.throughput, "No pair was measured")
        deadline = time.monotonic() + budget_s
        may_shorten = not (pairs or options.duration or load.shaped) and isinstance(load, Steady | Rate)
        pilot = Pilot(Choice("rounds", "the pilot was skipped"))
        if not one_at_a_time:
            pilot = await run_pilot(run, sides, (_shortened(load, pilot, budget_s) if may_shorten else load).warm_up())
        if may_shorten and pilot.per_second:
            _shorten_rounds(run, sides, _shortened(load, pilot, budget_s))
        comparison = await Pairs(run, baseline, candidate, pilot.choice, tolerances, pairs, deadline, fewest).measure()
        allow_for_other_work(comparison, pilot.favoured)
        if explain and is_slower(comparison) and not run.lost:
            await explanation.explain(run, baseline, candidate, comparison.slowed)
        result.verdict, result.reason = conclude(comparison, baseline.card.result(), candidate.card.result())
        if result.findings and result.reason == comparison.explanation and (top := result.findings[0]).file:
            result.reason += f" Look first at {Path(top.file).name}:{top.line}."
        result.notes += _notes(run, baseline, candidate)

    return execute(Result(verdict="inconclusive", command="compare"), source, options, body)


def check_tolerances(tolerance: float | None, latency_tolerance: float | None) -> None:
    if tolerance is not None and not 0 <= tolerance < 1:
        raise UsageError(f"--tolerance is {tolerance:g}. Give the share of throughput that may be lost, as in 0.1.")
    if latency_tolerance is not None and not 0 <= latency_tolerance < math.inf:
        raise UsageError(
            f"--latency-tolerance is {latency_tolerance:g}. Give the share by which an operation may be slower, as in "
            "0.5 for 1.5 times as slow."
        )


def _check_length(pairs: int | None, budget_s: float | None) -> None:
    if pairs is not None and not 2 <= pairs <= MOST_PAIRS:
        raise UsageError(f"--pairs is {pairs}. An interval needs at least 2; give 2 to {MOST_PAIRS:,}.")
    if pairs is not None and budget_s is not None:
        raise UsageError("--pairs fixes the number of pairs, and --budget leaves it open. Give one of them.")
    if budget_s is not None and not 0 < budget_s <= _LONGEST_BUDGET_S:
        raise UsageError(f"--budget is {budget_s:g}. Give the seconds that it may take, up to {_LONGEST_BUDGET_S:,}.")


def _shortened(load: Load, pilot: Pilot, budget_s: float) -> Load:
    """Shortens a load to fit the budget.

    Launches differ, so many short ones say more than a few long ones, as long as each has some work in it.
    """
    seconds = max(_SHORTEST_CUT_S, budget_s * _MEASURED_SHARE / PAIRS / 2)
    if pilot.per_second:
        if pilot.choice.method == "together":  # There is twice the time, if there is a use for it.
            seconds = max(seconds, min(2 * seconds, _PLENTY_OF_REQUESTS / pilot.per_second))
        requests = max(_FEWEST_REQUESTS, 0 if load.scheduled else _FEWEST_REQUESTS_EACH * load.users)
        seconds = max(seconds, requests / pilot.per_second)
    return load.lasting(round(seconds, 1)) if round(seconds, 1) < load.seconds else load


def _shorten_rounds(run: Run, sides: tuple[Side, Side], load: Load) -> None:
    if (declared_s := sides[0].card.load.seconds) != load.seconds:
        run.result.notes.append(
            f"Rounds were cut from {declared_s:g} s to {load.seconds:g} s, to fit enough pairs in the budget. If the "
            f"service slows only with time, keep them whole with --duration {declared_s:g}."
        )
    for side in sides:
        side.card.load = side.card.load_as_run = load


def _notes(run: Run, baseline: Side, candidate: Side) -> list[str]:
    notes = []
    if baseline.revision:
        if baseline.name != (commit := baseline.revision.worktree.commit[:12]):
            notes.append(f"{baseline.name} is commit {commit}.")
        notes += baseline.revision.notes
    for side in (baseline, candidate):
        if any(check.round is not None for check in side.card.result().problems()):
            side.card.notes.append(f"Round 0 of each pair is its warm-up. The evidence begins in {side.card.folder}.")
    if (result := baseline.card.result()).verdict == "fail":
        notes.append(f"{first_problem(result)} It is the baseline, so that does not fail the comparison.")
    if any(run.scenario.faults_of(side.card.plan.variant) for side in (baseline, candidate)):
        notes.append("No fault was injected: `compare` measures an undisturbed service. Use `run` for the faults.")
    if baseline.card.load.scheduled:
        notes.append(
            "A Rate sets the throughput, so median latency is judged too. For the most it carries, use `capacity`."
        )
    return notes
