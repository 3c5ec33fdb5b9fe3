"""Sets what a race ended in beside what each serial order ends in."""

import collections
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from loadgen.commands.explore.oracle.facts import ANSWERS, KEY, Fact
from loadgen.commands.explore.outcome import Outcome
from loadgen.commands.explore.schedules import Actor
from loadgen.commands.explore.story.evidence import RaceEvidence, before_the_switch
from loadgen.commands.explore.story.values import Redact, as_text, cut, differing_parts, masked
from loadgen.drive.messages import AnswerHead
from loadgen.redaction.credentials import MASK, names_a_credential
from loadgen.results.races import Difference
from loadgen.stores.access import Resource
from loadgen.wording import counted

_MOST_DIFFERENCES = 6


def differences(evidence: RaceEvidence, redact: Redact) -> list[Difference]:
    state = [each for resource in _most_telling_first(evidence) for each in _in_state(resource, evidence, redact)]
    return [*state[:_MOST_DIFFERENCES], *_in_answers(evidence, redact), *_in_checks(evidence)]


def _most_telling_first(evidence: RaceEvidence) -> list[Resource]:
    """What A decided on comes first, and the rest as it was written: an order comes before its email."""
    read = frozenset(each for step in before_the_switch(evidence) for each in step.access.reads)
    written = [each for step in evidence.raced.steps for each in sorted(step.access.writes)]
    resources = sorted(evidence.anomaly.resources)
    return sorted(resources, key=lambda each: (each not in read, (written + resources).index(each)))


def _in_state(resource: Resource, evidence: RaceEvidence, redact: Redact) -> Iterator[Difference]:
    """Yields one for each row or key, with only the columns that differ. New rows of a table are told together."""
    assert evidence.anomaly.closest is not None
    columns = evidence.anomaly.closest.columns(resource)
    groups: dict[tuple[str, str], list[list[Fact]]] = collections.defaultdict(lambda: [[], [], []])
    for index, facts in enumerate(evidence.facts):
        for fact in (fact for fact in facts if fact.resource == resource):
            # Two rows whose keys are both masked have one title.
            groups[_title(fact, redact), repr(fact.cells[KEY]) if fact.verb == "changed" else ""][index].append(fact)
    texts = {what: _describe(sides, columns, redact) for what, sides in groups.items()}
    unlike_both = {what: sides for what, sides in texts.items() if sides[0] not in sides[1:]}
    unlike_one = {what: sides for what, sides in texts.items() if len(set(sides)) > 1}
    for (what, _), sides in (unlike_both or unlike_one or texts).items():
        raced, first, second = map(cut, sides)
        if len(set(sides)) == 1:
            raced += " (with another value)" if MASK in raced else " (in another order, or linked to other rows)"
        yield Difference(store=resource.store, what=what, raced=raced, a_then_b=first, b_then_a=second)


def _title(fact: Fact, redact: Redact) -> str:
    if fact.change is None or fact.change.form != "row":
        return ", ".join(map(as_text, fact.cells[KEY]))
    if fact.verb != "changed":
        return fact.resource.name
    # A change has its key's values without their names, so each is looked for among the columns that stayed the same.
    left = {name: value for name, value in (fact.change.before or {}).items() if name not in fact.cells}
    names = []
    for part in fact.change.key:
        names.append(next((name for name, value in left.items() if value == part), ""))
        left.pop(names[-1], None)
    parts = zip(names, fact.cells[KEY], strict=True)
    return f"{fact.resource.name} " + ", ".join(
        f"{name}={as_text(masked(part, [name], redact))}" for name, part in parts
    )


def _describe(sides: Sequence[Sequence[Fact]], columns: set[str], redact: Redact) -> list[str]:
    """Describes what the race and each serial order did to one row or key, or to one table."""
    rows = [[(fact, _cells(fact, columns, redact)) for fact in side] for side in sides]
    lone = [side[0][1] for side in rows if len(side) == 1]
    for name in set.intersection(*map(set, lone)) if len(lone) > 1 else ():
        for cells, part in zip(lone, differing_parts([cells[name] for cells in lone]), strict=True):
            cells[name] = part
    return [_describe_side([(fact, _joined(cells)) for fact, cells in side]) for side in rows]


