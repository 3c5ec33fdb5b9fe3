"""What counts as a race, as a warning and as nothing, each beside a near-twin."""

import dataclasses
import random

import msgspec
import pytest

from loadgen.commands.explore.oracle.retired import retired_caches
from loadgen.commands.explore.oracle.rules import Serial, judge
from loadgen.commands.explore.oracle.stale_reads import stale_reads, stale_writes
from loadgen.commands.explore.outcome import Failure, Step
from loadgen.commands.explore.schedules import Point
from loadgen.commands.explore.search.memory import steady_places
from loadgen.drive.messages import AnswerHead
from loadgen.history.operation import Operation
from loadgen.stores.access import Resource
from loadgen.stores.snapshots import Change, Members
from loadgen.stores.upstream.meaning import PathCatalogue
from loadgen.stores.wire import WireStep
from loadgen.tap.attribution import Seen
from tests.explore.runs import (
    CATALOGUE,
    NOW,
    SCHEDULE,
    A,
    B,
    added,
    expect,
    key,
    mirrored,
    outcome,
    step,
    stock,
    touch,
)

READ, WRITE = "select n from stock", "update stock set n = 8"


def ruling(raced, a_then_b, fewer=(), bookkeeping=(), b_then_a=None):
    serial = Serial([expect(a_then_b), expect(b_then_a or mirrored(a_then_b))], CATALOGUE, list(map(expect, fewer)))
    serial.failures = a_then_b.failures
    serial.bookkeeping = frozenset(Resource("postgres", name) for name in bookkeeping)
    anomaly = judge(SCHEDULE, raced, serial)
    return anomaly and ("race" if anomaly.is_race else "warning")


def overlap(read=READ, write=WRITE, values=()):
    """Both read, and then both write."""
    reads = [step(read, by=who, values=values) for who in (A, B)]
    return [*reads, step(write, by=B), step(write, held=True)]


def in_turn(*texts, second=None):
    return [*(step(text) for text in texts), *(step(text, by=B) for text in second or texts)]


def test_state_that_no_serial_order_leaves_is_a_race():
    assert ruling(outcome(stock(8)), outcome(stock(7))) == "race"
    assert ruling(outcome(stock(7)), outcome(stock(7))) is None


@pytest.mark.parametrize(
    "refusal", [{"statuses": (200, 409)}, {"bodies": ({"ok": True}, {"ok": False})}], ids=["status", "body"]
)
def test_two_successes_are_a_race_however_the_second_is_refused_serially(refusal):
    serial = outcome(stock(8), steps=in_turn(READ, WRITE, second=[READ]), **refusal)
    bodies = [refusal.get("bodies", [""])[0]] * 2
    assert ruling(outcome(stock(8), steps=overlap(), bodies=bodies), serial) == "race"
    assert ruling(outcome(stock(8), steps=serial.steps, **refusal), serial) is None


@pytest.mark.parametrize(("method", "verdict"), [("DELETE", "warning"), ("POST", "race")])
def test_a_delete_that_succeeds_twice_is_only_a_warning(method, verdict):
    serial = outcome(stock(8), statuses=(204, 404), method=method, steps=in_turn(READ, WRITE, second=[READ]))
    assert ruling(outcome(stock(8), statuses=(204, 204), method=method, steps=overlap()), serial) == verdict


@pytest.mark.parametrize(
    ("method", "shown", "verdict"),
    [
        ("POST", (["pen", 9], ["pen", 8]), "warning"),
        ("POST", (["pen", 90], ["pen", 80]), "race"),
        ("POST", (["ticket", "T-9"], ["ticket", "T-8"]), "race"),
        ("GET", (["views", 9], ["views", 8]), "warning"),
        ("GET", (["views", 10], ["views", 11]), "warning"),
    ],
    ids=["a record", "worked out", "a ticket", "a page's count", "a page's count plus one"],
)
def test_a_stale_read_may_be_shown_but_not_worked_on_or_handed_out_twice(method, shown, verdict):
    serial = outcome(stock(7), bodies=shown, method=method, steps=in_turn(READ, WRITE))
    raced = outcome(stock(7), bodies=[shown[0]] * 2, method=method, steps=overlap(values=["pen", "9"]))
    assert ruling(raced, serial) == verdict


def test_a_record_may_spell_a_time_and_a_price_otherwise_than_the_store():
    shown = ["2029-01-01T10:00:00Z", 9.9], ["2030-01-01T10:00:00Z", 12.5]
    serial = outcome(stock(7), bodies=shown, steps=in_turn(READ, WRITE))
    raced = outcome(stock(7), bodies=[shown[0]] * 2, steps=overlap(values=["2029-01-01 10:00:00+00", "9.90"]))
    assert ruling(raced, serial) == "warning"


