"""Words a race as a story, for every report."""

import re
from dataclasses import dataclass
from typing import Literal

from loadgen.installed import installed_as
from loadgen.probe.code import Frame
from loadgen.report import store_kinds
from loadgen.report.tables import Table
from loadgen.report.text import one_line
from loadgen.report.waterfall import StepRow
from loadgen.results.races import Race, RaceStep
from loadgen.results.result import CheckResult, Result
from loadgen.wording import counted, subject

REMEDIES = "The usual remedies"
MOST_STEPS, MOST_DIFFERENCES = 40, 8

_IS_RECORDED = re.compile(r"[A-Z]+ /").match


@dataclass(frozen=True)
class Turn:
    """A turn is a line of the story, in the column of A or of B. A turn with no `step` is a remark."""

    actor: Literal["A", "B"]
    text: str
    step: RaceStep | None = None
    number: int | None = None

    @property
    def place(self) -> str:
        """The place is empty where a framework ends a transaction, since that line tells the reader nothing."""
        step = self.step
        if not (step and step.file) or (step.text in ("COMMIT", "ROLLBACK") and installed_as(step.file)):
            return ""
        return Frame(step.file, step.line or 0, "").place

    @property
    def source(self) -> str:
        step = self.step
        sites = [site for site in step.sites if (site.file, site.line) == (step.file, step.line)] if step else []
        return one_line(sites[0].source, 200) if sites and self.place else ""

    @property
    def outcome(self) -> str:
        if not (step := self.step):
            return ""
        facts = ["sent by a worker"] if step.by_worker and step.actor in ("A", "B") else []
        if self.actor == "A" and step.actor != "A":
            facts.append(f"in {one_line(step.actor, 80)}")
        if step.waited:
            facts.append(f"waited for {'B' if self.actor == 'A' else 'A'}'s lock")
        if step.rows is not None and store_kinds.speaks_sql(step.store):
            facts.append(counted(step.rows, "row"))
        return ", ".join([*facts, one_line(step.data, 300)] if step.data else facts)


def in_order(result: Result) -> list[Race]:
    """Gives the races and then the warnings, with those that are accepted last."""
    return sorted(result.races + result.warnings, key=lambda race: race.accepted is not None)


def fails(result: Result, race: Race) -> bool:
    return race in result.failing_races()


def noun(result: Result, race: Race) -> str:
    return "warning" if race in result.warnings else "fault" if race.fault else "race"


def title(result: Result) -> str:
    """Gives the heading over all the stories."""
    nouns = dict.fromkeys(f"{noun(result, race)}s" for race in result.races)
    return " and ".join(nouns).capitalize() or "Warnings"


def replay_heading(race: Race) -> str:
    return f"Replay this {'fault' if race.fault else 'race'}"


def label(result: Result, race: Race) -> str:
    return ", ".join(filter(None, [f"{noun(result, race)} {race.id}", severity(race)]))


def severity(race: Race) -> str:
    """A race from a release that did not rate them has no `seen` either."""
    return f"severity: {race.severity}" if race.seen else ""


def is_told(result: Result, check: CheckResult) -> bool:
    """Says whether this is the check that only counts the races, of which their stories say more."""
    return bool(result.explored and (result.races or result.warnings)) and check.name == "races"


def heading(result: Result, race: Race) -> str:
    first, second = (one_line(race.tasks[at], 80) for at in (0, -1))
    variant = f", in {one_line(race.variant, 80)}" if len(result.variants) > 1 else ""
    if race.fault:
        return f"{race.kind.capitalize()}: {first}, with a fault ({one_line(race.fault, 80)}){variant}"
    other = "itself" if first == second else second
    if race.crowd > 2:
        other = f"{race.crowd - 1} more of itself"
    elif _is_with_job(race):
        other = "its own job"
    return f"{race.kind.capitalize()}: {first} against {other}{variant}"


