"""Load scenarios from a HAR file, and from a recorded client."""

import ast
import os
import shutil
import sys
from pathlib import Path

import pytest

from loadgen.errors import UsageError
from loadgen.onboard.draft.from_recording import from_har
from loadgen.onboard.draft.service import Preparation
from loadgen.onboard.draft.visit_source import VisitDraft
from tests.onboard.recorded import entry, har, sent

HERE = Path(__file__).parent
SESSION, CSRF, COOKIE = "s9d8f7a6b5c4d3e2", "f3a9c1d07be24455", "c0ffee00aa11bb22"
HTML = {"Content-Type": "text/html"}


def drafted(*exchanges):
    return VisitDraft("shop", "http://localhost:8000", Path(), Preparation()).write(exchanges, {}, [])


def visit_in(browser, folder):
    """A log-in by form, an order by script, and the order's page."""
    page = {"mimeType": "text/html", "text": f'<input type="hidden" name="_csrf" value="{CSRF}">'}
    form = {"mimeType": "application/x-www-form-urlencoded", "text": f"name=ada&password=hunter2&_csrf={CSRF}"}
    order = {"mimeType": "application/json", "text": '{"item": 3}'}
    cookies = {"Cookie": f"sid={SESSION}; csrftoken={COOKIE}"}
    given = {"Set-Cookie": f"sid={SESSION}\ncsrftoken={COOKIE}"}
    if browser == "Chrome":
        page, cookies, given = {"mimeType": "text/html"}, {":scheme": "http"}, {}
    to_log_in = {"Location": "/login", **HTML}
    path = har(
        folder,
        entry("GET http://shop.test/", 302, gives=to_log_in, content=page if browser == "Firefox" else None),
        entry("GET http://shop.test/login", gives=HTML, content=page),
        entry("POST http://shop.test/login", 302, post=form, gives={"Location": "/", **given}),
        entry("GET http://shop.test/", headers=cookies),
        entry(
            "POST http://shop.test/orders",
            201,
            post=order,
            headers={**cookies, "X-CSRFToken": COOKIE},
            content={"text": "eyJpZCI6IDd9", "encoding": "base64"},
        ),
        entry("GET http://shop.test/orders/7", headers=cookies, second=2),
    )
    return from_har("shop", path, None, None, Path(), Preparation())


def test_chrome_without_cookies_and_pages_gives_the_same_draft_as_firefox(tmp_path):
    chrome, firefox = visit_in("Chrome", tmp_path), visit_in("Firefox", tmp_path)
    assert chrome.source == firefox.source
    log_in, visit = chrome.source.split("@scenario.on_start")[1].split("@scenario.task")
    assert 'user.get("/", follow=True' in log_in
    assert 'csrf = answer.hidden("_csrf")' in log_in
    assert '"X-CSRFToken": user.cookies["csrftoken"]' in visit
    assert 'order_id = answer.json()["id"]\n    user.sleep(2)\n    user.get(f"/orders/{order_id}"' in visit
    assert list(chrome.variables) == ["SHOP_PASSWORD"]
    assert [each for each in (SESSION, CSRF, COOKIE, "hunter2") if each in chrome.source] == []
    assert ["sensitive data" in " ".join(each.notes) for each in (chrome, firefox)] == [True, False]


def test_what_the_browser_did_not_save_is_named(tmp_path):
    path = har(
        tmp_path,
        entry("POST http://a.test/api/photos", 201, headers={"Content-Length": "900"}),
        entry("POST http://a.test/api/orders", 201, gives={"Content-Type": "application/json"}),
    )
    draft = from_har("a", path, None, "http://localhost:1/api/", Path(), Preparation())
    assert "the body of POST /api/photos." in draft.notes[1]
    assert "the answer to POST /api/orders." in draft.notes[2]
    assert "/photos" not in draft.source
    assert 'Service(url="http://localhost:1")' in draft.source


def test_credentials_from_before_the_recording_come_from_the_environment():
    headers = {"Authorization": f"Bearer {CSRF}", "Cookie": f"sessionid={SESSION}; theme=dark"}
    draft = drafted(sent("GET /cart", headers=headers), sent(f"GET /export/{CSRF}?as={SESSION}", headers=headers))
    assert len(draft.variables) == 2
    assert CSRF not in draft.source
    assert SESSION not in draft.source


def test_a_redirect_to_the_log_in_page_is_not_taken_for_the_recorded_one():
    source = drafted(sent("POST /pay", 302, form={"cents": 5}, gives={"Location": "/thanks"})).source
    assert "ok=302" in source
    assert 'assert not re.search("(log|sign)[-_]?in", answer.headers.get("Location", ""))' in source


def test_of_a_long_suite_each_operation_is_sent_once_after_what_it_needs():
    suite = []
    for number in range(1, 30):
        suite += [sent("POST /orders", 201, {"id": number}, body={"item": 3}), sent(f"GET /orders/{number}")]
    suite += [sent("POST /orders/29/pay"), sent("POST /orders/29/pay", 409), sent("POST /logout")]
    draft = drafted(*suite)
    assert 'user.post(f"/orders/{order_id_2}/pay"' in draft.source
    assert draft.notes == ["It sends 4 requests. Left out: 55 repeated, 1 refused or failed, 1 logging out."]
    with pytest.raises(UsageError, match=r"No request is left to draft from \(1 refused"):
        drafted(sent("GET /", 401))


@pytest.mark.parametrize("text", ['"+evil()+"', "{evil()}", "'''\nevil()\n", "\\", "\0A\0", "\u2028é"])
def test_recorded_text_stays_text(text):
    source = drafted(
        sent("POST /notes", 201, {text: {"id": CSRF}}, body={text: text}),
        sent(f"PUT /notes/{CSRF}/{{evil()}}", form={text: text}, headers={"X-Note": text}),
    ).source
    nodes = list(ast.walk(ast.parse(source)))
    assert "evil" not in {node.id for node in nodes if isinstance(node, ast.Name)}
    assert text in {node.value for node in nodes if isinstance(node, ast.Constant)}


def test_a_draft_from_a_recorded_client_runs_with_fresh_accounts_tokens_and_ids(cli, tmp_path):
    shutil.copy(HERE / "tickets.py", tmp_path)
    service = "PORT={port} DATABASE_URL={postgres} {python} tickets.py"
    done = cli("init", "--service", service, "--", sys.executable, HERE / "tickets_client.py", out=False)
    assert done.code == 0, done
    assert "loadgen explore scenario.py" in done.stdout
    source = (tmp_path / "scenario.py").read_text()
    assert "correct-horse" not in source
    assert "os.environ" not in source
    assert sorted(os.listdir(tmp_path)) == ["scenario.py", "tickets.py"]

    done = cli("run", "scenario.py", "--users", 2, "--duration", 0.3)
    assert done.code == 0, done
    assert {each["name"]: list(each["statuses"]) for each in done.variant()["operations"]} == {
        "POST /events": ["201"],
        "POST /events/{id}/open": ["200"],
        "POST /events/{id}/book": ["201"],
    }


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["visit.har"], "Give the HAR file as --har visit.har"),
        (["--har", "a.har", "--", "true"], "Give one of"),
        (["--", "true"], "Add --service"),
    ],
)
def test_a_wrong_call_says_what_to_type(cli, words, cause):
    done = cli("init", *words, out=False)
    assert done.code == 2
    assert cause in done.stderr
