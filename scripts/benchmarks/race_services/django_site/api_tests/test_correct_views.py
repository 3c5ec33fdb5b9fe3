import uuid

import pytest


@pytest.mark.parametrize("path", ["/like-in-place/2", "/like-row-lock/2", "/like-redis-lock/3"])
def test_each_like_counts(ada, bob, path):
    first = ada.post(path).json()["likes"]
    assert bob.post(path).json()["likes"] == first + 1


def test_an_edit_raises_the_version(ada, bob):
    assert ada.post("/edit-versioned/4", data={"line": "One."}).json() == {"version": 1}
    assert bob.post("/edit-versioned/4", data={"line": "Two."}).json() == {"version": 2}


def test_a_comment_is_listed(ada, bob):
    text = f"Comment {uuid.uuid4()}"
    assert ada.post("/comment/5", data={"text": text}).status_code == 201
    assert text in [comment["text"] for comment in bob.get("/comments/5").json()["comments"]]


def test_a_coupon_works_once(ada, bob):
    assert ada.post("/redeem-if-unused/SUMMER").json() == {"discount": 10}
    assert bob.post("/redeem-if-unused/SUMMER").status_code == 409


def test_a_handle_has_one_owner(ada, bob):
    assert ada.post("/claim-handle", data={"name": "countess"}).status_code == 201
    assert bob.post("/claim-handle", data={"name": "countess"}).status_code == 400


def test_a_tag_is_made_once(ada, bob):
    assert ada.post("/ensure-tag", data={"name": "sport"}).status_code == 201
    assert bob.post("/ensure-tag", data={"name": "sport"}).status_code == 200


@pytest.mark.parametrize("theme", ["dark", "light"])
def test_a_preference_can_be_set(ada, theme):
    assert ada.post("/set-preference", data={"name": "theme", "value": theme}).status_code == 200


def test_the_last_on_call_cannot_leave(ada, bob):
    assert ada.post("/leave-shift-serializable/night/0").status_code == 200
    assert bob.post("/leave-shift-serializable/night/1").status_code == 409


@pytest.mark.parametrize("path", ["/book-advisory-lock/2", "/book-cache-lock/3"])
def test_a_full_event_cannot_be_booked(ada, bob, path):
    assert ada.post(path).status_code == 201
    assert bob.post(path).json() == {"error": "sold out"}


def test_money_goes_there_and_back(ada, bob):
    assert ada.post("/transfer-in-order/3/4").status_code == 200
    assert bob.post("/transfer-in-order/4/3").status_code == 200


def test_exports_use_up_the_quota(ada):
    left = ada.post("/export").json()["left"]
    assert ada.post("/export").json()["left"] == left - 1


def test_each_order_has_its_own_reference(ada, bob):
    assert ada.post("/checkout/2").json()["reference"] != bob.post("/checkout/2").json()["reference"]


def test_rotating_a_key_changes_its_secret(ada):
    assert ada.post("/rotate-key/deploy").json()["secret"] != ada.post("/rotate-key/deploy").json()["secret"]


def test_using_a_key_is_noted(ada):
    assert ada.post("/use-key/reports").json()["last_used"] > 0
