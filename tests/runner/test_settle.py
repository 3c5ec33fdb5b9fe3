import asyncio
from types import SimpleNamespace

import pytest

from loadgen import Burst, Scenario, Service, State
from loadgen.runner import judging
from tests.checks.replay import op, stage_of


@pytest.mark.parametrize(
    ("settle", "lands_at", "verdict"),
    [(0, [1], "fail"), (5, [1], "pass"), (5, [6], "fail"), (5, [1, 2], "fail"), (5, [4.95], "pass")],
)
def test_a_count_must_reach_the_right_value_and_stay_there(monkeypatch, settle, lands_at, verdict):
    clock = SimpleNamespace(now=0.0)

    async def sleep(seconds):
        clock.now += max(seconds, 0.001)

    monkeypatch.setattr(judging, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(judging.asyncio, "sleep", sleep)
    scenario = Scenario("s", service=Service("unused"), settle=settle)

    @scenario.invariant
    async def once(state):
        assert sum(at <= clock.now for at in lands_at) == 1

    state = State(round=0, load=Burst(), history=[op()], all_history=[], stage=stage_of(scenario))
    assert asyncio.run(judging.Judges(scenario).judge(state))["once"].verdict == verdict
    assert clock.now <= settle + 0.01
