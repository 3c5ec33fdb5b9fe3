"""Words a race as a story, for every report."""

import re
from dataclasses import dataclass
from pathlib import PurePath

from loadgen.report import store_kinds
from loadgen.report.tables import Table
from loadgen.report.text import one_line
from loadgen.report.waterfall import StepRow
from loadgen.results.races import Actor, Race, RaceStep
from loadgen.results.result import CheckResult, Result
from loadgen.wording import counted

REMEDIES, REPLAY = "The usual remedies", "Replay this race"
MOST_STEPS, MOST_DIFFERENCES = 40, 8

_IS_RECORDED = re.compile(r"[A-Z]+ /").match


@dataclass(frozen=True)
class Turn:
    """A turn is a line of the story, in its actor's column. A turn with no `step` is a remark."""

    actor: Actor
    text: str
    step: RaceStep | None = None
    number: int | None = None

    @property
    def place(self) -> str:
        """The place is empty where a framework ends a transaction, since that line tells the reader nothing."""
        step = self.step
        if not (step and step.file) or (step.text in ("COMMIT", "ROLLBACK") and "-packages/" in step.file):
            return ""
        return f"{PurePath(step.file).name}:{step.line}"

    @property
    def source(self) -> str:
        step = self.step
        sites = [site for site in step.sites if (site.file, site.line) == (step.file, step.line)] if step else []
        return one_line(sites[0].source, 200) if sites and self.place else ""

    @property
    def outcome(self) -> str:
        if not (step := self.step):
            return ""
        facts = ["sent by a worker"] if step.by_worker else []
        if step.waited:
            facts.append(f"waited for {'B' if self.actor == 'A' else 'A'}'s lock")
        if step.rows is not None and store_kinds.speaks_sql(step.store):
            facts.append(counted(step.rows, "row"))
        return ", ".join([*facts, one_line(step.data, 300)] if step.data else facts)


def in_order(result: Result) -> list[Race]:
    """Puts first the races that fail the run."""
    return sorted(result.races, key=lambda race: race.accepted is not None)


def is_told(result: Result, check: CheckResult) -> bool:
    """Says whether this is the check that only counts the races, of which their stories say more."""
    return bool(result.explored and result.races) and check.name == "races"


def heading(result: Result, race: Race) -> str:
    first, second = (one_line(task, 80) for task in race.tasks)
    variant = f", in {one_line(race.variant, 80)}" if len(result.variants) > 1 else ""
    return f"{race.kind.capitalize()}: {first} against {'itself' if first == second else second}{variant}"


def columns(race: Race) -> list[str]:
    """Returns the headers of A and B. A recorded request names no user, since it is sent as the client sent it."""
    return [
        f"{actor}: {one_line(task, 80)}" + ("" if _IS_RECORDED(task) else f", user {user}")
        for actor, task, user in zip("AB", race.tasks, race.users, strict=True)
    ]


def turns(race: Race) -> list[Turn]:
    """The hold is told where it began, after that actor's last step, and not where the held step at last ran."""
    found: list[Turn] = []
    requests = dict(zip("AB", race.tasks, strict=True))
    for number, step in enumerate(race.steps[:MOST_STEPS], 1):
        remarks, at = [], len(found)
        if step.request and step.request != requests[step.actor]:
            requests[step.actor] = step.request
            remarks.append(f"request {one_line(step.request, 80)}")
        if step.omitted:
            remarks.append(counted(step.omitted, "other step"))
        if step.held:
            remarks.append(f"paused before step {number}")
            at = max((index + 1 for index, turn in enumerate(found) if turn.actor == step.actor), default=0)
        found[at:at] = [Turn(step.actor, remark) for remark in remarks]
        found.append(Turn(step.actor, one_line(StepRow([step]).brief, 240), step, number))
    if rest := race.steps[MOST_STEPS:]:
        found.append(Turn(rest[0].actor, f"result.json has {counted(len(rest), 'more step')}"))
    return found


def differences(race: Race) -> Table:
    shown, rest = race.differences[:MOST_DIFFERENCES], race.differences[MOST_DIFFERENCES:]
    return Table(
        ["what differs", "in this order", "A, then B", "B, then A"],
        [[one_line(cell, 300) for cell in (each.what, each.raced, each.a_then_b, each.b_then_a)] for each in shown],
        prose=(1, 2, 3),
        note=f"result.json has {counted(len(rest), 'more difference')}." if rest else "",
    )


def also(race: Race) -> str:
    pairs = "; ".join(" against ".join(pair) for pair in race.also)
    return one_line(f"The same cause makes these race: {pairs}.", 600) if pairs else ""


def acceptance(race: Race) -> str:
    return "" if race.accepted is None else f"The scenario accepts this race: {one_line(race.accepted, 600)}"
