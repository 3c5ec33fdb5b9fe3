"""The limits that a service must keep under load."""

import msgspec

from loadgen.scenario.validate import Validator


class Limits(msgspec.Struct, kw_only=True, frozen=True):
    """Exceeding one fails. Latencies are seconds, and throughput is ok operations a second."""

    error_rate: float = 0
    p50: float | None = None
    p95: float | None = None
    p99: float | None = None
    min_throughput: float | None = None

    def __post_init__(self) -> None:
        with Validator(self) as rules:
            rules.share("error_rate", self.error_rate)
            for name, limit in self.latencies().items():
                rules.seconds(name, limit)
            if self.min_throughput is not None:
                rules.number("min_throughput", self.min_throughput, "operations a second", zero=True)

    def latencies(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in ("p50", "p95", "p99") if getattr(self, name) is not None}
