"""Runs each task alone, twice, to learn what it touches and what varies by itself."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterable, Mapping, Sequence

from loadgen.commands.explore.oracle.expectation import Expectation
from loadgen.commands.explore.outcome import Outcome, Step, answer_of
from loadgen.commands.explore.play.idling import IDLE_S, wait_for_migrations
from loadgen.commands.explore.play.player import Player, Unexplorable
from loadgen.commands.explore.schedules import Actor
from loadgen.commands.explore.search.memory_signs import served_from_memory
from loadgen.commands.explore.search.repeats import Repeats
from loadgen.commands.explore.search.slow_loops import LOOPS, find_slow_work, stop_loops_if_too_slow
from loadgen.commands.explore.search.stamps import find_stamps
from loadgen.stores.access import Resource, common
from loadgen.tap.attribution import Seen, likeness

_GLANCE_S = 0.25
# For so few, to wait after each costs little more than to find out whether that is needed.
_FEW_ACTORS = 8
_LONGEST_MIGRATION_WAIT_S = 10
_TOO_LATE = (
    "it is read and then written long after the answers, where no schedule waited. Set settle= to the seconds that "
    "such work takes, or add scenario.ignore({!r})"
)


class Survey:
    """`alone` has two runs of each actor that repeats, and `unfit` says why the other tasks cannot be explored."""

    def __init__(self, player: Player, status: Callable[[str], None]) -> None:
        self._player, self._status = player, status
        self.alone: dict[Actor, list[Outcome]] = {}
        self.unfit: dict[str, str] = {}
        self.unwatched: dict[str, str] = {}
        self._repeats = Repeats(player)

    async def run(self, actors: Sequence[Actor]) -> None:
        """If tables are altered meanwhile, a restart shows whether that is a migration, which must then end first."""
        player, began = self._player, time.monotonic()
        if not player.has_idled:
            await player.learn_idling(IDLE_S if player.session.stage.workers else _GLANCE_S)
        layouts = player.parts.stores.layouts
        await self._run(actors)
        if player.parts.stores.layouts != layouts and actors[0].request is None:
            self._status("waiting for migrations")
            seconds = min(time.monotonic() - began, _LONGEST_MIGRATION_WAIT_S)
            await player.restart()
            if await wait_for_migrations(player, seconds):
                self.unfit.clear()
                for habits in player.parts.habits.values():
                    habits.forget_steps()
                    habits.needs_restart = False
                await self._run(actors)

    async def late_writes(self) -> dict[str, str]:
        """Gives what is read and then written outside the schedules, unless the service does so all the time."""
        player, read, found = self._player, dict[Resource, float](), dict[str, str]()
        steps = await player.watch(IDLE_S)
        for step in dict.fromkeys([*player.parts.turns.background.steps, *steps]):
            access, at = player.parts.stores.catalogue.access(step.wire), step.wire.started
            if step not in player.parts.turns.idle and step.meaning.took_effect:
                lately = frozenset(each for each, when in read.items() if at - when < IDLE_S)
                found |= {each.name: _TOO_LATE.format(each.name) for each in common(lately, access.writes)}
                read |= {} if access.writes else dict.fromkeys(access.reads, at)
        return {name: why for name, why in found.items() if not player.observer.is_ignored(name)}

    async def find_who_changes_memory(self) -> None:
        """Finds the tasks after which an onlooker sees something else, though the stores have been put back."""
        player, habits = self._player, self._player.parts.habits
        unknown = {actor.task: actor for actor in self.alone if habits[actor.task].posts}
        unknown = {task: actor for task, actor in unknown.items() if not habits[task].may_use_memory}
        if not (player.onlookers and unknown):
            return
        self._status("finding what changes the service's memory")
        await player.restart()
        for task, actor in unknown.items():
            before = {each: [await player.alone(each) for _ in range(2)] for each in player.onlookers}
            await player.alone(actor)
            for onlooker, runs in before.items():
                if Expectation(runs, player.observer).compare(await player.alone(onlooker)):
                    habits[task].needs_restart = True

    async def _run(self, actors: Sequence[Actor]) -> None:
        player, background = self._player, self._player.parts.turns.background
        background.is_known = False
        first = await self._warm_up(actors)
        player.look_for_unwatched()
        self._status("watching the idle service")
        late = await self._late_work()
        if len(first) > _FEW_ACTORS:
            await find_slow_work(player, late, first)
        await player.learn_what_any_request_writes()
        for actor, outcome in first.items():
            player.parts.habits[actor.task].learn(self._without_slow_work(outcome), actor)
        seconds = await self._second_runs(first, late)
        self._learn_background(first, seconds)
        for actor in served_from_memory(first, seconds):
            player.note_memory(actor)
        await self._repeats.try_together({actor: (first[actor], second) for actor, second in seconds.items()})
        for actor, second in seconds.items():
            try:
                self.alone[actor] = await self._repeats.of(actor, first[actor], second)
                if actor.request is None and _others_write(first, actor):
                    await self._restart_before_blaming(actor)
            except Unexplorable as reason:
                self.unfit[actor.task] = str(reason)
            else:
                player.parts.habits[actor.task].time(self.alone[actor], actor)
        self.unwatched |= player.look_for_unwatched()
        player.parts.stores.catalogue.stamps = find_stamps(self.alone, player.observer)

    async def _warm_up(self, actors: Sequence[Actor]) -> dict[Actor, Outcome]:
        runs: dict[Actor, Outcome] = {}
        for actor in actors:
            runs |= await self._each([actor], "warming up", lingering=True)
            if why := stop_loops_if_too_slow(self._player, runs.values()):
                self.unwatched[LOOPS] = why
                for habits in self._player.parts.habits.values():
                    habits.forget_steps()
                await self._player.learn_more_idling()  # A loop that was missed would go on by itself.
                return await self._each(actors, "warming up", lingering=True)
        return runs

    async def _second_runs(self, actors: Iterable[Actor], late: Sequence[Seen]) -> dict[Actor, Outcome]:
        """Each waits for late work, until all of it that was seen has turned out to be slow."""
        parts, outcomes = self._player.parts, dict[Actor, Outcome]()
        usual_s, background = parts.linger_s, parts.turns.background
        for actor in actors:
            lingering = not all(map(background.is_slow, late))
            if any(step not in parts.turns.idle and not background.is_slow(step) for step in late):
                parts.linger_s = max(usual_s, IDLE_S)
            else:
                parts.linger_s = usual_s
            outcomes |= await self._each([actor], "running alone", lingering)
            if actor in outcomes:
                with contextlib.suppress(Unexplorable):
                    await self._time_late_work(actor, outcomes[actor])
        return outcomes

    async def _time_late_work(self, actor: Actor, outcome: Outcome) -> None:
        """A slow timer may have fired within the wait by chance. It cannot do so in two runs that follow at once."""
        player, background = self._player, self._player.parts.turns.background
        late = [step for step in _late(outcome) if not background.is_slow(step.seen)]
        kinds = {likeness(step.seen) for step in late}
        for _ in range(0 if all(step.only_reads for step in late) else 2):
            again = await player.alone(actor, lingering=player.parts.settle_s > IDLE_S)
            # A quick poller may get to its work before the answer has arrived here.
            if kinds.isdisjoint(likeness(step.seen) for step in again.steps):
                return background.add_slow(step.seen for step in late)

    def _without_slow_work(self, outcome: Outcome) -> Outcome:
        turns = self._player.parts.turns
        steps = [step for step in outcome.steps if not (step.later and turns.background.is_slow(step.seen))]
        return turns.without_idling(dataclasses.replace(outcome, steps=steps))

    def _learn_background(self, first: dict[Actor, Outcome], seconds: dict[Actor, Outcome]) -> None:
        """What both of an actor's runs sent is its own. So is a late write in the second, which alone waited for it."""
        parts, background = self._player.parts, self._player.parts.turns.background
        for actor, second in seconds.items():
            before = {likeness(step.seen) for step in first[actor].steps}
            late = _late(second)
            is_followed = any(not (step.only_reads or background.is_slow(step.seen)) for step in late)
            own = (step for step in second.steps if likeness(step.seen) in before or (step.later and is_followed))
            background.add_usual(step.seen for step in own if not (step.later and background.is_slow(step.seen)))
        # A read that followed only one of an actor's two runs was a loop's that came by.
        background.add_outside(step.seen for run in first.values() for step in _late(run) if step.only_reads)
        background.is_known = True
        mixed = {
            actor.task
            for runs in (first, seconds)
            for actor, run in runs.items()
            if any(step.seen in background for step in run.steps)
        }
        for task in mixed:
            parts.habits[task].forget_steps()
        for runs in (first, seconds):
            for actor, run in runs.items():
                runs[actor] = background.leave_out(run)
                if actor.task in mixed:
                    parts.habits[actor.task].learn(parts.turns.without_idling(runs[actor]), actor)

    async def _restart_before_blaming(self, actor: Actor) -> None:
        """A task may be turned down only because the service remembers another's write, which we have rewound."""
        player, before = self._player, _setbacks(self.alone[actor][-1], actor)
        if before and not player.parts.habits[actor.task].needs_restart:
            cold = await player.alone(actor, restart=True, lingering=True)
            if _setbacks(cold, actor) < before:
                player.parts.habits[actor.task].learn(cold, actor)
                self.alone[actor] = await self._repeats.of(actor, cold, await player.alone(actor))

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

    async def _late_work(self) -> list[Seen]:
        """What is new since the warm-up is either a thread that it started, or work that followed it late."""
        player, turns = self._player, self._player.parts.turns
        steps = [
            step for step in await player.watch(IDLE_S) if not (step.meaning.is_control or step.meaning.waits_for_work)
        ]
        has_timers = turns.memory.doubt_timers()
        if any(step not in turns.idle for step in steps) and not turns.stops_loops:
            await player.learn_idling(IDLE_S)
        elif has_timers:
            await player.watch(IDLE_S)
        for habits in player.parts.habits.values() if steps else ():
            habits.forget_steps()
        return [step for step in steps if step not in turns.idle or player.session.stage.workers]


def _late(outcome: Outcome) -> list[Step]:
    return [step for step in outcome.steps if step.later and step.access.touched and not step.seen.by_worker]


def _others_write(runs: Mapping[Actor, Outcome], actor: Actor) -> bool:
    return any(run.changes for other, run in runs.items() if other.task != actor.task)


def _setbacks(outcome: Outcome, actor: Actor) -> int:
    """Counts the requests that failed, or got a refusal which the task does not allow."""
    return sum(answer_of(each) != "ok" and not each.allowed for each in outcome.operations[actor])
