"""Work that goes on after the load is a backlog only if it grows with the load's length."""

import asyncio
import itertools
from types import SimpleNamespace

import pytest

from loadgen import Rate
from loadgen.commands.capacity import activity
from loadgen.commands.capacity.backlog import Backlog
from loadgen.commands.capacity.late_work import LateWork, Rest, Sign, is_growth
from loadgen.commands.capacity.step_verdict import Assessment, with_backlog
from loadgen.commands.capacity.trials import Trials
from loadgen.commands.capacity.user_count import UserCount
from loadgen.results.result import Result
from loadgen.runner.context import execute
from loadgen.runner.options import Options
from loadgen.scenario.loader import find

WORKER, SERVICE, STORE = Sign("worker", "mailer"), Sign("service", "the service"), Sign("store", "redis")


def every(step_s, until_s, since_s=0.0):
    return [since_s + step_s * count for count in range(1, int((until_s - since_s) / step_s + 1e-9) + 1)]


@pytest.mark.parametrize(
    ("step", "control", "grows"),
    [
        pytest.param(every(0.1, 0.7), every(0.1, 0.2), True, id="10% too slow"),
        pytest.param(every(0.1, 0.2), every(0.1, 0.1), False, id="keeps up"),
        pytest.param(every(0.1, 2), every(0.1, 2, since_s=0.5), False, id="a constant delay"),
        pytest.param(every(0.1, 3), every(0.1, 2.2, since_s=0.5), True, id="too slow behind a delay"),
        pytest.param([0.05, 0.95], [0.05], False, id="a batch each second"),
        pytest.param([0.9, 1.9, 2.9], [0.9], True, id="too small a batch"),
        pytest.param([0.05, 1.1], [], False, id="a heartbeat"),
        pytest.param(every(0.1, 1.5), [0.1, 0.2, 0.3, 1.4], True, id="a heartbeat in the control"),
    ],
)
def test_only_work_that_grows_with_the_load_is_a_backlog(step, control, grows):
    assert is_growth(LateWork({STORE: step}), LateWork({STORE: control}).at_most_s, 4.5) == grows


@pytest.mark.parametrize(("step_s", "control_s", "grows"), [(3, 0.75, True), (3, 3, False), (1, 0.1, False)])
def test_a_check_that_passes_late_shows_a_backlog_that_nothing_else_does(step_s, control_s, grows):
    assert is_growth(LateWork({}, [step_s]), LateWork({}, [control_s]).at_most_s, 4.5) == grows


def ticks(period, until_s, jobs_until_s=0.0, phase=0):
    """An idle process wakes at each `period`th tick, and a busy one also once in each of the others."""
    return [
        (at_s, float((index + phase) % period == 0 or at_s <= jobs_until_s))
        for index, at_s in enumerate(every(0.05, until_s))
    ]


@pytest.mark.parametrize("period", [2, 10, 16, 20])
def test_a_process_that_polls_is_busy_only_beyond_that(period):
    rest = Rest.of([{WORKER: ticks(period, 1.25, phase=phase)} for phase in (period // 2, 0)], 1.25)
    assert rest.busy_moments(WORKER, ticks(period, 5)) == []
    assert 1.5 < rest.busy_moments(WORKER, ticks(period, 5, jobs_until_s=2))[-1] <= 2


def test_a_busy_worker_is_named_alone_and_one_that_polls_beside_a_busy_service():
    work = every(0.1, 2)
    assert LateWork({WORKER: work, SERVICE: work}, awake=["mailer", "idler"]).who() == ["mailer"]
    assert LateWork({WORKER: [], SERVICE: [0.1], STORE: work}, awake=["mailer"]).who() == ["mailer"]
    assert LateWork({WORKER: [], SERVICE: work}, awake=["mailer"]).who() == ["mailer", "the service"]


@pytest.mark.parametrize(("outlasted", "cause"), [(True, "backlog"), (False, "invariant")])
def test_a_check_that_failed_while_work_was_waiting_is_put_down_to_the_backlog(outlasted, cause):
    found = with_backlog(Assessment("fail", "invariant", "3 are missing", True), Backlog("", [], False, outlasted))
    assert (found.cause, found.final, "3 are missing" in found.reason) == (cause, True, True)


@pytest.mark.parametrize(("usual", "moves"), [(0, 2), (8, 0)])
def test_a_queue_of_long_jobs_is_waited_for_and_a_pool_of_idle_connections_is_not(monkeypatch, usual, moves):
    """Four jobs leave the queue after each eight looks, which take well over the usual pause."""
    looks, clock = itertools.count(), itertools.count(step=0.05)

    async def queued(pids):
        return {7: 8 - 4 * (next(looks) // 8)}

    monkeypatch.setattr(activity, "Probe", lambda *_, **__: SimpleNamespace(queued=queued))
    monkeypatch.setattr(activity, "_QUEUE_TICK_S", 0)
    service = SimpleNamespace(name="the service", tree=lambda: [SimpleNamespace(pid=7)])
    stage = SimpleNamespace(scratch="", workspace=SimpleNamespace(now=clock.__next__), processes=[service], workers=[])
    watch = activity.QueueWatch(usual)
    asyncio.run(activity.follow_queues(stage, watch, patience_s=5))
    assert len(watch.moved.get(SERVICE, [])) == moves


APP = """
    import asyncio, os

    slot, jobs = asyncio.Semaphore(int(os.environ["SLOTS"])), set()

    async def job():
        async with slot:
            await asyncio.sleep(float(os.environ["JOB_S"]))

    async def app(scope, receive, send):
        jobs.add(asyncio.create_task(job()))
        await send({"type": "http.response.start", "status": 202})
        await send({"type": "http.response.body"})
"""
SCENARIO = """
    from loadgen import Scenario, Service

    service = Service("{python} -m uvicorn jobs:app --port {port} --lifespan off")
    variants = {"queued": {"SLOTS": 1, "JOB_S": 0.1}, "delayed": {"SLOTS": 99, "JOB_S": 0.5}}
    scenario = Scenario("jobs", service=service, variants=variants)
    scenario.task(lambda user: user.post("/"))
"""


@pytest.mark.parametrize("variant", ["queued", "delayed"])
def test_a_backlog_in_the_memory_of_a_service_is_found_with_no_check(write, tmp_path, variant):
    write("jobs.py", APP)
    trials = []

    async def body(run):
        load = Rate(per_second=20, duration=1.2, users=5)
        trials.append(await Trials(run, run.plan(variant), []).rate(load, UserCount(5, 5), confirming=True))

    result = Result(verdict="inconclusive", command="capacity")
    execute(result, find(str(write("s.py", SCENARIO))), Options(out=tmp_path / "out"), body)
    backlog = trials[0].backlog
    assert (backlog and backlog.who) == (["the service"] if variant == "queued" else None), trials[0].step
    assert (trials[0].step.cause == "backlog") == (variant == "queued")
