"""What one variant's search has found. Schedules that go wrong for one cause are told as one race."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import get_args

from loadgen.commands.explore.outcome import Failure
from loadgen.commands.explore.play.player import Player
from loadgen.commands.explore.schedules import ActorPair
from loadgen.commands.explore.search.causes import RaceCause, harms
from loadgen.commands.explore.story import RaceEvidence, tell
from loadgen.results.races import Race, Severity


@dataclass(kw_only=True)
class Findings:
    """Pairs are by their tasks' names, sorted. `bugs` fail in a serial order too, each with where and a traceback."""

    races: list[Race] = field(default_factory=list)
    warnings: list[Race] = field(default_factory=list)
    unjudged: dict[str, str] = field(default_factory=dict)
    """Why each thing could not be judged. The pairs that were not are in `skips`."""
    varying: set[str] = field(default_factory=set)
    conflicting: set[tuple[str, ...]] = field(default_factory=set)
    skips: dict[tuple[str, ...], str] = field(default_factory=dict)
    pruned: int = 0
    schedules: int = 0
    bugs: dict[tuple[str, str], tuple[Failure, str, str | None]] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    """Each with the first pair that gave it."""
    accepted: set[str] = field(default_factory=set)
    raced: dict[str, ActorPair] = field(default_factory=dict)
    """The pair in which each race was found, by the race's id."""

    @property
    def pairs(self) -> int:
        return len(self.conflicting - self.skips.keys())


class Reports:
    """Adds races and warnings to the findings."""

    def __init__(self, player: Player, findings: Findings) -> None:
        self._player, self._findings, self._session = player, findings, player.session
        self._accepted = player.session.stage.scenario.accepted_races
        self._causes: list[tuple[RaceCause, set[tuple[str, ...]], Race]] = []
        """Each race with the harms of all the schedules that it stands for."""

    def has_race(self, pair: ActorPair) -> bool:
        """Whether its tasks have one that fails the run."""
        return any(_is_between(race, pair.tasks) and not race.accepted for race in self._findings.races)

    def known(self, evidence: RaceEvidence, id: str) -> Race | None:
        """Gives the race or the warning that these tasks are already known to have, if this is more of the same."""
        tasks = evidence.schedule.pair.tasks
        if not evidence.anomaly.is_race:
            return next((each for each in self._findings.warnings if _is_between(each, tasks)), None)
        race = self._same_cause(evidence, id, of=tasks)
        return race and self._note(race, evidence, id)

    def add(self, evidence: RaceEvidence, id: str) -> Race:
        """Takes a schedule that has been confirmed."""
        session, pair = self._session, evidence.schedule.pair
        if not (race := self._same_cause(evidence, id)):
            race = tell(evidence, id, session.card.plan.name, self._player.code, session.stage.workspace.redactor.text)
            self._causes.append((RaceCause.of(evidence), harms(evidence), race))
            (self._findings.races if evidence.anomaly.is_race else self._findings.warnings).append(race)
            self._findings.raced.setdefault(id, pair)
            session.options.progress.note(f"{session.label}: {race.kind} in {pair}")
        return self._note(race, evidence, id)

    def sort(self) -> None:
        """Puts the worst first. A warning about tasks that also race would only repeat that race."""
        races = self._findings.races
        races.sort(key=lambda race: get_args(Severity).index(race.severity))
        self._findings.warnings = [
            each for each in self._findings.warnings if not any(_is_between(race, each.tasks) for race in races)
        ]

    def _note(self, race: Race, evidence: RaceEvidence, id: str) -> Race:
        if not _is_between(race, tasks := evidence.schedule.pair.tasks):
            race.also.append(tasks)
        if reason := self._accepted.get(id):
            race.accepted = reason
            self._findings.accepted.add(id)
        return race

    def _same_cause(self, evidence: RaceEvidence, id: str, of: Sequence[str] = ()) -> Race | None:
        """Two are not joined if that would accept a harm that the user has not been shown."""
        cause, done = RaceCause.of(evidence), harms(evidence)
        for known, known_harms, race in self._causes:
            hides = not done <= known_harms if race.accepted else id in self._accepted and not known_harms <= done
            if evidence.schedule.together and race.accepted and _is_between(race, evidence.schedule.pair.tasks):
                # A collision shows any mix of the harms of its pair's schedules.
                shown = (harm for _, harm, each in self._causes if each.accepted and _is_between(each, race.tasks))
                if done <= set().union(*shown):
                    return race
            if known.is_same(cause) and not hides and (not of or _is_between(race, of)):
                known_harms |= done
                return race
        return None


def names_of(pair: ActorPair) -> tuple[str, ...]:
    return tuple(sorted(pair.tasks))


def _is_between(race: Race, tasks: Sequence[str]) -> bool:
    return sorted(tasks) in map(sorted, [race.tasks, *race.also])
