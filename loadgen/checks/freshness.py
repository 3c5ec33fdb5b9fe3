"""NoStaleRead and Linearizable: what reads may return, given the writes around them."""

from __future__ import annotations

import collections
import math
from abc import abstractmethod
from collections.abc import Hashable, Mapping, Set
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Unpack

from msgspec.structs import replace

from loadgen.checks.answer import Answer, Pick
from loadgen.checks.base import Check, Names
from loadgen.checks.earlier_writes import EarlierWrites
from loadgen.checks.reading import Reading, Unreadable
from loadgen.checks.register import Misordering, TimedAccess, find_stale, find_unorderable
from loadgen.checks.source import ReadingBefore, Source, Where
from loadgen.checks.spelling import Identity, comparable, identity
from loadgen.history.operation import Operation
from loadgen.results.judgement import Judgement, passed, untested
from loadgen.scenario.validate import Validator
from loadgen.wording import counted

if TYPE_CHECKING:
    from loadgen.stage.state import State

_NO_OPERATION = -1


@dataclass
class Register:
    """One key's accesses. Each `index` points into the list of operations that they were made from."""

    reads: list[TimedAccess] = field(default_factory=list)
    writes: dict[Hashable, TimedAccess] = field(default_factory=dict)
    refused: dict[Hashable, TimedAccess] = field(default_factory=dict)

    def first_unwritten(self) -> list[Hashable]:
        """Gives the first value read that nobody wrote, if there is one."""
        unwritten = [read for read in self.reads if read.value not in self.writes and read.value not in self.refused]
        return [min(unwritten, key=lambda read: read.end_s).value] if unwritten else []

    def begin(self, value: Hashable, at_s: float, *, anew: bool = False) -> None:
        """Add what the key held as the round began. With `anew`, a hook may have put an earlier value back."""
        write = self.writes.setdefault(value, TimedAccess(value, at_s, at_s, _NO_OPERATION))
        if write.start_s > at_s:
            raise Unreadable(f"{value!r:.80} was written to a key that already held it; write user.unique()")
        if anew and any(write.end_s < other.start_s < at_s for other in self.writes.values()):
            self.writes[value] = TimedAccess(value, at_s, at_s, _NO_OPERATION)

    def begin_absent(self, at_s: float, of_other_keys: Set[Hashable]) -> None:
        """A service may answer for an absent key with a default, such as 0, but not with another key's value."""
        for default in self.first_unwritten():
            if default not in of_other_keys:
                self.reads = [replace(read, value=None) if read.value == default else read for read in self.reads]
        self.begin(None, at_s)


