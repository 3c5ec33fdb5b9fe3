"""Defines what every load can be asked. The answers given here are those of a load that lasts for a time."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

import msgspec

from loadgen.errors import UsageError

if TYPE_CHECKING:
    from loadgen.scenario.loads import Load

MAX_USERS = 100_000
MAX_RATE_PER_S = 1_000_000
_SHORTEST_WARM_UP_S = 1.0
_FEWEST_WARM_UP_TASKS = 50

Unit = Literal["users", "per_second"]


class Stretch(NamedTuple):
    """A stretch is a part of a round over which the level, of users or of tasks a second, moves in a straight line."""

    seconds: float
    from_level: float
    to_level: float

    @property
    def area(self) -> float:
        """This many tasks fall due in it, if the level is a rate."""
        return (self.from_level + self.to_level) / 2 * self.seconds


class BaseLoad(msgspec.Struct, frozen=True, tag=True):
    together: ClassVar[bool] = False
    """Says whether each user runs one task a round, and all arrive at once."""
    runs_tasks: ClassVar[bool] = True
    """Says whether the work is the scenario's own tasks, with its on_start and prepare."""
    overtime_s: ClassVar[float] = math.inf
    """A task is given up at a sleep that would last longer than this past the round's end."""

    if TYPE_CHECKING:  # Each load declares this field itself, to place it among its own arguments.

        @property
        def users(self) -> int: ...

    @property
    def round_count(self) -> int:
        return 1

    @property
    def seconds(self) -> float:
        """A round is planned to last this long. It is 0 if it ends when its tasks do."""
        return sum(step.seconds for step in self.steps())

    @property
    def end_is_known(self) -> bool:
        """Says whether `seconds` is sure to be the round's length."""
        return self.seconds > 0

    @property
    def unit(self) -> Unit:
        """Says what the levels of the steps count."""
        return "users"

    @property
    def scheduled(self) -> bool:
        """Says whether a schedule sets the pace, so that throughput says nothing of the service's speed."""
        return self.unit == "per_second"

    @property
    def pauses_service(self) -> bool:
        """Says whether a service that we started is stopped while the gate lets the requests go."""
        return False

    @property
    def interleaves_threads(self) -> bool:
        """Says whether a Python service's threads are to take turns far more often, where speed is not judged."""
        return False

    @property
    def restarts_service(self) -> bool:
        """Says whether each round meets new processes of the service."""
        return False

    @property
    def shaped(self) -> bool:
        """Says whether the steps are worth showing one by one."""
        steps = self.steps()
        return len(steps) > 1 or any(step.from_level != step.to_level for step in steps)

    def steps(self) -> tuple[Stretch, ...]:
        """Returns a round's steps in order, each longer than 0 seconds. There are none if the load plans no levels."""
        return ()

    def stagger_s(self, round: int, typical_latency_s: float) -> float | None:
        """Returns the span over which this round's users start, or None if they are not staggered."""
        return None

    def require_files(self, directory: Path) -> None:
        """Raises if a file that the load names is missing from the scenario's `directory`."""

    def overridden(self, users: int | None = None, rounds: int | None = None, duration: float | None = None) -> Self:
        """Returns this load under --users, --rounds and --duration."""
        if rounds not in (None, 1):
            raise UsageError(f"--rounds is for a Burst, and this load is {self}. Use --duration.")
        return self._with(users=users, duration=duration)

    def lasting(self, seconds: float) -> Self:
        """Returns the same load, with its steps squeezed or stretched to this time."""
        return self._with(duration=seconds)

    def one_at_a_time(self, within_s: float) -> "Load | None":
        """Returns the same work with no two users at once, or None if this load has no such form."""
        return None

    def with_set_up(self) -> Self:
        """Returns the load for a scenario in which each user costs an on_start or a prepare."""
        return self

    def for_timing(self) -> Self:
        """Returns the form that `compare` times."""
        return self

    def for_profiling(self) -> Self:
        return self

    def warm_up(self) -> Self:
        """Returns the load before a timed round: a quarter of it, but enough to reach what the service loads late."""
        tasks = sum(step.area for step in self.steps()) if self.scheduled else math.inf
        enough_s = self.seconds * _FEWEST_WARM_UP_TASKS / tasks
        return self.lasting(min(self.seconds, max(self.seconds / 4, _SHORTEST_WARM_UP_S, enough_s)))

    def profiling_warm_up(self, seconds: float) -> Self | None:
        """Returns the load before a profiled round, for at most `seconds`. A ramp is its own warm-up."""
        if any(step.from_level != step.to_level for step in self.steps()[:1]):
            return None
        return self.lasting(min(seconds, self.seconds))

    def _with(self, **changes: Any) -> Self:
        """Copies the load through its constructor, so that the new values are checked. None changes nothing."""
        given = {name: value for name, value in changes.items() if value is not None}
        return type(self)(**msgspec.structs.asdict(self) | given)


Levels = Sequence[tuple[float, float]]
