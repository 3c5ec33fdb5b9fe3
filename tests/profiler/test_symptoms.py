"""Waiting that is slight, or only follows from something else, from made-up evidence."""

import pytest

from loadgen.probe.code import Code, Frame
from loadgen.probe.locate import sender
from loadgen.probe.mailbox import Waits
from loadgen.profiler.explain import explain
from loadgen.profiler.explain.totals import OperationTotals, Totals
from loadgen.profiler.watch import ProfileEvidence
from loadgen.stores.activity import IdleSessions
from loadgen.stores.wire import WireStep

STACK = (Frame("/env/site-packages/client/pool.py", 7, "acquire"), Frame("/shop/app.py", 3, "view"))
TOTALS = Totals(requests=100, latency_s=100, duration_s=10, operations={"view": OperationTotals(100, 0.3)})


def waiting(kind, **figures):
    evidence = ProfileEvidence(probed=True)
    evidence.waits = [Waits(id=1, kind=kind, name=kind, created=STACK, waited_at=STACK, charges=[], **figures)]
    return evidence


def kinds(evidence, code):
    return [finding.kind for finding in explain(evidence, [], code, TOTALS)]


@pytest.mark.parametrize(("waited", "held", "kind"), [(20, 15, "time"), (20, 45, "pool"), (60, 15, "pool")])
def test_a_short_queue_for_a_pool_that_mostly_has_room_is_no_finding(waited, held, kind):
    evidence = waiting("pool", wait_seconds=waited, hold_seconds=held, instances=1, capacity=5)
    assert kinds(evidence, Code([])) == [kind]


@pytest.mark.parametrize(("held", "ceiling", "words"), [(40, 12.5, "near 12 requests"), (80, 10, "never free")])
def test_a_ceiling_is_never_below_the_measured_rate(held, ceiling, words):
    evidence = waiting("pool", wait_seconds=60, hold_seconds=held, instances=1, capacity=5)
    [finding] = explain(evidence, [], Code([]), TOTALS)
    assert finding.ceiling_per_second == ceiling and words in finding.message


@pytest.mark.parametrize(("made_in", "kind"), [("__call__", "time"), ("SyncToAsync", "pool")])
def test_a_thread_that_django_makes_for_one_request_is_no_pool_and_a_shared_one_is(made_in, kind):
    evidence = waiting("threads", wait_seconds=60, hold_seconds=10, instances=1, capacity=1)
    evidence.waits[0].created = (Frame("/env/site-packages/asgiref/sync.py", 7, made_in),)
    assert kinds(evidence, Code([])) == [kind]


POLL = WireStep(store="postgres", text="select id from jobs", connection=7, started=1, finished=1.001)
CALL = WireStep(store="upstream", text="POST /mail", connection=7, started=1, finished=1.3)


@pytest.mark.parametrize(
    ("workers", "idle", "kind"), [({7}, 0, "time"), ((), 95, "time"), ({8}, 0, "n-plus-one"), ((), 10, "n-plus-one")]
)
def test_with_no_request_alone_a_poller_is_still_no_repeat(workers, idle, kind):
    evidence = ProfileEvidence()
    evidence.traffic.add_load([POLL] * 1000, lambda step: None, 0, workers=workers)
    evidence.traffic.discount([POLL] * idle, weight=10)
    totals = Totals(requests=100, latency_s=2, duration_s=10, operations={"view": OperationTotals(100, 0.02)})
    assert [finding.kind for finding in explain(evidence, [], Code([]), totals)] == [kind]


@pytest.mark.parametrize(("before_the_answer", "kind"), [([CALL], "upstream"), ([], "time")])
def test_a_call_that_only_follows_the_answer_costs_requests_nothing(before_the_answer, kind):
    evidence = ProfileEvidence()
    evidence.traffic.add_load([CALL] * 100, lambda step: None, 0)
    evidence.traffic.add_alone("view", 0.3, [(step, None) for step in before_the_answer])
    evidence.traffic.discount([], weight=10, later=[CALL])
    assert kinds(evidence, Code([])) == [kind]


@pytest.mark.parametrize(("instances", "expected"), [(8, ["upstream"]), (1, ["lock", "upstream"])])
def test_a_clients_locks_on_its_connections_are_charged_to_the_call(instances, expected):
    evidence, code = waiting("lock", wait_seconds=40, hold_seconds=9, instances=instances, capacity=1), Code([])
    calls = [WireStep(store="upstream", text="GET /prices", started=1, finished=1.3)] * 100
    evidence.traffic.add_load(calls, lambda step: sender(STACK, code), 0)
    assert sorted(kinds(evidence, code)) == expected


@pytest.mark.parametrize(("idle", "kind"), [(1, "time"), (5, "idle-transaction")])
def test_a_long_transaction_counts_only_where_connections_run_short(idle, kind):
    evidence = ProfileEvidence()
    evidence.activity("postgres").idle["select a from t"], evidence.activity("postgres").sessions = (
        IdleSessions(9 * idle, idle, 9),
        5,
    )
    assert kinds(evidence, Code([])) == [kind]


def test_a_transaction_that_ends_after_the_answer_still_has_its_pause():
    from types import SimpleNamespace as Fake

    from loadgen.profiler.explain.idle import pause_after

    def step(connection, started, finished, in_transaction=False):
        wire = Fake(connection=connection, started=started, in_transaction=in_transaction)
        return Fake(shape=object(), wire=wire, finished=finished)

    def pause(in_transaction):
        read, call = step(1, 0.0, 0.001, in_transaction), step(2, 0.002, 0.101)
        return pause_after("", Fake(find=lambda sql: read.shape, typical=lambda: {"work": Fake(steps=[read, call])}))

    assert round(pause(True).seconds, 3) == 0.1 and pause(True).meanwhile.wire.connection == 2
    assert pause(False) is None
