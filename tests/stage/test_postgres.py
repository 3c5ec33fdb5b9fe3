"""Postgres through the command line: the user's own database, migrations, settings and placeholders."""

import asyncio
import os
from pathlib import Path

import asyncpg
import pytest

from loadgen import Postgres, Scenario, Service
from loadgen.errors import StageError, UsageError
from loadgen.machine.workspace import Workspace
from loadgen.stage.plan import fill, make_plan
from loadgen.stage.stage import open_stage
from loadgen.stores.postgres.hosts import dsn_hosts
from loadgen.stores.postgres.store import open_postgres
from tests.servers import HERE, RACES, WILD, already_up, scenario_text

MIGRATE = """
    import os, sys, psycopg
    user, password, host, port, database, tmp = sys.argv[1:]
    assert os.listdir(tmp) == []
    with psycopg.connect(user=user, password=password, host=host, port=port, dbname=database) as connection:
        connection.execute("insert into seen values (%s)", [os.environ["MODE"]])
    with open(os.environ["TALLY"], "a") as tally:
        print(os.environ["MODE"], file=tally)
"""


def test_the_users_own_database_is_only_read(cli, write, tmp_path):
    async def main(workspace):
        schema = write("schema.sql", "create table counter as select 0 as n")
        async with open_postgres(None, schema, workspace, tmp_path / "log") as database:
            dsn = f"{database.dsn}?connect_timeout=5&channel_binding=prefer&keepalives=1&gssencmode=disable"
            env = {"DATABASE_URL": database.dsn}
            with already_up("-m", "uvicorn", "races:app", "--port", "{port}", env=env) as port:
                burst = ["burst", f"127.0.0.1:{port}/add", "-n", 20, "-X", "post", "--postgres", dsn, "--counter"]
                good = cli(*burst, "select n from counter", "--rounds", 2)
                writing = cli(*burst, "update counter set n = 0 returning n")
                mistyped = cli(*burst, "selct n from counter")
            assert good.code == 0, good
            assert (writing.code, "read-only" in writing.stderr) == (2, True), writing
            assert (mistyped.code, "selct" in mistyped.stderr) == (2, True), mistyped
            assert await database.writer.fetchval("select n from counter") == 40
            password = database.dsn.split(":")[2].partition("@")[0].encode()
            assert not [path for path in good.out.rglob("*") if path.is_file() and password in path.read_bytes()]

    with Workspace() as workspace:
        asyncio.run(main(workspace))


def test_a_dump_is_restored_once_and_migrated_once_for_each_variant(write, tmp_path, monkeypatch):
    for name, value in {"SSLMODE": "verify-full", "SSLNEGOTIATION": "direct", "TARGETSESSIONATTRS": "standby"}.items():
        monkeypatch.setenv(f"PG{name}", value)
    dump = """
        -- PostgreSQL database dump
        CREATE UNLOGGED TABLE seen (what text);
        COPY seen FROM stdin;
        dump
        \\.
        CREATE TABLE restored AS SELECT random();
        -- PostgreSQL database dump complete
    """
    parts = "{postgres.user} {postgres.password} {postgres.host} {postgres.port} {postgres.database} {tmp}"
    postgres = Postgres(
        setup=write("dump.sql", dump),
        migrate=f"{{python}} {write('migrate.py', MIGRATE)} {parts}",
        settings={"work_mem": "7MB", "jit": False},
    )
    service = Service(WILD, cwd=HERE, env={"TALLY": tmp_path / "tally"}, setup="touch {tmp}/used")
    scenario = Scenario("s", service=service, postgres=postgres, variants={"a": {"MODE": "a"}, "b": {"MODE": "b"}})

    async def visit(name, workspace):
        plan = make_plan(scenario, name, scenario.variant(name), ())
        async with open_stage(scenario, plan, workspace, tmp_path, "127.0.0.1", lambda env, _: env) as stage:
            pool = stage.stores["postgres"].writer
            assert [what for (what,) in await pool.fetch("table seen")] == ["dump", name]
            assert (await pool.fetchval("show work_mem"), await pool.fetchval("show jit")) == ("7MB", "off")
            assert await stage.stores["postgres"].touched() is False
            await pool.execute("insert into seen values ('left by a stage')")
            return await pool.fetchval("table restored")

    with Workspace() as workspace:
        assert len({asyncio.run(visit(name, workspace)) for name in "aba"}) == 1
    assert (tmp_path / "tally").read_text().split() == ["a", "b"]