def _describe_side(rows: Sequence[tuple[Fact, str]]) -> str:
    if len(rows) == 1 and (change := rows[0][0].change) and (rows[0][0].verb == "changed" or change.form != "row"):
        return "removed" if rows[0][0].verb == "removed" else rows[0][1]
    parts = []
    for verb in ("added", "changed", "removed", "sent"):
        if texts := sorted(f"({text})" for fact, text in rows if fact.verb == verb):
            parts.append(f"{counted(len(texts), 'message' if verb == 'sent' else 'row')} {verb}: {' '.join(texts)}")
    return "; ".join(parts) or "no change"


def _cells(fact: Fact, columns: set[str], redact: Redact) -> dict[str, Any]:
    """A value is filed under its key, or in a table of settings under the name that another of its columns holds."""
    change, under = fact.change, [as_text(part) for part in fact.cells[KEY]]
    if change and change.form == "row":
        row = change.after or change.before or {}
        under = [value for value in row.values() if isinstance(value, str) and names_a_credential(value)]
    shown = [name for name in fact.cells if name in columns and name != KEY] or [*filter(None, fact.cells)]

    def names(column: str) -> list[str]:
        if change and change.form == "row":
            return [*(each for each in under if each != fact.cells[column]), column]
        return under if column in ("value", "content") else []

    return {column: masked(fact.cells[column], names(column), redact) for column in shown}


def _joined(cells: dict[str, Any]) -> str:
    return ", ".join(f"{name}={as_text(value)}" for name, value in cells.items())


def _in_answers(evidence: RaceEvidence, redact: Redact) -> Iterator[Difference]:
    runs, actors = [evidence.raced, evidence.a_then_b, evidence.b_then_a], evidence.schedule.actors
    name = evidence.anomaly.answers.name
    raced, first, second = (_answers(run, actors, {}) for run in runs)
    if raced in (first, second) and name:
        contents = _contents(runs, name, redact)
        raced, first, second = (_answers(run, actors, own) for run, own in zip(runs, contents, strict=True))
    if raced not in (first, second) or name:
        yield Difference(store=ANSWERS, what=ANSWERS, raced=raced, a_then_b=first, b_then_a=second)


def _contents(runs: Sequence[Outcome], name: str, redact: Redact) -> list[dict[tuple[Actor, int], str]]:
    """Gives the Location and the body of each answer to that request, in each run."""
    bodies: dict[tuple[Actor, int], dict[int, Any]] = collections.defaultdict(dict)
    for at, run in enumerate(runs):
        for actor, operations in run.operations.items():
            for index, each in enumerate(operations):
                if each.name == name:
                    body = cut(each.body, len(each.body) - 1) if each.truncated else each.body.strip()
                    bodies[actor, index][at] = masked(_opened(redact(body)), [], redact)
    contents: list[dict[tuple[Actor, int], str]] = [{} for _ in runs]
    for request, by_run in bodies.items():
        for at, part in zip(by_run, differing_parts(list(by_run.values())), strict=True):
            contents[at][request] = f"{redact(runs[at].heads.get(request, AnswerHead()).location)} {part}".strip()
    return contents


def _opened(body: str) -> Any:
    try:
        return msgspec.json.decode(body)
    except (msgspec.DecodeError, RecursionError):
        return body


def _answers(run: Outcome, actors: Sequence[Actor], contents: dict[tuple[Actor, int], str]) -> str:
    def told(actor: Actor) -> Iterator[str]:
        for index, each in enumerate(run.operations.get(actor, ())):
            yield as_text(f"{each.status or each.error or 'no answer'} {contents.get((actor, index), '')}".strip())

    texts = [cut(", ".join(told(actor))) or "no answer" for actor in actors]
    if len(actors) > 2:
        return cut("; ".join(f"{count} got {text}" for text, count in sorted(collections.Counter(texts).items())))
    return "; ".join(f"{name}: {text}" for name, text in zip("AB", texts, strict=True))


def _in_checks(evidence: RaceEvidence) -> Iterator[Difference]:
    for failure in evidence.anomaly.failures:
        if failure.kind in ("check", "assert"):
            what = failure.name if failure.kind == "check" else f"an assert in {failure.name}"
            yield Difference(store="check", what=what, raced=failure.message, a_then_b="holds", b_then_a="holds")
