import random

import pytest

from loadgen import Limits, LoadgenError, Operation, Shape, Steady
from loadgen.analysis import latencies
from loadgen.analysis.steps import StepTally
from loadgen.analysis.tally import MOST_NAMES
from loadgen.report import tables
from loadgen.results.result import Result
from tests.runner.cards import answers, judged, problems

MIX = answers("list", {200: 4000}, latency=0.01) + answers("login", {200: 40, 500: 20}, latency=0.2)


@pytest.mark.parametrize(
    ("per", "expected"),
    [
        ({"login": Limits(p95=0.2), "*": Limits(p95=0.01)}, {}),
        ({"login": Limits(p95=0.19)}, {"p95(login)": "fail"}),
        ({"login": Limits(p95=0.2), "*": Limits(p95=0.009)}, {"p95(list)": "fail"}),
        ({"*": Limits(p50=0.1)}, {"p50(login)": "fail"}),
        ({"*": Limits(min_throughput=40)}, {}),
        ({"*": Limits(min_throughput=41)}, {"min_throughput(login)": "fail"}),
        ({"*": Limits(error_rate=0)}, {"errors(login)": "fail"}),
        ({"*": Limits(error_rate=0.5)}, {}),
        ({"*": Limits(p99=1)}, {"p99(login)": "inconclusive"}),
        ({"logon": Limits(p95=1)}, {"limits(logon)": "inconclusive"}),
    ],
)
def test_an_operation_is_judged_by_its_own_limits(per, expected):
    result = judged(Steady(), MIX, limits=Limits(error_rate=0.01, p95=0.01, per=per))
    assert problems(result) == expected
    for check in result.problems():
        assert check.operation == result.operations[0].name or "Did you mean 'login'?" in check.message


def test_the_top_still_judges_the_blend():
    result = judged(Steady(), MIX, limits=Limits(per={"login": Limits(error_rate=0.5)}))
    assert problems(result) == {"errors": "fail"} and "at the top" in result.problems()[0].message


def test_a_warm_up_counts_in_no_figure_but_its_errors_fail():
    cold = answers("list", {200: 5, 404: 50}, latency=9) + answers("only-cold", {500: 1})
    result = judged(Steady(), cold, answers("list", {200: 10}, latency=0.01), warm_ups=1)
    (only,) = result.operations
    assert (only.statuses, only.latency.max_s, only.throughput, result.requests.total) == ({"200": 10}, 0.01, 10, 10)
    assert problems(result) == {"errors": "fail"}


def test_thousands_of_names_stay_short_and_lose_no_request():
    history = [each for number in range(5000) for each in answers(f"/items/{number}", {200: 1}, latency=0.1)]
    late = answers("late", {200: 2}, latency=2)
    result = judged(Steady(), history + late, limits=Limits(per={"late": Limits(p95=1), "*": Limits(p95=0.05)}))
    assert len(result.operations) == MOST_NAMES + 2
    assert sum(each.requests.ok for each in result.operations) == 5002
    assert result.operations[0].name == "late" and len(result.checks) == 13
    table = tables.operations(Result(verdict="fail"), result)
    assert len(table.rows) == tables.MOST_OPERATIONS and "name=" in table.note
    no_errors = Limits(per={"*": Limits(error_rate=0)})
    assert judged(Steady(), history, limits=no_errors).verdict == "inconclusive"
    assert judged(Steady(), history[:MOST_NAMES], limits=no_errors).verdict == "pass"


@pytest.mark.parametrize("per", [["a"], {"a": 0.3}, {1: Limits()}, {"a": Limits(per={"b": Limits()})}])
def test_a_wrong_per_is_refused(per):
    with pytest.raises(LoadgenError, match="per"):
        Limits(per=per)


def test_past_the_exact_ones_percentiles_are_within_a_thousandth(monkeypatch):
    monkeypatch.setattr(latencies, "MOST_EXACT", 100)
    chance, whole, seen = random.Random(4), latencies.Latencies(), []
    for _ in range(50):
        part = latencies.Latencies()
        part.raw.extend(chance.lognormvariate(-5, 2) for _ in range(chance.choice([3, 300])))
        seen += part.raw
        part.compact()
        whole.absorb(part)
    assert len(whole.raw) == 0
    close, exact = whole.summary(), latencies.summarise(seen)
    for name in exact.__struct_fields__:
        assert getattr(close, name) == pytest.approx(getattr(exact, name), rel=0.0011)


def test_an_operation_counts_in_the_step_in_which_it_was_due():
    steps = StepTally(Shape(per_second=[(2, 10), (0, 50), (1, 50)]))
    times = [(10, 10.5), (11.9, 12.5), (12, 12.1), (12.9, 14)]
    steps.add_round([Operation("a", 0, 0, "GET", "/", "ok", 200, end, end, due=due) for due, end in times], 10)
    rows = [(s.start_s, s.from_level, s.to_level, s.requests.ok, s.throughput) for s in steps.figures()]
    assert rows == [(0, 0, 10, 2, 1), (2, 50, 50, 2, 2)]