@pytest.mark.parametrize(("second_finds", "left", "verdict"), [("0", 0, "race"), ("8", 7, "warning")])
def test_both_must_not_be_handed_what_the_first_uses_up_even_as_part_of_a_record(second_finds, left, verdict):
    steps = in_turn(READ, WRITE)
    steps[0].seen.wire.values, steps[2].seen.wire.values = ["pen", "9"], ["pen", second_finds]
    serial = outcome(stock(left), bodies=(["pen", 9], ["pen", int(second_finds)]), steps=steps)
    assert ruling(outcome(stock(left), bodies=[["pen", 9]] * 2, steps=overlap(values=["pen", "9"])), serial) == verdict


def test_a_count_of_rows_that_both_are_told_before_they_add_one_is_no_ticket():
    count, add, rows = (
        "select count(*) from stock",
        "insert into stock default values",
        (added("stock", 1), added("stock", 2)),
    )
    serial = outcome(*rows, bodies=(9, 10), steps=in_turn(count, add))
    assert ruling(outcome(*rows, bodies=(9, 9), steps=overlap(count, add, values=["9"])), serial) == "warning"


@pytest.mark.parametrize(("method", "verdict"), [("POST", "race"), ("GET", "warning")])
def test_a_ticket_from_memory_that_is_read_and_then_counted_up_is_a_race_too(method, verdict):
    def run(bodies, *order):
        reads = {who: touch(who, "read", "n", str(body)) for who, body in zip((A, B), bodies, strict=True)}
        own = {who: [reads[who], touch(who, "add to", "n")] for who in (A, B)}
        counted = Change("memory", "n", ("n",), {"value": 1}, {"value": 3}, "variable")
        return outcome(bodies=bodies, method=method, variables=[counted], in_memory=[own[who].pop(0) for who in order])

    assert ruling_in_memory(run((1, 1), A, B, B, A), run((1, 2), A, A, B, B), run((2, 1), B, B, A, A)) == verdict


def test_an_answer_that_differs_by_a_read_after_the_last_write_is_a_warning():
    steps = [step(WRITE), step(WRITE, by=B), step(READ, by=B), step(READ, held=True)]
    serial = outcome(stock(7), bodies=("T-1", "T-2"), steps=in_turn(WRITE, READ))
    assert ruling(outcome(stock(7), bodies=("T-2", "T-2"), steps=steps), serial) == "warning"


@pytest.mark.parametrize("shared", [[], [WRITE]], ids=["nothing shared", "a shared counter"])
def test_another_users_data_is_a_race_unless_the_request_read_it(shared):
    def steps(first):
        own = [
            step(f"select from orders where id = {who.user}", by=who, values=[name])
            for who, name in ((A, first), (B, "bob"))
        ]
        return own + [step(text, by=who) for text in shared for who in (A, B)]

    serial = outcome(bodies=("ann", "bob"), steps=steps("ann"))
    assert ruling(outcome(bodies=("bob", "bob"), steps=steps("ann")), serial, b_then_a=serial) == "race"
    if shared:
        assert ruling(outcome(bodies=("bob", "bob"), steps=steps("bob")), serial, b_then_a=serial) == "warning"


@pytest.mark.parametrize(("is_copied", "verdict"), [(True, "race"), (False, "warning")])
def test_what_is_read_back_from_a_shared_key_is_a_race_if_it_is_the_others_stored_data(is_copied, verdict):
    names = {A: "ann", B: "bob"}

    def put(who):
        own = [step("GET", f"name:{who.user}", by=who, values=[names[who]])] if is_copied else []
        return [*own, step("SET", "tmp", names[who], by=who)]

    def get(who, name):
        return step("GET", "tmp", by=who, values=[name])

    def serial(first, last):
        steps = [*put(first), get(first, names[first]), *put(last), get(last, names[last])]
        return outcome(key("tmp", names[last]), bodies=("ann", "bob"), steps=steps)

    raced = outcome(key("tmp", "bob"), bodies=("bob", "bob"), steps=[*put(A), *put(B), get(B, "bob"), get(A, "bob")])
    assert ruling(raced, serial(A, B), b_then_a=serial(B, A)) == verdict


@pytest.mark.parametrize(("asked", "verdict"), [("/payslip", "race"), ("/payslip?pay=52345", "warning")])
def test_a_number_that_is_read_back_from_a_shared_key_is_the_others_unless_its_caller_sent_it(asked, verdict):
    pay = {A: "51234", B: "52345"}

    def run(*order):
        """Each actor first puts its pay into the key, and then reads that."""
        steps, shown, stored = [], {}, ""
        for at, who in enumerate(order):
            if who in order[:at]:
                steps.append(step("GET", "tmp", by=who, values=[shown.setdefault(who, stored)]))
            else:
                steps.append(step("SET", "tmp", stored := pay[who], by=who))
        heads = {(B, 0): AnswerHead(request=asked)}
        return outcome(key("tmp", stored), bodies=(shown[A], shown[B]), steps=steps, heads=heads)

    assert ruling(run(A, B, B, A), run(A, A, B, B), b_then_a=run(B, B, A, A)) == verdict


