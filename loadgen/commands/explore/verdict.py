"""Turns what a search found into a variant's verdict. A pass needs steps to have been seen, and nothing skipped."""

from collections.abc import Iterable, Mapping, Sequence, Set

from loadgen.analysis.tally import tally
from loadgen.commands.explore.outcome import answer_of
from loadgen.commands.explore.play.habits import Habits
from loadgen.commands.explore.play.player import Player
from loadgen.commands.explore.recorded.requests import RecordedRequest
from loadgen.commands.explore.search.findings import Findings
from loadgen.commands.run import command
from loadgen.results.judgement import failed, inconclusive, passed
from loadgen.results.races import Covered, Recorded
from loadgen.results.result import Result, VariantResult
from loadgen.results.verdict import worst
from loadgen.runner.scorecard import ERRORS, REFUSALS, TASKS, Scorecard
from loadgen.scenario.limits import Limits
from loadgen.scenario.loads import Load
from loadgen.stage.plan import Plan
from loadgen.stage.stage import Stage
from loadgen.wording import counted

RACES, COVERAGE, CLIENT = "races", "coverage", "client"
_MOST_NAMED = 8


class ExploreCard(Scorecard):
    """It has no rounds: requests that are held give no figure of speed."""

    def __init__(self, plan: Plan, load: Load, limits: Limits, repeat: str) -> None:
        super().__init__(plan, load, limits, repeat)
        self.found = Findings()
        self.player: Player | None = None
        self.broke_off = False
        self.recorded: Recorded | None = None
        self.operations: list[Covered] = []
        self.failing: list[RecordedRequest] = []

    def result(self) -> VariantResult:
        result = super().result()
        result.load = f"two {'requests' if self.recorded else 'tasks'} at a time, with one switch between them"
        if self.player:
            counts = tally(self.player.seen, [], ()).blend()
            result.requests, result.errors = counts.requests, counts.errors.total()
        return result

    def conclude(self, stage: Stage, unread: Sequence[str]) -> None:
        found, player = self.found, self.player
        for failure, when, traceback in found.bugs.values():
            name = {"check": failure.name, "assert": TASKS}.get(failure.kind, ERRORS)
            message = f"{failure.message}, {when}: a bug, and no race"
            self.judge(name, failed(message, expected="it holds in a serial order", observed=failure.message), None)
            self.traceback = self.traceback or traceback
        if player is None:
            return
        if player.deaths:
            found.unjudged = {"the service": f"it died during the search: {player.deaths[0]}"} | found.unjudged
        if self.recorded and self.recorded.problem:
            said = ". ".join(self.recorded.problem.partition("\n")[0].split(". ")[:2]).removesuffix(".")
            self.judge(CLIENT, inconclusive(said[0].lower() + said[1:]), None, "The client runs to its end.")
        if names := list(dict.fromkeys(each.name for each in self.failing)):
            answer = self.failing[0].exchange.status or self.failing[0].exchange.error
            message = (
                f"the service failed {some(names)} during the recording ({answer}), so what that does when it works "
                "was not explored. Its log in the run folder may say why"
            )
            self.judge(ERRORS, inconclusive(message), None, "No operation only ever fails.")
        if not self.broke_off and (self.recorded is None or self.recorded.requests):
            self._judge_coverage(stage, player, unread)
        self._judge_races()
        for name, why in player.unjudged.items():
            if name not in player.judged:
                self.judge(name, inconclusive(why), None)
        self.notes += [f"With {pair}: {note}." for note, pair in found.notes.items()]
        self.notes += _notes(player, found.varying, {names[0] for names in found.skips if len(names) == 1})

    def _judge_races(self) -> None:
        found, rule = self.found, "Every interleaving ends as some serial order does."
        if races := [race for race in found.races if not race.accepted]:
            named = "; ".join(f"{race.kind} in {' and '.join(dict.fromkeys(race.tasks))}" for race in races)
            message = f"{counted(len(races), 'race')}: {named}"
            self.judge(RACES, failed(message, expected="no race", observed=counted(len(races), "race")), None, rule)
        elif all(check.verdict != "inconclusive" for check in self.result().checks) and not self.broke_off:
            message = f"no {'new ' * bool(found.races)}race in {counted(found.schedules, 'schedule')}"
            self.judge(RACES, passed(message, examined=found.schedules), None, rule)

    def _judge_coverage(self, stage: Stage, player: Player, unread: Sequence[str]) -> None:
        skips, rule = self.found.skips, "Every pair of tasks that can conflict is explored."
        accepted = {each.name for each in player.seen if answer_of(each) != "refused" or each.outcome == "ok"}
        accepted |= {each.name for each in player.seen if each.allowed and each.status not in (401, 407)}
        if not self.recorded and (refused := [each for each in player.seen if each.name not in accepted]):
            message = (
                f"{refused[0]} was refused each time, so what it does when accepted was not explored. Give the task "
                f"what it needs in on_start, before_round or prepare, or add allow=[{refused[0].status}]"
            )
            self.judge(REFUSALS, inconclusive(message, refused), None, "Each operation is accepted at least once.")
        if unread:
            lack = " ".join(dict.fromkeys(unread))
        elif self.found.unjudged:
            lack = "{} was not judged: {}".format(*next(iter(self.found.unjudged.items())))
        elif skips:
            names, why = next(iter(skips.items()))
            more = f" and {len(skips) - 1:,} more" * (len(skips) > 1)
            lack = f"{' with '.join(names)}{more} {'were' if more else 'was'} skipped: {why}"
        elif self.recorded and (unraced := self._too_little_raced()):
            lack = unraced
        elif stage.stores and not player.steps_seen:
            places = " and ".join(f"{{{name}}}" for name in stage.stores)
            lack = f"no request reached a store through the tap; does the service connect to {places}?"
        else:
            return
        self.judge(COVERAGE, inconclusive(lack), None, rule)

    def _too_little_raced(self) -> str:
        """A suite has its refusals. But one that is refused more writes than it is granted has not logged in."""
        raced = sum(each.coverage == "raced" for each in self.operations)
        never = [each for each in self.operations if each.coverage == "never ok" and each.requests]
        if len(refused := [each for each in never if not each.name.startswith(("GET ", "HEAD "))]) > raced:
            return (
                f"{counted(len(refused), 'operation')} that may write never succeeded, and {raced:,} did. As for "
                f"{refused[0].name}, {refused[0].reason}. Does the client log in, and is the data that it needs there?"
            )
        if not raced and self.player and self.player.steps_seen:
            return "no recorded request wrote to a store, so none was raced; give a client that changes something"
        return ""


