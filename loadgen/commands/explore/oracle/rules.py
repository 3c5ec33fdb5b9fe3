"""Whether an overlap did something that no serial order of the same requests does."""

import collections
import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from loadgen.commands.explore.conflicts import Catalogues
from loadgen.commands.explore.oracle.amounts import far_off
from loadgen.commands.explore.oracle.answers import BOTH_SUCCEED, Verdict, is_conflict, judge_answers
from loadgen.commands.explore.oracle.expectation import Expectation, Mismatch
from loadgen.commands.explore.oracle.facts import ANSWERS, Fact, Request
from loadgen.commands.explore.oracle.last_writer import histories, is_contradicted, sent_too_late, turned_rows
from loadgen.commands.explore.oracle.losses import given_to_neither, passed_over, taken_unseen
from loadgen.commands.explore.oracle.memory import disordered, left_by_refused, overwrites, spoilt
from loadgen.commands.explore.oracle.shared_calls import shared_calls
from loadgen.commands.explore.oracle.stale_reads import stale_reads
from loadgen.commands.explore.oracle.times import set_too_late, turned_times
from loadgen.commands.explore.oracle.writers import Bond, mixes, overwritten_by_refused
from loadgen.commands.explore.outcome import Failure, Outcome, Step, answer_of, filled, written
from loadgen.commands.explore.schedules import Schedule
from loadgen.stores.access import Resource, Resources, common, total
from loadgen.stores.memory.meaning import WITHOUT_THE_GIL

_ONLY_WITHOUT_THE_GIL = (
    "This Python never switches threads there, but a free-threaded one does, and so does this one once a call comes "
    "between the two."
)
_MAY_BE_A_METRIC = "No task reads that, so it may be only a metric."
_MAY_BE_UNRELATED = "That is harmless only if the two need not fit each other, as with two versions."
_SET_TOO_LATE = "{0} is set after {1}, where one after the other {1} keeps it from being set"
_TAKEN_UNSEEN = "{0} takes from {1} what the other has just added, and answers without it, so that it is lost"
_PASSED_OVER = "{} answers without what the other has just added, and does not hand it out the next time either"
_GIVEN_TO_NEITHER = "neither is handed an item that one after the other the first gets"
_CONTRADICTED = "{} then shows something other than what was written or sent last"
_NEWEST_ROW = "the newest row of {} is not that of the last write"
_MAY_BE_A_LAST_USE = "That is harmless only if nobody minds their order, as with the time of a last use."

Lasting = Literal["left taken", "taken unseen", "passed over", "given to neither", "newest row"]
"""A harm that stays though the stores compare equal: a lock that is kept, a lost item, or rows in the wrong order."""


@dataclass(frozen=True, kw_only=True)
class Anomaly:
    """Any of: `failures` that no serial order has, `resources` in a state that none gives, and `answers` that none
    gives along with that state. `closest` is the comparison with the order that explains the most.
    """

    failures: Sequence[Failure] = ()
    resources: Resources = frozenset()
    answers: Verdict = field(default_factory=Verdict)
    too_many_ok: bool = False
    deadlock: bool = False
    waited_inside: bool = False
    lasting: Lasting | None = None
    closest: Mismatch | None = None
    how: str = ""
    """Says what is wrong with the `resources`, where their values do not show it."""
    caveat: str = ""
    """Says why it is only a warning, though it is harm."""

    @property
    def is_race(self) -> bool:
        """What is not a race is a warning."""
        return bool(self.failures or self.resources or self.answers.is_race) and not self.caveat

    @property
    def group(self) -> Literal["deadlock", "error", "state", "warning"]:
        if self.deadlock:
            return "deadlock"
        if any(failure.kind == "error" for failure in self.failures):
            return "error"
        return "state" if self.is_race else "warning"


