import random

import pytest

from loadgen.analysis.tally import tally
from loadgen.commands.compare.statistics import error_rates
from loadgen.commands.compare.statistics.assessment import PairedRounds, assess, decide, pairs_needed
from loadgen.commands.compare.statistics.samples import Tolerances, samples_of
from loadgen.history.operation import Operation
from loadgen.results.comparison import Observation, Pair
from scripts.benchmarks import stopping_rule

MIX = {"home": (100, 0.004), "item": (100, 0.006), "search": (100, 0.03)}


def evidence(changed=lambda name, chance: 1, *, mix=MIX, pairs=6, throughput=(1.0,), waiting=1.0):
    chance, found = random.Random(1), PairedRounds("old", "new")

    def round(factor):
        return samples_of(
            tally(
                Operation(name, 0, 0, "GET", "/", "ok", 200, 0.0, s * factor(name, chance) * chance.uniform(0.9, 1.1))
                for name, (count, s) in mix.items()
                for _ in range(count)
            )
        )

    def seen(rate, samples):
        p50_s = sorted(each.p50_s for each in samples.values())[len(samples) // 2]
        return Observation(throughput=rate, p50_s=p50_s, p99_s=0.1, starved=False, folder="")

    for index in range(pairs):
        found.before.append(round(lambda name, chance: 1))
        found.after.append(round(changed))
        rate = 100 * throughput[index % len(throughput)] * chance.uniform(0.999, 1.001)
        sides = seen(100, found.before[-1]), seen(rate, found.after[-1])
        found.pairs.append(Pair(baseline=sides[0], candidate=sides[1], baseline_first=True))
        found.waiting.append(waiting)
    return found


def judged(found, **tolerances):
    return assess(found, Tolerances(**tolerances), error_rates.PLANNED, len(found.pairs))


def item(factor, share=1.0):
    return lambda name, chance: factor if name == "item" and chance.random() < share else 1


@pytest.mark.parametrize(
    ("changed", "verdict", "words"),
    [
        (item(1), "pass", "3 operations have at most 1.5 times"),
        (item(1.3), "pass", "3 operations"),
        (item(3), "fail", "times the median (6.0 to 18.0 ms, 95% interval"),
        (item(10, share=1 / 6), "fail", "times the p95"),
    ],
)
def test_only_the_operation_that_slowed_is_named(changed, verdict, words):
    comparison = judged(evidence(changed))
    assert (comparison.verdict, comparison.slowed) == (verdict, ["item"] * (verdict == "fail"))
    assert words in comparison.explanation and "search" not in comparison.explanation


def test_the_latency_tolerance_and_the_floor():
    assert judged(evidence(item(3)), latency=3).verdict == "pass"
    assert judged(evidence(item(1.5)), latency=0.1).verdict == "fail"
    assert judged(evidence(item(3), mix={"item": (100, 0.0005)})).verdict == "pass"
    assert judged(evidence(item(6), mix={"item": (100, 0.0005)})).verdict == "fail"


def test_the_median_of_a_lone_operation_has_one_interval():
    found = evidence(item(3), mix={"item": (100, 0.005)})
    for pair, *samples in zip(found.pairs, found.before, found.after, strict=True):
        pair.baseline.p50_s, pair.candidate.p50_s = (each["item"].p50_s for each in samples)
    comparison = judged(found)
    assert comparison.p50 == comparison.operations[0].p50


def test_more_operations_make_it_harder_to_fail_and_no_harder_to_pass():
    def interval(mix):
        found = evidence()
        found.before, found.after = (
            [{n: each[n] for n in mix} for each in side] for side in (found.before, found.after)
        )
        return next(each.p50 for each in judged(found).operations if each.name == "item")

    alone, among = interval(["item"]), interval(MIX)
    assert among.low < alone.low and among.high == alone.high


@pytest.mark.parametrize(
    ("factor", "verdict", "outcome"), [(1, "inconclusive", "too few samples"), (10, "inconclusive", "looks slower")]
)
def test_a_rare_operation_stops_a_pass(factor, verdict, outcome):
    found = evidence(item(factor), mix=MIX | {"item": (1, 0.006)})
    for samples in found.before[1:] + found.after[:-1]:
        del samples["item"]
    comparison = judged(found)
    assert (comparison.verdict, comparison.operations[0].outcome) == (verdict, outcome)
    assert "item" in comparison.explanation and "1 and 1 request" in comparison.explanation
    assert decide(found, Tolerances(), out_of_time=False) is None


def test_an_operation_passes_once_the_pairs_that_are_asked_for_give_it_a_p95():
    mix = MIX | {"item": (8, 0.006)}
    few = judged(evidence(mix=mix))
    assert few.verdict == "inconclusive" and "a p95 needs 59" in few.explanation
    assert judged(evidence(mix=mix, pairs=pairs_needed(few))).verdict == "pass"


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.45, "inconclusive")])
def test_names_that_never_repeat_are_judged_together(factor, verdict):
    found = evidence(mix={f"/items/{number}": (1, 0.02) for number in range(30)})
    for pair, more in zip(found.pairs, [1.2, 1 / 1.2] * 3, strict=True):
        pair.candidate.p50_s *= factor * more
    assert judged(found).verdict == verdict


