"""What the search leaves out, each beside a near-twin that it must keep."""

import asyncio
import hashlib
import time

import pytest

from loadgen.commands.explore.outcome import Outcome, Step
from loadgen.commands.explore.play.actor_state import ActorState
from loadgen.commands.explore.play.bookkeeping import Bookkeeping
from loadgen.commands.explore.play.habits import Habits
from loadgen.commands.explore.play.pollers import Pollers
from loadgen.commands.explore.play.turns import Turns
from loadgen.commands.explore.schedules import Actor, ActorPair, Point, Schedule
from loadgen.commands.explore.search.candidates import Other, candidates, holds_before_a_time, repeated_by, second_holds
from loadgen.commands.explore.search.pairing import Pairing
from loadgen.probe.code import Code
from loadgen.stores.access import Resource
from loadgen.stores.kinds import meaning
from loadgen.stores.postgres.tables import ON_READ, Column, StoredTable
from loadgen.stores.wire import WireStep
from loadgen.tap.attribution import IdleWork, Seen
from tests.explore.runs import NOW
from tests.explore.stores import catalogues

A, B = Actor("a"), Actor("b", 1)
PAIR = ActorPair(A, B)


def table(name, *columns, unique=False):
    return StoredTable(
        name, name, [Column("id", "id", "integer", False, "identity", True, None, True), *columns], unique
    )


def column(name, references=None, unique=False, computed=False):
    return Column(name, name, "text", computed, None, False, references, unique)


CATALOGUE = catalogues(
    [
        table("stock", column("n"), column("band", computed=True)),
        table("users", column("email", unique=True), column("name"), unique=True),
        table("orders"),
        table("lines", column("order_id", ("orders", "id"))),
        table("marks", column("line_id", ("lines", "id"))),
        table("notes"),
        table("audit"),
        table("teams"),
        table("members", column("team_id", ("teams", "id"))),
    ],
    {
        "total": "begin EXECUTE format('select sum(n) from %I', $1); end",
        "members": "count_members",
        "count_members": "begin update stock set n = n - 1; end",
        "close_order": "delete from orders where id = $1",
        "notes" + ON_READ: "exists (select from users)",
    },
)


def step(what, actor=A, **more):
    if isinstance(what, str):
        wire = WireStep(store="postgres", text=what, **more)
    else:
        wire = WireStep(store="redis", text=what[0], parameters=list(what[1:]), **more)
    return Step(Seen(wire), actor, 0, Point(meaning(wire).label, 0), CATALOGUE.access(wire), ends=meaning(wire).ends)


UNLOCK = "if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) end"
SET_STOCK = "update stock set n = 1 where id = 1"
BY_N = "delete from stock where n = %s"
NEXT_AUDIT = "insert into audit (id, n) values (5, 1)"


