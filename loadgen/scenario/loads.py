"""Defines the kinds of load."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import msgspec

from loadgen.errors import UsageError
from loadgen.scenario.base_load import MAX_RATE_PER_S as MAX_RATE_PER_S
from loadgen.scenario.base_load import MAX_USERS as MAX_USERS
from loadgen.scenario.base_load import BaseLoad, Stretch, Unit
from loadgen.scenario.shape import Shape as Shape
from loadgen.scenario.validate import Validator

SHORTEST_STAGGER_S = 0.002
LONGEST_STAGGER_S = 1.0


class Burst(BaseLoad, kw_only=True, frozen=True):
    """Each user runs one task a round, and their first requests arrive at the same instant.

    Lock-step hides races that need an offset, so every `stagger_every`-th round is spread over `stagger` seconds
    instead. None takes that span from the earlier rounds' latencies, and 0 turns staggering off.

    With `interleave`, a Python service's threads take turns far more often under `run`, unless a limit judges speed.
    With `restart`, each round's requests are the first that the service's processes see.
    """

    together: ClassVar[bool] = True

    users: int = 1000
    rounds: int = 6
    stagger: float | None = None
    stagger_every: int = 3
    pause: bool = True
    interleave: bool = True
    restart: bool = False

    def __post_init__(self) -> None:
        with Validator(self) as rules:
            rules.count("users", self.users, most=MAX_USERS)
            rules.count("rounds", self.rounds, most=100_000)
            rules.count("stagger_every", self.stagger_every)
            for name in ("pause", "interleave", "restart"):
                rules.require(isinstance(value := getattr(self, name), bool), f"{name}={value!r}; give True or False.")
            if self.stagger is not None:
                rules.seconds("stagger", self.stagger, zero=True)

    def is_staggered(self, round: int) -> bool:
        if self.stagger is None:
            return round > 0 and (round + 1) % self.stagger_every == 0
        # A span that the user asked for is used at least once, however few the rounds.
        return self.stagger > 0 and (round + 1) % min(self.stagger_every, self.rounds) == 0

    def stagger_s(self, round: int, typical_latency_s: float) -> float | None:
        """By default the span is as long as a request takes, so new ones arrive in every phase of earlier ones."""
        if not self.is_staggered(round):
            return None
        return self.stagger or min(LONGEST_STAGGER_S, max(SHORTEST_STAGGER_S, typical_latency_s))

    @property
    def round_count(self) -> int:
        return self.rounds

    @property
    def pauses_service(self) -> bool:
        return self.pause

    @property
    def interleaves_threads(self) -> bool:
        return self.interleave

    @property
    def restarts_service(self) -> bool:
        return self.restart

    def one_at_a_time(self, within_s: float) -> "SerialBurst | None":
        return SerialBurst(**msgspec.structs.asdict(self), within_s=within_s) if self.users > 1 else None

    def overridden(self, users: int | None = None, rounds: int | None = None, duration: float | None = None) -> Self:
        if duration is not None:
            raise UsageError("--duration is for a timed load, and this one is a Burst. Use --rounds.")
        return self._with(users=users, rounds=rounds)

    def lasting(self, seconds: float) -> Self:
        return self

    def for_timing(self) -> Self:
        return self._with(rounds=2, stagger=0)

    def for_profiling(self) -> Self:
        """Contention is at its plainest in lock-step."""
        return self._with(stagger=0)

    def profiling_warm_up(self, seconds: float) -> None:
        return None

    def __str__(self) -> str:
        rounds = "1 round" if self.rounds == 1 else f"{self.rounds} rounds"
        return f"bursts of {self.users:,} users, {rounds}{', restarting' if self.restart else ''}"


class SerialBurst(Burst, kw_only=True, frozen=True):
    """Runs a burst's users and tasks one after another. No user starts after `within_s`."""

    within_s: float

    def stagger_s(self, round: int, typical_latency_s: float) -> float:
        return 0.0


class Steady(BaseLoad, kw_only=True, frozen=True):
    """In this closed loop, each user starts its next task when the last one ends."""

    users: int = 50
    duration: float = 10

    def __post_init__(self) -> None:
        with Validator(self) as rules:
            rules.count("users", self.users, most=MAX_USERS)
            rules.seconds("duration", self.duration)

    def steps(self) -> tuple[Stretch, ...]:
        return (Stretch(self.duration, self.users, self.users),)

    def __str__(self) -> str:
        return f"{self.users:,} steady users for {self.duration:g} s"


