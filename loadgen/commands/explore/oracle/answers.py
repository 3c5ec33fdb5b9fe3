"""Judges the answers of an overlap whose stored state and effects are those of a serial order."""

import collections
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from loadgen.commands.explore.conflicts import Catalogues
from loadgen.commands.explore.oracle.expectation import Mismatch
from loadgen.commands.explore.oracle.facts import Fact, plain
from loadgen.commands.explore.oracle.leaks import in_scratch, is_refilled_for_the_other
from loadgen.commands.explore.oracle.memory import (
    acted_on_a_stale_read,
    leaked_reads,
    overwrites,
    reads_the_others_writes,
)
from loadgen.commands.explore.oracle.patterns import is_telling, leaves_of, value_at, words_of
from loadgen.commands.explore.oracle.stale_reads import stale_reads
from loadgen.commands.explore.outcome import Outcome, Step, answer_of, committed, filled
from loadgen.history.operation import Operation
from loadgen.stores.access import common
from loadgen.stores.tokens import ISO_TIME, as_time, split

BOTH_SUCCEED = "both succeed, where one after the other one is refused"
_CONFLICTS = frozenset({409, 412, 423, 429})


class Verdict(NamedTuple):
    """`what` is a clause on what is wrong, and is empty if nothing is. If it is not a race, it is a warning.

    A wrong answer is `unexplained` if nothing that the two are meant to share in the stores can have caused it.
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
        or ((operation.status or 0) < 400 and not operation.sent_to_login)
    )


def judge_answers(raced: Outcome, mismatch: Mismatch, serial: Sequence[Outcome], catalogue: Catalogues) -> Verdict:
    """Gives the worst that can be said of any answer."""
    facts = [fact for fact in mismatch.extra if fact.request]
    if not facts:
        facts = [fact for fact in mismatch.facts if fact.request and fact.resource in mismatch.relinked]
    judged = [_OddAnswer(fact, raced, mismatch, serial, catalogue).judge() for fact in facts]
    return max(judged, key=lambda verdict: verdict.weight, default=Verdict())


class _OddAnswer:
    """An answer that the serial order does not give. `_usual` are those that it gives in its place."""

    def __init__(
        self, fact: Fact, raced: Outcome, mismatch: Mismatch, serial: Sequence[Outcome], catalogue: Catalogues
    ) -> None:
        assert fact.request is not None
        self._fact, self._raced, self._serial, self._catalogue = fact, raced, serial, catalogue
        (self._actor, self._index), self._name = fact.request, fact.resource.name
        self._operation, self._order = raced.operations[self._actor][self._index], mismatch.expected.runs[0]
        self._is_relinked, self._words = fact not in mismatch.extra, mismatch.words.get(fact, {""})
        self._usual = [each for each in mismatch.missing if each.group == fact.group]
        # A crowd's members are not told apart, so it counts only how many of them fare otherwise.
        ours = _answers((each for each in mismatch.extra if each.group == fact.group), raced)
        usual, own = _answers(self._usual, self._order), answer_of(self._operation)
        self._usually = {own} if 0 < ours[own] <= usual[own] else set(usual - ours)
        # In a collision it is only a guess whose each step was, so the serial runs tell what a request does.
        self._runs = [*serial] if raced.collided and not self._actor.is_onlooker else [raced]
        runs = [raced, self._order, *serial]
        self._taken_up = {step for run in runs for step in run.taken_up}
        if raced.collided and (shapes := {step.meaning.shape for run in serial for step in run.taken_up}):
            self._taken_up = {step for run in runs for step in run.steps if step.meaning.shape in shapes}
        self._attempts = self._write_labels(self._steps_in(self._runs[0]), raced)

    def judge(self) -> Verdict:
        # That a redirect leads to a log-in page is a guess, and a request that then writes more has been accepted.
        is_let_in = self._operation.sent_to_login and not self._raced.collided and self._commits_more()
        if answer_of(self._operation) != "ok" and not is_let_in:
            return self._judge_refusal()
        if "refused" in self._usually and (self._attempts or self._operation.method != "GET"):
            return self._judge_second_success()
        if len(self._raced.operations) == 1:
            return Verdict()  # It overlapped only its own job, and its answer may well say how far that has got.
        foreign = set(filter(is_telling, self._the_others_words(set.union)))
        if self._came_through_scratch(foreign):
            what = f"{self._name} is shown the other's data, through a key or a table that both fill anew"
            return Verdict(what, True, self._name, unexplained=True)
        what = f"{self._name} gets an answer that no serial order gives"
        acted_in_memory = acted_on_a_stale_read(self._raced, self._actor, self._index, self._serial)
        is_leak = any((read.actor, read.request) == self._fact.request for read in leaked_reads(self._raced))
        is_leak = is_leak or self._never_read(foreign)
        if not acted_in_memory and (is_leak or not self._meets_the_other()):
            return Verdict(f"{what}, and that nothing in the stores explains", True, self._name, unexplained=True)
        if (
            acted_in_memory
            or self._writes_otherwise()
            or (self._attempts and self._is_stale() and (self._drops_an_item() or self._works_on_its_reads()))
            or (self._adds_after_a_stale_read() and self._works_on_its_reads())
        ):
            what = f"{self._name} acts on what the other has changed, and gets an answer that no serial order gives"
            return Verdict(what, True, self._name)
        if self._takes_what_is_gone():
            return Verdict("both are handed what one after the other only the first gets", True, self._name)
        if self._shares_a_ticket():
            return Verdict(
                "both are handed the same value, where one after the other each gets its own", True, self._name
            )
        return Verdict(what, name=self._name, by_reading=not self._actor.is_onlooker)

    def _judge_refusal(self) -> Verdict:
        name, status, may_write = self._name, self._operation.status, self._operation.method != "GET"
        if "refused" in self._usually and self._got_further():
            return Verdict(f"{name} gets as far as {status}, where serially it is stopped sooner", True, name)
        if cookies := self._cookies_of_success():
            return Verdict(f"{name} is refused with {status}, but is given the cookie {min(cookies)}", True, name)
        if is_conflict(self._operation):
            # Had it left nothing, the order without it would fit, and there no answer is expected of it.
            is_tried_again = any(each.name == name for each in self._raced.operations[self._actor][self._index + 1 :])
            if "ok" in self._usually and may_write and not is_tried_again:
                return Verdict(f"{name} is refused with {status}, but has taken effect", True, name)
            return Verdict()
        if self._is_relinked or any(each.cells["status"] == str(status) for each in self._usual):
            return Verdict(f"{name} is refused in another way than serially", name=name)
        return Verdict(f"{name} is refused with {status}, which no serial order gives", may_write, name)

    def _cookies_of_success(self) -> set[str]:
        """Gives those of its cookies that serially come with a success, and never with a refusal."""
        given: dict[str, set[str]] = {}
        for run in self._serial:
            for (actor, index), head in run.heads.items():
                if (operation := run.operations[actor][index]).name == self._name:
                    given.setdefault(answer_of(operation), set()).update(head.cookies)
        own = {name for name, value in self._fact.cells["cookies"].items() if value}
        return (own & given.get("ok", set())) - given.get("refused", own)

    def _judge_second_success(self) -> Verdict:
        """A second DELETE of one thing that is told 204 instead of 404 has got what it asked for."""
        paths = {each.path for own in self._raced.operations.values() for each in own if each.method == "DELETE"}
        if self._operation.method == "DELETE" and len(paths) == 1:
            return Verdict(f"both {self._name} succeed, where one after the other one is refused", name=self._name)
        return Verdict(BOTH_SUCCEED, True, self._name)

    def _steps_in(self, run: Outcome) -> list[Step]:
        return run.steps_of(self._actor, self._index)

    def _steps_so_far(self) -> list[Step]:
        steps = (step for run in self._runs for step in run.steps_of(self._actor))
        return [step for step in steps if step.access.touched and step.request <= self._index]

    def _is_stale(self) -> bool:
        """The schedules with a hold have judged stale reads, so a collision's are not looked for."""
        stale = () if self._raced.collided else stale_reads(self._raced, self._catalogue)
        return any(write not in self._taken_up for _, write in stale)

    def _adds_after_a_stale_read(self) -> bool:
        """An addition in memory loses nothing, so it is judged by its answer, as a write to a store is."""
        stale = () if self._raced.collided else overwrites(self._raced)
        return any(read.touch.decides and write not in self._taken_up for read, write in stale)

    def _meets_the_other(self) -> bool:
        steps = (step for run in (*self._runs, *self._serial) for step in run.steps)
        writes = _distinct(step for step in steps if step.actor != self._actor and step.access.writes)
        in_stores = any(self._catalogue.meeting(_distinct(self._steps_so_far()), writes))
        return in_stores or reads_the_others_writes([*self._runs, *self._serial], self._actor)

    def _writes_otherwise(self) -> bool:
        raced, order = self._raced, self._order
        if raced.collided:
            ours, usual = (self._write_labels(committed(run.steps), run) for run in (raced, order))
            # What a refused request may write has been judged with the state, against an order without that request.
            return bool(usual - ours) if len(order.operations) < len(raced.operations) else ours != usual
        return self._attempts.keys() != self._write_labels(self._steps_in(order), order).keys()

    def _got_further(self) -> bool:
        """Whether a request that is refused either way got past a check that stops it serially, such as a limit."""
        status = self._operation.status
        if self._raced.collided or any(each.cells["status"] == str(status) for each in self._usual):
            return False
        return self._commits_more() or bool(
            self._commits(self._raced) and status not in _CONFLICTS and self._is_stale()
        )

    def _commits(self, run: Outcome) -> set[str]:
        return set(self._write_labels(committed(self._steps_in(run)), run))

    def _commits_more(self) -> bool:
        return bool(self._commits(self._raced) - self._commits(self._order))

    def _works_on_its_reads(self) -> bool:
        """Whether more differs in it than values that its steps read. A cookie is a grant, and never such a value.

        A GET grants nothing else, so it may also show what it has worked out from them, such as their number.
        """
        cookies = self._fact.cells["cookies"].keys()
        if self._is_relinked or any(each.cells["cookies"].keys() != cookies for each in self._usual):
            return True
        read, odd = self._newly_read(), _pieces(self._words)
        usual = _pieces(words_of([each.cells for each in self._usual]))
        repeats = odd - usual <= read and (self._words == {""} or bool(odd & read))
        return not repeats and self._operation.method != "GET"

    def _newly_read(self) -> set[str]:
        """Gives the values that it reads more often than in that order. Another may be in its answer by chance."""

        def counted(run: Outcome) -> collections.Counter[str]:
            own = (step for step in run.all_steps if step.actor == self._actor and step.request <= self._index)
            reads = (step for step in own if not step.in_memory or step.touch.looks)
            return collections.Counter(
                piece for step in reads for each in step.seen.wire.values for piece in _pieces([each])
            )

        return set(counted(self._raced) - counted(self._order))

    def _drops_an_item(self) -> bool:
        """Whether what it is serially told has left the store, and nobody is told."""
        gone = set[str]()
        for change in (change for change in self._raced.changes if change.before):
            if not change.after or (change.form == "key" and not isinstance(change.after["value"], str)):
                gone |= words_of(plain(change.before)) - words_of(plain(change.after))
        told = words_of([plain(each.body) for own in self._raced.operations.values() for each in own])
        dropped = (words_of([each.cells["body"] for each in self._usual]) & gone) - told
        return any(map(is_telling, dropped))

    def _takes_what_is_gone(self) -> bool:
        """Whether both are handed a stored value that the first uses up, so that the second changes nothing."""
        others = [each for each in self._raced.operations if each != self._actor and not each.is_onlooker]
        if not (others and others[0].task == self._actor.task and self._attempts and self._is_stale()):
            return False
        told = words_of([plain(each.body) for each in self._raced.operations[others[0]]])
        usual = (step for step in self._steps_in(self._order) if not step.access.writes)
        found = _pieces(words_of(plain([step.seen.wire.values for step in usual])))
        for change in (change for change in self._raced.changes if change.before):
            after = plain(change.after)
            for path, old in leaves_of(plain(change.before)):
                new = value_at(after, path)
                is_twice_told = old is not None and old != new and words_of(old) & self._words & told
                if is_twice_told and _pieces(words_of(new or [])) <= found and not _pieces([old]) <= found:
                    return True
        return False

    def _shares_a_ticket(self) -> bool:
        """Whether it is handed the same value as the other, by a stale read of a stored value that is then replaced.

        An answer with more of that read in it shows a record, in which a count may be a little old, as in any GET.
        """
        if self._raced.collided or self._operation.method == "GET":
            return False
        others = (each for actor, own in self._raced.operations.items() if actor != self._actor for each in own)
        bodies = [plain(each.body) for each in others if each.name == self._name]
        own = self._fact.cells["body"]
        shared = (words_of(text) & words_of(value_at(body, path)) for path, text in leaves_of(own) for body in bodies)
        told, odd = _pieces(words_of(own)), _pieces(self._words & set[str]().union(*shared))
        stale = (*stale_reads(self._raced, self._catalogue), *overwrites(self._raced)) if odd else ()
        kept = set(committed(self._raced.all_steps)) - self._taken_up
        return any(
            not (read.in_memory and read.touch.begins_to_add)
            and common(read.access.reads, write.access.writes)
            and write in kept
            and (taken := told & _values_read([read]))
            and taken <= odd & _replaced(self._raced, read)
            for read, write in stale
        )

    def _the_others_words(self, of_runs: Callable[..., set[str]]) -> set[str]:
        """Gives the words in it that serially only the other is told. `of_runs` joins what it is told in each run."""

        def told(run: Outcome, is_own: bool) -> set[str]:
            own = (each for actor, each in run.operations.items() if (actor == self._actor) == is_own)
            return words_of([plain(each.body) for operations in own for each in operations])

        if self._raced.collided:
            return set()
        theirs = self._words & of_runs(*(told(run, False) for run in self._serial))
        return theirs.difference(*(told(run, True) for run in self._serial))

    def _came_through_scratch(self, foreign: set[str]) -> bool:
        runs = self._raced, self._serial, self._actor
        if foreign and foreign & in_scratch(*runs):
            return True
        return bool(theirs := self._the_others_words(set.intersection)) and is_refilled_for_the_other(*runs, theirs)

    def _never_read(self, words: set[str]) -> bool:
        """Whether it is sure of one of these words that none of the actor's own steps gave it."""
        steps = self._raced.steps_of(self._actor)
        is_all_known = all(step.seen.wire.has_all_values for step in steps if step.access.reads)
        return is_all_known and not _pieces(words) <= _values_read(steps) | {"true", "false"}

    def _write_labels(self, steps: Iterable[Step], run: Outcome) -> collections.Counter[str]:
        """Whether a request fills a cache makes no difference to what it has done."""
        caches = filled(run)
        writes = (step for step in steps if step.access.writes - caches and not (step.ends or step in self._taken_up))
        return collections.Counter(step.point.label for step in writes)


