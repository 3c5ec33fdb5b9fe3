"""What a search of many requests does only once, and what it does first when its time is short."""

import asyncio
import collections
import itertools
import math
from unittest import mock

import pytest

from loadgen.commands.explore.oracle.facts import Observer
from loadgen.commands.explore.play.background import Background
from loadgen.commands.explore.play.habits import Habits
from loadgen.commands.explore.play.player import OutOfTime
from loadgen.commands.explore.play.shares import OverItsShare, Shares
from loadgen.commands.explore.schedules import Actor, ActorPair
from loadgen.commands.explore.search.findings import Findings
from loadgen.commands.explore.search.repeats import Repeats
from loadgen.commands.explore.search.search import Search
from loadgen.commands.explore.search.slow_loops import find_slow_work
from loadgen.commands.explore.side_by_side.searches import FurtherSearch
from tests.explore.runs import CATALOGUE, A, B, added, outcome, step


@pytest.mark.parametrize(("comes", "is_slow"), [([1, 1], False), ([1, 0], True), ([0], True)])
def test_late_work_is_a_slow_loops_unless_it_follows_the_last_requests_each_time(comes, is_slow):
    late, player = step("insert into audit values (1)").seen, mock.Mock(**{"parts.linger_s": 0.1})
    player.parts.turns.idle, player.parts.turns.background = (), Background(CATALOGUE)
    player.alone = mock.AsyncMock(return_value=outcome())
    player.watch = mock.AsyncMock(side_effect=[[late] if each else [] for each in comes])
    asyncio.run(find_slow_work(player, [late], {A: outcome(), B: outcome(at=5)}))
    assert player.parts.turns.background.is_slow(late) is is_slow
    assert player.alone.call_args_list == [mock.call(B)] * len(comes)


@pytest.mark.parametrize("counting", ["", "stock"])
def test_tasks_that_make_up_names_share_two_restarts_and_one_that_counts_in_memory_is_still_found(counting):
    names, counts = map("".join, itertools.permutations("abcde")), [0]

    async def alone(actor, restart=False, lingering=False):
        if restart:
            counts.append(0)
        counts[-1] += actor.task == counting
        run = outcome(added(actor.task, 1, name=counts[-1] if actor.task == counting else next(names)))
        run.operations = {actor: run.operations[A]}
        return run

    async def survey():
        runs = {
            Actor(task): (await alone(Actor(task)), await alone(Actor(task))) for task in ("orders", "stock", "audit")
        }
        repeats = Repeats(player)
        await repeats.try_together(runs)
        for actor, (first, second) in runs.items():
            await repeats.of(actor, first, second)

    player = mock.Mock(alone=alone, watch=mock.AsyncMock(), observer=Observer(()))
    player.parts.habits = collections.defaultdict(Habits)
    asyncio.run(survey())
    assert [each.args[0].task for each in player.note_memory.call_args_list] == ([counting] if counting else [])
    assert len(counts) - 1 == 2


@pytest.mark.parametrize(
    ("shown", "restarts", "is_memory"),
    [("abcab" + "cacb" + "abca", 4, False), ("abcde" + "fgfh" + "ijkl", 4, False), ("abcde" + "abab", 2, True)],
    ids=["one of few", "one of many", "each in turn"],
)
def test_a_lot_that_is_the_same_after_two_restarts_is_not_taken_for_memory(shown, restarts, is_memory):
    """The task runs five times, and then twice after each restart."""
    player = mock.Mock(watch=mock.AsyncMock(), observer=Observer(()))
    first, second, *rest = (outcome(bodies=[each]) for each in shown)
    player.alone, player.parts.habits = mock.AsyncMock(side_effect=rest), collections.defaultdict(Habits)
    asyncio.run(Repeats(player).of(A, first, second))
    assert player.note_memory.called == is_memory
    assert sum(each.kwargs.get("restart", 0) for each in player.alone.call_args_list) == restarts


def test_a_further_stage_searches_what_it_was_dealt_before_it_has_chosen_all_pairs():
    own, later, unknown = (ActorPair(A, Actor(task, 1)) for task in ("buy", "sell", "rent"))

    async def search():
        further = FurtherSearch(mock.Mock(), Findings(), asyncio.StreamReader(), mock.Mock())
        further._dealt = [own, later, unknown]
        for pair in (own, later):
            await further.explore([pair], mock.Mock())

    with mock.patch.object(Search, "explore") as explore:
        asyncio.run(search())
    assert [each.args[0] for each in explore.call_args_list] == [[own], [later]]


@pytest.mark.parametrize("has_time", [True, False])
def test_a_pair_that_is_set_aside_is_begun_again_at_the_end_or_else_is_not_judged(has_time):
    pair, findings, player = ActorPair(A, B), Findings(), mock.Mock()
    player.parts.shares, player.parts.stores.unwatched = Shares(), mock.AsyncMock(return_value={})
    player.parts.stores.catalogue.unwatched.return_value = {}
    search, limits = Search(player, findings), []

    async def begin(_):
        limits.append(player.parts.shares.most_s)
        if len(limits) == 1:
            raise OverItsShare
        if not has_time:
            raise OutOfTime
        search._searches[pair] = begun = mock.MagicMock(**{"schedules.return_value": []})
        return begun

    search._begin, search._conclude, search.require_time = begin, mock.AsyncMock(), mock.Mock()
    search._began, player.deadline = 0, 10
    asyncio.run(search.explore([pair], mock.Mock(**{"after.return_value": []})))
    asyncio.run(search.finish())
    assert (limits, list(findings.skips)) == ([30, math.inf], [] if has_time else [("buy", "buy")])
