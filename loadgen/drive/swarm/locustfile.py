"""Runs an existing locustfile as the load, as `locust --headless` would."""

import logging
import random
import sys
from argparse import Namespace
from collections.abc import Callable
from time import monotonic
from typing import Any

import gevent
import locust
import msgspec
from locust.env import Environment
from locust.util.load_locustfile import load_locustfile

from loadgen.drive.swarm.locust_clients import adapt_user_class, watch_clients
from loadgen.drive.swarm.locust_requests import LocustRequests
from loadgen.drive.swarm.locust_runner import SharingRunner
from loadgen.drive.swarm.locust_settings import read_settings, with_settings
from loadgen.drive.swarm.locust_tasks import declared_tasks, watch_tasks
from loadgen.drive.swarm.sleeps import sleep_until
from loadgen.drive.swarm.user_group import UserGroup
from loadgen.errors import UsageError
from loadgen.scenario.loads import Locustfile


class _Process:
    """What is set up once in a load process, before any locustfile is imported."""

    def __init__(self, group: UserGroup) -> None:
        self.requests = LocustRequests(group)
        self.files: dict[object, _ImportedFile] = {}
        self.requests.guard.install()
        watch_clients(self.requests)
        watch_tasks(lambda: self.requests.group)
        logging.getLogger().addFilter(self._on_log)
        logging.getLogger("locust.runners").addFilter(lambda record: not record.exc_info)
        gevent.get_hub().exception_stream = None  # What a greenlet dies of is in the result.
        events: Any = locust.events
        # Ours goes before the locustfile's listeners: one that raises RescheduleTask hides the event from the rest.
        events.request.add_listener(self.requests.on_request)
        events.user_error.add_listener(self.on_error)

    def _on_log(self, record: logging.LogRecord) -> bool:
        """Notes the exception behind an error in the log.

        Locust only logs what goes wrong in a listener or an on_stop, and does so while it handles the exception.
        """
        if record.levelno >= logging.ERROR and (error := sys.exception()):
            self.on_error(error)
            return False
        return True

    def on_error(self, exception: BaseException, **_: Any) -> None:
        """Notes an exception once, though it can come as an event, in the log, and as the end of a user's greenlet."""
        if not vars(exception).get("noted_by_loadgen"):
            vars(exception)["noted_by_loadgen"] = True
            self.requests.group.note_exception(exception)


class _ImportedFile:
    """A locustfile is imported once, as Locust would, since its listeners stay on Locust's global events."""

    def __init__(self, load: Locustfile, group: UserGroup, on_error: Callable[[BaseException], None]) -> None:
        path = group.scenario.directory / load.path
        try:
            classes, shapes = load_locustfile(str(path))
        except (Exception, SystemExit) as error:
            raise UsageError(f"{path} does not run: {type(error).__name__}: {error}. Mend it.") from None
        if not classes:
            raise UsageError(f"{path} has no user class. It needs an HttpUser or a FastHttpUser with tasks.")
        self.settings = read_settings(load, group.scenario.directory, group.learn)
        self.environment = _environment(load, classes, shapes, Namespace(**vars(self.settings)))
        self.runner = SharingRunner(self.environment, on_error)
        self._has_run = False
        self._configure(load, group)
        self.environment.events.init.fire(environment=self.environment, runner=self.runner, web_ui=None)
        if self.environment.shape_class and not group.process_index:
            _say_what_the_shape_ignores(self.environment.shape_class, load)

    def _configure(self, load: Locustfile, group: UserGroup) -> Locustfile:
        """Points the file at this stage's service, and returns the load with Locust's settings filled in."""
        load = with_settings(load, self.settings)
        environment, options = self.environment, self.environment.parsed_options
        assert options is not None
        environment.host = options.host = group.target.url + group.target.prefix
        options.num_users, options.run_time = load.users, load.duration
        options.spawn_rate = load.spawn_rate or load.users
        environment.process_exit_code = None
        for user_class in environment.user_classes:
            user_class.host = environment.host
            adapt_user_class(user_class, group)
        if shape := environment.shape_class:
            # A shape may keep its place in attributes, so each round needs a new one.
            environment.shape_class = shape = type(shape)() if self._has_run else shape
            shape.runner = self.runner
        self.runner.begin(group)
        return load

    def run(self, load: Locustfile, group: UserGroup, start: float) -> Locustfile:
        load = self._configure(load, group)
        environment, runner, shape = self.environment, self.runner, self.environment.shape_class
        self._has_run = True
        random.seed(f"{group.seed}:{group.process_index}")
        sleep_until(start)
        if shape:
            runner.start_shape()
        else:
            runner.start(load.users, load.spawn_rate or load.users)
        runner.ended.wait(None if shape and not load.cut else max(0.0, start + load.duration - monotonic()))
        lasted_s = monotonic() - start if runner.ended.is_set() else load.duration
        if runner.interrupted:
            group.note("the locustfile stopped the test before its duration was up", asserted=False)
        runner.finish()
        group.tasks = declared_tasks(environment.user_classes)
        environment.events.quitting.fire(environment=environment, reverse=True)
        if code := environment.process_exit_code:
            group.note(f"the locustfile set process_exit_code to {code}", asserted=True)
        return msgspec.structs.replace(load, duration=lasted_s, shape=type(shape).__name__) if shape else load


