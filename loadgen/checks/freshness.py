"""NoStaleRead and Linearizable: what reads may return, given the writes around them."""

from __future__ import annotations

import collections
import math
from abc import abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from loadgen.checks.answer import Answer, Pick, comparable
from loadgen.checks.base import Check, Names
from loadgen.checks.observation import Identity, Observation, Read, Unreadable, identity
from loadgen.checks.register import Access, Anomaly, find_stale, find_unorderable
from loadgen.history.operation import Operation
from loadgen.results.judgement import Judgement, passed, untested
from loadgen.scenario.validate import Validator

if TYPE_CHECKING:
    from loadgen.stage.state import State

_NO_OPERATION = -1


@dataclass
class Register:
    """One key's accesses. Each `index` points into the list of operations that they were made from."""

    reads: list[Access] = field(default_factory=list)
    writes: dict[Hashable, Access] = field(default_factory=dict)
    refused: dict[Hashable, Access] = field(default_factory=dict)

    def begin(self, known: list[Hashable], at_s: float) -> None:
        """Add what the key held as the round began: the `known` value, or else the first read that nobody wrote."""
        unwritten = (read for read in self.reads if read.value not in self.writes and read.value not in self.refused)
        for value in known or [read.value for read in sorted(unwritten, key=lambda read: read.end_s)[:1]]:
            if self.writes.setdefault(value, Access(value, at_s, at_s, _NO_OPERATION)).start_s > at_s:
                raise Unreadable(f"{value!r:.80} was written to a key that already held it; write user.unique()")


class _ReadsAndWrites(Check):
    _grace: float = 0

    def __init__(
        self,
        reads: Names,
        writes: Names,
        *,
        answer: Pick = None,
        sql: str | None = None,
        path: str | None = None,
        redis: str | None = None,
        read: Read | None = None,
        field: str | None = None,
        name: str | None = None,
    ) -> None:
        with Validator(self) as rules:
            rules.require(reads and writes, 'name the reads and then the writes, as in ("get", "put").')
            rules.kind("reads", reads, (str, list, tuple), '"get"')
            rules.kind("writes", writes, (str, list, tuple), '"put"')
        self._reads, self._writes = ((n,) if isinstance(n, str) else tuple(n or ()) for n in (reads, writes))
        with Validator(self) as rules:
            rules.require(not {*self._reads} & {*self._writes}, "reads and writes need names of their own; use name=.")
        super().__init__((*self._reads, *self._writes), name=name)
        self._answer, self._observation = Answer(self, answer), None
        if sql or path or redis or read:
            self._observation = Observation(owner=self, sql=sql, path=path, redis=redis, read=read, field=field)
            self.source = str(self._observation)

    @abstractmethod
    def _anomalies(self, register: Register) -> list[Anomaly]: ...

    def _is_tested(self, register: Register, since_s: float) -> bool:
        ends = (write.end_s for write in register.writes.values() if write.start_s > since_s)
        written_s = min(ends, default=math.inf)
        return any(read.start_s > written_s + self._grace for read in register.reads)

    def reset(self) -> None:
        self._stored_before: Mapping[Identity, Any] = {}
        self._earlier_writes: list[Operation] = []
        self._round_writes: list[Operation] = []

    async def before(self, state: State) -> None:
        self._earlier_writes, self._round_writes = self._earlier_writes + self._round_writes, []
        self._stored_before = await self._observation.entries(state) if self._observation else {}

    async def judge(self, state: State) -> Judgement:
        current = list(self.select(state.history))
        if not current:
            return self.nothing_matched(state.history)
        self._round_writes = [operation for operation in current if operation.name in self._writes]
        operations = self._earlier_writes + current
        registers = self._registers(operations)
        began_s = math.nextafter(min(op.sent - op.uncertainty for op in current), -math.inf)
        # Without a source, a value that nobody wrote is taken for the starting one. It may come after earlier rounds'
        # writes only if a hook can have put it there, and then those writes test nothing.
        unseen_reset = not self._observation and state.may_be_reset
        tested = sum(self._is_tested(each, began_s if unseen_reset else -math.inf) for each in registers.values())
        if not self._observation and not unseen_reset:
            began_s = -math.inf
        if self._observation:
            self._add_final_reads(registers, current, await self._observation.entries(state))
        for key, register in registers.items():
            register.begin([comparable(self._stored_before[key])] if key in self._stored_before else [], began_s)
        if found := {key: anomalies for key, each in registers.items() if (anomalies := self._anomalies(each))}:
            return _failure(found, registers, operations)
        if not tested:
            return untested("no key was read after an acknowledged write to it")
        return passed(f"{len(current):,} reads and writes agree, on {tested:,} key{'s' * (tested > 1)}")

    def _registers(self, operations: list[Operation]) -> dict[Identity, Register]:
        registers: dict[Identity, Register] = collections.defaultdict(Register)
        whole_values = any(isinstance(op.value, Mapping) for op in operations)
        for index, operation in enumerate(operations):
            register = registers[_key(operation)]
            start_s, end_s = operation.sent - operation.uncertainty, operation.finished + operation.uncertainty
            if operation.name in self._writes:
                if (value := comparable(operation.value)) is None:
                    raise Unreadable(f"{operation} does not say what it wrote; send it with value=")
                if operation.outcome == "failed":
                    register.refused[value] = Access(value, start_s, end_s, index)
                elif value in register.writes:
                    raise Unreadable(f"{value!r:.80} was written twice to one key; write user.unique()")
                else:
                    register.writes[value] = Access(
                        value, start_s, end_s if operation.outcome == "ok" else math.inf, index
                    )
            elif operation.outcome == "ok" or operation.status == 404:
                answer = None if operation.status == 404 else self._answer.of(operation)
                if isinstance(answer, Mapping) and not whole_values:
                    raise Unreadable(f"the answer to {operation} is an object; name the value's field with answer=")
                register.reads.append(Access(comparable(answer), start_s, end_s, index))
        return registers

    def _add_final_reads(
        self, registers: Mapping[Identity, Register], current: list[Operation], stored: Mapping[Identity, Any]
    ) -> None:
        written = {_key(operation) for operation in self._round_writes if operation.outcome == "ok"}
        if written and stored and not written & stored.keys():
            raise Unreadable(f"{self._observation} has none of the keys that were written, such as {written.pop()!r}")
        finals = {key: comparable(stored.get(key)) for key in written}
        if finals and all(
            value not in (None, comparable(self._stored_before.get(key)))
            and value not in registers[key].writes
            and value not in registers[key].refused
            for key, value in finals.items()
        ):
            sample = next(iter(finals.values()))
            raise Unreadable(f"{self._observation} gives values such as {sample!r:.80}; give them as they were written")
        ended_s = math.nextafter(max(op.finished + op.uncertainty for op in current), math.inf)
        for key, value in finals.items():
            registers[key].reads.append(Access(value, ended_s, math.inf, _NO_OPERATION))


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
        sql: str | None = None,
        path: str | None = None,
        redis: str | None = None,
        read: Read | None = None,
        field: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            reads, writes, answer=answer, sql=sql, path=path, redis=redis, read=read, field=field, name=name
        )
        with Validator(self) as rules:
            rules.seconds("grace", grace, zero=True)
        self._grace = grace

    def _anomalies(self, register: Register) -> list[Anomaly]:
        return find_stale(register.reads, register.writes.values(), self._grace)