@pytest.mark.parametrize(("redirected_at", "verdict"), [(1, "warning"), (0, "race")])
def test_another_request_may_come_between_a_redirect_and_the_page_that_shows_its_message(redirected_at, verdict):
    def leave(who):
        return step("insert into audit values (1)", by=who)

    def page(who, count):
        steps = [step("select from audit", by=who, rows=count), step("delete from audit", by=who)][: 1 + bool(count)]
        for each in steps:
            each.seen.wire.arrived = 2
        return steps

    heads = {(who, 0): AnswerHead("/", redirected_at=redirected_at) for who in (A, B)}
    serial = outcome(bodies=("saved", "saved"), steps=[leave(A), *page(A, 1), leave(B), *page(B, 1)], heads=heads)
    raced = outcome(bodies=("", "saved twice"), steps=[leave(A), leave(B), *page(B, 2), *page(A, 0)], heads=heads)
    assert ruling(raced, serial) == verdict


def variable(name, place, value):
    return Change("memory", name, (place,), {"value": []}, {"value": value}, "variable")


def ruling_in_memory(raced, *orders):
    anomaly = judge(SCHEDULE, raced, Serial([expect(each) for each in orders], CATALOGUE, looked_at=["notes", "idle"]))
    return anomaly and ("race" if anomaly.is_race else "warning")


@pytest.mark.parametrize(("tenant_of_a", "verdict"), [("bob", "race"), ("ann", None)])
def test_a_note_must_not_be_filed_under_the_tenant_that_the_other_left_in_memory(tenant_of_a, verdict):
    def file(who, tenant):
        return [touch(who, "read", "tenant", tenant), touch(who, "add to", f"notes['{tenant}']", "hi")]

    def run(steps, *tenants):
        notes = [variable("notes[]", f"notes['{each}']", ["hi"] * tenants.count(each)) for each in {*tenants}]
        return outcome(in_memory=steps, variables=notes)

    ann, bob = touch(A, "set", "tenant", "ann"), touch(B, "set", "tenant", "bob")
    serial = run([ann, *file(A, "ann"), bob, *file(B, "bob")], "ann", "bob")
    raced = run([ann, bob, *file(B, "bob"), *file(A, tenant_of_a)], tenant_of_a, "bob")
    assert ruling_in_memory(raced, serial) == verdict


@pytest.mark.parametrize(("verb", "verdict"), [("add to", None), ("set", "race")])
def test_a_pool_may_grow_but_not_be_replaced(verb, verdict):
    def run(steps, size):
        given_back = touch(B, "add to", "idle", purpose="to give back")
        return outcome(in_memory=[*steps, given_back], variables=[variable("idle", "idle", ["open"] * size)])

    (read, write), theirs = ([touch(who, "read", "idle"), touch(who, verb, "idle")] for who in (A, B))
    assert ruling_in_memory(run([read, *theirs, write], 2), run([read, write, theirs[0]], 1)) == verdict


@pytest.mark.parametrize(("status", "verdict"), [(409, None), (429, None), (400, "race"), (404, "race")])
def test_a_refusal_with_no_effect_must_tell_of_a_conflict(status, verdict):
    only_b = mirrored(outcome(stock(8), statuses=(200,)))
    assert ruling(outcome(stock(8), statuses=(status, 200)), outcome(stock(7)), [only_b]) == verdict


def test_a_conflict_that_is_told_after_the_work_was_done_is_a_race():
    only_b = mirrored(outcome(stock(8), statuses=(200,)))
    assert ruling(outcome(stock(7), statuses=(409, 200)), outcome(stock(7)), [only_b]) == "race"


def test_a_refusal_may_leave_only_what_every_request_does():
    only_b, raced = (
        mirrored(outcome(stock(8), statuses=(200,))),
        outcome(stock(8), added("audit", 1), statuses=(409, 200)),
    )
    assert ruling(raced, outcome(stock(7)), [only_b]) == "race"
    assert ruling(raced, outcome(stock(7)), [only_b], bookkeeping=["audit"]) is None


def test_a_refusal_does_not_excuse_a_lost_count_of_attempts():
    def refused(n):
        return outcome(stock(n), statuses=(409, 200), steps=overlap())

    only_b = mirrored(outcome(stock(8), statuses=(200,)))
    assert ruling(refused(8), refused(7), [only_b], bookkeeping=["stock"]) == "race"
    assert ruling(refused(7), refused(7), [only_b], bookkeeping=["stock"]) is None


