"""A timeline has, for each round, the state before it, after it, and just before the next round's hooks."""

import pytest

from loadgen import checks
from tests.checks.replay import op, replay, timeline

KEYS = [[op(key="a"), op(key="a")], [op(key="b"), op(key="b")]]
WRITES = [
    [op("put", at, key=key, value=f"v{key}"), op("get", at + 2, key=key, body=f'"v{key}"')]
    for at, key in ((0, "a"), (4, "b"))
]


def registers(kind):
    return lambda read: kind("get", "put", read=read)


# The state at the start, after a first round, after a loss, and after a second round without and with that loss.
CASES = {
    "ExactlyOnce": (checks.ExactlyOnce, KEYS, [], ["a"], [], ["a", "b"], ["b"]),
    "Idempotent": (checks.Idempotent, KEYS, [], ["a"], [], ["a", "b"], ["b"]),
    "Counter": (checks.Counter, KEYS, 0, 2, 0, 4, 2),
    "Conserved": (checks.Conserved, KEYS, [5, 5], [4, 6], [4, 5], [3, 7], [3, 6]),
    **{
        kind.__name__: (registers(kind), WRITES, {}, {"a": "va"}, {}, {"a": "va", "b": "vb"}, {"b": "vb"})
        for kind in (checks.NoStaleRead, checks.Linearizable)
    },
}


@pytest.mark.parametrize("name", CASES)
def test_a_loss_between_rounds_fails_and_a_reset_does_not(name):
    make, rounds, start, first, lost, second, second_after_loss = CASES[name]

    def verdict(later, before, after, hooks):
        return replay(make(read=timeline((start, first, later), (before, after))), *rounds, hooks=hooks).verdict

    assert verdict(first, first, second, hooks=()) == "pass"
    assert verdict(lost, lost, second_after_loss, hooks=["before_round"]) == "fail"
    assert verdict(first, lost, second_after_loss, hooks=()) == "fail"
    assert verdict(first, lost, second_after_loss, hooks=["before_round"]) == "pass"


@pytest.mark.parametrize(("status", "verdict"), [(500, "pass"), (409, "fail")])
def test_only_an_unknown_outcome_may_land_between_rounds(status, verdict):
    rounds = [op(key="a"), op(key="b"), op(key="c", status=status)], [op(key="d")]
    stored = timeline(([], list("ab"), list("abc")), (list("abc"), list("abcd")))
    assert replay(checks.ExactlyOnce(read=stored), *rounds).verdict == verdict
    assert replay(checks.Counter(read=timeline((0, 2, 3), (3, 4)), max_unknown=1), *rounds).verdict == verdict


@pytest.mark.parametrize(("later", "verdict"), [({"a": 1}, "pass"), ({"a": 2}, "fail")])
def test_a_late_second_fetch_is_counted(later, verdict):
    check = checks.SingleFlight(read=timeline(({}, {"a": 1}, later), (later, later | {"b": 1})))
    assert replay(check, *KEYS).verdict == verdict


@pytest.mark.parametrize(("later", "verdict"), [(["a"], "pass"), ([], "fail")])
def test_a_loss_after_the_last_round_fails(later, verdict):
    assert replay(checks.ExactlyOnce(read=timeline(([], ["a"], later))), KEYS[0]).verdict == verdict


@pytest.mark.parametrize(("later", "verdict"), [(2, "pass"), (1, "fail")])
def test_a_check_of_ones_own_does_not_count_a_round_twice(later, verdict):
    stored = timeline((0, 2, later), (2, 4))

    class RunningTotal(checks.Check):
        def reset(self):
            self.sent = []

        async def before(self, state):
            pass

        async def judge(self, state):
            self.sent += state.history
            if stored(state) == len(self.sent):
                return checks.passed("all are there")
            return checks.failed("some are not", expected=len(self.sent), observed=stored(state))

    assert replay(RunningTotal(), *KEYS).verdict == verdict
