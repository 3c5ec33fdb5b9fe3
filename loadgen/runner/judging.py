"""Runs a scenario's checks so that no crash, hang, passing glimpse or lack of evidence becomes a pass."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from loadgen.checks import evidence
from loadgen.checks.audit import Audit, When
from loadgen.results.judgement import Judgement
from loadgen.runner.guard import Crashed, guarded
from loadgen.runner.scorecard import BUILT_IN
from loadgen.runner.staged_check import StagedCheck
from loadgen.scenario.model import Scenario
from loadgen.stage.state import State

T = TypeVar("T")

_RETRY_S = 0.1
_CONFIRM_S = 0.25


class Judges:
    """Holds one stage's copies of the checks, each under a name of its own. What they read is saved in `folder`."""

    def __init__(self, scenario: Scenario, folder: Path | None = None) -> None:
        self._scenario, self._audit = scenario, folder and Audit(folder)
        self.checks: dict[str, StagedCheck] = {}
        self._names: set[str] = set()
        self._answers: dict[str, evidence.RoundAnswers] = {}
        self._write_marks: dict[str, Hashable] = {}
        self._quiet: list[str] = []
        self.asked: list[tuple[float, float]] = []
        """These are the spans in which the last round's checks sent requests, on the history's clock."""
        self.progress: list[float] = []
        """These are the times at which a failing check of the last round said something new, if all then passed."""
        for entry in scenario.checks:
            check = StagedCheck(entry, scenario)
            names = itertools.chain([check.name], (f"{check.name} ({number})" for number in itertools.count(2)))
            self.checks[next(name for name in names if name not in self.checks and name not in BUILT_IN)] = check

    def caps(self, operation: str) -> bool:
        """Whether a check limits this operation's successes, so that its refusals are expected."""
        return any(check.caps(operation) for check in self.checks.values())

    def is_sold_out(self, state: State) -> bool:
        """Whether this burst had only losers, as when an earlier one took all that there was."""
        return state.load.together and bool(state.history) and evidence.is_sold_out(state.history, self.caps)

    async def before(self, state: State) -> None:
        for name, check in self.checks.items():
            await check.before(state)
            if check.log.count:
                self._save(name, state, "before", None)
        if self.checks:
            stores = state.stage.stores.items()
            self._write_marks = {name: await _ask(store.write_mark(), self._scenario) for name, store in stores}

    async def judge(self, state: State) -> dict[str, Judgement]:
        if not self.checks:
            return {}
        self.asked, self.progress = [], []
        self._answers = evidence.count_answers(state.history)
        self._names.update(self._answers)
        judgements = await self._settle(list(self.checks), state, "after")
        self._quiet = [name for name, judgement in judgements.items() if _is_quiet(judgement)]
        return judgements

    async def between(self, state: State, with_invariants: bool = False) -> dict[str, Judgement]:
        """Finds what has gone wrong since `state`'s round was judged. Call it before the next hooks, and at the end.

        Ask for the invariants only with `settle`, since only then must they bear being run again.
        """
        names, self._quiet = self._quiet, []
        checks = self.checks
        names = [name for name in names if checks[name].has_baseline or (with_invariants and checks[name].is_invariant)]
        names = [name for name in names if await self.checks[name].may_have_changed(state)]
        judgements = await self._settle(names, state, "between") if names else {}
        return {
            name: replace(judgement, message=f"after the round was judged: {judgement.message}")
            for name, judgement in judgements.items()
            if not _is_quiet(judgement)
        }

    async def _settle(self, names: Sequence[str], state: State, when: When) -> dict[str, Judgement]:
        """Judges until a pass lasts, since with `settle` a count on its way to too many passes through the right one.

        So a service is watched for twice as long again as it took to get there, or until `settle` is up.
        """
        began = time.monotonic()
        deadline, passed_before = began + self._scenario.settle, False
        failing: list[str] = []
        while True:
            last_try = time.monotonic() >= deadline
            round = evidence.Round(self._answers, self._names, await self._store_use(state), self.caps)
            asked_s, sent = state.stage.workspace.now(), state.stage.client.requests
            judgements = {name: await self.checks[name].judge(state, round, again=when == "between") for name in names}
            if state.stage.client.requests > sent:
                self.asked.append((asked_s, state.stage.workspace.now()))
            failed_before, failing = failing, [each.message for each in judgements.values() if not _is_quiet(each)]
            if failed_before and failed_before != failing:
                self.progress.append(asked_s)
            passes = all(map(_is_quiet, judgements.values()))
            # A worker may not have got to its first write yet, so give a lack of evidence all the time there is.
            waiting = when == "after" and any(self.checks[name].awaits_evidence for name in names)
            if last_try or (passes and passed_before and not waiting):
                break
            passed_before, now = passes and not waiting, time.monotonic()
            wait_s = max(_CONFIRM_S, 2 * (now - began)) if passed_before else _RETRY_S
            await asyncio.sleep(min(deadline - now, wait_s))
        if not passes:
            self.progress = []
        for name, judgement in judgements.items():
            self._save(name, state, when, judgement)
        return judgements

    async def _store_use(self, state: State) -> dict[str, evidence.StoreUse]:
        uses = {}
        for name, store in state.stage.stores.items():
            earlier = self._write_marks.get(name)
            mark = None if earlier is None else await _ask(store.write_mark(), self._scenario)
            touched = await _ask(store.touched(), self._scenario)
            uses[name] = evidence.StoreUse(store.title, touched, None if mark is None else mark != earlier)
        return uses

    def _save(self, name: str, state: State, when: When, judgement: Judgement | None) -> None:
        if self._audit:
            self._audit.write(name, state.round, when, self.checks[name].log, judgement, state.stage.workspace.redactor)


def _is_quiet(judgement: Judgement) -> bool:
    return judgement.verdict == "pass" or judgement.untested


async def _ask(question: Awaitable[T], scenario: Scenario) -> T | None:
    """Asks a store, and returns None if it is down, which a check that reads it will report."""
    try:
        return await guarded(question, scenario)
    except Crashed:
        return None
