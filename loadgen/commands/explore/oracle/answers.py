"""Judges the answers of an overlap whose stored state and effects are those of a serial order."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from loadgen.commands.explore.conflicts import Catalogues
from loadgen.commands.explore.oracle.expectation import Mismatch
from loadgen.commands.explore.oracle.facts import Fact, plain
from loadgen.commands.explore.oracle.patterns import words_of
from loadgen.commands.explore.outcome import Outcome, Step, answer_of, committed, filled
from loadgen.commands.explore.schedules import Schedule
from loadgen.history.operation import Operation
from loadgen.stores.tokens import split

_CONFLICTS = frozenset({409, 412, 423, 429})


class Verdict(NamedTuple):
    """`what` is a clause on what is wrong, and is empty if nothing is. If it is not a race, it is a warning.

    A wrong answer is `unexplained` if nothing that the two requests share in the stores can have caused it.
    """

    what: str = ""
    is_race: bool = False
    name: str = ""
    unexplained: bool = False
    by_reading: bool = False

    @property
    def weight(self) -> int:
        return bool(self.what) + self.is_race


def is_conflict(operation: Operation) -> bool:
    """Whether it is a refusal that tells the caller of a conflict, or one that its task expects."""
    return answer_of(operation) == "refused" and (
        operation.status in _CONFLICTS
        or operation.allowed
        or ((operation.status or 0) < 300 and not operation.sent_to_login)
    )


def judge_answers(
    schedule: Schedule, raced: Outcome, mismatch: Mismatch, serial: Sequence[Outcome], catalogue: Catalogues
) -> Verdict:
    """Gives the worst that can be said of any answer."""
    facts = [fact for fact in mismatch.extra if fact.request]
    if not facts:
        facts = [fact for fact in mismatch.facts if fact.request and fact.resource in mismatch.relinked]
    judged = [_judge(fact, raced, mismatch, serial, catalogue) for fact in facts]
    return max(judged, key=lambda verdict: verdict.weight, default=Verdict())


def _judge(fact: Fact, raced: Outcome, mismatch: Mismatch, serial: Sequence[Outcome], catalogue: Catalogues) -> Verdict:
    assert fact.request is not None
    (actor, index), run, name = fact.request, mismatch.expected.runs[0], fact.resource.name
    operation = raced.operations[actor][index]
    lacked = [each.request for each in mismatch.missing if each.group == fact.group and each.request]
    usual = [run.operations[who][at] for who, at in lacked if at < len(run.operations[who])]
    were = {answer_of(each) for each in usual}
    if answer_of(operation) == "refused" and "refused" in were and _got_further(raced, run, fact, catalogue):
        return Verdict(f"{name} gets as far as {operation.status}, where serially it is stopped sooner", True, name)
    if is_conflict(operation):
        # Had it left nothing, the order without it would fit, and there no answer is expected of it.
        has_effect = "ok" in were and operation.method != "GET" and not _is_tried_again(raced, fact)
        return (
            Verdict(f"{name} is refused with {operation.status}, but has taken effect", True, name)
            if has_effect
            else Verdict()
        )
    if answer_of(operation) != "ok":
        if "refused" in were or (fact not in mismatch.extra):
            return Verdict(f"{name} is refused in another way than serially", name=name)
        is_read = operation.method == "GET"
        return Verdict(f"{name} is refused with {operation.status}, and serially it is not", not is_read, name)
    # In a collision it is only a guess whose each step was, so the serial runs tell what a request reads and writes.
    runs = [*serial] if raced.collided and not actor.is_onlooker else [raced]
    own = [step for each in runs for step in each.steps_of(actor) if step.access.touched and step.request <= index]
    others = [step for each in (*runs, *serial) for step in each.steps if step.actor != actor and step.access.writes]
    attempts = _write_labels(runs[0].steps_of(actor, index), raced)
    if "refused" in were and (attempts or operation.method != "GET"):
        paths = {each.path for all in raced.operations.values() for each in all if each.method == "DELETE"}
        if operation.method == "DELETE" and len(paths) == 1:
            return Verdict(f"both {name} succeed, where one after the other one is refused", name=name)
        return Verdict("both succeed, where one after the other one is refused", True, name)
    if len(raced.operations) == 1:
        return Verdict()  # It overlapped only its own job, and its answer may well say how far that has got.
    words = mismatch.words.get(fact, {""})
    is_met = any(catalogue.can_meet(ours, theirs) for ours in _distinct(own) for theirs in _distinct(others))
    if not is_met or (not raced.collided and _has_the_others_data(fact, words, raced, serial)):
        what = f"{name} gets an answer that no serial order gives, and that nothing in the stores explains"
        return Verdict(what, True, name, unexplained=True)
    if raced.collided:
        writes_otherwise = _write_labels(committed(raced.steps), raced) != _write_labels(committed(run.steps), run)
    else:
        writes_otherwise = attempts.keys() != _write_labels(run.steps_of(actor, index), run).keys()
    # A cookie is a grant, such as a log-in. It is never a plain read.
    is_granted = any(
        each.cells["cookies"].keys() != fact.cells["cookies"].keys()
        for each in mismatch.missing
        if each.group == fact.group
    )
    read = _pieces(value for step in (raced.steps if raced.collided else own) for value in step.seen.wire.values)
    is_plain_read = _pieces(words) - _pieces(
        map(str, words_of([each.cells for each in mismatch.missing if each.group == fact.group]))
    ) <= read and (words == {""} or _pieces(words) & read)
    is_stale = not raced.collided and any(stale_reads(raced, catalogue))
    if writes_otherwise or (is_stale and attempts and (is_granted or fact not in mismatch.extra or not is_plain_read)):
        return Verdict(
            f"{name} acts on what the other has changed, and gets an answer that no serial order gives", True, name
        )
    return Verdict(f"{name} gets an answer that no serial order gives", name=name, by_reading=True)


def stale_reads(outcome: Outcome, catalogue: Catalogues) -> Iterator[tuple[Step, Step]]:
    """Yields each read with each later write of its request, if another actor wrote what it read between the two.

    A read that locks what it reads is not stale, though it may have had to wait for that write.
    """
    steps, kept = outcome.steps, set(committed(outcome.steps))
    for at, read in enumerate(steps):
        ours = (each for each in steps[at + 1 :] if (each.actor, each.request) == (read.actor, read.request))
        if (
            read.access.reads
            and not (read.access.writes or read.meaning.is_queued or (read.access.locks and read.in_transaction))
            and (writes := [e for e in ours if e.access.writes and not e.ends])
        ):
            theirs = (each for each in steps[: steps.index(writes[-1])] if each.actor != read.actor and each in kept)
            if any(
                each.access.writes and catalogue.can_meet(read, each) and _lands_after(each, read, steps)
                for each in theirs
            ):
                yield from ((read, write) for write in writes)


def _lands_after(write: Step, read: Step, steps: Sequence[Step]) -> bool:
    """A write that came before the read is hidden from it until its transaction ends."""
    rest = steps[steps.index(write) :]
    ends = (each for each in rest if each.ends and each.seen.wire.connection == write.seen.wire.connection)
    return steps.index(next(ends, write) if write.in_transaction else write) > steps.index(read)


def _got_further(raced: Outcome, serial: Outcome, answer: Fact, catalogue: Catalogues) -> bool:
    """Whether a request that is refused either way got past a check that stops it serially, as a guess past a limit."""
    assert answer.request is not None
    actor, index = answer.request
    status = raced.operations[actor][index].status
    if raced.collided or status in [each.status for each in serial.operations[actor][index:][:1]]:
        return False
    ours, usual = (_write_labels(committed(run.steps_of(actor, index)), run) for run in (raced, serial))
    return bool(
        ours.keys() - usual.keys() or (ours and status not in _CONFLICTS and any(stale_reads(raced, catalogue)))
    )


def _is_tried_again(raced: Outcome, refusal: Fact) -> bool:
    assert refusal.request is not None
    actor, index = refusal.request
    return any(each.name == refusal.resource.name for each in raced.operations[actor][index + 1 :])


def _has_the_others_data(fact: Fact, words: set[str], raced: Outcome, serial: Sequence[Outcome]) -> bool:
    """Whether it has a word that is the other's alone, and that none of its own steps gave it."""
    assert fact.request is not None
    actor = fact.request[0]

    def said(to_it: bool) -> set[str]:
        answers = (
            each for run in serial for who, own in run.operations.items() if (who == actor) == to_it for each in own
        )
        return words_of([plain(each.body) for each in answers])

    read = _pieces(value for step in raced.steps_of(actor) for value in step.seen.wire.values)
    is_all_read = all(step.seen.wire.has_all_values for step in raced.steps_of(actor) if step.access.reads)
    foreign = (word for word in (words & said(False)) - said(True) if not word.replace(".", "").isdecimal())
    return is_all_read and any(not _pieces([word]) <= read | {"true", "false"} for word in foreign)


def _write_labels(steps: Iterable[Step], outcome: Outcome) -> collections.Counter[str]:
    """Whether a request fills a cache makes no difference to what it has done."""
    caches = filled(outcome)
    return collections.Counter(step.point.label for step in steps if step.access.writes - caches and not step.ends)


def _distinct(steps: Iterable[Step]) -> list[Step]:
    return list({(step.seen.wire.text, *step.seen.wire.parameters): step for step in steps}.values())


def _pieces(texts: Iterable[str | None]) -> set[str]:
    return {piece for text in texts for piece in split(text or "") if any(map(str.isalnum, piece))}
