"""Whether an interleaving did something that no serial order of the same requests does."""

import collections
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from loadgen.commands.explore.oracle.numbering import only_numbers_differ
from loadgen.commands.explore.oracle.state import Comparer
from loadgen.commands.explore.outcome import Failure, Outcome, Step, answer_of
from loadgen.commands.explore.schedules import Actor, Schedule
from loadgen.stores.access import Access, Resource, Resources, common, total
from loadgen.stores.kinds import KINDS

_AUDIT = re.compile(r"audit(?!or|ion)", re.IGNORECASE)
_LOG = re.compile(r"(^|_)(logs?|logentry|history|historical\w+)$", re.IGNORECASE)
# A second DELETE that is told 204 instead of 404 got what it asked for.
_HARMLESS_TWICE = frozenset({"DELETE", "GET", "HEAD"})


@dataclass(frozen=True, kw_only=True)
class Anomaly:
    """Any of: `failures` that no serial order has, `resources` in a state that none gives, and requests that
    succeeded more often than in any, by name.
    """

    failures: Sequence[Failure] = ()
    resources: Resources = frozenset()
    too_many_ok: Sequence[str] = ()
    deadlock: bool = False

    @property
    def group(self) -> Literal["deadlock", "error", "state"]:
        if self.deadlock:
            return "deadlock"
        return "error" if any(failure.kind == "error" for failure in self.failures) else "state"


@dataclass(frozen=True)
class Ruling:
    anomaly: Anomaly | None = None
    note: str | None = None


@dataclass
class Serial:
    """Runs of the same pair in which no two requests overlapped. In `whole`, one task ended before the other began.

    `alone` has, for each actor, runs of just that one.
    """

    whole: list[Outcome]
    mixed: list[Outcome] = field(default_factory=list)
    alone: dict[Actor, list[Outcome]] = field(default_factory=dict)

    @property
    def all(self) -> list[Outcome]:
        return self.whole + self.mixed


def judge(schedule: Schedule, raced: Outcome, serial: Serial, comparer: Comparer) -> Ruling:
    """For a schedule with a hold."""
    failures = _new_failures(schedule, raced, serial.all)
    if raced.hung:
        return Ruling(Anomaly(failures=failures, deadlock=True) if failures else None)
    if any(failure.kind == "error" for failure in failures):
        deadlock = any(step.meaning.lost_a_deadlock for step in raced.steps)
        return Ruling(Anomaly(failures=failures, deadlock=deadlock))
    differences = {each: _differing(raced, each, comparer) for each in serial.all}
    resources, too_many = min(differences.values(), key=len), _too_many_ok(schedule, raced, serial.all)
    note = None
    if resources and (refused := _cleanly_refused(raced, serial, comparer)):
        resources, note = frozenset(), f"{refused} was refused, with no effect, where serially it is not"
    elif resources and any(_only_logs_differ(found, raced, each, comparer) for each, found in differences.items()):
        resources, note = frozenset(), f"only the rows of {', '.join(sorted(r.name for r in resources))} differ"
    elif resources and any(only_numbers_differ(found, raced, each, comparer) for each, found in differences.items()):
        resources, note = frozenset(), "new rows were numbered in another order than serially"
    if failures or resources or too_many:
        return Ruling(Anomaly(failures=failures, resources=resources, too_many_ok=too_many))
    return Ruling(note=note or _other_answer(raced, serial.all))


def judge_between_requests(schedule: Schedule, raced: Outcome, serial: Serial, comparer: Comparer) -> Ruling:
    """B ran between two of A's requests. Many outcomes of that are right, and that neither whole order gives.

    It is a race if a check fails, or if A wrote something on the strength of what an earlier request of its own read.
    """
    pair, index = schedule.pair, schedule.request or 0
    failures = _new_failures(schedule, raced, serial.whole)
    earlier = total(raced.access(pair.a, request) for request in range(index))
    carried = common(earlier.reads - earlier.writes, raced.access(pair.a, index).writes)
    resources: Resources = frozenset()
    too_many: list[str] = []
    if carried and not pair.has_twin and not _newly_refused(raced, serial.whole):
        too_many = _too_many_ok(schedule, raced, serial.whole)
        differing = min((_differing(raced, each, comparer) for each in serial.whole), key=len)
        disputed = frozenset().union(*(comparer.differing(serial.whole[0], each) for each in serial.whole))
        resources = common(carried, differing if too_many else differing - disputed)
    if failures or resources or too_many:
        return Ruling(Anomaly(failures=failures, resources=resources, too_many_ok=too_many))
    return Ruling()


