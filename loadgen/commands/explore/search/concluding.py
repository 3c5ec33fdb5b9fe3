"""Takes a pair that has had all its pauses through the rest of what a pass needs, such as collisions and crowds."""

import contextlib
import statistics
import time
from collections.abc import Sequence

from loadgen.commands.explore.play.player import OutOfTime, Player, Unexplorable
from loadgen.commands.explore.play.shares import OverItsShare
from loadgen.commands.explore.schedules import CROWD, ActorPair
from loadgen.commands.explore.search.attempts import Attempts
from loadgen.commands.explore.search.counts import unreached_by_counting
from loadgen.commands.explore.search.dependence import unjudged_values
from loadgen.commands.explore.search.findings import Findings, names_of
from loadgen.commands.explore.search.memory_search import further_searches
from loadgen.commands.explore.search.pair import PairSearch
from loadgen.commands.explore.search.survey import Survey

_NOT_TO_ONE = (
    "each has a socket of its own, so two requests cannot be sent to the same one. Start the service with one process"
)
# How often two requests collide, and from how many cold starts each crowd does, before they may pass.
_COLLISIONS, _COLD_STARTS = 2, 2
# Where the race would be in memory or in a pool, no step lines the two requests up, so more of it is left to chance.
COLLISIONS_IN_MEMORY = 6
# A task's crowds, controls and restarts take as long as so many runs of a pair. No more of the budget is kept back.
_RUNS_OF_CROWDS, _MOST_KEPT_BACK = 4 * CROWD, 0.4
# So many runs go to the values of a pair that wrote after a stale read, and to the sequels of one that turned times.
_RUNS_OF_VALUES, _RUNS_OF_SEQUELS = 3, 8


