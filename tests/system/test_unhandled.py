import os
import subprocess
import sys
from pathlib import Path

import pytest

from loadgen.analysis.error_log import UsersLines
from loadgen.analysis.unhandled import Unhandled, as_unhandled, unexplained
from loadgen.history.operation import Operation
from loadgen.probe.mailbox import Probe
from loadgen.probe.raised import Raised, RaisedReader
from loadgen.scenario.model import AllowedException

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    """Runs raising.py under the probe, and leaves its log beside the probe's folder."""
    scratch = tmp_path_factory.mktemp("raising")
    env = Probe(scratch, active=False).environment({**os.environ, "LOADGEN_NAME": "mailer"})
    with (scratch / "log").open("w") as log:
        subprocess.run([sys.executable, HERE / "raising.py"], env=env, stderr=log, check=True, timeout=60)
    return scratch


def found_in(noted, log, allowed=()):
    raised = RaisedReader(noted).read({"mailer": log})
    found = filter(None, (as_unhandled(each, UsersLines([HERE]), allowed) for each in raised))
    return sorted((each.frame.function, each.raised.kind) for each in found)


def test_the_probe_notes_what_nothing_handled_and_no_more(scratch):
    assert found_in(scratch / "probe/raised", scratch / "log") == [
        ("in_request", "request"),
        ("lost_after_answer", "after answer"),
        ("lost_in_executor", "future"),
        ("lost_in_process", "process"),
        ("lost_in_task", "task"),
        ("lost_in_thread", "thread"),
    ]
    assert "raising.py handled\n" in (scratch / "log").read_text()


def test_without_the_probe_the_log_tells_a_handled_exception_from_a_lost_one(scratch):
    found = dict(found_in(scratch / "absent", scratch / "log"))
    assert found["lost_in_task"] == "task"
    assert found["lost_in_process"] == "log"
    handled = scratch / "handled.log"
    handled.write_text(
        (scratch / "log").read_text().partition("handled\n")[2].partition("\nKeyError")[0] + "\nKeyError"
    )
    assert "in caught" in handled.read_text()
    assert found_in(scratch / "absent", handled) == []


@pytest.mark.parametrize(
    ("name", "at", "left"),
    [("LookupError", None, 0), ("KeyError", "raising.py", 0), ("KeyError", "lost_in_task", 5), ("OSError", None, 6)],
)
def test_an_exception_is_allowed_by_class_and_place(scratch, name, at, left):
    assert len(found_in(scratch / "probe/raised", scratch / "log", [AllowedException(name, at)])) == left


def answer(status, error=None, sent=9.9):
    return Operation("buy", 0, 0, "GET", "/", "failed", status, sent, sent + 0.2, error=error)


@pytest.mark.parametrize(
    ("process", "kind", "answers", "tolerates_errors", "left"),
    [
        ("api", "request", [], False, 0),
        ("api", "after answer", [answer(500)] * 2, True, 2),
        ("api", "handler", [answer(None, "connection lost")], False, 1),
        ("pricing", "request", [answer(200)] * 2, True, 2),
        ("pricing", "request", [answer(502)] * 2, False, 0),
        ("pricing", "request", [answer(502), answer(502, sent=2), answer(502, sent=11)], False, 1),
        ("pricing", "request", [answer(502, "5xx")] * 2, False, 2),
        ("pricing", "request", [answer(502, "5xx")] * 2, True, 0),
        ("mailer", "job", [answer(502)] * 2, True, 2),
    ],
)
def test_an_answer_explains_one_exception_of_its_own_request(process, kind, answers, tolerates_errors, left):
    found = [Unhandled(Raised(kind=kind, process=process, time=10), None)] * 2
    assert len(unexplained(found, answers, 0, "api", tolerates_errors)) == left