@pytest.mark.parametrize(("limits", "fsync"), [("Limits()", "off"), ("Limits(min_throughput=0)", "on")])
def test_commits_wait_for_the_disk_only_where_speed_may_be_judged(cli, write, limits, fsync):
    rest = f"""
        scenario.task(lambda user: user.get("/ok"))

        @scenario.before_round
        async def commits(state):
            assert await state.postgres.fetchval("show fsync") == {fsync!r}
    """
    text = scenario_text(load="Burst(users=1, rounds=1)", options=f"postgres=Postgres(), limits={limits}")
    done = cli("run", write("s.py", text, rest))
    assert (done.code, done.variant()["service"]["quick_commits"]) == (0, fsync == "off"), done


def test_a_damaged_cache_is_rebuilt_and_each_run_has_its_own_password(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    async def password(refused=None):
        with Workspace() as workspace:
            async with open_postgres(None, None, workspace, tmp_path / "log") as database:
                if refused:
                    with pytest.raises(asyncpg.InvalidPasswordError):
                        await asyncpg.connect(database.dsn, password=refused)
                return database.placeholders(database.address)["postgres.password"]

    first = asyncio.run(password())
    (cached,) = (tmp_path / "loadgen").iterdir()
    made = cached.stat()
    assert made.st_mode & 0o077 == 0 and first.encode() not in cached.read_bytes()
    asyncio.run(password(refused=first))
    assert cached.stat().st_ino == made.st_ino
    os.truncate(cached, made.st_size // 2)
    asyncio.run(password())
    assert cached.stat().st_size > made.st_size * 0.9


def test_a_mistyped_setting_is_named(tmp_path):
    async def main(workspace):
        async with open_postgres(None, None, workspace, tmp_path / "log", settings={"work_men": "1MB"}):
            pass

    with Workspace() as workspace, pytest.raises(StageError, match=r"(?s)settings=.*work_men"):
        asyncio.run(main(workspace))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"dsn": "postgresql://localhost/a", "migrate": "x"}, "needs a private database"),
        ({"dsn": "postgresql://localhost/a", "settings": {"jit": False}}, "for a private server"),
        ({"settings": {"PORT": 1}}, "loadgen chooses PORT"),
        ({"settings": {"a=b": 1}}, "as in postgresql.conf"),
        ({"settings": {"jit": None}}, "must be text"),
        ({"migrate": "x {postgres.dbname}"}, "no placeholder.*postgres.database"),
        ({"migrate": "x {redis}"}, "add redis=Redis"),
        ({"setup": Path("absent.sql")}, "relative to the scenario file"),
    ],
)
def test_mistakes_are_named_before_anything_starts(options, words):
    with pytest.raises(UsageError, match=words):
        scenario = Scenario("s", service=Service("x"), postgres=Postgres(**options))
        make_plan(scenario, "default", scenario.variant("default"), ())


def test_a_shells_variable_is_no_placeholder():
    assert fill("{tmp} ${tmp} {other}", {"tmp": "/t"}) == "/t ${tmp} {other}"


def test_files_with_crlf_a_bom_and_accents_in_a_folder_with_spaces(cli, tmp_path):
    folder = tmp_path / "mes scénarios d'été"
    folder.mkdir()
    task = """
@scenario.task
def écrire(user):
    user.post("/store/é", key="é")

@scenario.invariant
async def même(state):
    assert await state.postgres.fetchval("select note from notes") == "crème\\nbrûlée"

scenario.check(checks.Counter("écrire", sql="select count(*) from rows"))
"""
    text = scenario_text(RACES, "postgres=Postgres(setup='schéma 1.sql')", {"DATABASE_URL": "{postgres}"}) + task
    sql = "create table rows (key text);\ncreate table notes as select 'crème\nbrûlée' as note -- fin"
    for name, content in (("scénario 1.py", text), ("schéma 1.sql", sql)):
        (folder / name).write_text(content, encoding="utf-8-sig", newline="\r\n")
    done = cli("run", folder / "scénario 1.py")
    assert done.code == 0, done


@pytest.mark.parametrize(
    ("url", "hosts"),
    [
        ("postgresql://u:p@one:5432,two/db", ["one", "two"]),
        ("postgresql:///db?host=three", ["three"]),
        ("postgresql://%2Fvar%2Frun/db", []),
    ],
)
def test_every_host_of_a_dsn_is_vetted(url, hosts):
    assert dsn_hosts(url, {}) == hosts