def columns(race: Race) -> list[str]:
    """Returns the headers of A and B. A recorded request names no user, since it is sent as the client sent it."""
    if race.fault:
        return [one_line(race.tasks[0], 80)]
    a, b = (
        f"{actor}: {one_line(task, 80)}" + ("" if _IS_RECORDED(task) else f", user {user}")
        for actor, task, user in zip("AB", race.tasks, race.users, strict=True)
    )
    if _is_with_job(race):
        workers = dict.fromkeys(step.actor for step in race.steps if step.actor not in ("A", "B"))
        b = f"A's job, in {one_line(', '.join(workers) or 'a worker', 80)}"
    elif race.crowd > 2:
        b = f"B: {race.crowd - 1} more of {one_line(race.tasks[0], 80)}, by the same user"
    return [a, b]


def how(race: Race) -> str:
    """Says how to read the steps of a race in which none was paused."""
    if not race.crowd:
        return ""
    text = f"No step was paused: {race.crowd} requests were released at the same instant."
    return (
        f"{text} The order of their steps, and whose each was, can differ from what is shown." if race.steps else text
    )


def _is_with_job(race: Race) -> bool:
    return race.kind == "before commit"


def _column(step: RaceStep) -> Literal["A", "B"]:
    return "A" if step.actor == "A" else "B"


def turns(race: Race) -> list[Turn]:
    """The hold is told where it began, after that actor's last step, and not where the held step at last ran."""
    if race.fault:
        return _turns_of_a_fault(race)
    found: list[Turn] = []
    requests = dict(zip("AB", race.tasks, strict=True))
    for number, step in enumerate(race.steps[:MOST_STEPS], 1):
        remarks, at, column = [], len(found), _column(step)
        if step.request and step.request != requests.get(step.actor, step.request):
            requests[step.actor] = step.request
            remarks.append(f"request {one_line(step.request, 80)}")
        if step.omitted:
            remarks.append(counted(step.omitted, "other step"))
        if step.held and not race.crowd:
            remarks.append(f"paused before step {number}")
            at = max((index + 1 for index, turn in enumerate(found) if turn.actor == column), default=0)
        found[at:at] = [Turn(column, remark) for remark in remarks]
        found.append(Turn(column, one_line(StepRow([step]).brief, 240), step, number))
    if rest := race.steps[MOST_STEPS:]:
        found.append(Turn(_column(rest[0]), f"result.json has {counted(len(rest), 'more step')}"))
    return found


def _turns_of_a_fault(race: Race) -> list[Turn]:
    found: list[Turn] = []
    for at, step in enumerate([*race.steps, None]):
        found += [Turn("A", one_line(text, 200)) for before, text in race.remarks if before == at]
        if step and (at < MOST_STEPS or step.held):
            found.append(Turn("A", one_line(StepRow([step]).brief, 240), step, at + 1))
    return found


def differences(race: Race) -> Table:
    shown, rest = race.differences[:MOST_DIFFERENCES], race.differences[MOST_DIFFERENCES:]
    raced = "released together" if race.crowd else "in this order"
    # A crowd has one serial order, and so has a request with its job.
    serial = ["one at a time"] if race.crowd > 2 or _is_with_job(race) else ["A, then B", "B, then A"]
    if race.fault:
        raced, serial = "left", ["not run", "run once"]
    rows = [(each.what, each.raced, each.a_then_b, each.b_then_a)[: 2 + len(serial)] for each in shown]
    return Table(
        ["what differs", raced, *serial],
        [[one_line(cell, 300) for cell in row] for row in rows],
        prose=(1, 2, 3),
        note=f"result.json has {counted(len(rest), 'more difference')}." if rest else "",
        sound=[at for at, each in enumerate(shown) if race.fault and each.raced == each.b_then_a],
    )


def logged(race: Race) -> str:
    """Gives the heading of its traceback."""
    return f"{subject(one_line(race.logged_by, 80))} logged"


def also(race: Race) -> str:
    pairs = "; ".join(" against ".join(pair) for pair in race.also)
    return one_line(f"The same cause makes these race: {pairs}.", 600) if pairs else ""


def acceptance(race: Race) -> str:
    return "" if race.accepted is None else f"Accepted: {one_line(race.accepted, 600)}"


def exemption(result: Result, race: Race) -> str:
    """Says why it does not fail the run, and is empty if it does."""
    return acceptance(race) or ("" if fails(result, race) else "A warning fails the run only with --strict.")
