import pytest

from loadgen.commands.compare.statistics.answers import SideAnswers, lost_operations
from loadgen.history.operation import Operation


def first_lost(baseline, candidate, **options):
    return next(iter(lost_operations(baseline, candidate, **options).values()), None)


def side(ok, refused, allowed=False, status=404):
    def answer(outcome, status):
        return Operation("checkout", 0, 0, "POST", "/checkout", outcome, status, 0.0, 0.1, allowed=allowed)

    answers = SideAnswers()
    for _ in range(2):
        answers.add_round([answer("ok", 200)] * ok + [answer("failed", status)] * refused, 1.0)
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
    said = first_lost(side(*before), side(*after))
    assert bool(said) == lost
    assert not lost or ("checkout" in said and "404" in said)


def test_an_operation_that_is_no_longer_reached():
    assert "never sent checkout" in first_lost(side(100, 0), side(0, 0))
    assert first_lost(side(1, 0), side(0, 0)) is None


def test_a_fix_for_overselling_may_refuse_more_but_not_all():
    assert first_lost(side(50, 0), side(1, 49), baseline_is_wrong=True) is None
    assert first_lost(side(50, 0), side(0, 50), baseline_is_wrong=True)


def test_selling_out_does_not_excuse_a_new_kind_of_refusal():
    assert "429" in first_lost(side(100, 100), side(100, 900, status=429))
    assert first_lost(side(100, 100, status=429), side(100, 900, status=429)) is None


@pytest.mark.parametrize(("every", "lost"), [(5, True), (500, False)])
def test_refusals_count_where_each_request_has_a_name_of_its_own(every, lost):
    before, after = SideAnswers(), SideAnswers()
    for first in (0, 500):
        for answers in (before, after):
            ids = range(first, first + 500)
            said = [("failed", 429) if answers is after and n % every == 0 else ("ok", 200) for n in ids]
            answers.add_round([Operation(f"/{n}", 0, 0, "GET", "/", *said[n - first], 0.0, 0.1) for n in ids], 1.0)
    assert ("(rare operations) ok 800 of 1,000" in (first_lost(before, after) or "")) == lost
    assert bool(first_lost(before, after)) == lost
