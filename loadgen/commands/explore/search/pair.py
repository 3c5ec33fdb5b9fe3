"""One pair of actors: its serial orders, its interleavings, and making sure of what looks like a race."""

import collections
import dataclasses
import time
from collections.abc import Iterator, Mapping

from loadgen.commands.explore.oracle.counters import IssuedIds, offsets
from loadgen.commands.explore.oracle.rules import Ruling, Serial, judge, judge_between_requests
from loadgen.commands.explore.oracle.state import generated_ids
from loadgen.commands.explore.outcome import Outcome, Step
from loadgen.commands.explore.play.player import Player, Unexplorable
from loadgen.commands.explore.schedules import Actor, ActorPair, Point, RaceId, Schedule
from loadgen.commands.explore.search.candidates import (
    Other,
    blocked_behind_hold,
    candidates,
    repeated_by,
    step_before_on_another_connection,
)
from loadgen.commands.explore.search.survey import NOT_REPEATED, mismatch
from loadgen.commands.explore.story import RaceEvidence
from loadgen.stores.access import common, total
from loadgen.stores.snapshots import IdCounter

_REPLAYS = 2
_MORE_REPLAYS = 3
_TRIES_FOR_ANOTHER_PROCESS = 4
_SHORTEST_HANG_S = 1.5
ONE_AT_A_TIME = (
    "the service serves one request at a time, so no two can be interleaved: while {} waited for a store, it answered "
    "nothing else. Start it as in production, with several threads or processes; in an async handler, a blocking "
    "driver has the same effect"
)
_MORE_PROCESSES = "If production has several processes, explore with several"
_WAITED_INSIDE = f"one waited for the other inside the service's one process, as for a lock. {_MORE_PROCESSES}"
_STRAY = "background work sends reads in between a request's own, so not every read could be paused at"
_IN_TURN = "both use one connection to {}, where neither can get far ahead of the other. " + _MORE_PROCESSES