def test_a_refusal_does_not_excuse_the_lost_write_of_the_tasks_next_request():
    def run(n):
        first = outcome(stock(n), statuses=(409, 200), steps=[dataclasses.replace(e, request=1) for e in overlap()])
        second = outcome().operations
        return dataclasses.replace(first, operations={who: own + second[who] for who, own in first.operations.items()})

    serial = Serial([expect(run(7)), expect(mirrored(run(7)))], CATALOGUE, [expect(mirrored(outcome(stock(8))))])
    assert {each.name for each in judge(SCHEDULE, run(8), serial).resources} == {"stock"}
    assert judge(SCHEDULE, run(7), serial) is None


def test_a_cache_may_lack_an_entry_but_not_hold_an_old_one():
    fill = [step("GET", "n", rows=0), step(READ), step("SET", "n", "8")]
    serial = outcome(stock(8), key("n", "8"), steps=fill)
    assert ruling(outcome(stock(8), steps=fill), serial) is None
    assert ruling(outcome(stock(8), key("n", "9"), steps=fill), serial) == "race"


@pytest.mark.parametrize(("asked", "verdict"), [("n:2", None), ("n:1", "race")])
def test_an_entry_under_a_key_that_nobody_asks_for_again_is_harmless(asked, verdict):
    def fill(name, value):
        return key(name, value), [step("GET", name, rows=0), step(READ), step("SET", name, value)]

    old, new, wrong = fill("n:1", "9"), fill(asked, "8"), fill("n:1", "7")
    reader_first = outcome(stock(8), old[0], steps=[*old[1], step(WRITE, by=B)])
    writer_first = outcome(stock(8), new[0], steps=[step(WRITE, by=B), *new[1]])
    assert ruling(outcome(stock(8), wrong[0], steps=wrong[1]), reader_first, b_then_a=writer_first) == verdict


def test_where_the_last_writer_wins_its_message_must_be_the_last_however_it_is_spelt():
    def priced(stored, *sent):
        return outcome(stock(stored), steps=[step("PUBLISH", "feed", each) for each in sent])

    orders = {"a_then_b": priced(1500, "12.00", "15.00"), "b_then_a": priced(1200, "15.00", "12.00")}
    assert ruling(priced(1500, "15.00", "12.00"), **orders) == "race"
    assert ruling(priced(1200, "15.00", "12.00"), **orders) is None


@pytest.mark.parametrize("has_a_key", [True, False])
def test_the_last_message_must_be_that_of_the_last_write_whichever_channel_it_goes_to(has_a_key):
    def moved(stored, *channels):
        keyless = [Change("postgres", "audit", (), *rows) for rows in (({"n": 9}, None), (None, {"n": stored}))]
        return outcome(
            *[stock(stored)] if has_a_key else keyless, steps=[step("PUBLISH", each, "ann") for each in channels]
        )

    orders = {"a_then_b": moved(0, "joined", "left"), "b_then_a": moved(1, "left", "joined")}
    assert ruling(moved(0, "left", "joined"), **orders) == "race"
    assert ruling(moved(1, "left", "joined"), **orders) is None
    assert ruling(moved(0, "left", "joined"), moved(0, "joined", "left")) is None


@pytest.mark.parametrize(("stored", "verdict"), [(0, "race"), (1, None)])
def test_the_code_that_is_mailed_last_must_be_the_one_that_is_stored(stored, verdict):
    def resent(seed, stored):
        codes = [random.Random(seed + each).randbytes(16).hex() for each in (0, 1)]
        return outcome(key("code", codes[stored]), steps=[step("PUBLISH", "mail", each) for each in codes])

    serial = Serial([expect(resent(10, 1), resent(20, 1))] * 2, CATALOGUE)
    assert (judge(SCHEDULE, resent(30, stored), serial) and "race") == verdict


def test_a_message_must_go_out_as_often_as_serially_and_the_newest_value_last():
    def published(*values):
        return outcome(stock(7), steps=[step("PUBLISH", "feed", str(each)) for each in values])

    assert ruling(published(8, 7), published(8, 7)) is None
    assert ruling(published(8, 7, 7), published(8, 7)) == "race"
    assert ruling(published(7, 8), published(8, 7)) == "race"
    assert ruling(published("bob", "ann"), published("ann", "bob")) is None


