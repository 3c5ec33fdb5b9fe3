"""How a check looks at the service's state: through SQL, an HTTP path, a Redis key, or the user's function."""

from __future__ import annotations

import collections
import datetime
import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Self, TypedDict

from loadgen.checks.reading import Reading, Unreadable
from loadgen.checks.spelling import Identity
from loadgen.errors import UsageError, suggest
from loadgen.history.operation import BodyError
from loadgen.scenario.model import name_of
from loadgen.scenario.validate import Validator

if TYPE_CHECKING:
    from loadgen.stage.state import State
    from loadgen.stores.base import RunningStore

Read = Callable[["State"], Any]


class Where(TypedDict, total=False):
    """The keyword arguments from which a ready-made check makes its Source."""

    sql: str | None
    path: str | None
    redis: str | None
    read: Read | None
    field: str | None


class Source:
    """Takes exactly one of `sql`, `path`, `redis` and `read`. `field` picks from the result, as in "stats.hits".

    `sql` and `redis` are among the `queries`, each of which goes to the store that has that `source_keyword`.
    `owner` is the check that an error about these arguments should name.
    """

    def __init__(
        self,
        *,
        path: str | None = None,
        read: Read | None = None,
        field: str | None = None,
        owner: object = "Source",
        **queries: str | None,
    ) -> None:
        _refuse_unknown(self, queries)
        given = [(keyword, query) for keyword, query in queries.items() if query is not None]
        with Validator(owner) as rules:
            count = len(given) + (path is not None) + (read is not None)
            rules.require(count == 1, "give exactly one of sql=, path=, redis= and read=.")
            for name, text in (*given, ("path", path), ("field", field)):
                rules.kind(name, text, str, '"..."')
            rules.require(read is None or callable(read), "read= takes a function of `state`.")
        self._keyword, self._query = given[0] if given else ("", "")
        self._path, self._read, self._field = path, read, field

    @classmethod
    def of(cls, check: object, where: Where) -> Self:
        _refuse_unknown(check, where)
        return cls(owner=check, **where)

    @classmethod
    def if_given(cls, check: object, where: Where) -> Self | None:
        _refuse_unknown(check, where)
        return cls.of(check, where) if any(value for name, value in where.items() if name != "field") else None

    def __str__(self) -> str:
        if self._keyword == "sql":
            return " ".join(self._query.split())
        if self._keyword:
            place = f"{self._keyword.capitalize()} {self._query}"
        else:
            place = f"GET {self._path}" if self._path else f"{name_of(self._read)}()"
        return f"{self._field} of {place}" if self._field else place

    async def fetch(self, state: State) -> Reading:
        """SQL gives a list of tuples. A Redis key gives its content, and a pattern a dict by what its `*` matched."""
        log = state.read_log
        if log:
            state = replace(state, read_log=log.stores_only())
        if self._keyword:
            value, types, names = await _store_for(state, self._keyword).fetch(self._query, writable=state.writable)
        else:
            value, types, names = await self._from_path_or_function(state), None, ()
        reading = Reading(str(self), self._pick(value) if types is None else value, types)
        if log:
            log.add(reading.source, reading.value, columns=names, again=self.value)
        return reading

    async def value(self, state: State) -> Any:
        return (await self.fetch(state)).value

    async def number(self, state: State) -> Decimal | None:
        return (await self.fetch(state)).number()

    @property
    def reads_a_store(self) -> bool:
        return bool(self._keyword)

    async def level(self, state: State) -> float | None:
        """Gives the number for a gauge. A collection in a store counts as its length, and an interval as seconds."""
        if self._keyword and not self._field:
            value, types, _ = await _store_for(state, self._keyword).fetch_level(self._query)
        else:
            reading = await self.fetch(state)
            value, types = reading.value, reading.columns
        value = _in_seconds(value) if types is None else [tuple(map(_in_seconds, row)) for row in value]
        number = Reading(str(self), value, types).number()
        if number is not None and math.isinf(number):
            raise Unreadable(f"{self} is {number:.3g}, which is too large")
        return None if number is None else float(number)

    async def keys(self, state: State) -> list[Identity]:
        return (await self.fetch(state)).keys()

    async def entries(self, state: State) -> dict[Identity, Any]:
        return (await self.fetch(state)).entries()

    async def _from_path_or_function(self, state: State) -> Any:
        if self._path is not None:
            return await _from_path(state, self._path)
        assert self._read is not None
        value = self._read(state)
        value = await value if inspect.isawaitable(value) else value
        if inspect.iscoroutine(value):
            raise Unreadable(f"{self} returns a coroutine; put `await` before what it returns")
        if isinstance(value, dict | list | set):
            return value.copy()  # The function may hand out the same object before and after the round.
        return list(value) if isinstance(value, Iterator) else value

    def _pick(self, value: Any) -> Any:
        if value is None and self._keyword:
            return None  # A store may have no empty hash or stream, and drop the key instead.
        for part in self._field.split(".") if self._field else ():
            items = value if isinstance(value, list) else [value]
            if not all(isinstance(item, Mapping) and part in item for item in items):
                raise Unreadable(f"there is no {self}")
            value = [item[part] for item in items] if isinstance(value, list) else value[part]
        return value


class ReadingBefore:
    """A source's reading before the round, to set against the one after it."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._judged: Reading | None = None
        self.before: Reading | None = None

    async def take(self, state: State) -> Reading:
        """Unless a hook may have reset the state, a round starts from what was last judged, so no change is missed."""
        judged, self._judged, self.before = self._judged, None, None
        self.before = judged if judged and not state.was_set_up else await self._source.fetch(state)
        return self.before

    async def after(self, state: State) -> Reading:
        self._judged = None
        self._judged = await self._source.fetch(state)
        return self._judged


def _refuse_unknown(check: object, keywords: Iterable[str]) -> None:
    for name in sorted(keywords):
        if name not in Where.__annotations__ and name not in _stores_by_keyword():
            own = [each for each in inspect.signature(type(check)).parameters if each not in ("where", "queries")]
            remedy = suggest(name, [*own, *Where.__annotations__])
            raise UsageError(f"{type(check).__name__} takes no {name}=. {remedy}")


def _in_seconds(value: Any) -> Any:
    return value.total_seconds() if isinstance(value, datetime.timedelta) else value


def _store_for(state: State, keyword: str) -> RunningStore:
    """Finds the first of the stage's stores that answers to this keyword."""
    names = _stores_by_keyword()[keyword]
    name = next((name for name in names if name in state.stage.stores), names[0])
    store = state.store(name)
    if state.read_log:
        state.read_log.stores.add(name)
    return store


def _stores_by_keyword() -> dict[str, list[str]]:
    from loadgen.stores.kinds import KINDS  # Load processes run the scenario file too, and need not pay for this.

    names = collections.defaultdict(list)
    for kind in KINDS.values():
        if kind.source_keyword:
            names[kind.source_keyword].append(kind.name)
    return names


async def _from_path(state: State, path: str) -> Any:
    response = await state.get(path)
    log_in = '; if it needs a log-in, do that in before_round with `await state.post("/login", ...)`'
    if response.outcome != "ok":
        hint = log_in if response.status in (301, 302, 303, 307, 401, 403) else ""
        raise Unreadable(f"GET {path} gave {response.status or response.error}{hint}")
    try:
        return response.json()
    except BodyError as error:
        raise Unreadable(f"{error}{log_in}") from None
