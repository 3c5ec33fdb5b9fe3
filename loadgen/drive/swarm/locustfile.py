"""Runs an existing locustfile as the load, under a Locust runner of its own."""

import logging
import random
import sys
from time import monotonic
from typing import Any

import gevent
import locust
from locust.argument_parser import get_parser
from locust.env import Environment
from locust.runners import STATE_CLEANUP, STATE_STOPPED, Runner
from locust.user.task import LOCUST_STATE_STOPPING, LOCUST_STATE_WAITING
from locust.util.load_locustfile import load_locustfile

from loadgen.drive.swarm.burst import sleep_until
from loadgen.drive.swarm.locust_requests import LocustRequests
from loadgen.drive.swarm.user_group import UserGroup
from loadgen.errors import UsageError
from loadgen.scenario.loads import Locustfile


class _Loaded:
    """The file is imported once, as Locust would, since its listeners stay on Locust's global events."""

    def __init__(self, path: str, group: UserGroup) -> None:
        try:
            classes, shapes = load_locustfile(path)
        except (Exception, SystemExit) as error:
            raise UsageError(f"{path} does not run: {type(error).__name__}: {error}. Mend it.") from None
        if not classes:
            raise UsageError(f"{path} has no user class. It needs an HttpUser or a FastHttpUser with tasks.")
        if shapes:
            print(f"{type(shapes[0]).__name__} is not used: users= and duration= shape the load.", file=sys.stderr)
        self.requests = LocustRequests()
        self.requests.group = group
        self._last_noted: BaseException | None = None
        logging.getLogger().addFilter(self._on_log)
        gevent.get_hub().exception_stream = None  # What a user's greenlet dies of is in the result.
        events: Any = locust.events
        events.request.add_listener(self.requests.on_request)
        events.user_error.add_listener(self._on_user_error)
        options = get_parser(default_config_files=[]).parse_args([])
        self.environment = Environment(user_classes=list(classes.values()), events=events, parsed_options=options)
        self.runner = self.environment.create_local_runner()
        events.init.fire(environment=self.environment, runner=self.runner, web_ui=None)

    def _on_log(self, record: logging.LogRecord) -> bool:
        """Locust only logs what goes wrong in a listener or an on_stop, and does so while it handles the exception."""
        if record.levelno >= logging.ERROR and (error := sys.exception()):
            self._on_user_error(error)
            return False
        return True

    def _on_user_error(self, exception: BaseException, **_: Any) -> None:
        if exception is not self._last_noted:
            self._last_noted = exception
            self.requests.group.note_exception(exception)


_loaded: dict[str, _Loaded] = {}


def prepare(group: UserGroup, load: Locustfile) -> _Loaded:
    if load.path not in _loaded:
        _loaded[load.path] = _Loaded(str(group.scenario.directory / load.path), group)
    _loaded[load.path].requests.group = group
    return _loaded[load.path]


def run_locustfile(group: UserGroup, load: Locustfile, start: float) -> None:
    loaded = prepare(group, load)
    environment, runner = loaded.environment, loaded.runner
    environment.host = group.target.url + group.target.prefix
    for user_class in environment.user_classes:
        if issubclass(user_class, locust.FastHttpUser):
            user_class.network_timeout = min(user_class.network_timeout, group.timeout)
    environment.process_exit_code = None
    random.seed(f"{group.seed}:{group.process_index}")
    users = len(group.members)
    sleep_until(start)
    try:
        runner.start(users, spawn_rate=load.spawn_rate / group.process_count if load.spawn_rate else max(1, users))
        gevent.sleep(max(0.0, start + load.duration - monotonic()))
        if runner.state in (STATE_STOPPED, STATE_CLEANUP):
            group.note("the locustfile stopped the test before its duration was up", asserted=False)
        _drain(runner, group)
        runner.stop()
        environment.events.quitting.fire(environment=environment, reverse=True)  # type: ignore[no-untyped-call]
        if code := environment.process_exit_code:
            group.note(f"the locustfile set process_exit_code to {code}", asserted=True)
    finally:
        runner.user_greenlets.kill(timeout=5)
        loaded.requests.flush()


def _drain(runner: Runner, group: UserGroup) -> None:
    """Let each user finish its task, so that no outcome is left unknown.

    Locust's own stop_timeout is not enough: it sees a user waiting, and its kill lands a moment later, in the user's
    next request. In the hub, looking and stopping are one step.
    """

    def stop(greenlet: Any) -> None:
        for user in greenlet.args:  # Empty once the greenlet has ended.
            idle, user._state = user._state in (None, LOCUST_STATE_WAITING), LOCUST_STATE_STOPPING
            if idle:
                greenlet.throw()

    if runner.spawning_greenlet:
        runner.spawning_greenlet.kill()
    greenlets = list(runner.user_greenlets)
    for greenlet in greenlets:
        gevent.get_hub().loop.run_callback(stop, greenlet)
    if not runner.user_greenlets.join(timeout=group.patience_s):
        group.note_stuck(len(runner.user_greenlets))
    for error in filter(None, (greenlet.exception for greenlet in greenlets)):  # From a user's on_stop.
        group.note_exception(error)
