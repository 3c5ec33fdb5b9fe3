import asyncio
import json
import random
import time
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from loadgen import Scenario, Service, Upstream, checks, faults
from loadgen.analysis import limits, upstreams
from loadgen.analysis.tally import tally
from loadgen.analysis.upstreams import with_limiting_fake
from loadgen.errors import UsageError
from loadgen.history.operation import Operation
from loadgen.results.figures import Generator, Latency, LateUpstream, Requests
from loadgen.results.findings import Finding
from loadgen.results.judgement import failed
from loadgen.stage.plan import make_plan
from loadgen.stage.state import State
from loadgen.stores.base import Lateness
from loadgen.stores.upstream.fake import FakeUpstream
from loadgen.stores.upstream.server import serve
from tests.checks.replay import op


def fake_of(routes=None, **settings):
    settings = Upstream(routes=routes, **{"delay": 0, **settings})
    return FakeUpstream("upstream:payments", settings, time.monotonic, Path(__file__).parent)


def served(fake, use):
    async def main():
        async with serve(fake), httpx.AsyncClient(base_url=fake.url, trust_env=False) as client:
            return await use(client)

    return asyncio.run(main())


def numbered(call):
    return 201, {"id": call.number}


def test_routes_answer_with_json_or_a_function_of_the_call():
    def echo(call):
        return 202, [call.params, call.query, call.headers["X-Who"], call.json()]

    routes = {"*": (404, {}), "PUT /a/{id}": echo, "PUT /a/me": {"me": True}, "DELETE /a/{id}": (204, None)}
    fake = fake_of(routes | {"POST /form": lambda call: call.form()})

    async def use(client):
        offer = {"X-Who": "ada", "Connection": "Upgrade", "Upgrade": "h2c"}
        return [
            await client.put("/a/x%2Fy?q=1", json={"n": 1}, headers=offer),
            await client.delete("/a/7"),
            await client.put("/a/me"),
            await client.post("/form", data={"a": "b c"}, headers={"Expect": "100-continue"}),
            await client.put("/a/7/more"),
        ]

    assert [(each.status_code, each.content and each.json()) for each in served(fake, use)] == [
        (202, [{"id": "x/y"}, {"q": "1"}, "ada", {"n": 1}]),
        (204, b""),
        (200, {"me": True}),
        (200, {"a": "b c"}),
        (404, {}),
    ]
    asked = (None, "/a/{id}", "PUT /a/{id}", "/a/7", "/a/x%2Fy?q=1", "/a/x%2Fy?q=2")
    assert [fake.calls(each) for each in asked] == [5, 3, 2, 1, 1, 0]
    assert (fake.effects(), fake.problem) == (4, "")


def test_calls_with_one_key_get_the_first_answer_even_in_flight_together():
    fake = fake_of({"POST /charges": numbered}, delay=0.05)

    async def use(client):
        calls = (client.post("/charges", headers={"Idempotency-Key": key}) for key in "aaab")
        return await asyncio.gather(*calls)

    ids = [each.json()["id"] for each in served(fake, use)]
    assert ids[0] == ids[1] == ids[2] != ids[3]
    assert (fake.calls("/charges"), fake.effects("/charges")) == (4, 2)


def test_a_key_that_comes_with_another_body_is_told():
    fake = fake_of()
    for body, is_told in ((b"1", False), (b"1", False), (b"2", True)):
        fake.answer("POST", "/charges", (b"", body), b"k")
        assert ("different bodies" in fake.warning) == is_told


def test_a_call_that_a_fault_failed_leaves_its_key_free_and_has_no_effect():
    ran = []
    fake = fake_of({"POST /charges": ran.append}, fail_first=1)
    assert [fake.answer("POST", "/charges", key=b"k")[0].status for _ in range(3)] == [503, 200, 200]
    assert len(ran) == fake.effects() == 1


