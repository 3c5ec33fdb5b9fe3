"""Stories of constructed races. A run is written as lines such as "A select n from stock", and a * marks the hold."""

import collections
import json
import struct

import msgspec
import pytest

from loadgen.commands.explore.oracle.answers import Verdict
from loadgen.commands.explore.oracle.expectation import Expectation
from loadgen.commands.explore.oracle.facts import ANSWERS, Observer
from loadgen.commands.explore.oracle.rules import Anomaly
from loadgen.commands.explore.outcome import Failure, Outcome, Step
from loadgen.commands.explore.schedules import Actor, ActorPair, Point, Schedule
from loadgen.commands.explore.story import RaceEvidence, tell
from loadgen.commands.explore.story.places import Places
from loadgen.drive.messages import AnswerHead
from loadgen.history.operation import Operation
from loadgen.probe.code import Code, Frame
from loadgen.probe.locate import Sender
from loadgen.redaction.redactor import Redactor
from loadgen.report.races import stories
from loadgen.results.races import Unjudged
from loadgen.stores.access import Access, Resource
from loadgen.stores.kinds import meaning
from loadgen.stores.postgres.bind_values import parameters
from loadgen.stores.snapshots import Change
from loadgen.stores.wire import WireStep
from loadgen.tap.attribution import Seen

ACTORS = {"A": Actor("buy"), "B": Actor("buy", 1)}
SECRET = "Zq8madeUp41x"
READ, WRITE = "select n from stock where id = 1", "update stock set n = 8 where id = 1"


def step(line, *lines, rows=1, values=(), finished=1.0):
    """`lines` are those of its stack in app.py, innermost first."""
    who, text = line.split(" ", 1)
    wire = WireStep(store="postgres", text=text, rows=rows, values=list(values), finished=finished)
    use = meaning(wire).table_use
    access = Access(*(frozenset(Resource("postgres", name) for name in names) for names in (use.reads, use.writes)))
    stack = tuple(Frame("/srv/app.py", number, "f") for number in lines)
    seen = Seen(wire, Sender(stack[0], None, stack) if stack else None)
    return Step(seen, ACTORS[who[0]], 0, Point(meaning(wire).label, 0), access, held="*" in who)


def run(steps, *changes, bodies=("", ""), **more):
    operations = {
        actor: [Operation("buy", actor.user, 0, "POST", "/", "ok", 200, 0, 1, body=body)]
        for actor, body in zip(ACTORS.values(), bodies, strict=True)
    }
    steps = [step(each) if isinstance(each, str) else each for each in steps]
    return Outcome(steps=steps, changes=list(changes), operations=operations, **more)


def changed(id, table="stock", **cells):
    return Change("postgres", table, (id,), {"id": id, **dict.fromkeys(cells, 9)}, {"id": id, **cells})


def added(id, table="orders", **cells):
    return Change("postgres", table, (id,), None, {"id": id, **cells})


def story(raced, first, second=None, together=False, redactor=None, crowd=0, **anomaly):
    """A serial order is one run, or a list of them. What is blamed is what differs from the first."""
    orders = tuple(
        Expectation(each if isinstance(each, list) else [each], Observer()) for each in (first, second or first)
    )
    closest = orders[0].compare(raced)
    wrong = frozenset(fact.resource for fact in closest.extra + closest.missing if fact.resource.store != ANSWERS)
    wrong |= closest.reordered
    schedule = Schedule(ActorPair(*ACTORS.values()), 0, raced.held and raced.held.point, together=together, crowd=crowd)
    evidence = RaceEvidence(schedule, Anomaly(resources=wrong, closest=closest, **anomaly), raced, orders, (3, 10))
    return tell(evidence, "id", "default", Code([]), (redactor or Redactor()).text)


def overlapping(read, ours, theirs=None, **found):
    return [step(f"A {read}", **found), step(f"B {read}", **found), f"B {theirs or ours}", f"A* {ours}"]


IN_TURN = [f"A {READ}", f"A {WRITE}", f"B {READ}", f"B {WRITE}"]


