"""Single tasks on command, against a real service and load process."""

import asyncio
import textwrap

import pytest

from loadgen.results.result import Result
from loadgen.runner.commander import Commander
from loadgen.runner.context import execute
from loadgen.runner.options import Options
from loadgen.scenario.loader import find

SERVICE = """
    import http.server, sys, threading

    pair = threading.Barrier(2, timeout=20)

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            if self.path == "/meet":
                pair.wait()
            if self.path == "/hang":
                threading.Event().wait(30)
            self.send_response(200)
            self.send_header("Set-Cookie", "visited=" + self.headers.get("Cookie", "=").partition("=")[2] + "x")
            self.send_header("Content-Length", "0")
            self.end_headers()

    http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""
SCENARIO = """
    import threading
    from loadgen import Burst, Scenario, Service

    scenario = Scenario("commands", service=Service("{python} service.py {port}"), load=Burst(users=3))

    @scenario.before_round
    async def number(state):
        return state.round

    @scenario.on_start
    def start(user):
        user.vars.update(cart=[], lock=threading.Lock(), prepared=[])

    @scenario.prepare
    def prepare(user):
        user.vars["prepared"].append(user.data)

    @scenario.task
    def remember(user):
        user.vars["cart"].append(user.random.random())
        user.headers["X-Count"] = user.headers.get("X-Count", "") + "i"
        user.get("/", value=[user.vars["cart"], user.unique(), user.cookies, user.headers, user.vars["prepared"]])

    @scenario.task
    def meet(user):
        assert user.get("/meet").status == 200 + user.index

    @scenario.task
    def hang(user):
        user.get("/")
        user.get("/hang")
"""


async def command(commander, seen):
    async def remember(user):
        return (await commander.perform(user, "remember")).operations[0].value

    await commander.set_up([0, 1])
    await commander.set_up([0, 1])
    await commander.save([0, 1])
    seen["first"] = [await remember(0), await remember(1), await remember(0)]
    await commander.restore([0, 1])
    other = await remember(1)
    seen["again"] = [await remember(0), other, await remember(0)]
    seen["left out"] = await remember(2)
    seen["met"] = await asyncio.gather(commander.perform(0, "meet"), commander.perform(1, "meet"))
    paused = asyncio.Event()

    async def between():
        paused.set()

    hanging = asyncio.create_task(commander.perform(0, "hang", between))
    await paused.wait()
    await remember(1)  # Orders keep their order, so user 0 has been told to go on.
    hanging.cancel()
    await asyncio.wait([hanging])
    seen["after"] = await commander.perform(0, "remember")


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder, seen = tmp_path_factory.mktemp("commands"), {}
    (folder / "service.py").write_text(textwrap.dedent(SERVICE))
    (folder / "scenario.py").write_text(textwrap.dedent(SCENARIO))

    async def body(run):
        async with run.session(run.scorecard(run.plan(run.only_variant(None)), run.scenario.load)) as session:
            await command(Commander(session), seen)
            seen["history"] = list(session.writer.since(0))

    execute(Result(verdict="inconclusive"), find(folder / "scenario.py"), Options(out=folder / "run"), body)
    return seen


def test_restored_users_repeat_themselves_in_any_order(seen):
    assert seen["again"] == seen["first"]
    assert len({unique for _, unique, *_ in seen["first"]}) == 3
    assert seen["first"][0][2:4] == [{}, {"X-Count": "i"}]
    assert seen["first"][2][2:4] == [{"visited": "x"}, {"X-Count": "ii"}]


def test_each_set_up_is_a_new_round_for_the_named_users(seen):
    assert (seen["first"][0][-1], seen["left out"][-1]) == ([0, 1], [0])


def test_two_tasks_are_in_flight_together_and_keep_their_own_asserts(seen):
    assert [[(each.user, each.status) for each in done.operations] for done in seen["met"]] == [[(0, 200)], [(1, 200)]]
    assert [[problem.proven for problem in done.problems] for done in seen["met"]] == [[], [True]]


def test_a_cancelled_task_leaves_its_user_fit_for_another(seen):
    assert [each.outcome for each in seen["history"] if each.path == "/hang"] == ["unknown"]
    assert [(each.name, each.status) for each in seen["after"].operations] == [("remember", 200)]
    assert not seen["after"].problems
