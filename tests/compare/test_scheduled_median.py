from types import SimpleNamespace

import pytest

from loadgen import Rate
from loadgen.analysis.latencies import Latencies
from loadgen.commands.compare.paired_runs import _throughput
from loadgen.commands.compare.statistics import error_rates
from loadgen.commands.compare.statistics.assessment import assess
from loadgen.commands.compare.statistics.samples import Sample, Tolerances, samples_of_measures
from loadgen.results.figures import Requests, ScheduleFigures
from tests.compare.test_assessment import evidence


@pytest.mark.parametrize(
    ("latency_s", "tolerance", "latency_tolerance", "verdict"),
    [(0.02, None, None, "fail"), (0.002, None, None, "pass"), (0.002, 0.1, None, "fail"), (0.02, None, 0.5, "pass")],
)
def test_under_a_rate_the_tolerance_bounds_the_median(latency_s, tolerance, latency_tolerance, verdict):
    found = evidence(lambda name, chance: 1.3, mix={"home": (100, latency_s)})
    tolerances = Tolerances.given(tolerance, latency_tolerance, scheduled=True)
    assert assess(found, tolerances, error_rates.PLANNED, len(found.pairs)).verdict == verdict


@pytest.mark.parametrize(("polls", "carried", "busy_s", "rate"), [(60, 60, 3, 20), (500, 500, 3, 20), (60, 30, 6, 5)])
def test_under_a_rate_throughput_counts_tasks_and_not_polls_or_one_slow_answer(polls, carried, busy_s, rate):
    history = [SimpleNamespace(finished=busy_s * index / polls if index else 9) for index in range(polls)]
    round = SimpleNamespace(schedule=ScheduleFigures(due=60), requests=Requests(ok=polls), started_s=0, duration_s=9)
    played, samples = SimpleNamespace(round=round, history=history), {"poll": Sample(polls, carried, carried, 1, 1, 1)}
    assert _throughput(played, samples, Rate(per_second=20, duration=3)) == pytest.approx(rate, rel=0.03)


@pytest.mark.parametrize(("lag_s", "p99_times", "verdict"), [(0.1, 1.2, "pass"), (0.5, 1, "fail"), (0.1, 20, "fail")])
def test_a_slower_measure_or_p99_fails_though_each_name_is_as_quick(lag_s, p99_times, verdict):
    found = evidence()
    for rounds, seconds in ((found.before, 0.1), (found.after, lag_s)):
        lags = Latencies()
        lags.raw.extend([seconds] * 20)
        for samples in rounds:
            samples |= samples_of_measures({"lag": lags})
    for pair in found.pairs:
        pair.candidate.p99_s *= p99_times
    assert assess(found, Tolerances(), error_rates.PLANNED, len(found.pairs)).verdict == verdict
