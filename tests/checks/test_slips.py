"""What the loader refuses, and how it keeps one scenario's helper modules from the next."""

import sys

import pytest

from loadgen import LoadgenError
from loadgen.scenario import asserts, helper_modules, loader

HEAD = 'from loadgen import Scenario, Service, checks\nscenario = Scenario("s", service=Service("unused"))'


@pytest.fixture
def load(write, tmp_path):
    yield lambda text, name="s.py": loader.load(loader.find(write(name, HEAD, text)))
    helper_modules.start_afresh(tmp_path)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("checks.AtMostOk()", "s.py:3: this AtMostOk is built and never added"),
        ("once = checks.Counter(path='/n')", "s.py:3: this Counter is built and never added"),
        ("for n in 1, 2:\n    checks.Idempotent(path='/n')", "s.py:4: this Idempotent"),
        ("def add():\n    checks.AtMostOk()\n    scenario.check(checks.AtMostOk())\nadd()", "s.py:4: this AtMostOk"),
        ("def task(user):\n    assert (user.index == 0, 'why')", "s.py:4: this asserts a tuple"),
        ("def task(user):\n    assert (n > 0 for n in [0])", "s.py:4: this asserts a generator"),
    ],
)
def test_a_slip_is_refused_with_its_line(load, text, words):
    with pytest.raises(LoadgenError, match=words):
        load(text)


@pytest.mark.parametrize(
    "text",
    [
        "once = checks.AtMostOk()\nscenario.check(once)",
        "once = checks.AtMostOk()\nif scenario.name == 'other':\n    scenario.check(once)",
        "scenario.check({1: checks.AtMostOk(), 2: checks.AtMostOk()}[1])",
        "scenario.check(checks.Idempotent(path='/n'), checks.AtMostOk().fresh())",
        "parts = []\nparts.append(checks.AtMostOk())",
        "assert (1, 2) == (1, 2), 'why'",
    ],
)
def test_its_near_twin_loads(load, text):
    assert load(text).name == "s"


@pytest.mark.parametrize("line", ["log_in()", "assert log_in()", "assert user and log_in() != 0"])
def test_a_task_that_calls_a_coroutine_is_stopped(load, line):
    scenario = load(f"async def log_in(): pass\n@scenario.task\ndef task(user):\n    {line}")
    with pytest.raises(LoadgenError, match=r"log_in\(\) was never awaited"):
        scenario.tasks[0].function("user")


def test_a_helpers_asserts_report_and_leave_no_bytecode(load, write, tmp_path):
    write("slip_helpers.py", "def task(user):\n    assert user\n    assert user > 1")
    scenario, held = load("import slip_helpers\nscenario.task(slip_helpers.task)"), []
    with asserts.listening(lambda: held.append(1)), pytest.raises(AssertionError):
        scenario.tasks[0].function(1)
    assert (held, list(tmp_path.rglob("*.pyc"))) == ([1], [])
    write("slip_helpers.py", "assert (0, 'why')")
    with pytest.raises(LoadgenError, match=r"slip_helpers\.py:1: this asserts a tuple"):
        load("import slip_helpers")


def test_a_second_scenario_gets_its_own_helpers(load, write, tmp_path):
    text = """
        import pathlib, sys
        sys.path.append(str(pathlib.Path(__file__).parent.parent / "lib"))
        import slip_package.part, slip_namespace.part, slip_far

        @scenario.task
        def names(user):
            import slip_lazy
            return {each.NAME for each in (slip_package.part, slip_namespace.part, slip_far, slip_lazy)}
    """
    for name in "first", "second":
        for file in "slip_package/__init__", "slip_package/part", "slip_namespace/part", "../lib/slip_far", "slip_lazy":
            write(f"{name}/load/{file}.py", f"NAME = {name!r}")
        assert load(text, f"{name}/load/s.py").tasks[0].function(None) == {name}
    assert not [entry for entry in sys.path if entry.startswith(str(tmp_path / "first"))]
