"""The name that a capacity search gives to what gave out."""

import pytest

from loadgen import Postgres, Scenario, Service
from loadgen.commands.capacity.bottleneck import _bottleneck_in
from loadgen.results.findings import Finding, Profile, Usage
from loadgen.stores.kinds import stores_of


@pytest.mark.parametrize(
    ("kind", "database_cores", "named"),
    [
        ("postgres", 0.1, "Postgres at app.py:7"),
        ("lock", 0.1, "a lock at app.py:7"),
        ("cpu", 0.1, "service CPU at app.py:7"),
        ("lock", 0.9, "Postgres CPU: one of its processes kept 90% of a core busy"),
    ],
)
def test_a_saturated_core_is_named_before_the_first_finding(kind, database_cores, named):
    stores = stores_of(Scenario("shop", service=Service("app {port}"), postgres=Postgres()))
    usage = Usage(
        name="database",
        processes=1,
        cpu_cores=database_cores,
        busiest_process_cores=database_cores,
        peak_memory_bytes=0,
        peak_descriptors=0,
    )
    profile = Profile(findings=[Finding(kind=kind, file="app.py", line=7, message="")], usage=[usage])
    assert _bottleneck_in(profile, stores) == named
