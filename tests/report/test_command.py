"""`loadgen report`."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

REPORTS = {"report.html", "junit.xml", "summary.md", "brief.md"}


def names(folder):
    return {path.name for path in folder.iterdir()}


def is_within(stored, printed):
    """Whether nothing that was stored is lost or changed."""
    if isinstance(stored, dict):
        return all(is_within(value, printed[name]) for name, value in stored.items())
    if isinstance(stored, list):
        return len(stored) == len(printed) and all(map(is_within, stored, printed))
    return stored == printed


def test_a_released_comparison_gets_figures_for_each_operation_without_its_warm_ups(cli):
    folder = Path(__file__).parent / "stored" / "format-1-compare"
    done = cli("report", folder, "--json")
    assert is_within(json.loads((folder / "result.json").read_text()), json.loads(done.stdout))
    for variant in done.result["variants"]:
        rows = [(each["name"], each["statuses"], each["requests"]["ok"]) for each in variant["operations"]]
        assert rows == [("missing", {"404": 6}, 0), ("found", {"200": 6}, 6)]
        assert variant["operations"][1]["throughput"] == pytest.approx(variant["throughput"])
        assert max(each["latency"]["max_s"] for each in variant["operations"]) == variant["latency"]["max_s"]
    assert all("404: 6" in (done.out / name).read_text() for name in ("summary.md", "junit.xml", "report.html"))


def test_it_rebuilds_a_moved_folder_and_exits_0_whatever_the_verdict(cli, stored):
    before = (stored / "result.json").read_text()
    done = cli("report", stored, out=False)
    assert done.code == 0
    assert "FAIL naive failed" in done.stdout and f"{stored}/report.html" in done.stdout
    assert names(stored) == REPORTS | {"result.json", "variants"}
    assert (stored / "result.json").read_text() == before


def test_out_takes_the_reports_and_json_prints_the_result(cli, stored):
    done = cli("report", stored / "result.json", "--json")
    assert done.code == 0
    printed = json.loads(done.stdout)
    assert is_within(json.loads((stored / "result.json").read_text()), printed)
    assert [each["statuses"] for each in printed["variants"][0]["operations"]] == [{"200": 24}]
    assert names(done.out) == REPORTS | {"result.json"}
    assert not names(stored) & REPORTS
    assert 'href="./../moved%20folder%20%C3%A9/variants/naive/history.jsonl"' in (done.out / "report.html").read_text()
    assert cli("report", done.out, "--json", out=False).stdout == done.stdout


def test_out_overwrites_nothing_of_the_users(cli, stored, write):
    notes = write("notes/summary.md", "mine")
    done = cli("report", stored, "--out", notes.parent, out=False)
    assert done.code == 2 and "not from a run" in done.stderr
    assert notes.read_text() == "mine"


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "Name a folder that a run wrote"), ('{"format": 1, "ver', "damaged"), ('{"format": 2}', "Upgrade")],
)
def test_what_is_no_run_folder_is_refused(cli, tmp_path, write, content, message):
    if content:
        write("result.json", content)
    done = cli("report", tmp_path)
    assert done.code == 2 and message in done.stderr
    assert not done.out.exists()


@pytest.mark.parametrize("end", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "kill"])
def test_it_opens_the_folder_of_an_interrupted_run(cli, tmp_path, write, show, end):
    scenario = write(
        "endless.py",
        """
        from loadgen import Rate, Scenario, Service
        service = Service("{python} -m http.server {port} --bind 127.0.0.1")
        scenario = Scenario("endless", service=service, load=Rate(per_second=50, duration=120, users=4))
        scenario.task(lambda user: user.get("/"), name="get")
        """,
    )
    out = tmp_path / "cut"
    history, deadline = out / "variants/default/history.jsonl", time.monotonic() + 90
    with subprocess.Popen([sys.executable, "-m", "loadgen", "run", scenario, "--out", out]) as run:
        while not (history.exists() and history.read_text().count("\n") > 2) and time.monotonic() < deadline:
            assert run.poll() is None
            time.sleep(0.05)
        run.send_signal(end)
    assert (names(out) > REPORTS) == (end == signal.SIGINT)
    with history.open("a") as file:
        file.write('{"name":"get","user":1,"rou')

    done = cli("report", out, out=False)
    assert done.code == 0 and "INCONCLUSIVE" in done.stdout
    assert json.loads((out / "result.json").read_text())["complete"] is False
    assert {case[0].tag for case in ElementTree.parse(out / "junit.xml").iter("testcase")} == {"error"}
    page = show(out)
    assert page.inner_text("h1") == "INCONCLUSIVE"
    assert "did not finish" in page.inner_text("header")
    assert page.locator("#over-time figure").count() == 2
    assert page.locator("#over-time .note").count() == 0
