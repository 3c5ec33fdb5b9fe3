"""The search against a simulated service: one queue, with noise, stalls and swings of latency."""

import math
import random

import pytest

from loadgen.commands.capacity.queueing import read_queueing
from loadgen.commands.capacity.rate_search import RateSearch, TrialOutcome
from loadgen.history.operation import Operation


def simulated(seed, capacity=150, noise=0.0, stalls_per_s=0.0, swing_s=0.0):
    """Its speed differs by `noise` from one start to the next. A stall lasts 0.3 s, and a swing 5 s."""
    chance = random.Random(seed)

    def history(level, seconds):
        free, speed, phase = 0.0, capacity * chance.gauss(1, noise), chance.uniform(0, math.tau)
        for index in range(int(level * seconds)):
            due = index / level
            free = max(free, due) + 1 / speed + 0.3 * (chance.random() < stalls_per_s / level)
            finished = free + swing_s * (1 + math.sin(phase + math.tau * due / 5))
            yield Operation("a", 0, 0, "GET", "/", "ok", 200, due, finished, due=due)

    def step(level, seconds):
        queueing = read_queueing(history(level, seconds), 0, seconds)
        faint = queueing.slight or queueing.filling
        return TrialOutcome(level, seconds, "fail" if queueing.climbing else "pass", faint=faint)

    return step


def searched(step, start=100, most=10_000):
    search = RateSearch(start, most, 3, 6)
    while attempt := search.next_attempt():
        search.record(step(*attempt))
        assert len(search.outcomes) < 60
    return search


def seconds_of(search):
    return sum(each.seconds for each in search.outcomes)


def rule(holds, **marks):
    return lambda level, seconds: TrialOutcome(level, seconds, "pass" if holds(level, seconds) else "fail", **marks)


@pytest.mark.parametrize("truth", [0, 1, 7, 99, 100, 383, 1400, 10_000])
@pytest.mark.parametrize("start", [1, 100, 5000])
def test_a_sharp_edge_is_found_and_confirmed_by_a_long_step(truth, start):
    search = searched(rule(lambda level, _: level <= truth), start)
    assert truth / 1.04 - 1 < search.low <= truth and search.settled
    assert search.spread() == (search.low, search.high) and seconds_of(search) <= 75
    assert not truth or TrialOutcome(search.low, 6, "pass") in search.outcomes


@pytest.mark.parametrize("trouble", [{"noise": 0.03}, {"stalls_per_s": 0.05}, {"swing_s": 0.03}])
def test_five_searches_of_an_unsteady_service_agree(trouble):
    searches = [searched(simulated(seed, **trouble)) for seed in range(5)]
    found = [search.low for search in searches]
    assert max(found) <= 1.15 * min(found) and min(found) >= 130 and max(found) <= 160, found
    assert max(map(seconds_of, searches)) <= 100


def test_a_queue_too_slow_for_a_short_step_is_found_by_longer_ones():
    search = searched(rule(lambda level, seconds: level <= (440 if seconds < 6 else 400)))
    assert 384 <= search.low <= 400 and search.settled
    assert TrialOutcome(search.low, 12, "pass") in search.outcomes


def test_an_edge_that_moves_with_every_length_is_not_settled():
    search = searched(rule(lambda level, seconds: level <= 500 - 12 * seconds))
    assert not search.settled and seconds_of(search) <= 110
    assert search.spread()[1] > search.high


@pytest.mark.parametrize(("final", "low"), [(False, 400), (True, 199)])
def test_one_bad_step_is_overturned_unless_it_is_proof(final, low):
    search = searched(rule(lambda level, seconds: level <= 400 and (level, seconds) != (200, 3), final=final))
    assert low / 1.04 <= search.low <= low


def test_the_curve_has_points_well_below_the_edge_wherever_the_search_starts():
    levels = [each.level for each in searched(rule(lambda level, _: level <= 400), start=390).outcomes]
    assert any(60 <= level <= 140 for level in levels) and any(140 <= level <= 280 for level in levels)


@pytest.mark.parametrize(
    ("step", "seconds", "low"),
    [
        (rule(lambda level, _: level <= 10), [3, 6], 0),
        (rule(lambda level, _: level <= 10, final=True), [3], 0),
        (rule(lambda _, seconds: seconds > 3), [3, 6, 12], 20),
    ],
)
def test_a_question_about_one_rate_ends_with_its_answer(step, seconds, low):
    search = RateSearch(20, 20, 3, 6, only_start=True)
    while attempt := search.next_attempt():
        search.record(step(*attempt))
    assert ([each.seconds for each in search.outcomes], search.low, search.cut_short) == (seconds, low, not low)
