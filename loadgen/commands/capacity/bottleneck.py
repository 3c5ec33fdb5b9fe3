"""Says what gave out at the first level that did not hold."""

import msgspec

from loadgen.commands.profile.command import profile_variant
from loadgen.results.capacity import CapacityStep
from loadgen.results.findings import Finding, Profile
from loadgen.runner.context import Run
from loadgen.scenario.loads import Rate
from loadgen.stage.plan import Plan
from loadgen.stores.base import Store
from loadgen.stores.kinds import is_database, stores_of

PROFILED_S = 3.0
# A little past the edge, the queue is long enough to show where it stands.
OVERLOAD = 1.1
_SATURATED_CORES = 0.85
_BOTTLENECKS = {"cpu": "service CPU", "blocking-call": "a blocked event loop"}


async def what_gave_out(run: Run, plan: Plan, step: CapacityStep, load: Rate, most: int, carried: float) -> str:
    """Names the bottleneck, from a profile if need be.

    `carried` is the most requests a second that were ok in any step.
    """
    if step.cause == "invariant":
        return f"correctness. {step.reason}"
    if step.cause in ("generator", "doubt"):
        return f"{'the generator' if step.cause == 'generator' else 'the evidence'}: {step.reason}"
    heavier = min(most, OVERLOAD * load.per_second)
    load = msgspec.structs.replace(load, per_second=heavier, duration=min(load.duration, PROFILED_S))
    profile = (await profile_variant(run, plan, load)).profile
    run.result.findings += [beside_measured(finding, carried) for finding in profile.findings]
    run.result.captures += profile.captures
    run.result.notes += profile.notes
    if profile.findings:
        run.result.notes.append(
            f"The findings are from a profile at {heavier:,.0f} a second. Overload and profiling both slow a service, "
            "so the rates in them can be well below its capacity."
        )
    cause = _bottleneck_in(profile, stores_of(run.scenario, plan.variant))
    if cause is None:
        return f"nothing that the profile can see, such as a slow dependency. {step.reason}"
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


def _bottleneck_in(profile: Profile, stores: list[Store]) -> str | None:
    """Names the bottleneck in a profile. A saturated core comes first: behind it, every lock and pool has a queue."""
    databases = {store.name: store.title for store in stores if is_database(store.name)}
    for usage in profile.usage:
        if usage.name != "generator" and usage.busiest_process_cores >= _SATURATED_CORES:
            who = "service CPU" if usage.name == "service" else f"{' and '.join(databases.values())} CPU"
            return f"{who}: one of its processes kept {usage.busiest_process_cores:.0%} of a core busy"
    for finding in profile.findings:
        if finding.kind not in ("generator", "time"):
            place = f" at {finding.file}:{finding.line}" if finding.file else ""
            return (_BOTTLENECKS | databases).get(finding.kind, f"a {finding.kind}") + place
    return None
