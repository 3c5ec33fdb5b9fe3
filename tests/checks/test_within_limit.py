import pytest

from loadgen import LoadgenError, checks
from tests.checks.replay import op, replay, source


@pytest.mark.parametrize(
    ("level", "verdict"),
    [(0, "pass"), (5, "pass"), (-1, "fail"), (6, "fail"), ([(3,), (6,)], "fail"), ([{"id": 9, "n": 5}], "pass")],
)
def test_bounds_are_inclusive(level, verdict):
    assert replay(checks.WithinLimit(at_least=0, at_most=5, read=source(4, level)), [op()]).verdict == verdict


def test_names_the_worst_key_and_its_operations():
    history = [op(key=1), op(key=2), op(key=3)]
    judgement = replay(checks.WithinLimit(at_least=0, read=source(0, [(1, 0), (2, -1), (3, -4)])), history)
    assert (judgement.verdict, judgement.observed, judgement.operations) == ("fail", "-4", history[2:])
    assert "2 of 3 keys" in judgement.message


@pytest.mark.parametrize(("level", "status"), [(None, 200), ([], 200), ({"a": None}, 200), (1, 409)])
def test_no_evidence_is_no_pass(level, status):
    assert replay(checks.WithinLimit(at_least=0, read=source(1, level)), [op(status=status)]).verdict == "inconclusive"


@pytest.mark.parametrize("bounds", [{}, {"at_most": "many"}, {"at_least": 2, "at_most": 1}])
def test_bad_bounds_are_refused(bounds):
    with pytest.raises(LoadgenError, match="at_least="):
        checks.WithinLimit(sql="select 1", **bounds)
