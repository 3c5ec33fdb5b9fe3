"""The top finding is the planted cause."""

import asyncio
import contextlib
import dataclasses
import sys

import pytest

from loadgen.machine.needs import free_port


@pytest.fixture(scope="module")
def shared():
    with contextlib.ExitStack() as stack:
        yield {"stack": stack}


@pytest.fixture
def profile(bench, shared, database):
    """Profiles a route of one service that all these tests share."""
    if "subject" not in shared:
        shared["port"] = free_port()
        command = [sys.executable, "-m", "uvicorn", "planted:app", f"--port={shared['port']}", "--no-access-log"]
        started = bench.start(command, ready="running on", env={"DATABASE_URL": database.dsn})
        shared["subject"] = shared["stack"].enter_context(started)

    def profile(route, *, users, with_postgres=False):
        subject = dataclasses.replace(shared["subject"], stores={"postgres": database} if with_postgres else {})
        return asyncio.run(bench._profile(subject, shared["port"], route, users, 1.0))

    return profile


def top(bench, findings, kind, mark):
    finding = findings[0]
    print(*(f"{each.kind} {each.share:.2f} {each.message}" for each in findings), sep="\n")
    assert (finding.kind, finding.line) == (kind, *bench.marks("planted.py", mark))
    assert finding.file == str(bench.services / "planted.py")
    assert not any("_loadgen_probe" in site.file for each in findings for site in each.sites)
    return finding, {site.role: [site.line] for site in finding.sites}


def test_asyncio_lock(bench, profile):
    finding, sites = top(bench, profile("asyncio_lock", users=20), "lock", "asyncio_lock")
    assert sites["created at"] == bench.marks("planted.py", "async-lock-created")
    assert sites["holder is at"] == bench.marks("planted.py", "asyncio-holder")
    assert "awaits `await asyncio.sleep(0.01)" in finding.message
    assert finding.share > 0.6
    assert bench.totals.per_second <= finding.ceiling_per_second < 110


def test_threading_lock_outranks_the_thread_pool_that_it_fills(bench, profile):
    findings = profile("threading_lock", users=100)
    finding, sites = top(bench, findings, "lock", "threading_lock")
    assert sites["created at"] == bench.marks("planted.py", "thread-lock-created")
    assert sites["holder is at"] == bench.marks("planted.py", "threading-holder")
    assert "py-spy saw" in finding.message


def test_py_spy_alone_shows_a_threading_lock(bench):
    finding, _ = top(bench, bench.profile("threading_lock", users=20, probed=False), "lock", "threading_lock")
    assert "time.sleep(0.01)" in finding.message
    assert "the probe loads only" in bench.evidence.notes()[0]


def test_table_lock_outranks_the_pool_that_it_fills(bench, profile):
    finding, _ = top(bench, profile("table_lock", users=30, with_postgres=True), "postgres", "table_lock")
    assert [(each.role, each.sql, each.lock_mode) for each in finding.statements] == [
        ("blocking", "LOCK TABLE items IN EXCLUSIVE MODE", "ExclusiveLock"),
        ("blocked", "LOCK TABLE items IN EXCLUSIVE MODE", "ExclusiveLock"),
    ]
    assert "hunter2" not in finding.message


def test_exhausted_pool(bench, profile):
    finding, sites = top(bench, profile("exhausted_pool", users=40, with_postgres=True), "pool", "exhausted_pool")
    assert "asyncpg pool of 6" in finding.message
    assert sites["created at"] == bench.marks("planted.py", "pool-created")


@pytest.mark.parametrize(
    ("route", "users", "kind", "mark"),
    [
        ("blocking_call", 10, "blocking-call", "blocking_call"),
        ("cpu_in_threads", 45, "cpu", "cpu_heavy"),
        ("cpu_in_c", 10, "blocking-call", "cpu_in_c"),
        ("slow_await", 10, "await", "slow_await"),
        ("thread_pool", 120, "pool", "thread_pool"),
    ],
)
def test_busy_code(bench, profile, route, users, kind, mark):
    top(bench, profile(route, users=users), kind, mark)


def test_computing_on_the_loop_blocks_it(bench, profile):
    findings = profile("cpu_heavy", users=10)
    finding, sites = top(bench, findings, "blocking-call", "cpu_heavy")
    assert sites["called from"] == bench.marks("planted.py", "cpu-caller")
    assert "another process" in finding.message
    assert [each.line for each in findings].count(finding.line) == 1


def test_a_lock_in_the_standard_library_has_its_own_line_and_its_callers(bench, profile):
    finding = profile("logging_lock", users=10)[0]
    sites = {site.role: site for site in finding.sites}
    assert finding.kind == "lock" and finding.file.endswith("logging/__init__.py")
    assert "acquire()" in sites["taken at"].source or "with self.lock" in sites["taken at"].source
    assert [sites["reached from"].line] == bench.marks("planted.py", "logging_lock")
    assert [sites["holder is at"].line] == bench.marks("planted.py", "logging-holder")


@pytest.mark.parametrize("route", ["uncontended", "uncontended_threads"])
def test_a_lock_taken_often_but_never_contended_is_no_finding(bench, profile, route):
    findings = profile(route, users=20)
    assert bench.evidence.probed
    assert [each for each in findings if each.kind in ("lock", "pool", "blocking-call")] == []
