"""Which of a recording's requests are put together, and in which states."""

from unittest import mock

import pytest

from loadgen.commands.explore.outcome import Outcome
from loadgen.commands.explore.play.background import Background
from loadgen.commands.explore.recorded.alone import AloneRuns
from loadgen.commands.explore.recorded.replay import as_operation
from loadgen.commands.explore.recorded.requests import (
    RecordedRequest,
    are_kept_apart,
    cases_of,
    conflicting,
    is_seen_to_write,
    leave_out_late_work_of_others,
    meetings,
    starts,
)
from loadgen.commands.explore.schedules import RecordedState
from loadgen.recording.exchange import Exchange
from loadgen.tap.attribution import IdleWork
from tests.explore.test_pruning import CATALOGUE, step


def recording(*calls):
    """Each call is an action, an id, and perhaps a status. A refused one only reads."""
    requests = []
    for index, (action, id, *rest) in enumerate(calls):
        status, table = rest[0] if rest else 200, "users" if action == "join" else "stock"
        steps = [step(f"select from {table} where id = {id}", rows=1)]
        steps += [step(f"update {table} set n = 1 where id = {id}", rows=1)] * (status == 200 and action != "look")
        exchange = Exchange(method="POST", target=f"/{table}/{id}/{action}", status=status)
        answer = {200: "ok", 409: "refused", 500: "error"}[status]
        requests.append(RecordedRequest(index, f"POST /{table}/{{id}}/{action}", exchange, answer, steps))
    return requests


def met(*calls):
    one, other = cases_of(recording(*calls))
    return [(first.index, second.index) for first, second in meetings(one, other, CATALOGUE)]


def test_requests_are_one_case_unless_they_take_another_way():
    cases = cases_of(recording(("buy", 1), ("buy", 2), ("buy", 2, 409), ("buy", 3, 500), ("look", 1)))
    assert [([each.index for each in case.requests], case.writes) for case in cases] == [
        ([0, 1], True),
        ([2], False),
        ([4], False),
    ]


@pytest.mark.parametrize(("was_late", "sends_it_alone", "writes"), [(1, 0, False), (1, 1, True), (0, 0, True)])
def test_a_read_is_no_write_for_what_followed_the_request_before_it(was_late, sends_it_alone, writes):
    buy, look = recording(("buy", 1), ("look", 1))
    audit = step("insert into users values (1)", rows=1)
    audit.later = was_late
    look.keep_steps([*look.steps, audit])
    alone = {buy.actor(): [Outcome(steps=[audit])], look.actor(): [Outcome(steps=[audit] * sends_it_alone)]}
    leave_out_late_work_of_others(cases := cases_of([buy, look]), alone)
    assert [case.writes for case in cases] == [True, writes]


@pytest.mark.parametrize(("is_late", "counts", "writes"), [(0, [1], True), (1, [0, 1], False), (1, [1, 1], True)])
def test_a_write_after_the_answer_is_the_requests_only_if_it_comes_again(is_late, counts, writes):
    audit = step("insert into users values (1)", rows=1)
    audit.later = is_late
    assert is_seen_to_write([Outcome(steps=[audit] * count) for count in counts]) is writes


@pytest.mark.parametrize("is_a_loops", [True, False])
def test_a_replay_need_not_send_what_a_loop_sent_during_the_recording(is_a_loops):
    [request], player = recording(("buy", 1)), mock.Mock()
    write = request.steps[-1]
    player.parts.turns = mock.Mock(background=Background(CATALOGUE), idle=IdleWork([write.seen] * is_a_loops, 1))
    runs = AloneRuns(player, None, None, None, [request], ())
    assert runs._missing(request, Outcome()) == ([] if is_a_loops else [write])


def test_only_operations_that_share_data_which_one_writes_conflict():
    found = conflicting(cases_of(recording(("buy", 1), ("look", 1), ("join", 1))))
    assert {tuple(name.rpartition("/")[2] for name in key) for key in found} == {
        ("buy", "buy"),
        ("buy", "look"),
        ("join", "join"),
    }


def test_a_request_meets_the_one_for_its_id_however_far_away():
    between = [("buy", id) for id in range(2, 200)]
    assert met(("buy", 1), *between, ("sell", 1)) == [(0, 199)]
    assert met(("buy", 1), *between, ("sell", 500)) == []


def test_the_closest_requests_come_first():
    assert met(("buy", 1), ("buy", 2), ("sell", 2), ("sell", 1)) == [(1, 2), (0, 3)]


def test_a_request_does_not_meet_its_own_repeat_which_the_double_click_stands_for():
    requests = recording(("buy", 1), ("buy", 1))
    (case,) = cases_of(requests)
    assert list(meetings(case, case, CATALOGUE)) == []
    requests[1].exchange.headers = [("Cookie", "session=bob")]
    assert list(meetings(case, case, CATALOGUE)) == [tuple(requests)]


def test_ten_times_the_requests_are_not_compared_more_often(monkeypatch):
    compared, counts = [], []
    monkeypatch.setattr(CATALOGUE, "can_meet", lambda *steps: compared.append(steps))
    for size in (100, 1000):
        met(*((action, id) for id in range(size) for action in ("buy", "sell")))
        counts.append(len(compared))
        compared.clear()
    assert 0 < counts[0] == counts[1]


@pytest.mark.parametrize(("between", "undone"), [("join", True), ("look", True), ("sell", False)])
def test_a_request_is_taken_back_only_if_no_later_write_rests_on_it(between, undone):
    requests = recording(("buy", 1), (between, 2), ("buy", 1, 409))
    assert list(starts(requests[0], requests[2], requests)) == [
        RecordedState(0),
        *[RecordedState(2, without=0)] * undone,
        RecordedState(2),
    ]


@pytest.mark.parametrize(("other", "apart"), [(("sell", 2), True), (("sell", 1), False), (("join", 2), False)])
def test_writes_that_were_never_sent_for_one_id_are_told_of(other, apart):
    assert are_kept_apart(*cases_of(recording(("buy", 1), other))) is apart


@pytest.mark.parametrize(("location", "refused"), [("/login?next=/buy", True), ("/orders/1", False)])
def test_a_redirect_to_the_log_in_page_is_a_refusal(location, refused):
    exchange = Exchange(method="POST", target="/buy", status=302, answer_headers=[("Location", location)])
    assert as_operation(exchange, "POST /buy", 0).is_refusal is refused
