"""Who waits for whom, saturation, layers and workers, from made-up evidence."""

from collections import Counter

import pytest

from loadgen.probe.code import Code, Frame
from loadgen.probe.locate import sender
from loadgen.probe.mailbox import Charge, Waits
from loadgen.profiler.explain import Totals, explain
from loadgen.profiler.spy import Samples, Thread
from loadgen.profiler.watch import ProfileEvidence
from loadgen.results.findings import Usage
from loadgen.stores.activity import Blocker, Wait
from loadgen.stores.wire import WireStep

TOTALS = Totals(requests=1000, latency_s=100, duration_s=2)
SOURCE = """\
@app.middleware("http")
async def stamp(request, call_next):
    return await call_next(request)
async def plain(scope):
    await app(scope)
async def handle():
    await steps()
"""


def library(file, function="f"):
    return Frame(f"/v/site-packages/{file}", 1, function)


LOOP = (Frame("/usr/lib/python3.11/asyncio/runners.py", 1, "run"), library("server/main.py"))
ROUTER, LAYER, SERVER = library("starlette/routing.py"), library("web/layer.py"), library("server/http.py")


@pytest.fixture
def app(write):
    file = str(write("app.py", SOURCE))
    return lambda line, function="f": Frame(file, line, function)


@pytest.fixture
def found(tmp_path):
    def found(evidence, *usage):
        evidence.names = evidence.names or {1: "the service"}
        return explain(evidence, list(usage), Code([tmp_path]), TOTALS)

    return found


def lock(number, seconds, at, *, behind=0, kind="lock", pid=1):
    figures = {"wait_seconds": seconds, "hold_seconds": 2, "instances": 1, "capacity": 1, "pid": pid}
    charges = [Charge((at,), (at,), behind, seconds)]
    return Waits(id=number, kind=kind, name=kind, created=(at,), waited_at=(at,), charges=charges, **figures)


def running(stacks, *, pid=1, views=("wall", "cpu", "gil")):
    return Samples(**{view: [Thread(pid, "main", Counter(stacks))] for view in views})


def using(cores, process="the service", name="service"):
    sizes = {"processes": 1, "peak_memory_bytes": 0, "peak_descriptors": 0}
    return Usage(name=name, process=process, cpu_cores=cores, busiest_process_cores=cores, **sizes)


def test_each_second_is_given_once_to_the_end_of_the_chain(found, app):
    waits = [lock(1, 40, app(3), behind=2, kind="threads"), lock(2, 38, app(5), kind="pool")]
    evidence = ProfileEvidence(waits=waits, probed=True)
    assert [(each.line, round(each.share, 2)) for each in found(evidence)] == [(5, 0.78)]
    evidence.activity("postgres").blocked[Wait("delete from t", "ShareLock", "a row", "")][Blocker()] = 2
    assert [(each.kind, round(each.share, 2)) for each in found(evidence)] == [("postgres", 0.8)]


def test_locks_that_wait_for_each_other_lose_no_time_and_count_none_twice(found, app):
    evidence = ProfileEvidence(waits=[lock(1, 90, app(3), behind=2), lock(2, 90, app(5), behind=1)], probed=True)
    assert [each.share for each in found(evidence)] == [0.5, 0.5]


@pytest.mark.parametrize(("seconds", "kind"), [(7, "time"), (40, "lock")])
def test_a_minor_wait_is_no_cause(found, app, seconds, kind):
    assert [each.kind for each in found(ProfileEvidence(waits=[lock(1, seconds, app(3))], probed=True))] == [kind]


@pytest.mark.parametrize(
    ("cores", "views", "samples", "words"),
    [
        (0.95, (), 0, "The service used 95% of a core"),
        (0.4, ("wall", "cpu"), 90, "ready to run for 90% of the time and got 40%"),
        (0.5, ("wall", "gil"), 60, "held the GIL for 60%"),
        (0.4, ("wall", "cpu", "gil"), 40, "No one cause"),
    ],
)
def test_a_process_that_is_out_of_cpu_is_named(found, cores, views, samples, words):
    [finding] = found(ProfileEvidence(samples=running({(SERVER, *LOOP): samples}, views=views)), using(cores))
    assert words in finding.message


