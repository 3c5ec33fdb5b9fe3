"""A pytest suite that sends REQUESTS requests, and one to log in. Each test sends five."""

import os

import pytest
import requests

URL = os.environ["LOADGEN_URL"]
KINDS = ("projects", "tickets", "labels", "invoices", "customers", "products", "notes", "teams")
ROUNDS = int(os.environ["REQUESTS"]) // (5 * len(KINDS))


@pytest.fixture(scope="session")
def api():
    with requests.Session() as session:
        session.headers["Authorization"] = f"Bearer {session.post(f'{URL}/tokens').json()['token']}"
        yield session


@pytest.mark.parametrize("number", range(ROUNDS))
@pytest.mark.parametrize("kind", KINDS)
def test_a_things_life(api, kind, number):
    made = api.post(f"{URL}/{kind}", json={"name": f"Thing {number}"})
    assert made.status_code == 201
    url = f"{URL}/{kind}/{made.json()['id']}"
    assert api.put(url, json={"name": f"Better thing {number}"}).ok
    assert api.post(f"{url}/star").json()["stars"] == 1
    if number % 2:
        assert api.get(url).json()["name"] == f"Better thing {number}"
        assert api.delete(url).ok
    else:
        assert api.post(f"{url}/star").json()["stars"] == 2
        assert api.get(url).json()["stars"] == 2
