import http.server
import os
import socket
import socketserver
import subprocess
import sys
from pathlib import Path

import pytest

from loadgen.analysis.error_log import UsersLines
from loadgen.analysis.unhandled import Unhandled, _allows, as_unhandled, judge_unhandled, outlasts_faults, unexplained
from loadgen.history.operation import Operation
from loadgen.probe.code import Frame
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
    return sorted((each.frame.function, each.raised.kind) for each in found if each.frame)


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


@pytest.mark.parametrize(
    ("at", "is_allowed"), [("shop/__init__.py:20", True), ("__init__.py:20", True), ("mail/__init__.py:20", False)]
)
def test_a_line_of_a_package_is_allowed_with_or_without_its_folder(at, is_allowed):
    assert _allows(AllowedException("KeyError", at), ["KeyError"], [Frame("/shop/__init__.py", 20, "f")]) == is_allowed


def test_a_child_that_crashes_is_noted_and_one_that_its_parent_kills_is_not(scratch):
    (crash,) = (each for each in RaisedReader(scratch / "probe/raised").read({}) if each.kind == "crash")
    judgement = judge_unhandled([as_unhandled(crash, UsersLines([HERE]), ())])
    assert judgement.message.startswith("mailer lost a process to SIGBUS\n")
    assert not as_unhandled(crash, UsersLines([HERE]), [AllowedException("SIGBUS", None)])


def test_no_fault_excuses_a_kept_task_or_a_thread_from_the_start(scratch):
    (thread,) = (each for each in RaisedReader(scratch / "probe/raised").read({}) if each.kind == "thread")
    assert outlasts_faults(thread, [(0, thread.time)])
    assert not outlasts_faults(thread, [(0, thread.time - 60)])
    assert [outlasts_faults(Raised(kind=each, process=""), []) for each in ("kept task", "job")] == [True, False]


@pytest.mark.parametrize(("reader", "counts"), [(http.server.__file__, False), (str(HERE / "raising.py"), True)])
def test_a_reset_is_the_callers_unless_it_came_through_the_users_code(reader, counts):
    stack = (
        Frame(socket.__file__, 1, "readinto"),
        Frame(reader, 1, "read"),
        Frame(socketserver.__file__, 1, "finish_request"),
    )
    raised = Raised(kind="handler", process="api", types=("ConnectionResetError",), stacks=(stack,))
    assert bool(as_unhandled(raised, UsersLines([HERE]), ())) == counts


@pytest.mark.parametrize(
    ("signs", "untaken"), [("sent worker", True), ("sent worker taken", False), ("sent", False), ("worker", False)]
)
def test_jobs_are_untaken_only_if_a_worker_was_there_for_them(tmp_path, signs, untaken):
    (tmp_path / "raised").write_text("".join(f'{{"kind": "job {each}", "process": ""}}\n' for each in signs.split()))
    reader = RaisedReader(tmp_path / "raised")
    assert (list(reader.read({})), reader.no_job_was_taken) == ([], untaken)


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
