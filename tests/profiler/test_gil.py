"""A wait for the GIL is charged to the code that holds it. The samples are modelled on recorded ones."""

from collections import Counter

import pytest

from loadgen.probe.code import Code, Frame
from loadgen.probe.mailbox import Charge, Waits
from loadgen.profiler.explain import Totals, explain
from loadgen.profiler.explain.threads import hot_functions
from loadgen.profiler.spy import Samples, Thread
from loadgen.profiler.watch import ProfileEvidence

LOOP = (Frame("/usr/lib/python3.11/asyncio/runners.py", 118, "run"),)
SUBMIT = Frame("/v/site-packages/anyio/_backends/_asyncio.py", 895, "submit")
HAND_OVER = (SUBMIT, Frame("/v/site-packages/starlette/concurrency.py", 34, "run_in_threadpool"), *LOOP)
ASLEEP = (Frame("/usr/lib/python3.11/threading.py", 324, "wait"),)
SOURCE = "sum(range(10**6))\ntime.sleep(0.1)\nawait anyio.to_thread.run_sync(work)\n"


@pytest.fixture
def app(tmp_path):
    (file := tmp_path / "app.py").write_text(SOURCE)
    return [Frame(str(file), line, name) for line, name in enumerate(("crunch", "nap", "hand_over"), 1)]


@pytest.fixture
def found(tmp_path, app):
    def found(stack, *, computing, requests, waits=()):
        """For two seconds the loop spends 40% of its time at `stack`, beside 30 threads that sleep."""

        def thread(name, order):
            return Thread(1, name, Counter(order), order)

        busy = [thread("worker", [(app[0],)] * 80)] if computing else []
        wall = [thread("main", ([stack] * 10 + [LOOP] * 15) * 4), thread("idle", [ASLEEP] * 3000), *busy * computing]
        samples = Samples(wall=wall, cpu=busy, gil=[*busy, thread("idle", [ASLEEP])])
        evidence = ProfileEvidence(samples=samples, waits=list(waits), probed=True)
        findings = explain(evidence, [], Code([tmp_path]), Totals(requests=requests, latency_s=90, duration_s=2))
        return [(finding.kind, finding.line) for finding in findings]

    return found


def test_a_loop_that_waits_for_the_gil_is_a_symptom_of_the_threads_that_compute(found, app):
    assert found(HAND_OVER, computing=4, requests=160) == [("cpu", 1)]
    assert found((SUBMIT, app[2], *LOOP), computing=4, requests=160) == [("cpu", 1)]


def test_the_same_wait_blocks_the_loop_if_no_thread_computes_or_it_is_too_long_for_the_gil(found):
    assert found(HAND_OVER, computing=0, requests=160) == [("blocking-call", 34)]
    assert found(HAND_OVER, computing=4, requests=8) == [("blocking-call", 34), ("cpu", 1)]


@pytest.mark.parametrize(("library", "named"), [("server", False), ("client", True)])
def test_the_server_that_runs_the_loop_does_not_block_it_and_another_library_does(found, library, named):
    send, run = (
        Frame(f"/v/site-packages/{library}/http.py", 7, "send"),
        Frame("/v/site-packages/server/main.py", 1, "run"),
    )
    assert (("blocking-call", 7) in found((send, *LOOP, run), computing=0, requests=160)) == named


@pytest.mark.parametrize("requests", [4, 1000], ids=["in each request", "in few of many"])
def test_a_real_blocking_call_beside_busy_threads_is_still_named(found, app, requests):
    assert found((app[1], *LOOP), computing=4, requests=requests) == [("blocking-call", 2), ("cpu", 1)]


@pytest.mark.parametrize(("computing", "holder_naps", "named"), [(4, False, False), (0, False, True), (4, True, True)])
def test_a_librarys_lock_is_no_cause_while_its_holder_only_waits_for_the_gil(found, app, computing, holder_naps, named):
    doing = (app[1], *HAND_OVER) if holder_naps else HAND_OVER
    figures = {"wait_seconds": 27, "hold_seconds": 1.2, "instances": 1, "capacity": 1}
    charges = [Charge(HAND_OVER, doing, 0, 27)]
    waits = Waits(id=1, kind="lock", name="lock", created=(), waited_at=HAND_OVER, charges=charges, pid=1, **figures)
    assert (("lock", 34) in found(LOOP, computing=computing, requests=160, waits=[waits])) == named


@pytest.mark.parametrize(("with_gil", "words"), [(45, "holds the GIL for 45%"), (0, "uses 20% of a core")])
def test_threads_that_look_busy_while_they_queue_do_not_hide_the_one_with_the_gil(tmp_path, app, with_gil, words):
    runnable = [Thread(1, "", Counter({(app[0],): 200, ASLEEP: 300}))]
    samples = Samples(wall=runnable, cpu=runnable, gil=[Thread(1, "", Counter({(app[0],): with_gil}))])
    [stall] = hot_functions(samples, Code([tmp_path]), Totals(requests=90, latency_s=60, duration_s=2), cores=0.5)
    assert words in stall.cause.tell(0).message
