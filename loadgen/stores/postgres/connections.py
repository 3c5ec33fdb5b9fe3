"""Opens our own connections to Postgres. asyncpg is imported late, since many runs have no database."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING

from loadgen.errors import StageError
from loadgen.stores.postgres import dsn as dsns
from loadgen.stores.postgres.server.use import APPLICATION_NAME

if TYPE_CHECKING:
    import asyncpg


@contextlib.asynccontextmanager
async def connect(dsn: str) -> AsyncIterator[asyncpg.Connection]:
    import asyncpg

    with _connecting():
        connection = await asyncpg.connect(**dsns.for_asyncpg(dsn, application_name=APPLICATION_NAME))
    try:
        yield connection
    finally:
        connection.terminate()


@contextlib.asynccontextmanager
async def pool(dsn: str, *, read_only: bool = False, lazy: bool = False) -> AsyncIterator[asyncpg.Pool]:
    import asyncpg

    settings = {"application_name": APPLICATION_NAME} | ({"default_transaction_read_only": "on"} if read_only else {})
    with _connecting():
        # Statements are not cached, since before_round may drop and recreate a table that a check has read.
        opened = await asyncpg.create_pool(
            **dsns.for_asyncpg(dsn, **settings), min_size=0 if lazy else 1, max_size=4, statement_cache_size=0
        )
    try:
        yield opened
    finally:
        opened.terminate()


@contextlib.contextmanager
def _connecting() -> Iterator[None]:
    import asyncpg

    try:
        yield
    except (OSError, ValueError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
        raise StageError(
            f"Cannot connect to Postgres: {str(error) or 'timed out'}. Check the DSN, and that the server is up."
        ) from None
