"""Findings from the stores, end to end and against a real Postgres."""

import asyncio

import asyncpg
import pytest

from loadgen import Steady
from loadgen.commands.compare.changed_findings import contrast
from loadgen.commands.compare.step_counts import with_counts
from loadgen.commands.profile.command import profile_variant
from loadgen.commands.profile.traffic import add_plans
from loadgen.profiler.explain import idle, scans
from loadgen.profiler.explain.sources import Origin, Sources
from loadgen.profiler.traffic import Traffic
from loadgen.profiler.watch import ProfileEvidence
from loadgen.results.result import Result
from loadgen.runner.context import execute
from loadgen.runner.options import Options
from loadgen.scenario.loader import find
from loadgen.stores.activity import Activity
from loadgen.stores.wire import WireStep


@pytest.fixture(scope="module")
def blog(tmp_path_factory):
    sides = {}

    async def body(run):
        for name in run.scenario.variants:
            sides[name] = await profile_variant(run, run.plan(name), Steady(users=10, duration=0.5))

    # With this seed each task is some user's first, so none is missed however few requests there is time for.
    options = Options(out=tmp_path_factory.mktemp("blog") / "run", seed=1)
    with pytest.MonkeyPatch.context() as patch:  # The blog has no cache to fill, and no poller to wait for.
        for name in ("profile.command.WARM_UP_S", "trace.tracing.IDLE_S", "profile.traffic.IDLE_S"):
            patch.setattr(f"loadgen.commands.{name}", 0.05)
        execute(Result(verdict="inconclusive"), find("blog"), options, body)
    return sides


def test_an_n_plus_one_comes_first_with_its_count_table_operation_and_line(blog):
    first = blog["n-plus-one"].profile.findings[0]
    assert (first.kind, first.operation) == ("n-plus-one", "front_page")
    assert "on authors 40 times" in first.message
    assert first.file.endswith("blog.py") and "select name from authors" in first.sites[0].source
    assert [site.role for site in first.sites] == ["sent at", "through"] and "asyncpg" in first.sites[1].file


def test_a_scan_comes_first_with_its_plan_and_no_value(blog):
    first = blog["scan"].profile.findings[0]
    assert (first.kind, first.operation) == ("scan", "search")
    assert "60,000 rows of comments to return 3" in first.message and "lower(email) =" in first.message
    assert "Seq Scan on comments" in first.statements[1].sql and "example.com" not in repr(first)
    assert "lower(email)" in first.sites[0].source


def test_the_tuned_twin_has_neither_and_says_where_its_time_went(blog):
    tuned = blog["tuned"]
    assert {side.card.result().verdict for side in blog.values()} == {"pass"}
    assert not {finding.kind for finding in tuned.profile.findings} & {"n-plus-one", "scan", "leak", "idle-transaction"}
    assert "% in Postgres" in " ".join([*tuned.card.notes, *(finding.message for finding in tuned.profile.findings)])


def test_a_comparison_tells_what_one_request_became(blog):
    before, after = blog["tuned"], blog["n-plus-one"]
    findings = contrast("tuned", before.profile.findings, after.profile.findings, slowed=["search", "front_page"])
    first, *others = with_counts(findings, before.sources, after.sources, ["search", "front_page"])
    assert first.kind == "n-plus-one"
    assert first.message.startswith(f"In `front_page`, 1 statement a request became 41, at blog.py:{first.line}")
    assert not any("became" in finding.message for finding in others)
    assert with_counts([], before.sources, before.sources, []) == []


@pytest.fixture(scope="module")
def tables(database):
    asyncio.run(
        ask(
            database.dsn,
            """
            create table big as select n as id, 'code-' || n as code, 0 as sold from generate_series(1, 20000) n;
            create table small as select * from big limit 500;
            create index on big (id);
            analyze big, small;
            """,
        )
    )
    return database


async def ask(dsn, sql):
    connection = await asyncpg.connect(dsn)
    try:
        return await connection.execute(sql)
    finally:
        await connection.close()


def scan_of(database, text, *parameters, rows=1):
    traffic = Traffic()
    step = WireStep(store="postgres", text=text, parameters=list(parameters), started=1, finished=2, rows=rows)
    traffic.add_load([step], lambda step: None, 2)
    evidence = ProfileEvidence(traffic=traffic)
    asyncio.run(add_plans(evidence, {"postgres": database}))
    [(shape, plan)] = evidence.plans.items()
    return plan, scans.is_scan(shape, plan) and scans.finding(shape, plan, Origin(), 1)


@pytest.mark.parametrize(
    ("text", "parameters", "rows", "found", "run_again"),
    [
        ("select id from big where code = $1", ["o'secret"], 1, True, True),
        ("select id from big where code = 'secret' and sold < 4242", [], 0, True, True),
        ("select id from big order by code limit 5", [], 5, True, True),
        ("select id from big where code = $1 and $2::timestamptz < now()", ["secret", "\\x00"], 1, True, False),
        ("update big set sold = 1 where code = $1", ["code-7"], 1, True, False),
        ("with w as (update big set sold = 1 where code = 'code-7' returning 1) select * from w", [], 1, True, False),
        ("select pg_advisory_lock(id) from big where code = 'code-7'", [], 1, True, False),
        ("select id from big where code = $1 for update", ["code-7"], 1, True, False),
        ("select code from big where id = $1", ["7"], 1, False, True),
        ("select id from small where code = $1", ["code-7"], 1, False, True),
        ("select * from big", [], 20000, False, True),
        ("select * from big limit 5", [], 5, False, True),
        ("select * from big limit 5 for update", [], 5, False, False),
    ],
)
def test_only_reading_many_rows_for_few_is_a_scan_and_no_write_is_run_again(
    tables, text, parameters, rows, found, run_again
):
    plan, finding = scan_of(tables, text, *parameters, rows=rows)
    assert (bool(finding), plan.measured) == (found, run_again)
    assert not finding or "20,000 rows of big" in finding.message
    assert not any(value in repr((plan, finding)) for value in ("secret", "4242", "code-7"))
    assert asyncio.run(ask(tables.dsn, "select from big where sold > 0")) == "SELECT 0"


def test_connections_left_in_a_transaction_are_named_and_merely_idle_ones_are_not(database):
    async def look():
        connections = [await asyncpg.connect(database.dsn) for _ in range(3)]
        for connection, opening in zip(connections, ["begin", "begin", "select"], strict=True):
            await connection.execute(opening)
            await connection.execute("select 'secret' as held")
        await asyncio.sleep(0.5)
        await database.sample_once(activity := Activity("postgres"))
        for connection in connections:
            await connection.close()
        return activity

    [finding] = idle.stuck(asyncio.run(look()), Sources([]))
    assert finding.kind == "idle-transaction" and finding.message.startswith("2 connections sat idle")
    assert finding.statements[0].sql == "select ? as held"
