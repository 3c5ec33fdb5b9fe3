"""Watches the memory of a stage's Python services: says whose each step there is, and holds a request before one."""

import asyncio
import collections
import contextlib
import math
import time
from collections.abc import AsyncIterator, Callable, Hashable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from loadgen import installed
from loadgen.commands.explore.outcome import Step
from loadgen.commands.explore.play.actor_state import ActorState
from loadgen.commands.explore.play.processes import Processes
from loadgen.commands.explore.schedules import Point
from loadgen.probe.code import Code, Frame
from loadgen.runner.watchers.locating import Locator
from loadgen.scenario.samples import profiles_directory
from loadgen.stores.access import Access
from loadgen.stores.channel import NO_SERVER
from loadgen.stores.memory.meaning import AWAIT, HERE, MEMORY, WITHOUT_THE_GIL, MemoryCatalogue, MemoryStep
from loadgen.stores.memory.snapshots import MemorySnapshots
from loadgen.stores.wire import WireStep
from loadgen.tap.attribution import Seen, likeness
from loadgen.tap.client import Tap

if TYPE_CHECKING:
    from loadgen.commands.explore.play.turns import Turns

# What follows an answer sooner than this is waited for anyway, since the service is still at work.
_PROMPT_S = 0.02
_OUR_PACKAGE = f"{Path(installed.__file__).parent}/"


@contextlib.asynccontextmanager
async def open_memory(tap: Tap, locator: Locator, processes: Processes, code: Code) -> AsyncIterator[MemorySnapshots]:
    invited: set[int] = set()

    def is_own(file: str) -> bool:
        """A test's process has loadgen's plugin in it."""
        is_ours = file.startswith(_OUR_PACKAGE) and not Path(file).is_relative_to(
            profiles_directory().parent / "targets"
        )
        return code.is_users(Frame(file, 0, "")) and not is_ours

    async def invite(invitation: str, has_called: Callable[[int], bool]) -> None:
        if new := processes.serving() - invited:
            invited.update(new)
            await locator.probe.watch_memory(new, invitation, has_called)

    memory = MemorySnapshots((await tap.relay(MEMORY, NO_SERVER)).port, is_own, invite)
    async with memory.listening():
        tap.ports.append(memory.port)  # It is no further server that the service talks to.
        yield memory