@pytest.mark.parametrize(("statuses", "verdict"), [((409, 200, 409), "warning"), ((200, 200, 409), "race")])
def test_in_a_crowd_it_counts_how_many_win_and_not_which_count_each_is_told(statuses, verdict):
    def crowd(*statuses):
        run = outcome(stock(8), steps=in_turn(WRITE))
        run.operations = {
            A._replace(seat=seat): [Operation("buy", 0, 0, "POST", "/", "ok", status, 0, 1, f"{99 - seat} left")]
            for seat, status in enumerate(statuses)
        }
        run.steps[1].actor, run.collided = A._replace(seat=1), True
        return run

    schedule = dataclasses.replace(SCHEDULE, hold=None, together=True, crowd=3)
    anomaly = judge(schedule, crowd(*statuses), Serial([expect(crowd(200, 409, 409))], CATALOGUE))
    assert ("race" if anomaly.is_race else "warning") == verdict


def test_a_failure_that_a_serial_order_has_too_is_no_race():
    failures = [Failure("error", "buy", "buy gets 500")]
    assert ruling(outcome(failures=failures), outcome()) == "race"
    assert ruling(outcome(failures=failures), outcome(failures=failures)) is None


def test_a_cookie_that_is_given_twice_is_a_race():
    def logged_in(*actors, **more):
        return outcome(
            stock(8),
            heads={(each, 0): AnswerHead("/", {"session": "x"} if each in actors else {}) for each in (A, B)},
            **more,
        )

    serial = logged_in(A, steps=in_turn(READ, WRITE))
    assert ruling(logged_in(A, B, steps=overlap()), serial, b_then_a=serial) == "race"
    assert ruling(logged_in(A, steps=overlap()), serial, b_then_a=serial) is None


def test_a_guess_that_is_tried_where_serially_the_limit_stops_it_is_a_race():
    for second in ([READ], [READ, WRITE]):
        serial = outcome(stock(8), statuses=(401, 429), steps=in_turn(READ, WRITE, second=second))
        assert ruling(outcome(stock(8), statuses=(401, 401), steps=overlap()), serial) == "race"
    assert ruling(outcome(stock(8), statuses=(401, 409), steps=overlap()), serial) is None


@pytest.mark.parametrize(("logged", "verdict"), [("denied", None), ("issued", "race")])
def test_a_refusal_must_leave_what_a_serial_one_does_even_in_a_table_that_refusals_write(logged, verdict):
    def events(*kinds, statuses=(200, 409)):
        return outcome(*(added("audit", id, kind=kind) for id, kind in enumerate(kinds)), statuses=statuses)

    only_a = events("issued", statuses=(200,))
    assert ruling(events("issued", logged), events("issued", "denied"), [only_a], bookkeeping=["audit"]) == verdict


def test_a_whole_order_does_not_excuse_two_writes_that_both_followed_both_reads():
    def edits(times, statuses=(204, 204), seen=("v1", "v1")):
        run = outcome(stock(8), steps=overlap())
        for actor, (read, write), status, body in zip((A, B), times, statuses, seen, strict=True):
            run.operations[actor] = [
                Operation("get", 0, 0, "GET", "/", "ok", 200, read, read + 0.5, body),
                Operation("put", 0, 0, "PUT", "/", "ok", status, write, write + 0.5),
            ]
        return run

    whole, mixed = edits([(0, 1), (2, 3)], seen=("v1", "v2")), edits([(0, 2), (1, 3)], (204, 412))
    assert ruling(edits([(0, 2), (1, 2.1)]), whole, b_then_a=mixed) == "race"
    assert ruling(edits([(0, 2), (1, 2.1)], (204, 412)), whole, b_then_a=mixed) is None


def test_the_answer_that_is_judged_is_that_of_the_request_whose_read_was_stale():
    steps = overlap(values=["9"])
    steps[2].seen.wire.values, steps[3].seen.wire.values = ["8"], ["7"]
    serial = outcome(stock(7), bodies=(8, 7), steps=in_turn(READ, WRITE))
    assert ruling(outcome(stock(7), bodies=(8, 8), steps=steps), serial) == "race"


def test_a_refusal_that_tells_of_no_conflict_is_a_race_even_where_serially_there_is_another():
    serial = outcome(stock(8), statuses=(200, 409))
    assert ruling(outcome(stock(8), statuses=(200, 400)), serial) == "race"
    assert ruling(outcome(stock(8), statuses=(200, 423)), serial) is None


@pytest.mark.parametrize(("retries", "stale"), [(False, 1), (True, 0)])
def test_a_write_does_not_rest_on_a_read_that_was_done_again(retries, stale):
    steps = [step(READ), step(WRITE, by=B), *([step(READ)] if retries else []), step(WRITE)]
    assert len(list(stale_reads(outcome(steps=steps), CATALOGUE))) == stale


@pytest.mark.parametrize(("marked", "verdict"), [("failed", None), ("unknown", "race")])
def test_a_redirect_is_a_refusal_only_if_its_task_says_so(marked, verdict):
    only_b, raced = mirrored(outcome(stock(8), statuses=(302,))), outcome(stock(8), statuses=(303, 302))
    raced.operations[A][0].outcome = marked
    assert ruling(raced, outcome(stock(7), statuses=(302, 302)), [only_b]) == verdict