@dataclass
class Serial:
    """What the same requests do when none overlaps another. `fewer` are orders without those that were refused.

    `bookkeeping` is what the service writes even for a request that it refuses or that only reads.
    """

    orders: list[Expectation]
    catalogue: Catalogues
    fewer: list[Expectation] = field(default_factory=list)
    bookkeeping: Resources = frozenset()
    failures: Sequence[Failure] = ()
    looked_at: Collection[str] = ()
    with_doubts: bool = False
    """These two say which variables in memory count. See `spoilt`."""
    _disordered: dict[Outcome, Resources] = field(default_factory=dict, init=False)

    @property
    def runs(self) -> list[Outcome]:
        return [run for order in self.orders for run in order.runs]

    def disordered_in(self, run: Outcome) -> Resources:
        """It is the same whichever order the run is compared with."""
        if run not in self._disordered:
            self._disordered[run] = disordered(run, self.runs, self.looked_at)
        return self._disordered[run]


def judge(schedule: Schedule, raced: Outcome, serial: Serial) -> Anomaly | None:
    """Judges a schedule in which requests overlap."""
    anomaly, held = _judge(schedule, raced, serial), raced.held
    if held and not (anomaly and anomaly.is_race):
        anomaly = _by_writers(raced, serial, anomaly)
    if not anomaly and raced.in_memory and (anomaly := _judge(schedule, raced, replace(serial, with_doubts=True))):
        anomaly = replace(anomaly, caveat=_MAY_BE_A_METRIC)
    if not anomaly and held and (times := set_too_late(raced, serial.orders[:2])):
        anomaly = Anomaly(answers=Verdict(_SET_TOO_LATE.format(*times)), caveat=_MAY_BE_A_LAST_USE)
    if anomaly and held and held.in_memory and held.touch.hold == WITHOUT_THE_GIL:
        return replace(anomaly, caveat=_ONLY_WITHOUT_THE_GIL)
    return anomaly


def _by_writers(raced: Outcome, serial: Serial, warning: Anomaly | None) -> Anomaly | None:
    """Two fresh values from two requests also show that they belong together if a later request fares otherwise."""
    if kept := overwritten_by_refused(raced, serial.runs, refusals(raced)) - serial.bookkeeping:
        how = f"{min(kept).name} keeps what the refused request wrote"
        return Anomaly(resources=kept, how=how, closest=min((each.compare(raced) for each in serial.orders), key=len))
    if not (found := mixes(raced, serial.orders, serial.catalogue)):
        return warning
    mix, closest = found[0], min((order.compare(raced) for order in serial.orders), key=len)
    is_noticed = warning and mix.resources <= _read_by_odd_onlookers(raced, closest)
    if mix.bond is Bond.SHOWN or (mix.bond is Bond.UNKNOWN and is_noticed):
        return Anomaly(resources=mix.resources, how=f"{mix}, though they belong together", closest=closest)
    if mix.bond is Bond.UNLIKELY and not warning:
        return Anomaly(answers=Verdict(str(mix)), caveat=_MAY_BE_UNRELATED)
    return warning


def _judge(schedule: Schedule, raced: Outcome, serial: Serial) -> Anomaly | None:
    failures = _new_failures(schedule, raced, serial.failures)
    if raced.hung:
        return Anomaly(failures=failures, deadlock=True) if failures else None
    if any(failure.kind == "error" for failure in failures):
        return Anomaly(failures=failures, deadlock=any(step.meaning.lost_a_deadlock for step in raced.steps))
    if schedule.crowd and any(len(own) > 1 for own in raced.operations.values()):
        return None  # The requests of a crowd of such tasks have too many serial orders to try.
    mismatches = [order.compare(raced) for order in serial.orders]
    compared = [(_state(each, raced, serial) | sent_too_late(each, serial.orders), each) for each in mismatches]
    is_stale = _late_work_may_be_stale(raced, serial)
    # An order in which a request comes before one that had ended when it began explains all, or it explains nothing.
    compared = [
        each for each in compared if not (is_stale or any(each)) or _keeps_order(each[1].expected.runs[0], raced)
    ] or compared
    fitting = [mismatch for state, mismatch in compared if not state]
    if not failures and any(state and _is_as_good(state, each, fitting, raced, serial) for state, each in compared):
        return None
    if refused := losers(raced, serial.runs):
        fewer = (order.compare(raced) for order in serial.fewer)
        fitting += [each for each in fewer if _only_bookkeeping_differs(each, raced, compared, serial)]
        if not failures and _lost_cleanly_in_a_longer_task(schedule, raced, refused, compared, serial):
            return None
    resources, closest = min(compared, key=lambda each: (len(each[0]), len(each[1]), not each[0] & each[1].reordered))
    verdicts = [(judge_answers(raced, each, serial.runs, serial.catalogue), each) for each in fitting]
    answers = Verdict()
    if verdicts and all(verdict.weight for verdict, _ in verdicts) and not raced.collided:
        # Of two orders, each may blame another answer. The one to judge is that of the request whose read was stale.
        stale = {(read.actor, read.request) for read in _stale(raced, serial)}
        verdicts = [each for each in verdicts if any(fact.request in stale for fact in each[1].extra)] or verdicts
    if verdicts:
        resources, (answers, closest) = frozenset(), min(verdicts, key=lambda each: each[0].weight)
        if answers.weight == 1 and not failures and (lasting := _lasting(answers, raced, closest, serial)):
            return lasting
    if not (failures or resources or answers.weight):
        return None
    too_many_ok = all(_accepted(raced) > _accepted(run) for run in serial.runs)
    return Anomaly(failures=failures, resources=resources, answers=answers, too_many_ok=too_many_ok, closest=closest)


