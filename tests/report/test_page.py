"""report.html in Chromium, for each kind of run. The `show` fixture holds what every page must do."""

import json
import re
import runpy
import shutil
import threading
from pathlib import Path

import msgspec
from playwright.sync_api import expect

from loadgen.history.operation import Operation
from loadgen.probe.code import Frame
from loadgen.profiler.captures import CaptureWriter
from loadgen.redaction.redactor import Redactor
from loadgen.results.folder import RunFolder

HERE = Path(__file__).parent
HOSTILE = runpy.run_path(HERE / "services" / "gossip_scenario.py")["HOSTILE"]
SHOWN = HOSTILE.replace("\x1b", "\\x1b").replace("\x07", "\\x07")
SHOP = f"""
from loadgen import *
scenario = Scenario(
    "shop",
    service=Service("{{python}} -m uvicorn coupons:app --port {{port}} --lifespan off", cwd={str(HERE / "services")!r}),
    variants={{"free": {{"LOCK": ""}}, "locked": {{"LOCK": "1"}}}},
    load=LOAD,
)
"""
REDEEM = """
scenario.task(lambda user: user.post("/redeem/SAVE10", key="SAVE10"), name="redeem")
scenario.check(checks.AtMostOk("redeem", limit=1, name="redeemed once"))
"""

expect.set_options(timeout=30_000)


def result_of(folder):
    return json.loads((folder / "result.json").read_text())


def hover(chart, share=0.5):
    area = chart.locator(".u-over")
    area.hover(position={"x": share * area.bounding_box()["width"], "y": 50})
    expect(chart.locator(".tip")).to_be_visible()
    return chart.locator(".tip").inner_text()


def follow(page, link):
    link.click()
    target = page.locator(link.get_attribute("href"))
    expect(target).to_be_in_viewport()
    return target


def test_a_folder_of_format_1_opens_whole(stored, rebuild, show):
    shutil.copy(HERE / "stored" / "format-1-waits.svg", stored)
    page = show(rebuild(stored, captures=[{"kind": "flamegraph", "title": "waits", "path": "format-1-waits.svg"}]))
    assert page.inner_text("h1") == "FAIL"
    assert page.inner_text(".reason") == "naive failed no lost hits."
    titles = ["Scorecard", "Evidence", "Flame graphs", "Over time", "Passed checks", "Generator"]
    assert page.locator("h2").all_inner_texts() == page.locator("nav a").all_inner_texts()[1:] == titles
    assert page.locator("#evidence svg rect.ok").count() == page.locator("#evidence tbody").count() == 4
    assert page.locator("#over-time canvas").count() == page.locator("#over-time .legend .fault").count() == 4
    assert page.locator(".picture rect").count() == (stored / "format-1-waits.svg").read_text().count("<rect")
    assert page.locator(".note").count() == 0
    links = {link.get_attribute("href") for link in page.locator("a[href^='./']").all()}
    assert len(links) == 4 and all((stored / link).is_file() for link in links)
    assert not re.search(r"\{(port|python)\}", page.inner_text("body"))


