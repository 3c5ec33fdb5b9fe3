import collections
import math

import pytest

from loadgen.analysis.faults import judge_faults
from loadgen.analysis.latencies import Latencies, summarise
from loadgen.analysis.limits import judge_errors, judge_latency, judge_throughput
from loadgen.analysis.sample_size import samples_needed
from loadgen.analysis.tally import tally
from loadgen.history.operation import FaultRecord, Operation
from loadgen.results.figures import Generator
from loadgen.scenario.faults import Kill


def latencies(values):
    kept = Latencies()
    kept.raw.extend(values)
    return kept


def test_percentiles_are_latencies_that_happened():
    latency = summarise(range(100, 0, -1))
    assert (latency.p50_s, latency.p95_s, latency.p99_s, latency.max_s) == (50, 95, 99, 100)
    assert summarise([]) is None


@pytest.mark.parametrize(
    ("limit", "generator", "verdict"),
    [
        (0.2, Generator(), "pass"),
        (0.19, Generator(), "fail"),
        (0.2, Generator(starved=True), "inconclusive"),
        (0.1, Generator(lagging=0.05, lag_max_s=0.15), "inconclusive"),
        (0.1, Generator(lagging=0.05, lag_max_s=0.05), "fail"),
    ],
)
def test_latency_is_blamed_on_the_service_only_where_the_generator_cannot_explain_it(limit, generator, verdict):
    assert judge_latency("p99", limit, latencies([0.2] * 300), generator).verdict == verdict


@pytest.mark.parametrize(
    ("percentile", "quick", "slow", "verdict", "needed"),
    [
        ("p99", 298, 0, "inconclusive", 299),
        ("p99", 299, 0, "pass", None),
        ("p99", 471, 1, "inconclusive", 473),
        ("p99", 472, 1, "pass", None),
        ("p99", 296, 3, "fail", None),
        ("p99", 49, 1, "inconclusive", 299),
        ("p99", 47, 3, "fail", None),
        ("p95", 58, 0, "inconclusive", 59),
        ("p95", 0, 1, "inconclusive", 59),
        ("p95", 0, 2, "fail", None),
        ("p50", 4, 0, "inconclusive", 5),
        ("p50", 5, 0, "pass", None),
        ("p99", 300_000, 2900, "pass", None),
        ("p99", 300_000, 3000, "inconclusive", 309_176),
    ],
)
def test_a_percentile_passes_only_with_the_samples_to_show_it(percentile, quick, slow, verdict, needed):
    judged = judge_latency(percentile, 0.5, latencies([0.1] * quick + [2] * slow), Generator())
    assert (judged.verdict, judged.needed) == (verdict, needed and pytest.approx(needed, rel=0.001))
    assert not needed or f"at least {judged.needed:,}" in judged.message


@pytest.mark.parametrize("share", [0.01, 0.05, 0.5, 0.9, 0.99])
@pytest.mark.parametrize("beyond", [0, 1, 7, 40])
def test_the_samples_needed_are_those_of_the_binomial_sum(share, beyond):
    def chance(count):
        return sum(math.comb(count, k) * share**k * (1 - share) ** (count - k) for k in range(min(beyond, count) + 1))

    needed = samples_needed(share, beyond)
    assert chance(needed) < 0.05 <= chance(needed - 1)


@pytest.mark.parametrize(
    ("errors", "total", "limit", "verdict"),
    [
        (0, 4, 0.01, "pass"),
        (1, 100, 0.01, "inconclusive"),
        (1, 473, 0.01, "pass"),
        (1, 99, 0.01, "fail"),
        (4, 4, 1, "pass"),
    ],
)
def test_once_there_is_an_error_its_rate_needs_samples_too(errors, total, limit, verdict):
    assert judge_errors(collections.Counter(timeout=errors), total, limit, []).verdict == verdict


def test_throughput():
    cases = [(100, False), (100, True), (99, False), (99, True)]
    verdicts = [judge_throughput(100, rate, Generator(starved=starved)).verdict for rate, starved in cases]
    assert verdicts == ["pass", "pass", "fail", "inconclusive"]


@pytest.mark.parametrize(
    ("sent", "finished", "error", "excused"),
    [(0, 1.5, "5xx", 1), (2.9, 4, "5xx", 1), (0, 0.9, "5xx", 0), (3.1, 4, "5xx", 0), (0, 1.5, "timeout", 0)],
)
def test_a_fault_excuses_only_its_own_kinds_of_error_in_its_own_time(sent, finished, error, excused):
    fault = FaultRecord(fault="Kill", round=0, started=1, finished=2, excused_until=3, explains=("5xx",), detail="")
    counts = tally([Operation("a", 0, 0, "GET", "/", "unknown", None, sent, finished, error=error)], [fault])
    assert (counts.excused, counts.blend().errors.total()) == (excused, 1 - excused)


@pytest.mark.parametrize(
    ("asked", "afterwards", "verdict"),
    [([Kill()], "ok", "pass"), ([Kill()], "failed", "inconclusive"), ([Kill(), Kill(worker=0)], "ok", "inconclusive")],
)
def test_each_fault_must_strike_and_be_followed_by_an_ok(asked, afterwards, verdict):
    record = FaultRecord(fault="Kill", round=0, started=1, finished=2, excused_until=3, explains=("5xx",), detail="")
    history = [
        Operation("a", 0, 0, "GET", "/", outcome, None, sent, sent + 1)
        for outcome, sent in (("ok", 1), (afterwards, 4))
    ]
    assert judge_faults(asked, [(Kill(), record)], history).verdict == verdict
