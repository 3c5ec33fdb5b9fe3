import random

import pytest

from loadgen import checks
from loadgen.checks.freshness import _ReadsAndWrites
from tests.checks.replay import op, replay, timeline


def random_run(rng):
    """Rounds on two keys, in which a read or the store now and then has an old value. Also the store's timeline."""
    rounds, stored, written, now = [], [], {"a": ["a0"], "b": ["b0"]}, 0

    def value(key):
        return rng.choice(written[key]) if rng.random() < 0.08 else written[key][-1]

    for _ in range(4):
        before, history = {key: values[-1] for key, values in written.items()}, []
        for _ in range(5):
            key, now = rng.choice("ab"), now + 1
            end = now + rng.choice([0.5, 0.5, 2.5])
            if rng.random() < 0.6:
                status = rng.choice([200, 200, 200, 409, 500])
                history.append(op("put", now, end, key=key, value=f"v{now}", status=status))
                written[key] += [f"v{now}"] * (status != 409)
            else:
                history.append(op("get", now, end, key=key, body=f'"{value(key)}"'))
        now += 3
        rounds.append(history)
        stored.append((before, {key: value(key) for key in written}))
    return rounds, stored


def test_the_writes_that_are_left_out_change_no_verdict(monkeypatch):
    def verdicts():
        rng, found = random.Random(4), []
        for _ in range(150):
            rounds, stored = random_run(rng)
            where = rng.choice([{}, {"read": timeline(*stored)}])
            kind, options = rng.choice([(checks.Linearizable, {}), (checks.NoStaleRead, {"grace": rng.choice([0, 6])})])
            found.append(replay(kind("get", "put", **options, **where), *rounds, hooks=rng.choice([(), [1]])).verdict)
        return found

    with_few = verdicts()
    monkeypatch.setattr(_ReadsAndWrites, "_earlier_for", lambda self, *_: self._earlier.writes)
    assert with_few == verdicts()
    assert min(with_few.count("pass"), with_few.count("fail")) > 10


@pytest.mark.parametrize("kind", [checks.NoStaleRead, checks.Linearizable])
def test_a_late_round_takes_no_more_work_than_an_early_one(kind):
    sizes = []

    class Measured(kind):
        def _anomalies(self, register):
            sizes.append(len(register.writes))
            return super()._anomalies(register)

    rounds = [[op("put", at, key=1, value=at), op("get", at + 2, key=1, body=str(at))] for at in range(0, 120, 4)]
    assert replay(Measured("get", "put"), *rounds).verdict == "pass"
    assert max(sizes) == 3
