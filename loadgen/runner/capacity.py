"""`capacity`: the highest rate that keeps the limits and the invariants, or the smallest burst that breaks them."""

import math

import msgspec

from loadgen.analysis.bracket import Bracket
from loadgen.errors import UsageError
from loadgen.results.capacity import Capacity
from loadgen.results.result import Result
from loadgen.runner.bottleneck import what_gave_out
from loadgen.runner.context import Run, execute
from loadgen.runner.options import Options
from loadgen.runner.trials import Trial, Trials
from loadgen.scenario.loader import ScenarioFile
from loadgen.scenario.loads import MAX_RATE_PER_S, MAX_USERS, Burst, Rate
from loadgen.stage.plan import Plan
from loadgen.wording import counted

STEP_S = 3.0
FIRST_RATE = 100
RATE_PRECISION = 0.04
USERS_PRECISION = 0.02
MOST_USERS = 1000
# A step has at least this many tasks, however low the rate, or its percentiles would mean nothing.
LEAST_TASKS = 10
SLIGHT_CLIMB_STRETCH = 4


def capacity(
    source: ScenarioFile,
    variant: str | None,
    options: Options,
    *,
    at_least: int | None,
    most: int | None,
    by_users: bool,
) -> Result:
    async def body(run: Run) -> None:
        plan = run.plan(run.only_variant(variant))
        _check_call(run, plan, at_least, most, by_users)
        flags = [("--variant", variant), ("--at-least", at_least), ("--max", most)]
        words = [str(word) for flag in flags if flag[1] is not None for word in flag] + ["--users"] * by_users
        run.result.repeat = run.command("capacity", *words)
        found = run.result.capacity = Capacity(per_second=None, searched="users" if by_users else "rate")
        found.at_least = at_least
        if run.scenario.faults_of(plan.variant):
            run.result.notes.append("The scenario's faults are not injected while capacity is measured.")
        if by_users:
            await _search_users(run, plan, found, most)
        else:
            await _search_rate(run, plan, found, most)

    return execute(Result(verdict="inconclusive", command="capacity"), source, options, body)


def _check_call(run: Run, plan: Plan, at_least: int | None, most: int | None, by_users: bool) -> None:
    if plan.url and most is None:
        raise UsageError("The search raises the load until something gives. For a service given by URL, add --max N.")
    ceiling = MAX_USERS if by_users else MAX_RATE_PER_S
    if max(at_least or 0, most or 0) > ceiling:
        raise UsageError(f"--at-least and --max go up to {ceiling:,}. Lower them.")
    if at_least and most and at_least > most:
        raise UsageError(f"--at-least {at_least} is above --max {most}. Raise --max.")
    if not run.scenario.tasks:
        raise UsageError("A locustfile sets its own pace, so it cannot be given a rate. Write a @scenario.task.")
    if by_users and run.options.duration is not None:
        raise UsageError("--duration is for a search over rates. With --users, give --rounds.")
    if not by_users and run.options.rounds is not None:
        raise UsageError("--rounds is for a search over users. Add --users, or give --duration.")


