"""One pair of actors: which of its schedules are left, and what each of them ends in."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence

from loadgen.commands.explore.oracle.answers import Verdict
from loadgen.commands.explore.oracle.last_writer import histories
from loadgen.commands.explore.oracle.memory import caches
from loadgen.commands.explore.oracle.rules import Anomaly
from loadgen.commands.explore.oracle.shared_calls import shared_calls
from loadgen.commands.explore.oracle.times import with_times
from loadgen.commands.explore.outcome import Outcome, Step
from loadgen.commands.explore.play.idling import IDLE_S
from loadgen.commands.explore.play.player import Player, Unexplorable
from loadgen.commands.explore.schedules import CROWD, POLL, Actor, ActorPair, RaceId, Schedule
from loadgen.commands.explore.search.candidates import (
    Other,
    blocked_behind_hold,
    candidates,
    holds_before_a_time,
    repeated_by,
    second_holds,
    step_before_on_another_connection,
    waited_inside,
    with_a_third,
)
from loadgen.commands.explore.search.controls import Controls
from loadgen.commands.explore.search.delays import changes_what_is_polled
from loadgen.commands.explore.search.doubts import Doubts
from loadgen.commands.explore.search.memory import between_requests, held_steps, with_a_crowd, with_two_behind
from loadgen.commands.explore.search.retries import Retries
from loadgen.commands.explore.story import RaceEvidence
from loadgen.stores.access import Resources, total
from loadgen.stores.memory.meaning import WITHOUT_THE_GIL

_TRIES_FOR_ANOTHER_PROCESS = 4
_SHORTEST_HANG_S = 1.5
ONE_AT_A_TIME = (
    "a service serves one request at a time, so no two can be interleaved: while {} waited for a store, it answered "
    "nothing else. Start it as in production, with several threads or processes; in an async handler, a blocking "
    "driver has the same effect"
)
_WAITED_INSIDE = Verdict("it waits inside the service's one process, as for a lock, which other processes would not")
_STRAY = "background work sends reads in between a request's own, so not every read could be paused at"


class PairSearch:
    """Any of its runs may raise Unexplorable or OutOfTime."""

    def __init__(
        self, pair: ActorPair, player: Player, alone: Mapping[Actor, list[Outcome]], sequel: Sequence[Actor] = ()
    ) -> None:
        self.pair, self._player, self.controls = pair, player, Controls(pair, player, alone, sequel)
        self.first, self.catalogue = self.controls.first, player.parts.stores.catalogue
        self.doubts = Doubts(pair, self.controls, player)
        self.notes: set[str] = set()
        self._retries = None if sequel else Retries(self.controls, player)
        self._only_raced: list[Step] = []
        self._other_ways: list[Outcome] = []
        """The overlaps in which B made steps in memory that it makes in no serial order."""
        self._candidates: dict[ActorPair, list[tuple[bool, Schedule]]] = {}
        self._others: dict[ActorPair, Other] = {}
        self._further: list[Schedule] = []
        self._suspected: list[tuple[Schedule, Outcome]] = []
        self._were_cold = self.controls.restart
        self._settled: set[Schedule] = set()
        self._repeated: set[Schedule] = set()

    def schedules(self, pair: ActorPair) -> list[tuple[bool, Schedule]]:
        """Gives those left to try in which `pair.a` is held, each with whether it is a likely one."""
        parts, whole = self._player.parts, self.controls.whole
        if self._were_cold != self.controls.restart:
            self._were_cold, self._settled, self._repeated, self._candidates = self.controls.restart, set(), set(), {}
        if pair not in self._candidates:
            unnamed = frozenset().union(*(outcome.unexplained for outcome in whole))
            serial = [step for outcome in whole for step in outcome.steps_with_effect(pair.b)]
            elsewhere = [step for step in self._only_raced if step.actor == pair.b]
            other = Other(serial, parts.stores.catalogue, unnamed, elsewhere)
            self._candidates[pair] = list(candidates(pair, self.first(pair), other, parts.shared_stores))
            self._candidates[pair] += [(False, each) for each in self._schedules_in_memory(pair, other)]
            self._others[pair] = other
        in_turn = {step.point for step in self.first(pair).steps if step.seen.wire.store in parts.shared_stores}
        done = self._settled | {each for each in self._repeated if each.hold not in in_turn}
        own = [*self._candidates[pair], *((False, each) for each in self._holds_for_memory(pair))]
        own += [(False, each) for each in self._holds_of_polls(pair)]
        own += [(False, each) for each in self._further if each.pair == pair]
        timed = frozenset().union(*map(with_times, self.controls.expectations), histories(self.controls.expectations))
        late = holds_before_a_time(pair, self.first(pair), self._others[pair], timed)
        return [each for each in own if each[1] not in done] + [
            (False, each) for each in late if each not in self._settled
        ]

    def collisions(self) -> Iterator[Schedule]:
        """Yields one for each two requests that conflict. Against itself, each of a task's requests meets its like."""
        a, b = self.pair.a, self.pair.b
        whole, habits = self.controls.whole, self._player.parts.habits
        in_memory = habits[a.task].may_use_memory and habits[b.task].may_use_memory
        ours, theirs = (range(len(self.first(way).operations[way.a])) for way in (self.pair, self.pair.swapped))
        for own, other in itertools.product(ours, theirs):
            meet = any(one.access(a, own).conflicts(two.access(b, other)) for one in whole for two in whole)
            if meet or (own == other if a.task == b.task else in_memory):
                yield Schedule(self.pair, own, others=other, together=True)

    @property
    def conflicts(self) -> bool:
        """Whether B's steps can meet A's in the stores."""
        run, catalogue = self.first(self.pair), self._player.parts.stores.catalogue
        return any(catalogue.meeting(run.steps_with_effect(self.pair.a), run.steps_with_effect(self.pair.b)))

    @property
    def sets_connections_apart(self) -> bool:
        """Whether the two give one setting of a connection different values, which a pool may then mix up."""
        settings = self.first(self.pair).settings
        ours, theirs = (settings.get(actor, {}) for actor in (self.pair.a, self.pair.b))
        return any(ours[shape] != theirs[shape] for shape in ours.keys() & theirs.keys())

    async def written_afterwards(self) -> Resources:
        """Gives what the service goes on to write after the last run, and does not write when it is idle."""
        parts = self._player.parts
        steps = (step for step in await self._player.watch(IDLE_S) if step not in parts.turns.idle)
        return total(parts.stores.catalogue.access(step.wire) for step in steps).writes

    def crowds(self) -> list[Schedule]:
        """Gives one for each of A's requests, unless so many in a row could outlast the caller's patience."""
        operations = self.first(self.pair).operations[self.pair.a]
        quick = (at for at, each in enumerate(operations) if 2 * CROWD * each.latency < self._player.timeout_s)
        return [Schedule(self.pair, at, together=True, crowd=CROWD) for at in quick]

    def find(self, wanted: RaceId) -> Schedule | None:
        """Gives the schedule with that id, if its step is still sent."""
        pair, first = self.pair, self.first(self.pair)
        between = [Schedule(pair, index) for index in range(1, len(first.operations[pair.a]))]
        held = [Schedule(pair, step.request, step.point) for step in first.all_steps if step.actor == pair.a]
        held += [Schedule(pair, index, POLL) for index in range(len(first.operations[pair.a]))]
        writes = [step for run in self.controls.whole for step in run.steps_of(pair.b) if not step.only_reads]
        twice = (dataclasses.replace(each, second=(step.request, step.point)) for each in held for step in writes)
        threes = (dataclasses.replace(each, crowd=3, behind=behind) for each in held for behind in (False, True))
        crowds = (dataclasses.replace(each, crowd=CROWD) for each in held)
        every = (*between, *held, *self.collisions(), *self.crowds(), *twice, *threes, *crowds)
        return next((each for each in every if self.id(each) == wanted), None)

    def give_up_request(self, schedule: Schedule) -> None:
        own = (step for step in self.first(schedule.pair).all_steps if step.actor == schedule.pair.a)
        steps = (step for step in own if schedule.request in (None, step.request))
        self._settled |= {
            Schedule(schedule.pair, schedule.request, point) for point in (None, *(e.point for e in steps))
        }

    def id(self, schedule: Schedule) -> RaceId:
        return RaceId.of(schedule, [each.name for each in self.first(schedule.pair).operations[schedule.pair.a]])

    def evidence(
        self, schedule: Schedule, raced: Outcome, anomaly: Anomaly, seen: tuple[int, int] = (1, 1)
    ) -> RaceEvidence:
        orders = [Schedule(schedule.pair), Schedule(schedule.pair.swapped)]
        if schedule.crowd:
            orders = [Schedule(schedule.pair, schedule.request, crowd=schedule.crowd, behind=schedule.behind)] * 2
        first, second = map(self.controls.expectation, orders)
        return RaceEvidence(schedule, anomaly, raced, (first, second), seen)

    async def attempt(self, schedule: Schedule, patient: bool = False, was_cold: bool = False) -> RaceEvidence | None:
        """Plays a schedule and strikes it off. Unless `patient`, a hang is called long before the time-out."""
        raced = await self.interleave(schedule, patient)
        raced.was_cold = was_cold
        self._settled.add(schedule)
        if schedule.hold and raced.held is None:
            self.notes |= {_STRAY} if self._may_be_stray(schedule) else set()
            return None
        parts, anomaly = self._player.parts, await self.controls.judge(schedule, raced)
        if not (schedule.together or schedule.crowd):
            self._learn_paths(schedule.pair, raced)
            self._repeated |= set() if schedule.second else repeated_by(schedule, raced, parts.stores.catalogue)
            if anomaly:
                self._suspected.append((schedule, raced))
            else:
                self._further += self._further_from(schedule, raced)
            if schedule.hold:
                self.doubts.note_overlap(schedule, raced)
        if not (anomaly and anomaly.is_race) and (left_taken := await self._look_for_lasting_harm(schedule, raced)):
            return left_taken
        # Each process is meant to fill a cache of its own, and to ask for itself what its requests share.
        is_alone = not (parts.processes.several_accept or caches([raced]) or self._shares_a_call(raced))
        is_alone &= not parts.turns.stops_loops  # B may wait for a connection that a stopped loop has taken.
        if not anomaly and is_alone and waited_inside(raced, self.first(schedule.pair.swapped), parts.stores.catalogue):
            anomaly = Anomaly(answers=_WAITED_INSIDE, waited_inside=True)
        return self.evidence(schedule, raced, anomaly) if anomaly else None

    async def follow_up(self) -> tuple[list[Schedule], list[RaceEvidence]]:
        """Call it once no suspect has turned out to be a race. Gives the schedules and suspects that those lead to."""
        suspected, self._suspected = self._suspected, []
        self._further += (further := [each for run in suspected for each in self._further_from(*run)])
        found = [await self._look_for_lasting_harm(*run) for run in suspected if run[0] not in self.doubts.turned]
        return [each for each in dict.fromkeys(further) if each not in self._settled], list(filter(None, found))

    def _further_from(self, schedule: Schedule, raced: Outcome) -> list[Schedule]:
        ways = second_holds, with_a_third, with_two_behind, with_a_crowd
        return [each for way in ways for each in way(schedule, raced, self.catalogue)]

    async def _look_for_lasting_harm(self, schedule: Schedule, raced: Outcome) -> RaceEvidence | None:
        """Gives the race if a refusal has left something taken."""
        if not (schedule.hold and self.controls.expectations) or schedule.crowd:
            return None
        self.doubts.note_for_readers(schedule, raced)
        return await self._retries.left_taken(schedule, raced) if self._retries else None

    async def interleave(self, schedule: Schedule, patient: bool = False) -> Outcome:
        parts, a, play = self._player.parts, schedule.pair.a, self.controls.play
        served = parts.serves_others.get(request := (a.task, schedule.request or 0))
        if schedule.hold and served is False:
            raise Unexplorable(ONE_AT_A_TIME.format(a.task))
        usual_s = min(outcome.finished - outcome.started for outcome in self.controls.whole)
        hang_s = float("inf") if patient or schedule.together else _SHORTEST_HANG_S + 3 * usual_s
        raced = await play(schedule, hang_s=hang_s)
        if served is None and parts.serves_others.get(request) and not raced.hung:
            # We asked for an unknown path in that run, and what the service did for it is no part of the outcome.
            raced = await play(schedule, hang_s=hang_s)
        # Which process gets a connection cannot always be chosen, and B may have landed behind A.
        for _ in range(_TRIES_FOR_ANOTHER_PROCESS if parts.processes.several_accept else 0):
            if raced.silent and not raced.failures:
                raced = await play(schedule, hang_s=hang_s)
        if raced.held is None and _has_its_hold(schedule, raced.in_memory):
            return raced  # The task did not give way before that step.
        if schedule.hold and raced.held is None and not self._may_be_stray(schedule):
            again = await self.controls.repeat(Schedule(schedule.pair))
            if not _has_its_hold(schedule, again.all_steps):
                return raced  # The step is not sent every time.
            if (raced := await play(schedule, hang_s=hang_s)).held is None:
                raise Unexplorable(f"{a.task} sends its {schedule.hold.label} in some runs and not in others")
        if raced.one_at_a_time and blocked_behind_hold(raced):
            # B was served. Its step only had to go down the same connection, as did that of our own request.
            parts.serves_others[request] = True
        elif raced.one_at_a_time:
            raise Unexplorable(ONE_AT_A_TIME.format(a.task))
        if raced.held_too_long:
            raise Unexplorable(f"{a.task} gave up on its request while it was held; give it a longer timeout")
        if raced.held and blocked_behind_hold(raced):
            return await self._get_past_shared_connection(schedule, raced, hang_s)
        return raced

    async def _get_past_shared_connection(self, schedule: Schedule, raced: Outcome, hang_s: float) -> Outcome:
        """B was stuck behind A's step. If that showed nothing, A is stopped sooner, by keeping an answer back."""
        assert raced.held is not None
        self._player.parts.shared_stores.add(raced.held.seen.wire.store)
        self._candidates.clear()
        if (sooner := step_before_on_another_connection(raced)) and not await self.controls.judge(schedule, raced):
            passed = await self.controls.play(dataclasses.replace(schedule, sooner=sooner), hang_s=hang_s)
            self._learn_paths(schedule.pair, passed)
            if passed.held and not passed.held_too_long and await self.controls.judge(schedule, passed):
                return passed
        return raced

    def _shares_a_call(self, raced: Outcome) -> bool:
        return raced.stood_still and any(shared_calls(order.compare(raced)) for order in self.controls.expectations)

    def _schedules_in_memory(self, pair: ActorPair, other: Other) -> Iterator[Schedule]:
        """Where several processes take requests, these are left to a MemorySearch, which sends both to one."""
        parts, first = self._player.parts, self.first(pair)
        if parts.processes.some_share_requests and not self.controls.in_one_process:
            return
        runs = [*self.controls.whole, *self._other_ways]
        theirs = [step for run in runs for step in run.in_memory if step.actor == pair.b]
        for step in held_steps(pair, first, theirs, other, parts.stores.catalogue.stamps):
            # A step that most tasks make, as in a middleware, is held in one pair only. So is the middle of `n += 1`.
            is_shared = step.touch.shape in parts.stores.catalogue.stamps or step.touch.hold == WITHOUT_THE_GIL
            if not is_shared or self._player.held_in.setdefault(step.touch.shape, self.pair) == self.pair:
                yield Schedule(pair, step.request, step.point)
        yield from between_requests(pair, first, theirs)

    def _holds_for_memory(self, pair: ActorPair) -> Iterator[Schedule]:
        """Two runs of one handler, or of any that keep state in memory, may share more than their steps show.

        What a request keeps there is at risk from its start to its end, so it is held at its first write and last step.
        """
        first = self.first(pair)
        for index in (
            range(len(first.operations[pair.a])) if pair.a.task == pair.b.task or self.controls.restart else ()
        ):
            steps = [step for step in first.steps_of(pair.a, index) if step.access.touched and not step.later]
            writes = [step for step in steps if step.access.writes] if self.controls.restart else []
            unqueued = (step for step in writes[:1] + steps[-1:] if not step.meaning.is_queued)
            yield from (Schedule(pair, index, step.point) for step in unqueued)

    def _holds_of_polls(self, pair: ActorPair) -> list[Schedule]:
        """On a shared connection, B's step goes right after the held one. So a poll is held too."""
        parts = self._player.parts
        shared = (step for step in self.first(pair).steps_of(pair.a) if step.seen.wire.store in parts.shared_stores)
        requests = {step.request for step in shared if changes_what_is_polled(step, parts.pollers.polled)}
        return [Schedule(pair, request, POLL) for request in sorted(requests)]

    def _learn_paths(self, pair: ActorPair, raced: Outcome) -> None:
        """If B took a new path, more of A's steps may be worth holding."""
        seen = [*(step for outcome in self.controls.whole for step in outcome.steps), *self._only_raced]
        known = {step.meaning.shape for step in seen if step.actor == pair.b}
        if fresh := [step for step in raced.steps_with_effect(pair.b) if step.meaning.shape not in known]:
            self._only_raced += fresh
            self._candidates.clear()
        ours, *usual = (
            {step.touch.shape for step in run.in_memory if step.actor == pair.b}
            for run in (raced, *self.controls.whole, *self._other_ways)
        )
        if ours.difference(*usual):
            self._other_ways.append(raced)
            self._candidates.clear()

    def _may_be_stray(self, schedule: Schedule) -> bool:
        """The hold may have been chosen from any of the serial runs."""
        steps = (step for run in self.controls.whole for step in run.steps_of(schedule.pair.a, schedule.request))
        return any(step.point == schedule.hold and self._player.parts.may_be_stray(step) for step in steps)


def _has_its_hold(schedule: Schedule, steps: Sequence[Step]) -> bool:
    return any(
        (each.actor, each.request, each.point) == (schedule.pair.a, schedule.request, schedule.hold) for each in steps
    )