class MemoryTurns:
    """`steps` are this run's. They are kept apart from those in the stores, where a held one has a stand-in.

    `looked_at` has the variables from which some request has learnt something. The others only count or log.
    """

    def __init__(self, turns: "Turns", see: Callable[[WireStep], Seen]) -> None:
        self._turns, self._see = turns, see
        self.is_ignored: Callable[..., bool] = lambda *_: False
        self.looked_at: set[str] = set()
        self._idle = collections.Counter[Hashable]()
        self._late_s: dict[str, dict[Hashable, float]] = collections.defaultdict(dict)
        self._awaits: dict[tuple[str, int, Point], set[tuple[str, Point | None]]] = collections.defaultdict(set)
        """For a step of a task's request, each `await` at which it can be held, with the step that came before."""
        self.clear()

    def clear(self) -> None:
        self.steps: list[Step] = []
        self._owners: dict[str, ActorState] = {}
        self._latest: dict[ActorState, Step] = {}
        self._resumed = ""
        """The task that was held at an `await`, until it makes its next step."""

    def late_s(self, side: ActorState) -> float:
        """How long after an answer this task has been seen to change memory."""
        own = self._late_s[side.actor.task].items()
        return max((1.5 * seconds for kind, seconds in own if not self._is_background(kind)), default=0.0)

    async def hold(self, wire: WireStep) -> None:
        touch = MemoryStep(wire)
        if self._turns.is_watching and touch.verb != AWAIT:
            self._idle[likeness(self._see(wire))] += 1
        if not (side := self._sender(wire, touch)):
            return
        if touch.verb == AWAIT:
            return await self._at_await(side, wire, touch)
        seen = self._see(wire)
        if self.is_ignored(touch.variable, touch.path) or self._is_background(likeness(seen)):
            return
        step, turns, steps = self._adopt(side, seen, touch), self._turns, self.steps
        if self._resumed == touch.flow:
            step.held, self._resumed = True, ""
        elif touch.hold in (HERE, WITHOUT_THE_GIL):
            if turns.aimed_at(side) == step.point:
                step.held = True
                await self._keep_back(side, replace(step, access=Access()))
            else:
                await self._wait_for_turn(side)
        if pause_s := turns.pauses.get((side.actor, step.request, step.point)):
            await asyncio.sleep(pause_s)
        side.stirred = time.monotonic()
        steps.append(step)

    def _adopt(self, side: ActorState, seen: Seen, touch: MemoryStep) -> Step:
        point = Point(touch.label, side.labels[touch.label])
        step = Step(seen, side.actor, side.request, point, MemoryCatalogue().access(seen.wire), later=not side.busy)
        if touch.hold not in (HERE, WITHOUT_THE_GIL, ""):
            own = (each for each in (*side.steps[-3:], self._latest.get(side)) if each and each.access.touched)
            before = max((each for each in own if each.request == side.request), key=_arrived, default=None)
            self._awaits[side.actor.task, side.request, point].add((touch.hold, before.point if before else None))
        if step.later and touch.may_write and not self._turns.held and (late_s := side.silent_s()) > _PROMPT_S:
            self._late_s[side.actor.task][likeness(seen)] = late_s
        if touch.looks and not touch.may_write:
            self.looked_at.add(touch.path)
        side.labels[touch.label] += 1
        self._owners[touch.flow], self._latest[side] = side, step
        return step

    async def _at_await(self, side: ActorState, wire: WireStep, touch: MemoryStep) -> None:
        """A task may be resumed at one `await` several times. It is held the first time after its step before."""
        point = self._turns.aimed_at(side)
        if point and side.labels[point.label] <= point.nth:
            for where, before in self._awaits.get((side.actor.task, side.request, point), ()):
                if where == touch.hold and (before is None or side.labels[before.label] > before.nth):
                    self._owners[touch.flow] = side
                    stand_in = Step(Seen(wire), side.actor, side.request, point, Access(), not side.busy, held=True)
                    await self._keep_back(side, stand_in)
                    self._resumed = touch.flow
                    return
        if self._owners.get(touch.flow) is side and not side.actor.seat:  # A crowd's members wake together.
            await self._wait_for_turn(side)

    async def _keep_back(self, side: ActorState, stand_in: Step) -> None:
        side.free_from = math.inf
        await self._turns.keep_back(stand_in)
        side.free_from = side.stirred = time.monotonic()

    async def _wait_for_turn(self, side: ActorState) -> None:
        if self._turns.turn not in (side, None) and side.busy:
            side.free_from = math.inf
            await self._turns.wait_for_turn(side)
            side.free_from = side.stirred = time.monotonic()

    def _sender(self, wire: WireStep, touch: MemoryStep) -> ActorState | None:
        """A pool's thread goes from one request to another, so it tells only between two that could have sent it."""
        turns, owner = self._turns, self._owners.get(touch.flow)
        free = [side for side in turns.sides if side.could_send(wire.arrived)]
        if not free:
            return owner if owner and owner.busy else turns.turn
        return next((side for side in (owner, turns.turn) if side in free), free[0])

    def doubt_timers(self) -> bool:
        """The late work of two requests looks like a timer's, so each must be seen once more. Says if there is any."""
        timers = list(filter(self._is_background, self._idle))
        for kind in timers:
            self._idle[kind] = 1
        return bool(timers)

    def _is_background(self, kind: Hashable) -> bool:
        """Work that follows an answer late comes once, and that of a timer again and again."""
        return self._idle[kind] > 1


def _arrived(step: Step) -> float:
    return step.seen.wire.arrived
