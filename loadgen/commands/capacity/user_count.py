"""Works out how many users a step of a capacity search needs, and whether too few of them held it back."""

import math
from dataclasses import dataclass

from loadgen.commands.capacity.queueing import Queueing
from loadgen.results.figures import ScheduleFigures

_HEADROOM = 2.5
# The service may be this much slower while the users still take the blame. Users that mostly sleep cannot
# be tied up by the service, so there it takes far more.
_SLOWER, _SLOWER_WHILE_THINKING = 1.5, 5.0
_JITTER_S = 0.002


@dataclass
class UserCount:
    """Learns from each step how long a task keeps its user. `for_rate` stays between `fewest` and `most`."""

    fewest: int
    most: int
    _task_s: float = 0.0
    _service_s: float | None = None

    def for_rate(self, level: float) -> int:
        return min(self.most, max(self.fewest, math.ceil(_HEADROOM * level * self._task_s)))

    def held(self, level: float, queueing: Queueing) -> None:
        """Learns from a step that held.

        The user who was busy last goes first, so those who were used at all are the most that were needed.
        """
        self._service_s = queueing.service_s
        self._task_s = min(self._task_s or math.inf, queueing.users / level)

    def more(self, level: float, users: int, queueing: Queueing, schedule: ScheduleFigures) -> int:
        """Returns how many users to try after a step that had too few."""
        started = max(1, schedule.due - schedule.dropped)
        self._task_s = max(users / level, users * queueing.sending_s / started)
        return self.for_rate(level)

    def ran_out(self, users: int, queueing: Queueing, schedule: ScheduleFigures) -> bool:
        """Says whether tasks waited for a free user, though the service was not what kept the users busy."""
        if not is_behind(schedule) or queueing.users < 0.9 * users:
            return False
        thinking = queueing.waited_s < users * queueing.sending_s / 2
        usual_s = queueing.first_s if self._service_s is None else self._service_s
        return queueing.service_s < (_SLOWER_WHILE_THINKING if thinking else _SLOWER) * (usual_s + _JITTER_S)

    def kept_its_pace(self, queueing: Queueing) -> bool:
        """Says whether the service answered as quickly as in the last step that held."""
        return self._service_s is not None and queueing.service_s < 1.2 * self._service_s + _JITTER_S


def is_behind(schedule: ScheduleFigures) -> bool:
    return schedule.late + schedule.dropped > schedule.due / 20
