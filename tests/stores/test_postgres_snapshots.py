import dataclasses

import pytest

from loadgen import Postgres
from loadgen.stores.snapshots import CannotRestore
from tests.stores.test_restore import on_store


def test_a_row_can_be_overwritten_with_or_without_a_key():
    async def work(database):
        db = database.writer
        await db.execute("""
            create table keyed (id int generated always as identity primary key, n numeric check (n < 9), t text);
            create table loose (n numeric check (n < 9), t text);
            insert into keyed (n, t) values (0, 'a'), (0, 'b'); insert into loose select n, t from keyed
        """)
        async with database.snapshots() as snapshots:
            mark = await snapshots.mark()
            await db.execute("update keyed set n = 1.5 where t = 'b'; update loose set n = 1.5 where t = 'b'")
            for change in (each for each in await snapshots.changes(mark) if each.after):
                await snapshots.overwrite(dataclasses.replace(change, after=change.after | {"n": 7}))
                assert dict(await db.fetch(f"select t, n from {change.table}")) == {"a": 0, "b": 7}
                with pytest.raises(CannotRestore, match="23514"):
                    await snapshots.overwrite(dataclasses.replace(change, after=change.after | {"n": 9}))
            await snapshots.restore(mark)
            assert await db.fetchval("select sum(keyed.n + loose.n) from keyed, loose") == 0

    on_store(work, postgres=Postgres())
