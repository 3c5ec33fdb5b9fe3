"""`run`: each variant on a fresh stage, under the scenario's load."""

from collections.abc import Sequence
from dataclasses import replace

from loadgen.analysis.error_causes import errors_first
from loadgen.commands.run.serial import try_serially
from loadgen.results.judgement import inconclusive
from loadgen.results.result import CheckResult, Result, VariantResult
from loadgen.results.verdict import worst
from loadgen.runner.context import Run, execute
from loadgen.runner.options import Options
from loadgen.runner.scorecard import ERRORS, TASKS, is_limit
from loadgen.runner.watchers.errors import ErrorWatcher
from loadgen.runner.watchers.hang import HangWatcher
from loadgen.runner.watchers.leaks import LeakWatcher
from loadgen.runner.watchers.other_load import OtherLoadWatcher
from loadgen.scenario.loader import ScenarioFile
from loadgen.wording import counted


def run_variants(
    source: ScenarioFile, names: Sequence[str], options: Options, burst_command: str | None = None
) -> Result:
    """Runs the named variants, or all. `burst_command` is the command line, where `burst` made the scenario."""

    async def body(run: Run) -> None:
        scenario, result = run.scenario, run.result
        load = options.apply(scenario.load)
        plans = [run.plan(name) for name in dict.fromkeys(names or scenario.variants)]
        flags = [] if options.serial else ["--no-serial"]
        chosen = [word for name in names for word in ("--variant", name)]
        result.repeat = burst_command or run.command("run", *chosen, *flags)
        speed_is_judged = scenario.limits != scenario.limits.on_errors_only() or scenario.gauges
        interleave = load.interleaves_threads and not speed_is_judged
        if load.together and not speed_is_judged:  # Such a burst only looks for races. Any other run may go to `diff`.
            plans = [replace(plan, timed=False) for plan in plans]
        for plan in plans:
            card = run.scorecard(plan, load)
            if len(scenario.variants) > 1:
                card.repeat = run.command("run", "--variant", plan.name, *flags)
            run.cards.append(card)
            if run.lost:
                card.judge("generator", inconclusive(f"not run, because {run.lost}"), None)
                continue
            errors = ErrorWatcher(prefix=f"{plan.name}: " if len(plans) > 1 else "")
            watchers = [HangWatcher(run, interleave=interleave), LeakWatcher(), errors]
            other_load = OtherLoadWatcher()
            if speed_is_judged:
                watchers.append(other_load)
            async with run.session(card, watchers=watchers) as session:
                await session.play(load, scenario.faults_of(plan.variant))
            if (busy := other_load.disturbance()) and any(map(_is_too_slow, card.result().checks)):
                result.notes.append(
                    f"The machine was busy with other load, so {plan.name if len(plans) > 1 else 'the service'} may "
                    f"be faster than this run shows: {busy}. Repeat it on a quiet machine. A store or a container "
                    "that loadgen did not start counts as other load too."
                )
            if options.serial:
                await try_serially(run, card)
            card.findings = errors_first(card.findings)
            # Only an error's message names its variant, so among several variants the others stay with their own.
            shared = [each for each in card.findings if each.kind == "error" or len(plans) == 1]
            result.findings = errors_first([*result.findings, *shared])
        variants = [card.result() for card in run.cards]
        if not scenario.checks and not any(check.name == TASKS for variant in variants for check in variant.checks):
            result.notes.append("The scenario has no check or invariant, so a pass means only that it kept its limits.")
        if scenario.workers and not scenario.settle and any(variant.verdict == "fail" for variant in variants):
            result.notes.append("The checks ran as soon as the load had drained. If a worker lags behind, add settle=.")
        result.verdict, result.reason = worst(variant.verdict for variant in variants), reason(variants)
        if result.verdict == "inconclusive" and len(run.cards) == 1 and run.cards[0].refused_set_up:
            result.reason = f"{run.cards[0].refused_set_up} Then {result.reason}"

    return execute(Result(verdict="inconclusive", command="burst" if burst_command else "run"), source, options, body)


def _is_too_slow(check: CheckResult) -> bool:
    return check.verdict == "fail" and is_limit(check) and check.name.partition("(")[0] != ERRORS


def reason(variants: Sequence[VariantResult]) -> str:
    """Says in one sentence why the worst of these verdicts is what it is."""
    verdict = worst(variant.verdict for variant in variants)
    if verdict == "pass":
        return f"Every check held over {counted(sum(variant.requests.total for variant in variants), 'request')}."
    culprits = [variant for variant in variants if variant.verdict == verdict and variant.problems()]
    if len(variants) == 1 and culprits:
        check = culprits[0].problems()[0]
        return f"{check.name}: {check.message.splitlines()[0] if check.message else verdict}"
    verb = "failed" if verdict == "fail" else "was inconclusive on"
    return "; ".join(f"{variant.name} {verb} {variant.problems()[0].name}" for variant in culprits) + "."
