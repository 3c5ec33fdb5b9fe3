"""Each verdict here has a cause that the machine's noise cannot undo. test_step_verdict.py has the close calls."""

import contextlib
import os
import subprocess
import sys

import pytest

from tests.servers import RACES, already_up, scenario_text

# Each step starts its users anew, and none here needs the default thousand.
LOAD = "Rate(per_second=100, users=100)"
# The service is asked to wait less and less during each round, so that noise cannot pass for a growing queue.
EVER_QUICKER = """
    import collections, time

    started = collections.Counter()

    @scenario.before_round
    async def name_the_round(state):
        return time.monotonic()

    def get_ever_quicker(user):
        started[user.data] += 1
        share_left = 1 - started[user.data] / (user.load.per_second * user.load.duration + 1)
        user.get(f"/late/{0.02 + 0.3 * share_left:.3f}")
"""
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
    touched = write("touched", "")
    task = f"scenario.task(lambda user: os.utime({str(touched)!r}) or get_ever_quicker(user))"
    path = write("s.py", "import os", scenario_text(load=LOAD), EVER_QUICKER, task)
    with busy_cores(2 + os.cpu_count() // 8, touched):
        done = cli("capacity", path, "--at-least", 20, "--max", 20, "--duration", 0.8)
    found = done.result["capacity"]
    assert (done.code, found["per_second"], found["lower_bound"]) == (0, 20, True), done
    assert [step["level"] for step in found["steps"] if step["confirming"]][-1] == 20
    assert found["other_load"]["other_cores"] > 0.25 and "busy with other load" in done.result["reason"]


@pytest.mark.parametrize(("p50", "code"), [(0.001, 1), (30, 0)])
def test_run_warns_of_other_load_only_if_a_limit_on_speed_fails(cli, write, p50, code):
    touched = write("touched", "")
    task = f"scenario.task(lambda user: os.utime({str(touched)!r}) or user.get('/late/0.3'))"
    text = scenario_text(load="Steady(users=5, duration=0.5)", options=f"limits=Limits(p50={p50})")
    with busy_cores(2 + os.cpu_count() // 8, touched):
        done = cli("run", write("s.py", "import os", text, task))
    assert (done.code, "busy with other load" in " ".join(done.result["notes"])) == (code, code == 1), done


def test_a_service_that_loses_writes_under_load_gets_the_rate_at_which_it_is_correct(cli, write):
    """Only the highest rate overfills the buffer, which takes 40 writes."""
    task = """
        @scenario.task
        def call(user):
            for _ in range(5 if user.load.per_second == 39 else 1):
                user.post("/buffer")

        @scenario.before_round
        async def flush(state):
            await state.get("/buffer")

        scenario.check(checks.Counter(path="/count", name="kept"))
    """
    with already_up("-m", "uvicorn", "races:app", "--port", "{port}") as port:
        done = cli("capacity", write("s.py", BY_URL % port, task), "--at-least", 39, "--max", 40, "--duration", 0.1)
    found = done.result["capacity"]
    assert (done.code, "kept: " in done.result["reason"]) == (1, True), done
    assert 0 < found["per_second"] < 39, done
    for step in found["steps"]:
        assert (step["cause"] == "invariant") == (step["level"] == 39), done
    assert found["gave_out"].startswith("correctness") == (found["high"] == 39), done


def test_users_are_added_as_sleeps_need_them_up_to_the_scenarios_own_cap(cli, write):
    task = """
        @scenario.on_start
        def log_in(user):
            user.get("/ok")

        @scenario.task
        def call(user):
            get_ever_quicker(user)
            user.sleep(0.3)
    """
    path = write("s.py", scenario_text(load="Rate(per_second=80, duration=0.6, users=200)"), EVER_QUICKER, task)
    done = cli("capacity", path, "--at-least", 80, "--max", 80)
    first, *_, last = steps = done.result["capacity"]["steps"]
    assert (first["users"], first["cause"], done.code) == (20, "generator", 0), done
    assert any("the limit is the load's" in step["reason"] for step in steps) and 40 <= last["users"] <= 200, done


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
    path = write("s.py", scenario_text(load=LOAD), task)
    done = cli("capacity", path, "--at-least", 30, "--max", 31, "--duration", 0.4)
    assert (done.code, "were refused" in done.result["reason"]) == (1, True), done
    assert {step["level"] for step in done.result["capacity"]["steps"]} == {30, 10}