@pytest.mark.parametrize(
    ("one", "meets", "misses"),
    [
        (f"begin; {SET_STOCK}; commit", "select n from stock where id = 1", "select from users"),
        ("with stock as (select * from stock) select n from stock", SET_STOCK, "delete from audit"),
        (SET_STOCK, "DO $$ BEGIN PERFORM FROM Stock; END $$", "with stock as (select 1) select * from stock"),
        ("select total('st' || 'ock')", SET_STOCK, ("SET", "stock", "1")),
        ("select from notes", "update users set name = 'x' where id = 1", SET_STOCK),
        ("delete from orders where id = 1", "select from marks where id = 7", "select from orders where id = 2"),
        ("delete from lines where id = 1", "delete from orders where id = 2", "update orders set n = 1 where id = 2"),
        ("delete from teams where id = 1", "select n from stock where id = 2", "select from users"),
        ("select close_order(1)", "select from marks where id = 7", "select from users"),
        (NEXT_AUDIT, "refresh materialized view totals", "select from users"),
        (NEXT_AUDIT, "select last_value from audit_id_seq", "select last_value(name) over () from users"),
        ("insert into lines (order_id) values (1)", "update orders set id = 5", "update orders set n = 5"),
        (
            "update users set email = 'x' where id = 1",
            "update users set email = 'x' where id = 2",
            "update users set name = 'x' where id = 2",
        ),
        ("select from stock where band = 2 and id = 1", "update stock set n = 9 where band = 1", "delete from audit"),
        (SET_STOCK, "select from stock where id in (2, 1)", "select from stock where id in (2, 3)"),
        (SET_STOCK, "select from stock where id not in (2, 3)", "insert into stock (id) values (2), (3)"),
        (SET_STOCK, "select from stock where id in (2, n)", "delete from stock where id in (2, 3)"),
        (BY_N % "'7e0a41c29f3b4d58a6c1'", BY_N % "'7E0A41C29F3B4D58A6C1'", BY_N % "'7e0a41c29f3b4d58a6c2'"),
        (BY_N % "1800000000", BY_N % "1800000001", BY_N % "18"),  # The first two may be the present second.
        ("insert into audit (id, n) values (4, 1)", "insert into audit (id, n) values (4, 2)", NEXT_AUDIT),
        (("SET", "job", "1"), ("EVAL", "return redis.call('get', ARGV[1])", "1", "q"), ("EVAL", UNLOCK, "1", "q")),
        (("SET", "job", "1"), ("EVALSHA", "0" * 40, "1", "q"), ("GET", "q")),
        (("ZADD", "week", "1", "x"), ("ZUNIONSTORE", "all", "2", "day", "week"), ("ZADD", "day", "1", "x")),
    ],
)
def test_statements_meet_through_what_they_do_not_name(one, meets, misses):
    for other, expected in ((meets, True), (misses, False)):
        assert CATALOGUE.can_meet(step(one), step(other)) == CATALOGUE.can_meet(step(other), step(one)) == expected


def test_a_script_is_known_by_its_hash_once_its_text_was_seen():
    catalogue = catalogues()
    call = WireStep(store="redis", text="EVALSHA", parameters=[hashlib.sha1(UNLOCK.encode()).hexdigest(), "1", "lock"])
    assert Resource("redis", "") in catalogue.access(call).reads
    catalogue.access(WireStep(store="redis", text="SCRIPT", parameters=["LOAD", UNLOCK]))
    assert catalogue.access(call).reads == {Resource("redis", "lock")}


def test_a_step_that_was_cut_short_may_touch_anything():
    for what, other in (("select from users", SET_STOCK), (("MGET", "a"), ("SET", "z", "1"))):
        assert CATALOGUE.can_meet(step(what, cut=True), step(other))
        assert not CATALOGUE.can_meet(step(what), step(other))


def request(*texts, actor=A, inside=False):
    steps = [step(text, actor, started=float(at), finished=at + 0.5) for at, text in enumerate(texts)]
    for at, each in enumerate(steps):
        each.point, each.in_transaction = Point("step", at), inside
        if each.ends:
            each.access = steps[at - 1].access
    return steps


def run(steps):
    return Outcome(steps=steps, operations={A: [None], B: [None]})


def holds(ours, *theirs):
    other = Other(request(*theirs, actor=B), CATALOGUE)
    return [schedule.hold.nth for _, schedule in candidates(PAIR, run(ours), other)]


def test_a_step_is_held_if_it_or_the_one_before_meets_the_other_task():
    ours = request(*(f"update stock set c{id} = 1 where id = {id}" for id in range(1, 8)))
    assert holds(ours, "select from stock where id = 2") == [1]
    assert holds(ours, "select from stock where id in (2, 6)") == [1, 2, 5]
    assert holds(ours, "select from stock") == list(range(7))
    assert holds(request(*[SET_STOCK] * 7), "select from stock") == [0, 1, 2, 6]
    assert holds(request(SET_STOCK, "delete from audit", "commit", inside=True), "select from stock") == [0, 1, 2]