def judge_between_requests(schedule: Schedule, raced: Outcome, serial: Serial) -> Anomaly | None:
    """B ran between two of A's requests. Many outcomes of that are right, though neither whole order gives them.

    It is a race if a check fails, or if A wrote something on the strength of what an earlier request of its own read.
    """
    pair, index = schedule.pair, schedule.request or 0
    failures = _new_failures(schedule, raced, serial.failures)
    own = [step for step in raced.all_steps if step.actor == pair.a and not (step.in_memory and step.touch.only_adds)]
    earlier = total(step.access for step in own if step.request < index)
    carried = common(earlier.reads - earlier.writes, total(e.access for e in own if e.request == index).writes)
    if not carried or pair.has_twin or _newly_refused(raced, serial.runs):
        return Anomaly(failures=failures) if failures else None
    too_many_ok = all(_accepted(raced) > _accepted(run) for run in serial.runs)
    closest = min((order.compare(raced) for order in serial.orders), key=lambda each: len(_state(each, raced, serial)))
    disputed = _state(serial.orders[0].compare(other := serial.orders[1].runs[-1]), other, serial)
    disputed |= {fact.resource for fact in serial.orders[0].compare(other).in_memory}
    resources = common(carried, _state(closest, raced, serial) - (frozenset() if too_many_ok else disputed))
    if not (failures or resources or too_many_ok):
        return None
    answers = Verdict(BOTH_SUCCEED, True) if too_many_ok else Verdict()
    return Anomaly(failures=failures, resources=resources, answers=answers, too_many_ok=too_many_ok, closest=closest)


def losers(raced: Outcome, serial: Sequence[Outcome]) -> list[Request]:
    """Gives the requests that were told of a conflict, and that some serial order accepts."""
    return [(actor, at) for actor, at in _newly_refused(raced, serial) if is_conflict(raced.operations[actor][at])]


def _late_work_may_be_stale(raced: Outcome, serial: Serial) -> bool:
    """Such work may undo a newer request. An order in which that request came first is then no excuse.

    What the service's own thread had read of its memory may not have been seen.
    """
    if not (raced.held and raced.held.later):
        return False
    is_overtaken_by_a_request = not (raced.held.seen.by_worker or any(step.later for step in raced.meanwhile))
    return is_overtaken_by_a_request or any(read.later for read in _stale(raced, serial))


def _stale(raced: Outcome, serial: Serial) -> list[Step]:
    """Gives the reads, in a store or in memory, on which a write rests though the other had changed what they read."""
    in_memory = (two for two in overwrites(raced) if not two[1].touch.only_adds)
    return [read for read, _ in (*stale_reads(raced, serial.catalogue), *in_memory)]


