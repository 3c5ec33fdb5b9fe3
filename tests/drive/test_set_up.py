import pytest

from loadgen import Operation
from loadgen.drive.set_up import explain, standing_refusal, went_wrong


def operation(text, **fields):
    method, path, status = text.split()
    outcome = "ok" if status == "200" else "failed"
    return Operation("log_in", 0, 0, method, path, outcome, int(status), 0, 0, phase="on_start", **fields)


@pytest.mark.parametrize(
    ("requests", "standing"),
    [
        ("POST /login 401", "/login"),
        ("POST /login 401, POST /cart 200", "/login"),
        ("POST /login 400, GET /items 200", "/login"),
        ("POST /login 400, GET /me 401", "/login"),
        ("POST /signup 400, POST /login 401", "/login"),
        ("GET /me 401, POST /login 403", "/login"),
        ("POST /signup 409", None),
        ("POST /signup 400, POST /login 200", None),
        ("GET /me 401, POST /login 200", None),
        ("POST /login 429, POST /login 200", None),
    ],
)
def test_which_refusal_in_set_up_stands(requests, standing):
    refusal = standing_refusal(None, map(operation, requests.split(", ")))
    assert (refusal and refusal.path) == standing


def test_an_allowed_refusal_and_a_lost_race_explain_nothing():
    assert standing_refusal(None, [operation("POST /login 401", allowed=True)]) is None
    assert [went_wrong(operation(f"POST /buy {status}")) for status in (200, 409, 401)] == [False, False, True]


def test_an_answer_is_quoted_whole_or_not_at_all():
    assert "got 401: bad password." in explain(operation("POST /login 401", body="bad password"))
    assert "got 401." in explain(operation("POST /login 401", body="x" * 201))
