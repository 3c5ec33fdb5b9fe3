import asyncio
import dataclasses
from types import SimpleNamespace

import pytest

from loadgen.commands.explore.oracle.counters import IssuedIds
from loadgen.commands.explore.oracle.rules import Anomaly, Serial, judge
from loadgen.commands.explore.oracle.state import Comparer
from loadgen.commands.explore.outcome import Failure, Outcome, Step
from loadgen.commands.explore.play.conductor import Parts
from loadgen.commands.explore.play.habits import Habits
from loadgen.commands.explore.play.player import Unexplorable
from loadgen.commands.explore.schedules import Actor, ActorPair, Point, Schedule, find_pair, pair_hash
from loadgen.commands.explore.search.causes import RaceCause
from loadgen.commands.explore.search.pair import PairSearch
from loadgen.commands.explore.search.stamps import find_stamps
from loadgen.commands.explore.story import RaceEvidence, tell
from loadgen.commands.explore.verdict import habit_notes
from loadgen.history.operation import Operation
from loadgen.probe.code import Code
from loadgen.stores.access import Resource
from loadgen.stores.kinds import meaning
from loadgen.stores.postgres.tables import Column, StoredTable
from loadgen.stores.snapshots import Change, IdCounter
from loadgen.stores.wire import WireStep
from loadgen.tap.attribution import Seen
from tests.explore.stores import catalogues

NOW = 1_800_000_000
A, B = Actor("buy"), Actor("buy", 1)
SCHEDULE = Schedule(ActorPair(A, B), 0, Point("postgres update stock", 0))
ID = Column("id", "id", "integer", False, "identity", True, None)
ORDER = Column("order_id", "order_id", "integer", False, None, False, ("orders", "id"))
TABLES = [StoredTable(name, name, [ID]) for name in ("orders", "stock", "audit", "django_session")]
TABLES += [StoredTable("lines", "lines", [ID, ORDER])]
CATALOGUE = catalogues(TABLES, {"in_stock": "select * from stock", "sell": "update stock set n = n - 1"})


def added(table, id, **row):
    return Change("postgres", table, (id,), None, {"id": id, **row})


def stock(n):
    return Change("postgres", "stock", (1,), {"id": 1, "n": 9}, {"id": 1, "n": n})


def key(value):
    return Change("redis", "db0", ("history",), None, {"type": "string", "value": value, "expires": True}, "key")


def step(text, *parameters, held=False):
    wire = WireStep(store="postgres", text=text, parameters=list(parameters), rows=1)
    return Step(Seen(wire), A, 0, Point(meaning(wire).label, 0), CATALOGUE.access(wire), held=held)


def outcome(*changes, at=0, statuses=(200, 200), **more):
    operations = {
        actor: [Operation("buy", actor.user, 0, "POST", "/", "ok", status, 0, 1)]
        for actor, status in zip((A, B), statuses, strict=True)
    }
    return Outcome(changes=list(changes), operations=operations, started=NOW + at, finished=NOW + at + 0.1, **more)


def differ(one, other, ignored=()):
    return {each.name for each in Comparer(CATALOGUE, ignored).differing(one, other)}


def rule(raced, *serial):
    return judge(SCHEDULE, raced, Serial(list(serial)), Comparer(CATALOGUE))


def test_generated_keys_are_compared_up_to_renaming_through_foreign_keys():
    def orders(owners, with_line):
        rows = [added("orders", id, owner=owner) for id, owner in enumerate(owners, 1)]
        return outcome(*rows, added("lines", 1, order_id=with_line))

    assert not differ(orders("ba", 2), orders("ab", 1))
    assert "lines" in differ(orders("ba", 1), orders("ab", 1))


def test_a_moved_id_is_known_in_a_text():
    one, other = (outcome(added("orders", id), key(f"order {id}"), ids_moved=True) for id in (730100001, 730100002))
    assert not differ(one, other)
    assert differ(one, outcome(added("orders", 730100001), key("order 7"), ids_moved=True))


RAISED = {IdCounter("redis", "db0", "next"): 610_000_000}
ONE, TWO = 610_000_001, 610_000_002


def string(name, value):
    return Change("redis", "db0", (name,), None, {"type": "string", "value": str(value), "expires": False}, "key")


