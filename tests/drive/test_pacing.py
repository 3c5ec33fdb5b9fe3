import collections
import random

import pytest

from loadgen import Burst, Rate, Shape
from loadgen.drive.pacing import active_spans, arrivals, deal


@pytest.mark.parametrize(
    ("weights", "users", "counts"),
    [([1], 3, [3]), ([3, 1], 8, [6, 2]), ([1, 1, 1], 4, [2, 1, 1]), ([100, 1], 2, [1, 1])],
)
def test_deal(weights, users, counts):
    dealt = collections.Counter(deal(weights, users, random.Random(1)))
    assert [dealt[index] for index in range(len(weights))] == counts


def test_with_fewer_users_than_tasks_the_rounds_deal_them_in_turn():
    dealt = [index for turn in range(7, 10) for index in deal([100, 1, 1, 1, 1], 2, random.Random(1), turn)]
    assert set(dealt) == set(range(5))


@pytest.mark.parametrize(
    ("rate", "times"),
    [
        (Rate(per_second=4, duration=1), [0, 0.25, 0.5, 0.75]),
        (Rate(per_second=2, duration=3, ramp=2), [0, 2**0.5, 2, 2.5]),
        (Rate(per_second=1, duration=2, ramp=1, ramp_from=3), [0, (3 - 5**0.5) / 2, 1]),
        (Rate(per_second=2, duration=1, ramp=1, ramp_from=2), [0, 0.5]),
        (Shape(per_second=[(2, 2), (1, 2)]), [0, 2**0.5, 2, 2.5]),
        (Shape(per_second=[(0, 2), (2, 0)]), [0, 2 - 2**0.5]),
        (Shape(per_second=[(5, 0), (0, 2), (1, 2), (0, 0), (3, 0), (0, 1), (2, 1)]), [5, 5.5, 9, 10]),
    ],
)
def test_even_arrivals_are_the_same_however_many_processes_share_them(rate, times):
    for workers in (1, 3):
        shares = [due for worker in range(workers) for due in arrivals(rate, worker, workers, random.Random())]
        assert sorted(shares) == pytest.approx(times)


@pytest.mark.parametrize("seed", range(20))
def test_each_step_gets_its_tasks_and_its_users(seed):
    chance = random.Random(seed)
    levels = [(chance.choice([0, 0.3, 1, 2.5]), chance.choice([0, 1, 7, 40])) for _ in range(6)] + [(1, 3)]
    dues = [due for index in range(3) for due in arrivals(Shape(per_second=levels), index, 3, chance)]
    steps, began = Shape(users=levels).steps(), 0
    spans = [span for user in range(40) for span in active_spans(steps, user)]
    for step in steps:
        ended = began + step.seconds
        assert sum(began - 1e-9 <= due < ended - 1e-9 for due in dues) == pytest.approx(step.area, abs=1)
        user_seconds = sum(max(0, min(ended, until) - max(began, since)) for since, until in spans)
        assert user_seconds == pytest.approx(step.area, abs=1e-6)
        began = ended


@pytest.mark.parametrize(
    ("user", "spans"), [(0, [(1, 11), (13, 14)]), (1, [(3, 9), (13, 14)]), (2, [(13, 14)]), (3, [])]
)
def test_a_user_works_while_the_level_includes_it(user, spans):
    shape = Shape(users=[(4, 2), (4, 2), (4, 0), (1, 0), (0, 3), (1, 3)])
    assert list(active_spans(shape.steps(), user)) == spans


def test_poisson_arrivals_have_the_rate_and_its_variance():
    rate = Rate(per_second=50, duration=400, arrivals="poisson")
    seconds = collections.Counter(
        int(due) for worker in (0, 1) for due in arrivals(rate, worker, 2, random.Random(worker))
    )
    assert seconds.total() == pytest.approx(20_000, rel=0.02)
    assert sum((count - 50) ** 2 for count in seconds.values()) / 400 == pytest.approx(50, rel=0.2)


@pytest.mark.parametrize(
    ("burst", "staggered"),
    [
        (Burst(rounds=7), [2, 5]),
        (Burst(rounds=2), []),
        (Burst(stagger=0), []),
        (Burst(rounds=2, stagger=0.1), [1]),
        (Burst(rounds=3, stagger_every=1), [1, 2]),
    ],
)
def test_staggered_rounds(burst, staggered):
    assert [round for round in range(burst.rounds) if burst.is_staggered(round)] == staggered
