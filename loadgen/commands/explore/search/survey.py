"""Runs each task alone, twice, to learn what it touches and what varies by itself."""

import itertools
from collections.abc import Callable, Iterable, Sequence

from loadgen.commands.explore.oracle.state import Comparer
from loadgen.commands.explore.outcome import Outcome
from loadgen.commands.explore.play.player import Player, Unexplorable
from loadgen.commands.explore.schedules import Actor
from loadgen.commands.explore.search.stamps import find_stamps

# Long enough to see a poller that wakes once a second, and for a clock of whole seconds to move between two runs.
IDLE_S = 1.1
_GLANCE_S = 0.25
# A number that has gone up by no more than this may be a count that the service keeps in memory.
_SMALL_RISE = 20
NOT_REPEATED = (
    "it does not do the same twice from the same state, even after a restart ({}). If it keeps state in files or "
    "elsewhere, only a burst can test it; if work follows late, set settle=; if it is chance, use scenario.ignore"
)


class Survey:
    """`alone` has two runs of each actor that repeats, and `unfit` says why the other tasks cannot be explored."""

    def __init__(self, player: Player, status: Callable[[str], None]) -> None:
        self._player, self._status = player, status
        self.alone: dict[Actor, list[Outcome]] = {}
        self.unfit: dict[str, str] = {}

    async def run(self, actors: Sequence[Actor]) -> None:
        player = self._player
        if not player.has_idled:
            await player.learn_idling(IDLE_S if player.session.stage.workers else _GLANCE_S)
        first = await self._each(actors, "warming up", lingering=True)
        self._status("watching the idle service")
        lingering = await self._has_late_work()
        for actor, outcome in first.items():
            player.parts.habits[actor.task].learn(player.parts.turns.without_idling(outcome), actor)
        for actor, second in (await self._each(first, "running alone", lingering)).items():
            try:
                self.alone[actor] = await self._repeated(actor, first[actor], second)
            except Unexplorable as reason:
                self.unfit[actor.task] = str(reason)
            else:
                player.parts.habits[actor.task].time(self.alone[actor], actor)
        player.parts.stores.catalogue.stamps = find_stamps(self.alone, player.comparer)

    async def _each(self, actors: Iterable[Actor], doing: str, lingering: bool) -> dict[Actor, Outcome]:
        outcomes, habits = {}, self._player.parts.habits
        for actor in (actor for actor in actors if actor.task not in self.unfit):
            self._status(f"{doing}: {actor.task}")
            try:
                is_late = bool(habits[actor.task].later) or habits[actor.task].reads_late
                waits = is_late or (lingering and (not actor.user or actor.request is not None))
                outcomes[actor] = await self._player.alone(actor, lingering=waits)
                habits[actor.task].learn(outcomes[actor], actor)
            except Unexplorable as reason:
                self.unfit[actor.task] = str(reason)
        return outcomes

    async def _has_late_work(self) -> bool:
        """What is new since the warm-up is either a thread that it started, or work that followed it late."""
        player, turns = self._player, self._player.parts.turns
        steps = [
            step for step in await player.watch(IDLE_S) if not (step.meaning.is_control or step.meaning.waits_for_work)
        ]
        if any(step not in turns.idle for step in steps) or (steps and not player.session.stage.workers):
            await player.learn_idling(IDLE_S)
        if late := any(step not in turns.idle for step in steps):
            player.parts.linger_s = max(player.parts.linger_s, IDLE_S)
        for habits in player.parts.habits.values() if steps else ():
            habits.forget_steps()
        return late or bool(steps and player.session.stage.workers)

    async def _repeated(self, actor: Actor, first: Outcome, second: Outcome) -> list[Outcome]:
        player, comparer = self._player, self._player.comparer
        if first.troubles and not first.failures:
            raise Unexplorable(first.troubles[0])
        if not _counts_up(first, second, comparer) and not mismatch(first, second, comparer):
            return [first, second]
        # The first run may have ended before its late work did.
        third = await player.alone(actor, lingering=True)
        is_steady = not _counts_up(second, third, comparer) and not mismatch(second, third, comparer)
        if is_steady and first.answers(actor) == second.answers(actor) and first.changed <= second.changed:
            return [second, third]
        fresh = [await player.alone(actor, restart=True, lingering=True) for _ in range(2)]
        is_chance = _counts_up(first, second, comparer) and bool(comparer.differing(*fresh))
        if reason := mismatch(fresh[0], fresh[1], comparer):
            raise Unexplorable(NOT_REPEATED.format(reason))
        if _refusals(fresh[0], actor) > _refusals(first, actor):
            raise Unexplorable(
                "it does not do the same twice, and after a restart it is answered otherwise still. The service keeps "
                "state outside its stores, so only a burst can test it"
            )
        player.parts.habits[actor.task].needs_restart |= not is_chance
        player.parts.habits[actor.task].learn(fresh[0], actor)
        return fresh


def mismatch(one: Outcome, other: Outcome, comparer: Comparer) -> str | None:
    """How two runs that should be alike differ, once whatever can be put down to chance has been."""
    for actor in one.operations:
        if one.answers(actor) != other.answers(actor):
            return f"{actor.task} is answered otherwise"
    comparer.learn(one, other)
    differing = comparer.differing(one, other)
    return f"{', '.join(sorted(each.name for each in differing))} ends otherwise" if differing else None


def _refusals(outcome: Outcome, actor: Actor) -> int:
    return sum(answer != "ok" for _, _, answer in outcome.answers(actor))


def _counts_up(first: Outcome, second: Outcome, comparer: Comparer) -> bool:
    before, after = (
        [word for fact in comparer.facts(each) for cell in fact.cells.values() for word in cell.words]
        for each in (first, second)
    )
    pairs = [pair for pair in itertools.zip_longest(before, after, fillvalue="") if pair[0] != pair[1]]
    numbers = [
        (int(old), int(new)) for old, new in pairs if old.isdecimal() and new.isdecimal() and len(old + new) < 20
    ]
    return any(abs(new - old) <= _SMALL_RISE for old, new in numbers)
