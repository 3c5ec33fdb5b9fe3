import pytest

from loadgen import Postgres, Redis, Scenario, Service, Variant, Worker, faults
from loadgen.errors import UsageError
from loadgen.stage.env_file import private_values, read_env_file
from loadgen.stage.plan import make_plan

API = Service("api {port}")
SAVED = '# A comment\nexport A=1\nB = two words # why\n\nC="x\\ny"\nD=\'é #1\'\nE=\nF\nG="line\nline"\n'


def plan_of(folder, variant=None, service=API, **parts):
    scenario = Scenario("s", service=service, **parts)
    scenario.directory = folder
    return make_plan(scenario, "default", variant or Variant(), ())


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
def test_an_env_file_is_read_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / ".env").write_bytes(SAVED.replace("\n", newline).encode(encoding))
    wanted = {"A": "1", "B": "two words", "C": "x\ny", "D": "é #1", "E": "", "G": "line\nline"}
    assert read_env_file(tmp_path / ".env", {}) == wanted


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b'A=1\n\nB="hunter22\n', "Line 3 .* is not NAME=value"),
        (b"A=1\nB: hunter22\n", "Line 2 .* is not NAME=value"),
        (b"A=1\nB=hunter22\xe9\n", "Line 2 .* is not UTF-8"),
    ],
)
def test_a_wrong_line_is_named_and_not_quoted(tmp_path, content, problem):
    (tmp_path / ".env").write_bytes(content)
    with pytest.raises(UsageError, match=problem) as raised:
        read_env_file(tmp_path / ".env", {})
    assert "hunter22" not in str(raised.value)


def test_no_env_file_leads_away_from_a_private_store(tmp_path, write):
    write(".env", "DATABASE_URL=postgres://db/real\nRESULTS=db+${DATABASE_URL}\nMODE=file\nOWN=shared")
    write("pricing.env", "DATABASE_URL=postgres://db/prices\nOWN=pricing")
    plan = plan_of(
        tmp_path,
        Variant(env={"MODE": "variant"}),
        Service("api {port}", env_file=".env", env={"DATABASE_URL": "{postgres}"}),
        services={"pricing": Service("pricing {port}", env_file="pricing.env", env={"MODE": "own"})},
        workers=[Worker("work", env={"OWN": "worker", "MODE": "own"})],
        postgres=Postgres(),
    )
    shared = {"DATABASE_URL": "{postgres}", "RESULTS": "db+{postgres}", "MODE": "variant"}
    assert [each.env for each in plan.programs] == [{**shared, "OWN": own} for own in ("shared", "pricing", "worker")]


def test_an_env_file_that_names_another_store_is_refused_until_env_decides(tmp_path, write):
    write(".env", "BROKER=redis://localhost:6379/1")
    with pytest.raises(UsageError, match=r'env_file sets BROKER .* Add env=\{"BROKER": "\{redis\}"\}'):
        plan_of(tmp_path, service=Service("api {port} {redis}", env_file=".env"), redis=Redis())
    decided = Service("api {port}", env_file=".env", env={"BROKER": "{redis}/1"})
    assert plan_of(tmp_path, service=decided, redis=Redis()).env == {"BROKER": "{redis}/1"}


def test_only_values_that_reports_need_stay_unmasked(tmp_path, write):
    write("app.py", "")
    values = ["production", "8000", "127.0.0.1", "app.py", "acct-4711", "4242424242424242"]
    assert set(private_values(values, tmp_path)) == {"acct-4711", "4242424242424242"}


@pytest.mark.parametrize(
    ("parts", "problem"),
    [
        ({"services": {"a/b": API}}, "give up to 40 letters"),
        ({"services": {"pricing": "pricing {port}"}}, "must be a Service"),
        ({"services": {"redis": API}}, "the name 'redis' is taken"),
        ({"services": {"mail": API}, "workers": [Worker("work", name="Mail")]}, "the name 'Mail' is taken"),
        ({"services": {"pricing": Service("pricing 9000")}, "workers": ["work {pricing}"]}, "put {port} in its"),
        ({"services": {"pricing": API}, "workers": ["work {pricing.url}"]}, "is no placeholder"),
        ({"services": {"pricing": Service("pricing {port} {redis}")}}, "add redis=Redis()"),
        ({"services": {"pricing": Service(url="http://pricing.invalid")}}, "pricing.invalid"),
        ({"services": {"pricing": Service("pricing", env_file="none.env")}}, "Cannot read env_file"),
        ({"workers": [Worker("work", name="mailer")], "faults": [faults.Kill(worker="mail")]}, "mean 'mailer'"),
    ],
)
def test_a_wrong_system_is_refused_before_anything_starts(tmp_path, parts, problem):
    with pytest.raises(UsageError) as raised:
        plan_of(tmp_path, **parts)
    assert problem in str(raised.value)
