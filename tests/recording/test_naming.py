import json

import pytest

from loadgen.recording.exchange import Exchange
from loadgen.recording.naming.paths import name_operations


def request(line, sent=None, answer=None, **fields):
    method, target = line.split(" ")
    body, answer = (b"" if each is None else json.dumps(each).encode() for each in (sent, answer))
    return Exchange(**{"method": method, "target": target, "body": body, "answer": answer, "status": 200} | fields)


def names(*requests, templates=()):
    return name_operations([request(each) if isinstance(each, str) else each for each in requests], templates)


@pytest.mark.parametrize(
    "value",
    [
        "7", "-1", "2024-05-01", "3f2b8c1e-0d4a-4b6f-9a7e-1c2d3e4f5a6b", "9fceb02", "deadbeefcafe", "ann%40example.com",
        "01ARZ3NDEKTSV4RRFFQ69G5FAV", "cus_NffrFeUf2NV2Hib", "INV-20931", "12-my-first-post", "two%20words",
        "SPRING",
    ],
)  # fmt: skip
def test_an_id_is_known_by_its_look(value):
    assert names(f"POST /thing/{value}/pay?x=1") == ["POST /thing/{id}/pay"]


@pytest.mark.parametrize(
    "path",
    [
        "/api/v2/cart/add",
        "/api/2/me",
        "/oauth2/token",
        "/accounts/2fa",
        "/forms/step-2",
        "/feed",
        "/api/res7",
        "/",
        "*",
    ],
)
def test_a_route_stays(path):
    assert names(f"POST {path}") == [f"POST {path}"]


def test_what_follows_an_id_stays():
    assert names("PUT /a/1.json", "POST /a/1:cancel", "POST /a/1/") == [
        "PUT /a/{id}.json", "POST /a/{id}:cancel", "POST /a/{id}/"
    ]  # fmt: skip


def test_a_word_is_a_value_once_the_client_or_an_answer_gave_it():
    found = names(
        "POST /page/welcome",
        request("POST /page", {"title": "Hello World"}),
        "POST /page/hello-world",
        request("GET /shop", answer={"items": [{"sku": "kettle", "colour": "red"}]}),
        "POST /buy/kettle",
        "POST /paint/red",
    )
    assert found[0::2] == ["POST /page/welcome", "POST /page/{id}", "POST /buy/{id}"]
    assert found[-1] == "POST /paint/red"


def test_different_routes_are_not_merged():
    index = request("GET /api", answer=[{"name": name} for name in ("orders", "items", "add", "clear")])
    lines = [f"POST /cart/{verb}" for verb in ("add", "clear", "empty", "freeze", "share", "split", "gift", "hold")]
    lines += [f"POST /api/{kind}/search" for kind in ("orders", "items", "tags", "notes", "teams", "files")]
    lines += [f"POST /settings/{page}/edit" for page in ("email", "theme", "billing", "privacy", "avatar", "keys")]
    assert names(index, *lines)[1:] == lines
    kinds = [f"PUT /shops/{kind}/1" for kind in ("orders", "items", "tags", "notes", "teams", "files")]
    assert len(set(names(*kinds))) == len(kinds)


def test_the_actions_that_an_answer_offers_stay_apart():
    job = request("GET /jobs/1", answer={"actions": [{"name": "pause"}, {"name": "resume"}]})
    assert len(set(names(job, "POST /jobs/1/pause", "POST /jobs/1/resume", "POST /jobs/1/HOLD"))) == 4


def test_many_siblings_with_one_tail_are_values():
    people = ["ann", "bob", "cat", "dan", "eve"]
    assert set(names(*(f"POST /users/{name}/follow" for name in [*people, "me"]))) == {
        "POST /users/{id}/follow", "POST /users/me/follow"
    }  # fmt: skip
    assert len(set(names(*(f"POST /users/{name}/follow" for name in people[:2])))) == 2


def test_names_do_not_depend_on_the_ids_of_one_recording():
    def record(name, number):
        return name_operations(
            [request("POST /users", {"username": name}), request(f"POST /users/{name}/orders/{number}")]
        )

    assert record("ann", 1) == record("u8f3a", 90210) == ["POST /users", "POST /users/{id}/orders/{id}"]


def test_templates_win_and_a_fixed_part_wins_among_them():
    templates = ["/users/{name}", "/users/top", "/files/{name}.{kind}"]
    assert names("GET /users/top", "GET /users/ann", "GET /files/a.png", "GET /other/3", templates=templates) == [
        "GET /users/top", "GET /users/{name}", "GET /files/{name}.{kind}", "GET /other/{id}"
    ]  # fmt: skip


def test_a_pages_files_are_one_operation():
    assert set(names("GET /static/a/b.css", "GET /static/app.3f9a.js")) == {"GET /static/{file}"}


@pytest.mark.parametrize(
    ("sent", "call"),
    [
        ({"query": 'mutation Any($n: In = {a: 1}) { x: addToCart(note: "} (") @skip { id } }'}, " (addToCart)"),
        ({"query": "fragment F on T { id } query A { a } mutation B { b { ...F } }", "operationName": "B"}, " (b)"),
        ({"query": "{ me { id } __typename cart }"}, " (cart, me)"),
        ([{"jsonrpc": "2.0", "method": "cart.add", "id": 1}], " (cart.add)"),
        ({"action": "cancel", "id": 4}, " (cancel)"),
        ({"query": "red shoes", "method": "card"}, ""),
    ],
)
def test_one_path_can_carry_many_operations(sent, call):
    assert names(request("POST /api", sent)) == [f"POST /api{call}"]


def test_a_form_or_a_query_can_select_the_operation():
    form = [("Content-Type", "application/x-www-form-urlencoded")]
    assert names(request("POST /posts/1", body=b"_method=DELETE", headers=form), "POST /api.php?action=edit") == [
        "POST /posts/{id} (DELETE)", "POST /api.php (edit)"
    ]  # fmt: skip
