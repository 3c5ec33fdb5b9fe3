import sys
import threading
import time
from collections import Counter

import pytest

from loadgen.probe.code import Code, Frame
from loadgen.probe.inside.contention import ThreadLocks
from loadgen.profiler.explain import Totals, threads
from loadgen.profiler.explain.blocking import blocking_calls
from loadgen.profiler.explain.sources import Sources
from loadgen.profiler.spy import RATE, Samples, Thread

SOURCE = '''
def handle(db):
    """Never runs DELETE FROM
    items."""
    db.execute("""
        LOCK TABLE items
        IN EXCLUSIVE MODE""")
'''


def test_sql_over_several_lines_is_found_but_not_in_a_docstring(tmp_path):
    (file := tmp_path / "app.py").write_text(SOURCE)
    sources = Sources([Frame(str(file), 5, "handle")])
    assert sources.find("LOCK TABLE items IN EXCLUSIVE MODE").line == 5
    assert sources.find("DELETE FROM items") is None


@pytest.mark.parametrize(("cores", "uses"), [(1.5, ["135%"]), (3.0, ["270%", "30%"])])
def test_threads_that_wait_for_a_core_do_not_use_it(tmp_path, cores, uses):
    work, write = ((Frame(str(tmp_path / "app.py"), 1, name),) for name in ("work", "write"))
    seen = [Thread(1, "", Counter({work: 27 * RATE, write: 3 * RATE}))]
    totals = Totals(requests=1000, latency_s=200, duration_s=10)
    found = threads.hot_functions(Samples(wall=seen, cpu=seen), Code([tmp_path]), totals, cores)
    assert [stall.cause.tell(0).message.partition("uses ")[2].split()[0] for stall in found] == uses


@pytest.mark.parametrize(
    ("file", "function", "reported"),
    [
        ("threading.py", "Condition.notify", False),
        ("concurrent/futures/thread.py", "submit", False),
        ("threading.py", "Condition.wait", True),
        ("concurrent/futures/thread.py", "shutdown", True),
    ],
)
def test_handing_work_to_a_thread_is_no_finding_but_waiting_for_it_is(tmp_path, file, function, reported):
    stack = (
        Frame(f"/usr/lib/python3.11/{file}", 1, function),
        Frame(str(tmp_path / "app.py"), 1, "handle"),
        Frame("/usr/lib/python3.11/asyncio/runners.py", 1, "run"),
    )
    seen, code = [Thread(1, "", Counter({stack: 4 * RATE}))], Code([tmp_path])
    totals = Totals(requests=1000, latency_s=200, duration_s=10)
    assert bool(blocking_calls(Samples(wall=seen), code, totals)) == reported
    assert bool(threads.hot_functions(Samples(wall=seen, cpu=seen, gil=seen), code, totals)) == reported


@pytest.mark.parametrize("contended", [True, False])
def test_entering_a_condition_is_contention_but_waiting_on_it_is_not(contended):
    condition, done, locks = threading.Condition(), threading.Event(), ThreadLocks()

    def work():
        with condition:
            if contended:
                done.wait()
            else:
                condition.wait_for(done.is_set)

    workers = [threading.Thread(target=work, daemon=True) for _ in range(3)]
    for worker in workers:
        worker.start()
    expected, deadline = [(2, True)] if contended else [], time.monotonic() + 10
    while time.monotonic() < deadline:
        time.sleep(0.05)
        frames = sys._current_frames()
        found = locks.look({worker.ident: frames[worker.ident] for worker in workers})
        if (seen := [(len(lock.waiters), bool(lock.holder)) for lock in found]) == expected:
            break
    done.set()
    with condition:
        condition.notify_all()
    for worker in workers:
        worker.join()
    assert seen == expected