def test_a_restore_forgets_the_keys_since_its_mark_and_no_others():
    fake = fake_of({"POST /charges": numbered})

    def repeats(*keys):
        return [fake.answer("POST", "/charges", key=key)[0].repeated for key in keys]

    async def main():
        async with fake.snapshots() as snapshots:
            empty, _, one = await snapshots.mark(), repeats(b"a"), await snapshots.mark()
            _, two = repeats(b"b", b"b"), await snapshots.mark()
            assert [(each.store, each.after) for each in await snapshots.changes(empty)] == [(fake.store, {"calls": 2})]
            expected = [(one, [True, False]), (empty, [False, False]), (two, [True, True]), (one, [True, False])]
            for mark, repeated in [*expected, (snapshots.without(two, empty, one), [False, True])]:
                await snapshots.restore(mark)
                assert repeats(b"a", b"b") == repeated

    asyncio.run(main())


def test_it_remembers_that_earlier_rounds_called_it():
    async def main():
        fake = fake_of()
        fake.answer("GET", "/by-the-setup-command")
        await fake.watch()
        mark = await fake.write_mark()
        assert await fake.touched() is False
        assert json.loads(fake.answer("GET", "/price")[1]) == {"path": "/price", "call": 1}
        fake.begin_round()
        assert await fake.touched() is True
        assert await fake.write_mark() != mark

    asyncio.run(main())


@pytest.mark.parametrize(
    ("path", "answer", "told"),
    [
        ("/charge?key=hidden", {}, "has no route for POST /charge. "),
        ("/charges", lambda call: call.params["id"], "test_upstream.py:"),
        ("/charges", lambda call: call.json(), "body is not JSON"),
        ("/charges", lambda call: ({}, 201), "(status, JSON)"),
        ("/charges", lambda call: random, "it is not JSON"),
    ],
)
def test_a_call_that_it_cannot_answer_is_told_in_later_rounds_too(path, answer, told):
    fake = fake_of({"POST /charges": answer})
    assert fake.answer("POST", path)[0].status == 501
    fake.begin_round()
    assert told in fake.problem
    assert "hidden" not in fake.problem


def test_a_count_of_a_path_that_no_route_has_is_refused():
    with pytest.raises(UsageError, match="Did you mean 'POST /v1/charges'"):
        fake_of({"POST /v1/charges": {}}).calls("/v1/charge")


@pytest.mark.parametrize(
    ("settings", "told"),
    [
        (lambda: Upstream(routes={"/charges": {}}), "a method and a path"),
        (lambda: Upstream(routes={"GET /a?b=1": {}}), "no query"),
        (lambda: Upstream(routes={"GET /a/:id": {}}), "a name of its own"),
        (lambda: Upstream(routes={"GET /{a}": {}, "GET /{b}": {}}), "match the same calls"),
        (lambda: Upstream(routes={"GET /a": divmod}), "one argument"),
        (lambda: Upstream(routes={"GET /a": asyncio.sleep}), "without `async`"),
        (lambda: {"upstreams": {"redis": Upstream()}}, "'redis' is taken"),
        (lambda: {"upstreams": {"a": Upstream()}, "services": {"a": Service("x")}}, "'a' is taken"),
        (lambda: {"upstreams": {"a": Upstream()}, "faults": [faults.UpstreamFails(upstream="b")]}, "from upstreams="),
    ],
)
def test_wrong_settings_are_refused(settings, told):
    def plan():
        scenario = Scenario("s", service=Service("x"), **settings())
        make_plan(scenario, "default", scenario.variant("default"), ())

    with pytest.raises(UsageError, match=told):
        plan()


def test_the_time_that_a_call_lay_unread_counts_as_lateness():
    fake = fake_of()

    async def use(client):
        reader, writer = await asyncio.open_connection(*fake.address)
        await client.get("/")
        fake.begin_round()
        writer.write(b"GET / HTTP/1.1\r\n\r\n")
        time.sleep(0.1)
        await reader.readline()
        writer.close()

    served(fake, use)
    assert fake.lateness.total_s > 0.09


@pytest.mark.parametrize(
    ("fetches", "charges", "named", "verdict"),
    [(1, 1, None, "pass"), (2, 3, None, "fail"), (1, 3, None, "inconclusive"), (1, 3, "payments", "fail")],
)
def test_single_flight_over_several_fakes_takes_only_a_get_for_a_fetch(fetches, charges, named, verdict):
    rates, payments = FakeUpstream("upstream:rates", Upstream(), time.monotonic, Path()), fake_of()
    for fake, method, count in ((rates, "GET", fetches), (payments, "POST", charges)):
        for _ in range(count):
            fake.answer(method, "/eur")
    stage, history = SimpleNamespace(stores={each.store: each for each in (rates, payments)}), [op(key="eur")] * 3
    (check := checks.SingleFlight(upstream=named)).reset()
    state = State(round=0, load=None, history=history, all_history=history, stage=stage)
    assert asyncio.run(check.judge(state)).verdict == verdict


