"""One run of a service that fails in several ways."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.warm import run_loadgen

SERVICES = Path(__file__).parent / "services"
SCENARIO = f"""
from loadgen import Burst, Postgres, Scenario, Service, Variant

scenario = Scenario(
    "shop",
    service=Service(
        "{sys.executable} -m uvicorn shop:app --port {{port}}", cwd="{SERVICES}", env={{"DATABASE_URL": "{{postgres}}"}}
    ),
    postgres=Postgres(),
    variants={{
        **{{mode: {{"MODE": mode}} for mode in ("logged", "silent", "fixed")}},
        "node": Variant(command="node shop.js {{port}}"),
    }},
    load=Burst(users=3, rounds=2),
)

@scenario.task
def shop(user):
    for name in ("order", "order", "basket", "busy"):
        user.get(f"/{{name}}", name=name)
"""


def line_of(file, mark):
    lines = (SERVICES / file).read_text().splitlines()
    return str(SERVICES / file), next(number for number, line in enumerate(lines, 1) if line.endswith(f" {mark}"))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("errors")
    (folder / "scenario.py").write_text(SCENARIO)
    done = run_loadgen(["run", "scenario.py", "--out", "out"], folder)
    assert done.returncode == 1, done.stderr
    result = json.loads((folder / "out/result.json").read_text())
    variants = {variant["name"]: variant for variant in result["variants"]}
    return SimpleNamespace(out=folder / "out", shown=done.stdout, result=result, **variants)


def test_each_cause_has_its_last_exception_its_line_and_its_operation(run):
    order, basket, busy = run.logged["findings"]
    assert (order["file"], order["line"], order["operation"]) == (*line_of("shop.py", "# order"), "order")
    assert order["message"].startswith("logged: `RuntimeError: no order`") and "12 times" in order["message"]
    assert (basket["file"], basket["line"], basket["operation"]) == (*line_of("shop.py", "# price"), "basket")
    assert "KeyError: 'price'" in basket["message"] and "6 times" in basket["message"]
    assert (busy["file"], busy["operation"]) == (None, "busy")
    assert "logged nothing about its 6 other answers" in busy["message"] and "503, `try later`" in busy["message"]
    assert run.logged["traceback"].endswith("RuntimeError: no order")
    assert run.result["findings"][0] == order


def test_postgres_gives_its_statement_without_values(run):
    for finding in (run.logged["findings"][0], run.silent["findings"][0]):
        assert "Postgres answered `division by zero`" in finding["message"]
        assert [each["sql"] for each in finding["statements"]] == ["select ?, ? / (random() * ?)::int"]
    assert not run.logged["findings"][1]["statements"]


def test_silence_is_said_only_where_there_were_errors(run):
    [finding] = run.silent["findings"]
    assert "logged nothing about its 24 answers" in finding["message"] and run.silent["traceback"] is None
    assert (run.fixed["findings"], run.fixed["traceback"]) == ([], None)


def test_node(run):
    [finding] = run.node["findings"]
    assert (finding["file"], finding["line"]) == line_of("shop.js", "// basket")
    assert "`TypeError: no basket`" in finding["message"] and "began as `SyntaxError" in finding["message"]


def test_every_report_carries_them(run):
    for text in (run.shown, *((run.out / name).read_text() for name in ("report.html", "junit.xml", "brief.md"))):
        text = " ".join(text.split())
        for words in ("RuntimeError: no order", "shop.py:19", "division by zero", "logged nothing", "no basket"):
            assert words in text
