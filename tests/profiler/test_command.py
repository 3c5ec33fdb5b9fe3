"""`profile` and the hang watcher, through the runner."""

import asyncio
import os
import subprocess
import sys

import pytest

import loadgen
from loadgen import Burst
from loadgen.commands.profile.command import differential, profile_variant, profile_variants
from loadgen.machine.needs import free_port
from loadgen.profiler.explain import Totals, explain
from loadgen.profiler.watch import ProfileEvidence, watching
from loadgen.results.result import Result
from loadgen.runner.context import execute
from loadgen.runner.options import Options
from loadgen.scenario.loader import find

SCENARIO = """
from loadgen import *
scenario = Scenario("planted", service={service}, {options})

@scenario.task
def call(user):
    user.get({path})
"""
SYSTEM = """
from pathlib import Path
from loadgen import *
app = Service("{{python}} -m uvicorn planted:app --app-dir {services} --port {{port}} --no-access-log")
workers = [Worker("{{python}} jobs.py " + name, name=name, ready="ready") for name in ("slow", "idle")]
load = Steady(users=10, duration=1)
scenario = Scenario("system", service=app, services={{"pricing": app}}, workers=workers, load=load)

@scenario.task
def call(user):
    Path(__file__).with_name("slow").touch()
    user.get("/asyncio_lock")
"""
JOBS = """\
import os, sys, time
print("ready")
while True:
    time.sleep(0.2)
    while os.path.exists(sys.argv[1]):
        time.sleep(0.1)
"""


@pytest.fixture(autouse=True)
def short_looks(monkeypatch):
    """No service here has a poller to wait for."""
    for module in ("trace.tracing", "profile.traffic"):
        monkeypatch.setattr(f"loadgen.commands.{module}.IDLE_S", 0.05)


@pytest.fixture
def planted(bench, write):
    def planted(path, options="load=Steady(users=10, duration=0.8)", service=None, env=None):
        command = "{python} -m uvicorn planted:app --port {port} --no-access-log"
        service = service or f"Service({command!r}, cwd={str(bench.services)!r}, env={env or {}})"
        return write("scenario.py", SCENARIO.format(service=service, options=options, path=path))

    return planted


def through_runner(target, tmp_path, body):
    return execute(Result(verdict="inconclusive"), find(target), Options(out=tmp_path / "run"), body)


@pytest.mark.skipif(sys.platform != "linux", reason="prctl and capabilities are Linux's")
def test_with_py_spy_refused_it_says_how_to_allow_it_and_still_names_the_lock(bench, planted, write, tmp_path):
    # The kernel lets nobody without CAP_SYS_PTRACE attach to a process that is not dumpable.
    write("site/sitecustomize.py", "import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)")
    scenario = planted("'/asyncio_lock'", env={"PYTHONPATH": str(tmp_path / "site")})
    unprivileged = ["setpriv", "--bounding-set=-sys_ptrace", "--inh-caps=-sys_ptrace"] if os.geteuid() == 0 else []
    command = [*unprivileged, sys.executable, "-m", "loadgen", "profile", scenario]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert "py-spy was refused" in done.stdout and "ptrace_scope=0" in done.stdout and "SYS_PTRACE" in done.stdout
    assert f"1. lock at {bench.services}/planted.py:{bench.marks('planted.py', 'asyncio_lock')[0]}" in done.stdout


def test_pid_attaches_to_a_running_service(bench, planted, cli):
    port = free_port()
    command = [sys.executable, "-E", "-m", "uvicorn", "planted:app", f"--port={port}", "--no-access-log"]
    scenario = planted("'/blocking_call'", service=f"Service(url='http://127.0.0.1:{port}')")
    with bench.start(command, ready="running on") as subject:
        done = cli("profile", scenario, "--pid", subject.service()[0])
    finding = done.result["findings"][0]
    assert (done.code, finding["kind"], finding["line"]) == (
        0,
        "blocking-call",
        *bench.marks("planted.py", "blocking_call"),
    )
    assert {capture["kind"] for capture in done.result["captures"]} == {"flamegraph", "speedscope"}
    assert all((done.out / capture["path"]).stat().st_size for capture in done.result["captures"])


def test_pid_is_refused_for_a_service_that_we_start(cli):
    done = cli("profile", "order-cache", "--pid", os.getpid())
    assert done.code == 2 and "Service(url=...)" in done.stderr and not done.out.exists()


def test_a_service_that_is_not_python_still_gets_postgres_findings(bench, database):
    statement = "begin; lock table pg_description in exclusive mode; select pg_sleep(0.2); commit"
    script = f"for i in 1 2 3; do (for j in $(seq 100); do psql -qc '{statement}' $0; done) & done; echo ready; wait"
    evidence = ProfileEvidence()

    async def watch(subject):
        async with watching(subject, evidence):
            async with asyncio.timeout(60):
                while evidence.activity("postgres").blocked_s < 1:
                    await asyncio.sleep(0.05)

    with bench.start(["sh", "-c", script, database.dsn], database=database) as subject:
        asyncio.run(watch(subject))
    [finding, *_] = explain(evidence, [], bench.code, Totals(requests=3, latency_s=1.8, duration_s=0.6))
    assert finding.kind == "postgres" and "lock table pg_description" in finding.statements[0].sql
    assert "found no Python" in evidence.notes()[0]
    assert evidence.usage(0.6)[0].processes > 3


