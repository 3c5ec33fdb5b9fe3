"""What is learnt from equal runs, each beside a near-twin that must still differ."""

import base64
import itertools
import json
import random
import uuid

import pytest
from django.core.signing import TimestampSigner

from loadgen.commands.explore.oracle.blind_spots import (
    blind_spots,
    carries_on_from,
    is_stepped_from,
    may_follow_from_a_token,
    name_of,
    sealed_values,
    spoil,
)
from loadgen.commands.explore.oracle.counters import id_counters
from loadgen.commands.explore.oracle.expectation import Expectation
from loadgen.commands.explore.oracle.facts import Observer
from loadgen.commands.explore.oracle.patterns import Span
from loadgen.commands.explore.oracle.times import turned_times
from loadgen.drive.messages import AnswerHead
from loadgen.stores.access import Column, Resource, StoredTable
from loadgen.stores.snapshots import Change, IdCounter
from tests.explore.runs import (
    CATALOGUE,
    NOW,
    A,
    added,
    expect,
    key,
    outcome,
    step,
)
from tests.explore.stores import catalogues


def differs(raced, *controls, ignored=()):
    mismatch = expect(*controls, ignored=ignored).compare(raced)
    return {each.name for each in {fact.resource for fact in mismatch.extra + mismatch.missing} | mismatch.relinked}


def cell(value, at=0, column="n", table="stock"):
    return outcome(Change("postgres", table, (1,), {"id": 1, column: None}, {"id": 1, column: value}), at=at)


@pytest.mark.parametrize("column", ["n", "total_duration", "pid", "key", "updated_at"])
@pytest.mark.parametrize("table", ["stock", "audit", "balance_history"])
def test_only_what_was_seen_to_vary_is_left_out_whatever_its_name(table, column):
    def run(value):
        return cell(value, column=column, table=table)

    assert differs(run(30), run(60), run(60)) == {table}
    assert not differs(run(30), run(60), run(61))
    assert not differs(run(30), run(60), ignored=[f"{table}.{column}"])


def test_a_number_is_a_time_only_if_it_moves_with_the_clock():
    assert differs(cell(NOW + 1, at=1), cell(NOW + 2), cell(NOW + 2, at=2))
    assert not differs(cell(NOW + 40, at=40), cell(NOW), cell(NOW + 2, at=2))


def test_a_time_must_be_as_far_from_the_start_of_its_run():
    def lease(hours, at):
        return cell(f"2027-01-15T{8 + hours:02}:00:{at:02}+00:00", at)

    assert not differs(lease(2, 40), lease(2, 0), lease(2, 2))
    assert differs(lease(1, 40), lease(2, 0), lease(2, 2))


@pytest.mark.parametrize(
    "form", ["code {}, tries {}", '{{"code": "{}", "tries": {}}}', "{}:{}", "<p>{}</p>\n<b>{}</b>"]
)
def test_the_rest_of_a_value_that_varies_is_still_compared(form):
    controls = cell(form.format("qwerty", 2)), cell(form.format("asdfgh", 2))
    assert not differs(cell(form.format("zxcvbn", 2)), *controls)
    assert differs(cell(form.format("zxcvbn", 1)), *controls)


def test_what_varies_in_one_row_is_still_compared_in_another():
    def settings(token, count):
        return outcome(added("orders", 1, name="token", value=token), added("orders", 2, name="count", value=count))

    assert not differs(settings("x", 2), settings("y", 2), settings("z", 2))
    assert differs(settings("x", 1), settings("y", 2), settings("z", 2))


def test_random_tokens_of_any_common_form_fit_what_three_of_them_taught():
    chance = random.Random(0)
    forms = (
        lambda: str(uuid.UUID(int=chance.getrandbits(128), version=4)),
        lambda: "".join(chance.choices("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+/", k=43)) + "=",
        lambda: f"{chance.random():.6f}",
    )
    for form in forms * 100:
        assert not differs(*(cell({"token": form(), "note": f"use {form()} now"}) for _ in range(4)))