def test_a_lost_update_shows_its_row_what_was_read_and_only_the_column_that_differs():
    raced = run(overlapping(READ, WRITE, values=["9"]), changed(1, n=8, sold=1))
    race = story(raced, run(IN_TURN, changed(1, n=7, sold=1)))
    assert (race.kind, "n = n + 1" in race.remedies[0]) == ("lost update", True)
    assert [each.data for each in race.steps] == ["id=1, read n=9"] * 2 + ["id=1"] * 2
    assert [(each.what, each.raced, each.a_then_b) for each in race.differences] == [("stock id=1", "n=8", "n=7")]


@pytest.mark.parametrize(("row", "kind"), [(2, "write skew"), (1, "check then act")])
def test_two_that_pass_a_check_are_told_apart_by_their_rows_even_if_a_refusal_is_a_200(row, kind):
    count, theirs = "select count(*) from stock where n > 0", f"update stock set n = 8 where id = {row}"
    raced = run(overlapping(count, WRITE, theirs), *(changed(id, n=8) for id in {1, row}))
    first = run([f"A {count}", f"A {WRITE}", f"B {count}"], changed(1, n=8))
    second = run([f"B {count}", f"B {theirs}", f"A {count}"], changed(row, n=8))
    race = story(raced, first, second, answers=Verdict("it differs", True, "buy"))
    assert (race.kind, "n = n + 1" in str(race.remedies)) == (kind, False)


@pytest.mark.parametrize(("name", "kind"), [("ÁNN ", "lost update"), ("bob", "unexpected outcome")])
def test_a_key_that_is_spelt_otherwise_may_name_the_same_row(name, kind):
    read, ours = "select n from stock where name = 'ann'", "update stock set n = 18 where name = 'ann'"
    theirs = f"update stock set n = n + 1 where name = '{name}'"
    raced = run([f"A {read}", f"B {theirs}", f"A* {ours}"], changed(1, n=18))
    assert story(raced, run([f"A {read}", f"A {ours}", f"B {theirs}"], changed(1, n=19))).kind == kind


def test_sums_that_each_miss_the_others_row_are_write_skew_with_no_refusal():
    total, theirs = "select sum(n) from stock", "update stock set n = 8 where id = 2"
    raced = run(overlapping(total, WRITE, theirs), changed(1, n=18), changed(2, n=18))
    serial = run([f"A {total}", f"A {WRITE}", f"B {total}", f"B {theirs}"], changed(1, n=18), changed(2, n=27))
    assert story(raced, serial).kind == "write skew"


def test_a_tasks_later_request_has_no_part_in_the_kind():
    count, theirs = "select count(*) from stock", "update stock set n = 8 where id = 2"
    later = [step(f"{who} {text}") for who in "BA" for text in ("select n from hits", "update hits set n = 1")]
    for each in later:
        each.request = 1
    raced = run(overlapping(count, WRITE, theirs) + later, changed(1, n=8), changed(2, n=8))
    assert story(raced, run(IN_TURN, changed(1, n=8)), too_many_ok=True).kind == "write skew"


def test_writes_that_cross_with_no_read_are_of_no_sure_kind_and_get_no_remedy():
    other = "update stock set n = 8 where id = 2"
    raced = run([f"A {WRITE}", f"B {WRITE}", f"B {other}", f"A* {other}"], changed(1, n=2), changed(2, n=1))
    race = story(raced, run([f"A {WRITE}", f"A {other}", f"B {WRITE}", f"B {other}"], changed(1, n=2), changed(2, n=2)))
    assert (race.kind, race.remedies) == ("unexpected outcome", [])


@pytest.mark.parametrize(("count", "kind"), [("0", "duplicate"), ("2", "check then act")])
def test_a_row_too_many_is_a_duplicate_only_if_the_look_up_found_none(count, kind):
    look, insert = "select count(*) from orders", "insert into orders default values"
    raced = run(overlapping(look, insert, values=[count]), added(1), added(2))
    race = story(raced, run([f"A {look}", f"A {insert}", f"B {look}"], added(1)))
    assert (race.kind, race.steps[0].data, "FOR UPDATE" in str(race.remedies)) == (kind, f"read {count}", False)