def test_mutex_against_dedup_and_an_unchanged_verdict(tmp_path):
    sides = {}

    async def body(run):
        for name in ("naive", "dedup", "mutex"):
            sides[name] = await profile_variant(run, run.plan(name), Burst(users=60, rounds=2))
        run.result.captures.append(differential(run, sides["dedup"], sides["mutex"]))

    result = through_runner("order-cache", tmp_path, body)
    assert [side.card.result().verdict for side in sides.values()] == ["fail", "pass", "pass"]
    assert "lock" not in [finding.kind for finding in sides["dedup"].profile.findings]
    [lock] = [finding for finding in sides["mutex"].profile.findings if finding.kind == "lock"]
    assert "async with self.lock" in lock.message and "await fetch(" in lock.message
    assert "waiting for asyncio.Lock" in (tmp_path / "run" / result.captures[0].path).read_text()


def test_a_hang_names_both_sides_of_the_cycle(bench, planted, tmp_path):
    scenario = planted(
        "['/forward?meet', '/backward?meet'][user.index % 2]", "load=Burst(users=10, rounds=1), timeout=1"
    )
    result = loadgen.run(scenario, out=tmp_path / "run")
    [finding] = result.variants[0].findings
    assert (result.variants[0].verdict, finding.kind) == ("fail", "deadlock")
    waits = [site.line for site in finding.sites if site.role == "waits for"]
    assert waits == bench.marks("planted.py", "forward") + bench.marks("planted.py", "backward")
    assert "holds async_lock" in (tmp_path / "run" / result.captures[0].path).read_text()


def test_a_postgres_deadlock_names_both_statements(planted, tmp_path):
    options = "load=Burst(users=2, rounds=1), postgres=Postgres()"
    scenario = planted("f'/crossed_rows?first={user.index}'", options, env={"DATABASE_URL": "{postgres}"})
    finding, error = loadgen.run(scenario, out=tmp_path / "run").variants[0].findings
    assert (finding.kind, error.kind) == ("deadlock", "error")
    assert [each.sql for each in finding.statements] == ["update items set n = n - ? where id = $1"] * 2


def test_a_lock_that_hangs_the_warm_up_still_has_its_operation_and_line(bench, planted, tmp_path):
    options = "load=Steady(users=6, duration=0.3), postgres=Postgres(), timeout=2"
    scenario = planted("'/hot_row', name='buy'", options, env={"DATABASE_URL": "{postgres}"})
    look = "    user.get('/slow_await', name='look')\n    user.get("
    scenario.write_text(scenario.read_text().replace("    user.get(", look))
    result = profile_variants(find(scenario), [], Options(out=tmp_path / "run"))
    [first] = [finding for finding in result.findings if finding.kind == "postgres"]
    assert first is result.findings[0]
    assert (first.operation, first.line) == ("buy", *bench.marks("planted.py", "hot_row"))
    assert "profile of the warm-up" in str(result.notes) and "was restarted" in str(result.notes)
    assert any(capture.kind == "flamegraph" for capture in result.captures)
    assert [check.name for check in result.variants[0].checks if check.verdict == "fail"] == ["errors"]


def test_run_warns_of_a_leak_and_still_passes(bench, planted, tmp_path):
    result = loadgen.run(planted("'/open_file'", "load=Burst(users=10, rounds=4)"), out=tmp_path / "run")
    [finding] = result.variants[0].findings
    assert (result.verdict, finding.kind) == ("pass", "leak")
    assert f"files in {bench.services}" in finding.message


def test_a_slow_round_that_ends_in_time_is_no_hang(planted, tmp_path):
    result = loadgen.run(planted("'/forward'", "load=Burst(users=4, rounds=1)"), out=tmp_path / "run")
    assert (result.variants[0].verdict, result.variants[0].findings, result.captures) == ("pass", [], [])


def test_a_further_service_and_each_worker_are_profiled_under_their_names(bench, write, tmp_path):
    write("jobs.py", JOBS)
    scenario = write("scenario.py", SYSTEM.format(services=str(bench.services)))
    result = profile_variants(find(scenario), [], Options(out=tmp_path / "run"))
    named = {(finding.process, finding.kind, finding.line) for finding in result.findings}
    assert named == {("the service", "lock", *bench.marks("planted.py", "asyncio_lock")), ("slow", "worker", 6)}
    assert all(
        any(note.startswith(f"{name} used") for note in result.variants[0].notes) for name in ("pricing", "idle")
    )