def test_work_after_the_answer_is_held_only_if_some_of_it_writes():
    for last, held in (("select from stock", [0]), (SET_STOCK, [0, 1, 2])):
        ours = request(SET_STOCK, "select n from stock", last)
        ours[1].later = ours[2].later = True
        assert holds(ours, SET_STOCK) == held


def test_on_a_shared_connection_any_earlier_step_is_held_too():
    ours, other = request(("GET", "session"), ("GET", "n")), Other(request(("SET", "n", "1"), actor=B), CATALOGUE)
    for shared, expected in (({"redis"}, [0, 1]), ({"postgres"}, [1])):
        assert [schedule.hold.nth for _, schedule in candidates(PAIR, run(ours), other, shared)] == expected


@pytest.mark.parametrize(("named", "users"), [(1, (0, 1)), (2, (1, 0))])
def test_a_task_is_paired_with_whichever_user_owns_the_row_that_it_names(named, users):
    rows = {Actor("own", 0): 1, Actor("own", 1): 2, Actor("admin", 0): named, Actor("admin", 1): named}
    alone = {
        actor: Outcome(steps=request(f"delete from stock where id = {id}", actor=actor), operations={actor: []})
        for actor, id in rows.items()
    }
    (pair,) = (each for each in Pairing(alone, CATALOGUE).conflicting(["own", "admin"]) if len({*each.tasks}) == 2)
    assert {pair.a, pair.b} == {Actor("own", users[0]), Actor("admin", users[1])}


def steps_adopted(sent, idle=(), began=(0,)):
    """Whose each of `sent` is taken to be. Each side's request is under way from its time in `began`."""
    turns = Turns(None, CATALOGUE, Seen, Bookkeeping(Code([])), timeout_s=10)
    turns.idle = IdleWork([step(text).seen for text in idle], 1)
    turns.sides = [
        ActorState(actor, Habits(), busy=True, free_from=at) for actor, at in zip((A, B), began, strict=False)
    ]
    for each in sent:
        asyncio.run(turns.hold(each.seen.wire))
    return [each.actor for each in turns.steps]


@pytest.mark.parametrize(("idle_ids", "owners"), [([2, 2], [A]), ([1, 1], []), ([2, 3], [])])
def test_a_requests_statement_is_told_from_a_background_one_by_its_values(idle_ids, owners):
    text, now = "update stock set n = %d where id = %d", time.time()
    idle = [text % (now - ago, id) for ago, id in enumerate(idle_ids, 1)]
    assert steps_adopted([step(text % (now, 1))], idle) == owners


@pytest.mark.parametrize(("arrived", "owner"), [(3, B), (6, A)])
def test_a_step_that_waited_behind_another_is_given_to_who_could_send_it_when_it_arrived(arrived, owner):
    held = step(("GET", "a"), arrived=1, started=4, finished=5)
    assert steps_adopted([held, step(("GET", "b"), arrived=arrived, started=6)], began=(0, 2)) == [A, owner]


def repeated(texts, at, theirs, inside=False, blocked_until=None):
    ours, others = request(*texts, inside=inside), request(*theirs, actor=B)
    ours[at].held = True
    if blocked_until:
        others[-1].waited, others[-1].seen.wire.finished = True, blocked_until
    raced = run([*ours[:at], *others, *ours[at:]])
    found = repeated_by(Schedule(PAIR, 0, Point("step", at)), raced, CATALOGUE)
    return sorted(schedule.hold.nth for schedule in found)


def test_an_earlier_hold_is_left_out_if_only_steps_that_mean_nothing_to_the_other_lie_between():
    texts = ["select from stock", "select from users", SET_STOCK]
    assert repeated(texts, 2, [SET_STOCK]) == [1]
    assert repeated(texts, 2, [SET_STOCK, "delete from users"]) == []
    assert repeated(texts[1:], 1, [SET_STOCK], inside=True) == []  # Its first step may take the snapshot.