def test_ids_from_a_redis_counter_are_compared_up_to_renaming_and_may_have_gaps():
    def orders(last, **owners):
        return outcome(string("next", last), *(string(f"order:{id}", who) for who, id in owners.items()), raised=RAISED)

    assert not differ(orders(TWO, ann=ONE, bob=TWO), orders(TWO, ann=TWO, bob=ONE))
    assert not differ(orders(TWO, ann=TWO), orders(ONE, ann=ONE))
    assert differ(orders(TWO, ann=ONE, bob=TWO), orders(ONE, ann=ONE)) == {"order:*"}


def test_a_number_that_replaces_another_is_a_count_even_if_each_is_also_logged():
    def likes(shown, first, second):
        log = added("orders", 1, who=first, n=ONE), added("orders", 2, who=second, n=TWO)
        return outcome(string("next", TWO), string("shown", shown), *log, raised=RAISED)

    assert not differ(likes(TWO, "ann", "bob"), likes(TWO, "bob", "ann"))
    assert differ(likes(ONE, "ann", "bob"), likes(TWO, "bob", "ann")) == {"shown"}
    assert differ(*(outcome(string("next", count), raised=RAISED) for count in (ONE, TWO))) == {"next"}


def test_a_small_count_that_is_in_a_key_by_chance_is_only_a_guess_at_an_id():
    views = [outcome(string("next", count), string("post:1", "seen")) for count in (1, 2)]
    assert IssuedIds(views[0], CATALOGUE, guessing=True).counters == RAISED.keys()
    assert differ(*views) == {"next"}
    assert not IssuedIds(outcome(string("next", ONE), string("post:1", "seen"), raised=RAISED), CATALOGUE).counters


def test_a_blob_is_left_out_only_if_it_changes_with_the_ids():
    first, second = "eJxVjMEOgjAQRP1", "eJxVjMEOgjAQRP2"
    for when_moved, is_compared in ((first, True), ("eJxVjMEOgjAQRP3", False)):
        comparer = Comparer(CATALOGUE)
        comparer.tokens.constants |= {first, second}
        comparer.learn_hidden_ids(outcome(key(first)), outcome(key(when_moved), ids_moved=True))
        assert bool(comparer.differing(outcome(key(first)), outcome(key(second)))) == is_compared


def test_times_move_with_the_run_but_their_number_and_distance_count():
    serial = outcome(key([NOW + 0.05, NOW + 0.01]))
    assert not differ(outcome(key([NOW + 40.06, NOW + 40.02]), at=40), serial)
    assert differ(outcome(key([NOW + 40.06]), at=40), serial)
    assert differ(outcome(key([NOW + 40.06, NOW + 30 * 86400]), at=40), serial)


def test_what_varies_between_equal_runs_is_left_out_and_the_rest_of_the_value_is_not():
    comparer = Comparer(CATALOGUE)
    comparer.learn(outcome(key("code 481516, tries 2")), outcome(key("code 234200, tries 2")))
    assert not comparer.differing(outcome(key("code 1, tries 2")), outcome(key("code 2, tries 2")))
    assert comparer.differing(outcome(key("code 1, tries 1")), outcome(key("code 2, tries 2")))


def test_a_column_named_key_can_vary_without_hiding_which_row_changed():
    def changed(id, code):
        return outcome(Change("postgres", "stock", (id,), {"id": id, "key": ""}, {"id": id, "key": code}))

    comparer = Comparer(CATALOGUE)
    comparer.learn(changed(1, "qwerty"), changed(1, "asdfgh"))
    assert not comparer.differing(changed(1, "zxcvbn"), changed(1, "poiuyt"))
    assert comparer.differing(changed(1, "zxcvbn"), changed(2, "zxcvbn"))


@pytest.mark.parametrize(
    ("numbers", "owners", "races"),
    [("1324", "abcd", False), ("1223", "abcd", True), ("1325", "abcd", True), ("1324", "abcc", True)],
)
def test_batches_may_share_out_their_numbers_but_not_repeat_or_skip_one(numbers, owners, races):
    def batches(numbers, owners):
        rows = enumerate(zip(numbers, owners, strict=True))
        return outcome(*(added("orders", id, number=f"no-{number}", owner=owner) for id, (number, owner) in rows))

    ruling = rule(batches(numbers, owners), batches("1234", "abcd"), batches("3412", "abcd"))
    assert (bool(ruling.anomaly), bool(ruling.note)) == (races, not races)


