"""The name that a capacity search gives to what gave out."""

import pytest

from loadgen import Scenario, Service, Worker
from loadgen.commands.capacity.backlog import Backlog
from loadgen.commands.capacity.bottleneck import main_finding, saturated_cpu, who_fell_behind
from loadgen.commands.capacity.saturation import CoreUse
from loadgen.results.capacity import CapacityStep, OtherLoad
from loadgen.results.findings import Finding
from loadgen.scenario.parts import Variant
from loadgen.stage.plan import make_plan

SCENARIO = Scenario("shop", service=Service("app {port}"), workers=[Worker("mail", name="mailer"), "resize"])
PLAN = make_plan(SCENARIO, "default", Variant(), ())


@pytest.mark.parametrize(
    ("kind", "share", "named"),
    [
        ("postgres", 0.6, "Postgres at app.py:7"),
        ("lock", 0.6, "a lock at app.py:7"),
        ("lock", 0.07, None),
        ("lock", None, None),
        ("await", 0.9, None),
        ("deadlock", None, "a deadlock at app.py:7"),
    ],
)
def test_a_finding_is_named_only_if_it_took_most_of_the_time(kind, share, named):
    assert main_finding([Finding(kind=kind, file="app.py", line=7, message="", share=share)]) == named


@pytest.mark.parametrize(
    ("busiest", "others", "named"),
    [
        ({"the service": 0.9, "Postgres": 0.2}, 0, "service CPU"),
        ({"the service": 0.2, "Postgres": 0.9}, 0, "Postgres CPU"),
        ({"the service": 0.2, "mailer": 0.99}, 0, None),
        ({"the service": 0.6, "Postgres": 0.6}, 0, None),
        ({"the service": 0.6, "Postgres": 0.6}, 0.6, "the machine's CPU"),
        ({"the service": 0.02}, 1.9, None),
    ],
)
def test_a_saturated_process_or_machine_is_named(busiest, others, named):
    step = CapacityStep(level=1, verdict="fail", other_load=OtherLoad(cores=2, other_cores=others))
    said = saturated_cpu(step, CoreUse(busiest, sum(busiest.values())), PLAN)
    assert (said and said.partition(":")[0]) == named


@pytest.mark.parametrize(
    ("who", "named"),
    [
        (["mailer"], "the worker mailer"),
        (["worker 1", "the service"], "worker 1 or background work in the service"),
        ([], "the work that follows the answers"),
    ],
)
def test_whoever_may_have_had_the_backlog_is_named(who, named):
    assert who_fell_behind(Backlog("", who, False, False), CoreUse(), PLAN).startswith(f"{named}, which fell behind")