class Rate(BaseLoad, kw_only=True, frozen=True):
    """In this open loop, tasks fall due on a schedule, whether or not earlier ones have ended.

    The rate climbs from `ramp_from` to `per_second` over the first `ramp` seconds of `duration`.
    `users` is the most tasks in flight; work that finds no free user waits, and is counted as late.
    """

    per_second: float
    duration: float = 10
    arrivals: Literal["even", "poisson"] = "even"
    ramp: float = 0
    ramp_from: float = 0
    users: int = 1000

    def __post_init__(self) -> None:
        with Validator(self) as rules:
            rules.number("per_second", self.per_second, "tasks a second", most=MAX_RATE_PER_S)
            rules.number("ramp_from", self.ramp_from, "tasks a second", zero=True, most=MAX_RATE_PER_S)
            rules.seconds("duration", self.duration)
            rules.seconds("ramp", self.ramp, zero=True)
            rules.count("users", self.users, most=MAX_USERS)
            rules.require(
                self.arrivals in ("even", "poisson"), f'arrivals={self.arrivals!r}; give "even" or "poisson".'
            )
        with Validator(self) as rules:
            rules.require(
                self.ramp <= self.duration, f"ramp={self.ramp} is part of duration={self.duration}; shorten it."
            )

    @property
    def unit(self) -> Unit:
        return "per_second"

    @property
    def seconds(self) -> float:
        return self.duration

    def steps(self) -> tuple[Stretch, ...]:
        level = self.per_second
        steps = Stretch(self.ramp, self.ramp_from, level), Stretch(self.duration - self.ramp, level, level)
        return tuple(step for step in steps if step.seconds)

    def lasting(self, seconds: float) -> Self:
        return self._with(duration=seconds, ramp=self.ramp / self.duration * seconds)

    def __str__(self) -> str:
        ramp = f", ramping from {self.ramp_from:g} over {self.ramp:g} s" if self.ramp else ""
        return f"{self.per_second:,g} tasks a second ({self.arrivals}) for {self.duration:g} s{ramp}"


class _File(BaseLoad, frozen=True):
    path: str


class _Default(int):
    """A default of this type can be told apart from the same number given on purpose."""


class Locustfile(_File, kw_only=True, frozen=True):
    """Runs a locustfile's users unchanged. They all start at once, unless `spawn_rate` a second is given.

    What is left out here comes from Locust's own settings, if they have it. A LoadTestShape in the file decides the
    users and the end. `args` is more of Locust's command line, such as the file's own arguments.
    """

    runs_tasks: ClassVar[bool] = False

    users: int = _Default(50)
    duration: float = _Default(10)
    spawn_rate: float | None = None
    tags: Sequence[str] = ()
    exclude_tags: Sequence[str] = ()
    args: Sequence[str] = ()
    # The rest is filled in by loadgen, in fields because a load travels to the load processes as a message.
    defaulted: tuple[str, ...] = ()
    """Says which of `users` and `duration` were not given."""
    cut: bool = False
    """Says whether `duration` ends even a LoadTestShape, as --duration and a warm-up must."""
    shape: str = ""
    """This is the name of the LoadTestShape that ran."""

    def __post_init__(self) -> None:
        for name in ("users", "duration"):
            if isinstance(value := getattr(self, name), _Default):
                msgspec.structs.force_setattr(self, name, int(value))
                msgspec.structs.force_setattr(self, "defaulted", (*self.defaulted, name))
        with Validator(self) as rules:
            rules.require(isinstance(self.path, str), 'give the path as text, as in Locustfile("locustfile.py").')
            rules.count("users", self.users, most=MAX_USERS)
            rules.seconds("duration", self.duration)
            if self.spawn_rate is not None:
                rules.number("spawn_rate", self.spawn_rate, "users a second")
            for name in ("tags", "exclude_tags", "args"):
                words = _words(value := getattr(self, name))
                rules.require(words is not None, f"{name}={value!r}; give a list of strings.")
                msgspec.structs.force_setattr(self, name, words)

    @property
    def seconds(self) -> float:
        return self.duration

    @property
    def end_is_known(self) -> bool:
        return "duration" not in self.defaulted

    def require_files(self, directory: Path) -> None:
        if not (directory / self.path).is_file():
            raise UsageError(f"There is no locustfile {self.path}. Its path is relative to the scenario file.")

    def _with(self, **changes: Any) -> Self:
        given = {name for name, value in changes.items() if value is not None}
        defaulted = tuple(name for name in self.defaulted if name not in given)
        return super()._with(**changes, defaulted=defaulted, cut=self.cut or "duration" in given)

    def __str__(self) -> str:
        if self.shape:
            return f"{self.path}, shaped by {self.shape}"
        users = "the" if "users" in self.defaulted else f"{self.users:,}"
        return f"{users} users of {self.path}" + (f" for {self.duration:g} s" if self.end_is_known else "")


def _words(value: object) -> tuple[str, ...] | None:
    """Takes a list of strings, or splits one string as a shell would. Returns None for anything else."""
    try:
        words = shlex.split(value) if isinstance(value, str) else value
    except ValueError:
        return None
    if isinstance(words, list | tuple | set) and all(isinstance(word, str) for word in words):
        return tuple(words)
    return None


Load = Burst | SerialBurst | Steady | Rate | Shape | Locustfile
