"""Deals each of a locustfile's tasks once before Locust draws them by weight, and notes which ones ran."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from locust.user.task import DefaultTaskSet, TaskSet

from loadgen.drive.messages import TaskProgress
from loadgen.drive.swarm.locust_clients import wrap_method
from loadgen.drive.swarm.user_group import UserGroup
from loadgen.scenario.model import name_of


def watch_tasks(current_group: Callable[[], UserGroup]) -> None:
    """A task set that has an order of its own overrides `get_next_task`, and so keeps that order."""

    undealt: weakref.WeakKeyDictionary[UserGroup, dict[tuple[int, type], Iterator[Any]]] = weakref.WeakKeyDictionary()

    def get_next_task(draw: Any, task_set: Any) -> Any:
        group, owner = current_group(), _owner(task_set)
        left, key = undealt.setdefault(group, {}), (group.round, type(owner))
        if key not in left:
            left[key] = iter(_distinct(owner.tasks))
        # A user may have changed its own list of tasks.
        return next((task for task in left[key] if task in owner.tasks), None) or draw(task_set)

    def execute_task(execute: Any, task_set: Any, task: Any) -> None:
        current_group().progress[type(_owner(task_set)), id(task)] = TaskProgress.RAN
        execute(task_set, task)

    for kind in (TaskSet, DefaultTaskSet):
        wrap_method(kind, "get_next_task", get_next_task)
        wrap_method(kind, "execute_task", execute_task)


def declared_tasks(user_classes: Iterable[type]) -> list[tuple[str, object]]:
    """Lists the name and the key of each task that tags have left, at any depth of task sets."""
    seen: set[type] = set()

    def within(owner: Any) -> Iterator[tuple[str, object]]:
        seen.add(owner)
        for task in _distinct(owner.tasks):
            if not (isinstance(task, type) and issubclass(task, TaskSet) and task.tasks):
                yield f"{owner.__name__}.{name_of(task)}", (owner, id(task))
            elif task not in seen:
                yield from within(task)

    return [task for user_class in user_classes for task in within(user_class)]


def _distinct(tasks: Iterable[Any]) -> Iterable[Any]:
    """Locust lists a task as many times as its weight."""
    return {id(task): task for task in tasks}.values()


def _owner(task_set: Any) -> Any:
    return task_set.user if isinstance(task_set, DefaultTaskSet) else task_set
