import asyncio
import dataclasses
from types import SimpleNamespace

import pytest

from loadgen.commands.explore.oracle.facts import Observer
from loadgen.commands.explore.oracle.rules import Anomaly
from loadgen.commands.explore.play.bookkeeping import Bookkeeping
from loadgen.commands.explore.play.habits import Habits
from loadgen.commands.explore.play.parts import Parts
from loadgen.commands.explore.play.player import Unexplorable
from loadgen.commands.explore.play.turns import Turns
from loadgen.commands.explore.schedules import Actor, ActorPair, Schedule, find_pair, pair_hash
from loadgen.commands.explore.search.causes import RaceCause
from loadgen.commands.explore.search.pair import PairSearch
from loadgen.commands.explore.search.stamps import find_stamps
from loadgen.commands.explore.story import RaceEvidence
from loadgen.commands.explore.verdict import habit_notes
from loadgen.probe.locate import Sender
from loadgen.stores.access import Resource
from loadgen.stores.snapshots import Change
from loadgen.tap.attribution import Seen
from tests.explore.runs import (
    CATALOGUE,
    NOW,
    SCHEDULE,
    TABLES,
    A,
    expect,
    outcome,
    step,
    stock,
)
from tests.explore.stores import catalogues


@pytest.mark.parametrize(
    ("one", "other", "meet"),
    [
        (step("select n from stock where id = $1", "1"), step("update stock set n = 1 where id = 1"), True),
        (step("select n from stock where id = $1", "2"), step("update stock set n = 1 where id = 1"), False),
        (step("select n from stock where id = 2 or n = 3"), step("update stock set n = 1 where id = 1"), True),
        (step("select id from stock where n = 1"), step("update stock set n = 1 where n = 2"), True),
        (step("select from orders where owner = 'ann'"), step("insert into orders (owner) values ('bob')"), False),
        (step("select from orders where owner = 'ann'"), step("insert into orders (owner) values ('Ann')"), True),
        (step("insert into audit (n) values (1)"), step("insert into audit (n) values (1)"), False),
        (step("insert into lines (order_id) values (1)"), step("delete from orders where id = 1"), True),
        (step("select * from in_stock where id = 2"), step("select sell()"), True),
        (step("select n from stock"), step("select n from stock"), False),
    ],
)
def test_which_statements_can_meet(one, other, meet):
    assert CATALOGUE.can_meet(one, other) == CATALOGUE.can_meet(other, one) == meet


def test_a_race_has_one_cause_whatever_else_was_read_but_not_whatever_was_written():
    def cause(task, *texts):
        a, b = Actor(task), Actor(task, 1)
        run = outcome(steps=[dataclasses.replace(step(text), actor=a) for text in texts])
        run.operations = dict(zip((a, b), run.operations.values(), strict=True))
        anomaly = Anomaly(resources=frozenset({Resource("postgres", "stock")}))
        return RaceCause.of(RaceEvidence(Schedule(ActorPair(a, b), 0), anomaly, run, (expect(run), expect(run))))

    sell, log = "update stock set n = 8", "insert into audit default values"
    assert cause("buy", sell).is_same(cause("buy", "select from orders", log, sell))
    assert cause("buy", sell).is_same(cause("buy again", "select from orders", sell))
    assert not cause("buy", sell).is_same(cause("return", log, sell))


def test_routes_that_spoil_the_same_data_on_the_same_line_have_one_cause():
    def cause(route, line):
        a, b = Actor(route, request=0), Actor(route, 1, request=0)
        shared, own = step("insert into stock default values", by=a), step(f"delete from {route}", by=a)
        sender = line and Sender(line, None, ())
        run = outcome(steps=[dataclasses.replace(shared, seen=Seen(shared.seen.wire, sender)), own])
        run.operations = dict(zip((a, b), run.operations.values(), strict=True))
        anomaly = Anomaly(resources=frozenset({Resource("postgres", "stock")}))
        return RaceCause.of(RaceEvidence(Schedule(ActorPair(a, b), 0), anomaly, run, (expect(run), expect(run))))

    assert cause("carts", "middleware.py:7").is_same(cause("orders", "middleware.py:7"))
    assert not cause("carts", "carts.py:7").is_same(cause("orders", "orders.py:7"))
    assert not cause("carts", None).is_same(cause("orders", None))


def search_with_late_work(late_text, held_run, on_a_timer=False):
    """Each serial order leaves 7 in stock, and sends that statement after its answer."""
    late = dataclasses.replace(step(late_text), later=True)

    async def play(schedule, **_):
        if schedule.in_a_row and not on_a_timer:  # The work begins at once, during the next request.
            return outcome(stock(7), steps=[step(late_text)])
        return held_run(schedule) if schedule.hold else outcome(stock(7), steps=[late])

    parts = Parts(
        **dict.fromkeys(["tap", "commander"]),
        turns=SimpleNamespace(memory=SimpleNamespace(looked_at=set()), stops_loops=False),
        stores=SimpleNamespace(catalogue=CATALOGUE),
        processes=SimpleNamespace(several_accept=False),
        habits={"buy": Habits()},
        serves_others={},
    )
    search = PairSearch(
        SCHEDULE.pair, SimpleNamespace(parts=parts, observer=Observer(), bookkeeping=frozenset(), play=play), {}
    )
    asyncio.run(search.controls.begin())
    return search, late.point


