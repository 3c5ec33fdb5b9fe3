"""Finds the changes that no log of ours has, such as those to materialized views, roles and foreign tables."""

import asyncpg

from loadgen.stores.postgres import large_objects
from loadgen.stores.postgres.tables import USERS_RELATIONS, name_sql

_VIEWS = f"""
    select {name_sql("c", "n")}, format('%I.%I', nspname, relname), relispopulated
    from {USERS_RELATIONS} and relkind = 'm'
"""
_FOREIGN_TABLES = f"select {name_sql('c', 'n')} from {USERS_RELATIONS} and relkind = 'f'"
# Each version of a row bears the id of the transaction that wrote it.
_VERSION = "select count(*), sum(xmin::text::bigint) from {}"
_RIGHTS = f"""
    select (select sum(xmin::text::bigint) from pg_authid), (select sum(xmin::text::bigint) from pg_auth_members),
        (select md5(string_agg(relacl::text, '' order by c.oid)) from {USERS_RELATIONS})
"""


class UnloggedData:
    """`prefix` begins the names in this database."""

    def __init__(self, connection: asyncpg.Connection, prefix: str, with_large_objects: bool) -> None:
        self._db, self._prefix, self._with_large_objects = connection, prefix, with_large_objects
        self._at_first: dict[tuple[str, str], object] = {}

    async def begin(self) -> None:
        self._at_first = await self._versions()

    async def changed(self) -> dict[str, str]:
        """Gives the name of each, with what happened to it. None is ever restored, so one look at the end is enough."""
        found = dict(each for each, version in (await self._versions()).items() if self._at_first.get(each) != version)
        foreign = await self._db.fetch(_FOREIGN_TABLES, self._prefix)
        return found | {name: "this foreign table keeps its rows on another server" for (name,) in foreign}

    async def _versions(self) -> dict[tuple[str, str], object]:
        rights = "roles and privileges", "the service changed a role of Postgres's, or what one may do"
        versions: dict[tuple[str, str], object] = {rights: tuple(await self._db.fetchrow(_RIGHTS))}
        if self._with_large_objects:
            objects = f"{self._prefix}pg_largeobject", "the service changed large objects, of which there is too much"
            versions[objects] = await self._db.fetchval(f"select {large_objects.VERSION}")
        for name, quoted, is_populated in await self._db.fetch(_VIEWS, self._prefix):
            view = name, "the service refreshed this materialized view"
            versions[view] = tuple(await self._db.fetchrow(_VERSION.format(quoted))) if is_populated else ()
        return versions
