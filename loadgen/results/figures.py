"""Defines the measured figures of a round or a variant, as result.json holds them."""

import msgspec

from loadgen.results.verdict import Verdict

OTHER_NAMES = "(other names)"
# This counts the fake's own code. The event loop takes about half as much again.
BUSY_FAKE_SHARE = 0.5
QUICKER_FAKE = "Give loadgen a free core, and keep slow work out of the fake's answer functions"


class Requests(msgspec.Struct):
    """Counts the tasks' operations by outcome."""

    ok: int = 0
    failed: int = 0
    unknown: int = 0

    @property
    def total(self) -> int:
        return self.ok + self.failed + self.unknown

    def __add__(self, other: "Requests") -> "Requests":
        return Requests(self.ok + other.ok, self.failed + other.failed, self.unknown + other.unknown)


class Latency(msgspec.Struct, kw_only=True):
    """Percentiles are exact up to 250,000 operations, and within 0.1% beyond. `total_s` sums all latencies."""

    p50_s: float
    p95_s: float
    p99_s: float
    max_s: float
    total_s: float


class OperationFigures(msgspec.Struct, kw_only=True):
    """Sums up the requests of one name over the measured rounds. `refused` counts the unexpected 4xx answers.

    `verdict` is that of the rules that name it: its own limits, errors, refusals, and the checks in whose
    evidence it stands. None means that it was not judged. `problems` names the checks that kept it from passing.
    """

    name: str
    verdict: Verdict | None = None
    problems: list[str] = []
    requests: Requests
    errors: int
    refused: int = 0
    statuses: dict[str, int]
    throughput: float
    latency: Latency | None


class StepFigures(msgspec.Struct, kw_only=True):
    """Sums up what began in one step of a shaped load, whose level runs from `from_level` to `to_level`.

    `unit` is "users" or "per_second", and `start_s` counts from the start of the round.
    """

    start_s: float
    duration_s: float
    unit: str
    from_level: float
    to_level: float
    requests: Requests
    errors: int
    throughput: float
    latency: Latency | None


class GateFigures(msgspec.Struct, kw_only=True):
    """Describes how a burst's requests were released.

    `spread_s` runs from the first request released to the last, over all load processes.

    `workers_reached` is how many of the service's processes held a connection, where we could tell.
    """

    users: int
    at_gate: int
    spread_s: float
    paused_s: float | None = None
    workers_reached: int | None = None


class LateUpstream(msgspec.Struct, kw_only=True, order=True):
    """Says at most how much later than its delay a fake upstream answered. Of two, the greater is the worse.

    The percentiles are what that can have added to a request, and `mean_s` is for one call. `share` is its part of the
    requests' time, and `busy` the part of the round that the fake spent on calls.
    """

    was_limit: bool
    p99_s: float
    p95_s: float
    p50_s: float
    mean_s: float
    share: float
    busy: float
    calls_per_second: float
    name: str

    @property
    def was_busy(self) -> bool:
        return self.busy >= BUSY_FAKE_SHARE

    def as_limit(self) -> str:
        did = "was the limit" if self.was_busy else "answered late"
        return (
            f"the fake {self.name} {did} ({self.calls_per_second:,.0f} calls a second, each up to "
            f"{self.mean_s * 1000:,.1f} ms late on average, busy {self.busy:.0%} of the time). {QUICKER_FAKE}"
        )


class Generator(msgspec.Struct, kw_only=True):
    """Describes the health of the busiest load process.

    `cpu` is its share of one core, and lag is how late its timers fired.

    `lagging` is the share of the round in which it was more than 20 ms behind. It is also `starved` if a fake
    `upstream` was the limit, and `starved_itself` leaves that case out.
    """

    cpu: float = 0.0
    lag_p99_s: float = 0.0
    lag_max_s: float = 0.0
    lagging: float = 0.0
    memory_bytes: int = 0
    processes: int = 1
    gate_spread_s: float | None = None
    clock_uncertainty_s: float = 0.0
    starved: bool = False
    starved_itself: bool = False
    upstream: LateUpstream | None = None

    @property
    def limiting_fake(self) -> LateUpstream | None:
        return self.upstream if self.upstream and self.upstream.was_limit else None

    @property
    def was_overloaded(self) -> bool:
        """Says whether loadgen ran out of time of its own. A fake that is late but not busy is only a slower API."""
        fake = self.limiting_fake
        return self.starved and (self.starved_itself or not fake or fake.was_busy)


class ScheduleFigures(msgspec.Struct):
    """Counts an open loop's tasks: how many fell `due`, how many started `late`, and how many never started.

    The `silent` ones ran, but sent nothing.
    """

    due: int = 0
    late: int = 0
    dropped: int = 0
    silent: int = 0
