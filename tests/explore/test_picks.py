"""Picks at random and made-up values that two requests may both have, each beside a near-twin that is safe."""

import hashlib

import pytest

from loadgen.commands.explore.oracle.answers import Verdict
from loadgen.commands.explore.oracle.made_up import untested_values
from loadgen.commands.explore.oracle.picks import untested_picks
from loadgen.commands.explore.oracle.rules import Anomaly
from loadgen.commands.explore.search.confirming import may_be_chance
from loadgen.stores.snapshots import Change
from tests.explore.runs import CATALOGUE, NOW, A, B, added, expect, outcome, step
from tests.explore.test_oracle import touch

FREE, TAKE, BOOK = "select id from stock", "update stock set n = 0 where id = $1", "insert into stock (n) values ($1)"


def untested(raced, *alone):
    return {each.name for each in untested_picks(A, raced, alone, CATALOGUE)}


def alone(pick, write=TAKE, changes=()):
    return outcome(*changes, steps=[step(FREE, values=["1", "2", str(pick)]), step(write, str(pick))])


def overlap(write=TAKE, rows=1):
    reads = [step(FREE, by=who) for who in (A, B)]
    return outcome(steps=[*reads, step(write, "2", by=B), step(write, "1", held=True, rows=rows)])


@pytest.mark.parametrize("write", [TAKE, BOOK])
def test_a_pick_is_a_value_that_is_read_and_then_written_and_differs_between_equal_runs(write):
    assert untested([overlap(write)], alone(1, write), alone(2, write)) == {"stock"}
    assert not untested([overlap(write)], alone(1, write), alone(1, write))
    for made in (NOW, 700_000_000):
        assert not untested([overlap(write)], alone(made + 1, write), alone(made + 2, write))


def test_a_pick_among_too_many_values_to_keep_shows_in_the_row_that_it_changes():
    def changed(id):
        return outcome(Change("postgres", "stock", (id,), {"id": id, "n": 9}, {"id": id, "n": 0}))

    assert untested([overlap()], changed(300), changed(400)) == {"stock"}
    assert not untested([overlap()], changed(300), changed(300))


def test_a_pick_is_tested_if_its_read_is_never_stale_or_once_its_write_was_turned_down():
    in_turn = outcome(steps=[step(FREE), step(TAKE, "1", held=True), step(FREE, by=B), step(TAKE, "2", by=B)])
    assert not untested([in_turn], alone(1), alone(2))
    assert not untested([overlap(), overlap(rows=0)], alone(1), alone(2))


def test_a_pick_in_memory_shows_in_the_entry_that_it_changes():
    def took(room):
        return outcome(variables=[Change("memory", "rooms[]", (room,), {"value": None}, {"value": "ann"}, "variable")])

    steps = [touch(A, "walk", "rooms[?]"), touch(B, "set", "rooms['b']"), touch(A, "set", "rooms['a']")]
    assert untested([outcome(in_memory=steps)], took("rooms['a']"), took("rooms['b']")) == {"rooms[]"}
    assert not untested([outcome(in_memory=steps)], took("rooms['a']"), took("rooms['a']"))


@pytest.mark.parametrize(("other", "is_chance"), [(["a", "c", "b"], True), (["a", "b", "c"], False)])
def test_a_warning_needs_replays_if_its_answer_varies_by_chance(other, is_chance):
    controls = expect(*(outcome(bodies=(each, "")) for each in (["a", "b", "c"], other)))
    closest = controls.compare(outcome(bodies=(["b", "a", "c"], "")))
    assert may_be_chance(Anomaly(answers=Verdict("it is odd", name="buy"), closest=closest)) == is_chance


def short(run):
    return f"ORDER-20270115-{run * 1717}"


def token(run):
    return hashlib.sha256(bytes([run])).hexdigest()[:16]


def in_a_table(value, who):
    return [step("select from stock where n = $1", value, by=who, rows=0), step(BOOK, value, by=who)]


def in_redis(*options, claim=()):
    def steps(value, who):
        key = f"link:{value}"
        claims = [step(each, f"lock:{value}", "1", by=who) for each in claim]
        return [step("EXISTS", key, by=who, values=["0"]), *claims, step("SET", key, "x", *options, by=who)]

    return steps


def after(text):
    return lambda value, who: [step(text, by=who, values=[value]), *in_a_table(value, who)]


def around_a_read(is_by_the_value):
    def steps(value, who):
        read = step("select from stock where id = $1", value if is_by_the_value else "x", by=who, values=["pen"])
        return [step("GET", f"link:{value}", by=who, rows=0), read, step("SET", f"link:{value}", "pen", by=who)]

    return steps


@pytest.mark.parametrize(
    ("make", "steps", "how", "is_untested"),
    [
        pytest.param(short, in_a_table, "", True, id="a short code"),
        pytest.param(token, in_a_table, "", False, id="a token"),
        pytest.param(lambda run: short(run // 2), in_a_table, "", False, id="a clock that moved once"),
        pytest.param(short, after(FREE), "", False, id="read from the store"),
        pytest.param(short, in_a_table, "id", False, id="a constraint"),
        pytest.param(short, in_a_table, "locked", False, id="a lock"),
        pytest.param(short, in_redis(), "", True, id="SET"),
        pytest.param(short, in_redis("nx"), "", False, id="SET NX"),
        pytest.param(short, in_redis(claim=["SETNX"]), "", False, id="claimed first"),
        pytest.param(short, around_a_read(False), "", True, id="another read between"),
        pytest.param(short, around_a_read(True), "", False, id="a cache's fill"),
    ],
)
def test_a_short_value_that_is_made_up_found_free_and_then_taken_is_untested(make, steps, how, is_untested):
    *before, take = steps(make(0), A)
    theirs, row = steps(make(9), B), added("stock", make(0) if how == "id" else 1, n=make(0))
    raced = outcome(row, steps=[*before, take, *theirs] if how == "locked" else [*before, *theirs, take])
    others = [outcome(steps=steps(make(run), A)) for run in (1, 2, 3)]
    assert bool(untested_values(A, [raced], others, CATALOGUE)) == is_untested
