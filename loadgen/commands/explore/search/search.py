"""One variant's search: every pair that can conflict, likeliest schedules first, until the budget runs out."""

import contextlib
import itertools
import math
import time
from collections.abc import Iterable, Sequence
from typing import Protocol

from loadgen.commands.explore.faults.search import FaultSearch
from loadgen.commands.explore.oracle.blind_spots import is_generated_id, name_of
from loadgen.commands.explore.oracle.facts import CHECKSUM
from loadgen.commands.explore.outcome import Outcome
from loadgen.commands.explore.play.player import OutOfTime, Player, Unexplorable
from loadgen.commands.explore.schedules import Actor, ActorPair
from loadgen.commands.explore.search.concluding import Concluding
from loadgen.commands.explore.search.confirming import confirm
from loadgen.commands.explore.search.findings import Findings, names_of
from loadgen.commands.explore.search.jobs import JobSearch, with_jobs
from loadgen.commands.explore.search.memory import steady_places
from loadgen.commands.explore.search.order import PairOrder
from loadgen.commands.explore.search.pair import PairSearch
from loadgen.commands.explore.search.pairing import Pairing
from loadgen.drive.messages import LONGEST_COMPARED_BYTES
from loadgen.wording import counted

OUT_OF_TIME = "the budget ran out; raise --budget, or name fewer tasks with --task"
_UNCONFIRMED = f"one schedule looked like a race, but before its replays could tell, {OUT_OF_TIME}"
_UNWATCHED = "{why}, and explore cannot compare that. To do without, add scenario.ignore({name!r})"
_TOO_LONG = (
    f"it is over {LONGEST_COMPARED_BYTES >> 20} MiB and differs between equal runs, so only its start was compared. "
    "Start from less data"
)
# What is already suspected when the budget runs out is still worth this long to confirm.
_GRACE_S = 5


class Ways(Protocol):
    """What more there is to try of a pair. See Pairing."""

    def is_symmetric(self, pair: ActorPair) -> bool: ...

    def after(self, pair: ActorPair, a_then_b: Outcome) -> Iterable[ActorPair]: ...