@pytest.mark.parametrize(("found", "remedy"), [(0, "ON CONFLICT"), (1, "FOR UPDATE")])
def test_an_insert_that_loses_to_the_other_is_not_told_to_lock_a_row_that_was_not_there(found, remedy):
    look, insert = "select id from orders", "insert into orders default values"
    raced = run(overlapping(look, insert, rows=found), added(1))
    raced.steps[-1].seen.wire.error = "23505: duplicate key"
    race = story(raced, run([f"A {look}", f"A {insert}", f"B {look}"], added(1)), answers=Verdict("a 400", True, "buy"))
    assert (race.kind, remedy in str(race.remedies)) == ("check then act", True)


def test_a_collision_inside_one_statement_is_a_duplicate():
    insert = "insert into orders (who) select 1 where not exists (select from orders)"
    first, second = (run([f"{x} {insert}", step(f"{y} {insert}", rows=0)], added(1)) for x, y in ("AB", "BA"))
    race = story(run([f"A {insert}", f"B {insert}"], added(1), added(2)), first, second, together=True)
    assert race.kind == "duplicate"
    assert race.message == (
        "When 2 requests of buy arrive at the same instant, orders ends with 2 rows added, where a serial order gives "
        "1 row added. It was seen in 3 of 10 tries."
    )


@pytest.mark.parametrize("failure", ["error", "assert", "check"])
def test_a_failure_after_reading_half_of_a_transfer_is_read_skew(failure):
    read, write, failures = READ.replace("1", "2"), WRITE.replace("1", "2"), [Failure(failure, "buy", "it fails")]
    serial = run([f"A {READ}", f"A {read}", f"B {WRITE}", f"B {write}"])
    torn = story(run([f"A {READ}", f"B {WRITE}", f"B {write}", f"A* {read}"]), serial, failures=failures)
    whole = story(run([f"B {WRITE}", f"B {write}", f"A* {READ}", f"A {read}"]), serial, failures=failures)
    assert (torn.kind, "REPEATABLE READ" in torn.remedies[0]) == ("read skew", True)
    assert whole.kind == ("error" if failure == "error" else "unexpected outcome")


@pytest.mark.parametrize(("finished", "is_inside"), [(1.0, True), (None, False)])
def test_a_hang_blames_a_statement_only_if_one_waits(finished, is_inside):
    failures = [Failure("hang", "", "neither gets an answer")]
    raced = run([f"B {WRITE}", step(f"A* {WRITE}", 10, 20, finished=finished)], failures=failures)
    race = story(raced, run(IN_TURN), failures=failures, deadlock=True)
    assert ("inside the service" in race.message, "just before app.py:10" in race.message) == (is_inside, not is_inside)
    assert ("Postgres" in str(race.remedies)) != is_inside


@pytest.mark.parametrize(("inner", "lines"), [((10, 10), (21, 22)), ((10, 11), (10, 11))])
def test_a_step_is_placed_at_the_innermost_line_that_is_its_own(inner, lines):
    read, write = (inner[0], 21, 40), (inner[1], 22, 40)
    steps = [
        step(f"A {READ}", *read),
        step(f"B {READ}", *read),
        step(f"B {WRITE}", *write),
        step(f"A* {WRITE}", *write),
    ]
    race = story(run(steps, changed(1, n=8)), run(IN_TURN, changed(1, n=7)))
    assert "between app.py:{} and app.py:{} in".format(*lines) in race.message
    assert [each.line for each in race.steps] == [lines[0], lines[0], lines[1], lines[1]]


@pytest.mark.parametrize(("held", "lines"), [("update stamps set at = 1", (10, 13)), (WRITE, (11, 12))])
def test_a_hold_at_a_write_to_another_table_is_told_by_the_row_that_ends_wrong(held, lines):
    texts = [READ, "select max(n) from stock", held, WRITE]
    a, b = ([step(f"{who} {text}", line) for line, text in enumerate(texts, 10)] for who in "AB")
    a[2].held = True
    race = story(run([*a[:2], *b, *a[2:]], changed(1, n=8)), run(IN_TURN, changed(1, n=7)))
    assert "between app.py:{} and app.py:{} in".format(*lines) in race.message


