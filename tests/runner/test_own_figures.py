"""Measures and gauges."""

import math

import pytest

from loadgen import Scenario, Service
from loadgen.analysis.courses import course_of
from loadgen.analysis.gauges import GaugeReading, GaugeTally
from loadgen.drive.measurement import checked_measurement
from loadgen.errors import UsageError
from loadgen.history.operation import FaultRecord
from loadgen.results.figures import Generator, Requests
from loadgen.results.result import RoundResult
from loadgen.runner.gauges import source_of
from loadgen.scenario.gauge import Gauge
from tests.servers import scenario_text

LIMITS = "Limits(per={'lag': Limits(p50=1), 'quick': Limits(p50=1), 'never': Limits(p50=1), '*': Limits(p50=1.5)})"
TASK = """
    import datetime

    @scenario.prepare
    def set_up(user):
        user.measure("never", 0)

    @scenario.task
    def call(user):
        user.get("/ok")
        user.measure("lag", 2)
        user.measure("quick", 0.001)
        user.measure("unjudged", 9)

    @scenario.before_round
    async def fill(state):
        await state.redis.rpush("deep", *range(7))

    async def pass_a_job_on(state):
        await state.redis.pipeline().rpush("taken at once", 1).lpop("taken at once").execute()
        return datetime.timedelta(seconds=1.5)

    scenario.gauge("deep", redis="deep", at_most=6)
    scenario.gauge("shallow", redis="deep", at_most=7, at_least=7)
    scenario.gauge("empty", redis="taken at once", at_most=0, every=0.05)
    scenario.gauge("misspelt", redis="depe", at_most=6)
    scenario.gauge("<b>age", read=pass_a_job_on)
    scenario.gauge("missing", path="/status/404")
"""


def test_measures_and_gauges_are_judged_and_reported_and_are_no_requests(cli, write):
    options = f"redis=Redis(), limits={LIMITS}"
    text = scenario_text(options=options, env={"R": "{redis}"}, load="Rate(per_second=50, duration=0.4, users=5)")
    done = cli("run", write("s.py", text, TASK))
    variant, verdicts = done.variant(), done.verdicts()
    assert (done.code, variant["requests"]["ok"], len(done.history())) == (1, 20, 20), done
    assert variant["latency"]["max_s"] < 2 and [each["name"] for each in variant["operations"]] == ["call"]
    assert [
        (each["name"], each["count"], each["latency"]["p95_s"], each["verdict"]) for each in variant["measures"]
    ] == [
        ("lag", 20, 2, "fail"),
        ("quick", 20, 0.001, "pass"),
        ("unjudged", 20, 9, None),
    ]
    assert (verdicts["p50(lag)"], verdicts["limits(never)"]) == ("fail", "inconclusive")
    assert {each["name"]: (each["highest"], each["verdict"]) for each in variant["gauges"]} == {
        "deep": (7, "fail"),
        "shallow": (7, "pass"),
        "empty": (0, "pass"),
        "misspelt": (None, "inconclusive"),
        "<b>age": (1.5, None),
        "missing": (None, "inconclusive"),
    }
    assert "gave 404" in done.checks()["gauge(missing)"]["message"]
    reports = [(done.out / name).read_text() for name in ("summary.md", "junit.xml", "report.html")]
    for report in (done.stdout, *reports):
        assert "unjudged" in report and "9,000 ms" in report and "shallow" in report
    assert "The gauge deep" in reports[-1] and "The measure lag" in reports[-1] and "<b>age" not in reports[-1]


def a_round(faults=()):
    figures = {"errors": 0, "timeouts": 0, "throughput": 0, "latency": None, "generator": Generator()}
    return RoundResult(index=0, mode="timed", started_s=0, duration_s=3, requests=Requests(), faults=faults, **figures)


