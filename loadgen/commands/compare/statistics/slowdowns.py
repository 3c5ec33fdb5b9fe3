"""Judges each operation's median and tail against the baseline's."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from loadgen.analysis.sample_size import samples_needed
from loadgen.commands.compare.statistics.error_rates import Look
from loadgen.commands.compare.statistics.paired import ratio_interval
from loadgen.commands.compare.statistics.samples import Samples, names_in, side_of
from loadgen.results.comparison import Interval, OperationComparison, OperationOutcome, OperationSide
from loadgen.results.verdict import Verdict
from loadgen.wording import counted, times

FLOOR_S = 0.002
FEWEST_FOR_A_MEDIAN = 10
# With fewer, a slow twentieth of the requests goes unseen more than one time in twenty.
FEWEST_FOR_A_TAIL = samples_needed(0.05)
# The tail of a few requests is their slowest, which one hiccup of the machine sets.
_LEEWAY_FOR_A_THIN_TAIL = 2.0
_VERDICTS: dict[OperationOutcome, Verdict] = {
    "slower": "fail",
    "refused more": "inconclusive",
    "looks slower": "inconclusive",
    "unsure": "inconclusive",
    "too few samples": "inconclusive",
    "within tolerance": "pass",
}
_WORST_FIRST = list(_VERDICTS)

Estimate = Callable[[str, int, float, float], Interval | None]
"""An Estimate gives the interval of an operation's percentile, from the chances that the truth is below and above."""


@dataclass(frozen=True)
class Figure:
    """An operation's median or tail. `enough` is whether it had the requests to pass."""

    title: str
    interval: Interval | None
    before_s: float
    after_s: float
    enough: bool
    tolerated: float
    leeway: float = 1.0

    @property
    def bound(self) -> float:
        """Beyond this ratio, the figure is both over the tolerance and over the floor."""
        return max(self.tolerated, 1 + FLOOR_S / self.before_s)

    @property
    def ratio(self) -> float:
        return self.interval.ratio if self.interval else self.after_s / self.before_s

    def outcome(self, last: bool) -> OperationOutcome:
        # Before the last look, the floor too must be surely passed, or each look would be one more chance at it.
        interval, sure_of = self.interval, self.tolerated if last else self.bound
        if interval and interval.low > sure_of and interval.ratio > self.bound:
            return "slower"
        if not (interval and self.enough):
            return "looks slower" if self.ratio > self.bound * self.leeway else "too few samples"
        if interval.high <= self.bound:
            return "within tolerance"
        return "looks slower" if self.ratio > self.bound else "unsure"

    def __str__(self) -> str:
        interval = self.interval
        sureness = f", 95% interval {interval.bounds}" if interval else ""
        return f"{times(self.ratio)} times the {self.title} ({_ms(self.before_s)} to {_ms(self.after_s)} ms{sureness})"


def paired(baseline: Sequence[Samples], candidate: Sequence[Samples]) -> Estimate:
    """Estimates from the ratios within pairs.

    A round with few requests gives a rough figure, but as rough on both sides, and the interval widens with it.
    """

    def estimate(name: str, percent: int, below: float, above: float) -> Interval | None:
        both = [(a[name], b[name]) for a, b in zip(baseline, candidate, strict=True) if name in a and name in b]
        before, after = ([pair[side].percentile(percent) for pair in both] for side in (0, 1))
        return ratio_interval(before, after, below, above)

    return estimate


def judge_operations(
    baseline: Sequence[Samples],
    candidate: Sequence[Samples],
    estimate: Estimate,
    *,
    tolerance: float,
    look: Look,
    lost: Mapping[str, str],
) -> list[OperationComparison]:
    """Judges each operation, and returns the worst first.

    `lost` has a clause for each operation that the candidate refuses more often.
    """
    # A round's samples keep only so many names, and `lost` may have others.
    names = [*names_in([*baseline, *candidate]), *lost]
    sides = {name: (side_of(name, baseline), side_of(name, candidate)) for name in names}
    tests = 2 * max(1, sum(1 for before, after in sides.values() if min(before.requests, after.requests) > 1))
    judged = []
    for name, (before, after) in sides.items():
        each = OperationComparison(
            name=name,
            verdict="inconclusive",
            outcome="too few samples",
            p50=estimate(name, 50, look.false_fail / tests, look.false_pass),
            p95=estimate(name, 95, look.false_fail / tests, look.false_pass),
            baseline=before,
            candidate=after,
        )
        _set_outcome(each, tolerance, look.last, lost.get(name))
        judged.append(each)
    return sorted(judged, key=lambda each: (_WORST_FIRST.index(each.outcome), -_added_s(each)))


def figures_of(operation: OperationComparison, tolerance: float) -> Iterator[Figure]:
    before, after, tolerated = operation.baseline, operation.candidate, 1 + tolerance
    requests = min(before.requests, after.requests)
    if before.p50_s and after.p50_s and before.p95_s and after.p95_s:
        yield Figure("median", operation.p50, before.p50_s, after.p50_s, requests >= FEWEST_FOR_A_MEDIAN, tolerated)
        enough = requests >= FEWEST_FOR_A_TAIL
        yield Figure("p95", operation.p95, before.p95_s, after.p95_s, enough, tolerated, _LEEWAY_FOR_A_THIN_TAIL)


def _set_outcome(operation: OperationComparison, tolerance: float, last: bool, lost: str | None) -> None:
    outcomes = [(figure.outcome(last), figure) for figure in figures_of(operation, tolerance)]
    outcome: OperationOutcome = "too few samples"
    outcome = min((each for each, _ in outcomes), key=_WORST_FIRST.index, default=outcome)
    shown = " and ".join(str(figure) for each, figure in outcomes if each == outcome)
    operation.message = f"has {shown}"
    if lost and outcome != "slower":
        outcome, operation.message = "refused more", lost
    elif outcome == "too few samples":
        part = "its p95 was" if outcomes and outcomes[0][0] == "within tolerance" else "it was"
        operation.message = f"had {_requests(operation.baseline, operation.candidate)}, so {part} not judged"
        operation.message += f" (a p95 needs {FEWEST_FOR_A_TAIL} on each side)"
    elif outcome == "looks slower" and not all(figure.enough for _, figure in outcomes):
        operation.message += f", in only {_requests(operation.baseline, operation.candidate)}"
    operation.outcome, operation.verdict = outcome, _VERDICTS[outcome]


def _requests(before: OperationSide, after: OperationSide) -> str:
    return f"{before.requests:,} and {counted(after.requests, 'request')}"


def _added_s(operation: OperationComparison) -> float:
    before, after = operation.baseline, operation.candidate
    return max((after.p50_s or 0) - (before.p50_s or 0), (after.p95_s or 0) - (before.p95_s or 0))


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:,.{0 if seconds >= 0.1 else 1 if seconds >= 0.001 else 2}f}"
