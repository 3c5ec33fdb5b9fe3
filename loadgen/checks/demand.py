"""Ties the upstream's fetches to the keys that callers wanted, for SingleFlight."""

import collections
import re
from collections.abc import Iterable
from urllib.parse import unquote

from loadgen.checks.spelling import Identity, identity
from loadgen.history.operation import Operation


def _words(key: Identity) -> set[str]:
    """Splits a path into its parts and the values in its query, or a key into its parts."""
    texts = [key] if isinstance(key, str) else key
    return {unquote(word) for text in texts for word in re.split("/|[?&][^=&]*=|[?&]", text) if word}


class Demand:
    """Counts the keys that callers wanted. A fetch is tied to the keys that share its rarest word, or else to all."""

    def __init__(self, callers: Iterable[Operation]) -> None:
        wanted: collections.Counter[Identity] = collections.Counter()
        self.callers, self.has_keys = 0, False
        for caller in callers:
            wanted.update(map(identity, caller.all_keys or [caller.path]))
            self.callers += 1
            self.has_keys |= bool(caller.all_keys)
        self._keys: collections.Counter[str] = collections.Counter()
        self._most_callers: collections.Counter[str] = collections.Counter()
        self._all = (len(wanted), max(wanted.values(), default=0))
        for key, count in wanted.items():
            for word in _words(key):
                self._keys[word] += 1
                self._most_callers[word] = max(self._most_callers[word], count)

    def words_in(self, fetch: Identity) -> frozenset[str]:
        return frozenset(word for word in _words(fetch) if word in self._keys)

    def keys_for(self, words: Iterable[str]) -> int:
        return min((self._keys[word] for word in words), default=self._all[0])

    def most_callers_for(self, words: Iterable[str]) -> int:
        return min((self._most_callers[word] for word in words), default=self._all[1])
