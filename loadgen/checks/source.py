"""How a check looks at the service's state: through SQL, an HTTP path, a Redis key, or the user's function."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Self, TypedDict

from loadgen.checks.reading import Reading, Unreadable
from loadgen.checks.spelling import Identity, shortest_float4
from loadgen.errors import UsageError, suggest
from loadgen.history.operation import BodyError
from loadgen.scenario.model import name_of
from loadgen.scenario.validate import Validator

if TYPE_CHECKING:
    from loadgen.stage.state import State

Read = Callable[["State"], Any]


class Where(TypedDict, total=False):
    """The keyword arguments from which a ready-made check makes its Source."""

    sql: str | None
    path: str | None
    redis: str | None
    read: Read | None
    field: str | None


@dataclass(frozen=True, kw_only=True)
class Source:
    """Exactly one of `sql`, `path`, `redis` and `read`. `field` picks from the result, as in "stats.hits".

    `owner` is the check that an error about these arguments should name.
    """

    sql: str | None = None
    path: str | None = None
    redis: str | None = None
    read: Read | None = None
    field: str | None = None
    owner: object = "Source"

    def __post_init__(self) -> None:
        with Validator(self.owner) as rules:
            given = sum(source is not None for source in (self.sql, self.path, self.redis, self.read))
            rules.require(given == 1, "give exactly one of sql=, path=, redis= and read=.")
            for name in ("sql", "path", "redis", "field"):
                rules.kind(name, getattr(self, name), str, '"..."')
            rules.require(self.read is None or callable(self.read), "read= takes a function of `state`.")

    @classmethod
    def of(cls, check: object, where: Where) -> Self:
        _refuse_unknown(check, where)
        return cls(owner=check, **where)

    @classmethod
    def if_given(cls, check: object, where: Where) -> Self | None:
        _refuse_unknown(check, where)
        return cls.of(check, where) if any(value for name, value in where.items() if name != "field") else None

    def __str__(self) -> str:
        if self.sql:
            return " ".join(self.sql.split())
        place = f"GET {self.path}" if self.path else f"Redis {self.redis}" if self.redis else f"{name_of(self.read)}()"
        return f"{self.field} of {place}" if self.field else place

    async def fetch(self, state: State) -> Reading:
        """SQL gives a list of tuples. A Redis key gives its content, and a pattern a dict by what its `*` matched."""
        log = state.read_log
        if log:
            state = replace(state, read_log=log.stores_only())
        if self.sql is not None:
            reading, names = await _query(state, str(self), self.sql)
        else:
            reading, names = Reading(str(self), self._pick(await self._whole(state))), ()
        if log:
            log.add(reading.source, reading.value, columns=names, again=self.value)
        return reading

    async def value(self, state: State) -> Any:
        return (await self.fetch(state)).value

    async def number(self, state: State) -> Decimal | None:
        return (await self.fetch(state)).number()

    async def keys(self, state: State) -> list[Identity]:
        return (await self.fetch(state)).keys()

    async def entries(self, state: State) -> dict[Identity, Any]:
        return (await self.fetch(state)).entries()

    async def _whole(self, state: State) -> Any:
        if self.path is not None:
            return await _from_path(state, self.path)
        if self.redis is not None:
            return await _from_redis(state, self.redis)
        assert self.read is not None
        value = self.read(state)
        value = await value if inspect.isawaitable(value) else value
        if inspect.iscoroutine(value):
            raise Unreadable(f"{self} returns a coroutine; put `await` before what it returns")
        if isinstance(value, dict | list | set):
            return value.copy()  # The function may hand out the same object before and after the round.
        return list(value) if isinstance(value, Iterator) else value

    def _pick(self, value: Any) -> Any:
        if value is None and self.redis:
            return None  # Redis has no empty hash or stream: the key is absent instead.
        for part in self.field.split(".") if self.field else ():
            items = value if isinstance(value, list) else [value]
            if not all(isinstance(item, Mapping) and part in item for item in items):
                raise Unreadable(f"there is no {self}")
            value = [item[part] for item in items] if isinstance(value, list) else value[part]
        return value


class Baseline:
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


def _refuse_unknown(check: object, where: Where) -> None:
    for name in sorted(where.keys() - Where.__annotations__.keys()):
        own = [each.name for each in inspect.signature(type(check)).parameters.values() if each.name != "where"]
        raise UsageError(f"{type(check).__name__} takes no {name}=. {suggest(name, [*own, *Where.__annotations__])}")


async def _query(state: State, source: str, sql: str) -> tuple[Reading, tuple[str, ...]]:
    """The rows, and the names of their columns."""
    import asyncpg  # Load processes run the scenario file too, and need not pay for this.

    try:
        async with state.postgres.acquire() as connection:
            statement = await connection.prepare(sql)
            columns, records = statement.get_attributes(), await statement.fetch()
    except (asyncpg.SyntaxOrAccessError, asyncpg.ReadOnlySQLTransactionError) as error:
        raise UsageError(f"Postgres refused `{source}`: {error}. Mend the check's SQL.") from None
    types = tuple(column.type.name for column in columns)
    if _DECODERS.keys() & types:
        records = [map(_decode, record, types) for record in records]
    return Reading(source, list(map(tuple, records)), types), tuple(column.name for column in columns)


def _decode_json(text: str) -> Any:
    return json.loads(text, parse_float=Decimal)


_DECODERS: dict[str, Callable[[Any], Any]] = {"float4": shortest_float4, "json": _decode_json, "jsonb": _decode_json}


def _decode(value: Any, column: str) -> Any:
    return _DECODERS[column](value) if value is not None and column in _DECODERS else value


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


async def _from_redis(state: State, key: str) -> Any:
    redis = state.redis
    if "*" not in key:
        return await _redis_value(redis, key)
    prefix, _, suffix = key.partition("*")
    names = {_text(name) async for name in redis.scan_iter(match=key, count=1000)}
    values = {name: await _redis_value(redis, name) for name in names}
    return {name.removeprefix(prefix).removesuffix(suffix): v for name, v in values.items() if v is not None}


async def _redis_value(redis: Any, key: str) -> Any:
    match _text(await redis.type(key)):
        case "hash":
            return _fields(await redis.hgetall(key))
        case "list":
            return [_text(item) for item in await redis.lrange(key, 0, -1)]
        case "set":
            return sorted(_text(item) for item in await redis.smembers(key))
        case "zset":
            return {_text(member): score for member, score in await redis.zrange(key, 0, -1, withscores=True)}
        case "stream":
            return [_fields(fields) for _, fields in await redis.xrange(key)]
    return _text(await redis.get(key))


def _fields(fields: Mapping[Any, Any]) -> dict[str, Any]:
    return {_text(name): _text(value) for name, value in fields.items()}


def _text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value