def test_ids_are_compared_up_to_renaming_and_their_links_are_kept():
    def orders(first, owners, with_line):
        rows = [added("orders", id, owner=owner) for id, owner in enumerate(owners, first)]
        return outcome(*rows, added("lines", first + 100_000, order_id=first + with_line))

    controls = orders(730_000_001, "ab", 0), orders(730_720_721, "ab", 0)
    assert not differs(orders(731_441_441, "ba", 1), *controls)
    assert "lines" in differs(orders(731_441_441, "ba", 0), *controls)


@pytest.mark.parametrize("compress", [False, True])
def test_a_signed_session_is_compared_by_what_it_holds(compress):
    def session(*cart):
        signer = TimestampSigner(key=uuid.uuid4().hex, fallback_keys=[])
        return cell(signer.sign_object({"cart": cart, "note": "x" * 99}, compress=compress))

    assert not differs(session(1, 2), session(1, 2))
    assert differs(session(2), session(1, 2), session(1, 2))


def test_it_does_not_matter_which_member_of_a_set_an_answer_names():
    def run(first, second, stored):
        return outcome(key("recent", dict.fromkeys(stored, "1")), bodies=({"ref": first}, {"ref": second}))

    a, b, c, d, e, f = (letter * 12 for letter in "abcdef")
    assert not differs(run(e, f, (f, e)), run(a, b, (a, b)), run(c, d, (c, d)))
    assert differs(run(e, e, (f, e)), run(a, b, (a, b)), run(c, d, (c, d)))


def test_a_short_code_that_is_always_the_same_in_two_places_must_stay_so():
    def run(stored, told):
        return outcome(added("orders", 1, pin=stored), bodies=({"pin": stored}, {"pin": told}))

    assert not differs(run(555, 555), run(123, 123), run(987, 987))
    assert differs(run(555, 777), run(123, 123), run(987, 987))
    assert not differs(run(555, 777), run(123, 123), run(987, 789))


def test_a_running_number_at_the_end_of_a_word_that_varies_is_compared():
    controls = cell("INV17988" + "0002"), cell("INV17993" + "0002")
    assert not differs(cell("INV18041" + "0002"), *controls)
    assert differs(cell("INV18041" + "0001"), *controls)


def test_the_headers_of_an_answer_are_compared_but_for_those_of_http_itself():
    def answered(**headers):
        return outcome(heads={(A, 0): AnswerHead(headers=headers)})

    assert differs(answered(offset="0"), answered(offset="100"))
    assert not differs(answered(date="Mon"), answered(date="Sun"))


def test_a_member_is_not_kept_from_the_only_pattern_that_it_fits():
    def run(*rows):
        return outcome(*(added("orders", 0, n=n, m=m) for n, m in rows))

    assert not differs(run(("a", "b"), ("a", "z")), run(("a", "p"), ("q", "b")), run(("a", "r"), ("s", "b")))


def test_a_list_has_its_order_and_a_set_has_none():
    assert differs(outcome(key("feed", ["b", "a"])), outcome(key("feed", ["a", "b"])))
    assert not differs(*(outcome(key("tags", frozenset({"new", word}))) for word in ("apple", "zebra", "pear")))


def test_a_row_that_comes_and_goes_excuses_only_its_like():
    ids = itertools.count(730_000_000)

    def run(*kinds):
        return outcome(*(added("orders", next(ids), kind=kind) for kind in kinds))

    controls = run("paid"), run("paid", "sample"), run("sample", "paid", "sample")
    assert not differs(run("sample", "sample", "sample", "paid"), *controls)
    assert differs(run("paid", "paid"), *controls)


def test_only_the_rows_that_look_like_the_idle_services_are_left_out():
    observer = Observer()
    observer.learn_idle([added("orders", id, kind="heartbeat") for id in (1, 2)], Span(NOW, NOW + 1))
    expected = Expectation([outcome(added("orders", 1, kind="payout"))], observer)
    assert not expected.compare(outcome(added("orders", 1, kind="payout"), added("orders", 9, kind="heartbeat")))
    assert expected.compare(outcome(added("orders", 1, kind="payout"), added("orders", 9, kind="payout")))


