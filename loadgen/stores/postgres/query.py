"""Runs a check's `sql=`, and gives its rows and column types in the terms that checks use."""

import json
from decimal import Decimal
from typing import Any

import asyncpg

from loadgen.errors import UsageError
from loadgen.stores.fetched import ColumnType, Fetched, shortest_real

# Any other type is compared as text.
_TYPES: dict[str, ColumnType] = {
    "int2": "numeric",
    "int4": "numeric",
    "int8": "numeric",
    "numeric": "numeric",
    "float4": "real",
    "float8": "double",
    "bool": "bool",
    "uuid": "uuid",
    "bpchar": "padded text",
    "citext": "caseless text",
    "date": "date",
    "time": "time",
    "timetz": "timetz",
    "timestamp": "timestamp",
    "timestamptz": "timestamptz",
    "json": "json",
    "jsonb": "json",
}


async def fetch_rows(pool: asyncpg.Pool, sql: str) -> Fetched:
    try:
        async with pool.acquire() as connection:
            statement = await connection.prepare(sql)
            columns, records = statement.get_attributes(), await statement.fetch()
    except (asyncpg.SyntaxOrAccessError, asyncpg.ReadOnlySQLTransactionError) as error:
        raise UsageError(f"Postgres refused `{' '.join(sql.split())}`: {error}. Mend the check's SQL.") from None
    types = tuple(_TYPES.get(column.type.name, "text") for column in columns)
    if "real" in types or "json" in types:
        records = [map(_decode, record, types) for record in records]
    return Fetched(list(map(tuple, records)), types, tuple(column.name for column in columns))


def _decode(value: Any, column: ColumnType) -> Any:
    if value is None or column not in ("real", "json"):
        return value
    return shortest_real(value) if column == "real" else json.loads(value, parse_float=Decimal)
