"""Harms that stay though the stores compare equal, each beside a near-twin."""

import dataclasses
import json
from pathlib import Path

import pytest

import loadgen
from loadgen.commands.explore.oracle.last_writer import announced, turned_rows
from loadgen.commands.explore.oracle.losses import doubtful_entries, with_cursors
from loadgen.commands.explore.oracle.rules import Serial, judge
from loadgen.commands.explore.schedules import Actor
from loadgen.history.operation import Operation
from loadgen.stores.snapshots import Change
from tests.explore.runs import CATALOGUE, NOW, SCHEDULE, A, B, added, expect, key, outcome, step, stock, touch
from tests.servers import WITHOUT_MEMORY

EXPORTS = f"""
from loadgen import Redis, Scenario, Service

service = Service("{{python}} exports.py {{port}} {{redis}}", cwd={str(Path(__file__).parent)!r})
scenario = Scenario("exports", service=service, redis=Redis())
for name in ("leaky", "limited", "edit", "page", "own_page"):
    scenario.task(name=name)(lambda user, name=name: user.post(f"/{{name}}", headers={{"User": f"user{{user.index}}"}}))
"""


def ruling(raced, *orders):
    anomaly = judge(SCHEDULE, raced, Serial([expect(*runs) for runs in orders], CATALOGUE))
    return anomaly and (anomaly.lasting or ("race" if anomaly.is_race else "warning"))


@pytest.fixture(scope="module")
def explored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    (folder / "scenario.py").write_text(EXPORTS + WITHOUT_MEMORY)
    return loadgen.explore(folder / "scenario.py", jobs=1, out=folder / "run")


def test_an_answer_is_compared_beyond_what_the_history_keeps(explored):
    assert [each.tasks for each in explored.warnings] == [("page", "page")]


def test_a_refusal_that_keeps_its_lock_is_a_race_and_one_that_counts_against_a_limit_is_not(explored):
    [race] = explored.races
    assert (race.tasks, "finally" in race.remedies[0], explored.explored.unjudged) == (("leaky", "edit"), True, [])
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


def test_a_request_must_hand_out_what_it_takes_even_if_it_is_like_another_item():
    look, add = step("select note from orders", values=["pizza"]), step("insert into orders values ($1)", "pizza", by=B)
    take = step("delete from orders", held=True)
    a_first = outcome(added("orders", 1, note="pizza"), bodies=(["pizza"], ""), steps=[look, take, add])
    b_first = outcome(bodies=(["pizza"] * 2, ""), steps=[add, look, take])
    assert ruling(outcome(bodies=(["pizza"], ""), steps=[look, add, take]), [a_first], [b_first]) == "taken unseen"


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


@pytest.mark.parametrize(("next_time", "verdict"), [([], "passed over"), (["hello"], "warning")])
def test_a_cursor_must_not_pass_over_an_item(next_time, verdict):
    sender, again = Actor("send"), A._replace(seat=-1)
    add, move = step("insert into orders (note) values ($1)", "hello", by=sender), step("update stock set n = 8")

    def run(cursor, told, told_again, before, after=()):
        """The inbox reads its cursor and the notes. The steps `before` and `after` are on either side of that."""
        look, look_again = (
            step("select note from orders", by=by, values=v) for by, v in ((A, told), (again, told_again))
        )
        steps = [*before, step("select n from stock"), look, *after, look_again]
        done = outcome(stock(cursor), added("orders", 1, note="hello"), bodies=(told,), steps=steps)
        done.operations[sender] = [Operation("send", 0, 0, "POST", "/", "ok", 200, 0, 1, "")]
        done.operations[again] = [Operation("buy", 0, 0, "POST", "/", "ok", 200, 2, 3, json.dumps(told_again))]
        return done

    orders = [run(9, [], ["hello"], [], [move, add])], [run(8, ["hello"], next_time, [add], [move])]
    raced = run(8, [], next_time, [], [add, dataclasses.replace(move, held=True)])
    assert ruling(raced, *orders) == verdict
    assert with_cursors(raced, [expect(*runs) for runs in orders], CATALOGUE) == {A}


