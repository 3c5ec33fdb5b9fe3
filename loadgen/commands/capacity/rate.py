"""Searches over rates: takes the steps that the search asks for, and says what they show."""

import math
import resource
from collections.abc import Awaitable, Callable

from loadgen.commands.capacity.bottleneck import what_gave_out
from loadgen.commands.capacity.overload import lowest_incorrect, rate_once_behind
from loadgen.commands.capacity.proof import Proof
from loadgen.commands.capacity.rate_search import PlannedTrial, RateSearch, TrialOutcome
from loadgen.commands.capacity.step_verdict import judge_checks, missed_floors
from loadgen.commands.capacity.trials import Trial, Trials
from loadgen.commands.capacity.user_count import UserCount
from loadgen.results.capacity import Capacity, CapacityStep, OtherLoad
from loadgen.results.verdict import Verdict
from loadgen.runner.context import Run
from loadgen.scenario.loads import MAX_RATE_PER_S, Rate, Shape
from loadgen.scenario.model import Scenario
from loadgen.stage.plan import Plan

STEP_S = 3.0
FIRST_RATE = 100
# A step has at least this many tasks, however low the rate, or its percentiles would mean nothing.
LEAST_TASKS = 10
FEWEST_USERS, MOST_USERS = 20, 10_000
_USUAL = Rate(per_second=FIRST_RATE, duration=STEP_S)
_MOST_NAMED = 3
# In a shorter step, a worker that is 10% too slow leaves too little work behind to be measured.
_LONG_STEP_WITH_JOBS_S = 6.0

TryAgain = Callable[[int], Awaitable[Verdict]]
"""Takes one more long step at a rate, after the search has ended."""


def starting_load(scenario: Scenario) -> Rate:
    """Returns the scenario's own open loop, if it has one. For a Shape, that is a Rate at its peak."""
    for load in (scenario.measure, scenario.load):
        if isinstance(load, Rate):
            return load
        if isinstance(load, Shape) and load.scheduled:
            users = _USUAL.users if load._users_by_default else load.users
            return Rate(per_second=load.peak, duration=STEP_S, arrivals=load.arrivals, users=users)
    return _USUAL


def step_lengths(own_s: float, given_s: float | None) -> tuple[float, float]:
    """Returns the seconds of a short and of a long step.

    The full length of a scenario's long `Rate` is used only near the capacity, where it matters.
    """
    short_s = given_s or max(min(own_s, STEP_S), own_s / 4)
    return short_s, 2 * short_s if given_s else max(own_s, 2 * short_s)


