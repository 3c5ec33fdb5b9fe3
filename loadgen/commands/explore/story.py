"""Tells a race: its kind, the steps that matter, what differs, and the usual remedies."""

import collections
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from loadgen.commands.explore.differences import other_differences, state_differences
from loadgen.commands.explore.oracle.expectation import Expectation
from loadgen.commands.explore.oracle.facts import Fact
from loadgen.commands.explore.oracle.rules import Anomaly
from loadgen.commands.explore.outcome import Outcome, Step, filled
from loadgen.commands.explore.schedules import Actor, Schedule
from loadgen.probe.code import Code
from loadgen.results.races import Difference, Race, RaceKind, RaceStep, Severity
from loadgen.stores.access import Resource, Resources, common
from loadgen.stores.kinds import KINDS
from loadgen.tap.shown_steps import store_step

_MOST_ALIKE = 3
_REMEDIES: dict[RaceKind, list[str]] = {
    "lost update": [
        "Change the value in one statement, as in UPDATE ... SET n = n + 1.",
        "Or read the row with SELECT ... FOR UPDATE, in the transaction that writes it.",
        "Or keep a version column, write WHERE version = the one that was read, and retry if no row matched.",
    ],
    "duplicate": [
        "Add a unique constraint, and insert with ON CONFLICT or handle its error.",
        "Or hold a lock on the key from the look-up to the commit, such as pg_advisory_xact_lock.",
    ],
    "check then act": [
        "Put the condition in the write, as in UPDATE ... WHERE NOT used, and go on only if a row matched.",
        "Or lock what is checked with SELECT ... FOR UPDATE, in the transaction that acts on it.",
    ],
    "write skew": [
        "Lock every row that the rule depends on, or one row that stands for them all, before reading.",
        "Or run the transaction as SERIALIZABLE, and retry it when Postgres rolls it back.",
    ],
    "stale fill": [
        "Hold the row's lock (FOR SHARE) until the fill has landed, and invalidate under the writer's lock.",
        "Or put a version in the entry or its key. A short expiry only limits how long it is wrong.",
    ],
    "deadlock": [
        "Take the locks in one order everywhere, such as by id.",
        "Or, where Postgres detects it, retry the transaction that it rolls back.",
    ],
    "error": [
        "Expect the other request: handle the conflict or the missing row, and retry or refuse with a 409.",
        "Or do the steps in one transaction that locks what it reads.",
    ],
}
_ACROSS_REQUESTS = ["Have the write carry what was read (If-Match, or a version), and refuse it if that has changed."]


@dataclass(frozen=True)
class RaceEvidence:
    schedule: Schedule
    anomaly: Anomaly
    raced: Outcome
    orders: tuple[Expectation, Expectation]
    """What A and then B end in, and B and then A. Both are the same for a crowd."""
    seen: tuple[int, int] = (1, 1)

    @property
    def a_then_b(self) -> Outcome:
        return self.orders[0].runs[-1]

    @property
    def b_then_a(self) -> Outcome:
        return self.orders[1].runs[-1]


def tell(evidence: RaceEvidence, id: str, variant: str, code: Code) -> Race:
    pair, raced = evidence.schedule.pair, evidence.raced
    anomaly, schedule = evidence.anomaly, evidence.schedule
    kind, steps = _kind(evidence), _steps_that_matter(evidence)
    differences = (
        state_differences(_most_telling_first(evidence), anomaly, evidence.orders) if anomaly.resources else []
    )
    differences += other_differences(anomaly, schedule.actors, [raced, evidence.a_then_b, evidence.b_then_a])
    return Race(
        id=id,
        variant=variant,
        tasks=pair.tasks,
        users=(pair.a.user, pair.b.user),
        kind=kind,
        message=_message(evidence, kind, steps, differences),
        steps=list(_shown(steps, evidence, code)),
        differences=differences,
        remedies=_remedies(kind, evidence),
        traceback=raced.traceback if evidence.anomaly.group in ("error", "deadlock") else None,
        severity=_severity(anomaly),
        crowd=len(schedule.actors) if schedule.together else 0,
        seen=evidence.seen,
    )


