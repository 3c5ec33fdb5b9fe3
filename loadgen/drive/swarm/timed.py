"""The timed loads in one load process: a closed loop for a level of users, and an open one for a rate."""

import itertools
import math
import random
from collections.abc import Iterator
from time import monotonic
from typing import Any

import gevent
from gevent.hub import Waiter

from loadgen.drive import pacing
from loadgen.drive.messages import Slices
from loadgen.drive.swarm.sleeps import sleep_until
from loadgen.drive.swarm.user_group import Member, UserGroup
from loadgen.results.figures import ScheduleFigures
from loadgen.scenario.loads import Rate, Shape, Steady
from loadgen.scenario.model import Task

LATE_S = 0.01
# Work that is still waiting for a user this long after the end is dropped, so that an overloaded round ends on time.
OVERTIME_S = 2.0


def run_closed_loop(group: UserGroup, load: Steady | Shape, start: float, slices: Slices | None = None) -> None:
    tasks, steps = _tasks(group), load.steps()
    run, keep_up = group.run, group.recorder.keep_up
    active: set[int] = set()
    group.recorder.count_users = active.__len__

    def job(member: Member) -> None:
        for since, until in pacing.slice_spans(slices) if slices else pacing.active_spans(steps, member.user.index):
            sleep_until(start + since)
            end = member.caller.leave_at = start + until
            active.add(member.user.index)
            while monotonic() < end:
                task = next(tasks)
                if not run(member, task.name, task.function):
                    gevent.sleep(0.001)  # A task that sends nothing never yields by itself.
                keep_up()
            active.remove(member.user.index)
            if load.shaped:  # A user who has left holds none of the service's connections.
                member.caller.hang_up()

    sleep_until(start)
    group.start(job)
    sleep_until(start + load.seconds)
    group.drain()


class OpenLoop:
    """Starts tasks on a schedule.

    There is no queue: whoever is free takes the next due time from the schedule, however long ago that was.
    """

    def __init__(self, group: UserGroup, load: Rate | Shape, start: float) -> None:
        self._group, self._start = group, start
        self._end = start + load.seconds
        self._closes = self._end + min(OVERTIME_S, group.timeout)
        chance = random.Random(f"{group.seed}:{group.round}:arrivals:{group.process_index}")
        # With fewer users than load processes, only those that have a user take a share.
        process_count = min(group.process_count, group.users)
        self._arrivals = (
            pacing.arrivals(load, group.process_index, process_count, chance) if group.members else iter(())
        )
        self._next_due = start + next(self._arrivals, math.inf)
        self._tasks = _tasks(group)
        self._idle: list[Any] = []
        self.schedule = ScheduleFigures()

    def run(self) -> ScheduleFigures:
        self._group.recorder.count_users = lambda: self._group.count_busy() - len(self._idle)
        self._group.start(self._work)
        run_callback = gevent.get_hub().loop.run_callback
        while self._next_due < math.inf and (now := monotonic()) < self._closes:
            # The user who was busy last goes first, so that few connections stay warm, as in a client's pool.
            while self._idle and (due := self._take(now)) is not None:
                run_callback(self._idle.pop().switch, due)
            if self._next_due < math.inf:
                gevent.sleep(max(self._next_due - monotonic(), 0.0005))
        unsent = (self._next_due < math.inf) + sum(1 for _ in self._arrivals)
        self.schedule.due += unsent
        self.schedule.dropped += unsent
        self._next_due = math.inf
        while self._idle:
            run_callback(self._idle.pop().switch, None)
        sleep_until(self._end)
        self._group.drain()
        return self.schedule

    def _take(self, now: float) -> float | None:
        while self._next_due <= now:
            due, self._next_due = self._next_due, self._start + next(self._arrivals, math.inf)
            self.schedule.due += 1
            if now - due <= self._group.timeout:
                return due
            self.schedule.dropped += 1
        return None

    def _work(self, member: Member) -> None:
        member.caller.leave_at = self._end
        while self._next_due < math.inf:
            due = self._take(monotonic())
            if due is None and self._next_due < math.inf:
                waiter: Any = Waiter()
                self._idle.append(waiter)
                due = waiter.get()
            if due is not None:
                self.schedule.late += monotonic() - due > LATE_S
                member.caller.due, task = due, next(self._tasks)
                if not self._group.run(member, task.name, task.function):
                    self.schedule.silent += not self._group.took_a_measure(member.user)
                    gevent.sleep(0)
                member.caller.due = None
                self._group.recorder.keep_up()


def _tasks(group: UserGroup) -> Iterator[Task]:
    """Deals each task once, and then draws them by weight, without end, from the round's seed.

    Each load process begins at another task, so that a few tasks in all are enough to reach every one.
    """
    tasks = group.scenario.tasks
    chance = random.Random(f"{group.seed}:{group.round}:tasks:{group.process_index}")
    weights = [task.weight for task in tasks]
    if len(tasks) == 1:
        return itertools.repeat(tasks[0])
    first = math.ceil(len(tasks) * group.process_index / min(group.process_count, group.users))
    drawn = itertools.chain.from_iterable(chance.choices(tasks, weights, k=1024) for _ in itertools.count())
    return itertools.chain(tasks[first:], tasks[:first], drawn)
