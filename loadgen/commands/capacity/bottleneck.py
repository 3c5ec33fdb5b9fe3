"""Says what gave out at the first level that did not hold. It names a cause only where that is large enough."""

import msgspec

from loadgen.commands.capacity.backlog import Backlog
from loadgen.commands.capacity.saturation import CoreUse
from loadgen.commands.capacity.trials import Trial
from loadgen.commands.profile.command import profile_variant
from loadgen.results.capacity import CapacityStep
from loadgen.results.findings import Finding
from loadgen.runner.context import Run
from loadgen.scenario.loads import Rate
from loadgen.stage.plan import Plan
from loadgen.stores.kinds import KINDS

PROFILED_S = 3.0
# A little past the edge, the queue is long enough to show where it stands.
OVERLOAD = 1.1
_SATURATED = 0.85
# Past the edge, requests queue at what gave out, so that is where most of their time goes.
_LEAST_SHARE = 0.5
_BOTTLENECKS = {
    "cpu": "service CPU",
    "blocking-call": "a blocked event loop",
    "lock": "a lock",
    "pool": "a pool",
    "n-plus-one": "a repeated query",
    "scan": "a table scan",
    "idle-transaction": "an idle transaction",
} | {name: kind.in_a_sentence for name, kind in KINDS.items() if not kind.is_outside}
_STANDSTILLS = {"deadlock": "a deadlock", "hang": "a hang"}


async def what_gave_out(run: Run, plan: Plan, trial: Trial, load: Rate, most: int, carried: float) -> str:
    """Names the bottleneck, from a profile if need be.

    `carried` is the most requests a second that were ok in any step.
    """
    step = trial.step
    if step.cause == "invariant":
        return f"correctness. {step.reason}"
    if step.cause == "fake":
        return step.reason
    if step.cause in ("generator", "doubt"):
        return f"{'the generator' if step.cause == 'generator' else 'the evidence'}: {step.reason}"
    if trial.backlog:
        return who_fell_behind(trial.backlog, trial.cores, plan)
    heavier = min(most, OVERLOAD * load.per_second)
    load = msgspec.structs.replace(load, per_second=heavier, duration=min(load.duration, PROFILED_S))
    profile = (await profile_variant(run, plan, load)).profile
    prefix = f"{plan.name}: " if run.result.sizing else ""
    own = (beside_measured(finding, carried) for finding in profile.findings)
    run.result.findings += [msgspec.structs.replace(each, message=prefix + each.message) for each in own]
    run.result.captures += profile.captures
    run.result.notes += profile.notes
    if profile.findings:
        run.result.notes.append(
            f"{prefix}The findings are from a profile at {heavier:,.0f} a second. Overload and profiling both slow a "
            "service, so the rates in them can be well below its capacity."
        )
    workers = {each.name for each in plan.workers}
    in_requests = [finding for finding in profile.findings if finding.process not in workers]
    cause = saturated_cpu(step, trial.cores, plan) or main_finding(in_requests)
    if cause is None:
        return f"no one cause took most of the requests' time. It showed as {step.reason}"
    return f"{cause}. It showed as {step.reason}" if step.cause == "limit" else cause


def beside_measured(finding: Finding, carried: float) -> Finding:
    """Drops a finding's ceiling if the search measured more, and says that it held only for the profiled round."""
    if finding.ceiling_per_second is None or finding.ceiling_per_second >= carried:
        return finding
    why = (
        f"The search measured {carried:,.0f} a second, which is more: that cap holds only for the profiled round, "
        "in which overload and the profiler lengthened the time for which it is held."
    )
    return msgspec.structs.replace(finding, message=f"{finding.message} {why}", ceiling_per_second=None)


def who_fell_behind(backlog: Backlog, cores: CoreUse, plan: Plan) -> str:
    if not backlog.who:
        return "the work that follows the answers, which fell behind"
    workers = {each.name for each in plan.workers}
    names = [name if name in workers else f"background work in {name}" for name in backlog.who]
    names = [f"the worker {name}" if name in workers and not name.startswith("worker") else name for name in names]
    if len(names) > 1:
        return f"{' or '.join(names)}, which fell behind"
    return (
        f"{names[0]}, which fell behind. Its busiest process used {cores.busiest.get(backlog.who[0], 0):.0%} of a core"
    )


def saturated_cpu(step: CapacityStep, cores: CoreUse, plan: Plan) -> str | None:
    """Names a process or a machine that had no CPU to spare. Behind one, every lock and pool has a queue.

    A busy worker that keeps up delays no request, other than by taking the machine's cores. A full machine is no
    limit to a system that mostly sleeps, and so neither runs nor waits for a core.
    """
    workers = {each.name for each in plan.workers}
    answering = {name: used for name, used in cores.busiest.items() if name not in workers}
    if answering and answering[name := max(answering, key=answering.__getitem__)] >= _SATURATED:
        return f"{name.removeprefix('the ')} CPU: one of its processes kept {answering[name]:.0%} of a core busy"
    if machine := step.other_load:
        ours = cores.total + step.generator_cpu
        needs_cores = cores.total + machine.queued >= _LEAST_SHARE
        if cores.busiest and needs_cores and ours + machine.other_cores >= _SATURATED * machine.cores:
            return (
                f"the machine's CPU: of its {machine.cores} cores, this run used {ours:.1f} "
                f"and other processes {machine.other_cores:.1f}"
            )
    return None


def main_finding(findings: list[Finding]) -> str | None:
    for finding in findings:
        place = f" at {finding.file}:{finding.line}" if finding.file else ""
        if finding.kind in _STANDSTILLS:
            return _STANDSTILLS[finding.kind] + place
        if finding.kind in _BOTTLENECKS and (finding.share or 0) >= _LEAST_SHARE:
            return _BOTTLENECKS[finding.kind] + place
    return None
