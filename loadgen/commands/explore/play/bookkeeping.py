"""Tells what a queue's library does in a worker, such as heartbeats and receipts, from what a job does."""

import math
from collections.abc import Iterator

from loadgen.installed import package_of
from loadgen.probe.code import Code, Stack
from loadgen.stores.access import Resources
from loadgen.stores.wire import WireStep
from loadgen.tap.attribution import Seen

_Origin = tuple[str, Stack, str]
"""A store, the user's frames on a stack, and an installed package that those led to."""


class Bookkeeping:
    """A step is bookkeeping if the library in which a worker waits for work sends it to the queue's store, and no more
    of the user's code is running than during that wait. A step with no known stack never is.

    `written` is all that such steps have written.
    """

    def __init__(self, code: Code) -> None:
        self._code = code
        self._origins: set[_Origin] = set()
        self._recent: list[WireStep] = []
        self._has_seen_users_code = False
        self.written: Resources = frozenset()

    @property
    def is_kept(self) -> bool:
        return bool(self._origins)

    def learn(self, seen: Seen, is_idle: bool) -> None:
        """Takes each step. A service that is itself an installed package could not be told from its queue's library."""
        self._has_seen_users_code |= bool(seen.sender and seen.sender.user)
        if seen.by_worker and (is_idle or seen.meaning.waits_for_work) and not seen.meaning.is_control:
            self._origins.update(self._origins_of(seen))

    def __contains__(self, seen: Seen) -> bool:
        return seen.by_worker and self._has_seen_users_code and next(self._origins_of(seen), None) in self._origins

    def is_librarys(self, seen: Seen) -> bool:
        """Whether a step went through the queue's library to the queue's store, whoever called that library."""
        known = {(store, package) for store, _, package in self._origins}
        return any((store, package) in known for store, _, package in self._origins_of(seen))

    def note(self, seen: Seen, writes: Resources) -> None:
        self.written |= writes
        if not seen.meaning.waits_for_work:
            self._recent = [*(each for each in self._recent if each.finished is None), seen.wire]

    @property
    def ended(self) -> float:
        """When the latest of it was answered. It is infinite while any is unanswered."""
        return max((each.finished or math.inf for each in self._recent), default=0.0)

    def forget_recent(self) -> None:
        self._recent = []

    def _origins_of(self, seen: Seen) -> Iterator[_Origin]:
        """Yields one for each package between the user's code and the driver, the innermost first."""
        if not (sender := seen.sender) or not sender.library or sender.library.is_carrier or sender.library.is_standard:
            return
        users = tuple(filter(self._code.is_users, sender.stack))
        for frame in sender.stack[sender.stack.index(sender.library) :]:
            if frame in users:
                return
            if not frame.is_carrier and (package := package_of(frame.file)):
                yield seen.wire.store, users, package
