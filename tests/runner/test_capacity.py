import contextlib
import os
import subprocess
import sys

from tests.runner.calm import NEVER_STARVED, climbs_if
from tests.servers import RACES, already_up, scenario_text

# Each step starts its users anew, and none here needs the default thousand.
LOAD = "Rate(per_second=100, users=100)"
CALM = NEVER_STARVED, climbs_if("False")
BY_URL = f"from loadgen import *\nscenario = Scenario('s', service=Service(url='http://127.0.0.1:%d'), load={LOAD})"
TASK = """
    @scenario.task
    def call(user):
        user.post(%r)

    scenario.check(checks.Counter(path="/count", name="kept"))
"""


@contextlib.contextmanager
def busy_cores(count, file):
    """They are busy for half a second after each touch of the file."""
    code = """if True:
        import os, sys, time
        end = time.time() + 120
        while time.time() < end:
            if time.time() > os.path.getmtime(sys.argv[1]) + 0.5:
                time.sleep(0.01)
    """
    command = [sys.executable, "-c", code, file]
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            stack.callback(stack.enter_context(subprocess.Popen(command)).kill)
        yield


def test_it_passes_at_what_a_service_carries_and_warns_of_other_load(cli, write):
    """The first step meets a slight climb that a longer step does not repeat."""
    touched = write("touched", "")
    task = f"scenario.task(lambda user: os.utime({str(touched)!r}) or user.get('/ok'))"
    path = write("s.py", "import os", scenario_text(load=LOAD), task, NEVER_STARVED, climbs_if("step.duration_s < 2"))
    with busy_cores(2 + os.cpu_count() // 8, touched):
        done = cli("capacity", path, "--at-least", 20, "--max", 20, "--duration", 1)
    found = done.result["capacity"]
    assert (done.code, found["per_second"], found["lower_bound"]) == (0, 20, True), done
    assert [step["level"] for step in found["steps"] if step["confirming"]][-1] == 20
    assert [step["cause"] for step in found["steps"] if step["cause"] != "generator"] == ["climbing", None], done
    assert found["other_load"]["other_cores"] > 0.25 and "busy with other load" in done.result["reason"]


def test_a_service_that_loses_writes_under_load_gets_the_rate_at_which_it_is_correct(cli, write):
    """A long step fills the buffer from 100 a second."""
    flush = """
        import sys

        # This service needs no time to warm up or drain, and there are many steps.
        if trials := sys.modules.get("loadgen.commands.capacity.trials"):
            trials.WARM_UP_S = trials.DRAIN_S = 0.05

        @scenario.before_round
        async def flush(state):
            await state.get("/buffer")
    """
    with already_up("-m", "uvicorn", "races:app", "--port", "{port}") as port:
        path = write("s.py", BY_URL % port, TASK % "/buffer", flush, *CALM)
        done = cli("capacity", path, "--at-least", 110, "--max", 110, "--duration", 0.2)
    found = done.result["capacity"]
    assert (done.code, "kept: " in done.result["reason"]) == (1, True), done
    assert 0 < found["per_second"] <= 101, done
    for step in found["steps"]:
        sent = step["schedule"]["due"] - step["schedule"]["dropped"]
        assert (step["cause"] == "invariant") == (sent > 40), done
    *_, edge = (step for step in found["steps"] if step["level"] == found["high"])
    assert found["gave_out"].startswith("correctness") == (edge["cause"] == "invariant"), done


def test_users_are_added_as_sleeps_need_them_up_to_the_scenarios_own_cap(cli, write):
    task = """
        @scenario.on_start
        def log_in(user):
            user.get("/ok")

        @scenario.task
        def call(user):
            user.get("/ok")
            user.sleep(0.5)
    """
    calm = NEVER_STARVED, climbs_if("step.users <= 20")
    path = write("s.py", scenario_text(load="Rate(per_second=80, duration=0.6, users=200)"), task, *calm)
    done = cli("capacity", path, "--at-least", 80, "--max", 80)
    first, *_, last = done.result["capacity"]["steps"]
    assert (first["users"], first["cause"], done.code) == (20, "generator", 0), done
    assert "the limit is the load's" in first["reason"] and 40 <= last["users"] <= 200


def test_the_smallest_burst_that_breaks(cli, write):
    done = cli(
        "capacity",
        write("s.py", scenario_text(RACES), TASK % "/crowd"),
        "--users",
        "--at-least",
        12,
        "--max",
        14,
        "--rounds",
        2,
    )
    assert (done.code, done.result["capacity"]["breaks_at_users"], done.result["capacity"]["low"]) == (0, 13, 12), done


def test_a_url_needs_a_ceiling(cli, write):
    done = cli("capacity", write("s.py", BY_URL % 1, TASK % "/"))
    assert (done.code, "--max" in done.stderr) == (2, True)


def test_refused_work_is_not_carried_and_a_doubt_lower_down_does_not_undo_that(cli, write):
    task = """
        @scenario.task
        def call(user):
            user.get("/ok")
            user.get("/status/409")
            user.get("/status/409")

        @scenario.invariant
        async def needs_load(state):
            1 / (state.load.per_second >= 30)
    """
    path = write("s.py", scenario_text(load=LOAD), task, *CALM)
    done = cli("capacity", path, "--at-least", 30, "--max", 30, "--duration", 0.4)
    assert (done.code, "were refused" in done.result["reason"]) == (1, True), done
    assert {step["level"] for step in done.result["capacity"]["steps"]} == {30, 10}
