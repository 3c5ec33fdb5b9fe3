"""One stage's copy of one check. Whatever a user's own check does wrong comes out as an inconclusive verdict."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any, get_args

import msgspec

from loadgen.checks import evidence
from loadgen.checks.base import Check
from loadgen.checks.invariant import Invariant
from loadgen.errors import UsageError
from loadgen.history.operation import Operation
from loadgen.results.judgement import SHOWN, Judgement, inconclusive
from loadgen.results.verdict import Verdict
from loadgen.runner.guard import Crashed, explain, guarded
from loadgen.scenario.model import Scenario, StateFunction
from loadgen.stage.read_log import ReadLog
from loadgen.stage.state import State


class StagedCheck:
    """`log` has what the last call of `before` or `judge` read.

    It `awaits_evidence` if it would have passed but for a lack of evidence in what it read, and never has.
    """

    def __init__(self, entry: Check | StateFunction, scenario: Scenario) -> None:
        self._scenario = scenario
        self.name, self.rule, self.source = type(entry).__name__, "", ""
        self.log, self.is_invariant = ReadLog(), not isinstance(entry, Check)
        self.has_baseline = self.needs_overlap = self.awaits_evidence = self._has_passed = False
        self._broken: Judgement | None = None
        self._without_baseline: Judgement | None = None
        self._pass_awaiting_names: Judgement | None = None
        self._unjudged: Check | None = None
        try:
            self._adopt(entry if isinstance(entry, Check) else Invariant(entry, scenario.directory))
        except (Exception, SystemExit) as error:
            self._broken = inconclusive(explain(error, scenario))

    def _adopt(self, original: Check) -> None:
        if not isinstance(getattr(original, "name", None), str):
            raise UsageError(f"{self.name} has no name; begin its __init__ with `super().__init__(operations)`")
        self.name = original.name
        if inspect.iscoroutinefunction(original.reset):
            raise UsageError("its reset must be a plain `def`; remove `async`")
        self._check = check = original.fresh()
        if not isinstance(check, Check):
            raise UsageError(f"its fresh() returned {check!r:.80}; it must return a copy of the check")
        self.rule, self.source, self.has_baseline = str(check.rule or ""), str(check.source or ""), check.has_baseline
        self.needs_overlap = check.needs_overlap
        # A check with an __init__ of its own, such as a frozen dataclass, may have set only its name.
        names: Any = getattr(check, "operations", None)
        vars(check)["operations"] = (names,) if isinstance(names, str) else tuple(map(str, names or ()))

    def caps(self, operation: str) -> bool:
        try:
            return not self._broken and bool(self._check.caps(operation))
        except Exception as error:
            self._broken = inconclusive(explain(error, self._scenario))
            return False

    async def before(self, state: State) -> None:
        self._without_baseline = None
        if self._broken:
            return
        try:
            await guarded(self._call(self._check.before, state), self._scenario)
        except Crashed as crash:
            # Before any load, a mistake in the check is the scenario's, and there is no point in going on.
            if isinstance(crash.__cause__, UsageError) and state.round == 0:
                raise UsageError(f"{self.name}: {crash}") from None
            self._without_baseline = inconclusive(f"before the round, {crash}")
        # A user's judge may add the round to a running total, and would do so twice when it is asked again.
        if self.has_baseline and not str(self._check.judge.__module__).startswith("loadgen."):
            self._unjudged = _copied(self._check)

    async def judge(self, state: State, round: evidence.Round, again: bool = False) -> Judgement:
        """Judges the round. With `again`, it has had its verdict, and this looks for what has changed since."""
        if known := self._broken or self._without_baseline:
            self.log = ReadLog()
            return known
        try:
            judgement = await guarded(self._judge(state, again), self._scenario)
        except Crashed as crash:
            judgement = inconclusive(str(crash))
        judgement, claimed = evidence.weigh(self._check, judgement, round, self.log.stores), judgement
        self._has_passed |= judgement.verdict == "pass"
        self.awaits_evidence = claimed.verdict == "pass" and bool(self.log.count) and not self._has_passed
        # A pass that waits only for a rare task to show up counts once it has, even in a round that tests nothing.
        if judgement.verdict == "pass":
            self._pass_awaiting_names = judgement if evidence.missing_names(self._check, round.names) else None
        elif judgement.untested and self._pass_awaiting_names:
            judgement = self._pass_awaiting_names
        return evidence.by_name(self._check, judgement, round)

    async def may_have_changed(self, state: State) -> bool:
        """Reading each source again costs far less than judging a long history again."""
        reads = self.log.reads
        if any(read.source.startswith(("POST ", "PUT ", "DELETE ")) for read in reads):
            return False  # It changed the state itself, and would take that for the service's doing.
        if not reads or len(reads) < self.log.count:
            return True
        try:
            for read in reads:
                if not read.again or await guarded(read.again(state), self._scenario) != read.value:
                    return True
        except Exception:  # Judging it again will say why.
            return True
        return False

    async def _judge(self, state: State, again: bool) -> Judgement:
        check = _copied(self._unjudged) if again and self._unjudged else self._check
        return _well_formed(await self._call(check.judge, state))

    async def _call(self, method: Callable[[State], Any], state: State) -> Any:
        self.log = ReadLog()
        work = method(replace(state, read_log=self.log))
        if not inspect.isawaitable(work):
            raise TypeError(f"its {method.__name__} must be `async def {method.__name__}(self, state)`; add `async`")
        return await work


def _copied(check: Check) -> Check:
    """Copies a check with lists, dicts and sets of its own. A deep copy would fail on a connection."""
    twin = copy.copy(check)
    vars(twin).update(
        {name: copy.copy(each) for name, each in vars(check).items() if isinstance(each, list | dict | set)}
    )
    return twin


def _well_formed(judgement: object) -> Judgement:
    """Validates what a check returned, and gives a copy that every report can hold."""
    if inspect.iscoroutine(judgement):
        judgement.close()
        raise UsageError("its judge returns a coroutine; put `await` before what it returns")
    remedy = "return checks.passed(...), failed(...), inconclusive(...) or untested(...)"
    if not isinstance(judgement, Judgement):
        raise UsageError(f"its judge returned {judgement!r:.80}; {remedy}")
    if judgement.verdict not in get_args(Verdict) or (judgement.untested and judgement.verdict != "inconclusive"):
        raise UsageError(f"its judge gave the verdict {judgement.verdict!r:.80}; {remedy}")
    if not isinstance(judgement.message, str):
        raise UsageError(f"its message is {judgement.message!r:.80}; give text")
    if judgement.examined is not None and (type(judgement.examined) is not int or not 0 <= judgement.examined < 2**63):
        raise UsageError(f"it gave examined={judgement.examined!r:.80}; give a count")
    try:
        shown = msgspec.json.decode(msgspec.json.encode(list(judgement.operations)[: 4 * SHOWN]), type=list[Operation])
    except (TypeError, msgspec.MsgspecError):
        raise UsageError(f"it gave operations={judgement.operations!r:.80}; give some of state.history") from None
    expected, observed = (None if each is None else str(each) for each in (judgement.expected, judgement.observed))
    return replace(judgement, expected=expected, observed=observed, operations=shown)
