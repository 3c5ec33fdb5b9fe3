"""How long `explore` takes to put Postgres back, with 10 MB and with 1 GB of untouched data. The two should be equal.

Before each restore, three rows of the large table are changed: one updated, one deleted and one inserted.

    python -m scripts.benchmarks.restore [MEGABYTES ...]
"""

import asyncio
import statistics
import sys
import time

from loadgen import Postgres, Scenario, Service
from loadgen.machine.workspace import Workspace
from loadgen.stores.base import StoreSite
from loadgen.stores.kinds import stores_of
from loadgen.stores.postgres.store import Database

RESTORES, ROWS_IN_A_MEGABYTE = 200, 3800
TABLE = "create table orders (id bigserial primary key, cents int, note text)"
FILL = "insert into orders (cents, note) select n, repeat(md5(n::text), 6) from generate_series(1, $1) n"
WRITES = """
    update orders set cents = cents + 1 where id = 7;
    delete from orders where id = 8;
    insert into orders (cents) values (0)
"""
CONTENTS = "select count(*), sum(cents), max(id) from orders"


async def measure(database: Database, megabytes: int) -> float:
    db, times = database.writer, []
    await db.execute(TABLE)
    await db.execute(FILL, megabytes * ROWS_IN_A_MEGABYTE)
    await db.execute("vacuum analyze orders")
    size, before = await db.fetchval("select pg_total_relation_size('orders')"), await db.fetchrow(CONTENTS)
    async with database.snapshots() as snapshots:
        mark = await snapshots.mark()
        for _ in range(RESTORES):
            await db.execute(WRITES)
            began = time.perf_counter()
            await snapshots.restore(mark)
            times.append(time.perf_counter() - began)
    if await db.fetchrow(CONTENTS) != before:
        sys.exit("The table did not come back as it was.")
    median = statistics.median(times)
    print(f"{size / 1e6:,.0f} MB: {median * 1000:.1f} ms, the median of {RESTORES}; at most {max(times) * 1000:.1f} ms")
    return median


async def on_private_postgres(workspace: Workspace, megabytes: int) -> float:
    (store,) = stores_of(Scenario("restore", service=Service("unused"), postgres=Postgres()))
    async with store.open(StoreSite(workspace, workspace.scratch() / "postgres.log")) as database:
        assert isinstance(database, Database)
        return await measure(database, megabytes)


def main() -> None:
    medians = []
    for megabytes in map(int, sys.argv[1:] or (10, 1000)):
        with Workspace() as workspace:
            medians.append(asyncio.run(on_private_postgres(workspace, megabytes)))
    if len(medians) > 1:
        print(f"The last takes {medians[-1] / medians[0]:.2f} times as long as the first.")


if __name__ == "__main__":
    main()
