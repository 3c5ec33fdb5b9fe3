import msgspec
import pytest

from loadgen import Limits, Rate, Scenario, Service, Shape
from loadgen.commands.capacity.bottleneck import beside_measured
from loadgen.commands.capacity.bracket import Bracket
from loadgen.commands.capacity.overload import lowest_incorrect, rate_once_behind
from loadgen.commands.capacity.queueing import read_queueing
from loadgen.commands.capacity.rate import disturbance, starting_load, step_lengths
from loadgen.commands.capacity.step_verdict import missed_floors, turned_away, with_offered_floors
from loadgen.commands.capacity.user_count import UserCount
from loadgen.history.operation import Operation
from loadgen.results.capacity import CapacityStep, OtherLoad
from loadgen.results.figures import OperationFigures, Requests, ScheduleFigures
from loadgen.results.findings import Finding


@pytest.mark.parametrize("truth", [0, 1, 7, 99, 100, 383, 4999, 5000, 10**6])
@pytest.mark.parametrize("start", [1, 100, 5000])
def test_the_bracket_closes_on_the_truth(truth, start):
    bracket, tried = Bracket(start, most=5000, precision=0.04), []
    while level := bracket.next_level():
        tried.append(level)
        bracket.record(level, level <= truth)
    assert len(set(tried)) == len(tried) < 22
    assert max(tried) <= 5000
    assert min(truth, 5000) / 1.04 - 1 < bracket.low <= truth
    assert (bracket.high is None) == (truth >= 5000)


def queue(rate, capacity, stall_at=None, status=200):
    """One server, first come first served, for 3 s."""
    free = 0.0
    for index in range(3 * rate):
        due = index / rate
        free = max(free, due) + 1 / capacity + (index == stall_at) * 0.5
        yield Operation("a", 0, 0, "GET", "/", "ok" if status == 200 else "failed", status, due, free, due=due)


@pytest.mark.parametrize(
    ("history", "climbing"),
    [
        (queue(399, 400), False),
        (queue(412, 400), True),
        (queue(100, 400, stall_at=150), False),
        (queue(100, 400, stall_at=240), False),
    ],
)
def test_only_a_growing_queue_is_climbing(history, climbing):
    assert read_queueing(history, 0, 3).climbing == climbing


