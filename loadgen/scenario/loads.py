"""The kinds of load."""

from typing import Literal

import msgspec

from loadgen.scenario.validate import Validator

MAX_USERS = 100_000
MAX_RATE_PER_S = 1_000_000


class Burst(msgspec.Struct, kw_only=True, frozen=True, tag=True):
    """Each user runs one task a round, and their first requests arrive at the same instant.

    Lock-step hides races that need an offset, so every `stagger_every`-th round is spread over `stagger` seconds
    instead. None takes that span from the earlier rounds' latencies, and 0 turns staggering off.
    """

    users: int = 1000
    rounds: int = 6
    stagger: float | None = None
    stagger_every: int = 3
    pause: bool = True

    def __post_init__(self) -> None:
        with Validator(self) as rules:
            rules.count("users", self.users, most=MAX_USERS)
            rules.count("rounds", self.rounds, most=100_000)
            rules.count("stagger_every", self.stagger_every)
            rules.require(isinstance(self.pause, bool), f"pause={self.pause!r}; give True or False.")
            if self.stagger is not None:
                rules.seconds("stagger", self.stagger, zero=True)

    def is_staggered(self, round: int) -> bool:
        if self.stagger is None:
            return round > 0 and (round + 1) % self.stagger_every == 0
        # A span that the user asked for is used at least once, however few the rounds.
        return self.stagger > 0 and (round + 1) % min(self.stagger_every, self.rounds) == 0

    def __str__(self) -> str:
        return f"bursts of {self.users:,} users, {self.rounds} round{'s' * (self.rounds != 1)}"


class Steady(msgspec.Struct, kw_only=True, frozen=True, tag=True):
    """A closed loop: each user starts its next task when the last one ends."""

    users: int = 50
    duration: float = 10

    def __post_init__(self) -> None:
        with Validator(self) as rules:
            rules.count("users", self.users, most=MAX_USERS)
            rules.seconds("duration", self.duration)

    def __str__(self) -> str:
        return f"{self.users:,} steady users for {self.duration:g} s"


class Rate(msgspec.Struct, kw_only=True, frozen=True, tag=True):
    """An open loop: tasks fall due on a schedule, whether or not earlier ones have ended.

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

    def __str__(self) -> str:
        ramp = f", ramping from {self.ramp_from:g} over {self.ramp:g} s" if self.ramp else ""
        return f"{self.per_second:,g} tasks a second ({self.arrivals}) for {self.duration:g} s{ramp}"


class _File(msgspec.Struct, frozen=True, tag=True):
    path: str


class Locustfile(_File, kw_only=True, frozen=True):
    """An existing locustfile's users, unchanged. They all start at once, unless `spawn_rate` a second is given."""

    users: int = 50
    duration: float = 10
    spawn_rate: float | None = None

    def __post_init__(self) -> None:
        with Validator(self) as rules:
            rules.require(isinstance(self.path, str), 'give the path as text, as in Locustfile("locustfile.py").')
            rules.count("users", self.users, most=MAX_USERS)
            rules.seconds("duration", self.duration)
            if self.spawn_rate is not None:
                rules.number("spawn_rate", self.spawn_rate, "users a second")

    def __str__(self) -> str:
        return f"{self.users:,} users of {self.path} for {self.duration:g} s"


Load = Burst | Steady | Rate | Locustfile


def rounds_of(load: Load) -> int:
    return load.rounds if isinstance(load, Burst) else 1
