import asyncio
import json
import os
import subprocess
import sys

import pytest

import loadgen
from tests.servers import scenario_text

CALL = """
    @scenario.task
    def call(user):
        user.get("/ok")
"""
MISHAPS = """
    from concurrent.futures import ThreadPoolExecutor

    @scenario.before_round
    async def restock(state):
        return object() if state.variant == "data-is-no-json" else state.variant

    @scenario.on_start
    def log_in(user):
        if user.data == "log-in-asserts":
            assert user.index

    @scenario.prepare
    def fill(user):
        if user.data == "set-up-errs":
            user.get("/status/500")

    @scenario.task
    def call(user):
        if user.data == "asserts":
            assert user.get("/ok", key=2**99).text == "no"
        elif user.data == "double-click":
            list(ThreadPoolExecutor(2).map(user.get, ["/late/0.1", "/late/0.1"]))
        elif user.data == "raises":
            user.get("/ok").json()
        elif user.data != "sends-nothing":
            user.get({"refused": "/status/404", "service-exits": "/exit"}.get(user.data, "/ok"))
"""
# Under each verdict, the variants of MISHAPS that get it, and from which check.
NEVER_A_PASS = {
    "fail": {"asserts": "tasks", "service-exits": "service"},
    "inconclusive": {
        "raises": "tasks",
        "refused": "load",
        "sends-nothing": "load",
        "log-in-asserts": "on_start",
        "set-up-errs": "prepare",
        "data-is-no-json": "before_round",
        "double-click": "tasks",
    },
}


def test_how_invariants_and_checks_end(cli, write):
    invariants = """
        import asyncio, os, sys

        @scenario.invariant
        async def holds(state):
            assert len(state.history) == 5 and len(state.all_history) == 5 * (state.round + 1)

        @scenario.invariant
        async def breaks_later(state):
            assert state.round == 0, f"round is {state.round}"

        @scenario.invariant
        async def returns(state):
            return False

        @scenario.invariant
        async def crashes(state):
            await state.postgres.fetch("select 1")

        @scenario.invariant
        async def exits(state):
            sys.exit(0)

        @scenario.invariant
        async def awaits_a_cancelled_task(state):
            os.system("echo from a program")
            task = asyncio.create_task(asyncio.sleep(9))
            task.cancel()
            await task

        @scenario.invariant
        async def fails_in_a_group(state):
            async with asyncio.TaskGroup() as group:
                group.create_task(breaks_later(state))

        scenario.check(checks.Counter("cal", path="/seen", field="total", name="errors"))
    """
    done = cli("run", write("s.py", scenario_text(), CALL, invariants), "--rounds", 3, "--json")
    assert json.loads(done.stdout) == done.result
    doubts = dict.fromkeys(["returns", "crashes", "exits", "awaits_a_cancelled_task", "errors (2)"], "inconclusive")
    assert done.verdicts() == {
        "holds": "pass",
        "breaks_later": "fail",
        "fails_in_a_group": "fail",
        "errors": "pass",
        **doubts,
    }
    broken = done.checks()["breaks_later"]
    assert (done.code, broken["round"], broken["expected"], broken["observed"]) == (
        1,
        1,
        "state.round == 0",
        "round is 1",
    )
    assert "the round has: call" in done.checks()["errors (2)"]["message"]


@pytest.mark.parametrize(("verdict", "code"), [("fail", 1), ("inconclusive", 3)])
def test_what_is_never_a_pass(cli, write, verdict, code):
    cases = NEVER_A_PASS[verdict]
    variants = {name: {} for name in cases}
    done = cli("run", write("s.py", scenario_text(options=f"variants={variants}"), MISHAPS))
    found = {name: (done.verdicts(name).get(check), done.variant(name)["verdict"]) for name, check in cases.items()}
    assert found == dict.fromkeys(cases, (verdict, verdict)), done
    assert (done.result["verdict"], done.code) == (verdict, code)


