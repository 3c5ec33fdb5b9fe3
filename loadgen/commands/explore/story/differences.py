"""Sets what a race ended in beside what each serial order ends in."""

from collections.abc import Iterable, Iterator

from loadgen.commands.explore.oracle.facts import ANSWERS
from loadgen.commands.explore.story.answers import in_answers
from loadgen.commands.explore.story.evidence import RaceEvidence, before_the_switch
from loadgen.commands.explore.story.state import in_state
from loadgen.commands.explore.story.values import Redact
from loadgen.results.races import Difference
from loadgen.stores.access import Resource
from loadgen.stores.kinds import is_memory

_MOST_BLAMED = 4


def differences(evidence: RaceEvidence, redact: Redact) -> list[Difference]:
    """What is blamed may be just as one serial order leaves it, so something else is added that rules that one out."""
    anomaly = evidence.anomaly
    state = list(_in_resources(anomaly.resources, evidence, redact))[:_MOST_BLAMED]
    names = {anomaly.answers.name, *evidence.given_away} - {""}
    statuses = list(in_answers(evidence, set(), redact))
    for order, unlike in enumerate(evidence.unlike if anomaly.resources or names else ()):
        answers = {each.name for each in unlike if each.store == ANSWERS}
        if answers & names or any(rules_out(each, order) for each in statuses):
            continue
        stored = unlike & anomaly.resources or {each for each in unlike if each.store != ANSWERS}
        telling = [each for each in _in_resources(stored, evidence, redact) if rules_out(each, order)]
        if not telling and not unlike & anomaly.resources:
            names |= answers
        elif not any(each in state for each in telling):
            state += telling[:1]
    return [*state, *in_answers(evidence, names, redact), *_in_checks(evidence)]


def rules_out(difference: Difference, order: int) -> bool:
    return difference.raced != (difference.a_then_b, difference.b_then_a)[order]


def _in_resources(resources: Iterable[Resource], evidence: RaceEvidence, redact: Redact) -> Iterator[Difference]:
    """What A decided on comes first, and the rest as it was written: an order comes before its email."""
    read = frozenset(each for step in before_the_switch(evidence) for each in step.access.reads)
    written = [each for step in evidence.raced.steps for each in sorted(step.access.writes)]
    resources = sorted(resources)
    order = written + resources
    for resource in sorted(resources, key=lambda own: (is_memory(own.store), own not in read, order.index(own))):
        yield from in_state(resource, evidence, redact)


def _in_checks(evidence: RaceEvidence) -> Iterator[Difference]:
    for failure in evidence.anomaly.failures:
        if failure.kind in ("check", "assert"):
            what = failure.name if failure.kind == "check" else f"an assert in {failure.name}"
            yield Difference(store="check", what=what, raced=failure.message, a_then_b="holds", b_then_a="holds")
