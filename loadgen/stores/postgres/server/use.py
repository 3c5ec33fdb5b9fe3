"""Tells whether a private Postgres was used. Its statistics views cannot: a busy session reports seconds late."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

from loadgen.machine import logs

if TYPE_CHECKING:
    import asyncpg

APPLICATION_NAME = "loadgen"
OUR_NAMES = (APPLICATION_NAME, f"{APPLICATION_NAME} profile")

_AUTHORIZED = re.compile(rb"connection authorized: user=.*?(?: application_name=(.*?))?(?: SSL enabled.*)?$")
# A transaction gets an id when it first writes or locks a row. Of autovacuum's work only ANALYZE takes one, which it
# leaves on the statistics that it wrote.
_COMMITS = """
    select txid_snapshot_xmax(now), array(select txid_snapshot_xip(now)), exists(
        select from (select unnest($2::bigint[])
                     union all select generate_series($1, txid_snapshot_xmax(now) - 1)) t(id)
        where txid_visible_in_snapshot(id, now) and txid_status(id) = 'committed'
          and id % 4294967296 not in (select xmin::text::bigint from pg_catalog.pg_statistic)
    ) from txid_current_snapshot() now
"""


class Connections:
    """Follows the server's log of connections, from the moment that it is made."""

    def __init__(self, log: Path) -> None:
        self._log, self._position, self._seen = log, logs.size(log), False
        # Our own are there by now, unless the user's settings send the log elsewhere.
        with log.open("rb") as file:
            self._logged = any(map(_AUTHORIZED.search, file))

    def any_foreign(self) -> bool | None:
        with self._log.open("rb") as file:
            file.seek(self._position)
            while not self._seen and (line := file.readline()).endswith(b"\n"):
                self._position += len(line)
                if match := _AUTHORIZED.search(line):
                    self._seen = (match[1] or b"").decode(errors="replace") not in OUR_NAMES
        return self._seen if self._logged else None


class Commits:
    """Counts the calls of `look` that found a write committed since the call before."""

    def __init__(self) -> None:
        self._next: int | None = None
        self._open: list[int] = []
        self._count = 0

    async def look(self, pool: asyncpg.Pool) -> int | None:
        import asyncpg

        try:
            self._next, self._open, wrote = await pool.fetchrow(_COMMITS, self._next, self._open, timeout=10)
        except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError):
            return None  # The service may hold every connection.
        self._count += wrote
        return self._count
