import asyncio
from unittest import mock

import pytest

from loadgen.commands.explore.schedules import Actor, ActorPair, Schedule
from loadgen.commands.explore.search import search as searching
from loadgen.commands.explore.search.search import Findings, Search
from loadgen.results.races import Race


def suspect_of(other, replays):
    """Of `edit`, held while `other` runs."""
    evidence = mock.Mock(schedule=Schedule(ActorPair(Actor("edit"), Actor(other, 1))))
    return mock.Mock(confirm=mock.AsyncMock(return_value=(evidence if replays else None, None))), evidence


@pytest.mark.parametrize(("replays", "also"), [(True, [("edit", "export")]), (False, [])])
def test_another_pair_is_named_in_a_race_only_if_it_replays(monkeypatch, replays, also):
    race = Race(id="1", variant="v", tasks=("edit", "edit"), kind="duplicate", message="")
    monkeypatch.setattr(searching, "RaceCause", mock.Mock(**{"of.return_value.is_same.return_value": True}))
    monkeypatch.setattr(searching, "harms", lambda *_: set())
    monkeypatch.setattr(searching, "tell", lambda *_: race)
    findings = Findings()
    search = Search(mock.Mock(**{"session.stage.scenario.accepted_races": {}}), findings)
    suspects = [suspect_of("edit", True), suspect_of("edit", True), suspect_of("export", replays)]
    for each in suspects:
        asyncio.run(search._make_sure(*each))
    assert (findings.races, race.also) == ([race], also)
    assert [pair.confirm.await_count for pair, _ in suspects] == [1, 0, 1]
