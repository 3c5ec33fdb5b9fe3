"""Notices work that one run has set off and that feeds itself, so that it would go on through all the later runs."""

from collections.abc import Awaitable, Callable, Iterable

from loadgen.commands.explore.play.turns import Turns
from loadgen.tap.attribution import Seen

# A slow loop comes between two runs now and then, so the service is looked at only after so many times.
_MOST_TIMES = 5
_LOOK_S, _LOOKS = 0.5, 4


class Unrest:
    """`watch` gives what the service sends in so many seconds with no request to serve."""

    def __init__(self, turns: Turns, watch: Callable[[float], Awaitable[list[Seen]]]) -> None:
        self._turns, self._watch, self._times = turns, watch, 0

    def note(self, between_runs: Iterable[Seen]) -> None:
        self._times += self._has_own_writes(between_runs)

    def suspect(self) -> None:
        self._times = _MOST_TIMES

    def take_suspicion(self) -> bool:
        """Whether it is time to look."""
        if is_due := self._times >= _MOST_TIMES:
            self._times = 0
        return is_due

    async def goes_on(self) -> bool:
        for _ in range(_LOOKS):
            if not self._has_own_writes(await self._watch(_LOOK_S)):
                return False
        return True

    def _has_own_writes(self, steps: Iterable[Seen]) -> bool:
        """A worker's jobs end when their queue is put back."""
        writes = (step for step in steps if step.meaning.may_write and step.meaning.touches_data)
        return any(not (step.by_worker or step.meaning.waits_for_work or step in self._turns.idle) for step in writes)
