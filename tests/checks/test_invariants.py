"""Invariants in which no assert runs, and rounds in which nothing is ok."""

from types import SimpleNamespace

import pytest

from loadgen import Burst, Scenario, Service, Steady, checks
from loadgen.runner.judging import Judges
from loadgen.scenario import helper_modules, loader
from tests.checks.replay import op, replay


@pytest.mark.parametrize(
    ("body", "status", "verdict"),
    [
        ("for bad in [o for o in state.history if o.status > 409]:\n        assert bad.status == 200", 409, "pass"),
        ("for bad in [o for o in state.history if o.status > 409]:\n        assert bad.status == 200", 410, "fail"),
        ("if state.round == 9:\n        assert state.history", 409, "inconclusive"),
        ("print(len(state.history) == 0)", 409, "inconclusive"),
    ],
)
def test_an_invariant_must_have_looked(write, tmp_path, body, status, verdict):
    head = 'from loadgen import Scenario, Service\nscenario = Scenario("s", service=Service("unused"))'
    scenario = loader.load(loader.find(write("s.py", head, f"@scenario.invariant\nasync def rule(state):\n    {body}")))
    helper_modules.start_afresh(tmp_path)
    assert replay(scenario.checks[0], [op(), op(status=status)]).verdict == verdict


@pytest.mark.parametrize(
    ("load", "loser", "sold_out"),
    [
        (Burst(), op("buy", status=409), True),
        (Burst(), op("buy", status=401), False),
        (Burst(), op("buy", status=500), False),
        (Burst(), op("read", status=404), False),
        (Steady(users=2, duration=1), op("buy", status=409), False),
    ],
)
def test_a_burst_may_find_the_stock_sold_out(load, loser, sold_out):
    scenario = Scenario("s", service=Service("unused"))
    scenario.check(checks.AtMostOk("buy"))
    state = SimpleNamespace(load=load, history=[loser])
    assert Judges(scenario).is_sold_out(state) == sold_out


def test_a_run_that_sells_out_passes_and_sees_a_loss_after_its_last_round(finished):
    run = finished("sold_out")
    assert {variant["name"]: variant["verdict"] for variant in run.result["variants"]} == {
        "sells-out": "pass",
        "never-sells": "inconclusive",
        "loses-late": "fail",
    }
