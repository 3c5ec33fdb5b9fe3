def test_each_like_counts(ada, bob):
    first = ada.post("/like/1").json()["likes"]
    assert bob.post("/like/1").json()["likes"] == first + 1


def test_a_coupon_works_once(ada, bob):
    assert ada.post("/redeem/SPRING").json() == {"discount": 10}
    assert bob.post("/redeem/SPRING").status_code == 409


def test_subscribing_again_changes_nothing(ada):
    first = ada.post("/subscribe", data={"email": "ada@example.com"})
    again = ada.post("/subscribe", data={"email": "ada@example.com"})
    assert (first.status_code, again.status_code) == (201, 200)
    assert first.json() == again.json()


def test_members_share_a_tag(ada, bob):
    assert ada.post("/add-tag", data={"name": "news"}).json() == bob.post("/add-tag", data={"name": "news"}).json()


def test_the_last_on_call_cannot_leave(ada, bob):
    assert ada.post("/leave-shift/day/0").status_code == 200
    assert bob.post("/leave-shift/day/1").json() == {"error": "someone must stay on call"}


def test_a_full_event_cannot_be_booked(ada, bob):
    assert ada.post("/book/1").status_code == 201
    assert bob.post("/book/1").json() == {"error": "sold out"}


def test_money_goes_there_and_back(ada, bob):
    assert float(ada.post("/transfer/1/2").json()["balance"]) == 90
    assert float(bob.post("/transfer/2/1").json()["balance"]) == 100


def test_downloads_use_up_the_quota(ada):
    left = ada.post("/download").json()["left"]
    assert ada.post("/download").json()["left"] == left - 1


def test_a_new_price_shows_at_once(ada, bob):
    assert bob.get("/price/1").json() == {"price": 20}
    assert ada.post("/set-price/1", data={"price": 25}).status_code == 200
    assert bob.get("/price/1").json() == {"price": 25}