def test_hooks_feed_the_tasks_and_count_in_nothing(cli, write):
    hooks = """
        print("from the scenario")

        @scenario.before_round
        async def choose(state):
            return {"round": state.round}

        @scenario.on_start
        def log_in(user):
            user.vars["starts"] = user.vars.get("starts", 0) + 1
            user.get("/ok")

        @scenario.prepare
        def fill(user):
            user.vars["prepared"] = user.round
            user.get("/ok")

        @scenario.task
        def call(user):
            print("from a task")
            assert user.vars == {"starts": 1, "prepared": user.round} and user.data == {"round": user.round}
            user.get(f"/ok/{user.random.random()}", key=user.unique())

        scenario.check(checks.Counter(path="/seen", field="total"))
    """
    path = write("s.py", scenario_text(options="variants={'a': {}, 'b': {}}"), hooks)
    done = cli("run", path, "--rounds", 2, "--seed", 7, "--json")
    assert json.loads(done.stdout)["verdict"] == "pass", done
    assert done.variant("a")["requests"] == {"ok": 10, "failed": 0, "unknown": 0}
    first, second = ([op for op in done.history(name) if op["name"] == "call"] for name in "ab")
    assert {op["path"] for op in first} == {op["path"] for op in second}
    assert len({op["key"] for op in first + second}) == 20


def test_an_unknown_that_lands_in_a_later_round_raises_no_alarm(cli, write):
    task = """
        import asyncio

        @scenario.task
        def call(user):
            if user.round == 0 and user.index:
                user.post("/late/1.5", abandon_after=0.01)
            else:
                user.post("/late/0" if user.round == 0 else "/late/2")

        scenario.check(checks.Counter(path="/seen", field="late", max_unknown=1, name="lenient"))
        scenario.check(checks.Counter(path="/seen", field="late", name="strict"))
    """
    done = cli("run", write("s.py", scenario_text(), task), "--rounds", 2)
    assert done.verdicts() == {"lenient": "pass", "strict": "inconclusive", "errors": "pass"}, done


def test_limits(cli, write):
    task = """
        @scenario.task
        def call(user):
            user.get("/late/0.2" if user.index else "/status/500")
    """
    limits = "limits=Limits(error_rate=0.7, p50=0.001, p99=60, min_throughput=1000)"
    verdicts = cli("run", write("s.py", scenario_text(options=limits), task)).verdicts()
    assert (verdicts["errors"], verdicts["p99"], verdicts["p50"], verdicts["min_throughput"]) == (
        "pass",
        "inconclusive",
        "fail",
        "fail",
    )


def test_optimised_python_keeps_the_asserts_of_imported_helpers(cli, write):
    write(
        "helpers.py", "async def imported(state):\n    assert False\n\ndef call(user):\n    assert not user.get('/ok')"
    )
    path = write(
        "s.py", scenario_text(), "import helpers\nscenario.invariant(helpers.imported)\nscenario.task(helpers.call)"
    )
    done = cli("run", path, env=os.environ | {"PYTHONOPTIMIZE": "1"})
    assert done.verdicts() == {"tasks": "fail", "imported": "fail", "errors": "pass"}
    code = "import loadgen; loadgen.run('s.py')"
    in_process = subprocess.run([sys.executable, "-O", "-c", code], cwd=path.parent, capture_output=True, text=True)
    assert "has removed the asserts" in in_process.stderr


def test_the_python_entry_point_works_inside_an_event_loop_and_imports_no_locust(write, tmp_path):
    async def main():
        return loadgen.run(write("s.py", scenario_text(), CALL), users=3, out=tmp_path / "out")

    result = asyncio.run(main())
    assert (result.verdict, result.exit_code, result.variants[0].requests.ok) == ("pass", 0, 3)
    code = "import sys; from loadgen import *; import loadgen.cli; print({'locust', 'gevent'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
    with pytest.raises(loadgen.LoadgenError, match="no scenario file"):
        loadgen.run(tmp_path / "absent.py")
