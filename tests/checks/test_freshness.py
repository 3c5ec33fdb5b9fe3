import json
from decimal import Decimal

import pytest

from loadgen import LoadgenError, checks
from tests.checks.replay import op, replay, source


@pytest.fixture(params=[checks.NoStaleRead, checks.Linearizable])
def check(request):
    return lambda **options: request.param("get", "put", **options)


def put(value, sent, finished=None, **fields):
    return op("put", sent, finished, **{"key": 1, "value": value} | fields)


def get(value, sent, **fields):
    return op("get", sent, **{"key": 1, "body": json.dumps(value)} | fields)


def test_a_read_after_an_acknowledged_write_sees_it(check):
    assert replay(check(), [put("a", 0), put("b", 2), get("a", 2.5), get("b", 4)]).verdict == "pass"
    history = [put("a", 0), put("b", 2), get("a", 4)]
    judgement = replay(check(), [*history, put("c", 0, key=2), get("a", 1.2)])
    assert (judgement.verdict, judgement.operations) == ("fail", history)


def test_a_doubtful_clock_is_no_proof(check):
    assert replay(check(), [put("a", 0), put("b", 3), get("a", 4.5, uncertainty=0.6)]).verdict == "pass"


@pytest.mark.parametrize("old", [get("unset", 2), get(None, 2, status=404)])
def test_the_initial_value_goes_stale_too(check, old):
    assert replay(check(), [put("a", 0, 2.5), old, get("a", 3)]).verdict == "pass"
    assert replay(check(), [put("a", 0), old]).verdict == "fail"


def test_an_unknown_write_may_land_rounds_later_and_a_refused_one_never(check):
    later = [put("b", 2), get("b", 4), get("a", 6)]
    assert replay(check(), [put("a", 0, status=500)], later).verdict == "pass"
    judgement = replay(check(), [put("a", 0, status=409)], later)
    assert (judgement.verdict, "refused" in judgement.message) == ("fail", True)


def test_a_value_from_an_earlier_round_is_stale_but_a_reset_is_not(check):
    first = [put("a", 0), put("b", 2), get("b", 4)]
    assert replay(check(), first, [get("a", 6)]).verdict == "fail"
    assert replay(check(), first, [get("reset", 6)], hooks=["before_round"]).verdict == "pass"


@pytest.mark.parametrize(
    ("stored", "verdict"),
    [({1: Decimal("10.50")}, "pass"), ({1: 0}, "fail"), ({}, "fail"), ({1: "€10.50"}, "inconclusive")],
)
def test_the_store_is_the_last_reader(check, stored, verdict):
    assert replay(check(read=source({1: 0}, stored)), [put(10.5, 0), get(10.5, 2)]).verdict == verdict


def test_only_linearizable_orders_overlapping_writes():
    history = [put("a", 0), put("b", 0), get("a", 2), get("b", 4)]
    assert replay(checks.NoStaleRead("get", "put"), history).verdict == "pass"
    assert replay(checks.Linearizable("get", "put"), history).operations == history


def test_grace_allows_some_staleness():
    history = [put("a", 0), get("unset", 2), get("a", 9)]
    assert replay(checks.NoStaleRead("get", "put", grace=2), history).verdict == "pass"
    assert replay(checks.NoStaleRead("get", "put", grace=0.5), history).verdict == "fail"


@pytest.mark.parametrize(
    ("history", "remedy"),
    [
        ([get("unset", 0), put("a", 2)], "no key was read after"),
        ([put("a", 0), put("a", 2), get("a", 4)], "user.unique()"),
        ([put(None, 0), get("a", 2)], "value="),
        ([put("a", 0, key=None), get("a", 2)], "key="),
        ([put("a", 0), get({"price": "a"}, 2)], "answer="),
    ],
)
def test_what_cannot_be_judged_says_what_to_do(check, history, remedy):
    judgement = replay(check(), history)
    assert (judgement.verdict, remedy in judgement.message) == ("inconclusive", True)


def test_reads_and_writes_need_names_of_their_own():
    with pytest.raises(LoadgenError, match="name="):
        checks.Linearizable("browse", "browse")


def test_a_write_that_is_dropped_is_not_taken_for_a_reset_between_rounds(check):
    dropped, kept = ([[put("a", 0)], [get(value, 5)]] for value in ("initial", "a"))
    assert (replay(check(), *dropped).verdict, replay(check(), *kept).verdict) == ("fail", "pass")
    assert replay(check(), *dropped, hooks=["before_round"]).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("answer", "verdict"), [(None, "pass"), ("unset", "pass"), ("a", "fail"), ("seeded", "fail"), (0, "pass")]
)
def test_an_absent_key_may_read_as_a_default_but_not_as_another_keys_value(check, answer, verdict):
    before = {3: "seeded", 4: 0, 5: 0}
    history = [put("a", 0), get("a", 2), get(answer, 2, key=2)]
    assert replay(check(read=source(before, before | {1: "a"})), history).verdict == verdict


@pytest.mark.parametrize(("stored", "verdict"), [(Decimal("10.50"), "pass"), ("10.50", "fail")])
def test_a_read_is_spelled_as_the_source_spells_it(check, stored, verdict):
    history = [put("10.50", 0, key="01"), get(10.5, 2)]
    assert replay(check(read=source({}, {1: stored})), history).verdict == verdict
