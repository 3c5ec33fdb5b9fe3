"""Plays the schedules of a search, and tells those that go wrong once their replays have confirmed them."""

import contextlib
import time
from collections.abc import Iterator

from loadgen.commands.explore.play.player import Player, Unexplorable
from loadgen.commands.explore.play.shares import OverItsShare
from loadgen.commands.explore.schedules import ActorPair, Schedule
from loadgen.commands.explore.search.confirming import confirm
from loadgen.commands.explore.search.findings import Findings, Reports, names_of
from loadgen.commands.explore.search.pair import PairSearch
from loadgen.commands.explore.story import RaceEvidence
from loadgen.results.races import Race


class Attempts:
    def __init__(self, player: Player, findings: Findings) -> None:
        self.player, self._findings, self._session = player, findings, player.session
        self._todo: dict[ActorPair, list[ActorPair] | None] = {}
        """Each pair with the ways round in which it still has schedules, or with None until it is begun."""
        self._set_aside: set[ActorPair] = set()
        self._suspects: list[tuple[PairSearch, RaceEvidence]] = []
        self._reports = Reports(player, findings)

    async def _attempt(
        self, search: PairSearch, schedule: Schedule, cold: bool = False, restarted: bool = False
    ) -> None:
        if cold:
            await self.player.restart()
        suspect = await search.attempt(schedule, was_cold=cold or restarted)
        self._findings.schedules += 1
        if suspect and not suspect.raced.hung:
            self._suspects.append((search, suspect))
        elif suspect and await self._make_sure(search, suspect) and self._reports.has_race(search.pair):
            # Each further hang of the same request would cost a wait and a restart, to show the same.
            search.give_up_request(schedule)

    async def _confirm(self, everything: bool = False) -> None:
        """A suspect waits until its controls are a second old, and the search goes on meanwhile."""
        while self._suspects and (everything or time.time() - self._suspects[0][1].raced.finished > 1):
            search, suspect = self._suspects[0]
            with self._skipping(search.pair):
                await self._make_sure(search, suspect)
            del self._suspects[0]

    async def _make_sure(self, search: PairSearch, suspect: RaceEvidence) -> Race | None:
        """Only a race that this pair is already known to have needs no replay."""
        schedule, id = suspect.schedule, str(search.id(suspect.schedule))
        if schedule.together and self._reports.has_race(search.pair):
            return None
        is_sure = suspect.anomaly.waited_inside or suspect.anomaly.lasting == "left taken"
        if not (is_sure or suspect.raced.hung or search.controls.is_outdated(suspect.raced)):
            if not (anomaly := await search.controls.judge(schedule, suspect.raced, thorough=True)):
                return None
            suspect = search.evidence(schedule, suspect.raced, anomaly)
        if race := self._reports.known(suspect, id):
            return race
        self._status(f"replaying a schedule of {search.pair}")
        evidence = suspect if is_sure else await confirm(search, suspect)
        return self._reports.add(evidence, id) if evidence else None

    @contextlib.contextmanager
    def _skipping(self, pair: ActorPair) -> Iterator[None]:
        try:
            yield
        except Unexplorable as reason:
            self._findings.skips.setdefault(names_of(pair), str(reason))
            self._todo[pair] = []
        except OverItsShare:
            self._set_aside.add(pair)
            self._todo[pair] = []

    def _note(self, note: str | None, pair: ActorPair) -> None:
        if note:
            self._findings.notes.setdefault(note, str(pair))

    def _status(self, text: str) -> None:
        self._session.options.progress.status(f"{self._session.label}: {text}")