def test_a_counter_hands_out_ids_only_if_its_numbers_name_something_new():
    counter = IdCounter("redis", "db0", "next")
    raised = {"raised": {counter: 610_000_000}}
    assert id_counters(outcome(key("next", "1"), key("post:1", "seen")), CATALOGUE) == {counter}
    assert not id_counters(outcome(key("next", "610000001"), key("post:1", "seen"), **raised), CATALOGUE)
    assert id_counters(outcome(key("next", "610000001"), key("post:610000001", "seen"), **raised), CATALOGUE)


@pytest.mark.parametrize(
    ("values", "spots"),
    [
        (("gAAAAABnx1Qm", "gAAAAABnx7Zk"), ["stock.n"]),
        ((12, 31), ["stock.n"]),
        ((NOW, NOW + 2), ["stock.n"]),
        ((1, 730_100_001), []),
        (("a long payload that shows what it holds:1aB", "a long payload that shows what it holds:7xY"), []),
    ],
)
def test_a_lost_update_could_hide_only_in_a_value_that_is_opaque(values, spots):
    expected = expect(cell(values[0]), cell(values[1], at=2))
    assert list(map(name_of, blind_spots(expected, frozenset({Resource("postgres", "stock")}), CATALOGUE))) == spots
    assert not list(blind_spots(expected, frozenset({Resource("postgres", "orders")}), CATALOGUE))


def test_a_time_that_is_a_step_from_the_spoilt_one_is_told_from_a_fresh_one():
    _, spoilt = spoil("2027-01-15T08:00:00.2+00:00", (), is_time=True)
    assert is_stepped_from(spoilt, "2027-01-16T08:00:00.4+00:00", (), NOW + 43_200)
    assert not is_stepped_from(spoilt, "2027-01-15T08:00:00.4+00:00", (), NOW + 43_200)
    assert not is_stepped_from(spoilt, spoilt, (), NOW + 43_200)


def test_a_spoilt_value_is_known_again_in_what_is_made_from_it():
    assert spoil({"total": 12, "n": 3}, ("total",)) == ({"total": 32_000, "n": 3}, "32000")
    assert carries_on_from("32000", {"total": "32019"}, ("total",))
    assert not carries_on_from("32000", {"total": "19"}, ("total",))
    assert carries_on_from("k1", ["k2", "k1"], (0,))
    assert spoil("CODE", ()) == ("DPCF", "DPCF")
    assert uuid.UUID(spoil(old := str(uuid.UUID(int=7)), ())[0]) != uuid.UUID(old)


@pytest.mark.parametrize(("column", "is_link"), [("pid", False), ("code", True)])
def test_a_short_value_in_one_column_of_two_rows_is_no_link(column, is_link):
    def run(first, second):
        return outcome(added("audit", 1, pid=first), added("audit", 2, **{column: second}))

    assert bool(expect(run(8101, 8101), run(9202, 9202)).compare(run(8101, 9202)).relinked) == is_link


def test_a_long_number_is_still_a_number_when_it_is_spoilt():
    assert spoil(123456789012345678, ()) == (234567891023456789, "234567891023456789")


@pytest.mark.parametrize(("shipped", "turned"), [(0.03, False), (0.01, True)])
def test_two_times_are_turned_if_an_overlap_leaves_them_in_another_order(shipped, turned):
    def run(at, shipped):
        return outcome(added("orders", 1, at=NOW + at + 0.02), added("audit", 1, at=NOW + at + shipped), at=at)

    assert bool(turned_times(run(9, shipped), [expect(run(0, 0.04), run(3, 0.05))])) == turned