class _ReadsAndWrites(Check):
    _grace: float = 0

    def __init__(
        self,
        reads: Names,
        writes: Names,
        *,
        answer: Pick = None,
        name: str | None = None,
        **where: Unpack[Where],
    ) -> None:
        with Validator(self) as rules:
            rules.require(reads and writes, 'name the reads and then the writes, as in ("get", "put").')
            rules.kind("reads", reads, (str, list, tuple), '"get"')
            rules.kind("writes", writes, (str, list, tuple), '"put"')
        self._reads, self._writes = ((n,) if isinstance(n, str) else tuple(n or ()) for n in (reads, writes))
        with Validator(self) as rules:
            rules.require(not {*self._reads} & {*self._writes}, "reads and writes need names of their own; use name=.")
        super().__init__((*self._reads, *self._writes), name=name)
        self._answer, self._source = Answer(self, answer), Source.if_given(self, where)
        self.source = str(self._source or "")

    @abstractmethod
    def _anomalies(self, register: Register) -> list[Misordering]: ...

    def _is_tested(self, register: Register, since_s: float) -> bool:
        ends = (write.end_s for write in register.writes.values() if write.start_s > since_s)
        written_s = min(ends, default=math.inf)
        return any(read.start_s > written_s + self._grace for read in register.reads)

    @property
    def has_baseline(self) -> bool:
        return self._source is not None

    def reset(self) -> None:
        self._baseline = self._source and ReadingBefore(self._source)
        self._earlier, self._whole_values = EarlierWrites(), False
        self._round_writes: list[Operation] = []

    async def before(self, state: State) -> None:
        self._earlier.writes += self._round_writes
        self._round_writes = []
        if self._baseline:
            (await self._baseline.take(state)).entries()

    async def judge(self, state: State) -> Judgement:
        current = list(self.select(state.history))
        if not current and not (self._baseline and self._earlier.writes and state.history):
            return self.nothing_matched(state.history)
        self._round_writes = [operation for operation in current if operation.name in self._writes]
        self._whole_values |= any(isinstance(operation.value, Mapping) for operation in current)
        stored = await self._baseline.after(state) if self._baseline else None
        began_s = math.nextafter(min(op.sent - op.uncertainty for op in current or state.history), -math.inf)
        operations = self._earlier_for(current, stored, began_s) + current
        registers = self._registers(operations, stored)
        # Without a source, a value that nobody wrote is taken for the starting one. It may come after earlier rounds'
        # writes only if a hook can have put it there, and then those writes test nothing.
        unseen_reset = not stored and state.may_be_reset
        tested = sum(self._is_tested(each, began_s if unseen_reset else -math.inf) for each in registers.values())
        if stored:
            ended_s = math.nextafter(max(op.finished + op.uncertainty for op in current or state.history), math.inf)
            self._add_stored(registers, stored, began_s, ended_s, state.was_set_up)
        else:
            for register in registers.values():
                for value in register.first_unwritten():
                    register.begin(value, began_s if unseen_reset else -math.inf)
        if found := {key: anomalies for key, each in registers.items() if (anomalies := self._anomalies(each))}:
            return _failure(found, registers, operations)
        if not tested:
            return untested("no key was read after an acknowledged write to it; read it back with the same key=")
        message = f"{len(current):,} reads and writes agree, on {counted(tested, 'key')}"
        return passed(message, examined=len(current))

    def _earlier_for(self, current: list[Operation], stored: Reading | None, began_s: float) -> list[Operation]:
        """Selects the earlier writes that bear on this round. Taking them all would cost the square of the rounds."""
        if not self._earlier.writes:
            return []
        spell_key, spell_value = (stored.key, stored.entry) if stored else (identity, comparable)
        self._earlier.index(stored and stored.spelling, spell_key, spell_value)
        seen: dict[Identity, set[Hashable]] = collections.defaultdict(set)
        for key, register in self._registers(current, stored).items():
            seen[key].update(register.writes, register.refused, (read.value for read in register.reads))
        for reading in filter(None, (self._baseline.before, stored) if self._baseline else ()):
            for key, value in reading.entries().items():
                seen[spell_key(key)].add(spell_value(value))
        by_key, settled_s = self._earlier.by_key, began_s - self._grace
        return [write for key in seen if key in by_key for write in by_key[key].bearing_on(seen[key], settled_s)]

    def _registers(self, operations: list[Operation], stored: Reading | None) -> dict[Identity, Register]:
        registers: dict[Identity, Register] = collections.defaultdict(Register)
        spell_key, spell_value = (stored.key, stored.entry) if stored else (identity, comparable)
        for index, operation in enumerate(operations):
            if operation.key is None:
                raise Unreadable(f"{operation} does not say which key it is about; send it with key=")
            register = registers[spell_key(operation.key)]
            start_s, end_s = operation.sent - operation.uncertainty, operation.finished + operation.uncertainty
            if operation.name in self._writes:
                if (value := spell_value(operation.value)) is None:
                    raise Unreadable(f"{operation} does not say what it wrote; send it with value=")
                if operation.outcome == "failed":
                    register.refused[value] = TimedAccess(value, start_s, end_s, index)
                elif value in register.writes:
                    raise Unreadable(f"{value!r:.80} was written twice to one key; write user.unique()")
                else:
                    register.writes[value] = TimedAccess(
                        value, start_s, end_s if operation.outcome == "ok" else math.inf, index
                    )
            elif operation.outcome == "ok" or operation.status == 404:
                answer = None if operation.status == 404 else self._answer.of(operation)
                if isinstance(answer, Mapping) and not self._whole_values:
                    raise Unreadable(f"the answer to {operation} is an object; name the value's field with answer=")
                register.reads.append(TimedAccess(spell_value(answer), start_s, end_s, index))
        return registers

    def _add_stored(
        self, registers: Mapping[Identity, Register], stored: Reading, began_s: float, ended_s: float, anew: bool
    ) -> None:
        """What the source held before the round is each key's first write, and what it holds now its last read."""
        assert self._baseline
        earlier = self._baseline.before.entries() if self._baseline.before else {}
        before = {stored.key(key): stored.entry(value) for key, value in earlier.items()}
        after = {key: stored.entry(value) for key, value in stored.entries().items()}
        written = {stored.key(operation.key) for operation in self._round_writes if operation.outcome == "ok"}
        _require_as_written({key: registers[key] for key in written}, before, after, stored.source)
        # A value that several keys hold, such as a column's default, is no one key's.
        owned = {value for value, keys in collections.Counter(before.values()).items() if keys == 1}
        owned.update(value for each in registers.values() for value in (*each.writes, *each.refused))
        owned |= self._earlier.values & {read.value for each in registers.values() for read in each.reads}
        for key, register in registers.items():
            is_followed = key in written or (key in before and bool(register.writes))
            if key in before:
                register.begin(before[key], began_s, anew=anew)
            else:
                register.begin_absent(began_s, owned)
            if is_followed:
                register.reads.append(TimedAccess(after.get(key), ended_s, math.inf, _NO_OPERATION))