def filled(outcome: Outcome) -> Resources:
    """The keys that a request missed, and then set after reading another store: they are a cache."""
    found: set[Resource] = set()
    missed: dict[tuple[Actor, int], set[Resource]] = collections.defaultdict(set)
    fetched: dict[tuple[Actor, int], set[Resource]] = collections.defaultdict(set)
    for step in outcome.steps:
        wire, request = step.seen.wire, (step.actor, step.request)
        if not KINDS[wire.store].is_cache and step.access.reads:
            fetched[request] |= missed[request]
        elif step.meaning.can_fill:
            found |= fetched[request] & step.access.writes
        elif not step.access.writes and not wire.rows:
            missed[request] |= step.access.reads
    return frozenset(found)


def _new_failures(schedule: Schedule, raced: Outcome, serial: Iterable[Outcome]) -> list[Failure]:
    """A task's asserts may take it that nobody else is using its account, so with a twin they do not count."""
    known = {failure[:2] for each in serial for failure in each.failures}
    fresh = (failure for failure in raced.failures if failure[:2] not in known)
    return [failure for failure in fresh if not (schedule.pair.has_twin and failure.kind == "assert")]


def _differing(raced: Outcome, serial: Outcome, comparer: Comparer) -> Resources:
    """A cache that lacks an entry is not wrong."""
    differing = comparer.differing(raced, serial)
    if caches := differing & (filled(raced) | filled(serial)):
        kept = {(fact.resource, fact.text) for fact in comparer.facts(serial)}
        facts = (fact for fact in comparer.facts(raced) if fact.verb != "removed")
        differing -= caches - {fact.resource for fact in facts if (fact.resource, fact.text) not in kept}
    return differing


def _count(outcome: Outcome, answer: str) -> collections.Counter[tuple[str, str]]:
    operations = (each for own in outcome.operations.values() for each in own)
    return collections.Counter((each.name, each.method) for each in operations if answer_of(each) == answer)


def _too_many_ok(schedule: Schedule, raced: Outcome, serial: Sequence[Outcome]) -> list[str]:
    def writes(outcome: Outcome) -> int:
        return sum(count for (_, method), count in _count(outcome, "ok").items() if method not in ("GET", "HEAD"))

    ok, refused = _count(raced, "ok"), [_count(each, "refused") for each in serial]
    # Where each of two requests shuts out the other, neither name is ok more often than it can be, but the two are.
    if all(refused) and not _count(raced, "refused"):
        names = {name for each in refused for name in each if name in ok}
    elif all(writes(raced) > writes(each) for each in serial):
        names = {name for name in ok for each in serial if ok[name] > _count(each, "ok")[name]}
    else:
        names = {n for n in ok if all(ok[n] > _count(each, "ok")[n] and _count(each, "refused")[n] for each in serial)}
    harmless = _HARMLESS_TWICE if schedule.pair.has_twin else _HARMLESS_TWICE - {"DELETE"}
    return sorted({name for name, method in names if method not in harmless or _writes_by_get(raced, name, method)})


def _writes_by_get(raced: Outcome, name: str, method: str) -> bool:
    return method == "GET" and any(
        _effects(raced.steps_of(actor, index)) - filled(raced)
        for actor, own in raced.operations.items()
        for index, operation in enumerate(own)
        if operation.name == name
    )


def _refusals(outcome: Outcome) -> Iterator[tuple[Actor, int]]:
    for actor, own in outcome.operations.items():
        yield from ((actor, index) for index, operation in enumerate(own) if answer_of(operation) == "refused")


def _newly_refused(raced: Outcome, serial: Sequence[Outcome]) -> list[tuple[Actor, int]]:
    """Those that some serial order accepts."""
    always = set.intersection(*(set(_refusals(each)) for each in serial))
    return [refusal for refusal in _refusals(raced) if refusal not in always]


