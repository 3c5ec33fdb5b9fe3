import msgspec
import pytest

from loadgen import Burst, Locustfile, Rate, Scenario, Service, Shape, Steady
from loadgen.errors import UsageError
from loadgen.scenario.loads import Load

USERS = Shape(users=[(30, 100), (0, 200), (20, 200), (10, 0)])
RATE = Shape(per_second=[(0, 10), (40, 10), (20, 40)])


@pytest.mark.parametrize(
    ("load", "users", "rounds", "seconds", "unit", "steps"),
    [
        (Burst(users=9, rounds=4), 9, 4, 0, "users", []),
        (Steady(users=3, duration=5), 3, 1, 5, "users", [(5, 3, 3)]),
        (Rate(per_second=8, duration=5, ramp=2, ramp_from=1), 1000, 1, 5, "per_second", [(2, 1, 8), (3, 8, 8)]),
        (Locustfile("f.py", users=3, duration=5), 3, 1, 5, "users", []),
        (USERS, 200, 1, 60, "users", [(30, 0, 100), (20, 200, 200), (10, 200, 0)]),
        (RATE, 900, 1, 60, "per_second", [(40, 10, 10), (20, 10, 40)]),
        (Shape(users=[[0, 500], [0, 2.0], [1, 2]]), 2, 1, 1, "users", [(1, 2, 2)]),
    ],
)
def test_a_load_describes_itself_here_and_in_a_load_process(load, users, rounds, seconds, unit, steps):
    for each in (load, msgspec.msgpack.decode(msgspec.msgpack.encode(load), type=Load)):
        assert (each.users, each.round_count, each.seconds, each.unit) == (users, rounds, seconds, unit)
        assert list(each.steps()) == steps


def test_flags_scale_a_shape():
    assert USERS.overridden(users=10, duration=6).steps() == ((3, 0, 5), (2, 10, 10), (1, 10, 0))
    assert Shape(users=[(1, 1), (1, 100)]).overridden(users=5).steps() == ((1, 0, 1), (1, 1, 5))
    capped = RATE.overridden(users=7, duration=6)
    assert (capped.users, capped.steps()) == (7, ((4, 10, 10), (2, 10, 40)))


@pytest.mark.parametrize(
    ("load", "flags", "message"),
    [
        (USERS, {"rounds": 2}, "--rounds is for a Burst"),
        (USERS, {"duration": 0}, "duration=0"),
        (RATE, {"users": 10**6}, "users=1000000"),
        (Burst(), {"duration": 1}, "--duration is for a timed load"),
    ],
)
def test_a_flag_that_does_not_fit_is_refused(load, flags, message):
    with pytest.raises(UsageError, match=message):
        load.overridden(**flags)


def test_warm_ups():
    assert USERS.warm_up().steps() == ((7.5, 0, 100), (5, 200, 200), (2.5, 200, 0))
    assert Rate(per_second=10, duration=8).warm_up().seconds == 5
    assert (USERS.profiling_warm_up(1), Burst().profiling_warm_up(1)) == (None, None)
    assert RATE.profiling_warm_up(1).seconds == pytest.approx(1)


@pytest.mark.parametrize(("given", "users"), [(None, 80), (500, 500)])
def test_a_rate_logs_in_only_the_users_it_needs(given, users):
    load = Shape(per_second=RATE.per_second, users=given)
    scenario = Scenario("s", service=Service("true"), load=load)
    scenario.on_start(lambda user: None)
    assert scenario.load.users == scenario.measure.users == users


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give a list of (seconds, level)"),
        ({"users": 100}, "give a list of (seconds, level)"),
        ({"users": "30s:100"}, "give a list of (seconds, level)"),
        ({"per_second": []}, "as in per_second=["),
        ({"users": (30, 100)}, "step 1 is 30; each step is (seconds, level)"),
        ({"users": [(1, 2, 3)]}, "each step is (seconds, level)"),
        ({"users": [(1, 1), ("30s", 5)]}, "step 2: seconds='30s'"),
        ({"users": [(-1, 5)]}, "step 1: seconds=-1"),
        ({"users": [(1, 2.5)]}, "step 1: users=2.5; give a whole number"),
        ({"users": [(1, 10**6)]}, "to 100,000"),
        ({"per_second": [(1, float("nan"))]}, "step 1: per_second=nan"),
        ({"users": [(0, 5)]}, "last 0 seconds"),
        ({"users": [(5, 0), (0, 9)]}, "0 throughout"),
        ({"users": [(1, 1)] * 1001}, "at most 1,000"),
        ({"users": [(1, 1)], "per_second": [(1, 1)]}, "not both"),
        ({"users": 0, "per_second": [(1, 1)]}, "users=0"),
        ({"users": [(1, 1)], "arrivals": "poisson"}, "is for a shape of per_second"),
    ],
)
def test_a_bad_shape_says_what_is_wrong(options, message):
    with pytest.raises(UsageError) as raised:
        Shape(**options)
    assert message in str(raised.value)
