import json
import re

import pytest


def test_a_key_or_value_is_compared_as_its_column_does(finished):
    verdicts = {name: verdict for name, verdict in finished("typed").verdicts().items() if name.startswith("c_")}
    assert len(verdicts) == 14 * 3
    assert verdicts == {name: "fail" if name.endswith("missed") else "pass" for name in verdicts}


@pytest.mark.parametrize(
    ("name", "verdict", "message"),
    [
        ("float8 sum", "pass", "for 14 ok"),
        ("float4 sum", "pass", "for 14 ok"),
        ("wrong sum", "fail", "lost"),
        ("written behind", "pass", "stayed 100$"),
        ("stream", "pass", "14 acknowledged keys"),
        ("reads", "pass", "held"),
        ("raises_by_itself", "pass", "held"),
        ("read forgets await", "inconclusive", r"typed.py:\d+: .*await"),
        ("asserts_a_coroutine", "inconclusive", r"typed.py:\d+: .*fetchval\(\) was never awaited"),
        ("drops_a_coroutine", "inconclusive", r"typed.py:\d+: .* was never awaited"),
        ("loops_over_nothing", "pass", "found nothing to assert on$"),
        ("forgets_assert", "inconclusive", r"typed.py:\d+: it asserts nothing"),
        ("Crashes", "inconclusive", r"typed.py:\d+: KeyError"),
    ],
)
def test_verdicts(finished, name, verdict, message):
    check = finished("typed").checks()[name]
    assert check["verdict"] == verdict, check
    assert re.search(message, check["message"]), check


def test_asserts_are_counted_in_invariants_and_in_helper_modules(finished):
    found = finished("typed").checks()
    assert (found["reads"]["examined"], found["tasks"]["examined"]) == (3, 14)


def test_what_each_check_read_is_in_the_run_folder(finished):
    run = finished("typed")
    assert (run.out / "report.html").exists()
    text = (run.out / run.variant()["folder"] / "checks.jsonl").read_text()
    lines = {(line["check"], line["when"]): line for line in map(json.loads, text.splitlines())}
    assert [lines["c_int", when]["reads"][0]["value"] for when in ("before", "after")] == [[], [{"c_int": 7}]]
    rows, length = lines["reads", "after"]["reads"]
    assert (rows["source"], length["source"], length["value"]) == ("fetch select * from sums", "xlen stored", 14)
    assert "hunter2" not in text