def test_a_statement_keeps_its_line_whether_or_not_a_thread_sends_it():
    steps = [step(f"A {WRITE}", 10, 21, 40), step(f"A {WRITE}", 10, 21)]
    assert [Places(steps, Code([])).frame(each).line for each in steps] == [10, 10]


@pytest.mark.parametrize(("read", "is_leak"), [("7", True), ("bob", False)])
def test_a_write_with_the_others_value_is_shared_state_unless_a_store_gave_it(read, is_leak):
    def note(who, tenant, read="7"):
        return [step(f"{who[0]} {READ}", values=[read]), f"{who} insert into orders values ('{tenant}')"]

    (first, second), theirs = note("A*", "bob", read), note("B", "bob")
    raced = run([first, *theirs, second], added(1, tenant="bob"), added(2, tenant="bob"))
    race = story(raced, run([*note("A", "ann"), *theirs], added(1, tenant="ann"), added(2, tenant="bob")))
    assert (race.kind == "shared state") == ("belongs to the other" in race.message) == is_leak


@pytest.mark.parametrize(("file", "line"), [(collections.__file__, 9), ("/srv/site-packages/cache.py", 1120)])
def test_a_step_in_memory_is_placed_in_a_library_but_not_in_pythons_own(file, line):
    stack = (Frame(file, 1120, "__getitem__"), Frame("/srv/app.py", 9, "load"))
    read = Step(
        Seen(WireStep(store="memory", text="read"), Sender(stack[1], None, stack)), ACTORS["A"], 0, None, Access()
    )
    assert Places([], Code([])).frame(read).line == line


def answered(raced, serial, **more):
    wrong = Verdict("buy gets another answer", True, "buy", unexplained=True)
    steps, location = overlapping(READ, WRITE), {(ACTORS["A"], 0): f"/back?code={SECRET}"}
    return story(
        run(steps, bodies=(raced, ""), heads={at: AnswerHead(to) for at, to in location.items()}),
        run(IN_TURN, bodies=(serial, "")),
        answers=wrong,
        **more,
    )


@pytest.mark.parametrize(
    ("body", "shown"),
    [
        (lambda who: json.dumps({"rows": [{"a": "word " * 99, "owner": who}]}), "{rows[0].owner=bob}"),
        (lambda who: f"{'word ' * 99}hello {who} {'word ' * 99}", "... word word hello bob word"),
    ],
)
def test_only_the_part_of_a_long_answer_that_differs_is_shown(body, shown):
    race = answered(body("bob"), body("ann"))
    assert (race.kind, bool(race.remedies)) == ("shared state", True)
    assert shown in race.differences[0].raced
    assert len(race.differences[0].raced) < 200


@pytest.mark.parametrize("padding", range(0, 320, 7))
def test_a_secret_in_an_answer_is_masked_wherever_it_is_cut(padding):
    redactor = Redactor()
    redactor.learn(["madeUp pass phrase"])
    text = f"{'x ' * (padding // 2)}madeUp pass phrase password = {SECRET} {'y ' * 99}"
    for raced, serial in ((f"a {text}", f"b {text}"), (json.dumps({"a": text, "token": [SECRET]}), "{}")):
        assert b"madeUp" not in msgspec.json.encode(answered(raced, serial, redactor=redactor))


def key(name, value):
    return Change("redis", "db0", (name,), None, {"type": "string", "value": value}, "key")


@pytest.mark.parametrize(
    ("change", "is_masked"),
    [
        (lambda value: key("user:1:api_token", value), True),
        (lambda value: key("user:1:name", value), False),
        (lambda value: changed(1, password_hash=f"two words{value}"), True),
        (lambda value: changed(1, settings={"smtp": {"password": {"new": value}}}), True),
        (lambda value: added(1, name="stripe_secret", content=value), True),
        (lambda value: added(1, name="colour", content=value), False),
    ],
)
def test_a_stored_value_is_masked_by_what_it_is_filed_under(change, is_masked):
    race = story(run(overlapping(READ, WRITE), change(f"{SECRET}1")), run(IN_TURN, change(f"{SECRET}2")))
    assert (SECRET.encode() not in msgspec.json.encode(race)) == is_masked