def _require_as_written(
    written: Mapping[Identity, Register],
    before: Mapping[Identity, Hashable],
    after: Mapping[Identity, Hashable],
    source: str,
) -> None:
    """A source that has other keys or values altogether is a mistake in the scenario, and no lost write."""
    if not written:
        return
    example = next(iter(written))
    if after and not written.keys() & after.keys():
        raise Unreadable(f"{source} has none of the keys that were written, such as {example!r}")
    known = {value for register in written.values() for value in (*register.writes, *register.refused)}
    if all(after.get(key) not in (None, before.get(key)) and after[key] not in known for key in written):
        raise Unreadable(f"{source} gives values such as {after[example]!r:.80}; give them as they were written")


class NoStaleRead(_ReadsAndWrites):
    """No read returns a value that an acknowledged write had replaced before the read began, or that nobody wrote.

    Each write gives a `value=` that is never written to its key again; a 404 reads as "no value". `grace` allows that
    many seconds of staleness. An optional source gives each key's stored value, before and after the round. It cannot
    order two writes that overlap, so it accepts either's value from then on: Linearizable does not.
    """

    rule = "A read never returns a value that an acknowledged write had already replaced."

    def __init__(
        self,
        reads: Names,
        writes: Names,
        *,
        grace: float = 0,
        answer: Pick = None,
        name: str | None = None,
        **where: Unpack[Where],
    ) -> None:
        super().__init__(reads, writes, answer=answer, name=name, **where)
        with Validator(self) as rules:
            rules.seconds("grace", grace, zero=True)
        self._grace = grace

    def _anomalies(self, register: Register) -> list[Misordering]:
        return find_stale(register.reads, register.writes.values(), self._grace)


class Linearizable(_ReadsAndWrites):
    """Each key's reads and writes fit one order that respects real time, in which a read returns the latest write.

    It takes what NoStaleRead takes, but no `grace`. An unknown write may take effect at any later time, or never. It
    proves nothing across keys, and does not model deletes or compare-and-set.
    """

    rule = "Each key behaves as one copy, on which every operation takes effect at an instant while it is in flight."

    def _anomalies(self, register: Register) -> list[Misordering]:
        anomaly = find_unorderable(register.reads, register.writes.values())
        return [anomaly] if anomaly else []


def _failure(
    found: Mapping[Identity, list[Misordering]], registers: Mapping[Identity, Register], operations: list[Operation]
) -> Judgement:
    key, (anomaly, *_) = next(iter(found.items()))
    read = anomaly.reads[0]
    refused = [registers[key].refused[read.value]] if read.value in registers[key].refused else []
    accesses = sorted([*anomaly.reads, *(anomaly.writes or refused)], key=lambda access: access.start_s)
    problem = {
        "unwritten": f"a read returned a value {'whose write was refused' if refused else 'that nobody wrote'}",
        "early": "a read returned a value before it was written",
        "stale": "a read returned a value that had been replaced",
        "cycle": "these operations fit no order",
    }[anomaly.kind]
    story = "; ".join(_describe(access, access in anomaly.reads, operations) for access in accesses)
    return Judgement(
        "fail",
        f"on {len(found):,} of {len(registers):,} keys, such as {key!r}, {problem}",
        expected="each read returns the latest write",
        observed=story,
        operations=[operations[access.index] for access in accesses if access.index != _NO_OPERATION],
    ).blaming(lambda key: "misread")


def _describe(access: TimedAccess, is_read: bool, operations: list[Operation]) -> str:
    value = "no value" if access.value is None else f"{access.value!r:.60}"
    if access.index == _NO_OPERATION:
        return f"the store held {value} after the round" if is_read else f"it began as {value}"
    operation = operations[access.index]
    verb = "read" if is_read else "wrote" if operation.outcome == "ok" else "tried to write"
    return f"user {operation.user} {verb} {value} ({operation.sent:.4f} to {operation.finished:.4f} s)"
