"""ExactlyOnce: each acknowledged key is stored, once, and nothing else is."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING, Unpack

from loadgen.checks.base import Check, Names
from loadgen.checks.reading import Reading, Unreadable
from loadgen.checks.source import ReadingBefore, Source, Where
from loadgen.checks.spelling import Identity
from loadgen.history.operation import Key, Operation
from loadgen.results.judgement import Change, Judgement, failed, passed

if TYPE_CHECKING:
    from loadgen.stage.state import State


@dataclass(frozen=True)
class Differences:
    lost: list[Identity]
    duplicated: list[Identity]
    unexpected: list[Identity]


def compare(
    before: Mapping[Identity, int], after: Mapping[Identity, int], required: Set[Identity], allowed: Set[Identity]
) -> Differences:
    """Rows that were there before the round are not its doing, so only what changed can be duplicated or unexpected."""
    grown = [key for key, rows in after.items() if rows > before.get(key, 0)]
    return Differences(
        lost=sorted((key for key in required if key not in after), key=str),
        duplicated=[key for key in grown if after[key] > 1 and (key in required or key in allowed)],
        unexpected=[key for key in grown if key not in required and key not in allowed],
    )


class ExactlyOnce(Check):
    """Matches the operations' keys with rows or cache entries. A tuple as the key matches a row's several columns.

    An unknown operation's key may be stored, in this round or a later one, but not twice. It cannot tell who stored a
    key that was there before the round, so give each operation a fresh one, from `user.unique()`.
    """

    rule = "Each acknowledged key is stored exactly once, and no other key is."
    needs_rivals = True

    def __init__(
        self,
        operations: Names = None,
        *,
        name: str | None = None,
        **where: Unpack[Where],
    ) -> None:
        super().__init__(operations, name=name)
        self._source = Source.of(self, where)
        self.source = str(self._source)

    def reset(self) -> None:
        self._baseline = ReadingBefore(self._source)
        self._before: collections.Counter[Identity] = collections.Counter()
        # Keys are kept as they were sent, since an empty source may not show yet how it spells them.
        self._acknowledged: set[Key] = set()
        self._unknown: set[Key] = set()
        self.stored = Reading(self.source, None)

    async def before(self, state: State) -> None:
        before = await self._baseline.take(state)
        self._before = collections.Counter(before.keys())
        # An earlier round's key must survive this round too, unless before_round has cleared it away.
        self._acknowledged = {key for key in self._acknowledged if before.key(key) in self._before}

    async def judge(self, state: State) -> Judgement:
        sent: dict[str, set[Key]] = {"ok": set(), "unknown": set(), "failed": set()}
        for operation in self.select(state.history):
            if not operation.all_keys:
                raise Unreadable(f"{operation} has no key to look for; send it with key=")
            sent[operation.outcome].update(operation.all_keys)
        if not any(sent.values()) and not self._acknowledged:
            return self.nothing_matched(state.history)
        self._acknowledged |= sent["ok"]
        self._unknown |= sent["unknown"]
        self.stored = await self._baseline.after(state)
        after, spelled = collections.Counter(self.stored.keys()), self.stored.key
        found = compare(self._before, after, set(map(spelled, self._acknowledged)), set(map(spelled, self._unknown)))
        wrong = {kind: keys for kind, keys in vars(found).items() if keys}
        if not wrong:
            kept = set(map(spelled, sent["ok"]))
            change: Change | None = "seen" if kept - self._before.keys() else None
            return passed(f"{len(kept):,} acknowledged keys are each stored once", examined=len(kept), change=change)
        examples = [keys[0] for keys in wrong.values()]
        counted = (f"{len(keys):,} {kind}, such as {keys[0]!r}{_times(after[keys[0]])}" for kind, keys in wrong.items())
        kinds = {key: kind for kind, keys in wrong.items() for key in keys}
        return failed(
            "; ".join(counted),
            expected=f"{len(self._acknowledged):,} acknowledged keys, each stored once",
            observed=", ".join(f"{len(keys):,} {kind}" for kind, keys in wrong.items()),
            operations=self._senders([*examples, *next(iter(wrong.values()))[:3]], state),
        ).blaming(lambda key: kinds.get(spelled(key)))

    def _senders(self, keys: Iterable[Identity], state: State) -> Iterator[Operation]:
        """Finds the operations that sent these keys, key by key. One that sent several of them comes once."""
        earlier: set[Identity] = set()
        for key in dict.fromkeys(keys):
            for operation in self.select(state.all_history):
                sent = set(map(self.stored.key, operation.all_keys))
                if key in sent and earlier.isdisjoint(sent):
                    yield operation
            earlier.add(key)


def _times(rows: int) -> str:
    return f", stored {rows:,} times" if rows > 1 else ""