def test_random_tokens_and_ignored_columns_do_not_count():
    assert not differ(outcome(key("9f8a7b6c5d4e3f2a1b")), outcome(key("0a1b2c3d4e5f6a7b8c")))
    assert differ(outcome(stock(8)), outcome(stock(7))) == {"stock"}
    assert not differ(outcome(stock(8)), outcome(stock(7)), ["stock.n"])


def test_two_successes_are_a_race_only_where_serially_one_is_refused():
    assert rule(outcome(stock(8)), outcome(stock(8), statuses=(200, 409))).anomaly.too_many_ok == ["buy"]
    assert rule(outcome(stock(8)), outcome(stock(8))).anomaly is None


def test_a_refusal_is_a_note_unless_it_leaves_an_effect():
    held, serial = step("select n from stock", held=True), outcome(stock(7))
    clean = rule(outcome(stock(8), statuses=(409, 200), steps=[held]), serial)
    assert (clean.anomaly, "refused" in clean.note) == (None, True)
    steps = [step("insert into orders default values"), held]
    assert rule(outcome(stock(8), added("orders", 1), statuses=(409, 200), steps=steps), serial).anomaly


def test_the_refusal_of_an_unrelated_request_does_not_excuse_a_lost_update():
    steps = [step("update stock set n = 8", held=True)]
    assert rule(outcome(stock(8), statuses=(200, 409), steps=steps), outcome(stock(7))).anomaly


def test_a_refusal_does_not_excuse_a_lost_count_of_attempts():
    def refused(n, statuses):
        return outcome(stock(n), statuses=statuses, steps=[step("update stock set n = 8", held=True)])

    orders = refused(7, (200, 409)), refused(7, (409, 200))
    assert rule(refused(8, (409, 200)), *orders).anomaly.resources == {Resource("postgres", "stock")}
    assert rule(refused(7, (409, 200)), *orders).anomaly is None


def test_audit_rows_are_a_note_and_other_rows_a_race():
    assert rule(outcome(added("audit", 1, old=1)), outcome(added("audit", 1, old=2))).anomaly is None
    ruling = rule(outcome(added("orders", 1, old=1)), outcome(added("orders", 1, old=2)))
    assert ruling.anomaly.resources == {Resource("postgres", "orders")}


@pytest.mark.parametrize("table", ["auditlog_logentry", "audits", "auditorium_seats", "auditions", "auditor_shifts"])
def test_a_word_that_only_begins_like_audit_names_no_audit_table(table):
    ruling = rule(outcome(added(table, 1, n=1), added(table, 2, n=1)), outcome(added(table, 1, n=1)))
    assert (ruling.anomaly is None) == (table in ("auditlog_logentry", "audits"))


def test_a_failure_that_a_serial_order_has_too_is_no_race():
    failures = [Failure("error", "buy", "buy gets 500")]
    assert rule(outcome(failures=failures), outcome()).anomaly.group == "error"
    assert rule(outcome(failures=failures), outcome(failures=failures)).anomaly is None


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
        return RaceCause.of(RaceEvidence(Schedule(ActorPair(a, b), 0), anomaly, run, run, run))

    sell, log = "update stock set n = 8", "insert into audit default values"
    assert cause("buy", sell).is_same(cause("buy", "select from orders", log, sell))
    assert cause("buy", sell).is_same(cause("buy again", "select from orders", sell))
    assert not cause("buy", sell).is_same(cause("return", log, sell))


def test_a_story_leads_with_what_was_decided_on_and_keeps_each_value_on_a_line():
    texts = "select n from stock", "insert into orders values (1)", "insert into audit values (1)"
    steps = [step(texts[0]), step(texts[1], held=True), step(texts[2]), step("update stock set n = 7")]
    raced = outcome(added("audit", 1, text="Dear Ann,\nthanks"), added("orders", 1), stock(7), steps=steps)
    evidence = RaceEvidence(SCHEDULE, Anomaly(resources=raced.changed), raced, outcome(), outcome())
    differences = tell(evidence, "id", "default", Comparer(CATALOGUE), Code([])).differences
    assert [each.what for each in differences] == ["stock id=1", "orders", "audit"]
    assert "Dear Ann, thanks" in differences[-1].raced


