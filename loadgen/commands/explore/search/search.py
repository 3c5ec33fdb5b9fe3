"""One variant's search: every pair that can conflict, likeliest schedules first, until the budget runs out."""

import contextlib
import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from loadgen.commands.explore.outcome import Failure, Outcome
from loadgen.commands.explore.play.player import OutOfTime, Player, Unexplorable
from loadgen.commands.explore.schedules import Actor, ActorPair, RaceId, Schedule
from loadgen.commands.explore.search.causes import RaceCause, harms
from loadgen.commands.explore.search.pair import PairSearch
from loadgen.commands.explore.search.pairing import Pairing
from loadgen.commands.explore.search.survey import Survey
from loadgen.commands.explore.story import RaceEvidence, tell
from loadgen.errors import UsageError
from loadgen.results.races import Race
from loadgen.wording import counted

OUT_OF_TIME = "the budget ran out; raise --budget, or name fewer tasks with --task"
# What is already suspected when the budget runs out is still worth this long to confirm.
_GRACE_S = 5


@dataclass(kw_only=True)
class Findings:
    """Pairs are by their tasks' names, sorted. `bugs` fail in a serial order too, each with where and a traceback."""

    races: list[Race] = field(default_factory=list)
    conflicting: set[tuple[str, ...]] = field(default_factory=set)
    skips: dict[tuple[str, ...], str] = field(default_factory=dict)
    pruned: int = 0
    schedules: int = 0
    bugs: dict[tuple[str, str], tuple[Failure, str, str | None]] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    """Each with the first pair that gave it."""
    accepted: set[str] = field(default_factory=set)
    raced: dict[str, ActorPair] = field(default_factory=dict)
    """The pair in which each race was found, by the race's id."""

    @property
    def pairs(self) -> int:
        return len(self.conflicting - self.skips.keys())


class Ways(Protocol):
    """What more there is to try of a pair. See Pairing."""

    def is_symmetric(self, pair: ActorPair) -> bool: ...

    def after(self, pair: ActorPair, a_then_b: Outcome) -> Iterable[ActorPair]: ...