@pytest.mark.parametrize(("stored", "verdict"), [([], "given to neither"), (["second"], "warning")])
def test_an_item_that_goes_to_whoever_is_first_must_go_to_one_of_them(stored, verdict):
    def run(*told):
        writes = [step("update stock set n = n - 1", *stored, by=who) for who in (A, B)]
        reads = [
            step("select note from stock", by=who, values=[own], held=who == A)
            for who, own in zip((A, B), told, strict=True)
        ]
        return outcome(stock(7), bodies=told, steps=[*writes, *reads])

    assert ruling(run("second", "second"), [run("first", "second")], [run("second", "first")]) == verdict


def with_a_reader(run, table, shown):
    run.steps.append(dataclasses.replace(step(f"select n from {table}"), actor=(reader := Actor("view", seat=-1))))
    run.operations[reader] = [Operation("view", 0, 0, "GET", "/", "ok", 200, 2, 3, json.dumps(shown))]
    return run


@pytest.mark.parametrize(("count", "verdict"), [(1, "newest row"), (2, None)])
def test_the_last_message_must_tell_of_the_newest_row_if_a_task_shows_only_that(count, verdict):
    prices = {A: "1500", B: "1600"}

    def run(adding, sending):
        steps = [step("insert into audit default values", by=who) for who in adding]
        steps += [step("PUBLISH", "price", prices[who], by=who, held=who == A) for who in sending]
        rows = [added("audit", who.user, n=prices[who]) for who in adding]
        return with_a_reader(outcome(*rows, steps=steps), "audit", [prices[who] for who in adding[-count:]])

    orders = [run((A, B), (A, B))], [run((B, A), (B, A))]
    assert ruling(raced := run((A, B), (B, A)), *orders) == verdict
    assert [bool(announced(each, [expect(*orders[0])])) for each in (raced, *orders[0])] == [True, False]


@pytest.mark.parametrize(("kept", "verdict"), [({A: "gold", B: "free"}, "race"), ({A: "7", B: "8"}, None)])
def test_the_last_message_must_tell_of_the_last_write_to_memory(kept, verdict):
    def run(last, sending):
        steps = [step("PUBLISH", "plan", "gold" if who == A else "free", by=who) for who in sending]
        steps.append(step("select from stock", held=True))
        plan = Change("memory", "plan", ("plan",), {"value": ""}, {"value": kept[last]}, "variable")
        writes = [touch(who, "set", "plan", kept[who]) for who in sorted((A, B), key=last.__eq__)]
        return outcome(steps=steps, variables=[plan], in_memory=writes)

    serial = Serial([expect(run(B, (A, B))), expect(run(A, (B, A)))], CATALOGUE, looked_at=["plan"])
    anomaly = judge(SCHEDULE, run(B, (B, A)), serial)
    assert (anomaly and anomaly.is_race and "race") == verdict


@pytest.mark.parametrize(("dated_last", "verdict"), [(A, "newest row"), (B, None)])
def test_a_history_must_be_dated_in_the_order_of_its_writes(dated_last, verdict):
    def run(order, at, dated_last=None):
        notes, newest = {A: 3, B: 4}, dated_last or order[-1]
        rows = [added("audit", who.user, n=notes[who], at=NOW + at + 0.01 + 0.01 * (who == newest)) for who in order]
        steps = [step("insert into audit default values", by=who, held=who == A) for who in order]
        return with_a_reader(outcome(stock(notes[order[-1]]), *rows, steps=steps, at=at), "audit", notes[newest])

    orders = [[run(order, at) for at in (0, 3)] for order in ((A, B), (B, A))]
    assert ruling(run((A, B), 9, dated_last), *orders) == verdict
