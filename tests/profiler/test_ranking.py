"""Repeats, leaks and the order of findings, from made-up evidence."""

import pytest

from loadgen.probe.code import Code
from loadgen.profiler.explain import explain, leaks, ranking
from loadgen.profiler.explain.sources import quote
from loadgen.profiler.explain.totals import OperationTotals, Totals
from loadgen.profiler.growth import Holdings, Sockets
from loadgen.profiler.watch import ProfileEvidence
from loadgen.results.findings import Finding, Statement
from loadgen.stores.activity import Blocker, IdleSessions, Wait
from loadgen.stores.wire import WireStep


def in_turn(store, texts, *, each_s=0.001, pipelined=False, **fields):
    starts = [1 + (0 if pipelined else 1.1 * each_s * n) for n in range(len(texts))]
    return [
        WireStep(store=store, text=text, started=start, finished=start + each_s, **fields)
        for text, start in zip(texts, starts, strict=True)
    ]


def explained(steps, evidence=None):
    """With no stacks. `slow` is a tenth of the requests, and nine tenths of latency is queueing."""
    evidence, latency_s = evidence or ProfileEvidence(), 0.001 + max(step.finished for step in steps) - 1
    for _ in range(10):
        evidence.traffic.add_load(steps, lambda step: None, 0)
    evidence.traffic.add_alone("slow", latency_s, [(step, None) for step in steps])
    evidence.traffic.add_alone("cheap", 0.001, [])
    operations = {"slow": OperationTotals(10, latency_s), "cheap": OperationTotals(90, 0.001)}
    totals = Totals(requests=100, latency_s=10 * (10 * latency_s + 0.09), duration_s=1, operations=operations)
    return explain(evidence, [], Code([]), totals)


@pytest.mark.parametrize(
    ("steps", "kind", "words"),
    [
        (in_turn("postgres", [f"select a from t where id = {n}" for n in range(30)]), "n-plus-one", "on t 30 times"),
        (in_turn("postgres", [f"select a{n} from t where id = 1" for n in range(30)]), "time", "in Postgres"),
        (in_turn("postgres", ["select a from t"] * 4), "time", "No one cause"),
        (in_turn("postgres", ["savepoint a"] * 30), "time", "`slow`"),
        (in_turn("redis", ["GET"] * 30, parameters=["user:ada@example.com"]), "n-plus-one", "`GET ?`"),
        (in_turn("redis", ["GET"] * 30, parameters=["user:1"], pipelined=True), "time", "in Redis"),
        (in_turn("upstream", [f"GET /prices/{n}?key=x" for n in range(9)]), "n-plus-one", "`GET /prices/?`"),
        (in_turn("upstream", ["GET /prices"], each_s=0.2), "upstream", "200 ms"),
        (in_turn("upstream", ["GET /prices"], each_s=0.002), "time", "for the upstream"),
    ],
)
def test_a_service_with_no_stacks_gets_its_cause_or_where_its_time_went(steps, kind, words):
    [finding] = explained(steps)
    assert finding.kind == kind and words in finding.message
    assert finding.operation == (None if kind == "time" else "slow")


@pytest.mark.parametrize(("alone", "named"), [({"slow": 0.1, "cheap": 0.001}, ["slow"]), ({}, [])])
def test_a_cheap_operation_that_always_queued_is_not_where_the_time_goes(alone, named):
    evidence, operations = ProfileEvidence(), {"slow": OperationTotals(10, 0.6), "cheap": OperationTotals(90, 0.5)}
    for name, latency_s in alone.items():
        evidence.traffic.add_alone(name, latency_s, [])
    [finding] = explain(evidence, [], Code([]), Totals(requests=100, latency_s=60, duration_s=3, operations=operations))
    assert [name for name in operations if f"goes to `{name}`" in finding.message] == named


@pytest.mark.parametrize(("pause_s", "found"), [(0.1, True), (0.001, False)])
def test_a_pause_in_a_transaction_counts_only_if_a_request_alone_makes_it_too(pause_s, found):
    steps = in_turn("postgres", ["select a from t", "commit"], in_transaction=True)
    steps[1].started, steps[1].finished = 1.001 + pause_s, 1.002 + pause_s
    evidence = ProfileEvidence()
    evidence.activity("postgres").idle["select a from t"], evidence.activity("postgres").sessions = (
        IdleSessions(4.5, 5, 0.2),
        5,
    )
    assert (explained(steps, evidence)[0].kind == "idle-transaction") == found


