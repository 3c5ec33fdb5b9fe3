"""Finds out whether a task does the same each time that it runs alone, or whether that takes a restart."""

import contextlib
import time
from collections.abc import Mapping, Sequence

from loadgen.commands.explore.oracle.expectation import Expectation
from loadgen.commands.explore.outcome import Outcome
from loadgen.commands.explore.play.player import Player, Unexplorable
from loadgen.commands.explore.schedules import Actor
from loadgen.commands.explore.search.memory_signs import (
    may_be_memory,
    place_of,
    shared_place,
    shows_chance,
    telling_holes,
)
from loadgen.commands.explore.search.occasional import are_blind, further_writes, only_stamp
from loadgen.history.operation import READ_METHODS

# After this long, a clock of whole seconds has moved.
SECOND_S = 1.01
_MORE_RUNS = 3
_FEWEST_TOGETHER = 3
_MOST_RESTARTS = 6
NOT_REPEATED = (
    "it does not do the same twice from the same state, even after a restart ({}). If it keeps state in files or "
    "elsewhere, only a burst can test it; if work follows late, set settle=; if it is chance, use scenario.ignore"
)
_NOT_EVEN_COLD = (
    "it does not do the same twice, and after a restart it is answered otherwise still. The service keeps state "
    "outside its stores, so only a burst can test it"
)


class Repeats:
    def __init__(self, player: Player) -> None:
        self._player = player
        self._not_memory: set[object] = set()
        """The headers and columns that were found to vary just as much after a restart."""
        self._warm: dict[Outcome, list[Outcome]] = {}
        """The runs of an actor with no restart, by the first of them."""
        self._restarted: dict[Outcome, tuple[list[Outcome], list[Outcome]]] = {}
        """Its runs just after each of two restarts, and those that followed them."""

    async def try_together(self, runs: Mapping[Actor, tuple[Outcome, Outcome]]) -> None:
        """Lets all who may depend on memory share two restarts. Most turn out only to make up a name or a number."""
        suspects, habits = [], self._player.parts.habits
        if len({actor.task for actor in runs}) < _FEWEST_TOGETHER:
            return
        with contextlib.suppress(Unexplorable):  # `of` then says whose fault that is.
            for actor, (first, second) in runs.items():
                is_open = not (first.troubles or habits[actor.task].needs_restart)
                if is_open and await self._varies(actor, first, second):
                    suspects.append(actor)
            if len({actor.task for actor in suspects}) >= _FEWEST_TOGETHER:
                await self._restart_twice({actor: runs[actor][0] for actor in suspects}, and_warm=True)

    async def of(self, actor: Actor, first: Outcome, second: Outcome) -> list[Outcome]:
        """Gives runs that show how the task always fares. If it keeps state in memory, each follows a restart."""
        player, habits = self._player, self._player.parts.habits[actor.task]
        if first.troubles and not first.failures:
            raise Unexplorable(first.troubles[0])
        is_open = not habits.needs_restart
        if is_open and not await self._varies(actor, first, second):
            return self._usual(first)
        if first not in self._restarted:
            await self._restart_twice({actor: first}, and_warm=is_open)
        fresh, warm = self._restarted[first]
        if fresh[0].verdicts != fresh[1].verdicts:
            raise Unexplorable(NOT_REPEATED.format(f"{actor.task} is answered otherwise"))
        if is_open and await self._needs_no_restart(actor, first, fresh, warm):
            return self._usual(first)
        if is_open and _refusals(fresh[0], actor) > _refusals(first, actor):
            raise Unexplorable(_NOT_EVEN_COLD)
        player.note_memory(actor)
        habits.learn(fresh[0], actor)
        return fresh

    def _usual(self, first: Outcome) -> list[Outcome]:
        """The first run is left out if more were made, since it differed."""
        runs = self._warm[first]
        return runs[1:] if len(runs) > 2 else runs

    async def _varies(self, actor: Actor, first: Outcome, second: Outcome) -> bool:
        """Whether its runs differ in a way that only a restart can tell from the service's memory."""
        player = self._player
        if first not in self._warm:
            runs = [first, second]
            if telling_holes(Expectation(runs, player.observer)):
                # The first run may have ended before its late work did.
                runs += [await player.alone(actor, lingering=not turn) for turn in range(_MORE_RUNS)]
                if self._has_occasional_writes(runs):
                    runs = list(map(player.parts.turns.background.leave_out, runs))
            self._warm[first] = runs
        if len(self._warm[first]) == 2:
            return False
        later = Expectation(self._warm[first][1:], player.observer)
        return may_be_memory(later, self._not_memory) or self._differs(self._warm[first][0], later)

    async def _restart_twice(self, firsts: Mapping[Actor, Outcome], and_warm: bool) -> None:
        player, actors = self._player, list(firsts)
        fresh, warm = ({actor: list[Outcome]() for actor in actors} for _ in range(2))
        for again in (False, True):
            if again and and_warm:
                await player.watch(max(0, fresh[actors[-1]][0].finished + SECOND_S - time.time()))
            for actor in actors:
                fresh[actor].append(await player.alone(actor, restart=actor == actors[0], lingering=True))
            for actor in actors if and_warm else ():
                warm[actor].append(await player.alone(actor))
        self._restarted |= {first: (fresh[actor], warm[actor]) for actor, first in firsts.items()}

    async def _needs_no_restart(self, actor: Actor, first: Outcome, fresh: list[Outcome], warm: list[Outcome]) -> bool:
        """Whether that run's actor fares no differently after a restart. What varies in it is then no sign."""
        expected, runs = Expectation(fresh, self._player.observer), self._warm[first]
        if any(all(map(expected.compare, each)) for each in (warm, runs[1:])):
            others = (Expectation(each, self._player.observer) for each in (warm, runs[1:]))
            if len(fresh) >= _MOST_RESTARTS or not shows_chance(expected, *others):
                return False
            await self._restart_twice({actor: first}, and_warm=True)
            more = self._restarted[first]
            return await self._needs_no_restart(actor, first, fresh + more[0], warm + more[1])
        self._not_memory.update(map(shared_place, telling_holes(Expectation(runs, self._player.observer))))
        return True

    def _has_occasional_writes(self, runs: Sequence[Outcome]) -> bool:
        """Learns of those that some of these runs lack, unless one may be work that a process does only once."""
        occasional = []
        for at, run in enumerate(runs):
            for other in runs:
                writes = further_writes(run.steps, other.steps)
                if only_stamp(writes, run.changes) or (at > 0 and are_blind(writes, run.steps)):
                    occasional += writes
        does_more = all(further_writes(run.steps, occasional) or _only_gets(run) for run in runs)
        if not (occasional and does_more and all(run.verdicts == runs[0].verdicts for run in runs)):
            return False
        self._player.parts.turns.background.add_occasional(step.seen for step in occasional)
        return True

    def _differs(self, first: Outcome, later: Expectation) -> bool:
        """The later runs were too close together to show what moves with the clock, so times do not count."""
        if not later.compare(first):
            return False
        known = {place_of(each) for each in telling_holes(later)}
        return any(
            place_of(each) not in known and shared_place(each) not in self._not_memory
            for each in telling_holes(Expectation([first, *later.runs], self._player.observer))
        )


def _only_gets(outcome: Outcome) -> bool:
    return all(each.method in READ_METHODS for own in outcome.operations.values() for each in own)


def _refusals(outcome: Outcome, actor: Actor) -> int:
    return sum(answer != "ok" for _, _, answer in outcome.answers(actor))
