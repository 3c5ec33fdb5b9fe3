"""Searches a recording: each kind of write against itself, and then against the requests that it conflicts with."""

import collections
import contextlib
import itertools
import math
import time
from collections.abc import Callable, Iterable, Sequence

from loadgen.commands.explore.outcome import Outcome, answer_of
from loadgen.commands.explore.play.player import OutOfTime
from loadgen.commands.explore.play.shares import OverItsShare, Shares
from loadgen.commands.explore.recorded.alone import AloneRuns
from loadgen.commands.explore.recorded.replay import Replayer
from loadgen.commands.explore.recorded.requests import (
    Case,
    RecordedRequest,
    are_kept_apart,
    cases_of,
    conflicting,
    effects,
    is_seen_to_write,
    leave_out_late_work_of_others,
    meetings,
    starts,
)
from loadgen.commands.explore.recorded.unsent_pairs import UnsentPairs
from loadgen.commands.explore.schedules import Actor, ActorPair, RecordedState
from loadgen.commands.explore.search.findings import Findings
from loadgen.commands.explore.search.pairing import can_conflict
from loadgen.commands.explore.search.search import OUT_OF_TIME, Search
from loadgen.recording.exchange import Exchange
from loadgen.stores.access import total

Names = tuple[str, str]

MOST_CASES = 8
# For two operations: the pairs of requests that are explored, and for two of their cases, those that are tried.
_MOST_PAIRS = 4
_MOST_TRIES = 3
# So many pairs are chosen before they are explored, since the budget may end before a larger batch does.
_BATCH = 24
_NEVER_MET = "no two of their requests conflict and are valid in one state, so a replay proves nothing"


