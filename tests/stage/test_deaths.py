import os
import subprocess
import sys

import pytest

from tests.servers import scenario_text

TASK = "@scenario.task\ndef add(user):\n    user.post('/add')\n"
REPORTS = {"result.json", "report.html", "brief.md", "summary.md", "junit.xml"}


def write(tmp_path, victim, nth, more=""):
    env = {"REDIS": "{redis}", "VICTIM": victim, "NTH": str(nth)}
    text = scenario_text("{python} mortal.py {port}", "redis=Redis()", env, "Burst(users=2, rounds=2)")
    (tmp_path / "s.py").write_text(text + TASK + more)


def assert_reported_and_not_blamed(finished):
    assert {path.name for path in finished.out.iterdir()} >= REPORTS
    assert finished.result["verdict"] == "inconclusive" and not finished.result.get("races"), finished


@pytest.mark.parametrize(
    ("command", "victim", "nth"),
    [("explore", "redis", 9), ("run", "redis", 3), ("trace", "redis", 2), ("explore", "tap", 9), ("trace", "tap", 2)],
)
def test_a_store_that_dies_is_named_and_its_errors_are_no_fail(cli, tmp_path, command, victim, nth):
    write(tmp_path, victim, nth)
    finished = cli(command, "s.py")
    said = " ".join(finished.stderr.split())
    words = ["Redis was ended by signal 9", "Ready to accept"] if victim == "redis" else ["tap's process has ended"]
    assert finished.code == 4 and all(each in said for each in words), finished
    assert_reported_and_not_blamed(finished)


def test_a_service_that_dies_in_a_search_is_no_pass(cli, tmp_path):
    write(tmp_path, "service", 7)
    finished = cli("explore", "s.py")
    assert finished.code == 3 and "ended by signal 9" in finished.result["reason"], finished
    assert_reported_and_not_blamed(finished)


def test_a_crash_of_ours_in_a_run_keeps_the_reports(cli, tmp_path):
    write(tmp_path, "service", 0, "from loadgen.runner.session import Session\nSession.play = lambda *_: 1 / 0\n")
    finished = cli("run", "s.py")
    assert finished.code == 4 and "ZeroDivisionError" in finished.stderr, finished
    assert "Traceback" in (finished.out / "crash.log").read_text()
    assert_reported_and_not_blamed(finished)


def test_a_crash_of_ours_outside_a_run_is_no_fail():
    code = "import loadgen.cli.commands; loadgen.cli.commands.make_app = None; loadgen.cli.main()"
    finished = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert finished.returncode == 4 and "TypeError" in finished.stderr and "Traceback" not in finished.stderr


def test_output_that_nobody_reads_is_no_fail():
    reading, writing = os.pipe()
    os.close(reading)
    finished = subprocess.run([sys.executable, "-m", "loadgen", "list"], stdout=writing)
    os.close(writing)
    assert finished.returncode == 4