@pytest.mark.parametrize(
    ("waiting", "throughput", "verdict"),
    [(0.03, (0.8, 1.25), "pass"), (0.9, (0.8, 1.25), "inconclusive"), (0.03, (0.6, 1.1), "inconclusive")],
)
def test_the_spread_of_think_time_does_not_hold_up_a_pass(waiting, throughput, verdict):
    assert judged(evidence(waiting=waiting, throughput=throughput)).verdict == verdict


def test_a_faster_candidate_that_refuses_more_does_not_pass():
    found = evidence(throughput=(1.5,))
    found.lost = {"item": "answered item ok 480 of 600 times"}
    comparison = judged(found)
    assert (comparison.verdict, comparison.operations[0].outcome) == ("inconclusive", "refused more")
    assert pairs_needed(comparison) is None


def test_refusals_are_carried_only_where_they_are_expected():
    def answer(outcome, status, **more):
        return Operation("buy", 0, 0, "POST", "/", outcome, status, 0.0, 0.1, **more)

    history = [answer("ok", 200), answer("failed", 409, allowed=True), answer("failed", 404)]
    history += [answer("unknown", 500, error="5xx"), answer("unknown", None, error="timeout")]
    assert [samples_of(tally(history), lambda name, c=capped: c)["buy"].carried for capped in (False, True)] == [2, 3]


def test_it_stops_when_sure_and_otherwise_says_how_far_off_that_is():
    assert decide(evidence(pairs=2), Tolerances(), out_of_time=True) is None
    assert decide(evidence(pairs=3), Tolerances(), out_of_time=False).verdict == "pass"
    noisy = evidence(throughput=(0.85, 1.15))
    assert decide(noisy, Tolerances(), out_of_time=False) is None
    needed = pairs_needed(decide(noisy, Tolerances(), out_of_time=True))
    assert 6 < needed < 30 and judged(evidence(throughput=(0.85, 1.15), pairs=needed + needed % 2)).verdict == "pass"


def test_all_looks_together_risk_5_percent_each_way():
    every = [error_rates.AT_THE_BUDGET, *map(error_rates.early, range(error_rates.FEWEST_PAIRS, 10_000))]
    assert 0.0499 < sum(look.false_pass for look in every) <= 0.05
    assert 0.0499 < sum(2 * look.false_fail for look in every) <= 0.05


@pytest.mark.parametrize("case", ["everything just within its bound", "one median just beyond"])
def test_the_stopping_rule_at_a_bound(case):
    verdicts, _ = stopping_rule.simulate(case, 40)
    assert verdicts[stopping_rule.CASES[case].wrong] <= 2


@pytest.mark.parametrize("starved", [False, True])
def test_a_refusal_is_named_though_its_operation_has_no_samples_or_the_generator_was_starved(starved):
    found = evidence()
    assert judged(found).verdict == "pass"
    found.lost = {"other": "answered other with 429"}
    for pair in found.pairs:
        pair.candidate.starved = starved
    assert judged(found).verdict == "inconclusive" and "answered other with 429" in judged(found).explanation