@pytest.mark.parametrize("kind", [frozenset, list, lambda members: dict.fromkeys(members, "1")])
def test_any_member_may_be_taken_at_random_but_no_more_and_no_fewer(kind):
    def without(taken):
        sides = (kind([each for each in "abcdef" if each not in gone]) for gone in ("", taken))
        return outcome(Change("redis", "db0", ("idle",), *({"type": "any", "value": each} for each in sides), "key"))

    assert not differs(without("ef"), without("ab"), without("cd"))
    assert differs(without("e"), without("ab"), without("cd")) == {"idle"}
    assert differs(without("ef"), without("ab"), without("ab")) == {"idle"}


def test_two_who_are_told_the_same_time_in_every_control_must_be_so_in_an_overlap():
    def told(at, *times):
        return outcome(at=at, bodies=[{"first": NOW + at + each} for each in times])

    assert differs(told(9, 0.01, 0.02), told(0, 0.01, 0.01), told(3, 0.02, 0.02)) == {"buy"}
    assert not differs(told(9, 0.03, 0.03), told(0, 0.01, 0.01), told(3, 0.02, 0.02))
    assert not differs(told(9, 0, 1), told(0, 0, 0), told(3, 0, 0))


@pytest.mark.parametrize(
    ("values", "is_sent", "may_follow"),
    [(("qwerty", "asdfgh"), True, True), (("qwerty", "asdfgh"), False, False), (("1.25", "3.5"), True, False)],
    ids=["a token", "the database's default", "a duration"],
)
def test_only_a_token_that_a_request_sends_may_be_made_from_another(values, is_sent, may_follow):
    column = Column("v", "v", "text", False, "gen_random_uuid()", False, None)
    catalogue = catalogues([StoredTable("audit", "audit", [column])], {})
    runs = [
        outcome(added("audit", 1, v=each), steps=[step("insert into audit values ($1)", each if is_sent else "1")])
        for each in values
    ]
    (spot,) = expect(*runs).variations
    assert may_follow_from_a_token(spot, runs, catalogue) == may_follow


@pytest.mark.parametrize(("score", "turned"), [(0.03, False), (0.01, True)])
def test_a_time_under_a_name_that_varies_can_be_turned_too(score, turned):
    def run(at, score):
        return outcome(key("cursor", NOW + at + 0.02), key("events", {f"event{at}": NOW + at + score}), at=at)

    assert bool(turned_times(run(9, score), [expect(run(0, 0.04), run(3, 0.05))])) == turned


@pytest.mark.parametrize(("line", "differs"), [(1, True), (2, False)])
def test_json_in_base64_is_compared_part_by_part(line, differs):
    def run(id, line):
        return outcome(key("job", base64.b64encode(json.dumps({"id": id, "line": line}).encode()).decode()))

    assert bool(expect(run("first", 2), run("second", 2)).compare(run("third", line))) == differs


@pytest.mark.parametrize(
    ("size", "around", "is_sealed"), [(90, "", True), (64, "", False), (90, "Dear Ann " * 20, False)]
)
def test_a_value_that_varies_in_more_than_a_token_may_hide_anything(size, around, is_sealed):
    texts = (around + base64.urlsafe_b64encode(random.Random(seed).randbytes(size)).decode() for seed in range(2))
    runs = [outcome(added("audit", 1, note=text)) for text in texts]
    assert [*map(name_of, sealed_values(expect(*runs), runs[0].changed))] == ["audit.note"] * is_sealed


@pytest.mark.parametrize(
    ("usual", "raced", "differs"),
    [
        (("admin_x7Kq", "admin_p2Lm"), "guest_a1Bc", True),
        (("admin_x7Kq", "admin_p2Lm"), "admin_a1Bc", False),
        (("9f3c-ann.pdf", "17ab-ann.pdf"), "55e0-bob.pdf", True),
        (("0.125", "0.250"), "1.500", False),
        ([f"0194a3f2-000{n}-7000-8000-00000000000{n}" for n in (1, 2)], "0194a3f3-0003-7000-8000-000000000003", False),
    ],
)
def test_what_is_joined_to_a_token_is_still_compared(usual, raced, differs):
    expected = expect(*(outcome(key("name", each)) for each in usual))
    assert bool(expected.compare(outcome(key("name", raced)))) == differs
