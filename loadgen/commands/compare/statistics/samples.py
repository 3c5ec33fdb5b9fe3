"""What a comparison keeps of one round."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean
from typing import NamedTuple

from loadgen.analysis.latencies import Latencies
from loadgen.analysis.tally import Tally
from loadgen.results.comparison import OperationSide

SHORTEST_S = 1e-7


class Sample(NamedTuple):
    """One operation in one round. `carried` were ok, or refused as expected. `total_s` is the sum of latencies."""

    requests: int
    ok: int
    carried: int
    p50_s: float
    p95_s: float
    total_s: float

    def percentile(self, percent: int) -> float:
        return {50: self.p50_s, 95: self.p95_s}[percent]


Samples = dict[str, Sample]


@dataclass(frozen=True)
class Tolerances:
    """How much slower the candidate may be. With `on_median`, `throughput` also bounds the median of all requests.

    If `throughput` is there `by_default`, it gives way to what cannot be measured: a median that is no more than
    FLOOR_S slower, and the drift between two stored runs.
    """

    throughput: float = 0.1
    latency: float = 0.5
    on_median: bool = False
    by_default: bool = False

    @classmethod
    def given(cls, throughput: float | None, latency: float | None, *, scheduled: bool = False) -> "Tolerances":
        """Fills in the defaults.

        Where a schedule sets the throughput, a bound on the median is all that --tolerance can mean.
        """
        return cls(
            cls.throughput if throughput is None else throughput,
            cls.latency if latency is None else latency,
            on_median=scheduled and latency is None,
            by_default=throughput is None,
        )


def samples_of(tally: Tally, caps: Callable[[str], bool] = lambda name: False) -> Samples:
    """Summarises each operation of a round.

    `caps` says whether a check limits an operation's successes, which makes its refusals expected.
    """
    samples = {}
    for name, counts in tally.by_name.items():
        if latency := counts.latencies.summary():
            requests = counts.requests
            answered = sum(count for status, count in counts.statuses.items() if status < 500)
            unexpected = 0 if caps(name) else counts.unexpected.total()
            carried = max(requests.ok, min(answered, requests.total - counts.errors.total()) - unexpected)
            p50_s, p95_s = max(latency.p50_s, SHORTEST_S), max(latency.p95_s, SHORTEST_S)
            samples[name] = Sample(requests.total, requests.ok, carried, p50_s, p95_s, latency.total_s)
    return samples


def samples_of_measures(measures: Mapping[str, Latencies]) -> Samples:
    """Summarises what tasks gave `user.measure`, to be judged like operations. It adds to no throughput."""
    samples = {}
    for name, own in measures.items():
        if latency := own.summary():
            p50_s, p95_s = max(latency.p50_s, SHORTEST_S), max(latency.p95_s, SHORTEST_S)
            samples[f"{name}, measured"] = Sample(own.count, own.count, 0, p50_s, p95_s, 0.0)
    return samples


def names_in(rounds: Iterable[Samples]) -> list[str]:
    return list(dict.fromkeys(name for samples in rounds for name in samples))


def side_of(name: str, rounds: Sequence[Samples]) -> OperationSide:
    if not (own := [samples[name] for samples in rounds if name in samples]):
        return OperationSide()
    return OperationSide(
        requests=sum(each.requests for each in own),
        ok=sum(each.ok for each in own),
        p50_s=geometric_mean(each.p50_s for each in own),
        p95_s=geometric_mean(each.p95_s for each in own),
    )