def _cleanly_refused(raced: Outcome, serial: Serial, comparer: Comparer) -> str | None:
    """The name of a request that lost and left nothing behind. The rest then ran one after another."""
    contenders, refusals = _contenders(raced, serial.all), set(_refusals(raced))
    usual = frozenset().union(*(_effects(each.steps_of(*one)) for each in serial.all for one in _refusals(each)))
    expiring = {fact.resource for fact in comparer.facts(raced) if str(fact.cells.get("expires")) == "true"}
    facts = list(comparer.facts(raced))
    compared = {fact.resource for fact in facts}
    changed = {fact.resource for fact in facts if fact.verb == "changed"}
    alike = [_differing(raced, each, comparer) for each in serial.all if {*_refusals(each)} == refusals]
    for actor, index in _newly_refused(raced, serial.all):
        if (actor, index) not in contenders:
            continue
        # What it writes even when refused, such as a count of attempts, must end as when it is refused serially.
        written = _effects(raced.steps_of(actor, index)) & usual & changed
        if alike and all(written & differing for differing in alike):
            continue
        # Of several requests, one that a serial order refuses too does not account for what the others did.
        is_held = raced.held is not None and raced.held.actor == actor
        if not is_held and len(raced.operations[actor]) > 1 and any(refusals <= {*_refusals(e)} for e in serial.all):
            continue
        left = (_effects(raced.steps_of(actor, index)) & compared) - usual - expiring
        without = [each for other, runs in serial.alone.items() if other != actor for each in runs]
        if all(_AUDIT.search(each.name) or _LOG.search(each.name) for each in left) or any(
            not _differing(raced, each, comparer) for each in without
        ):
            return raced.operations[actor][index].name
    return None


def _contenders(raced: Outcome, serial: Sequence[Outcome]) -> set[tuple[Actor, int]]:
    """The held request, and the other's that can have lost to it. Any further refusal explains nothing."""
    if (held := raced.held) is None:
        return set()

    def access(actor: Actor, index: int) -> Access:
        return total(each.access(actor, index) for each in (raced, *serial))

    ours = access(held.actor, held.request)
    return {(held.actor, held.request)} | {
        (actor, index)
        for actor, own in raced.operations.items()
        for index in range(len(own))
        if actor != held.actor and access(actor, index).conflicts(ours)
    }


def _effects(steps: Iterable[Step]) -> Resources:
    """What these steps wrote and did not roll back."""
    kept: set[Resource] = set()
    pending: dict[int, set[Resource]] = collections.defaultdict(set)
    for step in steps:
        wire = step.seen.wire
        if step.ends:
            written = pending.pop(wire.connection, set())
            kept |= written if step.meaning.took_effect else set()
        elif step.meaning.took_effect:
            (pending[wire.connection] if step.in_transaction else kept).update(step.access.writes)
    return frozenset(kept.union(*pending.values()))


def _only_logs_differ(resources: Resources, raced: Outcome, serial: Outcome, comparer: Comparer) -> bool:
    """An audit trail says what happened, so it differs when the order does. A log of emails must not grow, though."""
    ours, theirs = ([fact for fact in comparer.facts(each) if fact.resource in resources] for each in (raced, serial))
    if any(fact.verb != "added" or fact.form != "row" for fact in ours + theirs):
        return False
    return all(_AUDIT.search(each.name) or (_LOG.search(each.name) and len(ours) == len(theirs)) for each in resources)


def _other_answer(raced: Outcome, serial: Sequence[Outcome]) -> str | None:
    """Only numbers are compared, and only in reads: other bodies are full of ids, times and wording."""
    for actor, own in raced.operations.items():
        for index, operation in enumerate(own):
            seen = [each.operations[actor][index] for each in serial if index < len(each.operations.get(actor, []))]
            if seen and answer_of(operation) not in map(answer_of, seen):
                return f"{operation.name} was answered {operation.status}, and serially {seen[0].status}"
            is_read = (
                operation.method == "GET" and (held := raced.held) and (held.actor, held.request) == (actor, index)
            )
            if is_read and seen and _numbers(operation.body) not in [_numbers(each.body) for each in seen]:
                return f"{operation.name} can answer with a body that no serial order gives (a read skew)"
    return None


def _numbers(body: str) -> list[str]:
    return re.findall(r"(?<![\w.+-])(?<!\d:)-?\d{1,6}(?:\.\d\d?)?(?![\w.:-])", body)
