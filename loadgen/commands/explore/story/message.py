"""Says in one sentence when a race happens and what comes of it."""

from collections.abc import Sequence
from pathlib import Path

from loadgen.commands.explore.outcome import Step, filled
from loadgen.commands.explore.story.evidence import RaceEvidence, before_the_switch
from loadgen.results.races import Difference, RaceKind
from loadgen.stores.access import common


def message(evidence: RaceEvidence, kind: RaceKind, steps: Sequence[Step], differences: Sequence[Difference]) -> str:
    pair, anomaly, held = evidence.schedule.pair, evidence.anomaly, evidence.raced.held
    other = f"{'another ' * (pair.a.task == pair.b.task)}{pair.b.task}{' by the same user' * pair.has_twin}"
    before = [step for step in before_the_switch(evidence) if step in steps]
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