def _lasting(warning: Verdict, raced: Outcome, closest: Mismatch, serial: Serial) -> Anomaly | None:
    """An answer that differs only by what it read is a race after all, if no later read will put it right."""

    def race(what: str, lasting: Lasting) -> Anomaly:
        return Anomaly(answers=Verdict(what, True, warning.name), closest=closest, lasting=lasting)

    if source := taken_unseen(raced, closest, serial.catalogue):
        return race(_TAKEN_UNSEEN.format(warning.name, source.name), "taken unseen")
    if not raced.held:
        return None
    if passed_over(raced, serial.runs, warning.name):
        return race(_PASSED_OVER.format(warning.name), "passed over")
    if given_to_neither(raced, serial.runs):
        return race(_GIVEN_TO_NEITHER, "given to neither")
    if not (read := _read_by_odd_onlookers(raced, closest)):
        return None
    dated = histories(serial.orders) & frozenset().union(*turned_times(raced, [closest.expected]))
    if tables := common(turned_rows(raced, serial.orders) | dated, read):
        return race(_NEWEST_ROW.format(min(tables).name), "newest row")
    return race(_CONTRADICTED.format(warning.name), "newest row") if is_contradicted(closest, serial.orders) else None


def _read_by_odd_onlookers(raced: Outcome, closest: Mismatch) -> Resources:
    """Gives what was read by the requests that ran afterwards and were answered otherwise than in that order."""
    later = (fact.request for fact in closest.extra if fact.request and fact.request[0].is_onlooker)
    return total(raced.access(*request) for request in later).reads


def _is_as_good(
    state: Resources, mismatch: Mismatch, fitting: Sequence[Mismatch], raced: Outcome, serial: Serial
) -> bool:
    """Whether that order has the race's answers, and a state that cannot be told from that of an order which fits.

    It then differs from the race only in what the other order has shown to vary.
    """
    runs = mismatch.expected.runs
    if mismatch.relinked or mismatch.reordered or any(fact.request for fact in (*mismatch.extra, *mismatch.missing)):
        return False

    def differs(between: Mismatch, run: Outcome) -> bool:
        """No variable counts as spoilt in a serial run, so those that the race has spoilt are looked at here."""
        return bool(_state(between, run, serial) or state & {fact.resource for fact in between.in_memory})

    return _keeps_order(runs[0], raced) and any(
        not any(differs(each.expected.compare(run), run) for run in runs) for each in fitting
    )


def _keeps_order(serial: Outcome, raced: Outcome) -> bool:
    """Whether each two requests of different actors that did not overlap in the race are in the same order."""
    if len(raced.operations) < 2 or any(actor.seat > 0 for actor in raced.operations):
        return True
    ours, theirs = (
        list(zip(own, serial.operations.get(actor, ()), strict=False))
        for actor, own in list(raced.operations.items())[:2]
    )
    return not any(
        one[0].finished < other[0].sent and other[1].finished < one[1].sent
        for two in itertools.product(ours, theirs)
        for one, other in (two, two[::-1])
    )


def _state(mismatch: Mismatch, raced: Outcome, serial: Serial) -> Resources:
    """Gives the stored state and the effects that differ. A cache that lacks an entry is not wrong."""
    caches = frozenset().union(*map(filled, [raced, *mismatch.expected.runs]))
    extra = {
        fact.resource for fact in mismatch.extra if fact.resource not in caches or _is_served(fact, mismatch, serial)
    }
    missing = {fact.resource for fact in mismatch.missing if fact.resource not in caches or fact.verb == "removed"}
    signals = raced.signals - {fact.resource for fact in (*mismatch.extra, *mismatch.missing) if fact.verb != "sent"}
    harmless = signals | shared_calls(mismatch)
    extra, missing = extra - harmless, missing - harmless
    extra |= far_off(mismatch, raced, serial.catalogue)
    in_memory = spoilt(mismatch, raced, serial.runs, serial.looked_at, serial.with_doubts)
    in_memory |= serial.disordered_in(raced)
    return frozenset(each for each in {*extra, *missing, *mismatch.relinked} if each.store != ANSWERS) | in_memory


def _is_served(entry: Fact, mismatch: Mismatch, serial: Serial) -> bool:
    """Whether a later request would find this entry of a cache. It would not under a key of an older version."""
    assert entry.change is not None

    def asked_last(run: Outcome) -> list[list[str | None]]:
        last = run.steps_of(run.steps[-1].actor) if run.steps else []
        return [step.seen.wire.parameters for step in last if entry.resource in step.access.reads and step.only_reads]

    key, runs = entry.change.key[0], [mismatch.expected.runs[-1], *serial.runs]
    asked = next(filter(None, map(asked_last, runs)), [])
    is_fixed = any(key in step.seen.wire.parameters for run in serial.runs for step in run.steps)
    return entry.verb != "removed" and not (is_fixed and asked and all(key not in each for each in asked))


