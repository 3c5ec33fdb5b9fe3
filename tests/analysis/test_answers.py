import pytest

from loadgen.analysis.answers import Answers, lost_work
from loadgen.history.operation import Operation


def side(ok, refused, allowed=False):
    def answer(outcome, status):
        return Operation("checkout", 0, 0, "POST", "/checkout", outcome, status, 0.0, 0.1, allowed=allowed)

    answers = Answers()
    for _ in range(2):
        answers.add_round([answer("ok", 200)] * ok + [answer("failed", 404)] * refused, 1.0)
    return answers


@pytest.mark.parametrize(
    ("before", "after", "lost"),
    [
        ((100, 0), (0, 300), True),
        ((100, 0), (0, 300, True), True),
        ((1, 49), (0, 50), True),
        ((100, 0), (20, 200), True),
        ((100, 0), (20, 200, True), True),
        ((500, 0), (600, 150), True),
        ((500, 0), (500, 125, True), True),
        ((500, 0), (498, 2), False),
        ((400, 100), (390, 110), False),
        ((400, 100), (300, 200), True),
        ((5, 0), (4, 1), False),
        ((100, 100), (100, 900), False),
        ((100, 0), (20, 0), False),
        ((0, 100), (0, 100), False),
    ],
)
def test_an_operation_that_stops_being_ok(before, after, lost):
    said = lost_work(side(*before), side(*after))
    assert bool(said) == lost
    assert not lost or ("checkout" in said and "404" in said)


def test_an_operation_that_is_no_longer_reached():
    assert "never sent checkout" in lost_work(side(100, 0), side(0, 0))
    assert lost_work(side(1, 0), side(0, 0)) is None


def test_a_fix_for_overselling_may_refuse_more_but_not_all():
    assert lost_work(side(50, 0), side(1, 49), baseline_is_wrong=True) is None
    assert lost_work(side(50, 0), side(0, 50), baseline_is_wrong=True)
