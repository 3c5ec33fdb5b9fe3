"""Says when a race happens and what comes of it."""

from collections.abc import Iterator, Sequence

from loadgen.commands.explore.outcome import Step, filled
from loadgen.commands.explore.story.evidence import RaceEvidence, before_the_switch
from loadgen.commands.explore.story.jobs import when_job_overtakes
from loadgen.commands.explore.story.meetings import Meeting
from loadgen.commands.explore.story.places import Places
from loadgen.results.races import Difference, RaceKind
from loadgen.stores.access import common

_LONGEST_STATE = 60


def message(
    evidence: RaceEvidence, kind: RaceKind, steps: Sequence[Step], differences: Sequence[Difference], places: Places
) -> str:
    after = evidence.schedule.pair.after
    start = f"After {after.task}, when" if after else "When"
    effects = "; and ".join(_effects(evidence, kind, differences)) or "it ends as no serial order does"
    sentences = [f"{start} {_when(evidence, steps, places)}, {effects}."]
    if evidence.hangs_inside:
        sentences.append(_inside(evidence, places))
    if evidence.schedule.together:
        sentences.append("It was seen in {} of {} tries.".format(*evidence.seen))
    return " ".join(sentences)


def _when(evidence: RaceEvidence, steps: Sequence[Step], places: Places) -> str:
    schedule, held = evidence.schedule, evidence.raced.held
    if schedule.pair.is_one:
        return when_job_overtakes(evidence, places)
    a, b = schedule.pair.tasks
    by = " by the same user" if schedule.pair.has_twin or schedule.crowd else ""
    if schedule.together:
        who = f"{len(schedule.actors)} requests of {a}" if schedule.crowd or a == b else f"{a} and {b}"
        return f"{who}{by} arrive at the same instant"
    other = f"another {b}{by}" if a == b else f"{b}{by}"
    if held is None:
        return f"{other} runs between two requests of {a}"
    if evidence.hangs_inside:
        return f"{other} runs while {a} is under way"
    if not (before := [step for step in before_the_switch(evidence) if step in steps]):
        return f"{other} runs just before {places.name(held)} in {a}"
    reads = [step for step in before if common(step.access.reads, held.access.touched)] or before
    # A write to another table only refers to the row by a foreign key.
    only_refers = reads[-1].access.writes and not common(reads[-1].access.writes, held.access.touched)
    if only_refers or evidence.anomaly.resources & filled(evidence.raced):
        reads = before
    first, second = places.name(reads[-1]), places.name(held)
    if first != second:
        return f"{other} runs between {first} and {second} in {a}"
    return f"{other} runs between {f'two steps of {first}' if held.seen.sender else f'{first} and the next'} in {a}"


def _inside(evidence: RaceEvidence, places: Places) -> str:
    text = "No step waits in a store, so the wait is inside the service, as for asyncio or threading locks."
    if held := evidence.raced.held:
        lines = ", called from ".join(frame.place for frame in places.stack(held)[:3]) or places.name(held)
        return f"{text} Look at the locks that A holds on its way to {lines}, and at those that it takes next."
    return text


def _effects(evidence: RaceEvidence, kind: RaceKind, differences: Sequence[Difference]) -> Iterator[str]:
    anomaly = evidence.anomaly
    if failure := next((each.message for each in anomaly.failures if each.kind in ("error", "hang")), None):
        if anomaly.deadlock and not evidence.hangs_inside:
            failure = f"each waits for a lock that the other holds, and {failure}"
        yield f"one of them reads only part of what the other writes, and {failure}" if kind == "read skew" else failure
    states = [each for each in differences if each.store not in ("answers", "check")]
    if anomaly.too_many_ok and evidence.schedule.crowd:
        yield "more of them succeed than when they take turns"
    elif anomaly.too_many_ok:
        yield "both succeed, where one after the other one is refused"
    elif states:
        yield _state(next((each for each in states if " added: " in each.raced and kind == "duplicate"), states[0]))
    elif kind in ("check then act", "write skew") and Meeting(evidence).both_went_on:
        yield "both pass the check and act, where one after the other only the first does"
    elif anomaly.answers.what:
        yield anomaly.answers.what
    elif kind == "read skew" and not failure:
        yield "one of them reads only part of what the other writes"
    yield from (f"{each.what} fails" for each in differences if each.store == "check")


def _state(state: Difference) -> str:
    raced, *serial = (text.partition(": (")[0] for text in (state.raced, state.a_then_b, state.b_then_a))
    if len(raced) > _LONGEST_STATE or raced in serial or raced.startswith(f"{serial[0]} ("):
        return f"{state.what} ends in a state that no serial order gives"
    return f"{state.what} ends with {raced}, where a serial order gives {' or '.join(dict.fromkeys(serial))}"
