"""Tells whether a fake upstream's lateness distorted a round, so that it is never taken for the service's."""

from collections.abc import Iterable, Sequence

from loadgen.history.operation import Operation
from loadgen.results.figures import BUSY_FAKE_SHARE, Generator, LateUpstream
from loadgen.results.findings import Finding
from loadgen.results.judgement import Judgement, inconclusive
from loadgen.results.result import RoundResult
from loadgen.stores.base import Lateness, RunningStore

# On a busy machine any process waits a few milliseconds for a core, and so would a real API's answer.
_LATE_S = 0.01
_LATE_SHARE = 0.25
_SHORTEST_JUDGED_S = 0.5


def add_lateness(round: RoundResult, stores: Iterable[RunningStore]) -> None:
    """Adds the latest fake's figures to the generator's. A fake is a part of loadgen, so it can starve a round too."""
    called = ((store.title, store.lateness) for store in stores if store.lateness and store.lateness.calls)
    round.generator.upstream = late = max((_figures(*each, round) for each in called), default=None)
    round.generator.starved_itself = round.generator.starved
    round.generator.starved |= bool(late and late.was_limit)


def _figures(title: str, lateness: Lateness, round: RoundResult) -> LateUpstream:
    duration_s = max(round.loaded_s or round.duration_s, _SHORTEST_JUDGED_S)
    mean_s, busy = lateness.total_s / lateness.calls, lateness.busy_s / duration_s
    is_late = mean_s >= max(_LATE_S, _LATE_SHARE * lateness.delays_s / lateness.calls)
    further_calls_s = max(0.0, lateness.calls / (round.requests.total or lateness.calls) - 1) * mean_s
    p50_s, p95_s, p99_s = (lateness.percentile(percent) + further_calls_s for percent in (50, 95, 99))
    return LateUpstream(
        # A few late calls, as when a cache is first filled, do not spoil a whole round.
        was_limit=lateness.total_s >= _LATE_SHARE * duration_s and (is_late or busy >= BUSY_FAKE_SHARE),
        p99_s=p99_s,
        p95_s=p95_s,
        p50_s=p50_s,
        mean_s=mean_s,
        share=min(1.0, lateness.total_s / round.latency.total_s) if round.latency and round.latency.total_s else 0.0,
        busy=min(1.0, busy),
        calls_per_second=lateness.calls / round.duration_s,
        name=title,
    )


def allow_for_a_late_fake(errors: Judgement, rounds: Sequence[RoundResult], examples: Sequence[Operation]) -> Judgement:
    """Does not fail on errors that may be time-outs of a late fake's making, as it took most of their time."""
    fakes = [round.generator.limiting_fake for round in rounds if round.errors]
    worst = max(filter(None, fakes), default=None)
    if errors.verdict == "fail" and worst and all(fakes) and all(each.latency <= 2 * worst.p99_s for each in examples):
        return inconclusive(f"{errors.message}; but {worst.as_limit()}", examples)
    return errors


def notes_on_speed(generator: Generator) -> list[str]:
    """Warns of a fake that was busy, or whose lateness is a large part of the times that are reported."""
    fake = generator.limiting_fake
    if not fake or not (fake.was_busy or fake.share >= _LATE_SHARE):
        return []
    return [f"Latency and throughput are not the service's own: {fake.as_limit()}."]


def with_limiting_fake(findings: list[Finding], rounds: Iterable[RoundResult]) -> list[Finding]:
    """Puts a fake that was the limit in the place of the findings that blame the service for waiting on it.

    One that was late with little to do only waited for a core. It comes after the service's own faults.
    """
    if not (fake := max(filter(None, (round.generator.limiting_fake for round in rounds)), default=None)):
        return findings
    finding = Finding(kind="generator", message=f"These times are not the service's own: {fake.as_limit()}.")
    others = [each for each in findings if each.kind != "upstream"]
    return [finding, *others] if fake.was_busy else [*others, finding]


def doubt_on_latency(generator: Generator, percentile: str, excess_s: float) -> str:
    """Says so if a fake's lateness can be all of the `excess_s` by which a percentile is over its limit."""
    late = generator.upstream
    if not late or (added_s := getattr(late, f"{percentile}_s")) < excess_s:
        return ""
    return f"the fake {late.name} answered late, which may have added {added_s * 1000:,.1f} ms"


def doubt_on_throughput(generator: Generator, missing_share: float) -> str:
    """Says so if a fake's lateness can have cost the share of throughput that is missing."""
    late = generator.upstream
    if not late or late.share < missing_share:
        return ""
    return f"the fake {late.name} answered late, which took up to {late.share:.0%} of the requests' time"
