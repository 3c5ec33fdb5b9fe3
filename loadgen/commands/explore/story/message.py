"""Says when a race happens and what comes of it."""

import re
from collections.abc import Iterator, Sequence

from loadgen.commands.explore.oracle.answers import BOTH_SUCCEED
from loadgen.commands.explore.outcome import Step, filled
from loadgen.commands.explore.story.deadlocks import awaited_lock
from loadgen.commands.explore.story.differences import rules_out
from loadgen.commands.explore.story.evidence import RaceEvidence, before_the_switch
from loadgen.commands.explore.story.jobs import when_job_overtakes
from loadgen.commands.explore.story.meetings import Meeting
from loadgen.commands.explore.story.memory import about_memory, window
from loadgen.commands.explore.story.places import Places
from loadgen.commands.explore.story.state import MISSING, REMOVED, UNCHANGED
from loadgen.results.races import Difference, RaceKind
from loadgen.stores.access import common

_LONGEST_STATE = 60
_LIST = re.compile(r"[\d,]+ \w+ \w+: ")
_IN_THE_RACE = {UNCHANGED: "is left as it was", MISSING: "is missing", REMOVED: "is removed"}
_IN_TURN = {UNCHANGED: "leaves it as it was", MISSING: "does not create it", REMOVED: "removes it"}


def message(
    evidence: RaceEvidence, kind: RaceKind, steps: Sequence[Step], differences: Sequence[Difference], places: Places
) -> str:
    after = evidence.schedule.pair.after
    start = f"After {after.task}, when" if after else "When"
    effects = "; and ".join(_effects(evidence, kind, differences)) or "it ends as no serial order does"
    following = [actor.task for actor in evidence.onlookers]
    then = f", and then {' and '.join(following)}" if following else ""
    sentences = [f"{start} {_when(evidence, steps, places)}{then}, {effects}.", *awaited_lock(evidence, places)]
    in_memory = about_memory(evidence, places)
    sentences += in_memory or ([_inside(evidence, places)] if evidence.hangs_inside else [])
    for write in () if in_memory else evidence.misdirected[:1]:
        sentences.append(f"At {places.name(write)}, it writes a value that belongs to the other request.")
    sentences += filter(None, [evidence.anomaly.caveat])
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
    if schedule.behind:
        return f"two more of {b}, by one other user, wait for {a} and then go on together"
    other = f"another {b}{by}" if a == b else f"{b}{by}"
    more = "a third" if schedule.crowd == 3 else f"{schedule.crowd - 2} more"
    other = f"{other}, and after it {more}," if schedule.crowd else other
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
    first, second = map(places.name, window(evidence) or _overwriting(evidence, before, held) or (reads[-1], held))
    if first != second:
        return f"{other} runs between {first} and {second} in {a}"
    return f"{other} runs between {f'two steps of {first}' if held.seen.sender else f'{first} and the next'} in {a}"


def _overwriting(evidence: RaceEvidence, before: Sequence[Step], held: Step) -> tuple[Step, Step] | None:
    """Gives the read and the write of what ends wrong, where A was held at a write to something else between them."""
    if not held.access.writes or common(held.access.writes, evidence.anomaly.resources):
        return None
    rest = evidence.raced.steps[evidence.raced.steps.index(held) :]
    for write in (step for step in Meeting(evidence).writes[0] if step in rest):
        wrong, row = common(write.access.writes, evidence.anomaly.resources), write.meaning.named_rows.keys()
        if reads := [step for step in reversed(before) if common(step.access.reads, wrong) and not step.access.writes]:
            return max(reads, key=lambda read: len(row & read.meaning.named_rows.keys())), write
    return None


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
    yield from (f"{name} is answered with the other user's data" for name in evidence.given_away[:1])
    states = [each for each in differences if each.store not in ("answers", "check")]
    if anomaly.too_many_ok and evidence.schedule.crowd:
        yield "more of them succeed than when they take turns"
    elif anomaly.too_many_ok:
        yield BOTH_SUCCEED
    elif anomaly.how:
        yield anomaly.how
    elif anomaly.resources and anomaly.resources == evidence.reordered:
        yield f"the last message to {min(anomaly.resources).name} is not that of the last write"
    elif anomaly.resources and states:
        yield _states(kind, states, differences)
    elif kind in ("check then act", "write skew") and Meeting(evidence).both_went_on:
        yield "both pass the check and act, where one after the other only the first does"
    elif anomaly.answers.what:
        yield anomaly.answers.what
    elif kind == "read skew" and not failure:
        yield "one of them reads only part of what the other writes"
    yield from (f"{each.what} fails" for each in differences if each.store == "check")


def _states(kind: RaceKind, states: Sequence[Difference], differences: Sequence[Difference]) -> str:
    if wrong := [each for each in states if rules_out(each, 0) and rules_out(each, 1)]:
        return _state(next((each for each in wrong if " added: " in each.raced and kind == "duplicate"), wrong[0]))
    like_a, like_b = (next((each.what for each in states if rules_out(each, order)), "") for order in (1, 0))
    if like_a and like_b:
        return f"{like_a} ends as if A had gone first, but {like_b} as if B had"
    other = next((each.what for each in differences if each not in states), "the rest")
    return f"no serial order gives this state of {states[0].what} together with {other}"


def _state(state: Difference) -> str:
    raced, *serial = (
        text.partition(": ")[0] if _LIST.match(text) else text for text in (state.raced, state.a_then_b, state.b_then_a)
    )
    if max(map(len, [raced, *serial])) > _LONGEST_STATE or raced in serial or raced.startswith(f"{serial[0]} ("):
        return f"{state.what} ends in a state that no serial order gives"
    ours = _IN_THE_RACE.get(raced, f"ends with {raced}")
    if set(serial) == {REMOVED}:
        return f"{state.what} is still there, where a serial order removes it"
    if given := [text for text in dict.fromkeys(serial) if text not in _IN_TURN]:
        given = [f"gives {' or '.join(given)}"]
    theirs = [*given, *(said for text, said in _IN_TURN.items() if text in serial)]
    return f"{state.what} {ours}, where a serial order {' or '.join(theirs)}"