def generator_after(calls, late_s, delay_s, busy_s=0):
    """Gives the generator's figures for a round of 10 s with 1,000 requests of 0.1 s."""
    lateness = Lateness()
    for _ in range(calls):
        lateness.add(late_s, delay_s)
    lateness.busy_s = busy_s
    figures = {"generator": Generator(), "requests": Requests(1000), "latency": latency_of(0.1)}
    round = SimpleNamespace(loaded_s=None, duration_s=10, **figures)
    upstreams.add_lateness(round, [SimpleNamespace(title="payments upstream", lateness=lateness)])
    return round.generator


def latency_of(seconds):
    return Latency(p50_s=seconds, p95_s=seconds, p99_s=seconds, max_s=seconds, total_s=1000 * seconds)


@pytest.mark.parametrize(
    ("calls", "late_s", "delay_s", "busy_s", "was_limit"),
    [
        (1000, 0.05, 0.02, 0, True),
        (1000, 0.05, 1.0, 0, False),
        (10, 0.05, 0.02, 0, False),
        (1000, 0.008, 0, 8, True),
        (1000, 0.008, 0, 1, False),
    ],
)
def test_a_fake_is_the_limit_if_it_is_often_late_or_always_busy(calls, late_s, delay_s, busy_s, was_limit):
    generator = generator_after(calls, late_s, delay_s, busy_s)
    assert generator.starved == was_limit == ("payments upstream" in limits.starvation(generator))


@pytest.mark.parametrize(
    ("busy_s", "limit_s", "verdict", "notes"),
    [(0.1, 1, "pass", 0), (0.1, 0.01, "inconclusive", 0), (8, 1, "inconclusive", 1)],
)
def test_a_fake_that_is_a_little_late_but_idle_leaves_a_met_limit_alone(busy_s, limit_s, verdict, notes):
    generator = generator_after(1000, 0.012, 0.02, busy_s)
    latencies = tally([Operation("buy", 0, 0, "GET", "/", "ok", 200, 0, 0.1)] * 100).blend().latencies
    assert limits.judge_latency("p95", limit_s, latencies, generator).verdict == verdict
    assert len(upstreams.notes_on_speed(generator)) == notes


def test_a_limit_is_not_failed_by_what_a_late_fake_can_have_added():
    generator = generator_after(1000, 0.005, 0.02)
    assert "5.0 ms" in upstreams.doubt_on_latency(generator, "p95", 0.004)
    assert not upstreams.doubt_on_latency(generator, "p95", 0.006)
    assert [limits.judge_throughput(each, 100, generator).verdict for each in (104, 110)] == ["inconclusive", "fail"]


@pytest.mark.parametrize(
    ("late_s", "took_s", "verdict"), [(0.3, 0.25, "inconclusive"), (0.3, 2, "fail"), (0.001, 0.001, "fail")]
)
def test_time_outs_of_a_late_fakes_making_are_not_the_services_errors(late_s, took_s, verdict):
    rounds = [SimpleNamespace(errors=1, generator=generator_after(1000, late_s, 0.02))]
    errors = failed("errors", expected=0, observed=1)
    assert upstreams.allow_for_a_late_fake(errors, rounds, [SimpleNamespace(latency=took_s)]).verdict == verdict