def _user_count(scenario: Scenario, pattern: Rate) -> UserCount:
    """Sets the least and the most users of a step.

    A users= of the scenario's own is a cap. Users who log in are costly, so there are only as many as needed.
    """
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    possible = MOST_USERS if files == resource.RLIM_INFINITY else max(_USUAL.users, min(MOST_USERS, files // 2))
    most = possible if pattern.users == _USUAL.users else pattern.users
    return UserCount(FEWEST_USERS if scenario.on_starts or scenario.prepares else pattern.users, most)


async def search_rate(run: Run, plan: Plan, found: Capacity, most: int | None) -> TryAgain:
    """Fills in `found`, and sets the run's verdict, reason and card."""
    pattern = starting_load(run.scenario)
    start = int(found.at_least or math.ceil(pattern.per_second))
    short_s, long_s = step_lengths(pattern.duration, run.options.duration)
    if run.scenario.workers or run.scenario.settle:
        long_s = max(long_s, _LONG_STEP_WITH_JOBS_S)
    search = RateSearch(start, most or MAX_RATE_PER_S, short_s, long_s, only_start=found.at_least == most == start)
    trials, users = Trials(run, plan, found.steps), _user_count(run.scenario, pattern)
    tried: dict[int | None, Trial] = {}
    proof = Proof(search, tried)

    def load_of(attempt: PlannedTrial) -> Rate:
        level, seconds = attempt.level, max(attempt.seconds, LEAST_TASKS / attempt.level)
        return Rate(per_second=level, duration=seconds, arrivals=pattern.arrivals, users=users.for_rate(level))

    async def take(attempt: PlannedTrial) -> Trial:
        confirming, retaken = attempt.seconds >= search.long_s, False
        while True:
            trial = await trials.rate(load_of(attempt), users, confirming=confirming)
            # A hiccup of the generator says nothing about the service, so that step is taken once more.
            hiccup = (
                trial.step.verdict == "inconclusive" and not trial.assessment.final and trial.step.generator_cpu < 0.8
            )
            if run.lost:
                return trial
            if not trial.assessment.more_users:
                if retaken or not hiccup:
                    return trial
                retaken = True

    while not run.lost and (attempt := search.next_attempt() or proof.next_attempt()):
        trial = tried[attempt.level] = await take(attempt)
        search.record(TrialOutcome(*attempt, trial.step.verdict, trial.assessment.final, trial.assessment.faint))
        if not search.low and trial.step.cause == "doubt":
            break  # The scenario cannot be judged, and a lower rate will not change that.
        if not search.low and _refused_alike(list(tried.values())[-2:]):
            break
    await trials.close()
    held = None if run.lost else tried.get(search.low)
    broke = _decisive(tried, search.high, found.at_least, held)
    _conclude(run, found, search, held, broke)
    if broke and not held and _refused_alike(list(tried.values())[-2:]):
        found.gave_out = f"nothing that depends on the rate: {broke.step.reason}"
    elif broke and not run.lost:
        load = load_of(PlannedTrial(int(broke.step.level), search.short_s))
        carried = max(step.throughput for step in found.steps)
        found.gave_out = await what_gave_out(run, plan, broke, load, search.most, carried)

    async def try_again(level: int) -> Verdict:
        trial = await take(PlannedTrial(level, search.long_s))
        await trials.close()
        return trial.step.verdict

    return try_again


def _refused_alike(trials: list[Trial]) -> bool:
    """Says whether two rates had the same share refused, as with a wrong path. A lower rate would fare no better."""
    results = [each.card.result() for each in trials if each.assessment.final and each.step.cause == "limit"]
    shares = [each.requests.ok / each.requests.total for each in results if each.requests.total and not each.errors]
    return len(shares) == 2 and abs(shares[0] - shares[1]) <= 0.1 * min(*shares, 1 - max(shares))


def _decisive(
    tried: dict[int | None, Trial], high: int | None, at_least: float | None, held: Trial | None
) -> Trial | None:
    """Returns the step that ends the search. A doubt lower down does not undo a failure up to the required rate."""
    broke = tried.get(high)
    if broke is None or broke.step.verdict == "fail":
        return broke
    proven = [each for each in tried.values() if each.step.verdict == "fail"]
    proven = [each for each in proven if (each.step.level <= at_least if at_least else not held)]
    return min(proven, key=lambda each: each.step.level, default=broke)


def _conclude(run: Run, found: Capacity, search: RateSearch, held: Trial | None, broke: Trial | None) -> None:
    found.low = found.per_second = search.low if held else 0
    found.high = broke.step.level if broke else None
    found.lower_bound = broke is None or broke.step.verdict != "fail"
    if held:
        lowest, highest = search.spread()
        found.once_behind = None if found.lower_bound else rate_once_behind(found.steps, found.low)
        found.range_low = min(lowest, found.once_behind or lowest)
        found.range_high, found.settled = None if found.lower_bound else highest, search.settled
    found.other_load = disturbance(found.steps, [each.step for each in (held, broke) if each])
    enough = held is not None and found.low >= (found.at_least or 0)
    shown = held if enough else broke
    run.cards[:] = [shown.card] if shown else []
    run.result.verdict = "pass" if enough else "inconclusive" if found.lower_bound else "fail"
    beyond = f"At {broke.step.level:,g}, {broke.step.reason}." if broke else "The search stopped at --max."
    carries = f"It does not carry {search.start:,} a second." if search.cut_short else _describe_capacity(found, held)
    run.result.reason = " ".join([carries, beyond, *_cautions(run, found, held)])
    if search.cut_short:
        found.per_second = None
        run.result.reason += " No lower rate was tried: to find the one that holds, raise --max or leave it out."
    if held and enough and (shown_at := judge_checks(held.card.result())).verdict != "pass":
        run.result.verdict = "inconclusive"
        run.result.reason += f" But {found.low:,g} is not proven, so raise --duration. {shown_at.reason}."


def disturbance(steps: list[CapacityStep], decisive: list[CapacityStep]) -> OtherLoad | None:
    """Returns the worst other load, if it met a step that decides the result or a third of all steps."""

    def disturbing(among: list[CapacityStep]) -> list[OtherLoad]:
        return [step.other_load for step in among if step.other_load and step.other_load.disturbing]

    loads = disturbing(decisive) or (disturbing(steps) if 3 * len(disturbing(steps)) >= len(steps) else [])
    return max(loads, key=lambda load: load.other_cores / load.cores + load.stolen, default=None)


def _describe_capacity(found: Capacity, held: Trial | None) -> str:
    words = "No rate was seen to hold"
    if held:
        words = f"It carries {'at least ' if found.lower_bound else ''}{found.low:,g} a second"
    if found.range_high:
        words += f" (the edge is between {found.range_low:,g} and {found.range_high:,g})"
    if found.at_least is not None:
        words += f", and {found.at_least:,g} {'is' if found.at_least == 1 else 'are'} required"
    if held and (requests := held.card.result().requests).ok < 0.95 * requests.total:
        words += f"; {requests.ok / requests.total:.0%} of its requests were ok"
    return f"{words}."


def _cautions(run: Run, found: Capacity, held: Trial | None) -> list[str]:
    cautions = []
    if (incorrect := lowest_incorrect(found.steps)) and incorrect.level != found.high:
        cautions.append(f"At {incorrect.level:,g} it was also incorrect: {incorrect.reason}.")
    if found.once_behind:
        cautions.append(
            f"Once it was behind, it served only about {found.once_behind:,g} a second. Above that rate, one stall can "
            "start a queue that never clears, so searches will differ: plan on the lower figure."
        )
    if found.other_load:
        cautions.append(f"The machine was busy with other load, so the figure may be too low: {found.other_load}.")
        run.result.notes.append(
            "Other load on this machine disturbed the search. Repeat it on a quiet machine. "
            "A store or a container that loadgen did not start counts as other load too."
        )
    if found.settled is False:
        cautions.append("Steps near the edge still disagreed when time ran out; a longer --duration may settle it.")
    result = held.card.result() if held else None
    if result and (missed := missed_floors(run.scenario.limits, result.throughput, result.operations)):
        cautions.append(f"At {found.low:,g}, {'; '.join(missed[:_MOST_NAMED])}.")
    return cautions
