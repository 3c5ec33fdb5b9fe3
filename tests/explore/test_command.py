from pathlib import Path

import pytest

import loadgen

SHOP = Path(__file__).with_name("shop.py")
SCENARIO = """
from loadgen import Postgres, Redis, Scenario, Service

scenario = Scenario(
    "shop",
    service=Service(
        "{python} %s", env={"PORT": "{port}", "DATABASE_URL": "{postgres}", "REDIS_URL": "{redis}"}, cwd=%r
    ),
    postgres=%s,
    redis=Redis(),
    variants={name: {"VARIANT": name} for name in ("racy", "fixed", "single")},
)

logging_in = []

@scenario.on_start
def log_in(user):
    logging_in.append(user)
    user.sleep(0.001)
    assert logging_in == [user], "users are set up one at a time"
    logging_in.clear()
    user.vars["id"] = user.index

for name in ("withdraw", "order", "visit"):
    scenario.task(name=name)(lambda user, name=name: user.post(f"/{name}/{user.vars['id']}"))
"""
SCHEMA = """
create table wallets (id integer primary key, balance integer);
insert into wallets values (0, 100), (1, 100);
create table orders (id serial primary key, owner integer, token text, at bigint);
create table mail (id serial primary key, body text);
"""


def write_scenario(folder, postgres='Postgres(setup="schema.sql")', more=""):
    (folder / "schema.sql").write_text(SCHEMA)
    (folder / "scenario.py").write_text(SCENARIO % (SHOP.name, str(SHOP.parent), postgres) + more)
    return folder / "scenario.py"


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = tmp_path_factory.mktemp("explore")
    return loadgen.explore(write_scenario(folder), variant="racy", out=folder / "run")


def test_the_race_of_one_user_with_itself_is_placed_and_the_correct_tasks_stay_quiet(found):
    (race,) = found.races
    assert (race.kind, race.tasks, race.users) == ("lost update", ("withdraw", "withdraw"), (0, 0))
    lines = SHOP.read_text().splitlines()
    told = [(step.actor, lines[step.line - 1].split('"')[1].split()[0]) for step in race.steps if "$1" in step.text]
    assert told == [("A", "select"), ("B", "select"), ("B", "update"), ("A", "update")]
    assert [(each.raced, each.a_then_b) for each in race.differences] == [("balance=90", "balance=80")]
    assert (found.exit_code, found.explored.pairs, found.explored.pruned, found.explored.skipped) == (1, 3, 3, 0)


def test_a_replay_proves_the_fix_and_a_service_that_cannot_overlap_is_not_passed(found, cli, tmp_path):
    id = found.races[0].id
    done = cli("explore", write_scenario(tmp_path, more=f"scenario.accept_race({id!r}, 'known')"), "--replay", id)
    assert [each["verdict"] for each in done.result["variants"]] == ["pass", "pass", "inconclusive"], done
    assert [(race["id"], race["variant"], race["accepted"]) for race in done.result["races"]] == [(id, "racy", "known")]
    assert "one request at a time" in done.checks("single")["coverage"]["message"]
    assert done.code == 3


@pytest.mark.parametrize(
    ("postgres", "options", "message"),
    [
        ('Postgres(dsn="postgresql://127.0.0.1:1/mine", setup="schema.sql")', {}, "never does to a Postgres that you"),
        ("Postgres()", {"replay": "00000000-000000"}, "of no two tasks"),
        ("Postgres()", {"replay": "first"}, "not a race's id"),
        ("Postgres()", {"task": "withdrew"}, "withdraw"),
        ("Postgres()", {"budget": 0}, "--budget"),
    ],
)
def test_a_wrong_call_is_refused_before_anything_starts(tmp_path, postgres, options, message):
    with pytest.raises(loadgen.LoadgenError, match=message):
        loadgen.explore(write_scenario(tmp_path, postgres), out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()
