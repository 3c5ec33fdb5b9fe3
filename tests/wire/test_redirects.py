import pytest

from loadgen.history.operation import Operation
from loadgen.wire.redirects import GivenRequest, Redirects
from loadgen.wire.request import RequestEncoder
from loadgen.wire.response import Response, respond
from loadgen.wire.target import Target
from tests.wire.answers import answer, read


def to(status, location, more=""):
    return answer(status=status, headers=f"Location: {location}\r\n{more}")


def follow(request, *answers, url="http://service", data=None, headers=None, ok=None, allow=None):
    """The response, and each further request as text."""
    method, path = request.split()
    encoder, cookies, sent = RequestEncoder(Target.of(url, "127.0.0.1", {}), list), {}, []
    head, _ = encoder.encode(method, path, None, data, {}, headers, cookies)
    response, answers = Response(Operation("call", 0, 0, method, path, "failed", None, 0.0, 0.0)), iter(answers)
    redirects = Redirects(
        encoder, GivenRequest(method, None, data, None, headers, {}, cookies, ok, allow), head, response
    )
    respond(response, read(next(answers)), ok, allow)
    encoder.take_cookies(response, path, cookies)
    while request := redirects.next_request():
        sent.append(b"".join(request).decode())
        redirects.receive(read(next(answers)))
    redirects.conclude()
    return response, sent


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_only_307_and_308_keep_the_method_and_the_body(status):
    headers = {"Content-Type": "a/b", "X-Mine": "1"}
    _, (sent,) = follow("PUT /a", to(status, "/b"), answer(), data="body", headers=headers)
    assert "X-Mine: 1" in sent
    assert [sent.startswith("PUT /b "), "a/b" in sent, sent.endswith("body")] == [status >= 307] * 3


@pytest.mark.parametrize(
    ("location", "target"),
    [
        ("c", "/app/a/c"),
        ("../c?x=1#part", "/app/c?x=1"),
        ("?page=2", "/app/a/b?page=2"),
        ("/app/é x", "/app/%C3%A9%20x"),
        ("/outside", "/outside"),
        ("HTTP://Service:80", "/"),
        ("//shop.test/app/c", "/app/c"),
        ("https://service/app/c", None),
        ("http://service:81/", None),
        ("//other.test/", None),
        ("http://service@other.test/", None),
        ("http://[wrong", None),
        ("", None),
    ],
)
def test_locations(location, target):
    response, sent = follow(
        "GET /a/b", to(302, location), answer(), url="http://service/app", headers={"Host": "shop.test"}
    )
    assert [each.split()[1] for each in sent] == ([target] if target else [])
    assert (response.status, response.outcome) == ((200, "ok") if target else (302, "unknown"))
    assert response.path == (target or "/a/b").removeprefix("/app")
    assert response.operation.detail


def test_a_cookie_set_on_the_way_wins():
    _, (sent,) = follow("POST /in", to(302, "/", "Set-Cookie: s=new\r\n"), answer(), headers={"Cookie": "s=old; t=1"})
    assert "Cookie: t=1; s=new\r\n" in sent


@pytest.mark.parametrize(
    ("call", "first", "last", "options", "outcome", "error"),
    [
        ("POST /a", 302, 200, {}, "ok", None),
        ("POST /a", 302, 404, {}, "unknown", None),
        ("POST /a", 303, 500, {}, "unknown", "5xx"),
        ("POST /a", 303, 500, {"ok": 303}, "ok", "5xx"),
        ("POST /a", 307, 409, {}, "failed", None),
        ("POST /a", 308, 201, {}, "ok", None),
        ("POST /a", 301, 200, {}, "unknown", None),
        ("GET /a", 301, 200, {}, "ok", None),
        ("GET /a", 301, 404, {}, "failed", None),
    ],
)
def test_an_effect_is_never_miscounted(call, first, last, options, outcome, error):
    response, _ = follow(call, to(first, "/b"), answer(status=last), **options)
    assert (response.status, response.outcome, response.error) == (last, outcome, error)


@pytest.mark.parametrize(
    ("call", "location", "page", "turned_away"),
    [
        ("POST /orders/", "/accounts/login/?next=/orders/", b"", True),
        ("GET /orders", "/users/sign_in", b"", True),
        ("POST /login", "/login?error", b"", True),
        ("POST /password/change", "/login?next=%2Fpassword%2Fchange", b"", True),
        ("GET /orders?page=2", "/entrar?volver=/orders%3Fpage%3D2", b'<input type="password">', True),
        ("GET /orders", "/choose-shop?next=/orders", b"<form>", False),
        ("POST /login", "/settings", b'<input type="password">', False),
        ("POST /login", "/login/done", b"", False),
        ("GET /login", "/login/", b"", False),
        ("POST /logout", "/login", b"", False),
        ("POST /signup", "/login", b"", False),
        ("POST /posts", "/catalogin", b"", False),
    ],
)
def test_a_log_in_page_is_no_success(call, location, page, turned_away):
    response, _ = follow(call, to(302, location), answer(page))
    assert (response.status, response.outcome) == (200, "unknown" if turned_away else "ok")
    assert response.operation.is_refusal == turned_away
    assert follow(call, to(302, location), answer(page), allow=302)[0].operation.allowed == turned_away


def test_an_endless_chain_is_an_error():
    response, sent = follow("GET /a", *[to(302, "/a?token=1")] * 21)
    assert (len(sent), response.outcome, response.error) == (20, "unknown", "bad response")
    assert response.operation.detail == "302 to /a, 302 to /a, ..., 302 to /a; still redirected after 20 hops"


def test_a_used_up_body_is_not_sent_on_empty():
    response, sent = follow("POST /a", to(307, "/b"), data=iter([b"once"]))
    assert (sent, response.status, "gives it once" in response.operation.detail) == ([], 307, True)
