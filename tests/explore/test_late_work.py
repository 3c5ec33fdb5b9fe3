"""How long a run waits for work that follows an answer."""

import asyncio
from types import SimpleNamespace
from unittest import mock

import pytest

from loadgen.commands.explore.play.late_work import LONGEST_TIMER_S, LateWork
from loadgen.commands.explore.play.unrest import Unrest
from loadgen.commands.explore.search.memory_signs import served_from_memory
from loadgen.commands.explore.search.survey import Survey
from loadgen.tap.attribution import IdleWork
from tests.explore.runs import A, outcome, step

AUDIT, FLUSH = step("insert into audit values (1)").seen, step("update stock set n = 1").seen


@pytest.mark.parametrize(
    ("delays_s", "wait_s"),
    [
        ([0.02] * 8, 0.06),
        ([0.02] * 7, LONGEST_TIMER_S),
        ([0.02] * 7 + [0.9], LONGEST_TIMER_S),
        ([0.02] * 19 + [0.9], 0.06),
        ([0.01, 0.9] * 10, LONGEST_TIMER_S),
    ],
)
def test_the_wait_is_short_only_for_work_that_has_often_been_seen_to_come_at_once(delays_s, wait_s):
    late_work = LateWork(())
    for at, delay_s in enumerate(delays_s):
        late_work.learn("buy" if at else "sell", AUDIT, delay_s)
    assert late_work.wait_s("sell") == pytest.approx(wait_s)
    assert late_work.wait_s("unheard of") == LONGEST_TIMER_S


@pytest.mark.parametrize(("background", "wait_s"), [((), LONGEST_TIMER_S), ((FLUSH,), 0.06)])
def test_a_tasks_slowest_work_sets_the_wait_unless_it_was_a_loops(background, wait_s):
    late_work = LateWork(background)
    late_work.learn("buy", FLUSH, 0.7)
    for _ in range(8):
        late_work.learn("buy", AUDIT, 0.02)
    assert late_work.wait_s("buy") == pytest.approx(wait_s)


@pytest.mark.parametrize(("delay_s", "times", "wait_s"), [(0.02, 3, 0.06), (0.02, 2, 1.1), (0.9, 3, 1.1)])
def test_after_waits_in_vain_a_few_delays_are_enough(delay_s, times, wait_s):
    late_work = LateWork(())
    late_work.learn("buy", AUDIT, delay_s)
    for _ in range(times):
        late_work.note_wait_in_vain("buy")
    assert late_work.wait_s("buy") == pytest.approx(wait_s)


@pytest.mark.parametrize("is_late", [False, True])
def test_a_read_that_came_after_the_answer_is_no_sign_of_a_cache(is_late):
    read = step("select n from stock")
    read.later = is_late
    assert served_from_memory({A: outcome(steps=[read])}, {A: outcome()}) == ([] if is_late else [A])


def unrest(*looks):
    """The service's heartbeat is known. `looks` are what it is seen to send each time that it is watched."""
    return Unrest(SimpleNamespace(idle=IdleWork([FLUSH], 1)), mock.AsyncMock(side_effect=looks))


@pytest.mark.parametrize(("stray", "is_due"), [(AUDIT, True), (FLUSH, False), (step("select from audit").seen, False)])
def test_writes_between_runs_that_are_no_heartbeat_make_it_time_to_look(stray, is_due):
    watcher, due = unrest(), []
    for _ in range(6):
        watcher.note([stray])
        due.append(watcher.take_suspicion())
    assert due == [False] * 4 + [is_due, False]


@pytest.mark.parametrize(("last", "goes_on"), [([FLUSH, AUDIT], True), ([FLUSH], False)])
def test_work_goes_on_only_if_it_writes_in_every_look(last, goes_on):
    assert asyncio.run(unrest([AUDIT], [AUDIT], [AUDIT], last).goes_on()) is goes_on


@pytest.mark.parametrize("comes_again", [True, False])
def test_late_work_is_not_slow_if_it_next_comes_before_the_answer(comes_again):
    late, early = (step("insert into audit values (1)") for _ in range(2))
    late.later = True
    player = mock.Mock(alone=mock.AsyncMock(return_value=outcome(steps=[early] * comes_again)))
    player.parts.settle_s, background = 0, player.parts.turns.background
    background.is_slow.return_value = False
    asyncio.run(Survey(player, print)._time_late_work(A, outcome(steps=[late])))
    assert background.add_slow.called is not comes_again