async def _search_rate(run: Run, plan: Plan, found: Capacity, most: int | None) -> None:
    loads = (run.scenario.measure, run.scenario.load)
    pattern = next((load for load in loads if isinstance(load, Rate)), Rate(per_second=FIRST_RATE, duration=STEP_S))
    duration = run.options.duration or pattern.duration
    at_least = None if found.at_least is None else int(found.at_least)
    bracket = Bracket(at_least or math.ceil(pattern.per_second), most or MAX_RATE_PER_S, RATE_PRECISION)
    trials = Trials(run, plan, found.steps)
    tried: dict[int | None, Trial] = {}

    def load_at(level: int, stretch: int = 1) -> Rate:
        seconds = max(stretch * duration, LEAST_TASKS / level)
        return Rate(per_second=level, duration=seconds, arrivals=pattern.arrivals, users=pattern.users)

    async def holds(level: int, confirming: bool = False) -> bool:
        load = load_at(level, 2 if confirming else 1)
        trial = await trials.rate(load, confirming=confirming)
        # A hiccup of the generator says nothing about the service, so that step is taken once more.
        if trial.step.cause in ("generator", "doubt") and trial.step.generator_cpu < 0.8 and not run.lost:
            trial = await trials.rate(load, confirming=confirming)
        # A real queue grows all the more in a longer step, and jitter does not.
        if trial.slight_climb and not run.lost:
            longer = msgspec.structs.replace(load, duration=SLIGHT_CLIMB_STRETCH * load_at(level).duration)
            trial = await trials.rate(longer, confirming=confirming)
        tried[level] = trial
        return trial.step.verdict == "pass"

    while not run.lost and (level := bracket.next_level()):
        bracket.record(level, await holds(level))
        if not bracket.low and tried[level].step.cause == "doubt":
            break  # The scenario cannot be judged, and a lower rate will not change that.
    attempt = 0
    while bracket.low and not run.lost and not await holds(bracket.low, confirming=True):
        bracket.step_back(attempt, at_least)
        attempt += 1
    held, broke = None if run.lost else tried.get(bracket.low), tried.get(bracket.high)
    if broke and broke.step.verdict != "fail":
        # A doubt at a lower rate does not undo a failure at or below the required one.
        proven = [each for each in tried.values() if each.step.verdict == "fail"]
        proven = [each for each in proven if (each.step.level <= at_least if at_least else not held)]
        broke = min(proven, key=lambda each: each.step.level, default=broke)
    found.low, found.high = bracket.low if held else 0, broke.step.level if broke else None
    found.per_second = found.low
    found.lower_bound = broke is None or broke.step.verdict != "fail"
    _conclude_rate(run, found, held, broke)
    if broke and not run.lost:
        found.gave_out = await what_gave_out(run, plan, broke.step, load_at(int(broke.step.level)), bracket.most)


def _conclude_rate(run: Run, found: Capacity, held: Trial | None, broke: Trial | None) -> None:
    result, low = run.result, found.low
    enough = held is not None and low >= (found.at_least or 0)
    shown = held if enough else broke
    run.cards[:] = [shown.card] if shown else []
    result.verdict = "pass" if enough else "inconclusive" if found.lower_bound else "fail"
    carried = f"It carries {'at least ' * found.lower_bound}{low:,g} a second" if held else "No rate was seen to hold"
    if found.at_least is not None:
        carried += f", and {found.at_least:,g} {'is' if found.at_least == 1 else 'are'} required"
    if held and (requests := held.card.result().requests).ok < 0.95 * requests.total:
        carried += f"; {requests.ok / requests.total:.0%} of its requests were ok"
    beyond = f"At {broke.step.level:,g}, {broke.step.reason}" if broke else "The search stopped at --max"
    result.reason = f"{carried}. {beyond}."


async def _search_users(run: Run, plan: Plan, found: Capacity, most: int | None) -> None:
    pattern = run.options.apply(run.scenario.load if isinstance(run.scenario.load, Burst) else Burst())
    assert isinstance(pattern, Burst)
    at_least = int(found.at_least or 0)
    bracket = Bracket(at_least or 1, most or max(MOST_USERS, pattern.users, at_least), USERS_PRECISION)
    trials = Trials(run, plan, found.steps)
    tried: dict[int | None, Trial] = {}
    while not run.lost and (level := bracket.next_level()):
        tried[level] = await trials.burst(msgspec.structs.replace(pattern, users=level))
        # One user may be too few for a check to judge, so only a proven break ends the climb.
        bracket.record(level, tried[level].step.verdict != "fail")
    broke = tried.get(bracket.high)
    found.low = max((step.level for step in found.steps if step.verdict == "pass"), default=0)
    found.high = found.breaks_at_users = bracket.high
    found.lower_bound, found.gave_out = broke is None, broke.step.reason if broke else ""
    last = tried.get(bracket.low)
    enough = found.low >= at_least if at_least else broke is None and found.low == bracket.most
    shown = tried[int(found.low)] if enough else broke or last
    run.cards[:] = [shown.card] if shown else []
    proven = broke is not None and (not at_least or broke.step.level <= at_least)
    run.result.verdict = "pass" if enough else "fail" if proven else "inconclusive"
    below = f"Bursts of {counted(found.low, 'user')} held" if found.low else "No burst was seen to hold"
    if broke:
        run.result.reason = f"{below}. At {broke.step.level:,g}, {broke.step.reason}."
    else:
        run.result.reason = f"{below}." + (
            f" At {last.step.level:,g}, {last.step.reason}." if last and not enough else ""
        )