class Concluding(Attempts):
    def __init__(self, player: Player, findings: Findings) -> None:
        super().__init__(player, findings)
        self.survey, self._began = Survey(player, self._status), time.monotonic()
        self._ways: dict[ActorPair, list[ActorPair]] = {}
        self._searches: dict[ActorPair, PairSearch] = {}
        self._collided: set[ActorPair] = set()
        self._released: set[PairSearch] = set()
        """These have had their sequels and collisions early, and lack only what may take a restart."""
        self._is_short_of_time = False
        self.crowded: set[str] = set()
        """The tasks that meet their crowds in another search."""

    def require_time(self) -> None:
        """Keeps back the time that `finish` needs for the pairs that are through, or none could pass."""
        left_s = self.player.deadline - time.monotonic()
        if left_s < _MOST_KEPT_BACK * (self.player.deadline - self._began):
            needed_s, crowds_s = 0.0, dict[str, float]()
            for search in filter(self._may_pass, self._searches.values()):
                run_s = statistics.median(run.finished - run.started for run in search.controls.whole)
                runs = 2 * _COLLISIONS + (_RUNS_OF_SEQUELS if any(search.doubts.turned.values()) else 0)
                runs = (0 if search in self._released else runs) + (_RUNS_OF_VALUES if search.doubts.flows else 0)
                needed_s += runs * run_s
                if len(search.pair.all_tasks) == 1:
                    crowds_s.setdefault(search.pair.a.task, _RUNS_OF_CROWDS * run_s)
            restarts_s = _COLD_STARTS * self._session.stage.start_took_s if crowds_s else 0
            self._is_short_of_time = left_s < needed_s + sum(crowds_s.values()) + restarts_s
            if self._is_short_of_time:
                raise OutOfTime

    async def release_early(self) -> None:
        """Gives the pairs that are through their sequels and collisions now, so that later pairs cannot take the time.

        A pair that has yet to be held in memory waits, since a hold tells a race better than a collision does.
        """
        with contextlib.suppress(OutOfTime):
            await self._confirm(everything=True)
            through = [each for each in self._searches.values() if self._may_pass(each)]
            waiting = {each.pair for each in further_searches(through, self.player, self.survey.alone)}
            for search in (each for each in through if each.pair not in waiting and each not in self._released):
                self.require_time()
                await self._follow_up(search)
                await self._try_sequels(search)
                await self._collide([search] if self._may_pass(search) else [])
                self._released.add(search)
                await self._confirm()

    async def _conclude(self, searches: Sequence[PairSearch]) -> None:
        await self._confirm(everything=True)
        for search in (each for each in searches if each not in self._released):
            await self._follow_up(search)
            await self._try_sequels(search)
        await self._confirm(everything=True)
        await self._search_memory_further(searches)
        searches = list(filter(self._may_pass, searches))
        await self._collide([each for each in searches if each not in self._released])
        await self._confirm(everything=True)
        if searches and not any(not race.accepted for race in self._findings.races):
            self._findings.unjudged |= await self.survey.late_writes()
        await self._send_crowds(list(filter(self._may_pass, searches)))
        await self._confirm(everything=True)
        if any(map(self._may_pass, searches)):
            with contextlib.suppress(Unexplorable):  # A service that dies is reported by itself.
                await self.survey.find_who_changes_memory()
        counted_up = set(self.crowded)
        for search in filter(self._may_pass, searches):
            await self._explore_again_if_memory_matters(search)
            with self._skipping(search.pair):
                self._findings.unjudged |= await unjudged_values(search.controls, search.doubts.flows, self.player)
                self._findings.unjudged |= search.doubts.unjudged(self.survey.alone)
                if len(search.pair.all_tasks) == 1 and not (search.pair.after or search.pair.a.task in counted_up):
                    self._findings.unjudged |= await unreached_by_counting(search, self.player)
                    counted_up.add(search.pair.a.task)
            self._collided |= {search.pair} - self._set_aside

    async def _follow_up(self, search: PairSearch) -> None:
        """An overlap that only looked like a race must still lead to the schedules that a quiet one does."""
        with self._skipping(search.pair):
            while self._may_pass(search) and any(found := await search.follow_up()):
                self._suspects += [(search, suspect) for suspect in found[1]]
                for schedule in found[0]:
                    await self._attempt(search, schedule)
                await self._confirm(everything=True)

    async def _try_sequels(self, search: PairSearch) -> None:
        """Whether the order of two stored times matters shows in the requests that read them afterwards."""
        for readers, schedules in search.doubts.sequels(self.survey.alone):
            if self._reports.has_race(search.pair) or names_of(search.pair) in self._findings.skips:
                return
            self._status(f"running {', '.join(each.task for each in readers[:3])} after {search.pair}")
            with self._skipping(search.pair):
                longer = PairSearch(search.pair, self.player, self.survey.alone, readers)
                await longer.controls.begin()
                for schedule in schedules:
                    await self._attempt(longer, schedule)

    async def _search_memory_further(self, among: Sequence[PairSearch]) -> None:
        """A cold start loses what the set-up left in memory. A pair that needs that is left to the crowds."""
        begun = (each for each in among if each.controls.whole and each.pair not in self._set_aside)
        searches = (each for each in begun if not self._reports.has_race(each.pair))
        for search in further_searches(searches, self.player, self.survey.alone):
            if search.controls.in_one_process and not self.player.parts.processes.can_choose_one:
                self._findings.unjudged["the processes' memory"] = _NOT_TO_ONE
                return
            self._status(f"holding {search.pair} in memory")
            try:
                await search.controls.begin()
                for way in self._ways.get(search.pair, [search.pair]):
                    while left := search.schedules(way):
                        await self._attempt(search, left[0][1])
            except OutOfTime:
                self._collided.discard(search.pair)
                raise
            except OverItsShare:
                self._set_aside.add(search.pair)
            except Unexplorable as reason:
                if search.first_uses:
                    self._note(
                        f"the first use of {', '.join(sorted(search.first_uses))} was not held: {reason}", search.pair
                    )
                else:
                    self._findings.skips.setdefault(names_of(search.pair), str(reason))
            await self._confirm(everything=True)
            await self._follow_up(search)

    async def _explore_again_if_memory_matters(self, search: PairSearch) -> None:
        """It may have turned out only in a later pair that one of its tasks keeps state in memory."""
        habits = self.player.parts.habits
        with self._skipping(search.pair):
            if not search.controls.restart and any(habits[task].needs_restart for task in search.pair.tasks):
                await search.controls.begin_cold()
                for way in dict.fromkeys([search.pair, search.pair.swapped]):
                    while left := search.schedules(way):
                        await self._attempt(search, left[0][1])
                await self._collide([search])
        await self._confirm(everything=True)

    def _may_pass(self, search: PairSearch) -> bool:
        pair = search.pair
        if self._todo.get(pair) != [] or pair in self._set_aside:
            return False
        return not (pair in self._collided or names_of(pair) in self._findings.skips or self._reports.has_race(pair))

    async def _collide(self, searches: Sequence[PairSearch]) -> None:
        for search in searches:
            self._status(f"releasing {search.pair} together")
            habits = [self.player.parts.habits[task] for task in search.pair.tasks]
            in_memory = any(each.may_use_memory for each in habits) or search.sets_connections_apart
            times = COLLISIONS_IN_MEMORY if in_memory else _COLLISIONS
            with self._skipping(search.pair):
                for schedule in list(search.collisions()) * times:
                    await self._attempt(search, schedule)
                if len(search.pair.all_tasks) == 1:
                    self._findings.met_itself.add(search.pair.a.task)

    async def _send_crowds(self, searches: Sequence[PairSearch]) -> None:
        """Each task meets a crowd of its like on its first use in new processes. One restart serves all the tasks."""
        alike = (each for each in reversed(searches) if each.pair.a.task == each.pair.b.task and not each.pair.after)
        chosen = list({each.pair.a.task: each for each in alike if each.pair.a.task not in self.crowded}.values())
        for again in range(_COLD_STARTS if chosen else 0):
            # Only the first meets what all the tasks share, such as a pool, while it is still being made. The others
            # go again only if their steps conflict, since the order of those is left to chance.
            chosen.reverse()
            await self.player.restart()
            for search in chosen:
                self._status(f"releasing a crowd of {search.pair.a.task}")
                with self._skipping(search.pair):
                    for schedule in search.crowds() if not again or search is chosen[0] or search.conflicts else ():
                        await self._attempt(search, schedule, restarted=True)
