import resource
import socket

import pytest

import loadgen
from loadgen.cli.commands import make_app
from loadgen.errors import StageError, UsageError
from tests.servers import scenario_text

CALL = "@scenario.task\ndef call(user):\n    user.get('/ok')\n"
GOOD = scenario_text() + CALL


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ("def broken(:", 2, ["s.py:1", "SyntaxError"]),
        ("x = 1\nimport absent_module", 2, ["s.py:2", "absent_module"]),
        ("raise SystemExit(0)", 2, ["SystemExit"]),
        ("x = 1", 2, ["0 scenarios"]),
        (GOOD + "run(__file__)", 2, ["__main__"]),
        (scenario_text(), 2, ["no task"]),
        (GOOD.replace("def call", "async def call"), 2, ["remove `async`"]),
        (GOOD + "@scenario.invariant\ndef sync(state): pass", 2, ["add `async`"]),
        (GOOD + "@scenario.invariant\nasync def lazy(state): yield", 2, ["yield"]),
        (GOOD + "scenario.check(checks.Counter('call'))", 2, ["exactly one of sql="]),
        (GOOD + "scenario.check(checks.Counter('call', sql='select 1'))", 2, ["add postgres="]),
        (scenario_text(load="Burst(users=0, rounds='6')"), 2, ["s.py:3", "users=0", "rounds='6'"]),
        (scenario_text(load="Burst(users=10**9)"), 2, ["to 100,000"]),
        (scenario_text(options="timeout=float('nan')"), 2, ["timeout=nan"]),
        (scenario_text(env={"A": "{postgres}"}) + CALL, 2, ["add postgres=Postgres()"]),
        (scenario_text(options="postgres=Postgres(setup='absent.sql')") + CALL, 2, ["absent.sql"]),
        (scenario_text(options="postgres=Postgres(setup='bad.sql')") + CALL, 4, ["bad.sql:2", "tabel"]),
        (
            scenario_text(options="postgres=Postgres(dsn='postgresql://db.invalid/a')") + CALL,
            2,
            ["--allow-host db.invalid"],
        ),
        (
            scenario_text(options="postgres=Postgres(dsn='postgresql://127.0.0.1/a'), faults=[faults.CutPostgres()]")
            + CALL,
            2,
            ["private"],
        ),
        (scenario_text("absent-program {port}") + CALL, 4, ["absent-program", "PATH"]),
        (scenario_text("{python} -c 'print(\"last words\"); exit(3)'") + CALL, 4, ["code 3", "last words"]),
        (GOOD.replace("env=", "ready='/status/500', start_timeout=1, env="), 4, ["not ready", "start_timeout"]),
        (GOOD.replace("env=", "setup='false', env="), 4, ["setup command"]),
    ],
)
def test_a_bad_scenario(write, tmp_path, text, code, words):
    write("bad.sql", "create table a (b int);\ncreate tabel c;")
    with pytest.raises(loadgen.LoadgenError) as raised:
        loadgen.run(write("s.py", text), out=tmp_path / "out")
    assert raised.value.exit_code == code
    assert [word for word in words if word not in str(raised.value)] == [], raised.value


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "absent.py"], "no scenario file"),
        (["run", "order-cash"], "Did you mean 'order-cache'?"),
        (["run", "order-cache", "--variant", "mutx"], "Did you mean 'mutex'?"),
        (["burst", "http://service.invalid/a"], "--allow-host service.invalid"),
        (["burst", "http://127.0.0.1@service.invalid/a"], "--allow-host service.invalid"),
        (["burst", "ftp://127.0.0.1/a"], "http://"),
        (["burst", "http://127.0.0.1:1", "-H", "no colon"], "Name: value"),
        (["burst", "http://127.0.0.1:1", "--counter", "select 1"], "--postgres"),
    ],
)
def test_a_bad_call(tmp_path, arguments, words):
    with pytest.raises(UsageError) as raised:
        make_app(arguments[0])([*arguments, "--out", str(tmp_path / "out")], standalone_mode=False)
    assert (words in str(raised.value), (tmp_path / "out").exists()) == (True, False), raised.value


def test_a_bad_call_exits_2_and_its_message_holds_no_credential(cli):
    done = cli("run", "http://ann:madeUp41@service.invalid/?token=madeUp42")
    assert (done.code, "loadgen: " in done.stderr, "madeUp" in done.stderr) == (2, True, False), done


def test_a_taken_port_and_a_port_of_the_services_own_choosing(write, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        path = write("s.py", scenario_text(f"{{python}} wild.py {taken.getsockname()[1]}"), CALL)
        with pytest.raises(StageError, match="port is taken"):
            loadgen.run(path, seed=1, out=tmp_path)
    assert loadgen.run(write("s.py", scenario_text("{python} wild.py 0"), CALL), seed=2, out=tmp_path).exit_code == 0
    # The earlier run in the same folder is kept.
    assert '"seed": 1' in (tmp_path / "earlier/result.json").read_text()
    assert '"seed": 2' in (tmp_path / "result.json").read_text()


def test_too_few_file_descriptors(cli, write):
    def limit(hard):
        return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (128, hard))

    done = cli("run", write("s.py", GOOD), "--users", 300, preexec_fn=limit(256))
    assert (done.code, "ulimit -n" in done.stderr) == (4, True), done
    assert cli("run", "s.py", "--users", 300, preexec_fn=limit(512)).code == 0


def test_a_full_disk(cli, write):
    # A cap on the size of files fails a write just as a full disk does, and needs no mount.
    done = cli(
        "run",
        write("s.py", GOOD.replace("/ok", "/big/60000")),
        "--users",
        100,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**21, 2**21)),
    )
    assert (done.code, "disk is full" in done.stderr) == (4, True), done
    assert done.result["verdict"] == "inconclusive"


def test_a_missing_postgres(monkeypatch, tmp_path):
    monkeypatch.setenv("LOADGEN_POSTGRES_BIN", str(tmp_path))
    with pytest.raises(StageError, match="apt-get install postgresql"):
        loadgen.run("ingest", out=tmp_path / "out")
