"""Every task is dealt, and one that still never ran is no pass."""

import contextlib

import pytest

from loadgen import Steady
from loadgen.analysis.task_coverage import TaskCoverage
from loadgen.drive.cut_off import SleepOutlastsLoad, had_more_to_do
from loadgen.drive.messages import TaskProgress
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
    coverage.add([("visit", TaskProgress.RAN), ("visit", TaskProgress.UNRUN)])
    assert coverage.judge(Steady()).message.startswith("visit never ran")
    coverage.add([("visit", TaskProgress.SILENT), ("visit", TaskProgress.RAN)])
    assert coverage.judge(Steady()) is None


def test_a_task_must_send_or_measure_something_and_get_past_its_sleeps(cli, write):
    tasks = """
        scenario.task(name="early")(lambda user: None)
        scenario.task(name="own client")(lambda user: user.measure("lag", 0.1))
        scenario.task(name="thinks last")(lambda user: (user.get("/ok"), user.sleep(60)))
        scenario.task(name="halfway")(lambda user: (user.get("/ok"), user.sleep(60), user.get("/ok")))
    """
    done = cli("run", write("s.py", scenario_text(load="Shape(per_second=[(0, 40), (0.1, 40)], users=4)"), tasks))
    assert (done.code, done.variant()["schedule"]["silent"]) == (3, 1), done
    assert done.checks()["unrun tasks"]["message"].startswith("early ran, but never sent anything")
    assert ". halfway never got past a sleep" in done.checks()["unrun tasks"]["message"]


def think():
    raise SleepOutlastsLoad


def thinks_last_in_a_block():
    with contextlib.nullcontext():
        think()


def thinks_in_a_helper_and_goes_on():
    thinks_last_in_a_block()
    print("pay")


@pytest.mark.parametrize(("task", "more"), [(thinks_last_in_a_block, False), (thinks_in_a_helper_and_goes_on, True)])
def test_a_task_is_cut_off_only_if_a_call_would_have_followed(task, more):
    with pytest.raises(SleepOutlastsLoad) as raised:
        task()
    assert had_more_to_do(raised.value.with_traceback(raised.tb.tb_next)) == more