def _only_bookkeeping_differs(
    without: Mismatch, raced: Outcome, compared: Sequence[tuple[Resources, Mismatch]], serial: Serial
) -> bool:
    """Whether the state is as if the refused requests had not been sent. What they count must add up, though."""
    if left_by_refused(without, raced, serial.runs, serial.looked_at) - serial.bookkeeping:
        return False
    unlike_any = frozenset.intersection(*(state for state, _ in compared))
    if not any({*refusals(run)} == {*refusals(raced)} for run in serial.runs):
        # No serial order shows what such a refusal writes. Only what was read and then changed can have been lost.
        read = total(step.access for step in raced.steps if step.only_reads).reads
        unlike_any &= read & {
            fact.resource
            for fact in without.facts
            if fact.verb == "changed" or fact.may_be_half_an_update or _expires(fact.cells)
        }
    elif not raced.collided and any(unlike_any & written(raced.steps_of(actor)) for actor, _ in refusals(raced)):
        return False  # That order lacks the whole task, and so also what its accepted requests wrote.
    return _state(without, raced, serial) <= _bookkeeping(without, serial) - unlike_any


def _bookkeeping(mismatch: Mismatch, serial: Serial) -> set[Resource]:
    expiring = {fact.resource for fact in mismatch.facts if _expires(fact.cells)}
    return expiring.union(serial.bookkeeping, *(order.only_times_change() for order in serial.orders))


def _expires(cells: dict[str, object]) -> bool:
    return cells.get("expires") is not None and "value" in cells


def _lost_cleanly_in_a_longer_task(
    schedule: Schedule,
    raced: Outcome,
    refused: Sequence[Request],
    compared: Sequence[tuple[Resources, Mismatch]],
    serial: Serial,
) -> bool:
    """A task goes its own way after a refusal, and no serial order shows that way. So only the request is judged."""
    if all(len(own) == 1 for run in (raced, *serial.runs) for own in run.operations.values()):
        return False
    if any({*refusals(run)} == {*refusals(raced)} for run in serial.runs):
        return False
    if raced.collided:  # Whose each step was is only a guess here. The schedules with a hold have judged such refusals.
        return True
    held, mismatch = (schedule.pair.a, schedule.request or 0), compared[0][1]
    stored = {fact.resource for fact in mismatch.facts} - _bookkeeping(mismatch, serial)
    ours = total(run.access(*held) for run in (raced, *serial.runs))
    return any(
        (request == held or total(run.access(*request) for run in (raced, *serial.runs)).conflicts(ours))
        and not written(raced.steps_of(*request)) & stored
        for request in refused
    )


def _new_failures(schedule: Schedule, raced: Outcome, serial: Iterable[Failure]) -> list[Failure]:
    """A task's asserts may take it that nobody else is using its account, so with a twin they do not count."""
    known = {failure[:2] for failure in serial}
    fresh = (failure for failure in raced.failures if failure[:2] not in known)
    return [
        failure for failure in fresh if not (any(actor.twin for actor in schedule.actors) and failure.kind == "assert")
    ]


def _accepted(outcome: Outcome) -> int:
    """Counts the requests that may write and were accepted."""
    operations = (each for own in outcome.operations.values() for each in own)
    return collections.Counter(answer_of(each) for each in operations if each.method not in ("GET", "HEAD"))["ok"]


def refusals(outcome: Outcome) -> list[Request]:
    requests = ((actor, *each) for actor, own in outcome.operations.items() for each in enumerate(own))
    return [(actor, index) for actor, index, operation in requests if answer_of(operation) == "refused"]


def _newly_refused(raced: Outcome, serial: Sequence[Outcome]) -> list[Request]:
    """A crowd's serial order has its refusals at the end, though any of its members could have been first."""
    always = set.intersection(*({*refusals(each)} for each in serial))
    return [(actor, index) for actor, index in refusals(raced) if actor.seat > 0 or (actor, index) not in always]
