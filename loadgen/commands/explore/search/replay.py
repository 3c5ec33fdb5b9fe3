"""Runs one race again, to see whether it is gone."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence

from loadgen.commands.explore.play.player import OutOfTime
from loadgen.commands.explore.schedules import Actor, ActorPair, RaceId, Schedule
from loadgen.commands.explore.search.concluding import COLLISIONS_IN_MEMORY
from loadgen.commands.explore.search.pair import PairSearch
from loadgen.commands.explore.search.search import Search
from loadgen.errors import UsageError


class ReplaySearch(Search):
    async def replay(self, pair: ActorPair, wanted: RaceId, readers: Sequence[Actor] = ()) -> None:
        """If that schedule no longer races, those near it are tried too: a fix may only have moved the race.

        Whether a variable in memory matters can depend on whether any of the `readers` looks at it, and so can
        whether the order of two rows or times does.
        """
        if not await self.run_alone(list(dict.fromkeys(each._replace(twin=False) for each in pair if each))):
            return
        if self.survey.unfit:
            return
        await self.race_jobs(is_told=pair.is_one)
        if pair.is_one:
            return
        self._add([pair])
        with contextlib.suppress(OutOfTime), self._skipping(pair):
            search = await self._begin(pair)
            written = {step.touch.path for step in search.first(pair).in_memory if step.touch.may_write}
            for actor in (actor for actor in readers if written - self.player.parts.turns.memory.looked_at):
                await self.player.alone(actor)
            names = [each.name for each in search.first(pair).operations[pair.a]]
            ids = [RaceId.of(Schedule(pair, at), names).request for at in range(len(names))]
            if wanted.request not in ids:
                raise UsageError(
                    f"{pair.a.task} no longer sends the request in which {wanted} was found, so a replay would prove "
                    f"nothing. Run explore with --task {pair.a.task} --task {pair.b.task} instead."
                )
            if schedule := search.find(wanted):
                for _ in range(COLLISIONS_IN_MEMORY if schedule.together else 1):
                    if not self._findings.races:
                        await self._attempt(search, schedule, cold=bool(schedule.crowd and schedule.together))
                        await self._confirm(everything=True)
            else:
                self._note("the step that was held is no longer sent, so each of the request's was", pair)
            while self._todo[pair] is None and not self._findings.races:
                if not (schedule := next(_near(search, ids.index(wanted.request)), None)):
                    break
                await self._attempt(search, schedule)
                await self._confirm(everything=True)
            if not self._findings.races and any(search.doubts.turned.values()):
                await self._meet(each for each in readers if each.task not in pair.all_tasks)
            self._todo[pair] = []
        self._collided.add(pair)
        await self.finish()

    async def _meet(self, readers: Iterable[Actor]) -> None:
        """Learns what other tasks read, since the race may show only when one of them runs afterwards."""
        for actor in readers:
            run = await self.player.alone(actor)
            self.player.parts.habits[actor.task].learn(run, actor)
            self.survey.alone[actor] = [run]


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
