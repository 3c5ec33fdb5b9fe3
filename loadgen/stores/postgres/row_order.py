"""Keeps the rows of small tables in their order, which is what a SELECT with no ORDER BY gives.

Postgres puts a restored row wherever it has room. So the rows from the first misplaced one on are inserted again.
The table is then compacted, because the gaps would decide where the next run's rows go.
"""

import collections
import contextlib
import math
from collections.abc import Iterable, Mapping

import asyncpg

from loadgen.stores.access import StoredTable
from loadgen.stores.postgres.tables import SCHEMA
from loadgen.stores.postgres.triggers import MOVING, insert_rows, row_text

MOST_ROWS = 1000
_MOST_BYTES = 2**20
_PAGE_BYTES = 8192
# A row that lands in a gap before the last one is inserted again. Its dead copy fills the gap, so the loop ends.
# A table that was once large has so many gaps that it is quicker to give up, compact it and begin again.
_MOST_GAPS = 1000
_INSTALL = f"""
    create function {SCHEMA}.move(places tid[], last tid, taking text, putting text) returns bool language plpgsql as $$
    declare
        contents text[];
        content text;
        place tid;
        gaps integer := 0;
    begin
        perform set_config('{MOVING}', 'on', true);
        execute taking into contents using places;
        foreach content in array coalesce(contents, '{{}}') loop
            loop
                execute putting into place using array[content];
                exit when place is null or place > last or gaps > {_MOST_GAPS};
                gaps := gaps + 1;
                execute taking using array[place];
            end loop;
            last := place;
        end loop;
        perform set_config('{MOVING}', '', true);
        return gaps <= {_MOST_GAPS};
    end $$
"""
_SIZES = """
    select oid::bigint, pg_relation_size(oid), relpages, reltuples from pg_class where oid = any($1::bigint[]::oid[])
"""
_SET_STATISTICS = "update pg_class set relpages = $2, reltuples = $3 where oid = $1 returning pg_relation_size(oid)"
_SMALL = f"select id, pg_relation_size(id) from unnest($1::bigint[]) id where pg_table_size(id) <= {_MOST_BYTES}"


class RowOrder:
    """The order is that of the rows at the start, followed by later rows in the order that they were written."""

    def __init__(self, connection: asyncpg.Connection, tables: Mapping[int, StoredTable]) -> None:
        self._db, self._tables = connection, tables
        # For each small table, this has the ranks of the rows with each digest. Equal rows have one digest.
        self._ranks: dict[int, dict[str, list[int]]] = {}
        self._sizes: dict[int, int] = {}
        self._next_rank = 0
        self._given_up: set[int] = set()

    async def install(self) -> None:
        await self._db.execute(_INSTALL)
        for relation, size in await self._db.fetch(_SMALL, list(self._tables)):
            rows = await self._rows(relation) if size else []
            if len(rows) <= MOST_ROWS:
                self._ranks[relation], self._sizes[relation] = {}, size
                self.add(relation, (digest for _, digest in rows))

    def add_table(self, relation: int) -> None:
        self._ranks.setdefault(relation, {})
        self._sizes.setdefault(relation, 0)

    def add(self, relation: int, digests: Iterable[str]) -> None:
        for digest in digests if relation in self._ranks else ():
            self._ranks[relation].setdefault(digest, []).append(self._next_rank)
            self._next_rank += 1

    async def put_back(self, relation: int) -> bool:
        """Returns whether any row had to be moved. It must be called in a transaction."""
        if relation not in self._ranks or len(rows := await self._rows(relation)) > MOST_ROWS:
            return False
        ranks = collections.defaultdict(
            list, {digest: self._ranks[relation].get(digest, [])[:MOST_ROWS][::-1] for _, digest in rows}
        )
        ranked = sorted((ranks[digest].pop() if ranks[digest] else math.inf, digest, place) for place, digest in rows)
        places = [place for _, _, place in ranked]
        first = next((at for at in range(1, len(places)) if places[at] < places[at - 1]), None)
        if first is None:
            return False
        table = self._tables[relation]
        taking = f"""
            with gone as (
                delete from only {table.quoted} whole where ctid = any($1)
                returning ctid as place, {row_text(table)} content)
            select array_agg(content order by array_position($1, place)) from gone
        """
        putting = f"{insert_rows(table, '$1')} returning ctid"
        move = f"select {SCHEMA}.move($1, $2, $3, $4)"
        if not await self._db.fetchval(move, places[first:], places[first - 1], taking, putting):
            self._given_up.add(relation)
        return True

    async def compact(self, touched: Iterable[int], moved: set[int]) -> None:
        """Rewrites those that were moved or have grown, unless the service is using them."""
        await self._compact(touched, moved)
        if again := self._given_up & moved:
            async with self._db.transaction():
                moved = {each for each in again if await self.put_back(each)}
            await self._compact(again, moved)
        self._given_up.clear()

    async def _compact(self, touched: Iterable[int], moved: set[int]) -> None:
        for relation, size, pages, tuples in await self._db.fetch(_SIZES, [*self._sizes.keys() & touched]):
            if relation in moved or max(self._sizes[relation], _PAGE_BYTES) < size <= 2 * _MOST_BYTES:
                with contextlib.suppress(asyncpg.PostgresError):
                    await self._db.execute(f"vacuum (full, skip_locked) {self._tables[relation].quoted}")
                    # The vacuum has counted the rows, and the planner must not choose other plans for that.
                    self._sizes[relation] = await self._db.fetchval(_SET_STATISTICS, relation, pages, tuples)

    async def _rows(self, relation: int) -> list[tuple[tuple[int, int], str]]:
        """Gives each row's place and digest, in the table's order. It stops once there are too many."""
        table = self._tables[relation]
        query = f"select ctid, md5({row_text(table)}) from only {table.quoted} whole limit {MOST_ROWS + 1}"
        return sorted(map(tuple, await self._db.fetch(query)))
