"""The writes of earlier rounds, indexed so that a round is judged against the few that bear on it."""

import collections
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field

from loadgen.checks.spelling import Identity
from loadgen.history.operation import Operation


def _start_s(write: Operation) -> float:
    return write.sent - write.uncertainty


@dataclass
class KeyWrites:
    by_value: dict[Hashable, list[Operation]] = field(default_factory=dict)
    first_ok: Operation | None = None
    recent: list[Operation] = field(default_factory=list)

    def bearing_on(self, values: Iterable[Hashable], settled_s: float) -> list[Operation]:
        """Selects the writes of `values`, and those that can show one of them to have been replaced.

        Of the writes that ended before `settled_s`, the last to start replaces whatever any of the others does.
        """
        latest, unsettled = {}, []
        for write in sorted(self.recent, key=_start_s):
            if write.finished + write.uncertainty < settled_s:
                latest[write.outcome] = write
            else:
                unsettled.append(write)
        self.recent = [*latest.values(), *unsettled]
        named = (write for value in values for write in self.by_value.get(value, ()))
        return list({id(write): write for write in (self.first_ok, *self.recent, *named) if write}.values())


class EarlierWrites:
    _spelling: object
    _indexed: int

    def __init__(self) -> None:
        self.writes: list[Operation] = []
        self._start_index(None)

    def index(
        self, spelling: object, spell_key: Callable[[object], Identity], spell_value: Callable[[object], Hashable]
    ) -> None:
        """Take in the new `writes`. An empty source may not show its `spelling`, so that can change."""
        if spelling != self._spelling:
            self._start_index(spelling)
        for write in self.writes[self._indexed :]:
            if write.key is None or (value := spell_value(write.value)) is None:
                continue  # Its own round was inconclusive for that.
            own = self.by_key[spell_key(write.key)]
            own.by_value.setdefault(value, []).append(write)
            own.recent.append(write)
            own.first_ok = own.first_ok or (write if write.outcome == "ok" else None)
            self.values.add(value)
        self._indexed = len(self.writes)

    def _start_index(self, spelling: object) -> None:
        self._spelling, self._indexed = spelling, 0
        self.by_key: dict[Identity, KeyWrites] = collections.defaultdict(KeyWrites)
        self.values: set[Hashable] = set()
