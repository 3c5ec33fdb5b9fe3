"""Tells a race from a plain bug: a burst that has failed runs again on a fresh stage, one user at a time."""

import shlex
from collections.abc import Sequence

from loadgen.errors import StageError
from loadgen.results.result import CheckResult
from loadgen.results.verdict import Verdict
from loadgen.runner.context import Run
from loadgen.runner.scorecard import ERRORS, TASKS, Scorecard, is_users
from loadgen.runner.session import Session
from loadgen.stores.kinds import stores_of

WITHIN_S = 10.0


async def try_serially(run: Run, card: Scorecard) -> None:
    """Adds to the card's notes and to `card.serially`. No verdict changes."""
    failed = [check for check in card.result().checks if check.verdict == "fail"]
    failed = [check for check in failed if is_users(check) or check.name == ERRORS]
    if not (failed and _can_repeat(run, card) and (load := card.load.one_at_a_time(WITHIN_S))):
        return
    serial = run.scorecard(card.plan, load)
    try:
        async with run.session(serial, part="serial") as session:
            await _play(session, card, rounds=1 + max(check.round or 0 for check in failed))
    except StageError as error:
        return card.notes.append(f"The burst could not be run again with one user at a time. {error}")
    again = {check.name: check for check in serial.result().checks}
    unfair = {name for name, check in session.judges.checks.items() if check.needs_overlap}
    card.serially = {check.name: _outcome(check, again.get(check.name), check.name in unfair) for check in failed}
    card.notes += _notes(run, card, session)


def _can_repeat(run: Run, card: Scorecard) -> bool:
    """A service or a store of the user's own is never fresh. A fault would strike elsewhere, and so prove nothing."""
    is_fresh = card.plan.command and all(store.private for store in stores_of(run.scenario))
    return bool(is_fresh) and not run.scenario.faults_of(card.plan.variant) and not run.lost


async def _play(session: Session, card: Scorecard, rounds: int) -> None:
    left_s = WITHIN_S
    for _ in range(rounds):
        load = card.load.one_at_a_time(left_s)
        if load and left_s > 0 and (round := await session.round(load)):
            left_s -= round.duration_s
        else:
            session.turns_missed += card.load.users
    await session.judge_after_settling()


def _outcome(check: CheckResult, again: CheckResult | None, needs_overlap: bool) -> Verdict:
    if again is None:
        return "inconclusive"
    # Another assert may fail only now, such as one that waits for a second user.
    is_another = check.name == TASKS and _place(check) != _place(again)
    return "inconclusive" if again.verdict == "fail" and (needs_overlap or is_another) else again.verdict


def _place(check: CheckResult) -> str:
    return check.message.partition(": ")[0]


def _notes(run: Run, card: Scorecard, session: Session) -> list[str]:
    def named(verdict: Verdict) -> list[str]:
        return [f'"{name}"' for name, outcome in card.serially.items() if outcome == verdict]

    notes, cut = [], bool(session.turns_missed)
    late = "its workers" if run.scenario.workers else "the work that follows its answers" if run.scenario.settle else ""
    if (names := named("fail")) and late:
        notes.append(
            f"{_subject(names, 'fail')} with one user at a time too. That may still be a race, since the service's "
            f"requests overlap with {late}. See {session.card.folder}."
        )
    elif names:
        unless = ", unless it needs the users that were left out" if cut else ""
        notes.append(f"{_subject(names, 'fail')} serially too: this is no race{unless}. See {session.card.folder}.")
    if names := named("pass"):
        notes.append(f"{_subject(names, 'hold')} with one user at a time, so this {'may be' if cut else 'is'} a race.")
    if names := named("inconclusive"):
        notes.append(f"One user at a time did not show whether {' or '.join(names)} fails by a race.")
    if cut:
        notes.append(f"The serial run ended early, and left out {session.turns_missed:,} users' turns.")
    if named("pass") or named("inconclusive") or (named("fail") and late):
        notes.append(_next_step(run, card))
    return notes


def _subject(names: Sequence[str], verb: str) -> str:
    return f"{' and '.join(names)} {verb}{'s' if len(names) == 1 else ''}"


def _next_step(run: Run, card: Scorecard) -> str:
    if not stores_of(run.scenario, card.plan.variant):
        return "The scenario has no store for explore to watch. To list shared state in Python: loadgen suspects ."
    variant = ["--variant", card.plan.name] if len(run.scenario.variants) > 1 else []
    command = shlex.join(["loadgen", "explore", run.source.label, *variant])
    return f"To find its lines, if it goes through a store: {command}"