def _notes(player: Player, varying: Iterable[str], skipped: Set[str]) -> list[str]:
    notes = []
    if varying := sorted(varying):
        notes.append(f"Not compared, or only in part, because they differ between equal runs: {some(varying)}.")
    if background := sorted(each.name for each in player.observer.background):
        notes.append(f"Not compared where the service also changes them when idle: {some(background)}.")
    if restarted := sorted(task for task, habits in player.parts.habits.items() if habits.needs_restart):
        notes.append(f"The service was restarted for each schedule of {some(restarted)}: it keeps state in memory.")
    if silent := sorted(task for task, habits in player.parts.habits.items() if not (habits.most or task in skipped)):
        notes.append(f"No step was seen of {some(silent)}. Only a burst can find a race in the service's memory.")
    return notes + habit_notes(player.parts.habits)


def habit_notes(habits: Mapping[str, Habits]) -> list[str]:
    notes = []
    if futile := sorted(task for task, each in habits.items() if each.posts and each.most and not each.writes):
        notes.append(
            f"No write was seen of {some(futile)}. A form that is turned down also gets a 200 or "
            "a redirect, so make sure that it is accepted."
        )
    if reading := sorted(task for task, each in habits.items() if each.reads_late and not each.later):
        notes.append(
            f"What follows the answer of {some(reading)} was only seen to read, so it was waited for only briefly. "
            "If it can write, set settle= to the seconds that it takes."
        )
    return notes


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)


def reason(variants: Sequence[VariantResult], result: Result, replay: str | None) -> str:
    """A pass says what it covered."""
    explored = result.explored
    if races := [race for race in result.races if not race.accepted]:
        places = (race.variant if len(variants) > 1 else race.tasks[0] for race in races)
        return f"{counted(len(races), 'race')}, in {some(list(dict.fromkeys(places)))}."
    if worst(variant.verdict for variant in variants) != "pass" or explored is None:
        return command.reason(variants)
    accepted = f", but for {counted(len(result.races), 'accepted one')}" * bool(result.races)
    if replay and not result.races:
        return f"The race {replay} is gone: none of {counted(explored.schedules, 'schedule')} of its request races."
    if not explored.pairs:
        return "No two tasks can conflict: none writes what another reads."
    never = sum(each.coverage == "never ok" for each in explored.operations)
    return (
        f"No race in {counted(explored.schedules, 'schedule')} of {counted(explored.pairs, 'pair')}{accepted}. That "
        f"covers two {'recorded requests' if explored.recordings else 'tasks'} at a time, with one switch, at steps to "
        f"{' and '.join(explored.stores)}."
    ) + f" It leaves out {counted(never, 'operation')} that never succeeded." * bool(never)