def test_a_hold_at_the_commit_is_left_out_if_the_other_could_only_read_what_is_written():
    texts = ["insert into stock (n) values (1)", "commit"]
    assert repeated(texts, 0, ["select from stock", texts[0]], inside=True) == [1]
    assert repeated(texts, 0, [SET_STOCK], inside=True) == []
    assert repeated([texts[0], "select min(id) from stock", "commit"], 0, texts[:1], inside=True) == []


def test_later_holds_are_left_out_while_the_other_waits_for_the_same_lock():
    lock = "select from stock where id = 1 for update"
    texts = [lock, SET_STOCK, "delete from audit", "commit"]
    assert repeated(texts, 1, [lock], inside=True, blocked_until=9) == [2, 3]
    assert repeated(texts, 1, ["select from audit", lock], inside=True, blocked_until=9) == [2]
    assert repeated(texts, 1, [lock], inside=True, blocked_until=1.7) == []
    assert repeated(texts, 1, [lock], blocked_until=9) == []


@pytest.mark.parametrize(("rows", "waits"), [([0], False), ([], True), ([0, 1], True)])
def test_a_poller_is_waited_for_until_it_is_seen_to_find_nothing(rows, waits):
    pollers, side = (
        Pollers(frozenset({Resource("postgres", "stock")}), 0.5),
        ActorState(A, Habits(), steps=request(SET_STOCK)),
    )
    assert pollers.wait_s(side) > 0.5
    for count in rows:
        poll = WireStep(store="postgres", text="select from stock where n = 1", started=1, finished=2, rows=count)
        pollers.learn(side, [poll], CATALOGUE)
    assert bool(pollers.wait_s(side)) == waits


@pytest.mark.parametrize(
    ("read", "count"), [("select from stock where id = 1", 1), ("select from stock where id = 2", 0)]
)
def test_a_fill_from_a_row_that_is_not_yet_committed_is_held_in_its_turn(read, count):
    written, commit, clear = request(SET_STOCK, "commit", ("DEL", "n"), inside=True)
    commit.held, theirs = True, request(read, ("SET", "n", "9"), actor=B)
    found = second_holds(Schedule(PAIR, 0, commit.point), run([written, *theirs, commit, clear]), CATALOGUE)
    assert [each.second for each in found] == [(0, theirs[1].point)] * count


@pytest.mark.parametrize(("was_begun", "rows", "caught_up"), [(True, 0, True), (True, 1, False), (False, 0, False)])
def test_a_poller_has_caught_up_once_it_has_begun_the_work_and_then_finds_no_more(was_begun, rows, caught_up):
    side = ActorState(A, Habits(), steps=request(SET_STOCK, "select from users"))
    side.steps[1].later = was_begun
    poll = WireStep(store="postgres", text="select from stock where n = 1", started=3, finished=4, rows=rows)
    assert Pollers(frozenset({Resource("postgres", "stock")}), 0.5).have_caught_up(side, [poll], CATALOGUE) == caught_up


@pytest.mark.parametrize(("command", "writes"), [("scard", False), ("incr", True)])
def test_a_script_that_only_reads_writes_nothing(command, writes):
    assert bool(step(("EVAL", f"return redis.call('{command}', KEYS[1])", "1", "line")).access.writes) == writes


@pytest.mark.parametrize(("score", "is_held"), [(NOW, True), (5, False)])
def test_a_request_is_also_held_before_it_reads_its_clock(score, is_held):
    ours, theirs = ([step(("SET", "status", "x"), who), step(("ZADD", "log", str(score)), who)] for who in (A, B))
    other, first = Other(theirs, CATALOGUE), Outcome(steps=ours, operations={A: [None]}, started=NOW)
    found = holds_before_a_time(ActorPair(A, B), first, other, ours[1].access.writes)
    assert [(each.hold, each.sooner) for each in found] == [(ours[1].point, ours[0].point)] * is_held
