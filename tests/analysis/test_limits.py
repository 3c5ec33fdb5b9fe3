import pytest

from loadgen.analysis.faults import judge_faults
from loadgen.analysis.latencies import summarise
from loadgen.analysis.limits import judge_latency, judge_throughput
from loadgen.analysis.tally import tally
from loadgen.history.operation import FaultRecord, Operation
from loadgen.results.figures import Generator
from loadgen.scenario.faults import Kill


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
    assert judge_latency("p99", limit, summarise([0.2]), generator).verdict == verdict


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
