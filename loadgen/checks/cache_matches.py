"""CacheMatchesDatabase: once the load has drained, the cache says what the database says."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from loadgen.checks.base import Check
from loadgen.checks.observation import Identity, Observation, Read, as_number, identity
from loadgen.results.judgement import Judgement, failed, inconclusive, passed

if TYPE_CHECKING:
    from loadgen.stage.state import State

_ABSENT = "(absent)"


def same(cached: Any, stored: Any) -> bool:
    """A cache holds text where the database has types, so "10.50" equals the number 10.5, but not the text "10.5"."""
    if isinstance(cached, list | tuple) and isinstance(stored, list | tuple):
        return len(cached) == len(stored) and all(map(same, cached, stored))
    if not (isinstance(cached, str) and isinstance(stored, str)) and as_number(stored) is not None:
        return as_number(cached) == as_number(stored)
    return bool(cached == stored) or identity(cached) == identity(stored)


def disagreements(cache: Mapping[Identity, Any], rows: Mapping[Identity, Any], complete: bool) -> list[Identity]:
    wrong = [key for key, value in cache.items() if key not in rows or not same(value, rows[key])]
    return wrong + [key for key in rows if complete and key not in cache]


class CacheMatchesDatabase(Check):
    """`sql` gives rows of a key and a value; `path`, `redis` or `read` gives the cache's entries.

    A row may be missing from the cache unless `complete`. It sees only the end of a round, so it cannot find a stale
    answer that was later put right.
    """

    def __init__(
        self,
        *,
        sql: str,
        path: str | None = None,
        redis: str | None = None,
        read: Read | None = None,
        field: str | None = None,
        complete: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self._database = Observation(owner=self, sql=sql)
        self._cache = Observation(owner=self, path=path, redis=redis, read=read, field=field)
        self._complete = complete
        self.source = f"{self._cache} against {self._database}"
        self.rule = f"Each cache entry equals its row{', and each row is cached' * complete}."

    async def before(self, state: State) -> None:
        await self._database.entries(state)  # Bad SQL shows before any load is sent.

    async def judge(self, state: State) -> Judgement:
        earlier = await self._database.entries(state)
        cache = await self._cache.entries(state)
        rows = await self._database.entries(state)
        wrong = disagreements(cache, rows, self._complete)
        # The two cannot be read at one instant, so a row that changed meanwhile proves nothing.
        proven = [key for key in wrong if earlier.get(key, _ABSENT) == rows.get(key, _ABSENT)]
        if proven:
            key = proven[0]
            return failed(
                f"cache and database disagree on {len(proven):,} of {len(cache.keys() | rows.keys()):,} keys, "
                f"such as {key!r}",
                expected=f"{key!r} as in the database: {rows.get(key, _ABSENT)!s:.200}",
                observed=f"in the cache: {cache.get(key, _ABSENT)!s:.200}",
                operations=(op for op in state.all_history if any(_names(sent, key) for sent in op.all_keys)),
            )
        if wrong:
            return inconclusive("the database was still changing; give the scenario time with settle=")
        if not cache:
            return inconclusive("the cache is empty, so nothing was compared")
        return passed(f"{len(cache):,} cache entries equal their rows")


def _names(sent: object, key: Identity) -> bool:
    return identity(sent) == key or (isinstance(sent, tuple) and identity(sent[:1]) == key)