class Linearizable(_ReadsAndWrites):
    """Each key's reads and writes fit one order that respects real time, in which a read returns the latest write.

    It takes what NoStaleRead takes, but no `grace`. An unknown write may take effect at any later time, or never. It
    proves nothing across keys, and does not model deletes or compare-and-set.
    """

    rule = "Each key behaves as one copy, on which every operation takes effect at an instant while it is in flight."

    def _anomalies(self, register: Register) -> list[Anomaly]:
        anomaly = find_unorderable(register.reads, register.writes.values())
        return [anomaly] if anomaly else []


def _key(operation: Operation) -> Identity:
    if operation.key is None:
        raise Unreadable(f"{operation} does not say which key it is about; send it with key=")
    return identity(operation.key)


def _failure(
    found: Mapping[Identity, list[Anomaly]], registers: Mapping[Identity, Register], operations: list[Operation]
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
    story = "; ".join(_tell(access, access in anomaly.reads, operations) for access in accesses)
    return Judgement(
        "fail",
        f"on {len(found):,} of {len(registers):,} keys, such as {key!r}, {problem}",
        expected="each read returns the latest write",
        observed=story,
        operations=[operations[access.index] for access in accesses if access.index != _NO_OPERATION],
    )


def _tell(access: Access, is_read: bool, operations: list[Operation]) -> str:
    value = "no value" if access.value is None else f"{access.value!r:.60}"
    if access.index == _NO_OPERATION:
        return f"the store held {value} after the round" if is_read else f"it began as {value}"
    operation = operations[access.index]
    verb = "read" if is_read else "wrote" if operation.outcome == "ok" else "tried to write"
    return f"user {operation.user} {verb} {value} ({operation.sent:.4f} to {operation.finished:.4f} s)"