@pytest.mark.parametrize(("serially", "kind"), [(1, "duplicate"), (0, "check then act")])
def test_a_row_too_many_is_a_duplicate_only_if_serially_there_is_one_like_it(serially, kind):
    steps = [step("select from lines"), step("insert into lines values (1)", held=True)]
    raced = outcome(*(added("lines", id) for id in range(serially + 1)), steps=steps)
    serial = outcome(*(added("lines", id) for id in range(serially)))
    evidence = RaceEvidence(SCHEDULE, Anomaly(resources=raced.changed), raced, serial, serial)
    assert tell(evidence, "id", "default", Comparer(CATALOGUE), Code([])).kind == kind


def search_with_late_work(late_text, held_run):
    """Each serial order leaves 7 in stock, and sends that statement after its answer."""
    late = dataclasses.replace(step(late_text), later=True)

    async def play(schedule, **_):
        return held_run(schedule) if schedule.hold else outcome(stock(7), steps=[late])

    parts = Parts(
        **dict.fromkeys(["tap", "turns", "stores", "commander"]),
        processes=SimpleNamespace(are_several=False),
        habits={"buy": Habits()},
        serves_others={},
    )
    search = PairSearch(SCHEDULE.pair, SimpleNamespace(parts=parts, comparer=Comparer(CATALOGUE), play=play), {})
    asyncio.run(search.run_serially())
    return search, late.point


@pytest.mark.parametrize("was_late", [True, False])
def test_to_delay_late_work_is_a_serial_order_unless_the_pause_fell_on_the_request_itself(was_late):
    def held_run(schedule):
        held = dataclasses.replace(step("delete from orders", held=True), later=was_late and schedule != SCHEDULE)
        return outcome(stock(8), steps=[held])

    search, _ = search_with_late_work("delete from orders", held_run)
    _, ruling = asyncio.run(search.attempt(SCHEDULE))
    assert (ruling.anomaly is None) == was_late


def test_a_step_that_comes_and_goes_skips_its_pair_unless_it_is_a_background_read():
    search, point = search_with_late_work("select from orders", lambda _: outcome(stock(7)))
    assert "background" in asyncio.run(search.attempt(Schedule(SCHEDULE.pair, 0, point)))[1].note
    search, point = search_with_late_work("delete from orders", lambda _: outcome(stock(7)))
    with pytest.raises(Unexplorable, match="in some runs"):
        asyncio.run(search.attempt(Schedule(SCHEDULE.pair, 0, point)))


SEEN = "update orders set at = now(), owner = 'ann' where id = 1"


def stamps(tasks=4, others=0, owner="ann", in_transaction=False):
    seen = dataclasses.replace(step(SEEN), in_transaction=in_transaction)
    before, after = {"id": 1, "owner": "ann", "at": NOW - 60}, {"id": 1, "owner": owner, "at": NOW}
    alone = {
        Actor(f"t{n}"): [outcome(Change("postgres", "orders", (1,), before, after), steps=[seen])] for n in range(tasks)
    }
    return find_stamps(alone | {Actor(f"other{n}"): [outcome()] for n in range(others)}, Comparer(CATALOGUE))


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


@pytest.mark.parametrize(("table", "is_noted"), [("django_session", True), ("orders", False)])
def test_a_form_that_changes_only_its_session_may_have_been_turned_down(table, is_noted):
    habits = Habits()
    habits.learn(outcome(statuses=(302, 302), steps=[step(f"update {table} set n = 1")]), A)
    assert any("turned down" in note for note in habit_notes({"buy": habits})) == is_noted


def test_an_id_leads_back_to_its_pair():
    pair = ActorPair(Actor("pay", twin=True), Actor("pay"), after=Actor("order", 1))
    assert find_pair(pair_hash(pair), ["order", "pay"], 2) == pair
    assert find_pair(pair_hash(pair), ["order", "charge"], 2) is None