@pytest.mark.parametrize(("cores", "kind"), [(0.95, "cpu"), (0.3, "pool")])
def test_a_pool_has_a_queue_only_because_its_process_is_out_of_cpu(found, app, cores, kind):
    samples = running({(SERVER, *LOOP): 1})
    evidence = ProfileEvidence(samples=samples, waits=[lock(1, 60, app(3), kind="pool")], probed=True)
    assert [each.kind for each in found(evidence, using(cores))] == [kind]


@pytest.mark.parametrize(("beneath", "kind"), [(LOOP, "blocking-call"), ((), "upstream")])
def test_a_slow_call_that_blocks_the_loop_is_one_finding(tmp_path, app, beneath, kind):
    code, stack = Code([tmp_path]), (library("requests/api.py"), app(7), *beneath)
    evidence = ProfileEvidence(samples=running({stack: 100}, views=["wall"]), probed=True)
    calls = [WireStep(store="upstream", text="GET /prices", started=1, finished=1.1)] * 20
    evidence.traffic.add_load(calls, lambda step: sender(stack, code), 0)
    assert [each.kind for each in explain(evidence, [], code, Totals(requests=20, latency_s=2, duration_s=2))] == [kind]


def test_a_costly_layer_is_named_at_the_function_that_it_runs(found, app):
    stacks = {(library(f"anyio/part{n}.py"), LAYER, SERVER, *LOOP): 5 for n in range(8)}
    stacks |= {(LAYER, app(3, "stamp"), LAYER, SERVER, *LOOP): 20, (ROUTER, app(5, "plain"), LAYER, *LOOP): 30}
    first = found(ProfileEvidence(samples=running(stacks)), using(0.9))[0]
    assert (first.kind, first.line) == ("cpu", 1) and "stamp (app.py:1) holds the GIL for 60%" in first.message


def test_middleware_does_not_answer_for_what_follows_it(found, app):
    passed_on = (ROUTER, app(5, "plain"), SERVER, *LOOP)
    stacks = {(library(f"web/part{n}.py"), *passed_on): 5 for n in range(12)}
    stacks[SERVER, app(5, "plain")] = 30  # py-spy read only a part of this one.
    assert [(each.kind, each.file) for each in found(ProfileEvidence(samples=running(stacks)), using(0.9))] == [
        ("cpu", None)
    ]


def test_a_handler_answers_for_its_many_small_calls(found, app):
    stacks = {(app(99, f"step{n}"), app(7, "handle"), ROUTER, SERVER, *LOOP): 9 for n in range(10)}
    [finding] = found(ProfileEvidence(samples=running(stacks)), using(0.9))
    assert (finding.line, round(finding.share, 2)) == (6, 0.9)


def test_what_slows_a_further_service_is_the_cause_of_the_await_that_calls_it(found, app):
    awaits, names = {1: {(app(7, "handle"), ROUTER): 95.0}}, {1: "the service", 2: "pricing"}
    [waiting] = found(ProfileEvidence(awaits=awaits, names=names, probed=True))
    [cause] = found(ProfileEvidence(awaits=awaits, names=names, probed=True, waits=[lock(1, 80, app(3), pid=2)]))
    assert (waiting.kind, waiting.process, cause.kind, cause.process) == ("await", "the service", "lock", "pricing")
    assert cause.message.startswith("In pricing: ")
    [busy] = found(ProfileEvidence(awaits=awaits, names=names, probed=True), using(0.1), using(0.95, "pricing"))
    assert (busy.kind, busy.process) == ("cpu", "pricing")


@pytest.mark.parametrize(
    ("rests_at", "in_job", "kind"), [(3, 95, "worker"), (3, 50, "time"), (7, 95, "time"), (0, 95, "time")]
)
def test_a_worker_is_named_only_if_it_is_known_to_have_had_no_rest(found, app, rests_at, in_job, kind):
    evidence = ProfileEvidence(names={1: "the service", 2: "mail"}, workers=["mail"], probed=True)
    evidence.samples = running({(app(7),): in_job, (app(3),): 100 - in_job}, pid=2, views=["wall"])
    evidence.at_rest = {"mail": [(app(rests_at),)]} if rests_at else {}
    assert [each.kind for each in found(evidence)] == [kind]
