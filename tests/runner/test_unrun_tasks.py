"""Every task is dealt, and one that still never ran is no pass."""

import pytest

from loadgen import Steady
from loadgen.analysis.task_coverage import TaskCoverage
from tests.servers import scenario_text

TASKS = """
    scenario.task(weight=10**6, name="common")(lambda user: user.get("/ok"))
    scenario.task(name="rare")(lambda user: user.get("/ok"))
    scenario.task(name="rarer")(lambda user: user.get("/ok"))
"""


@pytest.mark.parametrize(
    ("load", "unrun"),
    [
        ("Rate(per_second=30, duration=0.1, users=2)", None),
        ("Rate(per_second=20, duration=0.1, users=2)", "rarer never ran"),
        ("Burst(users=1, rounds=3)", None),
    ],
)
def test_three_turns_reach_three_tasks_however_light(cli, write, load, unrun):
    done = cli("run", write("s.py", scenario_text(load=load), TASKS))
    assert done.code == (3 if unrun else 0), done
    assert (unrun or "held over 3 requests") in done.result["reason"]


def test_a_task_has_run_if_any_process_ran_it_in_any_round_though_another_has_its_name():
    coverage = TaskCoverage()
    coverage.add([("visit", True), ("visit", False)])
    assert coverage.judge(Steady()).message.startswith("visit never ran")
    coverage.add([("visit", False), ("visit", True)])
    assert coverage.judge(Steady()) is None
