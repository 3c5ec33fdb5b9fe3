"""`compare`: paired rounds of two sides in random order, and a profile of both if the candidate is slower."""

from pathlib import Path

from loadgen.analysis.answers import lost_work
from loadgen.analysis.comparison import conclude, first_problem, is_slower, judge_speed
from loadgen.analysis.difference import Threads, contrast, crowded_line
from loadgen.analysis.paired import draw_order
from loadgen.errors import StageError, UsageError
from loadgen.profiler.code import Code
from loadgen.results.comparison import Comparison, Observation, Pair
from loadgen.results.judgement import Judgement
from loadgen.results.result import Result, RoundResult
from loadgen.runner.context import Run, execute
from loadgen.runner.hang import HangWatcher
from loadgen.runner.options import Options
from loadgen.runner.profile import Profiled, differential, profile_variant
from loadgen.runner.scorecard import TASKS, is_users
from loadgen.runner.sides import Against, Named, Side, make_sides
from loadgen.scenario.loader import ScenarioFile

PAIRS = 8
MOST_PAIRS = 1000
TOLERANCE = 0.10
_FLAT_OUT_CPU = 0.9


def compare(
    source: ScenarioFile, wanted: Named | Against, options: Options, pairs: int = PAIRS, tolerance: float = TOLERANCE
) -> Result:
    if not 2 <= pairs <= MOST_PAIRS:
        raise UsageError(f"--pairs is {pairs}. An interval needs at least 2; give 2 to {MOST_PAIRS:,}.")
    if not 0 <= tolerance < 1:
        raise UsageError(f"--tolerance is {tolerance:g}. Give the share of throughput that may be lost, as in 0.1.")

    async def body(run: Run) -> None:
        result, load = run.result, options.apply(run.scenario.measure).for_timing()
        result.repeat = run.command("compare", *wanted.words(), "--pairs", str(pairs), "--tolerance", str(tolerance))
        baseline, candidate = await make_sides(run, wanted, load)
        run.cards += [baseline.card, candidate.card]
        comparison = await _measure(run, baseline, candidate, pairs, tolerance)
        if is_slower(comparison) and not run.lost:
            await _explain(run, baseline, candidate)
        result.verdict, result.reason = conclude(comparison, baseline.card.result(), candidate.card.result())
        if result.findings and result.reason == comparison.explanation and (top := result.findings[0]).file:
            result.reason += f" Look first at {Path(top.file).name}:{top.line}."
        result.notes += _notes(run, baseline, candidate)

    return execute(Result(verdict="inconclusive", command="compare"), source, options, body)


async def _measure(run: Run, baseline: Side, candidate: Side, planned: int, tolerance: float) -> Comparison:
    pairs: list[Pair] = []

    def so_far() -> Comparison:
        scheduled = baseline.card.load.scheduled
        run.result.comparison = judge_speed(
            baseline.name, candidate.name, pairs, planned=planned, tolerance=tolerance, scheduled=scheduled
        )
        return run.result.comparison

    for index, baseline_first in enumerate(draw_order(planned, run.options.seed)):
        so_far()
        # Even if the first gives no figure, the second is run: it may have a violation to show.
        order = (baseline, candidate) if baseline_first else (candidate, baseline)
        seen = {side.name: await _observe(run, side, f"pair-{index}") for side in order}
        before, after = seen[baseline.name], seen[candidate.name]
        if before is None or after is None:
            comparison = so_far()
            silent = candidate if before or run.lost else baseline
            cause = f"The run broke off: {run.lost}." if run.lost else first_problem(silent.card.result())
            comparison.explanation = f"Only {index} of {planned} pairs were measured, so speed is not judged. {cause}"
            return comparison
        pairs.append(Pair(baseline=before, candidate=after, baseline_first=baseline_first))
    comparison = so_far()
    _require_the_same_work(comparison, baseline, candidate)
    return comparison


def _require_the_same_work(comparison: Comparison, baseline: Side, candidate: Side) -> None:
    wrong = any(
        check.verdict == "fail" and is_users(check) and check.name != TASKS for check in baseline.card.result().checks
    )
    if not (lost := lost_work(baseline.answers, candidate.answers, baseline_is_wrong=wrong)):
        return
    if comparison.verdict == "fail":
        comparison.explanation += f" It also {lost}."
    else:
        comparison.verdict = "inconclusive"
        comparison.explanation = f"{candidate.name} {lost}. The sides did different work, so speed is not judged."


async def _observe(run: Run, side: Side, part: str) -> Observation | None:
    """None where there is no speed to speak of: nothing was ok, or the service hung or died."""
    if run.lost:
        return None
    card = side.card
    earlier, folder = card.result(), card.folder
    with side.staging(run):
        async with run.session(card, part=part, watchers=[HangWatcher(run)]) as session:
            await session.round(card.load.warm_up(), measured=False)
            position = session.writer.position
            if round := await session.round(card.load):
                side.answers.add_round(session.writer.since(position), round.duration_s)
            if side.revision:
                side.revision.look_at(session.stage)
    if side.revision:
        side.revision.require_old_code()
    # Every stage has a round 0 and a round 1, so the card keeps to the folder that its evidence is from.
    if earlier.verdict == "fail" or (earlier.problems() and card.result().verdict != "fail"):
        card.folder = folder
    return _observation(round) if round and round.requests.ok and not session.stopped else None


def _observation(round: RoundResult) -> Observation:
    # A burst may be over too soon to count as starved, yet be timed by how fast its answers could be read.
    flat_out = round.gate is not None and round.generator.cpu >= _FLAT_OUT_CPU
    return Observation(
        throughput=round.throughput,
        p50_s=round.latency.p50_s if round.latency else None,
        p99_s=round.latency.p99_s if round.latency else None,
        starved=round.generator.starved or flat_out,
        folder=round.folder,
    )


async def _explain(run: Run, baseline: Side, candidate: Side) -> None:
    """The measurement stands whatever happens here."""
    result = run.result
    try:
        after = await _profile(run, candidate)
        before = None if run.lost else await _profile(run, baseline)
    except StageError as error:
        result.notes.append(f"The sides could not be profiled. {error}")
        return
    result.findings = after.profile.findings
    if before:
        code = Code([run.scenario.directory, baseline.card.plan.cwd, candidate.card.plan.cwd])
        crowded = crowded_line(baseline.name, _threads(before), _threads(after), code) if before.stacks else None
        result.findings = contrast(baseline.name, before.profile.findings, after.profile.findings, crowded)
        baseline.card.findings += before.profile.findings
        if graph := differential(run, before, after):
            result.captures.insert(0, graph)
    if not result.findings:
        result.notes.append(f"Profiling {candidate.name} found no one cause that takes a notable share of its time.")


def _threads(profiled: Profiled) -> Threads:
    duration_s = sum(round.duration_s for round in profiled.card.rounds if round.measured)
    return {stack: seconds / duration_s for stack, seconds in profiled.stacks.items() if stack}


async def _profile(run: Run, side: Side) -> Profiled:
    with side.staging(run):
        profiled = await profile_variant(run, side.card.plan, side.card.load)
    run.result.captures += profiled.profile.captures
    run.result.notes += [note for note in profiled.profile.notes if note not in run.result.notes]
    # A profiler can cause a time-out, but not a wrong answer.
    for check in profiled.card.result().checks:
        if check.verdict == "fail" and is_users(check) and side.card.result().verdict != "fail":
            judgement = Judgement("fail", check.message, check.expected, check.observed, check.operations)
            side.card.judge(check.name, judgement, check.round, check.rule, check.source)
            side.card.folder = profiled.card.folder
    return profiled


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
