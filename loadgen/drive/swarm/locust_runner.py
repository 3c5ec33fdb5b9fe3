"""The Locust runner under which a locustfile runs: it takes one process's share of the users, and stops them gently."""

from collections.abc import Callable
from typing import Any

import gevent
from gevent.event import Event
from gevent.pool import Group
from greenlet import getcurrent
from locust.dispatch import UsersDispatcher
from locust.env import Environment
from locust.runners import STATE_CLEANUP, LocalRunner, WorkerNode
from locust.user.task import LOCUST_STATE_STOPPING, LOCUST_STATE_WAITING

from loadgen.drive.swarm.user_group import UserGroup


class SharingRunner(LocalRunner):
    """Every load process plans the whole test with Locust's dispatcher, and runs the users dealt to itself.

    So weights, `fixed_count`, the spawn rate and a shape hold for all the processes together, with no message between
    them. `ended` is set when a shape or the locustfile ends the test, and `interrupted` if it was the locustfile.
    """

    group: UserGroup
    wait_for_calls: Callable[[list[Any]], object]

    def __init__(self, environment: Environment, on_error: Callable[[BaseException], None]) -> None:
        super().__init__(environment)
        self._on_error = on_error
        self.ended, self.interrupted = Event(), False
        self._leaving: Any = Group()
        self._users_elsewhere = 0
        environment.runner, environment.dispatcher_class = self, self._dispatcher_class()

    @property
    def user_count(self) -> int:
        """Counts the users in all the load processes, as a shape sees them under Locust's master."""
        return len(self.user_greenlets) + self._users_elsewhere

    @property
    def users_here(self) -> int:
        return len(self.user_greenlets) + len(self._leaving)

    def is_stopping_users(self) -> bool:
        return self.ended.is_set() or len(self._leaving) > 0

    def begin(self, group: UserGroup) -> None:
        self.group, self.worker_index, self.worker_count = group, group.process_index, group.process_count
        self.ended.clear()
        self.interrupted, self._users_elsewhere = False, 0

    def start(self, user_count: int, spawn_rate: float, wait: bool = False, user_classes: Any = None) -> None:
        super().start(user_count, spawn_rate, wait, user_classes)
        self._watch(self.spawning_greenlet)

    def spawn_users(self, user_classes_spawn_count: dict[str, int], wait: bool = False) -> Any:
        users = super().spawn_users(user_classes_spawn_count, wait)
        for user in users:  # Locust reports nothing of what an on_stop raises.
            user.greenlet.link_exception(self._note)
        return users

    def start_shape(self) -> None:
        super().start_shape()
        self._watch(self.shape_greenlet)

    def stop(self) -> None:
        """Only asks for the test to end. A user that stopped the others itself would wait for its own task to end."""
        caller: Any = getcurrent()
        if not self.ended.is_set():
            self.interrupted = caller is not self.shape_greenlet
            self.ended.set()
        if caller in self.user_greenlets:
            _ask_to_stop(caller)

    def quit(self) -> None:
        self.stop()

    def finish(self) -> None:
        """Stops the test as Locust does, with its events."""
        self.ended.set()
        if self.shape_greenlet:  # Locust ends it after the spawning, and a tick in between starts the test anew.
            self.shape_greenlet.kill()
        super().stop()

    def kill(self) -> None:
        """Ends whatever is left, at once."""
        for greenlet in filter(None, (self.shape_greenlet, self.spawning_greenlet)):
            greenlet.kill()
        gevent.killall([*self.user_greenlets, *self._leaving], timeout=5)

    def stop_users(self, user_classes_stop_count: dict[str, int]) -> None:
        """Lets each user finish its task. Locust would kill it in flight, and leave that request's outcome unknown."""
        wanted = dict(user_classes_stop_count)
        for greenlet in list(self.user_greenlets):
            if greenlet.args and wanted.get(name := type(greenlet.args[0]).__name__):
                wanted[name] -= 1
                self._dismiss(greenlet)
        if self.state == STATE_CLEANUP:
            patience_s = self.group.patience_s + self.environment.stop_timeout
            if not self._leaving.join(timeout=patience_s):
                self.group.note_stuck(len(self._leaving))
            gevent.sleep(0)  # This lets the links note what an on_stop raised.

    def _dismiss(self, greenlet: Any) -> None:
        self.user_greenlets.discard(greenlet)
        self._leaving.add(greenlet)
        gevent.get_hub().loop.run_callback(_ask_to_stop, greenlet)
        if self.environment.stop_timeout:
            killer = gevent.spawn_later(self.environment.stop_timeout, self._kill_after_its_call, greenlet)
            greenlet.link(lambda _: killer.kill(block=False))

    def _kill_after_its_call(self, greenlet: Any) -> None:
        """A request that hangs must get to its time-out, or a stop-timeout would hide it."""
        self.wait_for_calls([greenlet])
        greenlet.kill()

    def _watch(self, greenlet: Any) -> None:
        """Ends the test if its shape or its spawning raises, since it is then not the test that was written."""
        greenlet.link_exception(self._note)
        greenlet.link_exception(lambda _: self.ended.set())

    def _note(self, greenlet: Any) -> None:
        self._on_error(greenlet.exception)

    def _dispatcher_class(self) -> type[UsersDispatcher]:
        runner = self

        class Sharing(UsersDispatcher):
            def __init__(self, worker_nodes: list[WorkerNode], user_classes: Any) -> None:
                self.local_id = worker_nodes[0].id
                super().__init__([WorkerNode(str(index)) for index in range(runner.worker_count)], user_classes)

            def __next__(self) -> dict[str, dict[str, int]]:
                shares = super().__next__()
                own = shares.pop(str(runner.worker_index))
                runner._users_elsewhere = sum(sum(share.values()) for share in shares.values())
                return {self.local_id: own}

        return Sharing


def _ask_to_stop(greenlet: Any) -> None:
    """Stops a user now if it is idle, or else after its task.

    User.stop() sees a user waiting, and its kill lands a moment later, in the user's next request.

    In the hub, looking and stopping are one step. That needs the user's private `_state`, which a test pins.
    """
    for user in greenlet.args:  # There are none once the greenlet has ended.
        idle, user._state = user._state in (None, LOCUST_STATE_WAITING), LOCUST_STATE_STOPPING
        if idle and greenlet is not getcurrent():
            greenlet.throw()