class Search(Concluding):
    """Call `everything`. Or, to choose the pairs yourself, `run_alone`, `explore` and `finish`."""

    def __init__(self, player: Player, findings: Findings) -> None:
        super().__init__(player, findings)
        self._pairing: Ways | None = None
        self._faults: FaultSearch | None = None
        self._order = PairOrder(findings)
        self.keeps_to_the_likely = False
        """While it is set, the other schedules wait, since pairs that are still to be chosen should come first."""

    async def everything(self, actors: Sequence[Actor]) -> None:
        tasks = list(dict.fromkeys(actor.task for actor in actors))
        if not await self.run_alone(actors) or await self.replay_fault():
            return
        await self.race_jobs()
        fit = [task for task in tasks if task not in self.survey.unfit]
        alone, catalogue = self.survey.alone.items(), self.player.parts.stores.catalogue
        places = {actor: steady_places(runs) for actor, runs in alone}
        pairing = Pairing({actor: runs[-1] for actor, runs in alone}, catalogue, places)
        in_memory = [task for task in fit if self.player.parts.habits[task].may_use_memory]
        await self.explore(pairing.conflicting(fit, in_memory), pairing)
        await self.finish()
        self._findings.pruned = len(fit) * (len(fit) + 1) // 2 - len(self._findings.conflicting)

    async def explore(self, pairs: Sequence[ActorPair], pairing: Ways) -> None:
        """Each task meets itself once, then each pair gets its likely schedules, and only then any gets the rest."""
        tasks, self._pairing = {actor.task for actor in self.survey.alone}, pairing
        self.player.parts.shares.divide(self.player.deadline - self._began, len(tasks))
        self._order.add(pairs)
        self._add(pairs)
        await self._explore_all(pairs, pairing)

    async def _explore_all(self, pairs: Sequence[ActorPair], pairing: Ways) -> None:
        with contextlib.suppress(OutOfTime):
            alike = {pair.a.task: pair for pair in reversed(pairs) if len(pair.all_tasks) == 1}
            for pair in (pair for pair in pairs if alike.get(pair.a.task) == pair):
                await self._explore(pair, pairing, likely_only=False, once=True)
            for likely_only in (True,) if self.keeps_to_the_likely else (True, False):
                for index in itertools.takewhile(lambda index: index < len(self._todo), itertools.count()):
                    await self._explore(list(self._todo)[index], pairing, likely_only)

    async def race_jobs(self, is_told: bool = True) -> None:
        """Races each request against its own job. It comes before any pair, in which that race would show again."""
        for actor in with_jobs(self.survey.alone):
            search = JobSearch(actor, self.player, self.survey.alone)
            self._status(f"racing {search.pair}")
            try:
                await self._race_job(search, is_told)
            except (OutOfTime, Unexplorable) as reason:
                self._findings.skips.setdefault(names_of(search.pair), str(reason) or OUT_OF_TIME)
        if self._findings.tries_faults:  # They get half of the budget now, and at the end what the races have left.
            self._faults = FaultSearch(self.player, self._findings, self.survey.alone, self._status)
            await self._faults.run(share=0.5)

    async def replay_fault(self) -> bool:
        """Says whether a fault is what is being replayed, in which case there is no more to do."""
        if wanted := self._findings.replayed_fault:
            await self.race_jobs(is_told=False)
            self._faults = FaultSearch(self.player, self._findings, self.survey.alone, self._status)
            self._faults.keep_to(wanted)
            await self._finish_faults()
            self._reports.retell(self._order.rank)
        return bool(wanted)

    async def _finish_faults(self) -> None:
        if self._faults:
            await self._faults.run()
            self._findings.unjudged = dict.fromkeys(self._faults.left, OUT_OF_TIME) | self._findings.unjudged

    async def _race_job(self, search: JobSearch, is_told: bool) -> None:
        await search.controls.begin()
        while left := search.schedules(search.pair):
            suspect = await search.attempt(schedule := left[0][1])
            self._findings.schedules += 1
            if suspect and (evidence := await confirm(search, suspect)):
                search.give_up_request(schedule)
                if is_told:
                    self._reports.add(evidence, str(search.id(schedule)))
                if queuing := evidence.raced.queuing:
                    self.player.parts.habits[queuing.actor.task].queues_early[queuing.request] = queuing.point
        self._findings.conflicting.add(names_of(search.pair))

    async def run_alone(self, actors: Sequence[Actor]) -> bool:
        try:
            await self.survey.run(actors)
        except OutOfTime:
            self._findings.skips |= {(actor.task,): OUT_OF_TIME for actor in actors}
            return False
        self._findings.skips |= {(task,): reason for task, reason in self.survey.unfit.items()}
        self._findings.unjudged |= self.survey.unwatched
        for actor, runs in self.survey.alone.items():
            self._note_bugs(runs, f"when {actor.task} runs alone")
        return True

    def _add(self, pairs: Sequence[ActorPair]) -> None:
        self._todo |= {pair: None for pair in pairs if pair not in self._todo}
        self._findings.conflicting |= {names_of(pair) for pair in pairs}

    async def _begin(self, pair: ActorPair) -> PairSearch:
        self._searches[pair] = search = PairSearch(pair, self.player, self.survey.alone)
        await search.controls.begin()
        if not (pair.has_twin or pair.after):  # The scenario may never have been meant to be run in those ways.
            self._note_bugs(search.controls.whole, f"when {pair.a.task} and {pair.b.task} run one after the other")
        return search

    async def _explore(self, pair: ActorPair, pairing: Ways, likely_only: bool, once: bool = False) -> None:
        with self._skipping(pair):
            if self._todo[pair] != []:
                self.require_time()
            if self._todo[pair] is None:
                self._show_progress(pair)
                search = await self._begin(pair)
                self._todo[pair] = self._ways[pair] = [pair] if pairing.is_symmetric(pair) else [pair, pair.swapped]
                self._add([later for way in (pair, pair.swapped) for later in pairing.after(way, search.first(way))])
            while left := [each for way in self._todo[pair] or () for each in self._searches[pair].schedules(way)]:
                likely, schedule = max(left, key=lambda each: each[0])
                if likely_only and not likely:
                    break
                self._findings.likely |= {schedule} if likely else set()
                self._show_progress(pair)
                await self._attempt(self._searches[pair], schedule)
                if once:
                    break
            else:
                self._todo[pair] = []
        await self._confirm()

    async def finish(self) -> None:
        """Confirms what is suspected. A pair with no race so far must also get through collisions and crowds.

        If the time may not do for all, the writes that met themselves go first.
        """
        searches, habits = list(self._searches.values()), self.player.parts.habits
        alike = (each for each in searches if len(each.pair.all_tasks) == 1 and habits[each.pair.a.task].writes)
        first = [each for each in alike if each in self._released] if self._is_short_of_time else []
        with contextlib.suppress(OutOfTime):
            for group in (first, [each for each in searches if each not in first]):
                await self._conclude(group)
            await self._take_up_again()
            self._collided |= self._todo.keys()
        self.player.parts.shares.most_s = math.inf
        await self._finish_faults()
        self.player.deadline = max(self.player.deadline, time.monotonic() + _GRACE_S)
        with contextlib.suppress(OutOfTime):
            await self._confirm(everything=True)
        for pair, todo in self._todo.items():
            is_suspected = any(search.pair == pair for search, _ in self._suspects)
            is_open = todo != [] or is_suspected or pair in self._set_aside
            if is_open or not (pair in self._collided or self._reports.has_race(pair)):
                self._findings.skips.setdefault(names_of(pair), _UNCONFIRMED if is_suspected else OUT_OF_TIME)
        await self._note_what_was_left_out()
        self._reports.retell(self._order.rank)

    async def _note_what_was_left_out(self) -> None:
        for search in self._searches.values():
            for note in search.notes:
                self._note(note, search.pair)
            for each in (each for each in search.controls.variations if not is_generated_id(each)):
                if not each.fact.request:
                    self._findings.varying.add(name_of(each))
                elif each.path == (CHECKSUM,):
                    self._findings.unjudged[f"the answer to {name_of(each)}"] = _TOO_LONG
        self._findings.unjudged |= self.survey.unwatched
        stores = self.player.parts.stores
        steps = (step for runs in self.survey.alone.values() for step in runs[-1].steps)
        for name, why in (await stores.unwatched() | stores.catalogue.unwatched(steps)).items():
            if not self.player.observer.is_ignored(name):
                self._findings.unjudged[name] = _UNWATCHED.format(why=why, name=name)

    async def _take_up_again(self) -> None:
        """Searches the pairs that were set aside, from their start and with all the time that is left."""
        self.player.parts.shares.most_s = math.inf
        if self._pairing and (pairs := sorted(self._set_aside, key=self._order.place_of)):
            self._set_aside.clear()
            self._todo |= dict.fromkeys(pairs)
            await self._explore_all(pairs, self._pairing)
            await self._conclude([self._searches[pair] for pair in pairs if pair in self._searches])

    def _note_bugs(self, outcomes: Sequence[Outcome], when: str) -> None:
        for outcome in outcomes:
            for failure in outcome.failures:
                self._findings.bugs.setdefault(failure[:2], (failure, when, outcome.traceback))

    def _show_progress(self, pair: ActorPair) -> None:
        done, findings = sum(todo == [] for todo in self._todo.values()), self._findings
        so_far = f"{counted(findings.schedules, 'schedule')}, {counted(len(findings.races), 'race')}"
        self._status(f"{pair} ({done} of {len(self._todo)} pairings done; {so_far})")
