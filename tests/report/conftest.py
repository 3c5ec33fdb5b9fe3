import json
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from loadgen.report.files import write_reports
from loadgen.results.folder import RunFolder
from tests.warm import run_loadgen

HERE = Path(__file__).parent
BROWSERS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
# Elements that no report has of its own, and links that lead nowhere or away.
STRAYS = """[
    ...document.querySelectorAll(`img, iframe, object, [onload], [onerror], a:not([href^='./'], [href^='#']),
        :is(header, main) script:not([type='application/json'])`),
    ...[...document.querySelectorAll("a[href^='#']")].filter((link) => !document.getElementById(link.hash.slice(1))),
].map((element) => element.outerHTML)"""


@pytest.fixture
def stored(tmp_path):
    """A copy of the stored run: `naive` fails after a fault struck it, and `locked` passes."""
    return Path(shutil.copytree(HERE / "stored" / "format-1", tmp_path / "moved folder é"))


@pytest.fixture
def rebuild():
    """Changes fields of a folder's result.json, and writes its reports again."""

    def rebuild(folder, **changes):
        path = folder / "result.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))
        write_reports(RunFolder(folder), RunFolder(folder).read_result())
        return folder

    return rebuild


@pytest.fixture(scope="session")
def gossip(tmp_path_factory):
    """The folder and the output of a run whose service is as indiscreet and as hostile as it can be."""
    out = tmp_path_factory.mktemp("gossip")
    done = run_loadgen(["run", HERE / "services" / "gossip_scenario.py", "--out", out], Path.cwd())
    assert done.returncode == 1, done.stderr
    return out, done.stdout + done.stderr


@pytest.fixture(scope="module")
def browser():
    """For one module, since Playwright keeps an event loop running in this thread, which other tests must not meet."""
    executable = next(filter(None, map(shutil.which, BROWSERS)), None)
    assert executable, f"These tests need one of {BROWSERS} on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def show(browser):
    """Opens a folder's report, by default on a phone. It must fit, draw each chart, log nothing and fetch nothing."""
    contexts, events = [], []

    def show(folder, *, width=375, unfold=True, **options):
        contexts.append(browser.new_context(viewport={"width": width, "height": 700}, **options))
        page = contexts[-1].new_page()
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", lambda error: events.append(str(error)))
        page.on("dialog", lambda dialog: (events.append("a dialog"), dialog.dismiss()))
        page.on("request", lambda request: request.is_navigation_request() or events.append(request.url))
        page.goto((folder / "report.html").as_uri())
        page.events = events
        if unfold:
            page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
            expect(page.locator(".chart:not(:has(canvas)), .frames:not(:has(g.frame))")).to_have_count(
                0, timeout=30_000
            )
        assert page.evaluate(STRAYS) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page

    yield show
    for context in contexts:
        context.close()
    assert events == []