class RecordedSearch:
    """`explored` has the requests that were raced, and `left_out` counts each operation's cases beyond MOST_CASES.

    Of the operations that were raced, `writing` names those that wrote, and `accepted` those that were not refused.
    `apart` has the operations that might race for the same id, where neither was accepted for the other's.

    With `add`, which hands a request to the replayer, it also makes requests, and appends them to `requests`.
    """

    def __init__(
        self,
        search: Search,
        findings: Findings,
        replayer: Replayer,
        requests: list[RecordedRequest],
        unowned: Iterable[str],
        add: Callable[[Exchange], None] | None = None,
    ) -> None:
        self._player, self._findings, self._replayer, self._requests = search.player, findings, replayer, requests
        self._search, self._catalogue = search, search.player.parts.stores.catalogue
        self._survey = self._search.survey
        self._runs = AloneRuns(self._player, findings, self._survey, replayer, requests, unowned)
        self._unsent = UnsentPairs(self._player, self._runs, requests, add) if add else None
        self._only: Names | None = None
        self._batch: list[ActorPair] = []
        self._choosing = Shares()
        """Two operations whose requests take too long to choose wait until the others are through."""
        self._twinned: set[tuple[str, frozenset[str]]] = set()
        self._unfit: set[Case] = set()
        self._unclicked: list[Case] = []
        """The cases that have yet to get their double clicks."""
        self._unpaired: dict[Names, list[tuple[Case, Case]]] = {}
        """The cases that conflict, and whose requests have yet to be chosen."""
        self.cases: list[Case] = []
        self.apart: list[Names] = []
        self.explored: set[int] = set()
        self.writing: set[str] = set()
        self.accepted: set[str] = set()
        self.left_out = collections.Counter[str]()

    async def run(self, names: Sequence[str], only: Names | None = None) -> None:
        """Of these operations every pair, or `only` that one, with either held.

        A restart is slow and may end the sessions of all the rest. So a request that replays only after one waits until
        the others are through, or half of the time has gone.
        """
        self._only, chosen = only, [each for each in self._requests if each.name in names]
        self._choose_cases(chosen)
        if not await self._run_cases_alone(chosen) or await self._search.replay_fault():
            return
        await self._search.race_jobs()
        half_time = (time.monotonic() + self._player.deadline) / 2
        twins = (case for case in self.cases if case.writes or case.answer == "ok")
        self._unclicked = [case for case in twins if only in (None, (case.name, case.name))]
        self._unpaired = {key: own for key, own in conflicting(self.cases).items() if {*(only or ())} <= {*key}}
        with contextlib.suppress(OutOfTime):
            self._choosing.divide(half_time - time.monotonic(), len(names))
            await self._pair_up(until=half_time)
            self._choosing.most_s = math.inf
            for case in (case for case in self.cases if case in self._unfit):
                self._search.require_time()
                await self._mend(case)
            await self._pair_up()
            for case in self._unclicked:
                self._runs.skip(case.name, await self._runs.difference(case.requests[0]))
            self._unclicked, self._unpaired = [], {}
        self._search.keeps_to_the_likely = False
        self._add(self._cold_double_clicks())
        await self._explore()
        await self._search.finish()
        left = (case for case in self._unclicked if case not in self._unfit or self._matters(case))
        waiting = [*((case.name, case.name) for case in left), *self._unpaired]
        self._findings.conflicting |= {*waiting}
        self._findings.skips |= {names: OUT_OF_TIME for names in waiting if names not in self._findings.skips}
        if only and not (self._findings.conflicting or self._findings.skips):
            self._findings.skips[only] = _NEVER_MET

    def only_read(self, name: str) -> bool:
        """Whether the operation was accepted and wrote nothing, when it was recorded and when it ran alone."""
        own = [case for case in self.cases if case.name == name]
        runs = [(actor, run) for actor, each in self._survey.alone.items() if actor.task == name for run in each]
        has_written = any(case.writes for case in own) or any(run.access(actor).writes for actor, run in runs)
        return bool(runs) and not has_written and any(case.answer == "ok" for case in own)

    def is_symmetric(self, pair: ActorPair) -> bool:
        is_varied = pair.a.task == pair.b.task and self._requests[pair.a.user].made
        return pair.has_twin or bool(is_varied and not self._only)

    def after(self, pair: ActorPair, a_then_b: Outcome) -> Iterable[ActorPair]:
        """The recording has the later states that matter."""
        return ()

    def _choose_cases(self, requests: Iterable[RecordedRequest]) -> None:
        counts, cases = collections.Counter[str](), []
        self.left_out.clear()
        found = cases_of(requests, self._player.parts.turns.background.was_outside)
        for case in sorted(found, key=lambda case: (case.answer != "ok", not case.writes)):
            counts[case.name] += 1
            if counts[case.name] <= MOST_CASES:
                cases.append(case)
            elif case.writes:
                self.left_out[case.name] += 1
        self._runs.cases = self.cases = sorted(cases, key=lambda case: case.requests[0].index)

    async def _run_cases_alone(self, requests: Sequence[RecordedRequest]) -> bool:
        """Also those that seem only to read, since what a request sets off may come after its answer."""
        actors = [case.requests[0].actor() for case in self.cases if case.writes or case.answer == "ok"]
        for actor in (actor for actor in actors if time.monotonic() < self._player.deadline):
            await self._runs.settle(actor)
        if not await self._search.run_alone(actors):
            return False
        # The service failed none of these when they were recorded, so an error only shows that one does not replay.
        self._findings.bugs = {key: bug for key, bug in self._findings.bugs.items() if bug[0].kind == "check"}
        leave_out_late_work_of_others(self.cases, self._survey.alone)
        for request in requests:
            request.keep_steps([each for each in request.steps if each.seen not in self._player.parts.turns.background])
        self._choose_cases(each for each in requests if each.name not in self._survey.unfit)
        for case in self.cases:
            for outcome in self._survey.alone.get(case.requests[0].actor(), [])[-1:]:
                case.late = total(step.access for step in outcome.steps if step.later)
                self._runs.late_effects |= effects(step for step in outcome.steps if step.later)
        return True

    async def _pair_up(self, until: float = math.inf) -> None:
        """Each write meets itself once, and then its operation's other requests. Reads and other operations follow.

        Among the writes, those that set off later work go last, since each of their runs must wait for it.
        """
        habits = self._player.parts.habits
        cases = sorted(self.cases, key=lambda case: bool(habits[case.name].later))
        unclicked = [case for case in cases if case in self._unclicked and case not in self._unfit]
        writing, later = {case.name for case in self.cases if case.writes}, dict[Case, list[ActorPair]]()
        best_first = sorted(unclicked, key=lambda case: case.answer != "ok")
        leading = {case.name: case for case in reversed(best_first) if case.writes}
        for case in (case for case in unclicked if leading.get(case.name) is case):
            self._search.require_time()
            pairs = await self._double_clicks(case)
            self._add(pairs[:1])
            later[case] = pairs[1:]
        await self._explore(and_release=True)
        for name in sorted(dict.fromkeys(case.name for case in cases), key=lambda name: name not in writing):
            for case in (case for case in unclicked if case.name == name):
                self._search.require_time()
                self._add(later[case] if case in later else await self._double_clicks(case))
                if case not in self._unfit:
                    self._unclicked.remove(case)
            await self._pair_operations((name, name))
        await self._explore(and_release=True)
        self._search.keeps_to_the_likely = True
        for key in sorted(self._unpaired, key=lambda key: len({*key} - writing)):
            if time.monotonic() < until or not self._unfit:
                await self._pair_operations(key)
        await self._explore()
        self._search.keeps_to_the_likely = False
        await self._explore(and_release=True)

    async def _pair_operations(self, key: Names) -> None:
        """Cases that do not replay stay unpaired, in case a restart mends them."""
        session, cases = self._player.session, self._unpaired.get(key, [])
        if fit := [two for two in cases if self._unfit.isdisjoint(two)]:
            self._search.require_time()
            session.options.progress.status(f"{session.label}: choosing requests of {' and '.join(key)}")
            try:
                self._add(pairs := await self._pairs_of(fit))
            except OverItsShare:
                return
            self._unpaired[key] = [two for two in cases if two not in fit]
            if not self._unpaired[key]:
                del self._unpaired[key]
            if not (pairs or self._only or key in self._findings.conflicting or key[0] == key[1]):
                self._findings.pruned += 1
                if any(are_kept_apart(*two) for two in fit):
                    self.apart.append(key)
        if len(self._batch) >= _BATCH:
            await self._explore(and_release=not self._search.keeps_to_the_likely)

    async def _mend(self, case: Case) -> None:
        why = await self._runs.mend(case.requests[0]) if self._matters(case) else None
        if why == "":
            return self._unfit.remove(case)
        if why:
            self._runs.skip(case.name, why)
        self._unclicked.remove(case)

    def _matters(self, case: Case) -> bool:
        """A read that does not replay is no loss unless a write can change what it reads."""
        is_paired = any(case.access.conflicts(other.access) for other in self.cases)
        return case.writes or is_paired or not case.requests[0].is_read

    def _cold_double_clicks(self) -> list[ActorPair]:
        """A request that makes a table, or does more on first use, also meets itself just after a restart."""
        cold = (
            next((each for each in case.requests if each.does_more_at_first), None)
            for case in self.cases
            if case not in self._unfit and not self._player.parts.habits[case.name].needs_restart
        )
        pairs = []
        for request in filter(None, cold):
            actor = request.actor(RecordedState(request.index, is_cold=True))
            pairs.append(ActorPair(actor, actor._replace(twin=True)))
            self.explored.add(request.index)
            self.writing.add(request.name)
        return pairs

    async def _double_clicks(self, case: Case) -> list[ActorPair]:
        """Of its first request, and of its last, which met the fullest state. Another stands in if neither replays."""
        requests = case.requests
        pairs: list[ActorPair] = []
        for request in dict.fromkeys([requests[0], requests[-1], requests[len(requests) // 2]]):
            if pairs and not (case.writes and request is requests[-1]):
                break
            if not await self._runs.difference(request):
                pairs.append(self._double_click(request.actor()))
        if not pairs:
            self._unfit.add(case)
        if pairs and (other := next((each for each in requests if each.sender != requests[0].sender), None)):
            # Two users may share memory in one handler, even where their steps do not meet.
            pairs += filter(None, [await self._where_both_are_valid(requests[0], other, must_conflict=False)])
        return pairs

    def _double_click(self, actor: Actor) -> ActorPair:
        self._twinned.add((actor.task, effects(self._survey.alone[actor][-1].steps)))
        return ActorPair(actor, actor._replace(twin=True))

    async def _pairs_of(self, cases: Sequence[tuple[Case, Case]]) -> list[ActorPair]:
        """A request that was refused may be accepted in the other's state, and then gets its own double click."""
        pairs: list[ActorPair] = []
        for one, other in cases:
            if self._unsent and not pairs and one.name != other.name and are_kept_apart(one, other):
                pairs += filter(None, [await self._unsent.for_one_thing(one, other)])
                if pairs:
                    continue
            wanted = min(len(pairs) + 1 + (one is other), _MOST_PAIRS)
            for first, second in itertools.islice(meetings(one, other, self._catalogue), _MOST_TRIES):
                if len(pairs) < wanted:
                    with self._choosing.of(frozenset({one.name, other.name})):
                        pairs += filter(None, [await self._where_both_are_valid(first, second)])
        if self._unsent and (case := next((one for one, other in cases if one is other and one.answer == "ok"), None)):
            differ = any(
                self._requests[a.user].exchange.body != self._requests[b.user].exchange.body for a, b, _ in pairs
            )
            pairs += await self._unsent.with_other_values(case.requests[0], differ)
        for actor in [actor for pair in pairs for actor in (pair.a, pair.b)]:
            if (done := effects(self._survey.alone[actor][-1].steps)) and (actor.task, done) not in self._twinned:
                pairs.append(self._double_click(actor))
        return pairs

    async def _where_both_are_valid(
        self, first: RecordedRequest, second: RecordedRequest, must_conflict: bool = True
    ) -> ActorPair | None:
        for start in starts(first, second, self._requests):
            if start.without is not None and not await self._replayer.restore_to(start):
                continue
            a, b = first.actor(start), second.actor(start)
            theirs = await self._runs.valid(second, b)
            if (
                theirs
                and (ours := await self._runs.valid(first, a))
                and (not must_conflict or can_conflict(ours, theirs, self._catalogue))
            ):
                return ActorPair(a, b)
        return None

    def _add(self, pairs: Iterable[ActorPair]) -> None:
        for pair in pairs:
            self._batch += [way for way in (pair, pair.swapped) if self._only in (None, way.tasks)][:1]

    async def _explore(self, and_release: bool = False) -> None:
        pairs, self._batch = self._batch, []
        await self._search.explore(pairs, self)
        for actor in (actor for pair in pairs for actor in (pair.a, pair.b) if actor in self._survey.alone):
            runs = self._survey.alone[actor]
            self.explored.add(actor.user)
            if is_seen_to_write(runs):
                self.writing.add(actor.task)
            if answer_of(runs[-1].operations[actor][0]) == "ok":
                self.accepted.add(actor.task)
        if and_release:
            await self._search.release_early()
