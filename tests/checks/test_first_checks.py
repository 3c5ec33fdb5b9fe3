from decimal import Decimal

import pytest

from loadgen import checks
from loadgen.checks.cache_matches import disagreements
from loadgen.checks.single_flight import fetches_by_path
from loadgen.history.operation import as_key
from loadgen.stores.upstream.call import Call
from tests.checks.replay import op, replay, source, timeline

STATUSES = {"+": 200, "-": 409, "?": 500}


def play(make, *rounds):
    """A round is the state before, operations such as "+a ?b" (key a is ok, b unknown), and the state after."""
    words = (sent.split() if isinstance(sent, str) else sent for _, sent, _ in rounds)
    histories = [[op(status=STATUSES[word[0]], key=as_key(word[1])) for word in each] for each in words]
    read = timeline(*((before, after) for before, _, after in rounds))
    return replay(make(read=read), *histories, hooks=["before_round"])


@pytest.mark.parametrize(
    ("options", "rounds", "verdict"),
    [
        ({}, [(5, "+a +a -a", 7)], "pass"),
        ({}, [(5, "+a +a -a", 6)], "fail"),
        ({}, [(5, "+a +a -a", 8)], "fail"),
        ({}, [(0, "-a", 0)], "inconclusive"),
        ({}, [(0, "-a", 1)], "fail"),
        ({}, [(0, "", 0)], "inconclusive"),
        ({}, [(0, "+a " * 99 + "?a", 100)], "pass"),
        ({}, [(0, "+a " * 98 + "?a", 99)], "inconclusive"),
        ({}, [(0, "+a ?a ?a", 0)], "fail"),
        ({"by": -0.1}, [(1, "+a +a +a", 0.7)], "pass"),
        ({"by": -0.1}, [(1, "+a +a +a", 0.8)], "fail"),
        ({"max_unknown": 1}, [(0, "+a ?a", 1), (1, "+a", 3)], "pass"),
        ({"max_unknown": 1}, [(0, "+a ?a", 2), (2, "+a", 4)], "fail"),
        ({}, [(0, "+a " * 99 + "?a", 99), (99, "+a " * 99 + "?a", 198)], "pass"),
        ({"distinct": True}, [(0, "+a +a +b", 2)], "pass"),
        ({"distinct": True}, [(0, "+a +a +b", 3)], "fail"),
        ({"distinct": True}, [(0, "+a", 1), (1, "+a", 1)], "pass"),
        ({"distinct": True}, [(0, "+a", 1), (1, "+a", 2)], "fail"),
        ({"distinct": True}, [(0, "+a", 1), (0, "+a", 1)], "pass"),
        ({"distinct": True}, [(0, "+a", 1), (0, "+a", 0)], "fail"),
    ],
)
def test_counter(options, rounds, verdict):
    assert play(lambda read: checks.Counter(read=read, **options), *rounds).verdict == verdict


@pytest.mark.parametrize(
    ("rounds", "observed"),
    [
        ([("z", "+a +b ?c -d", "zab")], None),
        ([("z", "+a +b ?c -d", "zabc")], None),
        ([("z", "+a +b ?c -d", "za")], "1 lost"),
        ([("z", "+a +b ?c -d", "zabcc")], "1 duplicated"),
        ([("z", "+a +b ?c -d", "zabd")], "1 unexpected"),
        ([("z", "+a +b", "zaa")], "1 lost, 1 duplicated"),
        ([("", "+a ?c", "a"), ("a", "+b", "abc")], None),
        ([("", "+a", "a"), ("a", "+b", "b")], "1 lost"),
        ([("", "+a", "a"), ("", "+b", "b")], None),
    ],
)
def test_exactly_once(rounds, observed):
    judgement = play(checks.ExactlyOnce, *((list(before), sent, list(after)) for before, sent, after in rounds))
    assert (judgement.verdict, judgement.observed) == ("fail" if observed else "pass", observed)


def test_a_stream_that_lost_several_keys_is_shown_once():
    sent = [("a", "b"), ("c",), ("d",)]
    history = [op(keys=keys) for keys in sent]
    judgement = replay(checks.ExactlyOnce(read=source([], ["d"])), history)
    assert (judgement.observed, judgement.operations) == ("3 lost", history[:2])


@pytest.mark.parametrize(("row", "verdict"), [(("7", Decimal("10.50")), "pass"), ((7, Decimal("10.51")), "fail")])
def test_a_composite_key_matches_a_rows_columns_whatever_their_types(row, verdict):
    assert play(checks.ExactlyOnce, ([], [("+", (b"7", 10.5))], [row])).verdict == verdict


@pytest.mark.parametrize(
    ("per_key", "operations", "verdict"),
    [
        (False, "+a -a -b", "pass"),
        (False, "+a +b", "fail"),
        (False, "+a ?a", "inconclusive"),
        (False, "-a -a", "inconclusive"),
        (True, "+a +b -a", "pass"),
        (True, "+a +b +a", "fail"),
    ],
)
def test_at_most_ok(per_key, operations, verdict):
    assert play(lambda read: checks.AtMostOk(limit=1, per_key=per_key), (0, operations, 0)).verdict == verdict


@pytest.mark.parametrize(
    ("after", "verdict"), [({"a": 4, "b": 1}, "pass"), ({"a": 5, "b": 1}, "fail"), ({"a": 3}, "inconclusive")]
)
def test_single_flight_from_counts(after, verdict):
    assert play(checks.SingleFlight, ({"a": 3}, "+a +a +b", after)).verdict == verdict


@pytest.mark.parametrize(
    ("calls", "ttl", "fetches"),
    [
        ([(503, 0), (200, 2)], 99, 1),
        ([(503, 0), (200, 0.5)], 99, 2),
        ([(200, 0), (200, 5)], 99, 2),
        ([(200, 0), (200, 5)], 4, 1),
    ],
)
def test_single_flight_allows_a_retry_and_an_expiry(calls, ttl, fetches):
    made = [Call("/a", 1, status, at, at + 1, failed=status != 200) for status, at in calls]
    assert fetches_by_path(made, ttl) == {"/a": fetches}


@pytest.mark.parametrize(
    ("cache", "complete", "wrong"),
    [
        ({"a": ["10.5", "1.1"]}, False, []),
        ({"a": [10.5, 1.1]}, False, []),
        ({"a": ["10.5", "1.1"]}, True, ["b"]),
        ({"a": [10.51, "1.1"]}, False, ["a"]),
        ({"b": [1, "1.10"], "c": 1}, False, ["b", "c"]),
    ],
)
def test_cache_against_database(cache, complete, wrong):
    rows = [("a", Decimal("10.50"), "1.1"), ("b", Decimal(1), "1.1")]
    assert disagreements(cache, checks.Reading("rows", rows, ("text", "numeric", "text")), complete) == wrong