@pytest.mark.parametrize(
    ("read", "value", "data"),
    [
        (f"select n from stock where token = '{SECRET}'", "9", "token=[redacted], read n=9"),
        ("select pin from stock where id = 1", "4821", "id=1"),
        ("select name from stock where id = 1", SECRET, "id=1"),
        (f"select n from stock where a = '{'word ' * 50}'", "x", f"a={'word ' * 7}word ..."),
    ],
)
def test_what_a_step_touched_is_masked_and_bounded(read, value, data):
    race = story(run(overlapping(read, WRITE, values=[value]), changed(1, n=8)), run(IN_TURN, changed(1, n=7)))
    assert race.steps[0].data == data


def test_why_something_was_not_judged_is_masked():
    assert SECRET not in Redactor().record(Unjudged(what="a", reason=f"it died: db_password = {SECRET}")).reason


RACED = overlapping(READ, WRITE)


def table(race):
    return [(each.what, each.raced, each.a_then_b, each.b_then_a) for each in race.differences]


def other_step(line, store, *parameters, writes="", reads=""):
    who, text = line.split(" ", 1)
    wire = WireStep(store=store, text=text, parameters=list(parameters), rows=1, finished=1.0)
    access = Access(*(frozenset({Resource(store, name)} if name else ()) for name in (reads, writes)))
    return Step(Seen(wire, None), ACTORS[who[0]], 0, Point(meaning(wire).label, 0), access, held="*" in who)


def published(*messages):
    return [other_step("A PUBLISH", "redis", "news", each) for each in messages]


def test_a_state_that_one_order_gives_is_shown_with_what_rules_that_order_out():
    first, second = run(IN_TURN, added(1, items="ab")), run(IN_TURN, added(1, items="a"), key("cart", "b"))
    race = story(run(RACED, added(1, items="a")), first, second)
    assert table(race)[1:] == [("cart", "missing", "missing", "value=b")]
    assert race.message.endswith("cart ends as if A had gone first, but orders as if B had.")


def test_a_row_shows_the_columns_that_differ_from_either_order():
    first, second = run(IN_TURN, changed(1, a=1)), run(IN_TURN, changed(1, b=1))
    assert table(story(run(RACED, changed(1, a=1, b=1)), first, second)) == [("stock id=1", "a=1, b=1", "a=1", "b=1")]


def test_an_answer_that_one_order_gives_is_shown_with_the_state_that_rules_that_order_out():
    first, second = (run(IN_TURN, changed(1, n=n), bodies=(body, "")) for n, body in ((1, "x"), (2, "y")))
    race = story(
        run(RACED, changed(1, n=1), bodies=("y", "")), first, second, answers=Verdict("it differs", True, "buy")
    )
    assert (table(race)[0], race.message.endswith("it differs.")) == (("stock id=1", "n=1", "n=1", "n=2"), True)


def test_rows_that_are_picked_by_chance_are_counted_and_not_named():
    serial = [run(IN_TURN, changed(id, n=0), changed(id + 1, n=0)) for id in (1, 3, 5)]
    race = story(run(RACED, changed(8, n=0)), serial)
    assert [row[:3] for row in table(race)] == [("stock", "1 row changed: (n=0)", "2 rows changed: (n=0) 2 times")]


@pytest.mark.parametrize("names", [["sess:1"] * 3, [f"sess:{digit * 31}f" for digit in "123"]])
def test_a_key_that_is_kept_where_serially_it_is_removed_has_one_row(names):
    before = {"type": "string", "value": "a"}
    serial = [run(IN_TURN, Change("redis", "db0", (name,), before, None, "key")) for name in names[1:]]
    race = story(run(RACED, Change("redis", "db0", (names[0],), before, {**before, "value": "b"}, "key")), serial)
    assert [row[1:] for row in table(race)] == [("value=b", "removed", "removed")]
    assert race.message.endswith("is still there, where a serial order removes it.")


def test_a_key_that_is_missing_is_said_to_be():
    race = story(run(RACED), [run(IN_TURN, key("points", value)) for value in ("apple", "pear")])
    assert race.message.endswith("points is missing, where a serial order gives value=pear.")