SERVICE = """
    import contextlib, os, sys, threading, urllib.request, uuid
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
    import redis

    MODE, lock, rates = os.environ["MODE"], threading.Lock(), {}
    cache = redis.from_url(os.environ["REDIS"]) if "REDIS" in os.environ else None

    def call(url, data=None, **headers):
        with contextlib.suppress(OSError):
            return urllib.request.urlopen(urllib.request.Request(url, data, headers)).read()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            order = self.path.rpartition("/")[2]
            with contextlib.nullcontext() if MODE == "wrong" else lock:
                if not cache and order not in rates:
                    rates[order] = call(f"{os.environ['RATES']}/rates/{order}")
            if not (cache and cache.get(order)):
                key = uuid.uuid4().hex if MODE == "wrong" else order
                path = "/v2/charges" if MODE == "unknown" else "/v1/charges"
                call(os.environ["PAYMENTS"] + path, b"amount=5", **{"Idempotency-Key": key})
                cache and cache.set(order, "paid")
            self.send_response(204)
            self.end_headers()

    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""
SCENARIO = """
    from loadgen import *

    env = {"PAYMENTS": "{payments}", "RATES": "{rates}", **%s}
    scenario = Scenario(
        "pay",
        service=Service("{python} service.py {port}", env=env),
        redis=Redis() if "REDIS" in env else None,
        upstreams={
            "payments": Upstream(routes={"POST /v1/charges": lambda call: (201, call.form())}, delay=0.002),
            "rates": Upstream(routes={"GET /rates/{order}": (203, {"rate": 2})}, delay=0.2),
        },
        variants={
            "wrong": {"MODE": "wrong"},
            "right": Variant(env={"MODE": "right"}, faults=[faults.UpstreamSlows(delay=0.01, upstream="payments")]),
            "unknown": {"MODE": "unknown"},
        },
        load=Burst(users=4, rounds=2),
    )

    @scenario.task
    def pay(user):
        user.post(f"/orders/o{user.round}", key=f"o{user.round}")
"""
CHECKS = """
    scenario.check(checks.SingleFlight(upstream="rates", name="rates"))

    @scenario.invariant
    async def charged_once(state):
        assert state.upstreams["payments"].effects("POST /v1/charges") == 1
"""


def test_checks_and_faults_reach_each_named_fake_and_a_swallowed_501_is_no_pass(cli, write):
    write("service.py", SERVICE)
    done = cli("run", write("s.py", SCENARIO % {}, CHECKS))
    assert done.verdicts("wrong") == {"rates": "fail", "charged_once": "fail", "errors": "pass"}, done
    assert done.variant("right")["verdict"] == "pass", done
    assert [each["detail"] for each in done.variant("right")["rounds"][0]["faults"]] == ["slowed 4 payments calls"]
    assert (done.code, done.variant("unknown")["verdict"]) == (4, "inconclusive")
    assert "The payments upstream has no route for POST /v2/charges" in done.result["reason"]


def test_an_invariant_that_breaks_late_within_settle_fails(cli, write):
    write("service.py", SERVICE)
    late = """
        import time

        scenario.settle, first_run = 1, []

        @scenario.invariant
        async def lasts(state):
            first_run.append(time.monotonic())
            assert time.monotonic() < first_run[0] + 0.8
    """
    done = cli("run", write("s.py", SCENARIO % {}, late), "--variant", "wrong", "--rounds", "1", "--no-serial")
    assert done.verdicts("wrong")["lasts"] == "fail", done


def test_explore_takes_a_repeated_key_for_no_second_effect(cli, write):
    write("service.py", SERVICE)
    done = cli("explore", write("s.py", SCENARIO % {"REDIS": "{redis}"}), "--variant", "wrong", "--variant", "right")
    assert [each["verdict"] for each in done.result["variants"]] == ["fail", "pass"], done
    assert "upstream:payments" in {step["store"] for step in done.result["races"][0]["steps"]}


@pytest.mark.parametrize(("busy", "kinds"), [(0.9, ["generator", "n-plus-one"]), (0.1, ["n-plus-one", "generator"])])
def test_a_late_fake_comes_before_the_services_own_fault_only_if_it_was_busy(busy, kinds):
    times = dict.fromkeys(["p99_s", "p95_s", "p50_s", "mean_s", "share"], 0.5)
    fake = LateUpstream(was_limit=True, busy=busy, calls_per_second=9, name="payments", **times)
    findings = [Finding(kind=kind, message="") for kind in ("upstream", "n-plus-one")]
    found = with_limiting_fake(findings, [SimpleNamespace(generator=Generator(upstream=fake))])
    assert [each.kind for each in found] == kinds