@pytest.mark.parametrize(("more", "verdict"), [([], None), ([step("INCR", "sold")], "race")])
def test_a_key_that_is_filled_from_another_is_a_cache_if_its_request_writes_nothing_else(more, verdict):
    fill = [step("GET", "page", rows=0), step("HGETALL", "item"), step("SET", "page", "8"), *more]
    assert ruling(outcome(steps=fill), outcome(key("page", "8"), steps=fill)) == verdict


@pytest.mark.parametrize("is_committed", [False, True])
def test_a_write_that_sums_is_stale_if_it_misses_an_uncommitted_row(is_committed):
    row, commit = (
        dataclasses.replace(step(text), in_transaction=True) for text in ("insert into audit values (1)", "commit")
    )
    commit.ends, total = True, step("update stock set n = (select count(*) from audit)", by=B)
    raced = outcome(steps=[row, commit, total] if is_committed else [row, total, commit])
    assert list(stale_writes(raced, CATALOGUE)) == ([] if is_committed else [total])


@pytest.mark.parametrize(("b_leaves", "verdict"), [(1, None), (2, "race")])
def test_what_varies_in_one_order_does_not_decide_between_two_that_leave_the_same(b_leaves, verdict):
    def run(took, statuses, n=1):
        return outcome(added("orders", 1, took=took, n=n), statuses=statuses)

    a_first, b_first = expect(run(0.01, (200, 409)), run(0.02, (200, 409))), expect(run(0.02, (409, 200), b_leaves))
    anomaly = judge(SCHEDULE, run(0.01, (409, 200)), Serial([a_first, b_first], CATALOGUE))
    assert (anomaly and ("race" if anomaly.is_race else "warning")) == verdict


@pytest.mark.parametrize(("verb", "verdict"), [("update", "race"), ("add to", "warning")])
def test_two_who_are_given_the_head_of_a_list_race_if_they_then_take_it(verb, verdict):
    (look, take), theirs = (
        [touch(who, "read", "idle", "1"), touch(who, each, "idle")] for who, each in ((A, verb), (B, "update"))
    )
    serial = outcome(bodies=("1", "2"), in_memory=[look, take, touch(B, "read", "idle", "2"), theirs[1]])
    raced = outcome(bodies=("1", "1"), in_memory=[look, *theirs, take])
    assert ruling_in_memory(raced, serial, mirrored(serial)) == verdict


@pytest.mark.parametrize(
    ("is_stopped", "shipped", "verdict"), [(True, 3, "warning"), (True, 1, None), (False, 3, None)]
)
def test_a_time_that_is_set_after_another_which_serially_stops_it_is_a_warning(is_stopped, shipped, verdict):
    def run(at, **times):
        row = {name: NOW + at + order / 100 for name, order in times.items()}
        return outcome(Change("postgres", "orders", (1,), {"id": 1}, row), at=at, steps=[step(WRITE, held=True)])

    ship_first = expect(*(run(at, shipped=1, cancelled=2) for at in (0, 3)))
    cancel_first = expect(run(5, cancelled=1, **({} if is_stopped else {"shipped": 2})))
    anomaly = judge(SCHEDULE, run(9, shipped=shipped, cancelled=2), Serial([ship_first, cancel_first], CATALOGUE))
    assert (anomaly and ("race" if anomaly.is_race else "warning")) == verdict


@pytest.mark.parametrize(
    ("method", "queries", "verdict"), [("GET", "aa", None), ("POST", "aa", "race"), ("GET", "ab", "race")]
)
def test_two_requests_may_share_one_call_that_only_asks(method, queries, verdict):
    def call(who, query):
        wire = WireStep(store="upstream", text=f"{method} /rate?of={query}", rows=1)
        return Step(Seen(wire), who, 0, Point("upstream /rate", 0), PathCatalogue().access(wire))

    calls = list(map(call, (A, B), queries))
    once, twice = (Change("upstream", "", ("/rate",), None, {"calls": count}, "call") for count in (1, 2))
    assert ruling(outcome(once, steps=calls[:1]), outcome(twice, steps=calls)) == verdict


@pytest.mark.parametrize(("b_then_a", "verdict"), [("ab", "race"), ("ba", None)])
def test_the_order_of_a_list_counts_only_if_it_is_the_same_whoever_goes_first(b_then_a, verdict):
    (look, add), theirs = ([touch(who, "read", "notes"), touch(who, "add to", "notes")] for who in (A, B))

    def run(order, *steps):
        return outcome(in_memory=list(steps), variables=[variable("notes", "notes", Members(order))])

    serial = run("ab", look, add, *theirs), run(b_then_a, *theirs, look, add)
    assert ruling_in_memory(run("ba", look, *theirs, add), *serial) == verdict


