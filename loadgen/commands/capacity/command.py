"""`capacity` finds the highest rate that keeps the limits and checks, or the smallest burst that breaks them."""

from collections.abc import Sequence

import msgspec

from loadgen.commands.capacity.bracket import Bracket
from loadgen.commands.capacity.rate import search_rate
from loadgen.commands.capacity.sizing import size
from loadgen.commands.capacity.trials import Trial, Trials
from loadgen.errors import UsageError
from loadgen.results.capacity import Capacity
from loadgen.results.result import Result
from loadgen.runner.context import Run, execute
from loadgen.runner.options import Options
from loadgen.scenario.loader import ScenarioFile
from loadgen.scenario.loads import MAX_RATE_PER_S, MAX_USERS, Burst
from loadgen.stage.plan import Plan
from loadgen.wording import counted

USERS_PRECISION = 0.02
MOST_USERS = 1000


def capacity(
    source: ScenarioFile,
    names: Sequence[str],
    options: Options,
    *,
    at_least: int | None,
    most: int | None,
    by_users: bool,
) -> Result:
    async def body(run: Run) -> None:
        plans = [run.plan(name) for name in dict.fromkeys(names or run.scenario.variants)]
        _check_call(run, plans, at_least, most, by_users)
        flags = [*(("--variant", name) for name in names), ("--at-least", at_least), ("--max", most)]
        words = [str(word) for flag in flags if flag[1] is not None for word in flag]
        words += ["--users"] if by_users else []
        run.result.repeat = run.command("capacity", *words)
        if any(run.scenario.faults_of(plan.variant) for plan in plans):
            run.result.notes.append("The scenario's faults are not injected while capacity is measured.")
        if len(plans) > 1:
            return await size(run, plans, at_least, most)
        found = run.result.capacity = Capacity(per_second=None, searched="users" if by_users else "rate")
        found.at_least, found.variant = at_least, plans[0].name
        await (_search_users if by_users else search_rate)(run, plans[0], found, most)
        found.verdict, found.reason = run.result.verdict, run.result.reason

    return execute(Result(verdict="inconclusive", command="capacity"), source, options, body)


def _check_call(run: Run, plans: list[Plan], at_least: int | None, most: int | None, by_users: bool) -> None:
    if by_users and len(plans) > 1:
        names = ", ".join(plan.name for plan in plans)
        raise UsageError(f"--users takes one variant. Name it with --variant. Choose from: {names}.")
    if any(plan.url for plan in plans) and most is None:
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
