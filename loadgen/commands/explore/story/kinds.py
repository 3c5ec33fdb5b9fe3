"""Names the kind of a race, from who read what and who wrote which rows."""

import collections

from loadgen.commands.explore.oracle.facts import Fact
from loadgen.commands.explore.oracle.rules import Anomaly
from loadgen.commands.explore.outcome import filled
from loadgen.commands.explore.story.evidence import RaceEvidence, before_the_switch
from loadgen.results.races import RaceKind, Severity
from loadgen.stores.access import Resource
from loadgen.stores.kinds import KINDS


def severity_of(anomaly: Anomaly) -> Severity:
    if anomaly.resources or any(each.kind == "check" for each in anomaly.failures):
        return "data"
    return "error" if anomaly.group in ("error", "deadlock") else "answer"


def kind_of(evidence: RaceEvidence) -> RaceKind:
    anomaly, raced = evidence.anomaly, evidence.raced
    if anomaly.group == "deadlock" or anomaly.group == "error":
        return anomaly.group
    if anomaly.waited_inside:
        return "lock in one process"
    if anomaly.answers.unexplained:
        return "shared state"
    if anomaly.answers.by_reading:
        return "read skew"
    if not (anomaly.closest and (anomaly.resources or anomaly.too_many_ok)):
        return "check then act" if anomaly.answers.is_race and not anomaly.failures else "unexpected outcome"
    facts: list[list[Fact]] = [anomaly.closest.facts, *(order.facts[-1] for order in evidence.orders)]

    def more(verb: str, less: str = "") -> set[Resource]:
        counts = [collections.Counter[Resource]() for _ in facts]
        for count, own in zip(counts, facts, strict=True):
            count.update(fact.resource for fact in own if fact.verb == verb)
            count.subtract(fact.resource for fact in own if fact.verb == less)
        return {each for each in anomaly.resources if counts[0][each] > max(counts[1][each], counts[2][each])}

    if anomaly.resources and anomaly.resources <= filled(raced):
        return "stale fill"
    before = [step for step in before_the_switch(evidence) if not step.access.writes]
    looked_up = {each for step in before for each in step.access.reads}
    found_none = {each for step in before if not step.seen.wire.rows for each in step.access.reads}
    added = more("added", "removed")
    if added and not added & {fact.resource for own in facts[1:] for fact in own if fact.verb == "added"}:
        return "check then act"  # No serial order has even one such row, as when its parent has been deleted.
    if added & (found_none if anomaly.too_many_ok else looked_up):
        return "duplicate"
    if (more("changed") | more("removed", "added")) & looked_up and anomaly.too_many_ok:
        return "write skew"
    if anomaly.too_many_ok:
        return "check then act"
    return "duplicate" if added or any(KINDS[each.store].is_outside for each in anomaly.resources) else "lost update"