def test_links_lead_to_the_evidence_and_the_button_copies(stored, rebuild, show):
    (stored / "variants/naive/checks.jsonl").touch()
    page = show(rebuild(stored), unfold=False, permissions=["clipboard-read", "clipboard-write"])
    assert page.get_attribute("#evidence >> text=what the checks read", "href") == "./variants/naive/checks.jsonl"
    assert "no lost hits" in follow(page, page.locator(".broken a")).locator("h4").inner_text()
    own, of_all = page.locator(".scorecard a:has(.fail)").all()
    assert "expected" in follow(page, own).inner_text() and of_all.get_attribute("href") == own.get_attribute("href")
    assert (
        "no lost hits" in follow(page, page.locator(".scorecard tbody tr").first.locator("a:has(.pass)")).inner_text()
    )
    follow(page, page.locator("nav a").last)
    page.click("header button")
    expect(page.locator("header button")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == result_of(stored)["repeat"]


def test_a_chart_zooms_by_dragging_and_a_double_click_goes_back(stored, rebuild, show):
    page = show(rebuild(stored), width=1100)
    chart = page.locator("#over-time .chart").first
    area, whole = chart.locator(".u-over"), hover(chart, 0.02)
    area.drag_to(area, source_position={"x": 300, "y": 50}, target_position={"x": 410, "y": 50}, steps=3)
    assert "round 0" in whole and "round 0" not in hover(chart, 0.02)
    area.dblclick()
    assert hover(chart, 0.02) == whole


def test_a_table_that_is_cut_says_so(stored, rebuild, show):
    page = show(rebuild(stored))
    cue = page.locator("#over-time .cue").first
    expect(cue).to_be_visible()
    expect(page.locator("#evidence .cue")).to_be_hidden()
    page.set_viewport_size({"width": 1400, "height": 700})
    expect(cue).to_be_hidden()


def test_the_tables_can_be_read_with_scripts_off(stored, rebuild, show):
    page = show(rebuild(stored), unfold=False, java_script_enabled=False)
    assert "no lost hits" in page.inner_text(".scorecard") and page.locator("#evidence .flight").first.is_visible()
    assert page.locator("button:visible, figure:visible").count() == 0


def test_hostile_text_stays_text_and_no_other_script_runs(gossip, show):
    page = show(gossip[0])
    assert SHOWN in page.title()
    assert SHOWN in page.inner_text(".scorecard thead")
    assert SHOWN in page.locator("[data-label=body]").all_inner_texts()
    assert SHOWN in page.locator("[data-label=key]").all_inner_texts()
    assert f"ValueError: {SHOWN}" in page.inner_text("#evidence > pre")
    assert page.events == []
    with page.expect_console_message():
        page.evaluate("document.body.append(Object.assign(document.createElement('script'), {text: 'window.ran = 1'}))")
    assert page.evaluate("window.ran") is None and "Content Security Policy" in page.events.pop()


def test_a_shaped_run_shows_operations_and_why_they_failed(cli, write, show):
    limits = 'limits=Limits(per={"redeem": Limits(p95=0.001)})'
    scenario = write("a shop.py", SHOP.replace("LOAD", "Shape(users=[(0, 8), (0.4, 8), (0.2, 0)]), " + limits), REDEEM)
    page = show(cli("run", scenario, "--variant", "free").out, width=1100)
    assert page.locator("#operations tbody th").first.inner_text() == "redeem"
    assert "redeemed once" in follow(page, page.locator("#operations a")).inner_text()
    assert "0.4 to 0.6 s" in page.inner_text(".shape-steps")
    assert re.search(r"\d examined\s+PASS", page.inner_text(".scorecard"))
    assert "Rule: " in page.inner_text(".broken") and "Repeat this run" in page.inner_text("header")
    assert set(page.locator("[data-label=key]").all_inner_texts()) == {"SAVE10"}
    assert "users in the shape: 8" in hover(page.locator("#over-time .chart").first, 0.3)
    assert set(page.locator(".broken a").all_inner_texts()) == {"redeemed once", "p95(redeem)"}
    assert page.locator("#operations td").nth(1).inner_text() == "redeemed once, p95(redeem)"


def test_a_burst(cli, show):
    with runpy.run_path(HERE / "services" / "gossip.py")["server"]() as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        done = cli("burst", f"http://127.0.0.1:{server.server_port}/echo", "-n", 3, "--at-most-ok", 1)
        server.shutdown()
    page = show(done.out)
    assert page.inner_text("h1") == "FAIL" and page.inner_text(".command").startswith("loadgen burst ")
    assert "median: " in hover(page.locator("#over-time .chart").first)


def test_a_comparison_and_the_profile_and_the_demo_made_of_its_parts(cli, write, rebuild, show):
    task = 'scenario.task(lambda user: user.get("/"), name="get")'
    done = cli(
        "compare", write("shop.py", SHOP.replace("LOAD", "Burst(users=16)"), task), "free", "locked", "--pairs", 2
    )
    result, page = done.result, show(done.out)
    assert page.inner_text("h1") == result["verdict"].upper() != "PASS"
    assert "95% interval" in page.locator("#comparison .legend").first.inner_text()
    assert re.match(
        r"pair: 1\nbaseline: free: \d.*\ncandidate: locked: \d", hover(page.locator("#comparison .chart").last, 0.8)
    )
    assert "async with self.lock" in page.locator(".findings pre").first.inner_text()
    assert page.locator("#captures summary").first.inner_text().startswith("locked against free")
    assert page.locator(".frames").first.locator("[data-own][name^='Shop.serve (coupons.py:']").count() > 0
    stage = follow(page, page.locator("#comparison details a").last)
    folder = result["comparison"]["pairs"][1]["candidate"]["folder"]
    assert stage.locator("a").first.get_attribute("href") == f"./{folder}/history.jsonl"

    # With two pairs, a busy machine can leave the interval too wide for a verdict.
    rebuild(done.out, verdict="fail", comparison=result["comparison"] | {"verdict": "fail"})
    brief = (done.out / "brief.md").read_text()
    assert "## locked fails the comparison with free" in brief
    assert "coupons.py:12`" in brief and result["repeat"] in brief

    (done.out / "variants/shop").mkdir()
    shutil.copy(done.out / "report.html", done.out / "variants/shop")
    variants = [variant | {"name": f"shop/{variant['name']}"} for variant in result["variants"]]
    page = show(rebuild(done.out, command="demo", verdict="pass", variants=variants))
    assert "planted" in page.inner_text("#comparison") and page.inner_text("header #parts a") == "shop"

    page = show(rebuild(done.out, command="profile", comparison=None, variants=result["variants"][1:]))
    assert page.locator(".findings h4 code").first.inner_text() == "coupons.py:12"
    assert "coupons.py:12" in follow(page, page.locator("header .broken a").first).inner_text()
    graphs = [capture for capture in result["captures"] if capture["kind"] != "speedscope"]
    assert page.locator(".frames svg").count() == len(graphs) > 1


def test_a_failed_step_of_a_capacity_search_leads_to_its_stage(cli, write, show):
    scenario = write("shop.py", SHOP.replace("LOAD", "Burst()"), REDEEM)
    done = cli("capacity", scenario, "--variant", "free", "--users", "--max", 2, "--rounds", 1)
    page, steps = show(done.out, unfold=False), done.result["capacity"]["steps"]
    assert page.locator("#capacity tbody tr").count() == len(steps) > 1
    assert re.match(r"users at once: 2\n.*\nfail: \d", hover(page.locator("#capacity .chart").last, 0.9))
    stage = follow(page, page.locator("#capacity a:has(.fail)"))
    expect(stage.locator("canvas")).to_have_count(2)
    assert steps[-1]["reason"] in stage.inner_text() and steps[-1]["folder"] in stage.locator("a").first.get_attribute(
        "href"
    )
    assert "## The service gives out too early" in (done.out / "brief.md").read_text()


def test_a_flame_graph_zooms_searches_and_hides_libraries(stored, rebuild, show):
    route = Frame("/venv/site-packages/web/routing.py", 9, "route")
    cart, odd = (Frame("/app/cart.py", 3, "total"), route), (Frame("/app/odd.py", 5, f"<!--{HOSTILE}"), route)
    writer = CaptureWriter(RunFolder(stored), Redactor())
    capture = writer.save_differential(("old", {cart: 1, odd: 1}), ("new", {cart: 0.5, odd: 1.5}))
    page = show(rebuild(stored, captures=[msgspec.to_builtins(capture)]), width=1000)
    frames, total, status = (
        page.locator("g.frame"),
        page.locator("[name='total (cart.py:3)'] rect"),
        page.locator("output"),
    )
    expect(page.locator("[data-own] div")).to_have_text([f"<!--{SHOWN} (odd.py:5)", "total (cart.py:3)"])
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        red, _, blue = map(float, re.findall(r"[\d.]+", total.evaluate("rect => getComputedStyle(rect).fill")))
        assert blue > red and (red < 0.5) == (scheme == "dark")

    total.hover()
    expect(status).to_contain_text("baseline 50.0%, 50 samples; candidate 25.0%, 25 samples")
    total.click()
    expect(total).to_have_attribute("width", page.get_attribute(".frames svg", "width"))
    expect(frames).to_have_count(3)
    page.click("text=Reset zoom")
    expect(frames).to_have_count(4)

    page.fill("[type=search]", "(CART")
    expect(status).to_have_text("1 frame matches: baseline 50.0%, 50 samples; candidate 25.0%, 25 samples")
    assert page.get_attribute("[data-found]", "name") == "total (cart.py:3)"
    page.fill("[type=search]", ".py")
    expect(status).to_contain_text("3 frames match: baseline 100.0%")
    page.check("text=Only your code")
    expect(frames).to_have_count(3)
    expect(status).to_contain_text("2 frames match")


def test_a_million_operations_make_a_small_report(stored, rebuild, show):
    started = RunFolder(stored).read_result().variants[0].rounds[-1].started_s
    with (stored / "variants/naive/history.jsonl").open("ab") as history:
        for step in range(10_000):
            at = started + step / 100
            line = msgspec.json.encode(Operation("hit", 0, 2, "GET", "/", "ok", 200, at, at + 0.005))
            history.write((line + b"\n") * 100)
    rebuild(stored)
    (stored / "variants/naive/history.jsonl").unlink()
    assert (stored / "report.html").stat().st_size < 200_000
    assert "ok: 10,000" in hover(show(stored).locator("#over-time .chart").nth(1))


def test_a_capture_brings_no_script_and_no_file_from_outside(stored, rebuild, show):
    secret = stored.parent / "outside.txt"
    secret.write_text("not for the report")
    (stored / "link.txt").symlink_to(secret)
    (stored / "broken.svg").write_text("<svg")
    (stored / "cut.svg").write_text("<svg/>")
    (stored / "cut.tree.json").write_text('{"unit": "sam')
    (stored / "active.svg").write_text(
        '<svg xmlns="http://www.w3.org/2000/svg" onload="alert(1)"><script>alert(2)</script><image href="x.png"/>'
        '<rect width="9" height="9" fill="url(x.svg)" onclick="alert(3)"><title>&lt;img src=x&gt;</title></rect></svg>'
    )
    outside = ["../outside.txt", str(secret), "link.txt", "nul\0"]
    captures = [{"kind": "stacks", "title": "stacks", "path": path} for path in outside]
    captures += [
        {"kind": "flamegraph", "title": path, "path": path} for path in ("active.svg", "broken.svg", "cut.svg")
    ]
    page = show(rebuild(stored, captures=captures))
    assert "not for the report" not in page.content()
    assert page.inner_text("#captures").count("is not in the run folder") == len(outside)
    assert (
        page.inner_html(".picture") == '<svg><rect width="9" height="9"><title>&lt;img src=x&gt;</title></rect></svg>'
    )
    assert page.locator("#captures a").all_inner_texts() == ["broken.svg", "cut.svg"]


def test_a_missing_or_damaged_history_is_said(stored, rebuild, show):
    (stored / "variants/naive/history.jsonl").unlink()
    (stored / "variants/locked/history.jsonl").write_text("not JSON\n")
    missing, damaged = show(rebuild(stored)).locator("#over-time .note").all_inner_texts()
    assert "is not in the run folder" in missing
    assert "could not be read" in damaged