def verdict_of(readings, faults=(), by_limits=True):
    tally = GaugeTally(Gauge("queue", 5, None, 1, {}), "source")
    tally.add_round(a_round(faults), [GaugeReading(at_s, at_s, *rest) for at_s, *rest in readings])
    judgement = tally.judge(tally.figures(), by_limits=by_limits)
    return judgement and judgement.verdict


@pytest.mark.parametrize(
    ("readings", "verdict"),
    [
        ([(0, 0), (1.5, 5), (3, 0)], "pass"),
        ([(0, 0), (1.5, 6), (3, 0)], "fail"),
        ([(0, None), (1.5, 5), (3, None)], "pass"),
        ([(0, None), (1.5, None), (3, None)], "inconclusive"),
        ([(0, 0), (3, 0)], "inconclusive"),
        ([(0, 0), (1.5, None, "refused"), (3, 0)], "inconclusive"),
        ([(0, 6), (1.5, None, "refused"), (3, 0)], "fail"),
    ],
)
def test_a_gauge_passes_only_if_it_was_read_throughout(readings, verdict):
    assert verdict_of(readings) == verdict


def test_a_gauge_that_was_read_only_before_and_after_the_load_is_inconclusive():
    tally = GaugeTally(Gauge("queue", 5, None, 60, {}), "source")
    tally.add_round(a_round(()), [GaugeReading(0, 0, 0), GaugeReading(3, 3, 0)])
    assert "lower every=" in tally.judge(tally.figures(), by_limits=True).message


def test_a_shape_does_not_end_a_task_that_is_polling_for_its_measure(cli, write):
    text = """
        Shape.overtime_s = 0.2

        @scenario.task
        def job(user):
            for _ in range(user.vars.setdefault("polls", 1)):
                user.get("/ok")
                user.sleep(0.1)
            user.measure("lag", user.vars["polls"])
            user.vars["polls"] = 9
            user.get("/ok")
    """
    done = cli("run", write("s.py", scenario_text(load="Shape(users=[(0, 1), (0.5, 1)])"), text))
    assert done.variant()["measures"][0]["count"] == 2, done


def test_a_fault_excuses_a_failed_reading_and_a_profile_only_the_limit():
    fault = FaultRecord(fault="Kill", round=0, started=1, finished=2, excused_until=2, explains=(), detail="")
    assert verdict_of([(0, 0), (1.5, None, "refused"), (3, 0)], [fault]) == "pass"
    assert verdict_of([(0, 0), (1.5, 6), (3, 0)], by_limits=False) is None
    assert verdict_of([(0, 0), (1.5, None, "refused"), (3, 0)], by_limits=False) == "inconclusive"


def test_a_chart_keeps_the_peaks_of_a_long_round():
    points = course_of(a_round(), [(index, {1234: 9, 4321: -9}.get(index, 0)) for index in range(10_000)]).points
    assert len(points) <= 200 and {(1234, 9), (4321, -9)} <= set(points)


@pytest.mark.parametrize(("name", "seconds"), [("a", -0.1), ("a", math.nan), ("a", "1"), ("a", None), ("", 1), (1, 1)])
def test_a_measure_that_would_spoil_its_figures_is_refused(name, seconds):
    assert checked_measurement("a", 0, 0).seconds == 0
    with pytest.raises(ValueError, match=r"user\.measure"):
        checked_measurement(name, 0, seconds)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"redis": "q", "at_most": "5"}, "give a number"),
        ({"redis": "q", "at_most": math.nan}, "give a number"),
        ({"redis": "q", "at_most": 1, "at_least": 2}, "above at_most"),
        ({"at_most": 1}, "exactly one"),
        ({"redis": "q", "atmost": 1}, "at_most"),
    ],
)
def test_a_wrong_gauge_is_refused(options, said):
    scenario = Scenario("s", service=Service("app {port}"))
    with pytest.raises(UsageError, match=said):
        scenario.gauge("queue", **options)
        source_of(scenario.gauges[0])
