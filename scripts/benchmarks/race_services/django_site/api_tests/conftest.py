"""The club's API tests. They need a freshly seeded site at LOADGEN_URL."""

import os

import httpx
import pytest


def signed_in(name):
    with httpx.Client(base_url=os.environ["LOADGEN_URL"]) as client:
        client.post("/sign-in", data={"name": name}).raise_for_status()
        yield client


@pytest.fixture(scope="session")
def ada():
    yield from signed_in("ada")


@pytest.fixture(scope="session")
def bob():
    yield from signed_in("bob")
