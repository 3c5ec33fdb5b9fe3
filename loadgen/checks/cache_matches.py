"""CacheMatchesDatabase: once the load has drained, the cache says what the database says."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from loadgen.checks.base import Check
from loadgen.checks.reading import Reading
from loadgen.checks.source import Read, Source
from loadgen.checks.spelling import Identity, as_number
from loadgen.results.judgement import Judgement, failed, inconclusive, passed, untested

if TYPE_CHECKING:
    from loadgen.stage.state import State

_ABSENT = "(absent)"


def disagreements(cache: Mapping[Identity, Any], database: Reading, complete: bool) -> list[Identity]:
    """A cache holds text where the database has types, so "10.50" equals the number 10.5, but not the text "10.5"."""
    rows = database.entries()
    cached = [(database.key(key), value) for key, value in cache.items()]
    wrong = [key for key, value in cached if key not in rows or not _same(value, rows[key], database)]
    present = {key for key, _ in cached}
    return wrong + [key for key in rows if complete and key not in present]


def _same(cached: Any, stored: Any, database: Reading) -> bool:
    if database.entry(cached) == database.entry(stored):
        return True
    # A cache in JSON may hold a number where the column is text.
    return type(cached) in (int, float) and as_number(stored) is not None and as_number(cached) == as_number(stored)


class CacheMatchesDatabase(Check):
    """`sql` gives rows of a key and a value; `path`, `redis` or `read` gives the cache's entries.

    A row may be missing from the cache unless `complete`. It sees only the end of a round, so it cannot find a stale
    answer that was later put right.
    """

    has_baseline = False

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
        self._database = Source(owner=self, sql=sql)
        self._cache = Source(owner=self, path=path, redis=redis, read=read, field=field)
        self._complete = complete
        self.source = f"{self._cache} against {self._database}"
        self.rule = f"Each cache entry equals its row{', and each row is cached' if complete else ''}."

    async def before(self, state: State) -> None:
        await self._database.entries(state)  # Bad SQL shows before any load is sent.

    async def judge(self, state: State) -> Judgement:
        earlier = await self._database.entries(state)
        entries = await self._cache.entries(state)
        database = await self._database.fetch(state)
        rows, cache = database.entries(), {database.key(key): value for key, value in entries.items()}
        wrong = disagreements(entries, database, self._complete)
        # The two cannot be read at one instant, so a row that changed meanwhile proves nothing.
        proven = [key for key in wrong if earlier.get(key, _ABSENT) == rows.get(key, _ABSENT)]
        if proven:
            key = proven[0]
            return failed(
                f"cache and database disagree on {len(proven):,} of {len(cache.keys() | rows.keys()):,} keys, "
                f"such as {key!r}",
                expected=f"{key!r} as in the database: {rows.get(key, _ABSENT)!s:.200}",
                observed=f"in the cache: {cache.get(key, _ABSENT)!s:.200}",
                operations=(op for op in state.all_history if key in (_first(sent, database) for sent in op.all_keys)),
            ).blaming(lambda sent: "differs" if _first(sent, database) in proven else None)
        if wrong:
            return inconclusive("the database was still changing; give the scenario time with settle=")
        if not cache:
            return untested(f"the cache is empty, so nothing was compared; let a task fill {self._cache}")
        return passed(f"{len(cache):,} cache entries equal their rows", examined=len(cache))


def _first(sent: object, database: Reading) -> Identity:
    return database.key(sent[:1] if isinstance(sent, tuple) else sent)
