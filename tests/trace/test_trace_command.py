"""`loadgen trace`, on a Django service with real stores."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from loadgen.commands.trace.command import judge_steps, trace_variant
from loadgen.commands.trace.tracing import Traced
from loadgen.errors import UsageError
from loadgen.runner.options import Options
from loadgen.scenario.loader import find
from loadgen.tap.attribution import SeenRequest
from tests.warm import run_loadgen

SHOP = Path(__file__).with_name("shop")


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    out = tmp_path_factory.mktemp("trace") / "run"
    done = run_loadgen(["trace", SHOP / "scenario.py", "--out", out], out.parent)
    assert (out / "result.json").exists(), done.stderr
    result = json.loads((out / "result.json").read_text())
    return SimpleNamespace(done=done, out=out, result=result, trace={each["name"]: each for each in result["trace"]})


def verbs(steps):
    return [step["text"].split()[0] for step in steps]


def test_repeats_are_whole_in_the_result_with_their_line_and_folded_in_reports(shop):
    line = next(n for n, text in enumerate((SHOP / "app.py").read_text().splitlines(), 1) if "# each book" in text)
    books = shop.trace["books"]
    assert (books["method"], books["path"], books["status"]) == ("GET", "/books", 200)
    looped = [step for step in books["steps"] if (step["file"], step["line"]) == (str(SHOP / "app.py"), line)]
    assert [(step["store"], step["rows"]) for step in looped] == [("postgres", 1), ("redis", 0)] * 12
    assert all(0 < step["duration_s"] < books["latency_s"] for step in looped)
    assert shop.done.stdout.count("FROM shop_author") == 1
    files = [(shop.out / name).read_text() for name in ("summary.md", "report.html", "brief.md")]
    for report in (shop.done.stdout, *files):
        assert "12\N{MULTIPLICATION SIGN}" in report
        assert f"app.py:{line}" in report


def test_a_transaction_is_shown_with_the_call_inside_it_and_without_the_poller(shop):
    steps = shop.trace["order"]["steps"]
    assert verbs(steps) == ["BEGIN", "SELECT", "GET", "UPDATE", "COMMIT", "LPUSH"]
    assert [step["transaction"] for step in steps] == [1, 1, None, 1, 1, None]
    assert any("when idle: SELECT count(*) FROM outbox" in note for note in shop.result["notes"])


def test_a_workers_step_and_a_deferred_one_follow_their_own_request(shop):
    assert verbs(shop.trace["order"]["later"]) == ["INSERT"]
    assert verbs(shop.trace["like"]["steps"] + shop.trace["like"]["later"]) == ["INCRBY"]
    assert not shop.trace["books"]["later"]


def test_the_warm_up_hides_nothing_and_uses_nothing_up(shop):
    assert verbs(shop.trace["bestsellers"]["steps"]) == ["GET"]
    assert verbs(shop.trace["bestsellers"]["warm_up_only"]) == ["SELECT", "SET"]
    assert [(name, each["status"]) for name, each in shop.trace.items() if each["cold"]] == [("redeem", 200)]


def test_an_error_fails_with_its_statement(shop):
    assert shop.done.returncode == 1
    (variant,) = shop.result["variants"]
    assert {check["name"]: check["verdict"] for check in variant["checks"]} == {"errors": "fail", "steps": "pass"}
    assert shop.trace["crash"]["steps"][0]["error"] == "22P02: InvalidTextRepresentation"
    assert "invalid input syntax" in variant["traceback"]
    [error] = shop.result["findings"]
    assert (error["kind"], error["operation"], error["file"]) == ("error", "crash", str(SHOP / "app.py"))
    assert "Postgres answered `invalid input syntax for type integer: ?`" in error["message"]
    assert "private-" not in str(error) + (shop.out / "summary.md").read_text()
    assert f"app.py:{error['line']}" in (shop.out / "brief.md").read_text()


def test_no_value_or_session_key_is_in_a_step(shop):
    steps = [step for each in shop.trace.values() for part in ("steps", "later", "warm_up_only") for step in each[part]]
    assert not [step for step in steps if "private-" in step["text"] + (step["error"] or "")]
    assert "GET :?:django.contrib.sessions.cache?" in [step["text"] for step in steps]


@pytest.mark.parametrize(
    ("url", "stores", "unread", "steps", "said"),
    [
        (None, ["postgres"], [], 1, "1 step seen"),
        ("http://127.0.0.1:1", ["postgres"], [], 1, "given by URL"),
        (None, [], [], 0, "has no store"),
        (None, ["postgres"], ["It is encrypted."], 1, "encrypted"),
        (None, ["postgres", "redis"], [], 0, "connect to {postgres} and {redis}?"),
    ],
)
def test_a_pass_needs_steps_and_all_of_them(url, stores, unread, steps, said):
    traced = Traced(requests=[SeenRequest(task="a", operation=None, sent=0, steps=[None] * steps)])
    judgement = judge_steps(url, stores, traced, unread)
    assert said in judgement.message
    assert judgement.verdict == ("pass" if "seen" in said else "inconclusive")


def test_a_wrong_call_says_what_to_do_and_leaves_nothing(write, tmp_path):
    options = Options(out=tmp_path / "run")
    with pytest.raises(UsageError, match=r"no task 'buy'\. Choose from: browse, order"):
        trace_variant(find(SHOP / "scenario.py"), None, ["buy"], options)
    write("locustfile.py", "")
    source = """
        from loadgen import Locustfile, Scenario, Service
        scenario = Scenario("old", service=Service("serve {port}"), load=Locustfile("locustfile.py"))
    """
    with pytest.raises(UsageError, match="the locustfile can stay the load"):
        trace_variant(find(write("old.py", source)), None, [], options)
    assert not options.out.exists()
