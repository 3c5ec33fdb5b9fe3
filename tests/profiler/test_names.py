"""What is shown of a cache key or an upstream path, in a trace and in a profile."""

import pytest

from loadgen.profiler.traffic import Traffic
from loadgen.stores.kinds import meaning
from loadgen.stores.names import Names
from loadgen.stores.wire import WireStep


@pytest.fixture
def names(write, tmp_path):
    write("app/main.go", 'get(name + ":cart"); get("stats:daily"); get("likes_" + id); call("/users/" + name + "/tax")')
    write("node_modules/faker/names.js", "['ann', 'bob']")
    return Names([tmp_path], [write("scenario.py", "NAMES = ['ann', 'bob']")])


def step(text):
    method, _, key = text.partition(" ")
    fields = {"store": "upstream", "text": text} if "/" in key else {"store": "redis", "text": method}
    return WireStep(parameters=[key], started=1, finished=2, **fields)


def shapes(names, texts):
    traffic = Traffic(names)
    traffic.add_load(list(map(step, texts)), lambda step: None, 2)
    return [(shape.text, shape.count) for shape in traffic.shapes]


@pytest.mark.parametrize(
    ("sent", "shown"),
    [
        ("GET ann:cart", "GET ?:cart"),
        ("GET stats:daily", "GET stats:daily"),
        ("GET stats:ann@example.com", "GET stats:?"),
        ("GET likes_ann", "GET likes_?"),
        ("GET ann", "GET ?"),
        ("GET /users/ann/tax", "GET /users/?/tax"),
        ("GET /prices/ann", "GET /prices/?"),
        ("GET /ann@example.com", "GET /?"),
    ],
)
def test_only_what_the_source_has_is_shown(names, sent, shown):
    assert meaning(step(sent)).shown(names) == shown
    assert shapes(names, [sent]) == [(shown, 1)]


def test_calls_that_differ_in_a_value_are_one_shape_and_unknown_ones_are_not(names):
    assert shapes(names, ["GET /users/ann/tax", "GET /users/bob/tax"]) == [("GET /users/?/tax", 2)]
    assert shapes(Names(), ["GET /users/stock", "GET /users/tax"]) == [("GET /users/?", 1)] * 2
