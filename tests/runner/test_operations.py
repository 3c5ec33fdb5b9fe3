"""Each operation has its own figures and limits, and a refused one is no pass."""

from xml.etree import ElementTree

import pytest

from tests.servers import already_up

MIX = """
from loadgen import *

limits = Limits(p95=0.5, per={{"*": Limits(p95=0.5)}})
scenario = Scenario("mix", service=Service(url="{url}"), load=Rate(per_second=140, duration=1, users=30), limits=limits)

@scenario.task
def browse(user):
    user.data.append(1)
    if len(user.data) % 50:
        user.get("/200", name="list-items")
    else:
        user.get("/200?wait=0.6", name="slow-search")

@scenario.before_round
async def nothing_sent_yet(state):
    return []
"""


@pytest.fixture(scope="module")
def url():
    with already_up("-m", "uvicorn", "mix:app", "--port", "{port}", "--no-access-log") as port:
        yield f"http://127.0.0.1:{port}"


def test_one_slow_operation_in_fifty_fails_its_own_limit_and_comes_first(cli, write, url):
    done = cli("run", write("s.py", MIX.format(url=url)))
    assert done.code == 1, done
    verdicts = done.verdicts()
    assert (verdicts["p95"], verdicts["p95(slow-search)"], verdicts["p95(*)"]) == ("pass", "fail", "pass")
    slow, fast = done.variant()["operations"]
    assert (slow["name"], slow["verdict"], slow["statuses"], slow["errors"]) == ("slow-search", "fail", {"200": 2}, 0)
    assert (fast["name"], fast["requests"]) == ("list-items", {"ok": 138, "failed": 0, "unknown": 0})
    assert slow["latency"]["p50_s"] >= 0.6 > fast["latency"]["p95_s"]
    assert slow["throughput"] + fast["throughput"] == pytest.approx(done.variant()["throughput"])
    reports = [(done.out / name).read_text() for name in ("summary.md", "report.html")]
    for text in (done.stdout, *reports):
        assert "200: 138" in text and text.index("200: 2") < text.index("200: 138")
    cases = ElementTree.parse(done.out / "junit.xml").iter("testcase")
    operations = [(case.get("name"), case[0].tag) for case in cases if case.get("name").startswith("operation ")]
    assert operations == [("operation slow-search", "failure"), ("operation list-items", "system-out")]


def test_only_unexpected_refusals_are_inconclusive_and_asserts_are_a_check(cli, write, url):
    scenario = f"""
        from loadgen import *

        scenario = Scenario("refused", service=Service(url="{url}"), load=Burst(users=4, rounds=2, stagger=0))

        @scenario.task
        def work(user):
            user.get("/200", name="fine")
            user.get("/404", name="unread")
            user.get("/404", name="allowed", allow=404)
            assert user.get("/404", name="asserted").status == 404
            assert user.get("/302", name="asserted-redirect").status == 302
            user.get("/302", name="bounced")
            if user.get("/404", name="only-read").status == 200:
                assert False
        """
    done = cli("run", write("s.py", scenario))
    assert done.code == 3, done
    doubted = {each["name"] for each in done.variant()["operations"] if each["verdict"] == "inconclusive"}
    assert doubted == {"unread", "only-read", "bounced"}
    assert "8 with 404" in done.stdout and "allow=[404]" in done.stdout and "ok=[302]" in done.stdout
    tasks = done.checks()["tasks"]
    assert (tasks["verdict"], tasks["rounds"], tasks["examined"]) == ("pass", 2, 16)
    assert not done.result["notes"]