def contested(evidence: RaceEvidence) -> Resources:
    """What A's request and B both use, and at least one of them writes or locks."""
    a, b = evidence.schedule.actors[:2]
    ours = evidence.a_then_b if evidence.schedule.together else evidence.raced
    return ours.access(a, evidence.schedule.request).conflicts(evidence.raced.access(b) | evidence.b_then_a.access(b))


def _severity(anomaly: Anomaly) -> Severity:
    if anomaly.resources or any(each.kind == "check" for each in anomaly.failures):
        return "data"
    return "error" if anomaly.group in ("error", "deadlock") else "answer"


def _kind(evidence: RaceEvidence) -> RaceKind:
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
    before = [step for step in _before_the_switch(evidence) if not step.access.writes]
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


def _before_the_switch(evidence: RaceEvidence) -> list[Step]:
    """The steps of A's request before B began. Between two requests, those of all A's earlier ones."""
    schedule, steps = evidence.schedule, evidence.raced.steps
    if schedule.together:
        return [step for step in evidence.a_then_b.steps_of(schedule.actors[0], schedule.request) if not step.ends]
    switch = next((index for index, step in enumerate(steps) if step.actor != schedule.pair.a or step.held), None)
    return [step for step in steps[:switch] if not schedule.hold or step.request == schedule.request]


def _steps_that_matter(evidence: RaceEvidence) -> list[Step]:
    """Of the requests that met: what touches the contested data, and whatever waited, failed or committed it."""
    raced, schedule, anomaly = evidence.raced, evidence.schedule, evidence.anomaly
    a, shared = schedule.actors[0], contested(evidence)
    decided_on = common(shared, frozenset(each for step in _before_the_switch(evidence) for each in step.access.reads))
    focus = anomaly.resources | (decided_on or shared)
    if anomaly.resources & filled(raced):  # A stale fill is told by the row that the entry came from, too.
        focus |= shared
    if common(anomaly.resources, decided_on) and not (anomaly.too_many_ok or anomaly.resources & filled(raced)):
        focus = anomaly.resources
        # What is written may come from another table, as a total does from the rows that it sums.
        last_read = [step for step in _before_the_switch(evidence) if not step.access.writes][-1:]
        focus |= common(shared, frozenset(each for step in last_read for each in step.access.reads))

    def matters(step: Step) -> bool:
        if anomaly.deadlock and not raced.hung and not (step.held or step.waited or step.seen.wire.error):
            blocked = [each for each in raced.steps if each.waited or each.seen.wire.error]
            wanted = frozenset(resource for each in blocked for resource in each.access.touched)
            is_earlier = any(raced.steps.index(step) < raced.steps.index(each) for each in blocked)
            return is_earlier and bool(common(step.access.writes | step.access.locks, wanted))
        return bool(step.held or step.waited or step.seen.wire.error or common(step.access.touched, focus))

    last = schedule.request or 0
    requests = {(a, index) for index in range(last if schedule.hold or schedule.together else 0, last + 1)}
    others = [
        step for step in raced.steps if step.actor == schedule.actors[1] and step.access.touched and matters(step)
    ]
    own = raced.access(a, schedule.request)
    meeting = [step for step in others if step.waited or step.access.writes] or others
    meeting = [step for step in meeting if step.waited or step.access.conflicts(own)] or meeting
    requests |= {(step.actor, step.request) for step in meeting}
    alike = collections.Counter[tuple[Actor, str]]()
    kept = []
    for step in raced.steps:
        if (step.actor, step.request) in requests and step.access.touched and matters(step):
            alike[key := (step.actor, step.meaning.shape)] += 1
            if alike[key] <= _MOST_ALIKE or step.held or step.seen.wire.error:
                kept.append(step)
    return kept


def _shown(steps: Sequence[Step], evidence: RaceEvidence, code: Code) -> Iterator[RaceStep]:
    omitted = collections.Counter[tuple[Actor, int]]()
    for step in evidence.raced.steps:
        if step not in steps:
            omitted[step.actor, step.request] += bool(step.access.touched)
            continue
        operations = evidence.raced.operations[step.actor]
        yield RaceStep(
            **msgspec.structs.asdict(store_step(step.seen, code, steps[0].seen.wire.started)),
            actor="A" if step.actor == evidence.schedule.actors[0] else "B",
            request=operations[step.request].name if step.request < len(operations) else step.actor.task,
            held=step.held,
            waited=step.waited,
            by_worker=step.seen.by_worker,
            omitted=omitted.pop((step.actor, step.request), 0),
        )