class Search:
    """Call `everything` or `replay`. Or, to choose the pairs yourself, `run_alone`, `explore` and `finish`."""

    def __init__(self, player: Player, findings: Findings) -> None:
        self.player, self._findings, self._session = player, findings, player.session
        self.survey = Survey(player, self._status)
        self._todo: dict[ActorPair, list[ActorPair] | None] = {}
        """Each pair with the ways round in which it still has schedules, or with None until it is begun."""
        self._searches: dict[ActorPair, PairSearch] = {}
        self._suspects: list[tuple[PairSearch, RaceEvidence]] = []
        self._causes: list[tuple[RaceCause, set[tuple[str, ...]], Race]] = []
        """Each race with the harms of all the schedules that it stands for."""

    async def everything(self, actors: Sequence[Actor]) -> None:
        tasks = list(dict.fromkeys(actor.task for actor in actors))
        if not await self.run_alone(actors):
            return
        fit = [task for task in tasks if task not in self.survey.unfit]
        pairing = Pairing(
            {actor: runs[-1] for actor, runs in self.survey.alone.items()}, self.player.parts.stores.catalogue
        )
        await self.explore(pairing.conflicting(fit), pairing)
        await self.finish()
        self._findings.pruned = len(fit) * (len(fit) + 1) // 2 - len(self._findings.conflicting)

    async def explore(self, pairs: Sequence[ActorPair], pairing: Ways) -> None:
        self._add(pairs)
        with contextlib.suppress(OutOfTime):
            for likely_only in (True, False):
                for index in itertools.takewhile(lambda index: index < len(self._todo), itertools.count()):
                    await self._explore(list(self._todo)[index], pairing, likely_only)

    async def replay(self, pair: ActorPair, wanted: RaceId) -> None:
        """If that schedule no longer races, those near it are tried too: a fix may only have moved the race."""
        if not await self.run_alone(list(dict.fromkeys(each._replace(twin=False) for each in pair if each))):
            return
        if self.survey.unfit:
            return
        self._add([pair])
        with contextlib.suppress(OutOfTime), self._skipping(pair):
            search = await self._begin(pair)
            names = [each.name for each in search.first(pair).operations[pair.a]]
            ids = [RaceId.of(Schedule(pair, at), names).request for at in range(len(names))]
            if wanted.request not in ids:
                raise UsageError(
                    f"{pair.a.task} no longer sends the request in which {wanted} was found, so a replay would prove "
                    f"nothing. Run explore with --task {pair.a.task} --task {pair.b.task} instead."
                )
            if schedule := search.find(wanted):
                await self._attempt(search, schedule)
                await self._confirm(everything=True)
            else:
                self._note("the step that was held is no longer sent, so each of the request's was", pair)
            while self._todo[pair] is None and not self._findings.races:
                if not (schedule := next(_near(search, ids.index(wanted.request)), None)):
                    break
                await self._attempt(search, schedule)
                await self._confirm(everything=True)
            self._todo[pair] = []
        await self.finish()

    async def run_alone(self, actors: Sequence[Actor]) -> bool:
        try:
            await self.survey.run(actors)
        except OutOfTime:
            self._findings.skips |= {(actor.task,): OUT_OF_TIME for actor in actors}
            return False
        self._findings.skips |= {(task,): reason for task, reason in self.survey.unfit.items()}
        for actor, runs in self.survey.alone.items():
            self._note_bugs(runs, f"when {actor.task} runs alone")
        return True

    def _add(self, pairs: Sequence[ActorPair]) -> None:
        self._todo |= {pair: None for pair in pairs if pair not in self._todo}
        self._findings.conflicting |= {_names(pair) for pair in pairs}

    async def _begin(self, pair: ActorPair) -> PairSearch:
        self._searches[pair] = search = PairSearch(pair, self.player, self.survey.alone)
        await search.run_serially()
        if not (pair.has_twin or pair.after):  # The scenario may never have been meant to be run in those ways.
            self._note_bugs(search.whole, f"when {pair.a.task} and {pair.b.task} run one after the other")
        return search

    async def _explore(self, pair: ActorPair, pairing: Ways, likely_only: bool) -> None:
        with self._skipping(pair):
            if self._todo[pair] is None:
                self._show_progress(pair)
                search = await self._begin(pair)
                self._todo[pair] = [pair] if pairing.is_symmetric(pair) else [pair, pair.swapped]
                self._add([later for way in (pair, pair.swapped) for later in pairing.after(way, search.first(way))])
            while left := [each for way in self._todo[pair] or () for each in self._searches[pair].schedules(way)]:
                if not (schedule := next((each for likely, each in left if likely or not likely_only), None)):
                    break
                self._show_progress(pair)
                await self._attempt(self._searches[pair], schedule)
            else:
                self._todo[pair] = []
        await self._confirm()

    async def _attempt(self, search: PairSearch, schedule: Schedule) -> None:
        raced, ruling = await search.attempt(schedule)
        search.settle(schedule, raced)
        self._findings.schedules += 1
        self._note(ruling.note, search.pair)
        if suspect := search.evidence(schedule, raced, ruling):
            if not raced.hung:
                self._suspects.append((search, suspect))
            elif (race := await self._make_sure(search, suspect)) and not race.accepted:
                # Each further hang of the same request would cost a wait and a restart, to show the same.
                search.give_up_request(schedule)

    async def _confirm(self, everything: bool = False) -> None:
        """A suspect waits until its serial orders are a second old, and the search goes on meanwhile."""
        while self._suspects and (everything or time.time() - self._suspects[0][1].raced.finished > 1):
            search, suspect = self._suspects[0]
            with self._skipping(search.pair):
                await self._make_sure(search, suspect)
            del self._suspects[0]

    async def _make_sure(self, search: PairSearch, suspect: RaceEvidence) -> Race | None:
        """Only a race that this pair is already known to have needs no replay."""
        id, tasks = str(search.id(suspect.schedule)), suspect.schedule.pair.tasks
        if not (race := self._join_known(suspect, id, of=tasks)):
            self._status(f"replaying a schedule of {search.pair}")
            evidence, note = await search.confirm(suspect)
            self._note(note, search.pair)
            if evidence is None:
                return None
            if not (race := self._join_known(evidence, id)):
                race = tell(evidence, id, self._session.card.plan.name, self.player.comparer, self.player.code)
                self._causes.append((RaceCause.of(evidence), harms(evidence, self.player.comparer), race))
                self._findings.races.append(race)
                self._findings.raced.setdefault(id, evidence.schedule.pair)
                self._session.options.progress.note(f"{self._session.label}: {race.kind} in {search.pair}")
        if not _is_between(race, tasks):
            race.also.append(tasks)
        if reason := self._session.stage.scenario.accepted_races.get(id):
            race.accepted = reason
            self._findings.accepted.add(id)
        return race

    def _join_known(self, evidence: RaceEvidence, id: str, of: Sequence[str] = ()) -> Race | None:
        """The race with the same cause, unless to join the two would accept a harm that the user has not been shown."""
        cause, done = RaceCause.of(evidence), harms(evidence, self.player.comparer)
        is_accepted = id in self._session.stage.scenario.accepted_races
        for known, known_harms, race in self._causes:
            hides = not done <= known_harms if race.accepted else is_accepted and not known_harms <= done
            if known.is_same(cause) and not hides and (not of or _is_between(race, of)):
                known_harms |= done
                return race
        return None

    async def finish(self) -> None:
        self.player.deadline = max(self.player.deadline, time.monotonic() + _GRACE_S)
        with contextlib.suppress(OutOfTime):
            await self._confirm(everything=True)
        unfinished = [pair for pair, todo in self._todo.items() if todo != []]
        for pair in unfinished + [search.pair for search, _ in self._suspects]:
            self._findings.skips.setdefault(_names(pair), OUT_OF_TIME)

    @contextlib.contextmanager
    def _skipping(self, pair: ActorPair) -> Iterator[None]:
        try:
            yield
        except Unexplorable as reason:
            self._findings.skips.setdefault(_names(pair), str(reason))
            self._todo[pair] = []

    def _note_bugs(self, outcomes: Sequence[Outcome], when: str) -> None:
        for outcome in outcomes:
            for failure in outcome.failures:
                self._findings.bugs.setdefault(failure[:2], (failure, when, outcome.traceback))

    def _note(self, note: str | None, pair: ActorPair) -> None:
        if note:
            self._findings.notes.setdefault(note, str(pair))

    def _show_progress(self, pair: ActorPair) -> None:
        done, findings = sum(todo == [] for todo in self._todo.values()), self._findings
        so_far = f"{counted(findings.schedules, 'schedule')}, {counted(len(findings.races), 'race')}"
        self._status(f"{pair} ({done} of {len(self._todo)} pairings done; {so_far})")

    def _status(self, text: str) -> None:
        self._session.options.progress.status(f"{self._session.label}: {text}")


def _near(search: PairSearch, request: int) -> Iterator[Schedule]:
    """Those left that hold A's `request`, and then those that hold a request of another task that it conflicts with.

    Two handlers that race with either one held are told as one race, so a fix to only one does not end it.
    """
    pair = search.pair
    yield from (each for _, each in search.schedules(pair) if (each.request or 0) == request)
    if pair.a.task != pair.b.task:
        ours, theirs = search.first(pair).access(pair.a, request), search.first(pair.swapped)
        swapped = (each for _, each in search.schedules(pair.swapped))
        yield from (each for each in swapped if theirs.access(pair.b, each.request).conflicts(ours))


def _is_between(race: Race, tasks: Sequence[str]) -> bool:
    return sorted(tasks) in map(sorted, [race.tasks, *race.also])


def _names(pair: ActorPair) -> tuple[str, ...]:
    return tuple(sorted(pair.tasks))
