import random

import pytest

from loadgen import Burst, Locustfile, Operation, Steady
from loadgen.results.figures import OTHER_NAMES
from tests.runner.cards import answers, judged, problems

BURST, STEADY = Burst(users=100), Steady()


@pytest.mark.parametrize(
    ("load", "statuses", "doubted"),
    [
        (BURST, {404: 100}, True),
        (BURST, {404: 99, 200: 1}, False),
        (BURST, {409: 100}, True),
        (BURST, {401: 55, 200: 25}, True),
        *((BURST, {status: 2, 200: 98}, True) for status in (401, 405, 407, 415)),
        (BURST, {401: 1, 200: 99}, False),
        (BURST, {401: 1, 405: 1, 200: 98}, True),
        (STEADY, {404: 2, 200: 98}, True),
        (STEADY, {404: 1, 200: 99}, False),
        (STEADY, {400: 1, 403: 1, 200: 98}, True),
        *((STEADY, {status: 99, 200: 1}, False) for status in (409, 410, 412, 423, 429)),
        (STEADY, {429: 100}, True),
        (STEADY, {302: 100}, True),
        (STEADY, {304: 100}, False),
    ],
)
def test_which_refusals_leave_an_operation_untested(load, statuses, doubted):
    others = answers("other", {200: 10_000})
    result = judged(load, answers("it", statuses) + others)
    assert problems(result) == ({"refusals": "inconclusive"} if doubted else {})
    assert (result.operations[0].name, result.operations[0].verdict) == ("it", result.verdict)
    assert judged(load, answers("it", statuses, allow=list(statuses)) + others).verdict == "pass"
    assert judged(load, answers("it", statuses) + others, capped={"it"}).verdict == "pass"


def test_the_message_has_the_statuses_and_the_line_to_add():
    history = answers("cart", {401: 55, 200: 25})
    (check,) = judged(STEADY, history).problems()
    assert "'cart' was turned away in 55 of 80 requests (55 with 401)" in check.message
    assert "allow=[401]" in check.message and check.operations[0].status == 401
    assert "success()" in judged(Locustfile("locustfile.py"), history).problems()[0].message


@pytest.mark.parametrize(("lost", "other", "doubted"), [(409, 404, True), (404, 404, False), (409, 400, False)])
def test_a_check_with_no_names_does_not_excuse_a_broken_endpoint(lost, other, doubted):
    history = answers("buy", {200: 1, lost: 9}) + answers("other", {other: 10})
    result = judged(BURST, history, capped={"buy", "other", OTHER_NAMES})
    assert problems(result) == ({"refusals": "inconclusive"} if doubted else {})


def test_no_fair_race_with_clean_losers_is_inconclusive():
    chance = random.Random(9)
    for _ in range(300):
        users, capped = chance.randint(2, 60), chance.random() < 0.5
        names = ["web", "mobile"][: 1 + (capped and chance.random() < 0.5)]
        losers = chance.sample([400, 403, 404, 409, 410, 412, 422, 423, 429], chance.randint(1, 3))
        rounds = []
        for _ in range(chance.randint(1, 4)):
            winners = chance.randint(1, users - 1)
            statuses = [200] * winners + chance.choices(losers, k=users - winners)
            rounds.append([answers(chance.choice(names), {status: 1})[0] for status in statuses])
            for user, operation in enumerate(rounds[-1]):
                operation.user = user
        assert problems(judged(Burst(users=users), *rounds, capped=names if capped else ())) == {}


def spans(*times):
    return [Operation("a", user, 0, "GET", "/", "ok", 200, sent, finished) for user, sent, finished in times]


APART, TOGETHER = spans((0, 0, 1), (1, 1, 2), (2, 3, 4)), spans((0, 0, 5), (0, 1, 2), (1, 3, 4))


@pytest.mark.parametrize(
    ("load", "rounds", "doubted"),
    [(BURST, [APART, APART], True), (BURST, [APART, TOGETHER], False), (Burst(users=1), [APART], False)],
)
def test_a_burst_must_overlap_in_some_round(load, rounds, doubted):
    assert problems(judged(load, *rounds)) == ({"overlap": "inconclusive"} if doubted else {})
    assert problems(judged(STEADY, *rounds)) == {}