def test_long_messages_show_the_part_that_differs():
    ann, bob = (json.dumps({"html": "word " * 99, "to": who}) for who in ("ann", "bob"))
    [(_, raced, serial, _)] = table(story(run(published(bob, bob)), run(published(ann, bob)), together=True))
    assert raced == "2 messages sent: (content={to=bob}) 2 times"
    assert serial == "2 messages sent: (content={to=ann}) (content={to=bob})"


def test_messages_in_the_wrong_order_are_shown_in_their_order():
    first, second = run(published("x", "y"), changed(1, n=2)), run(published("y", "x"), changed(1, n=1))
    race = story(run([*RACED, *published("y", "x")], changed(1, n=2)), first, second)
    assert [row[1] for row in table(race)] == ["2 messages sent: (content=y), then (content=x)", "n=2"]
    assert race.message.endswith("the last message to news is not that of the last write.")
    assert (race.kind, race.remedies) == ("unexpected outcome", [])


@pytest.mark.parametrize(("header", "shown"), [("account", f"{SECRET}b"), ("authorization", "[redacted]")])
def test_only_the_headers_that_differ_are_shown(header, shown):
    def calls(number, *accounts):
        heads = ([f"{header}: {SECRET}{each}", "host: bank", f"trace: {number}{each}"] for each in accounts)
        count = Change("upstream", "", ("/pay",), None, {"calls": 2}, "call")
        return run([other_step("A POST /pay", "upstream", "", *head) for head in heads], count)

    race = story(calls(1, "b", "b"), [calls(2, "a", "b"), calls(3, "a", "b")], together=True)
    [(_, raced, serial, _)] = table(race)
    assert (shown in raced, raced != serial, "host" in raced, "trace" in raced) == (True, True, False, False)
    assert (SECRET in raced + serial) == (header == "account")


def test_masked_answers_say_which_are_equal():
    raced, serial = (run(RACED, bodies=[json.dumps({"token": SECRET + x}) for x in two]) for two in ("ab", "cc"))
    [row] = table(story(raced, serial, answers=Verdict("it differs", True, "buy")))
    told = 'A: 200 {{"token":"[redacted]"}} (value {}); B: 200 {{"token":"[redacted]"}} (value {})'.format
    assert row[1:3] == (told(1, 2), told(3, 3))


def test_a_cookie_is_shown_by_its_name_alone():
    raced = run(RACED, heads={(ACTORS["B"], 0): AnswerHead(cookies={"sid": SECRET})})
    [row] = table(story(raced, run(IN_TURN), answers=Verdict("it differs", True, "buy")))
    assert row[1:3] == ("A: 200; B: 200 (sets cookie sid)", "A: 200; B: 200")


def test_cookies_of_one_name_say_which_are_equal():
    raced, serial = (
        run(
            RACED,
            heads={(ACTORS[who], 0): AnswerHead(cookies={"sid": SECRET + x}) for who, x in zip("AB", two, strict=True)},
        )
        for two in ("aa", "ab")
    )
    [row] = table(story(raced, serial, answers=Verdict("it differs", True, "buy")))
    told = "A: 200 (sets cookie sid) (cookie value 1); B: 200 (sets cookie sid) (cookie value {})".format
    assert row[1:3] == (told(1), told(2))


def test_an_onlookers_answer_has_its_own_row():
    raced, serial = run(RACED), run(IN_TURN)
    for each, body in ((raced, "old"), (serial, "new")):
        each.operations[Actor("look", seat=-1)] = [Operation("look", 0, 0, "GET", "/", "ok", 200, 0, 1, body=body)]
    race = story(raced, serial, answers=Verdict("it differs", True, "look"))
    assert table(race) == [("look, afterwards", "200 old", "200 new", "200 new")]


def test_two_users_who_pass_one_limit_are_no_duplicate():
    look, insert = "select count(*) >= 3 from orders", "insert into orders default values"
    first, second = (run([f"{x} {look}", f"{x} {insert}", f"{y} {look}"], added(1, who=x)) for x, y in ("AB", "BA"))
    race = story(run(overlapping(look, insert, values=["f"]), added(1, who="A"), added(2, who="B")), first, second)
    assert (race.kind, "unique" in str(race.remedies)) == ("check then act", False)