def _environment(load: Locustfile, classes: dict[str, Any], shapes: list[Any], options: Any) -> Any:
    if unknown := [name for name in options.user_classes if name not in classes]:
        raise UsageError(f"{load.path} has no user class {unknown[0]}. It has {', '.join(classes)}.")
    try:
        environment: Any = Environment(
            user_classes=[each for name, each in classes.items() if name in (options.user_classes or classes)],
            shape_class=shapes[0] if shapes else None,
            events=locust.events,
            locustfile=load.path.rpartition("/")[2],
            parsed_options=options,
            parsed_locustfiles=[options.locustfile],
            reset_stats=options.reset_stats,
            profile=options.profile,
            available_user_classes=classes,
            available_shape_classes={type(shape).__name__: shape for shape in shapes},
            available_user_tasks={name: each.tasks for name, each in classes.items()},
        )
        for configs in options.config_users or ():
            for config in configs:
                environment.update_user_class(config)
    except ValueError as error:
        raise UsageError(f"{load.path} cannot run: {error}") from None
    except KeyError as error:
        raise UsageError(f"config-users names {error}, and {load.path} has only {', '.join(classes)}.") from None
    if options.equal_weights:
        environment.events.init.add_listener(lambda environment, **_: environment.assign_equal_weights())
    return environment


def _say_what_the_shape_ignores(shape: locust.LoadTestShape, load: Locustfile) -> None:
    ignored = [name for name in ("users", "duration") if name not in load.defaulted]
    ignored = [name for name in ignored if not (name == "duration" and load.cut)]
    if ignored and not shape.use_common_options:
        print(
            f"{type(shape).__name__} decides the users and the end, as under Locust, so it ignores "
            f"{'= and '.join(ignored)}=. To cut it short, use --duration.",
            file=sys.stderr,
        )


_process: _Process | None = None


def prepare(group: UserGroup, load: Locustfile) -> tuple[_ImportedFile, LocustRequests]:
    global _process
    process = _process = _process or _Process(group)
    process.requests.serve(group)
    key = (load.path, load.tags, load.exclude_tags, load.args)
    if key not in process.files:
        process.files[key] = _ImportedFile(load, group, process.on_error)
    return process.files[key], process.requests


def run_locustfile(group: UserGroup, load: Locustfile, start: float) -> Locustfile:
    """Runs one round, and returns the load as it ran: a shape or Locust's settings may decide its users and its end."""
    file, requests = prepare(group, load)
    group.recorder.count_users = requests.count_users = lambda: file.runner.users_here
    requests.is_stopping_users, file.runner.wait_for_calls = file.runner.is_stopping_users, requests.wait_for_calls
    try:
        return file.run(load, group, start)
    finally:
        file.runner.kill()
        requests.flush()