def test_a_row_lock_is_traced_to_the_holders_earlier_write():
    texts = ["update log set n = 1", "update t set a = 1", "select slow()", "delete from t"]
    evidence = ProfileEvidence()
    evidence.activity("postgres").blocked[Wait("delete from t", "ShareLock", "a row", "")][
        Blocker("", "", texts[2], False)
    ] = 1
    first = explained(in_turn("postgres", texts, in_transaction=True), evidence)[0]
    assert "holds it from `update t set a = ?` and meanwhile runs `select slow()`" in first.message


def test_queries_that_differ_only_in_their_columns_names_are_told_apart():
    traffic = ProfileEvidence().traffic
    traffic.add_load(in_turn("postgres", ["select 1 as a", "select 2 as b", "select 3 as b"]), lambda step: None, 0)
    assert (traffic.find("select ? as a").count, traffic.find("select ? as b").count) == (1, 2)


def test_a_large_cause_goes_before_a_larger_symptom_and_a_small_one_does_not():
    def order(share):
        cause, symptom = Finding(kind="scan", message="", share=share), Finding(kind="pool", message="", share=0.6)
        return [finding.kind for finding in ranking.rank([cause, symptom])]

    assert (order(0.3), order(0.1)) == (["scan", "pool"], ["pool", "scan"])


@pytest.mark.parametrize(
    ("kind", "share", "first"), [("cpu", 0.2, "postgres"), ("cpu", 0.8, "cpu"), ("scan", 0.3, "scan")]
)
def test_a_lock_seen_after_time_outs_goes_before_a_symptom_that_explains_little(kind, share, first):
    seen = Finding(kind="postgres", message="", statements=[Statement("blocked", "delete from t")])
    other = Finding(kind=kind, file="app.py", message="", share=share)
    measured = Finding(kind="postgres", message="", share=0.07, statements=seen.statements)
    assert ranking.join([seen], [other])[0].kind == ranking.join([seen], [other, measured])[0].kind == first
    assert ranking.join([], [other, measured])[0] is other


def test_a_long_statement_keeps_its_table_and_its_filter():
    columns, joins = ", ".join(f"t.column_{n}" for n in range(50)), " join u on u.id = t.u_id" * 20
    quoted = quote(f"select {columns} from things t{joins} where t.code = $1")
    assert len(quoted) < 220 and "from things" in quoted and quoted.endswith("where t.code = $1`")


def connections(ports_at, store="postgres", errors=0):
    sockets = [Sockets(n / 4, {store: {(1, port) for port in ports_at(n)}}, 10) for n in range(17)]
    growth = leaks.Growth(sockets=sockets, at_rest={4.0}, requests=1000, errors=errors, users=10, slowest_s=0.1)
    return bool(list(leaks.connections(growth)))


def test_connections_that_pile_up_are_a_leak_and_a_pool_is_not():
    assert connections(lambda n: range(10 * n))
    assert connections(lambda n: range(10 * (n - n % 8), 10 * n))  # Collected now and then.
    assert connections(lambda n: range(300 * bool(n)), errors=50)  # Refused from then on.
    assert not connections(lambda n: range(60 * bool(n)))
    assert not connections(lambda n: range(100))
    assert not connections(lambda n: range(10 * n, 10 * n + 10 * (0 < n < 16)))  # One for each request, and closed.
    assert not connections(lambda n: range(100 * n, 100 * n + 100 * (0 < n < 16)), "upstream")


@pytest.mark.parametrize(("field", "unit"), [("descriptors", 1), ("threads", 1), ("memory_bytes", 2**20)])
def test_what_keeps_growing_is_a_leak_and_what_fills_once_or_is_given_back_is_not(field, unit):
    def found(value_at):
        readings = [Holdings(processes=1, python=True, **{field: unit * value_at(n)}) for n in range(17)]
        return len(leaks.of_process(leaks.Growth(readings, requests=1000, users=10)))

    assert found(lambda n: 10 * n) == 1
    assert found(lambda n: min(20 * n, 150)) == found(lambda n: 10 * n * (n < 16)) == found(lambda n: n) == 0
