"""Sets what a race ended in beside what each serial order ends in."""

import collections
import re
from collections.abc import Iterator, Sequence

import msgspec

from loadgen.commands.explore.oracle.expectation import Expectation
from loadgen.commands.explore.oracle.facts import ANSWERS, KEY, Fact
from loadgen.commands.explore.oracle.rules import Anomaly
from loadgen.commands.explore.outcome import MOVED_IDS, Outcome
from loadgen.commands.explore.schedules import Actor
from loadgen.results.races import Difference
from loadgen.stores.access import Resource
from loadgen.wording import counted

_MOST_DIFFERENCES = 6
_LONGEST_VALUE = 300


def state_differences(
    resources: Sequence[Resource], anomaly: Anomaly, orders: Sequence[Expectation]
) -> list[Difference]:
    """Gives one for each row or key, with only the columns that differ. New rows of a table are told together."""
    assert anomaly.closest is not None
    differences = []
    for resource in resources:
        columns = anomaly.closest.columns(resource)
        groups: dict[str, list[list[Fact]]] = collections.defaultdict(lambda: [[], [], []])
        for index, facts in enumerate([anomaly.closest.facts, *(order.facts[-1] for order in orders)]):
            for fact in (fact for fact in facts if fact.resource == resource):
                groups[_title(fact)][index].append(fact)
        texts = {what: [_describe(each, columns) for each in sides] for what, sides in groups.items()}
        unlike_both = {what: sides for what, sides in texts.items() if sides[0] not in sides[1:]}
        unlike_one = {what: sides for what, sides in texts.items() if len(set(sides)) > 1}
        for what, sides in (unlike_both or unlike_one or texts).items():
            raced, first, second = map(_cut, sides)
            raced += " (in another order, or linked to other rows)" if len(set(sides)) == 1 else ""
            differences.append(
                Difference(store=resource.store, what=what, raced=raced, a_then_b=first, b_then_a=second)
            )
    return differences[:_MOST_DIFFERENCES]


def other_differences(anomaly: Anomaly, actors: Sequence[Actor], runs: Sequence[Outcome]) -> Iterator[Difference]:
    """Gives those in the answers and the checks. `runs` are the race and the two serial orders."""
    raced, first, second = (_answers(run, actors, "") for run in runs)
    if raced in (first, second) and anomaly.answers.name:
        raced, first, second = (_answers(run, actors, anomaly.answers.name) for run in runs)
    if raced not in (first, second) or anomaly.answers.name:
        yield Difference(store=ANSWERS, what=ANSWERS, raced=raced, a_then_b=first, b_then_a=second)
    for failure in anomaly.failures:
        if failure.kind in ("check", "assert"):
            what = failure.name if failure.kind == "check" else f"an assert in {failure.name}"
            yield Difference(store="check", what=what, raced=failure.message, a_then_b="holds", b_then_a="holds")


def _answers(run: Outcome, actors: Sequence[Actor], with_bodies_of: str) -> str:
    def told(actor: Actor) -> Iterator[str]:
        for index, each in enumerate(run.operations.get(actor, ())):
            more = [run.locations.get((actor, index), ""), each.body.strip()] if each.name == with_bodies_of else []
            yield _text(" ".join(filter(None, [str(each.status or each.error or "no answer"), *more])))

    texts = [_cut(", ".join(told(actor))) or "no answer" for actor in actors]
    if len(actors) > 2:
        return _cut("; ".join(f"{count} got {text}" for text, count in sorted(collections.Counter(texts).items())))
    return "; ".join(f"{name}: {text}" for name, text in zip("AB", texts, strict=True))


def _title(fact: Fact) -> str:
    key = ", ".join(map(_text, fact.cells[KEY]))
    if fact.change is None or fact.change.form != "row":
        return key
    if fact.verb != "changed":
        return fact.resource.name
    assert fact.change.before is not None
    names = [
        next((name for name, value in fact.change.before.items() if value == part), "") for part in fact.change.key
    ]
    return f"{fact.resource.name} " + ", ".join(
        f"{name}={_text(part)}" for name, part in zip(names, fact.cells[KEY], strict=True)
    )


def _describe(facts: Sequence[Fact], columns: set[str]) -> str:
    """Each value follows its column's name, by which the redactor knows a credential."""

    def cells(fact: Fact) -> str:
        shown = [name for name in fact.cells if name in columns and name != KEY] or [*filter(None, fact.cells)]
        return ", ".join(f"{name}={_text(fact.cells[name])}" for name in shown)

    if len(facts) == 1 and facts[0].change and (facts[0].verb == "changed" or facts[0].change.form != "row"):
        return "removed" if facts[0].verb == "removed" else cells(facts[0])
    parts = []
    for verb in ("added", "changed", "removed", "sent"):
        if rows := sorted(f"({cells(fact)})" for fact in facts if fact.verb == verb):
            parts.append(f"{counted(len(rows), 'message' if verb == 'sent' else 'row')} {verb}: {' '.join(rows)}")
    return "; ".join(parts) or "no change"


def _text(value: object) -> str:
    """An id that was moved would only confuse, so it is shown as <new>."""
    text = value if isinstance(value, str) else msgspec.json.encode(value, enc_hook=list).decode()
    return re.sub(r"(?<!\d)\d{9}(?!\d)", lambda number: "<new>" if int(number[0]) in MOVED_IDS else number[0], text)


def _cut(text: str) -> str:
    """It cuts at a space, since the redactor would not know half a secret."""
    text = " ".join(text.splitlines())
    return text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE].rpartition(" ")[0] + " ..."
