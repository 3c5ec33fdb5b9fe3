import pytest

from loadgen.commands.compare.changed_findings import contrast, crowded_line
from loadgen.commands.compare.statistics.comparison import (
    allow_for_the_generator,
    conclude,
    is_slower,
    judge_all_requests,
)
from loadgen.commands.compare.statistics.error_rates import PLANNED
from loadgen.probe.code import Code, Frame
from loadgen.results.comparison import Observation, Pair
from loadgen.results.findings import Finding, Site
from loadgen.results.result import CheckResult, VariantResult


def judged(ratio, *, latency=1.0, starved=(0, 0), pairs=8, scheduled=False):
    def seen(throughput, p50_s, starved):
        return Observation(throughput=throughput, p50_s=p50_s, p99_s=2 * p50_s, starved=starved, folder="")

    noise = [1.01, 0.99] * 4
    measured = [
        Pair(
            baseline=seen(1000, 0.01, index < starved[0]),
            candidate=seen(1000 * ratio * noise[index], 0.01 * latency * noise[index], index < starved[1]),
            baseline_first=True,
        )
        for index in range(pairs)
    ]
    comparison = judge_all_requests(
        "old", "new", measured, planned=8, tolerance=0.1, on_latency=scheduled, look=PLANNED
    )
    allow_for_the_generator(comparison)
    return comparison


@pytest.mark.parametrize(
    ("ratio", "starved", "verdict", "limited"),
    [
        (1.0, (0, 0), "pass", False),
        (1.0, (2, 2), "pass", False),
        (1.0, (8, 8), "inconclusive", True),
        (1.0, (3, 0), "inconclusive", True),
        (0.5, (8, 0), "fail", True),
        (0.5, (0, 8), "inconclusive", True),
    ],
)
def test_a_starved_generator_proves_only_a_loss_against_it(ratio, starved, verdict, limited):
    comparison = judged(ratio, starved=starved)
    assert (comparison.verdict, comparison.generator_limited) == (verdict, limited)
    assert ("generator was the limit" in comparison.explanation) == limited


@pytest.mark.parametrize("pairs", [0, 1, 7])
@pytest.mark.parametrize("ratio", [0.5, 1.0])
def test_speed_is_not_judged_short_of_the_planned_pairs(ratio, pairs):
    comparison = judged(ratio, pairs=pairs)
    assert comparison.verdict == "inconclusive"
    assert (comparison.ratio is None) == (pairs < 2)
    assert not is_slower(comparison)


@pytest.mark.parametrize(
    ("ratio", "latency", "verdict", "on"),
    [
        (1.0, 1.0, "pass", "p50"),
        (1.0, 2.0, "fail", "p50"),
        (1.0, 1.11, "inconclusive", "p50"),
        (0.5, 1.0, "fail", "throughput"),
        (0.9, 1.0, "inconclusive", "throughput"),
    ],
)
def test_keeping_up_with_a_rate_is_not_enough(ratio, latency, verdict, on):
    comparison = judged(ratio, latency=latency, scheduled=True)
    assert (comparison.verdict, comparison.judged_on) == (verdict, on)


def test_a_small_certain_loss_passes_and_is_explained():
    assert (judged(0.95).verdict, is_slower(judged(0.95)), is_slower(judged(1.0))) == ("pass", True, False)


@pytest.mark.parametrize(
    ("ratio", "before", "after", "verdict"),
    [
        (2.0, "pass", "fail", "fail"),
        (1.0, "fail", "pass", "pass"),
        (0.5, "fail", "pass", "fail"),
        (1.0, "pass", "inconclusive", "inconclusive"),
        (1.0, "inconclusive", "pass", "inconclusive"),
        (0.5, "pass", "inconclusive", "fail"),
    ],
)
def test_checks_and_speed_together(ratio, before, after, verdict):
    def side(name, verdict):
        return VariantResult(name=name, verdict=verdict, checks=[CheckResult(name="c", verdict=verdict, message="m")])

    assert conclude(judged(ratio), side("old", before), side("new", after))[0] == verdict


def test_a_cost_that_both_sides_pay_comes_last_though_its_line_moved():
    def finding(kind, file, line, share):
        site = Site("at", file, line, "handle", f"{kind}()")
        return Finding(kind=kind, file=file, line=line, message=f"{kind}.", share=share, sites=[site])

    before = [finding("cpu", "/old/app.py", 5, 0.9)]
    after = [finding("cpu", "/new/app.py", 8, 0.6), finding("lock", "/new/app.py", 20, 0.3)]
    assert [each.message for each in contrast("main", before, after)] == [
        "lock. The profile of main has no such finding.",
        "cpu. In main this takes 90% of request time.",
    ]


def test_threads_that_only_the_candidate_has_on_a_line_explain_what_no_finding_does(tmp_path):
    (tmp_path / "app.py").write_text("lock.acquire()\ntime.sleep(60)\n")
    taking, sleeping = ((Frame(str(tmp_path / "app.py"), line, "work"),) for line in (1, 2))
    code = Code([tmp_path])
    assert crowded_line("old", {sleeping: 9, taking: 3.8}, {sleeping: 9, taking: 4}, code) is None
    crowded = crowded_line("old", {sleeping: 9}, {sleeping: 9, taking: 4}, code)
    assert (crowded.kind, crowded.line) == ("lock", 1)
    pool = Finding(kind="pool", message="", share=0.5)
    assert [each.kind for each in contrast("old", [pool], [pool], crowded)] == ["lock", "pool"]
    assert [each.kind for each in contrast("old", [], [pool], crowded)] == ["pool"]