def test_a_climb_of_a_few_milliseconds_is_slight_and_a_queue_is_not():
    def climb(step_s):
        history = [
            Operation("a", 0, 0, "GET", "/", "ok", 200, i / 80, i / 80 + 0.02 + i // 6 * step_s, due=i / 80)
            for i in range(24)
        ]
        return read_queueing(history, 0, 0.3)

    assert (climb(0.004).slight, climb(0.004).climb) == (True, "its median went from 24 to 32 ms")
    assert (climb(0).slight, climb(0).climb) == (False, None)
    overloaded = read_queueing(queue(412, 400), 0, 3)
    assert (overloaded.slight, overloaded.climb.startswith("the requests waiting")) == (False, True)


def test_requests_turned_away_are_not_carried():
    assert (
        read_queueing(queue(10, 400, status=429), 0, 3).shed,
        read_queueing(queue(10, 400, status=404), 0, 3).shed,
    ) == (30, 0)


def test_a_refusal_counts_unless_the_task_allowed_it():
    history = [msgspec.structs.replace(op, allowed=op.due >= 1) for op in queue(10, 400, status=409)]
    assert read_queueing(history, 0, 3).refused == 10


def test_an_overload_is_seen_where_all_requests_finish_together_once_the_load_stops():
    history = [Operation("a", 0, 0, "GET", "/", "ok", 200, index / 100, 3.5, due=index / 100) for index in range(300)]
    assert read_queueing(history, 0, 3).climbing


@pytest.mark.parametrize(
    ("status", "refused", "allowed", "capped", "carried"),
    [
        (409, 94, False, False, False),
        (302, 94, False, False, False),
        (404, 800, False, False, False),
        (409, 8, False, False, True),
        (409, 700, True, False, True),
        (409, 700, False, True, True),
    ],
)
def test_only_what_is_ok_or_expected_is_carried(status, refused, allowed, capped, carried):
    history = [Operation("buy", 0, 0, "GET", "/", "failed", status, 0, 0, allowed=allowed)] * refused
    history += [Operation("buy", 0, 0, "GET", "/", "ok", 200, 0, 0)] * (800 - refused)
    found = turned_away(read_queueing(history, 0, 3, lambda name: capped), 0)
    assert found is None if carried else f"{refused} of 800 requests were refused, most often 'buy'" in found.reason


def test_a_floor_is_judged_only_where_its_operation_is_offered_that_much():
    operations = [
        OperationFigures(name=name, requests=Requests(ok), errors=0, statuses={}, throughput=ok, latency=None)
        for name, ok in [("read", 90), ("buy", 10)]
    ]
    limits = Limits(min_throughput=80, per={"read": Limits(min_throughput=50), "*": Limits(min_throughput=50, p95=1)})
    kept = with_offered_floors(limits, operations, 1)
    assert kept == Limits(min_throughput=80, per={"read": Limits(min_throughput=50), "*": Limits(p95=1)})
    assert with_offered_floors(limits, operations, 2) == limits.without_floors()
    assert missed_floors(limits, 100, operations) == ["min_throughput(buy) asks for 50 a second and gets 10"]


@pytest.mark.parametrize(("service_s", "task_s", "ours"), [(0.01, 1, True), (0.03, 1, True), (0.25, 0.25, False)])
def test_busy_users_are_our_limit_unless_the_service_kept_them_busy(service_s, task_s, ours):
    def step(service_s, task_s):
        sent = [(user, turn * task_s) for turn in range(int(3 / task_s)) for user in range(20)]
        return read_queueing([Operation("a", u, 0, "GET", "/", "ok", 200, at, at + service_s) for u, at in sent], 0, 3)

    users, late = UserCount(20, 1000), ScheduleFigures(due=300, late=200)
    users.held(20, step(0.01, 1))
    assert (users.for_rate(4), users.for_rate(100), users.for_rate(1000)) == (20, 250, 1000)
    assert users.ran_out(20, step(service_s, task_s), late) == ours
    assert not users.ran_out(20, step(service_s, task_s), ScheduleFigures(due=300))


@pytest.mark.parametrize(
    ("figures", "disturbing"),
    [
        ({"cores": 2, "other_cores": 0.9}, True),
        ({"cores": 2, "other_cores": 0.1, "queued": 0.4}, False),
        ({"cores": 64, "other_cores": 1.0}, False),
        ({"cores": 64, "other_cores": 1.0, "queued": 0.4}, True),
        ({"cores": 2, "stolen": 0.1}, True),
    ],
)
def test_other_load_disturbs_where_it_takes_cores_from_us(figures, disturbing):
    step = CapacityStep(level=1, verdict="pass", other_load=OtherLoad(**figures))
    quiet = CapacityStep(level=1, verdict="pass", other_load=OtherLoad(cores=2))
    assert bool(disturbance([step, *[quiet] * 5], [step])) == bool(disturbance([step, quiet], [quiet])) == disturbing
    assert disturbance([step, *[quiet] * 5], [quiet]) is None


@pytest.mark.parametrize(
    ("served", "other_cores", "once_behind"),
    [([1400, 1500], 0, 700), ([1900, 2050], 0, None), ([1400], 0, None), ([1400, 1500], 1, None)],
)
def test_a_service_that_serves_less_once_it_is_behind_is_told_from_a_plain_queue(served, other_cores, once_behind):
    """Each task is two requests."""
    behind = {"verdict": "fail", "cause": "climbing", "other_load": OtherLoad(cores=2, other_cores=other_cores)}
    steps = [CapacityStep(level=level, verdict="pass", throughput=2 * level, duration_s=6) for level in (500, 1000)]
    steps += [CapacityStep(level=1100, throughput=each, duration_s=6, **behind) for each in served]
    steps += [CapacityStep(level=1600, throughput=100, duration_s=3, **behind)] * 3
    assert rate_once_behind(steps, 1000) == once_behind


def test_a_broken_check_beyond_the_edge_is_not_hidden_by_the_queue_at_it():
    queued = CapacityStep(level=100, verdict="fail", cause="climbing")
    broken = [CapacityStep(level=level, verdict="fail", cause="invariant") for level in (400, 200)]
    assert (lowest_incorrect([queued]), lowest_incorrect([queued, *broken])) == (None, broken[1])


def test_a_ceiling_below_a_measured_rate_says_why():
    finding = Finding(kind="lock", message="It caps throughput near 500.", ceiling_per_second=500)
    assert beside_measured(finding, 480) == finding
    explained = beside_measured(finding, 1300)
    assert explained.ceiling_per_second is None and "measured 1,300 a second" in explained.message


def test_a_shape_of_rates_starts_the_search_at_its_peak_with_short_steps():
    def start(**options):
        shape = Shape(per_second=[(60, 50), (600, 300)], arrivals="poisson", **options)
        return starting_load(Scenario("s", service=Service("serve"), load=shape))

    assert start() == Rate(per_second=300, duration=3, arrivals="poisson")
    assert start(users=40).users == 40
    assert [step_lengths(*each) for each in [(3, None), (10, None), (10, 1)]] == [(3, 6), (3, 10), (1, 2)]
