import collections
import math
import random

import pytest

from loadgen.commands.compare.statistics.paired import draw_order, judge_floor, ratio_interval, t_critical
from loadgen.results.comparison import Interval


@pytest.mark.parametrize(
    ("freedom", "tabled"),
    [(1, 12.706), (2, 4.303), (3, 3.182), (4, 2.776), (7, 2.365), (10, 2.228), (30, 2.042), (120, 1.980), (999, 1.962)],
)
def test_t_matches_the_table(freedom, tabled):
    assert t_critical(freedom) == pytest.approx(tabled, abs=0.0005)


def test_an_interval_worked_on_paper():
    # The log ratios are -0.1, -0.2 and -0.3: their mean is -0.2 and their standard deviation 0.1.
    interval = ratio_interval([10, 200, 3000], [10 * math.exp(-0.1), 200 * math.exp(-0.2), 3000 * math.exp(-0.3)])
    logs = [math.log(value) for value in (interval.low, interval.ratio, interval.high)]
    assert logs == pytest.approx([-0.4484, -0.2, 0.0484], abs=1e-4)


@pytest.mark.parametrize(("before", "after"), [([], []), ([1], [1]), ([1, 1, 1], [1, 0, 1]), ([0, 1, 1], [1, 1, 1])])
def test_too_few_pairs_or_a_zero_give_no_interval(before, after):
    assert ratio_interval(before, after) is None


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [(0.7, 0.899, "fail"), (0.7, 0.9, "inconclusive"), (0.899, 2, "inconclusive"), (0.9, 0.95, "pass")],
)
def test_the_bounds_decide(low, high, verdict):
    assert judge_floor(Interval((low + high) / 2, low, high), 0.9) == verdict


def intervals(true_ratio, trials=600):
    """Eight pairs with 5% noise, on a machine whose speed drifts by 30% from pair to pair."""
    chance = random.Random(1)
    for _ in range(trials):
        speeds = [1000 * chance.lognormvariate(0, 0.3) for _ in range(8)]
        yield ratio_interval(
            [speed * chance.lognormvariate(0, 0.05) for speed in speeds],
            [speed * chance.lognormvariate(0, 0.05) * true_ratio for speed in speeds],
        )


def test_the_interval_covers_the_truth_95_times_in_100():
    assert sum(each.low <= 0.8 <= each.high for each in intervals(0.8)) / 600 == pytest.approx(0.95, abs=0.025)


def test_equals_do_not_fail_and_a_quarter_lost_does():
    same, slower = (collections.Counter(judge_floor(each, 0.9) for each in intervals(true)) for true in (1, 0.75))
    assert same["fail"] == 0 and same["pass"] > 500
    assert slower["pass"] == 0 and slower["fail"] > 590


def test_the_order_is_seeded_and_balanced():
    orders = [draw_order(8, seed) for seed in range(20)]
    assert orders[3] == draw_order(8, 3)
    assert {sum(order) for order in orders} == {4}
    assert len(set(map(tuple, orders))) > 10
    assert {(len(order), sum(order)) for order in (draw_order(3, seed) for seed in range(20))} == {(3, 1), (3, 2)}
