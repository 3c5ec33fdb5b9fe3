"""Which samples count as stopping a loop or a hub, and which awaits as slow."""

from collections import Counter

import pytest

from loadgen.probe.code import Code, Frame
from loadgen.profiler.explain import Totals
from loadgen.profiler.explain.awaits import slow_awaits
from loadgen.profiler.explain.blocking import blocking_calls
from loadgen.profiler.spy import Samples, Thread


def library(file, function="f"):
    return Frame(f"/v/site-packages/{file}", 1, function)


LOOP = Frame("/usr/lib/python3.11/asyncio/runners.py", 1, "run")
GREENLET, HUB = library("gevent/baseserver.py"), library("gevent/hub.py", "run")
ORM, ROUTER = library("sqlalchemy/engine/default.py"), library("starlette/routing.py")


@pytest.fixture
def app(tmp_path):
    (file := tmp_path / "app.py").write_text("work()\nawait work()\n")
    return Code([tmp_path]), Frame(str(file), 1, "handle"), Frame(str(file), 2, "handle")


def found(code, order, *, running, requests):
    seen = [Thread(1, "", Counter(order), order)]
    totals = Totals(requests=requests, latency_s=1000, duration_s=len(order) / 50)
    return [
        stall.cause.tell(0) for stall in blocking_calls(Samples(wall=seen, cpu=seen if running else []), code, totals)
    ]


@pytest.mark.parametrize(("running", "count"), [(False, 1), (True, 0)])
def test_a_driver_that_waits_stops_the_hub_and_one_that_is_only_busy_does_not(app, running, count):
    code, call, _ = app
    findings = found(code, ([(ORM, call, GREENLET)] * 10 + [(HUB,)] * 30) * 3, running=running, requests=10)
    assert len(findings) == count
    for finding in findings:
        assert "gevent's hub" in finding.message and "psycogreen" in finding.message
        assert [(site.role, site.file) for site in finding.sites] == [("blocks at", call.file), ("inside", ORM.file)]


def test_computing_stops_the_loop_only_if_it_is_long_each_time(app):
    code, call, awaited = app

    def lines(frame, run, requests):
        order = ([(frame, LOOP)] * run + [(LOOP,)] * run * 3) * (40 // run)
        return [finding.line for finding in found(code, order, running=True, requests=requests)]

    assert lines(call, run=1, requests=50) == [1]
    assert lines(call, run=1, requests=5000) == []
    assert lines(awaited, run=1, requests=50) == []
    assert lines(call, run=10, requests=5000) == [1]


def test_the_two_frames_of_a_line_with_a_generator_expression_are_one_finding(app):
    code, call, _ = app
    order = [(call._replace(function="<genexpr>"), call, LOOP)] * 30 + [(call, LOOP)] * 20 + [(LOOP,)] * 50
    (finding,) = found(code, order, running=False, requests=10)
    assert "for 50% of the time, and no other" in finding.message


def test_a_loop_that_serves_one_request_holds_up_no_other(app):
    code, call, _ = app
    assert found(code, [(call, LOOP)] * 50, running=False, requests=10)
    assert not found(code, [(call, LOOP, library("asgiref/sync.py"))] * 50, running=False, requests=10)


def test_an_await_is_slow_only_in_a_request_and_where_nothing_else_explains_it(app):
    code, _, awaited = app

    def lines(*stack, known=()):
        totals = Totals(requests=10, latency_s=10, duration_s=1)
        return [cause.tell(0.9).line for cause in slow_awaits({1: {stack: 9.0}}, code, totals, known)]

    assert lines(library("httpx/_client.py"), awaited, ROUTER) == [2]
    assert lines(awaited, ROUTER, known={awaited[:2]}) == []
    assert lines(awaited) == []
    assert lines(library("asyncpg/connection.py"), awaited, ROUTER) == []
    assert lines(awaited, library("starlette/background.py"), ROUTER) == []
    assert lines(library("starlette/middleware/base.py"), awaited, library("uvicorn/protocols/http/h11_impl.py")) == []