@pytest.mark.parametrize(("removed", "verdict"), [(["bob"], "race"), (["ann"], "race"), (["cy"], "warning")])
def test_to_be_told_the_same_item_is_a_race_if_it_or_the_next_is_removed(removed, verdict):
    gone = [Change("postgres", "stock", (name,), {"id": name}, None) for name in removed]
    delete = "delete from stock"
    serial = outcome(*gone, bodies=(["hall", "ann"], ["hall", "bob"]), steps=in_turn(READ, delete))
    raced = outcome(*gone, bodies=[["hall", "ann"]] * 2, steps=overlap(write=delete, values=["hall", "ann"]))
    assert ruling(raced, serial) == verdict


def test_two_users_differ_by_what_they_write_unless_that_varies_by_itself():
    def adds(*values):
        return steady_places([outcome(in_memory=[touch(A, "add to", "notes", each)]) for each in values])

    assert adds("ann", "ann") != adds("bob", "bob")
    assert adds("x1", "x2") == adds("x3", "x4")


@pytest.mark.parametrize(("reads", "by_worker", "ruled"), [(1, True, "race"), (0, False, "race"), (0, True, None)])
def test_stale_late_work_is_not_excused_by_an_order_in_which_the_newer_request_came_first(reads, by_worker, ruled):
    def run(left, first, second, steps=()):
        done = outcome(stock(left), steps=list(steps))
        for at, actor in enumerate((first, second)):
            done.operations[actor] = [
                msgspec.structs.replace(done.operations[actor][0], sent=2 * at, finished=2 * at + 1)
            ]
        return done

    read, held = step(READ), step(WRITE, held=True)
    read.later = held.later = True
    held.seen = Seen(held.seen.wire, by_worker=by_worker)
    raced = run(1, A, B, [*[read] * reads, step(WRITE, by=B), held])
    assert ruling(raced, run(2, A, B), b_then_a=run(1, B, A)) == ruled


@pytest.mark.parametrize(("is_told", "is_stored", "is_retired"), [(0, 0, True), (1, 0, False), (0, 1, False)])
def test_an_entry_is_retired_only_if_nobody_has_the_token_in_its_key(is_told, is_stored, is_retired):
    token = "45a502c898704c05b1af5083b6c7a643"
    entry = f"role:{token}"
    steps = [step("SET", "gen", token), step("GET", entry, rows=0), step(READ), step("SET", entry, "admin")]
    run = outcome(key(entry, "admin"), key("gen", token * is_stored), bodies=(token * is_told, ""), steps=steps)
    assert bool(retired_caches(run)) is is_retired


@pytest.mark.parametrize(("place", "verdict"), [("notes", "race"), ("attempts", None)])
def test_a_refused_request_must_leave_nothing_in_memory_that_a_task_reads(place, verdict):
    def run(*actors, **more):
        added_to = [touch(who, "add to", place, "1") for who in actors]
        return outcome(in_memory=added_to, variables=[variable(place, place, len(actors))], **more)

    serial = Serial([expect(run(A, B)), expect(run(B, A))], CATALOGUE, looked_at=["notes"])
    serial.fewer = [expect(run(A, statuses=(200,)))]
    anomaly = judge(SCHEDULE, run(A, B, statuses=(200, 409)), serial)
    assert (anomaly and anomaly.is_race and "race") == verdict


@pytest.mark.parametrize(("method", "verdict"), [("POST", "race"), ("GET", "warning")])
def test_a_place_in_a_line_in_memory_must_not_be_worked_out_from_a_stale_read(method, verdict):
    def run(bodies, *order):
        own = {who: [touch(who, "read", "line", "[]"), touch(who, "add to", "line")] for who in (A, B)}
        return outcome(bodies=bodies, method=method, in_memory=[own[who].pop(0) for who in order])

    assert ruling_in_memory(run((1, 1), A, B, B, A), run((1, 2), A, A, B, B), run((2, 1), B, B, A, A)) == verdict


@pytest.mark.parametrize(("left", "verdict"), [([], "race"), (["new"], None)])
def test_a_list_in_memory_must_not_lose_what_is_added_between_its_read_and_its_clearing(left, verdict):
    read, clear, add = touch(A, "read", "notes"), touch(A, "set", "notes"), touch(B, "add to", "notes")

    def run(told, left, *steps):
        return outcome(bodies=(told, ""), variables=[variable("notes", "notes", left)], in_memory=list(steps))

    orders = run(["old"], ["new"], read, clear, add), run(["old", "new"], [], add, read, clear)
    assert ruling_in_memory(run(["old"], left, read, add, clear), *orders) == verdict


