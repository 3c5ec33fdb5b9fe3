"""Harms that stay though the stores compare equal, each beside a near-twin."""

import dataclasses
from pathlib import Path

import pytest

import loadgen
from loadgen.commands.explore.oracle.last_writer import turned_rows
from loadgen.commands.explore.oracle.losses import doubtful_entries
from loadgen.commands.explore.oracle.rules import Serial, judge
from loadgen.commands.explore.schedules import Actor
from loadgen.history.operation import Operation
from tests.explore.runs import CATALOGUE, SCHEDULE, A, B, added, expect, key, outcome, step, stock
from tests.servers import WITHOUT_MEMORY

EXPORTS = f"""
from loadgen import Redis, Scenario, Service

service = Service("{{python}} exports.py {{port}} {{redis}}", cwd={str(Path(__file__).parent)!r})
scenario = Scenario("exports", service=service, redis=Redis())
for name in ("leaky", "limited", "edit"):
    scenario.task(name=name)(lambda user, name=name: user.post(f"/{{name}}"))
"""


def ruling(raced, *orders):
    anomaly = judge(SCHEDULE, raced, Serial([expect(*runs) for runs in orders], CATALOGUE))
    return anomaly and (anomaly.lasting or ("race" if anomaly.is_race else "warning"))


def test_a_refusal_that_keeps_its_lock_is_a_race_and_one_that_counts_against_a_limit_is_not(tmp_path):
    (tmp_path / "scenario.py").write_text(EXPORTS + WITHOUT_MEMORY)
    result = loadgen.explore(tmp_path / "scenario.py", jobs=1, out=tmp_path / "run")
    [race] = result.races
    assert (race.tasks, "finally" in race.remedies[0], result.explored.unjudged) == (("leaky", "edit"), True, [])
    assert (race.differences[-1].raced, race.differences[-1].a_then_b) == ("423", "200")


@pytest.mark.parametrize(("second", "verdict"), [("delete from orders", "race"), ("select from orders", None)])
def test_the_last_message_counts_where_one_deletes_the_row_that_the_other_adds(second, verdict):
    def run(channels, *changes):
        sent = [step("PUBLISH", each, "ann") for each in channels]
        return outcome(*changes, steps=[step("insert into orders default values"), step(second, by=B), *sent])

    orders = [run(["joined", "left"])], [run(["left", "joined"], added("orders", 1))]
    assert ruling(run(["left", "joined"]), *orders) == verdict
    assert ruling(run(["joined", "left"]), *orders) is None


@pytest.mark.parametrize(("told", "verdict"), [([], "taken unseen"), (["hello"], "warning")])
def test_a_request_must_hand_out_what_it_takes(told, verdict):
    count, add = "select count(*) from orders", step("insert into orders (note) values ($1)", "hello", by=B)
    take = step("delete from orders", held=True)
    a_first = outcome(added("orders", 1, note="hello"), bodies=([0, []], ""), steps=[step(count), take, add])
    b_first = outcome(bodies=([1, ["hello"]], ""), steps=[add, step(count), take])
    raced = outcome(bodies=([0, told], ""), steps=[step(count, values=["0"]), add, take])
    b_first.steps[1].seen.wire.values = ["1"]
    assert ruling(raced, [a_first], [b_first]) == verdict


@pytest.mark.parametrize(("also", "is_doubted"), [([], True), ([step("update stock set n = $1", "5", by=B)], False)])
def test_a_missing_entry_is_in_doubt_unless_its_value_is_stored_elsewhere_too(also, is_doubted):
    fill = [step("GET", "n", rows=0), step("select n from stock"), step("SET", "n", "9")]
    clear, put = step("DEL", "n"), [*also, step("SET", "n", "5", by=B)]
    orders = [expect(outcome(key("n", "5"), steps=[*fill, clear, *put])), expect(outcome(stock(5)))]
    assert bool(doubtful_entries(outcome(steps=[*fill, *put, clear]), orders)) == is_doubted


@pytest.mark.parametrize(("stored", "verdict"), [({A: 3, B: 4}, "newest row"), ({A: 5, B: 6}, "warning")])
def test_the_newest_row_must_be_that_of_the_last_write_if_it_repeats_what_that_wrote(stored, verdict):
    def run(last, adding, ids):
        notes, reader = {A: 3, B: 4}, Actor("view", seat=-1)
        rows = [added("audit", ids + at, n=notes[who]) for at, who in enumerate(adding)]
        steps = [step("insert into audit default values", by=who, held=who == A) for who in adding]
        steps.append(dataclasses.replace(step("select n from audit"), actor=reader))
        done = outcome(stock(stored[last]), *rows, steps=steps)
        done.operations[reader] = [Operation("view", 0, 0, "GET", "/", "ok", 200, 2, 3, str(notes[adding[-1]]))]
        return done

    orders = [[run(each[-1], each, ids) for ids in (100, 200)] for each in ((A, B), (B, A))]
    assert ruling(run(B, (B, A), 300), *orders) == verdict
    assert not turned_rows(run(B, (A, B), 300), [expect(*runs) for runs in orders])
