import sys

import pytest

import loadgen

SCENARIO = """
from loadgen import *

scenario = Scenario("s", service=Service("{python} -m uvicorn app:app --port {{port}}"), {settings})


@scenario.task
def ask(user):
    assert (float(user.get("/").text) < 0.001) == {interleaved}
"""
APP = """
import sys
from starlette.responses import PlainTextResponse

app = PlainTextResponse(str(sys.getswitchinterval()))
"""


@pytest.mark.parametrize(
    ("settings", "interleaved"),
    [
        ("load=Burst(users=1, rounds=1)", True),
        ("load=Burst(users=1, rounds=1, interleave=False)", False),
        ("load=Burst(users=1, rounds=1), limits=Limits(per={'*': Limits(p50=30)})", False),
    ],
)
def test_a_burst_interleaves_threads_unless_told_not_to_or_speed_is_judged(tmp_path, settings, interleaved):
    (tmp_path / "app.py").write_text(APP)
    file = tmp_path / "scenario.py"
    file.write_text(SCENARIO.format(python=sys.executable, settings=settings, interleaved=interleaved))
    [variant] = loadgen.run(file, out=tmp_path / "run").variants
    assert [check.verdict for check in variant.checks if check.name == "tasks"] == ["pass"]
