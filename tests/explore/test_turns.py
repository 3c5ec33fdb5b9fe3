from dataclasses import replace
from unittest import mock

import pytest

from loadgen.commands.explore.play.actor_state import ActorState
from loadgen.commands.explore.play.habits import Habits
from loadgen.commands.explore.play.turns import Turns
from tests.explore.runs import CATALOGUE, A, B, outcome, step


@pytest.mark.parametrize(
    ("colliding", "other_runs", "later"), [(True, True, False), (True, False, True), (False, True, True)]
)
def test_in_a_collision_no_step_counts_as_late_work_while_a_request_still_runs(colliding, other_runs, later):
    turns = Turns(mock.Mock(), CATALOGUE, mock.Mock(), mock.Mock(), timeout_s=30)
    a, b = turns.sides = [ActorState(A, Habits(), busy=True), ActorState(B, Habits())]
    first, second = (step("update stock set n = 8").seen for _ in range(2))
    first.wire.in_transaction = second.wire.in_transaction = True
    turns.colliding = colliding
    assert not turns._adopt(first, ("postgres", 0)).later
    a.busy, b.busy = False, other_runs
    assert turns._adopt(second, ("postgres", 0)).later == later


@pytest.mark.parametrize(
    ("late", "has_ended", "is_awaited"),
    [("commit", True, False), ("commit", False, True), ("insert into audit values (1)", True, True)],
)
def test_a_commit_that_may_follow_the_answer_is_not_waited_for_once_it_has_come(late, has_ended, is_awaited):
    turns, habits = Turns(mock.Mock(), CATALOGUE, mock.Mock(), mock.Mock(), timeout_s=30), Habits()
    write = step("update stock set n = 8")
    habits.learn(outcome(steps=[replace(step(late), later=True, ends=late == "commit", access=write.access)]), A)
    [side] = turns.sides = [ActorState(A, habits, busy=True)]
    for seen in [write.seen, step("commit").seen][: 1 + has_ended]:
        seen.wire.in_transaction = True
        turns._adopt(seen, ("postgres", 0))
    assert turns.may_be_followed(side) is is_awaited
