"""ExactlyOnce: each acknowledged key is stored, once, and nothing else is."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING

from loadgen.checks.base import Check, Names
from loadgen.checks.observation import Identity, Observation, Read, Unreadable, identity
from loadgen.history.operation import Operation
from loadgen.results.judgement import Judgement, failed, inconclusive, passed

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

    def __init__(
        self,
        operations: Names = None,
        *,
        sql: str | None = None,
        path: str | None = None,
        redis: str | None = None,
        read: Read | None = None,
        field: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(operations, name=name)
        self._observation = Observation(owner=self, sql=sql, path=path, redis=redis, read=read, field=field)
        self.source = str(self._observation)

    def reset(self) -> None:
        self._before: collections.Counter[Identity] = collections.Counter()
        self._acknowledged: set[Identity] = set()
        self._unknown: set[Identity] = set()

    async def before(self, state: State) -> None:
        self._before = collections.Counter(await self._observation.keys(state))
        # An earlier round's key must survive this round too, unless before_round has cleared it away.
        self._acknowledged &= self._before.keys()

    async def judge(self, state: State) -> Judgement:
        sent: dict[str, set[Identity]] = {"ok": set(), "unknown": set(), "failed": set()}
        for operation in self.select(state.history):
            if not operation.all_keys:
                raise Unreadable(f"{operation} has no key to look for; send it with key=")
            sent[operation.outcome].update(map(identity, operation.all_keys))
        if not any(sent.values()):
            return self.nothing_matched(state.history)
        self._acknowledged |= sent["ok"]
        self._unknown |= sent["unknown"]
        after = collections.Counter(await self._observation.keys(state))
        found = compare(self._before, after, self._acknowledged, self._unknown)
        wrong = {kind: keys for kind, keys in vars(found).items() if keys}
        if not wrong:
            if not sent["ok"]:
                return inconclusive("none of its operations was ok")
            return passed(f"{len(sent['ok']):,} acknowledged keys are each stored once")
        examples = [keys[0] for keys in wrong.values()]
        counted = (f"{len(keys):,} {kind}, such as {keys[0]!r}{_times(after[keys[0]])}" for kind, keys in wrong.items())
        return failed(
            "; ".join(counted),
            expected=f"{len(sent['ok']):,} acknowledged keys, each stored once",
            observed=", ".join(f"{len(keys):,} {kind}" for kind, keys in wrong.items()),
            operations=self._senders([*examples, *next(iter(wrong.values()))[:3]], state),
        )

    def _senders(self, keys: Iterable[Identity], state: State) -> Iterator[Operation]:
        """Key by key. An operation that sent several of them comes once."""
        earlier: set[Identity] = set()
        for key in dict.fromkeys(keys):
            for operation in self.select(state.all_history):
                sent = set(map(identity, operation.all_keys))
                if key in sent and earlier.isdisjoint(sent):
                    yield operation
            earlier.add(key)


def _times(rows: int) -> str:
    return f", stored {rows:,} times" if rows > 1 else ""