class PairSearch:
    """Any of its runs may raise Unexplorable or OutOfTime."""

    def __init__(self, pair: ActorPair, player: Player, alone: Mapping[Actor, list[Outcome]]) -> None:
        self.pair, self._player, self._comparer = pair, player, player.comparer
        solo = {actor: alone.get(actor._replace(twin=False), []) for actor in (pair.a, pair.b)}
        self._alone = {} if pair.after else solo
        self._restart = any(player.parts.habits[actor.task].needs_restart for actor in pair if actor)
        self._move_ids = False
        self._raised: Mapping[IdCounter, int] = {}
        self._runs: dict[Schedule, list[Outcome]] = collections.defaultdict(list)
        self._orders = Schedule(pair), Schedule(pair.swapped)
        self._only_raced: list[Step] = []
        self._candidates: dict[ActorPair, list[tuple[bool, Schedule]]] = {}
        self._settled: set[Schedule] = set()
        self._repeated: set[Schedule] = set()

    @property
    def whole(self) -> list[Outcome]:
        return [outcome for order in self._orders for outcome in self._runs[order]]

    def first(self, pair: ActorPair) -> Outcome:
        """The serial order in which `pair.a` goes first."""
        return self._runs[Schedule(pair)][-1]

    async def run_serially(self) -> None:
        for order in self._orders:
            if order.pair == self.pair.swapped and self.pair.b == self.pair.a._replace(twin=True):
                outcome = _mirrored(self.first(self.pair), self.pair)
            else:
                outcome = await self._play(order)
            if self._has_drifted(order.pair.a, outcome):
                await self._start_restarting(f"{order.pair.a.task} is answered otherwise than at first")
                return await self.run_serially()
            self._runs[order].append(outcome)
            for actor in (self.pair.a, self.pair.b):
                self._player.parts.habits[actor.task].learn(outcome, actor)

    def schedules(self, pair: ActorPair) -> list[tuple[bool, Schedule]]:
        """Those left to try in which `pair.a` is held, each with whether it is a likely one."""
        shared = self._player.parts.shared_stores
        if pair not in self._candidates:
            unnamed = frozenset().union(*(outcome.unexplained for outcome in self.whole))
            serial = [step for outcome in self.whole for step in outcome.steps_with_effect(pair.b)]
            elsewhere = [step for step in self._only_raced if step.actor == pair.b]
            other = Other(serial, self._player.parts.stores.catalogue, unnamed, elsewhere)
            self._candidates[pair] = list(candidates(pair, self.first(pair), other, shared))
        in_turn = {step.point for step in self.first(pair).steps if step.seen.wire.store in shared}
        done = self._settled | {each for each in self._repeated if each.hold not in in_turn}
        return [each for each in self._candidates[pair] if each[1] not in done]

    def find(self, wanted: RaceId) -> Schedule | None:
        """The schedule with that id, if its step is still sent."""
        pair, first = self.pair, self.first(self.pair)
        between = [Schedule(pair, index) for index in range(1, len(first.operations[pair.a]))]
        held = [Schedule(pair, step.request, step.point) for step in first.steps_of(pair.a)]
        return next((each for each in between + held if self.id(each) == wanted), None)

    def settle(self, schedule: Schedule, raced: Outcome) -> None:
        """Strike off what `raced` stands for."""
        self._learn_paths(schedule.pair, raced)
        self._settled.add(schedule)
        self._repeated |= repeated_by(schedule, raced, self._player.parts.stores.catalogue)

    def _learn_paths(self, pair: ActorPair, raced: Outcome) -> None:
        """If B took a new one, more of A's steps may be worth holding."""
        seen = [*(step for outcome in self.whole for step in outcome.steps), *self._only_raced]
        known = {step.meaning.shape for step in seen if step.actor == pair.b}
        if fresh := [step for step in raced.steps_with_effect(pair.b) if step.meaning.shape not in known]:
            self._only_raced += fresh
            self._candidates.clear()

    def give_up_request(self, schedule: Schedule) -> None:
        steps = self.first(schedule.pair).steps_of(schedule.pair.a, schedule.request)
        self._settled |= {
            Schedule(schedule.pair, schedule.request, point) for point in (None, *(e.point for e in steps))
        }

    def id(self, schedule: Schedule) -> RaceId:
        return RaceId.of(schedule, [each.name for each in self.first(schedule.pair).operations[schedule.pair.a]])

    async def attempt(self, schedule: Schedule, patient: bool = False) -> tuple[Outcome, Ruling]:
        """Unless `patient`, a hang is called well before the scenario's time-out."""
        raced = await self._interleave(schedule, patient)
        if schedule.hold and raced.held is None:
            return raced, Ruling(note=_STRAY if self._may_be_stray(schedule) else None)
        ruling = await self._rule(schedule, raced)
        if not (raced.held and blocked_behind_hold(raced)):
            waited = raced.silent and ruling == Ruling() and not self._player.parts.processes.are_several
            return raced, Ruling(note=_WAITED_INSIDE) if waited else ruling
        self._player.parts.shared_stores.add(store := raced.held.seen.wire.store)
        self._candidates.clear()
        if not ruling.anomaly and (sooner := step_before_on_another_connection(raced)):
            passed = await self._play(schedule, self._hang_s(patient), sooner)
            self._learn_paths(schedule.pair, passed)
            if passed.held and not passed.held_too_long and (found := await self._rule(schedule, passed)).anomaly:
                return passed, found
        return raced, Ruling(note=_IN_TURN.format(store)) if ruling == Ruling() else ruling

    def evidence(self, schedule: Schedule, raced: Outcome, ruling: Ruling) -> RaceEvidence | None:
        orders = self.first(schedule.pair), self.first(schedule.pair.swapped)
        return RaceEvidence(schedule, ruling.anomaly, raced, *orders) if ruling.anomaly else None

    async def confirm(self, suspect: RaceEvidence) -> tuple[RaceEvidence | None, str | None]:
        """The race as it replays, or else perhaps a note."""
        schedule = suspect.schedule
        if suspect.raced.hung:
            raced, ruling = await self.attempt(schedule, patient=True)
            if raced.hung or not (found := self.evidence(schedule, raced, ruling)):
                return self.evidence(schedule, raced, ruling), ruling.note
            suspect = found
        await self._repeat_serial_orders()
        if (
            suspect.raced.ids_moved == self._move_ids
            and not (ruling := await self._rule(schedule, suspect.raced)).anomaly
        ):
            return None, ruling.note
        await self._move_ids_if_they_matter(suspect)
        replays = [await self.replay(suspect) for _ in range(_REPLAYS)]
        if all(replays):
            return replays[-1], None
        if not any(replays) and suspect.raced.ids_moved != self._move_ids:
            return None, None
        replays += [await self.replay(suspect) for _ in range(_MORE_REPLAYS)]
        if count := sum(map(bool, replays)):
            raise Unexplorable(
                f"one schedule ended as no serial order does, but only in {count} of {len(replays)} replays "
                f"({_what(suspect)}). Something other than the order of steps decides it; try a burst"
            )
        return None, f"one run ended as no serial order does ({_what(suspect)}), and none of {len(replays)} replays did"

    async def replay(self, suspect: RaceEvidence) -> RaceEvidence | None:
        found = self.evidence(suspect.schedule, *await self.attempt(suspect.schedule))
        return found if found and found.anomaly.group == suspect.anomaly.group else None

    async def _play(self, schedule: Schedule, hang_s: float = float("inf"), sooner: Point | None = None) -> Outcome:
        return await self._player.play(
            schedule, restart=self._restart, move_ids=self._move_ids, raised=self._raised, hang_s=hang_s, sooner=sooner
        )

    def _hang_s(self, patient: bool) -> float:
        usual_s = min(outcome.finished - outcome.started for outcome in self.whole)
        return float("inf") if patient else _SHORTEST_HANG_S + 3 * usual_s

    async def _interleave(self, schedule: Schedule, patient: bool) -> Outcome:
        parts, a = self._player.parts, schedule.pair.a
        if schedule.hold and parts.serves_others.get((a.task, schedule.request or 0)) is False:
            raise Unexplorable(ONE_AT_A_TIME.format(a.task))
        hang_s = self._hang_s(patient)
        raced = await self._play(schedule, hang_s)
        # Which process gets a connection cannot always be chosen, and B may have landed behind A.
        for _ in range(_TRIES_FOR_ANOTHER_PROCESS * parts.processes.are_several):
            if raced.silent and not raced.failures:
                raced = await self._play(schedule, hang_s)
        if schedule.hold and raced.held is None and not self._may_be_stray(schedule):
            self._runs[Schedule(schedule.pair)].append(again := await self._play(Schedule(schedule.pair)))
            if self._has_drifted(a, again):
                await self._start_restarting(f"{a.task} is answered otherwise than at first")
                await self.run_serially()
            elif all(step.point != schedule.hold for step in again.steps_of(a, schedule.request)):
                return raced  # The step is not sent every time.
            if (raced := await self._play(schedule, hang_s)).held is None:
                raise Unexplorable(f"{a.task} sends its {schedule.hold.label} in some runs and not in others")
        if raced.one_at_a_time:
            raise Unexplorable(ONE_AT_A_TIME.format(a.task))
        if raced.held_too_long:
            raise Unexplorable(f"{a.task} gave up on its request while it was held; give it a longer timeout")
        if not schedule.hold:
            self._runs[schedule].append(raced)
        return raced

    def _may_be_stray(self, schedule: Schedule) -> bool:
        """The hold may have been chosen from any of the serial runs."""
        steps = (step for outcome in self.whole for step in outcome.steps_of(schedule.pair.a, schedule.request))
        return any(step.point == schedule.hold and self._player.parts.may_be_stray(step) for step in steps)

    async def _rule(self, schedule: Schedule, raced: Outcome) -> Ruling:
        """Orders that mix the two tasks' requests are run only as long as the outcome has not been explained."""
        serial = Serial(self.whole, alone=self._alone)
        if schedule.hold is None:
            return judge_between_requests(schedule, raced, serial, self._comparer)
        ruling = judge(schedule, raced, serial, self._comparer)
        for order in self._mixed_orders(schedule) if not raced.hung else ():
            if ruling == Ruling():
                break
            if (
                not self._runs[order]
                and not (run := raced if order == schedule else await self._play(order)).overlapped
            ):
                self._runs[order].append(run)
            # What fails between two requests is reported there. No other of these is tried for its own sake.
            is_tried = order.hold is None and order.others is None
            runs = (each for each in self._runs[order] if not self._ran_a_job_twice(each))
            serial.mixed += [each if is_tried else dataclasses.replace(each, failures=[]) for each in runs]
            ruling = judge(schedule, raced, serial, self._comparer)
        return ruling

    def _mixed_orders(self, schedule: Schedule) -> Iterator[Schedule]:
        """A's held request at each place among B's; and either task between the other's answer and its late work."""
        pair, index = schedule.pair, schedule.request or 0
        yield from (
            Schedule(pair, at) for at in (index, index + 1) if 0 < at < len(self.first(pair).operations[pair.a])
        )
        others = max(len(outcome.operations[pair.b]) for outcome in self.whole)
        yield from (Schedule(pair, index, others=count) for count in range(1, others))
        for each in (pair, pair.swapped):
            outcome = self.first(each)
            for request in range(len(outcome.operations[each.a])):
                steps = outcome.steps_with_effect(each.a, request)
                read = total(step.access for step in steps if not (step.later or step.access.writes)).reads
                if (late := next((step for step in steps if step.later), None)) and not common(
                    read, late.access.writes
                ):
                    yield Schedule(each, request, late.point)

    def _ran_a_job_twice(self, outcome: Outcome) -> bool:
        """Holding a job's first step only delays it, unless that step is the claim and another worker takes it too."""
        if (held := outcome.held) is None:
            return False
        counts = [sum(step.point.label == held.point.label for step in each.steps) for each in (outcome, *self.whole)]
        return counts[0] > max(counts[1:])

    async def _repeat_serial_orders(self) -> None:
        """A second apart, so that what depends on the clock shows itself."""
        for order, runs in [(order, runs) for order, runs in self._runs.items() if runs]:
            if len(runs) > 1 and runs[-1].started - runs[0].finished > 1 and time.time() - runs[-1].finished < 1:
                continue
            await self._player.watch(max(0, runs[0].finished + 1.01 - time.time()))
            for _ in range(2):
                if (again := await self._play(order)).overlapped:
                    break
                reasons = [mismatch(earlier, again, self._comparer) for earlier in runs]
                runs.append(again)
                if not all(reasons) or order not in self._orders:
                    break
            else:
                await self._start_restarting(str(reasons[0]))
                await self.run_serially()
                return await self._repeat_serial_orders()

    async def _move_ids_if_they_matter(self, suspect: RaceEvidence) -> None:
        """Not if the tasks then fare otherwise, as they do when they name an id that they expect to be given."""
        if self._move_ids or not suspect.anomaly.resources:
            return
        catalogue = self._player.parts.stores.catalogue
        guesses = offsets(IssuedIds(suspect.raced, catalogue, guessing=True).counters)
        raised = {counter: offset for counter, offset in guesses.items() if await self._gives_ids({counter: offset})}
        if not (raised or generated_ids(suspect.raced, catalogue)):
            return
        if moved := await self._run_moved(raised):
            self._move_ids, self._raised = True, raised
            for order, outcome in moved.items():
                self._comparer.learn_hidden_ids(self._runs[order][-1], outcome)
            self._runs = collections.defaultdict(list, {order: [outcome] for order, outcome in moved.items()})

    async def _gives_ids(self, raised: Mapping[IdCounter, int]) -> bool:
        moved = await self._run_moved(raised)
        return any(IssuedIds(each, self._player.parts.stores.catalogue).counters for each in moved.values())

    async def _run_moved(self, raised: Mapping[IdCounter, int]) -> dict[Schedule, Outcome]:
        """Both serial orders with their ids moved, or neither if that changes how the tasks fare."""
        play = self._player.play
        moved = {
            order: await play(order, restart=self._restart, move_ids=True, raised=raised) for order in self._orders
        }
        return moved if all(_outline(run) == _outline(self._runs[order][-1]) for order, run in moved.items()) else {}

    def _has_drifted(self, actor: Actor, outcome: Outcome) -> bool:
        alone = self._alone.get(actor)
        return bool(alone) and not actor.twin and outcome.answers(actor) != self._alone[actor][-1].answers(actor)

    async def _start_restarting(self, reason: str) -> None:
        if self._restart:
            raise Unexplorable(NOT_REPEATED.format(reason))
        self._restart = True
        self._runs.clear()
        self._candidates.clear()


def _mirrored(outcome: Outcome, pair: ActorPair) -> Outcome:
    """A user and its twin send the same, so it makes no difference which of them goes first."""
    other = {pair.a: pair.b, pair.b: pair.a}
    return dataclasses.replace(
        outcome,
        operations={other[actor]: each for actor, each in outcome.operations.items()},
        steps=[dataclasses.replace(step, actor=other[step.actor]) for step in outcome.steps],
        gap_s={other[actor]: each for actor, each in outcome.gap_s.items()},
    )


def _outline(outcome: Outcome) -> object:
    changes = sum(change.resource not in outcome.background for change in outcome.changes)
    return [outcome.answers(actor) for actor in outcome.operations], changes, len(outcome.failures)


def _what(suspect: RaceEvidence) -> str:
    anomaly = suspect.anomaly
    names = [*(each.message for each in anomaly.failures), *(each.name for each in anomaly.resources)]
    return ", ".join(names or anomaly.too_many_ok)
