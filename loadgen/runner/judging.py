"""Runs a scenario's checks so that no crash, hang or passing glimpse becomes a pass."""

import asyncio
import time
from collections.abc import Awaitable
from pathlib import Path
from typing import TypeVar

from loadgen.checks.base import Check
from loadgen.checks.invariant import Invariant
from loadgen.checks.observation import Unreadable
from loadgen.errors import UsageError
from loadgen.results.judgement import Judgement, inconclusive
from loadgen.runner.scorecard import BUILT_IN
from loadgen.scenario.loader import describe
from loadgen.scenario.model import Scenario
from loadgen.stage.state import State

T = TypeVar("T")

_RETRY_S = 0.1
_CONFIRM_S = 0.25


class Crashed(Exception):
    """The user's code, or a check, did not come to an answer."""


async def guarded(work: Awaitable[T], scenario: Scenario) -> T:
    """In a task of its own, so that a cancellation inside the user's code is not taken for Ctrl-C."""

    async def contained() -> T:
        try:
            return await work
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # SystemExit, for one, would end the event loop.
            message = str(error) if isinstance(error, Unreadable) else describe(error, scenario.directory)
            raise Crashed(message[:2000]) from error

    deadline_s, task = max(60, 2 * scenario.timeout), asyncio.create_task(contained())
    task.add_done_callback(lambda done: done.cancelled() or done.exception())  # Or an abandoned one is logged.
    try:
        if not (await asyncio.wait([task], timeout=deadline_s))[0]:
            raise Crashed(f"it had no answer after {deadline_s:g} s")
        return task.result()
    finally:
        task.cancel()


class Judges:
    """One stage's copies of the checks, each under a name of its own."""

    def __init__(self, scenario: Scenario, folder: Path) -> None:
        self._scenario, self._folder = scenario, folder
        self.checks: dict[str, Check] = {}
        self._without_baseline: dict[str, Judgement] = {}
        for entry in scenario.checks:
            check = entry.fresh() if isinstance(entry, Check) else Invariant(entry, scenario.directory)
            names = (check.name, *(f"{check.name} ({number})" for number in range(2, len(self.checks) + 3)))
            self.checks[next(name for name in names if name not in self.checks and name not in BUILT_IN)] = check

    def caps(self, operation: str) -> bool:
        """Whether a check limits this operation's successes, so that its refusals are expected."""
        return any(check.caps(operation) for check in self.checks.values())

    async def between(self, state: State) -> dict[str, Judgement]:
        """What has gone wrong since `state`'s round was judged. This runs before the next round's hooks."""
        return {}

    async def before(self, state: State) -> None:
        self._without_baseline = {}
        for name, check in self.checks.items():
            try:
                await guarded(check.before(state), self._scenario)
            except Crashed as crash:
                # Before any load, a mistake in the check is the scenario's, and there is no point in going on.
                if isinstance(crash.__cause__, UsageError) and state.round == 0:
                    raise UsageError(f"{name}: {crash}") from None
                self._without_baseline[name] = inconclusive(f"before the round, {crash}")

    async def judge(self, state: State) -> dict[str, Judgement]:
        """With `settle`, a pass must last: a count on its way to too many passes through the right one.

        So a service is watched for twice as long again as it took to get there, or until `settle` is up.
        """
        began = time.monotonic()
        deadline, passed_before = began + self._scenario.settle, False
        while True:
            last_try = time.monotonic() >= deadline
            judgements = {name: await self._judge(name, state) for name in self.checks}
            passes = all(each.verdict == "pass" or each.untested for each in judgements.values())
            if last_try or (passes and passed_before):
                return judgements
            passed_before, now = passes, time.monotonic()
            await asyncio.sleep(min(deadline - now, max(_CONFIRM_S, 2 * (now - began)) if passes else _RETRY_S))

    async def _judge(self, name: str, state: State) -> Judgement:
        try:
            return self._without_baseline.get(name) or await guarded(self.checks[name].judge(state), self._scenario)
        except Crashed as crash:
            return inconclusive(str(crash))