@pytest.mark.parametrize(
    ("first", "second", "verdict"),
    [("Ann Rome", "Ann Oslo", "race"), ("Ann", "Ann Oslo", "race"), ("Ann", "Oslo", None), ("Hello", "Again", None)],
    ids=["an old record", "a shorter list", "two receipts", "nothing stored"],
)
def test_a_last_message_that_is_the_same_in_both_orders_must_not_lack_what_is_stored(first, second, verdict):
    def run(*sent):
        return outcome(key("contact", "Ann Oslo"), steps=[step("PUBLISH", "feed", each) for each in sent])

    assert ruling(run(second, first), run(first, second)) == verdict


@pytest.mark.parametrize(
    ("stored", "rows", "verdict"),
    [(("ann", "bob"), 1, "race"), (("ann", "bob"), 0, None), ((["bob", "ann"], ["ann", "bob"]), 1, None)],
    ids=["the last wins", "the first wins", "both stay"],
)
def test_the_order_of_messages_counts_only_where_the_second_write_replaces_the_first(stored, rows, verdict):
    def run(value, order, sending):
        steps = [step("SET", "winner", "x", by=who, rows=rows if at else 1) for at, who in enumerate(order)]
        steps += [step("PUBLISH", "mail", "ann" if who == A else "bob", by=who) for who in sending]
        return outcome(key("winner", value), steps=steps)

    orders = {"a_then_b": run(stored[1], (A, B), (A, B)), "b_then_a": run(stored[0], (B, A), (B, A))}
    assert ruling(run(stored[1], (A, B), (B, A)), **orders) == verdict


@pytest.mark.parametrize(("told", "is_odd"), [("firstcode", True), ("freshcode3", False)])
def test_an_old_token_must_not_stand_where_serially_a_fresh_one_does(told, is_odd):
    expected = expect(*(outcome(bodies=("firstcode", f"freshcode{each}")) for each in (1, 2)))
    assert bool(expected.compare(outcome(bodies=("firstcode", told))).relinked) == is_odd


def test_a_value_that_is_worked_out_is_not_taken_for_another_column_that_was_read():
    steps = in_turn(READ, WRITE)
    steps[0].seen.wire.values, steps[2].seen.wire.values = ["4", "5"], ["5", "5"]
    raced = outcome(stock(7), bodies=(5, 5), steps=overlap(values=["4", "5"]))
    assert ruling(raced, outcome(stock(7), bodies=(5, 6), steps=steps)) == "race"


def test_a_query_through_a_function_can_be_a_stale_read():
    raced = outcome(steps=overlap("select sell()", values=["9"]))
    assert [read.actor for read, _ in stale_reads(raced, CATALOGUE)] == [A]


@pytest.mark.parametrize(("usual", "verdict"), [({}, "race"), ({"role": "guest"}, None)])
def test_a_refusal_must_not_come_with_the_cookie_of_a_success(usual, verdict):
    def run(first, second, cookies):
        heads = {(first, 0): AnswerHead(cookies={"role": "admin"}), (second, 0): AnswerHead(cookies=cookies)}
        return outcome(stock(8), statuses=(200, 409) if first == A else (409, 200), heads=heads)

    assert ruling(run(A, B, {"role": "other"}), run(A, B, usual), b_then_a=run(B, A, usual)) == verdict


def test_a_message_that_both_send_alike_hides_no_stale_one():
    def priced(stored, *sent):
        return outcome(
            stock(stored), steps=[step("PUBLISH", "feed", text) for each in sent for text in (each, "redraw")]
        )

    orders = {"a_then_b": priced(15, "12", "15"), "b_then_a": priced(12, "15", "12")}
    assert [ruling(priced(each, "15", "12"), **orders) for each in (15, 12)] == ["race", None]


def test_the_last_message_must_tell_of_the_deadline_that_was_set_last():
    def run(last, sending, at=0):
        steps = [step("EXPIRE", "pass", by=who) for who in (A, B)] + [step("PUBLISH", "door", e) for e in sending]
        return outcome(key("pass", "x", NOW + at + int(last)), steps=steps, at=at)

    orders = [expect(*(run(each[-1], each, at) for at in (0, 3))) for each in (("600", "86400"), ("86400", "600"))]
    raced = (run(last, ("86400", "600"), 9) for last in ("86400", "600"))
    assert [bool(judge(SCHEDULE, each, Serial(orders, CATALOGUE))) for each in raced] == [True, False]


@pytest.mark.parametrize(("header", "verdict"), [("age", None), ("x-position", "race")])
def test_an_answer_need_not_say_that_it_came_from_a_cache(header, verdict):
    serial = outcome(method="GET", heads={(B, 0): AnswerHead(headers={header: "0"})})
    assert ruling(outcome(method="GET"), serial) == verdict