def test_a_lost_update_in_redis_gets_no_sql_remedy_for_the_table_that_its_job_came_from():
    def job(who, held=""):
        get, put = (
            other_step(f"{who} GET", "redis", "n", reads="n"),
            other_step(f"{who}{held} SET", "redis", "n", writes="n"),
        )
        return [f"{who} select id from jobs", get, put, f"{who} update jobs set done = true"]

    a, b = job("A", "*"), job("B")
    race = story(run([*a[:2], *b, *a[2:]], key("n", "1")), run(job("A") + job("B"), key("n", "2")))
    assert (race.kind, "INCR" in race.remedies[0], "UPDATE" in str(race.remedies)) == ("lost update", True, False)


def test_a_crowd_shows_the_step_that_failed_whoever_sent_it():
    failed = step(f"B {WRITE}")
    failed.actor, failed.seen.wire.error = Schedule(ActorPair(*ACTORS.values()), 0, crowd=4).actors[-1], "23505: taken"
    failures = [Failure("error", "buy", "buy gets 500")]
    race = story(run([*IN_TURN, failed]), run(IN_TURN), together=True, crowd=4, failures=failures)
    assert race.steps[-1].error


def test_a_collision_has_steps_though_none_touches_what_is_wrong():
    race = story(run([f"A {READ}", f"B {READ}"]), run([f"A {READ}", f"B {READ}"], key("n", "2")), together=True)
    assert len(race.steps) == 2


@pytest.mark.parametrize(("worker", "heading"), [("", "The service logged"), ("mailer", "mailer logged")])
def test_a_traceback_is_headed_by_who_logged_it(worker, heading):
    race = story(run(RACED, traceback="KeyError", logged_by=worker), run(IN_TURN), failures=[Failure("error", "", "x")])
    assert stories.logged(race) == heading


@pytest.mark.parametrize(
    ("microseconds", "text"), [(10**6, "2000-01-01 00:00:01+00"), (2**63 - 1, "\\x7fffffffffffffff")]
)
def test_a_binary_timestamp_is_read_unless_it_is_infinite(microseconds, text):
    assert parameters(struct.pack("!HHHiq", 1, 1, 1, 8, microseconds), [1184]) == [text]


@pytest.mark.parametrize(("rows", "remedy"), [(0, "has its condition already"), (1, "Put the condition in the write")])
def test_a_write_that_the_store_turned_down_is_not_told_to_get_a_condition(rows, remedy):
    raced = run([f"A {READ}", f"B {READ}", f"B {WRITE}", step(f"A* {WRITE}", rows=rows)], changed(1, n=8))
    serial = run(IN_TURN[:3], changed(1, n=8))
    assert remedy in story(raced, serial, answers=Verdict("it differs", True, "buy"), too_many_ok=True).remedies[0]


@pytest.mark.parametrize("reads_back", [True, False])
def test_two_writers_are_given_a_remedy_for_read_skew_only_if_one_reads_back(reads_back):
    first, last = (WRITE, READ) if reads_back else (READ, "update orders set n = 1")
    raced, answers = run([f"A {first}", f"B {WRITE}", f"A* {last}"]), Verdict("it differs", name="buy", by_reading=True)
    race = story(raced, run(IN_TURN), answers=answers)
    assert (race.kind == "read skew", bool(race.remedies)) == (reads_back, reads_back)


@pytest.mark.parametrize(("told", "is_leak"), [("ann", True), ("bob", False)])
def test_an_answer_with_the_other_users_data_is_told_even_where_the_state_is_wrong_too(told, is_leak):
    serial = run([f"A {WRITE}", f"B {WRITE}"], changed(1, n=7), bodies=("ann", "bob"))
    race = story(run([f"A* {WRITE}"], changed(1, n=8), bodies=("ann", told)), serial)
    assert (race.kind == "shared state", "the other user's data" in race.message) == (is_leak, is_leak)