def _replaced(run: Outcome, read: Step) -> set[str]:
    """Gives the values that it read and that are no longer stored. The size of a collection never was."""
    gone = set[str]()
    for change in run.variables if read.in_memory else run.changes:
        # In memory, a step and a change may name one variable differently.
        if read.in_memory or common(frozenset({change.resource}), read.access.reads):
            before, after = ({*leaves_of(plain(each))} for each in (change.before, change.after))
            gone |= {text for _, text in before - after}
    return _pieces(gone & (words_of(plain(read.seen.wire.values)) | {*read.seen.wire.values}))


def _answers(facts: Iterable[Fact], run: Outcome) -> collections.Counter[str]:
    requests = ((run.operations[fact.request[0]], fact.request[1]) for fact in facts if fact.request)
    return collections.Counter(answer_of(own[index]) for own, index in requests if index < len(own))


def _values_read(steps: Iterable[Step]) -> set[str]:
    return _pieces(value for step in steps for value in step.seen.wire.values)


def _distinct(steps: Iterable[Step]) -> list[Step]:
    return list({(step.seen.wire.text, *step.seen.wire.parameters): step for step in steps}.values())


def _pieces(texts: Iterable[str | None]) -> set[str]:
    return {_as_value(piece) for text in texts for piece in split(text or "") if any(map(str.isalnum, piece))}


def _as_value(piece: str) -> str:
    """A store and an answer spell one time or one fraction in different ways."""
    if re.fullmatch(ISO_TIME, piece):
        return str(as_time(piece, 0) or piece)
    return piece.rstrip("0").rstrip(".") if re.fullmatch(r"\d+\.\d+", piece) else piece
