"""The measured figures of a round or a variant, as result.json holds them."""

import msgspec


class Requests(msgspec.Struct):
    """Task operations by outcome."""

    ok: int = 0
    failed: int = 0
    unknown: int = 0

    @property
    def total(self) -> int:
        return self.ok + self.failed + self.unknown


class Latency(msgspec.Struct, kw_only=True):
    """Exact, from the raw times. `total_s` is the sum over all operations."""

    p50_s: float
    p95_s: float
    p99_s: float
    max_s: float
    total_s: float


class GateFigures(msgspec.Struct, kw_only=True):
    """How a burst left. `spread_s` runs from the first request released to the last, over all load processes.

    `workers_reached` is how many of the service's processes held a connection, where we could tell.
    """

    users: int
    at_gate: int
    spread_s: float
    paused_s: float | None = None
    workers_reached: int | None = None


class Generator(msgspec.Struct, kw_only=True):
    """The health of the busiest load process. `cpu` is its share of one core, and lag is how late its timers fired.

    `lagging` is the share of the round in which it was more than 20 ms behind.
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


class Schedule(msgspec.Struct):
    """An open loop's tasks: how many fell `due`, how many started `late`, and how many never started."""

    due: int = 0
    late: int = 0
    dropped: int = 0