@pytest.mark.parametrize(("was_late", "on_a_timer"), [(True, False), (False, False), (True, True)])
def test_to_hold_late_work_is_a_serial_order_unless_it_is_the_request_itself_or_waits_anyway(was_late, on_a_timer):
    def held_run(schedule):
        held = dataclasses.replace(step("delete from orders", held=True), later=was_late and schedule != SCHEDULE)
        return outcome(stock(8), steps=[held])

    search, _ = search_with_late_work("delete from orders", held_run, on_a_timer)
    assert (asyncio.run(search.attempt(SCHEDULE)) is None) == (was_late and not on_a_timer)


def test_a_step_that_comes_and_goes_skips_its_pair_unless_it_is_a_background_read():
    search, point = search_with_late_work("select from orders", lambda _: outcome(stock(7)))
    assert asyncio.run(search.attempt(Schedule(SCHEDULE.pair, 0, point))) is None
    assert "background" in search.notes.pop()
    search, point = search_with_late_work("delete from orders", lambda _: outcome(stock(7)))
    with pytest.raises(Unexplorable, match="in some runs"):
        asyncio.run(search.attempt(Schedule(SCHEDULE.pair, 0, point)))


SEEN = "update orders set at = now(), owner = 'ann' where id = 1"


def stamps(tasks=4, others=0, owner="ann", in_transaction=False):
    seen = dataclasses.replace(step(SEEN), in_transaction=in_transaction)

    def run(at):
        before, after = {"id": 1, "owner": "ann", "at": NOW - 60}, {"id": 1, "owner": owner, "at": NOW + at}
        return outcome(Change("postgres", "orders", (1,), before, after), at=at, steps=[seen])

    alone = {Actor(f"t{n}"): [run(0), run(2)] for n in range(tasks)}
    return find_stamps(alone | {Actor(f"other{n}"): [outcome()] for n in range(others)}, Observer())


def test_a_time_that_most_tasks_set_makes_no_pair_of_them():
    assert not (stamps(tasks=3) or stamps(others=4) or stamps(owner="bob") or stamps(in_transaction=True))
    catalogue = catalogues(TABLES)
    catalogue.stamps = stamps()

    def meets(text, task):
        return catalogue.can_meet(step(SEEN), dataclasses.replace(step(text), actor=Actor(task)))

    assert not (meets(SEEN, "sell") or meets("select from orders", "sell"))
    assert meets(SEEN, "buy")
    assert meets("update orders set owner = 'bob' where id = 1", "sell")


@pytest.mark.parametrize(("text", "count"), [("select from orders", 0), ("delete from orders", 2)])
def test_work_after_the_answer_is_waited_for_to_its_end_if_it_writes(text, count):
    habits = Habits()
    habits.learn(
        outcome(steps=[dataclasses.replace(step(each), later=True) for each in ("select from stock", text)]), A
    )
    assert (habits.later[0], habits.reads_late) == (count, True)
    assert any("settle=" in note for note in habit_notes({"buy": habits})) == (not count)


def test_an_id_leads_back_to_its_pair():
    pair = ActorPair(Actor("pay", twin=True), Actor("pay"), after=Actor("order", 1))
    assert find_pair(pair_hash(pair), ["order", "pay"], 2) == pair
    assert find_pair(pair_hash(pair), ["order", "charge"], 2) is None


def test_a_restore_waits_for_a_background_write_that_is_under_way():
    write, answered_at_restore = step("insert into audit default values").seen.wire, []

    async def catch_up():
        write.finished = 1.0

    async def restore():
        turns = Turns(SimpleNamespace(catch_up=catch_up), CATALOGUE, Seen, Bookkeeping(None), 30)
        await turns.hold(write)
        async with turns.shut():
            answered_at_restore.append(write.finished)

    asyncio.run(restore())
    assert answered_at_restore == [1.0]


@pytest.mark.parametrize(("left", "is_deferred"), [(8, True), (7, False)])
def test_an_overlap_that_only_looked_like_a_race_still_leads_to_its_further_schedules(monkeypatch, left, is_deferred):
    further = dataclasses.replace(SCHEDULE, second=(0, SCHEDULE.hold))
    monkeypatch.setattr("loadgen.commands.explore.search.pair.second_holds", lambda *_: [further])
    held = step("delete from orders", held=True)
    search, _ = search_with_late_work("select from orders", lambda _: outcome(stock(left), steps=[held]))
    assert bool(asyncio.run(search.attempt(SCHEDULE))) is is_deferred
    assert (SCHEDULE in search.doubts.turned) is not is_deferred
    assert asyncio.run(search.follow_up()) == ([further] * is_deferred, [])
    assert SCHEDULE in search.doubts.turned
