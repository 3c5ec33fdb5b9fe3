"""report.html in Chromium, for each kind of run."""

import json
import runpy
from pathlib import Path

import msgspec

from loadgen.history.operation import Operation
from loadgen.report.files import write_reports
from loadgen.results.folder import RunFolder

HOSTILE = runpy.run_path(Path(__file__).parent / "services" / "gossip_scenario.py")["HOSTILE"]


def rebuild(folder, **changes):
    path = folder / "result.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    write_reports(RunFolder(folder), RunFolder(folder).read_result())


def test_a_folder_of_format_1_opens_whole(stored, show):
    rebuild(stored)
    page = show(stored)
    assert page.inner_text("h1") == "FAIL"
    assert page.inner_text(".reason") == "naive failed no lost hits."
    assert page.locator("h2").all_inner_texts() == ["Scorecard", "Evidence", "Over time", "Generator health"]
    assert page.locator("#evidence svg rect.ok").count() == page.locator("#evidence tbody tr").count() == 4
    assert page.locator("#over-time figure").count() == 4
    assert page.locator("#over-time svg rect.fault").count() == 4
    assert page.locator(".note").count() == 0
    links = [link.get_attribute("href") for link in page.locator("a").all()]
    assert len(links) == 4 and all((stored / link).is_file() for link in links)


def test_hostile_text_stays_text(gossip, show):
    page = show(gossip[0])
    shown = HOSTILE.replace("\x1b", "\\x1b").replace("\x07", "\\x07")
    assert shown in page.title()
    assert shown in page.inner_text(".scorecard thead")
    assert shown in page.locator(".operations code").all_inner_texts()
    assert f"ValueError: {shown}" in page.inner_text("#evidence > pre")
    assert any("<script>" in tip for tip in page.locator("#evidence svg title").all_text_contents())


def test_a_comparison_shows_pairs_findings_and_the_differential(cli, write, show):
    write(
        "slow.py",
        """
        import asyncio, os
        lock = asyncio.Lock()

        async def app(scope, receive, send):
            async with lock if os.environ["LOCK"] else asyncio.Lock():
                await asyncio.sleep(0.05)
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body"})
        """,
    )
    scenario = write(
        "scenario.py",
        """
        from loadgen import Burst, Scenario, Service
        scenario = Scenario(
            "slow",
            service=Service("{python} -m uvicorn slow:app --port {port} --lifespan off"),
            variants={"free": {"LOCK": ""}, "locked": {"LOCK": "1"}},
            load=Burst(users=12),
        )
        scenario.task(lambda user: user.get("/"), name="get")
        """,
    )
    done = cli("compare", scenario, "free", "locked", "--pairs", 2)
    page = show(done.out)
    assert page.inner_text("h1") == done.result["verdict"].upper() != "PASS"
    assert page.locator("#comparison svg rect.interval").count() == 1
    assert page.locator("#comparison svg circle").count() == 6
    assert "async with lock" in page.locator(".findings pre").first.inner_text()
    assert page.locator("#captures summary").first.inner_text().startswith("locked against free")
    assert page.locator("#captures .flame").first.locator("rect").count() > 3

    # With two pairs, a busy machine can leave the interval too wide for a verdict.
    rebuild(done.out, verdict="fail", comparison=done.result["comparison"] | {"verdict": "fail"})
    brief = (done.out / "brief.md").read_text()
    assert "## locked fails the comparison with free" in brief
    assert "slow.py:6`" in brief and done.result["repeat"] in brief


def test_a_profile_shows_the_line_and_flame_graphs(cli, show):
    done = cli("profile", "order-cache", "--variant", "mutex", "--duration", 1)
    page = show(done.out)
    finding = done.result["findings"][0]
    assert page.locator(".findings h4 code").first.inner_text() == f"order_cache.py:{finding['line']}"
    graphs = [capture for capture in done.result["captures"] if capture["kind"] == "flamegraph"]
    assert page.locator("#captures .flame svg").count() == len(graphs) > 0
    assert any("order_cache.py" in tip for tip in page.locator(".flame title").all_text_contents())


def test_a_capacity_search_shows_its_curve(cli, show):
    done = cli("capacity", "order-cache", "--variant", "naive", "--users", "--max", 8, "--rounds", 1)
    page, steps = show(done.out), done.result["capacity"]["steps"]
    assert page.locator("#capacity tbody tr").count() == len(steps) > 1
    assert page.locator("#capacity figure").last.locator(".pass circle, .fail circle").count() == len(steps)
    assert "## The service gives out too early" in (done.out / "brief.md").read_text()


def test_a_million_operations_make_a_small_report(stored, show):
    started = RunFolder(stored).read_result().variants[0].rounds[-1].started_s
    with (stored / "variants/naive/history.jsonl").open("ab") as history:
        for second in range(100):
            times = (started + second + step / 10_000 for step in range(10_000))
            batch = [Operation("hit", 0, 2, "GET", "/", "ok", 200, at, at + 0.005) for at in times]
            history.write(msgspec.json.Encoder().encode_lines(batch))
    rebuild(stored)
    (stored / "variants/naive/history.jsonl").unlink()
    assert (stored / "report.html").stat().st_size < 100_000
    assert "10k" in show(stored).locator("#over-time svg").nth(1).locator(".left text").all_text_contents()


def test_a_capture_brings_no_script_and_no_file_from_outside(stored, show):
    secret = stored.parent / "outside.txt"
    secret.write_text("not for the report")
    (stored / "link.txt").symlink_to(secret)
    (stored / "broken.svg").write_text("<svg")
    (stored / "active.svg").write_text(
        '<svg xmlns="http://www.w3.org/2000/svg" onload="alert(1)"><script>alert(2)</script><image href="x.png"/>'
        '<rect width="9" height="9" fill="url(x.svg)" onclick="alert(3)"><title>&lt;img src=x&gt;</title></rect></svg>'
    )
    outside = ["../outside.txt", str(secret), "link.txt", "nul\0"]
    captures = [{"kind": "stacks", "title": "stacks", "path": path} for path in outside]
    captures += [{"kind": "flamegraph", "title": path, "path": path} for path in ("active.svg", "broken.svg")]
    rebuild(stored, captures=captures)
    page = show(stored)
    assert "not for the report" not in page.content()
    assert page.inner_text("#captures").count("is not in the run folder") == len(outside)
    assert page.inner_html(".flame") == '<svg><rect width="9" height="9"><title>&lt;img src=x&gt;</title></rect></svg>'
    assert page.locator("#captures a").all_inner_texts() == ["broken.svg"]


def test_a_missing_or_damaged_history_is_said(stored, show):
    (stored / "variants/naive/history.jsonl").unlink()
    (stored / "variants/locked/history.jsonl").write_text("not JSON\n")
    rebuild(stored)
    missing, damaged = show(stored).locator("#over-time .note").all_inner_texts()
    assert "is not in the run folder" in missing
    assert "could not be read" in damaged