def _most_telling_first(evidence: RaceEvidence) -> list[Resource]:
    """What A decided on, and then the rest as it was written: an order comes before its email and its statistics."""
    read = frozenset(each for step in _before_the_switch(evidence) for each in step.access.reads)
    written = [each for step in evidence.raced.steps for each in sorted(step.access.writes)]
    resources = sorted(evidence.anomaly.resources)
    return sorted(resources, key=lambda each: (each not in read, (written + resources).index(each)))


def _message(evidence: RaceEvidence, kind: RaceKind, steps: Sequence[Step], differences: Sequence[Difference]) -> str:
    pair, anomaly, held = evidence.schedule.pair, evidence.anomaly, evidence.raced.held
    other = f"{'another ' * (pair.a.task == pair.b.task)}{pair.b.task}{' by the same user' * pair.has_twin}"
    before = [step for step in _before_the_switch(evidence) if step in steps]
    if evidence.schedule.together:
        count, seen = len(evidence.schedule.actors), "seen in {} of {}".format(*evidence.seen)
        other = f"{pair.a.task}" if count > 2 else other
        where = f"at the same instant as {f'{count - 1} others' if count > 2 else pair.a.task} ({seen})"
    elif held is None:
        where = f"between two requests of {pair.a.task}"
    elif before:
        reads = [step for step in before if common(step.access.reads, held.access.touched)] or before
        if reads[-1].access.writes and not common(reads[-1].access.writes, held.access.touched):
            reads = before  # It only refers to the row by a foreign key.
        reads = before if anomaly.resources & filled(evidence.raced) else reads
        places = _place(reads[-1]), _place(held)
        again = f"two steps of {places[0]}" if held.seen.sender else f"{places[0]} and the next"
        span = again if places[0] == places[1] else " and ".join(places)
        where = f"between {span} in {pair.a.task}"
    else:
        where = f"just before {_place(held)} in {pair.a.task}"
    effects = [failure.message for failure in anomaly.failures if failure.kind in ("error", "hang")][:1]
    if anomaly.deadlock:
        effects = [f"each waits for a lock that the other holds, and {effect}" for effect in effects]
    if anomaly.too_many_ok:
        effects.append("both succeed, where one after the other one is refused")
    elif states := [each for each in differences if each.store not in ("answers", "check")]:
        state = next((each for each in states if " added: " in each.raced and kind == "duplicate"), states[0])
        raced, *serial = (text.partition(": (")[0] for text in (state.raced, state.a_then_b, state.b_then_a))
        if raced in serial:
            effects.append(f"{state.what} ends in a state that no serial order gives")
        else:
            effects.append(f"{state.what} ends with {raced}, and serially with {' or '.join(dict.fromkeys(serial))}")
    elif anomaly.answers.what:
        effects.append(anomaly.answers.what)
    effects += [f"{each.what} fails" for each in differences if each.store == "check"]
    after = f"After {pair.after.task}, when" if pair.after else "When"
    return f"{after} {other} runs {where}, {'; and '.join(effects)}."


def _place(step: Step) -> str:
    """A step by its line, or else as in "the UPDATE of stock"."""
    if sender := step.seen.sender:
        return f"{Path(sender.frame.file).name}:{sender.frame.line}"
    verb = step.point.label.removeprefix("worker ").split()[1].upper()
    names = sorted(each.name for each in step.access.writes or step.access.reads)
    return f"the {verb}" + f" of {', '.join(names)}" * (any(names) and not step.ends)


def _remedies(kind: RaceKind, evidence: RaceEvidence) -> list[str]:
    stores = [KINDS[name] for name in {each.store for each in evidence.anomaly.resources or contested(evidence)}]
    if kind not in _REMEDIES or not (stores or kind == "error"):
        return []
    if not (evidence.schedule.hold or evidence.schedule.together) and kind != "error":
        return _ACROSS_REQUESTS
    if kind in ("stale fill", "deadlock", "error"):
        return _REMEDIES[kind]
    if len(stores) == 1 and stores[0].race_remedies:
        return list(stores[0].race_remedies)
    return [remedy for store in stores if store.is_outside for remedy in store.race_remedies] + _REMEDIES[kind]
