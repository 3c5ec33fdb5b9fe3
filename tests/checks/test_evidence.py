"""Each row that lacks evidence stands beside a near-twin that has it."""

import random

import pytest

from loadgen import checks
from loadgen.checks import evidence
from tests.checks.replay import call, op, replay, source, timeline

WON, LOST = op("web"), op("web", status=409)
LOG_IN = op("web", body="<html><body><h1>Sign in</h1></body></html>")


class Released(checks.Check):
    """Its pass gives no count."""

    async def judge(self, state):
        return checks.passed("fine")


def keyed(*keys, status=200):
    return [op(key=key, status=status) for key in keys]


def counter(change):
    return checks.Counter(read=source(0, change))


@pytest.mark.parametrize(
    ("check", "rounds", "lack"),
    [
        (Released("web"), [[WON]], None),
        (Released("wbe"), [[WON]], "did you mean 'web'"),
        (Released("web"), [[LOST, op("other")]], "none of its operations was ok"),
        (Released("web"), [[LOG_IN, LOG_IN]], "log-in page"),
        (Released("web"), [[LOG_IN, WON]], None),
        (Released("web"), [[op("web", path="/accounts/login", body=LOG_IN.body)]], None),
        (Released("rare"), [[WON], [op("rare")], [WON]], None),
        (checks.AtMostOk(["web", "mobil"]), [[WON, LOST, op("mobile")]] * 2, "did you mean 'mobile'"),
        (checks.AtMostOk(["web", "mobile"]), [[WON, op("mobile", status=409)]], None),
        (checks.AtMostOk(["web", "rare"]), [[WON, LOST], [op("rare")]], None),
        (checks.AtMostOk(limit=2), [[WON, LOST]], "never tried"),
        (checks.AtMostOk(limit=2), [[WON, LOST, LOST]], None),
        (checks.AtMostOk(limit=0), [[LOST]], None),
        (checks.AtMostOk(per_key=True), [keyed(1, 2)], "no key came more than once"),
        (checks.AtMostOk(per_key=True), [keyed(1) + keyed(2, 2, status=409)], "was ever ok"),
        (checks.AtMostOk(per_key=True), [keyed(1, 2) + keyed(2, status=409)], None),
        (counter(1), [[WON] + [op(status=429)] * 199], "allow=429"),
        (counter(1), [[WON] + [op(status=429, allowed=True)] * 199], None),
        (counter(1), [[WON] + [LOST] * 199], None),
        (counter(2), [[WON] * 2 + [op(status=429)] * 198], None),
        (counter(2), [[LOG_IN] * 2], None),
        (checks.Conserved(read=source([5, 5], [5, 5])), [[WON]], "nothing moved"),
        (checks.Conserved(read=source([5, 5], [4, 6])), [[WON]], None),
        (checks.Conserved(read=timeline(([5, 5], [4, 6]), ([4, 6], [4, 6]))), [[WON]] * 2, None),
        (checks.WithinLimit(at_least=0, read=source(5, 5)), [[WON]], "nothing moved"),
        (checks.WithinLimit(at_least=0, read=source(5, 4)), [[WON]], None),
    ],
)
def test_a_pass_needs_evidence(check, rounds, lack):
    judgement = replay(check, *rounds)
    assert judgement.verdict == ("inconclusive" if lack else "pass"), judgement
    assert (lack or "") in judgement.message
    assert lack or isinstance(check, Released) or judgement.examined


def test_one_winner_is_enough_where_another_check_demands_it():
    assert replay(counter(1), [WON] + [op(status=429)] * 9, others=[checks.AtMostOk()]).verdict == "pass"


@pytest.mark.parametrize(
    ("change", "touched", "written", "verdict"),
    [
        (None, False, False, "inconclusive"),
        (None, True, False, "pass"),
        (None, None, None, "pass"),
        ("hidden", True, False, "inconclusive"),
        ("hidden", True, True, "pass"),
        ("hidden", None, None, "pass"),
        ("none", True, True, "pass"),
        ("none", None, None, "inconclusive"),
    ],
)
def test_the_store_behind_it_must_have_been_used(change, touched, written, verdict):
    stores = {"postgres": evidence.StoreUse("Postgres", touched, written)}
    round = evidence.Round(evidence.count_answers([WON]), {"web"}, stores, lambda name: False)
    assert evidence.weigh(Released(), checks.passed("", change=change), round, ["postgres"]).verdict == verdict


@pytest.mark.parametrize(
    ("keys", "paths", "options", "verdict"),
    [
        ([None] * 9, ["/EUR?id=1", "/EUR?id=2"], {}, "inconclusive"),
        ([None] * 9, ["/EUR?id=1", "/EUR?id=2"], {"ignore_query": ["id"]}, "fail"),
        ([None] * 9, ["/EUR?id=1", "/EUR?id=2"], {"ignore_query": True}, "fail"),
        ([None] * 9, ["/EUR?page=1", "/EUR?page=2"], {"ignore_query": False}, "pass"),
        ([None] * 9, ["/EUR?id=1"], {}, "pass"),
        ([None] * 2, ["/EUR/1", "/EUR/2"], {}, "inconclusive"),
        ("aabbcc", ["/rate?of=a&id=1", "/rate?of=a&id=2"], {}, "inconclusive"),
        ("aabbcc", ["/rate?of=a&id=1", "/rate?of=b&id=2"], {}, "pass"),
        ("aabb", ["/rate?of=1", "/rate?of=2"], {}, "pass"),
        ("ab", ["/a", "/b"], {}, "inconclusive"),
        ("aab", ["/b"], {}, "inconclusive"),
        ("aab", ["/a", "/b"], {}, "pass"),
    ],
)
def test_single_flight_needs_a_shared_fetch(keys, paths, options, verdict):
    calls = [call(path, 0) for path in paths]
    assert replay(checks.SingleFlight(**options), keyed(*keys), calls=[calls]).verdict == verdict


@pytest.mark.parametrize("check", [checks.AtMostOk(per_key=True), checks.RateLimit(limit=1, per=9, per_key=True)])
@pytest.mark.parametrize(("status", "verdict"), [(409, "pass"), (200, "fail")])
def test_a_batch_counts_for_each_of_its_keys(check, status, verdict):
    history = [op(keys=(1, 2, 2)), op(keys=(3,)), op(keys=(2, 4), status=status)]
    assert replay(check, history).verdict == verdict


def test_no_fair_race_with_clean_losers_is_inconclusive():
    rng = random.Random(9)
    for _ in range(60):
        stock, status = rng.randint(1, 4), rng.choice([400, 402, 404, 409, 410, 422])
        names = rng.sample(["web", "mobile"], rng.randint(1, 2))
        history = [op(names[0], key=at) for at in range(stock)]
        history += [op(name, key=9, status=status) for name in names for _ in range(rng.randint(1, 30))]
        rng.shuffle(history)
        for check in (
            checks.AtMostOk(names, stock),
            checks.Counter(names, by=-1, read=source(stock, 0)),
            checks.WithinLimit(names, at_least=0, read=source(stock, 0)),
            checks.ExactlyOnce(names, read=source([], list(range(stock)))),
        ):
            assert replay(check, history).verdict == "pass"
