"""Lets a file be both a pytest test and a scenario, with the service and the stores of another scenario."""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from loadgen.errors import UsageError
from loadgen.scenario import loader
from loadgen.scenario.loads import Burst
from loadgen.scenario.model import Scenario
from loadgen.scenario.parts import Service

if TYPE_CHECKING:
    from loadgen.drive.user import User


def based_on(path: str | os.PathLike[str], *, secrets: Sequence[str] = ()) -> Scenario:
    """Returns that file's scenario without its tasks and accepted races. `secrets` names environment variables.

    The file is not executed when pytest imports the test: a fault in it would stop every test from being collected.
    """
    if not loader.is_loading():
        return Scenario(Path(path).stem, service=Service("true {port}"))
    if unset := [name for name in secrets if not os.environ.get(name)]:
        raise UsageError(f"Set {', '.join(unset)} in the environment.")
    scenario = loader.load_base(loader.find(path))
    scenario.tasks, scenario.accepted_races = [], {}
    scenario.load = scenario.measure = Burst(users=2)
    if scenario.on_starts or scenario.prepares:
        scenario.load = scenario.measure = scenario.load.with_set_up()
    scenario.secrets += tuple(os.environ[name] for name in secrets)
    return scenario


def once(set_up: Callable[[User], object]) -> Callable[[User], None]:
    """Makes one user run a `@scenario.prepare(serial=True)` function. The others get its vars, cookies and headers."""
    left: list[dict[str, Any]] = []
    served: set[int] = set()

    @functools.wraps(set_up)
    def run_or_copy(user: User) -> None:
        own: list[dict[str, Any]] = [user.vars, user.cookies, user.headers]
        # A user who comes again is in a new round or on a fresh stage, and the first to come must run it.
        if not served or user.index in served:
            served.clear()
            set_up(user)
            left[:] = copy.deepcopy(own)
        served.add(user.index)
        for ours, theirs in zip(own, copy.deepcopy(left), strict=True):
            ours.clear()
            ours.update(theirs)

    return run_or_copy
