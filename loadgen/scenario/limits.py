"""Defines the limits that a service must keep under load."""

from collections.abc import Mapping

import msgspec

from loadgen.scenario.validate import Validator

EVERY_OTHER = "*"


class _NotGiven(float):
    """It reads as 0, and can still be told from an `error_rate=0` that someone wrote."""


class Limits(msgspec.Struct, kw_only=True, frozen=True):
    """A run that exceeds a limit fails. Latencies are seconds, and throughput is ok operations a second.

    These judge all requests together. `per` gives an operation limits of its own, by name, and "*" is for each one
    that is not named.
    """

    error_rate: float = _NotGiven(0)
    p50: float | None = None
    p95: float | None = None
    p99: float | None = None
    min_throughput: float | None = None
    per: Mapping[str, "Limits"] | None = None

    def __post_init__(self) -> None:
        with Validator(self) as rules:
            rules.share("error_rate", self.error_rate)
            for name, limit in self.latencies().items():
                rules.seconds(name, limit)
            if self.min_throughput is not None:
                rules.number("min_throughput", self.min_throughput, "operations a second", zero=True)
            rules.kind("per", self.per, Mapping, '{"login": Limits(p95=0.3)}')
            for name, own in self.per.items() if isinstance(self.per, Mapping) else ():
                rules.require(isinstance(name, str), f"per has the key {name!r}; give an operation's name as text.")
                rules.require(isinstance(own, Limits), f"per[{name!r}] is {own!r}; write it like Limits(p95=0.3).")
                rules.require(not getattr(own, "per", None), f"per[{name!r}] has a per= of its own; move that up.")

    @property
    def sets_error_rate(self) -> bool:
        """Under `per`, limits that say nothing of errors leave them to the limits at the top."""
        return not isinstance(self.error_rate, _NotGiven)

    def latencies(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in ("p50", "p95", "p99") if getattr(self, name) is not None}

    def on_errors_only(self) -> "Limits":
        """Keeps only the limits on errors, for rounds whose speed says nothing, such as profiled ones."""
        per = {name: own.on_errors_only() for name, own in self.per.items()} if self.per else self.per
        return Limits(error_rate=self.error_rate, per=per)

    def without_floors(self) -> "Limits":
        """Drops `min_throughput`, for a load that does not offer as much as that asks."""
        per = {name: own.without_floors() for name, own in self.per.items()} if self.per else self.per
        return msgspec.structs.replace(self, min_throughput=None, per=per)
