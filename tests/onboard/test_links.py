import pytest

from loadgen.recording.links.fields import RequestFields
from loadgen.recording.links.finder import find_links
from loadgen.wire.hidden_fields import hidden_fields
from tests.onboard.recorded import sent

TOKEN = "f3a9c1d07be24455"
ORDER = sent("POST /orders", 201, {"id": 7, "quantity": 2, "customer": {"id": 3}, "version": 1})


def links_of_last(*exchanges):
    links = find_links([RequestFields(each) for each in exchanges])[-1]
    return {(each.part, *each.key): (source.exchange, source.part, *source.key) for each, source in links.items()}


@pytest.mark.parametrize(
    ("later", "place", "source"),
    [
        (sent("GET /orders/7/items"), ("path", 2), ("id",)),
        (sent("GET /invoices?orderId=7"), ("query", "orderId"), ("id",)),
        (sent("GET /orders?id=7"), ("query", "id"), ("id",)),
        (sent("POST /pay", form={"order_id": 7}), ("form", "order_id"), ("id",)),
        (sent("POST /pay", body={"order_ids": [7]}), ("json", "order_ids", 0), ("id",)),
        (sent("POST /pay", body={"order": {"id": 7}}), ("json", "order", "id"), ("id",)),
        (sent("POST /pay", body={"customer": 3}), ("json", "customer"), ("customer", "id")),
        (sent("PUT /orders", body={"version": 1}), ("json", "version"), ("version",)),
    ],
)
def test_a_small_number_is_linked_where_both_name_the_same_thing(later, place, source):
    assert links_of_last(ORDER, later) == {place: (0, "json", *source)}


@pytest.mark.parametrize(
    "later",
    [
        sent("GET /products/7"),
        sent("GET /orders/3"),
        sent("GET /orders/2"),
        sent("GET /orders?page=7&limit=2"),
        sent("POST /orders", body={"quantity": 2, "product_id": 7, "price": 3}),
    ],
)
def test_a_small_number_that_matches_by_chance_is_not(later):
    assert links_of_last(ORDER, later) == {}


def test_each_place_that_an_answer_can_give_a_value_in():
    page = f"""<meta name="csrf-token" content="m{TOKEN}"><input value='h{TOKEN}&amp;' type=hidden name="_csrf">"""
    headers = {"Authorization": f"Bearer {TOKEN}", "Cookie": f"xsrf=c{TOKEN}%3D", "X-XSRF": f"c{TOKEN}="}
    assert links_of_last(
        sent("POST /login", 200, {"data": {"jwt": TOKEN}}, gives={"Set-Cookie": f"xsrf=c{TOKEN}%3D; Path=/"}),
        sent("GET /form", 200, page, gives={"ETag": '"4"'}),
        sent("POST /carts", 303, gives={"Location": "http://shop.test/carts/5/"}),
        sent("PUT /carts/5", form={"_csrf": f"h{TOKEN}&"}, headers={**headers, "X-C": f"m{TOKEN}", "If-Match": '"4"'}),
    ) == {
        ("path", 2): (2, "location", 2),
        ("header", "Authorization"): (0, "json", "data", "jwt"),
        ("header", "X-XSRF"): (0, "cookie", "xsrf"),
        ("header", "X-C"): (1, "hidden", "csrf-token"),
        ("header", "If-Match"): (1, "header", "ETag"),
        ("cookie", "xsrf"): (0, "cookie", "xsrf"),
        ("form", "_csrf"): (1, "hidden", "_csrf"),
    }


def test_an_answer_that_repeats_the_request_or_refuses_it_is_no_source():
    assert links_of_last(sent("GET /orders/7", 200, {"id": 7}), sent("DELETE /orders/7")) == {}
    assert links_of_last(sent("POST /a", 201, {"ref": TOKEN}, body={"ref": TOKEN}), sent(f"GET /b/{TOKEN}")) == {}
    assert links_of_last(sent("POST /orders", 409, {"id": 7}), sent("GET /orders/7")) == {}


def test_the_request_that_made_a_thing_is_its_source():
    listed = sent("GET /orders", 200, {"results": [{"id": 7}]})
    assert links_of_last(ORDER, listed, sent("GET /orders/7")) == {("path", 2): (0, "json", "id")}
    assert links_of_last(listed, sent("GET /orders/7")) == {("path", 2): (0, "json", "results", 0, "id")}
    assert links_of_last(sent("GET /orders/7", 404), ORDER, sent("GET /orders/7")) == {("path", 2): (1, "json", "id")}


def test_only_the_first_hidden_input_of_a_name_is_read():
    page = """<input name=q value=1><INPUT TYPE="Hidden" value="a>b&amp;" name='t'><input type=hidden name=t value=2>"""
    assert hidden_fields(page) == {"t": "a>b&"}
