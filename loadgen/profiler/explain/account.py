"""Keeps the account of who waits for whom. Each second of request time is given once, to what it finally waits for."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from loadgen.profiler.explain.totals import MINOR_SHARE, Totals
from loadgen.results.findings import Finding

Tell = Callable[[float], Finding | None]


@dataclass(eq=False)
class Cause:
    """Something at which requests were measured to spend `seconds`, or that others wait for.

    If the share that ends here is at least `least`, `tell` makes a finding of it. `pids` are the processes it is in.
    """

    tell: Tell
    seconds: float = 0.0
    least: float = MINOR_SHARE
    pids: frozenset[int] = frozenset()
    holders: dict["Cause", float] = field(default_factory=lambda: defaultdict(float))

    @property
    def kept(self) -> float:
        return max(0.0, 1 - sum(self.holders.values()))

    def waits_for(self, parts: Mapping["Cause", float]) -> None:
        """Passes on these parts of the time that it still keeps. Parts that add up to more than all share it."""
        scale = self.kept / max(1.0, sum(parts.values()))
        for holder, part in parts.items():
            if part > 0:
                self.holders[holder] += scale * part


def with_share(finding: Finding) -> Tell:
    return lambda share: msgspec.structs.replace(finding, share=share)


def unmeasured(measured: Sequence[Cause], totals: Totals) -> Cause:
    """Gives the rest of request time. It is spent running code, or in a queue that nothing watches."""
    return Cause(lambda _: None, max(0.0, totals.latency_s - sum(cause.seconds for cause in measured)))


def settle(measured: Sequence[Cause], totals: Totals) -> dict[Cause, Finding]:
    """Follows each measured wait to its end. In a cycle, the wait stays with the last cause before the cycle closes."""
    shares: dict[Cause, float] = defaultdict(float)

    def give(cause: Cause, share: float, path: frozenset[Cause]) -> None:
        onward = {holder: share * part for holder, part in cause.holders.items() if holder not in path}
        shares[cause] += share - sum(onward.values())
        for holder, passed in onward.items():
            give(holder, passed, path | {holder})

    # Steps that run side by side, and background work, can add up to more than the requests took.
    whole = max(1.0, sum(totals.share(cause.seconds) for cause in measured))
    for cause in measured:
        give(cause, totals.share(cause.seconds) / whole, frozenset([cause]))
    return {cause: found for cause, share in shares.items() if share >= cause.least and (found := cause.tell(share))}
