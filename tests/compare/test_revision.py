"""`compare --against`. The service answers with its version, so the history shows which code ran."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import time
import urllib.request
import venv

import pytest

from loadgen import Postgres, Scenario, Service
from loadgen.commands.compare.revision.old_service import Revision
from loadgen.commands.compare.revision.worktree import check_out
from loadgen.errors import UsageError
from loadgen.machine.workspace import Workspace
from loadgen.stage.plan import make_plan
from loadgen.stage.stage import open_stage

APP = """
    import socket, sys

    with socket.create_server(("127.0.0.1", int(sys.argv[1]))) as server:
        while True:
            with server.accept()[0] as peer:
                if peer.recv(65536):
                    from shop import VERSION

                    head = f"HTTP/1.1 200 OK\\r\\nconnection: close\\r\\ncontent-length: {len(VERSION)}\\r\\n\\r\\n"
                    peer.sendall((head + VERSION).encode())
"""
HOOK = """
    import importlib.util, sys

    class Finder:
        @classmethod
        def find_spec(cls, name, path=None, target=None):
            assert cls in sys.meta_path
            return importlib.util.spec_from_file_location(name, %r) if name == "shop" else None

    sys.meta_path.append(Finder)
"""


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path: path.stat().st_mtime_ns for path in files}


@pytest.fixture
def repo(tmp_path, write):
    """`main` says "old". The working tree says "new", and has a virtualenv with the package installed as editable."""
    repo = tmp_path.resolve() / "my repo"
    write("my repo/app.py", APP)
    write("my repo/src/shop/__init__.py", 'VERSION = "old"')
    write("my repo/src/shop/app.py", APP)
    write("my repo/schema.sql", "-- old")
    write("my repo/.gitattributes", "app.py export-ignore")
    git(repo, "init", "-b", "main")
    git(repo, "add", ".")
    git(repo, "commit", "-m", "old")
    write("my repo/src/shop/__init__.py", 'VERSION = "newer"')
    write("my repo/schema.sql", "-- new")
    git(repo, "add", "schema.sql")
    venv.create(repo / ".venv", symlinks=True)
    (next(repo.glob(".venv/lib/*/site-packages")) / "shop.pth").write_text(f"{repo}/src\n")
    return repo


@pytest.fixture
def scenario(repo, write):
    def make(command=".venv/bin/python app.py {port}", load="Burst(users=1)"):
        text = f"""
            from loadgen import *

            scenario = Scenario("s", service=Service({command!r}), load={load})

            @scenario.task
            def read(user):
                user.get("/")

            @scenario.invariant
            async def says_old(state):
                assert all(each.body == "old" for each in state.history)
        """
        return write("my repo/s.py", text)

    return make


def test_the_baseline_runs_the_old_code_despite_an_editable_install(cli, repo, scenario):
    file = scenario(".venv/bin/python -B app.py {port}")
    before = snapshot(repo)
    done = cli("compare", file, "--against", "main", "--pairs", 2, "--no-explain")
    assert (done.code, "working tree failed says_old" in done.result["reason"]) == (1, True), done
    said = {name: {each["body"] for each in done.history(name)} for name in ("main", "working tree")}
    assert said == {"main": {"old"}, "working tree": {"newer"}}
    assert done.result["git_revision"].endswith("-dirty")
    assert f"--against {done.result['git_revision'][:12]} " in done.result["repeat"]
    assert snapshot(repo) == before


def test_sigkill_leaves_the_repository_as_it_was_and_no_checkout_behind(repo, scenario, tmp_path):
    file, scratch = scenario(load="Steady(users=1, duration=30)"), tmp_path / "scratch"
    scratch.mkdir()
    before, deadline = snapshot(repo), time.monotonic() + 60
    command = [sys.executable, "-m", "loadgen", "compare", file, "--against", "main"]
    with subprocess.Popen(command, cwd=tmp_path, env={**os.environ, "TMPDIR": str(scratch)}) as process:
        while not (seen := list(scratch.glob("*/my repo/app.py"))) and process.poll() is None:
            time.sleep(0.02)
        process.kill()
    while os.listdir(scratch) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert seen and not os.listdir(scratch)
    assert snapshot(repo) == before


@pytest.fixture(scope="module")
def workspace():
    with Workspace() as workspace:
        yield workspace


def revision_of(repo, workspace, service, **options):
    scenario = Scenario("s", service=service, **options)
    scenario.directory = repo
    plan = make_plan(scenario, "default", scenario.variant("default"), ())
    return Revision(check_out(repo, "main", workspace), scenario, plan, workspace)


def test_code_moves_to_the_revision_and_the_rest_stays(repo, workspace, write, monkeypatch):
    write("my repo/data.db", "")
    write("my repo/.env", "A=1")
    write("outside.conf", "")
    monkeypatch.setenv("PYTHONPATH", f"/usr:{repo}/src")
    env = {"DATA": "data.db", "CONF": "../outside.conf", "SOURCE": f"{repo}/src", "URL": "http://localhost/a.b"}
    service = Service(f".venv/bin/python '{repo}/app.py' --port={{port}}", env=env)
    postgres = Postgres(setup="schema.sql", migrate=f"python '{repo}/app.py' {{postgres.host}} {{tmp}}/a.db")
    revision = revision_of(repo, workspace, service, workers=[f"python '{repo}/app.py'"], postgres=postgres)
    tree = revision.worktree.tree
    assert revision.plan.command == f"'{repo}/.venv/bin/python' '{tree}/app.py' '--port={{port}}'"
    assert revision.plan.workers[0].command == f"python '{tree}/app.py'"
    assert [revision.plan.env[name] for name in (*env, "PYTHONPATH")] == [
        f"{repo}/data.db",
        f"{repo.parent}/outside.conf",
        f"{tree}/src",
        "http://localhost/a.b",
        f"{revision.plan.env['PYTHONPATH'].partition(':')[0]}:/usr:{tree}/src",
    ]
    assert revision.scenario.postgres.migrate == f"python '{tree}/app.py' '{{postgres.host}}' '{{tmp}}/a.db'"
    assert revision.scenario.postgres.setup.read_text() == "-- old"
    assert (tree / ".env").read_text() == "A=1"


def test_an_untracked_program_must_be_built_by_setup(repo, workspace, write):
    write("my repo/bin/server", "").chmod(0o755)
    with pytest.raises(UsageError, match="it has no bin/server"):
        revision_of(repo, workspace, Service("bin/server"))
    assert revision_of(repo, workspace, Service("bin/server", setup="make")).plan.command == "bin/server"


def test_node_modules_are_lent_unless_they_link_to_the_current_code(repo, workspace, write):
    write("my repo/node_modules/pad/index.js", "")
    tree = revision_of(repo, workspace, Service("node .")).worktree.tree
    assert (tree.parent / "node_modules/pad/index.js").exists()
    (repo / "node_modules/shop").symlink_to("../src/shop")
    with pytest.raises(UsageError, match="node_modules/shop is a link to the current code"):
        revision_of(repo, workspace, Service("node ."))


def test_a_submodule_is_at_the_commit_that_the_revision_names(repo, workspace, write):
    write("my repo/lib/lib.py", "old")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "old"]):
        git(repo / "lib", *arguments)
    git(repo, "add", "lib")
    git(repo, "commit", "-m", "lib")
    write("my repo/lib/lib.py", "new")
    git(repo / "lib", "commit", "-am", "new")
    assert (check_out(repo, "main", workspace).tree / "lib/lib.py").read_text() == "old"


@pytest.mark.parametrize("name", ["mian", "--all", ""])
def test_an_unknown_revision(repo, workspace, name):
    with pytest.raises(UsageError, match="has no revision"):
        check_out(repo, name, workspace)


def test_no_repository(tmp_path, workspace):
    with pytest.raises(UsageError, match="to be in a git checkout"):
        check_out(tmp_path, "main", workspace)


def test_ignored_settings_are_lent_but_not_new_or_built_code(repo, workspace, write):
    write("my repo/.gitignore", "local_settings.py\ninstance/\nbuild/\n*.log\n.venv/\n")
    names = ["src/local_settings.py", "instance/app.toml", "new.py", "build/app.py", "debug.log"]
    for name in names:
        write(f"my repo/{name}", "")
    revision = revision_of(repo, workspace, Service("python app.py"))
    assert [name for name in names if (revision.worktree.tree / name).exists()] == names[:2]
    assert "src/local_settings.py" in revision.notes[0]


def test_an_identical_working_tree_is_noted(repo, workspace):
    def noted():
        return any("identical" in note for note in revision_of(repo, workspace, Service("python app.py")).notes)

    assert not noted()
    git(repo, "switch", "-c", "change")
    git(repo, "commit", "-am", "new")
    assert not noted()
    git(repo, "switch", "main")
    assert noted()


def test_only_a_full_commit_id_is_shortened(repo, workspace):
    named = check_out(repo, "main", workspace)
    assert (named.revision, check_out(repo, named.commit, workspace).revision) == ("main", named.commit[:12])


@pytest.fixture
def installed(repo):
    return next(repo.glob(".venv/lib/*/site-packages"))


@pytest.fixture
def answer(repo, workspace, tmp_path):
    """What the baseline says, once its code has been accepted."""

    async def ask(revision):
        arguments = (revision.scenario, revision.plan, workspace, tmp_path, "127.0.0.1", lambda env, _: env)
        async with open_stage(*arguments) as stage:
            with urllib.request.urlopen(stage.client.target.url, timeout=30) as response:
                said = response.read().decode()
            revision.note_processes(stage)
        revision.require_old_code()
        return said

    def answer(command, postgres=None, stages=1, **service):
        revision = revision_of(repo, workspace, Service(command + " {port}", **service), postgres=postgres)
        return [asyncio.run(ask(revision)) for _ in range(stages)][-1]

    return answer


def commit(repo, *names):
    git(repo, "add", *names)
    git(repo, "commit", "-m", "more", *names)


@pytest.mark.parametrize("words", ["-B -m shop.app", "-I -m shop.app", "-X utf8 -BEm shop.app", "app.py"])
def test_an_editable_install_leads_to_the_revision_however_python_is_started(answer, monkeypatch, words):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    assert answer(f".venv/bin/python {words}") == "old"


def test_so_does_an_import_hook_under_a_console_script(answer, repo, installed, write):
    write(installed / "hook.py", HOOK % f"{repo}/src/shop/__init__.py")
    write(installed / "shop.pth", "import hook")
    script = write(
        repo / ".venv/bin/shop",
        f"#!/bin/sh\n'''exec' '{repo}/.venv/bin/python' \"$0\" \"$@\"\n' '''",
        "import shop.app",
    )
    script.chmod(0o755)
    assert answer(".venv/bin/shop") == "old"


def test_a_migration_runs_once_with_the_code_of_the_revision(answer, tmp_path):
    migrate = f".venv/bin/python -B -c \"import shop; print(shop.VERSION, file=open('{tmp_path}/migrated', 'a'))\""
    assert answer(".venv/bin/python app.py", Postgres(migrate=migrate), stages=2) == "old"
    assert (tmp_path / "migrated").read_text() == "old\n"


def test_a_baseline_that_insists_on_the_current_code_is_refused(cli, repo, scenario):
    (repo / "app.py").write_text(f"import sys; sys.path.insert(0, '{repo}/src')\n{(repo / 'app.py').read_text()}")
    commit(repo, "app.py")
    done = cli("compare", scenario(".venv/bin/python -B app.py {port}"), "--against", "main")
    assert done.code == 2 and f"loaded the current {repo}/src/shop/__init__.py" in done.stderr, done


def test_a_python_that_cannot_be_seen_into_is_refused(answer, repo, write):
    write("my repo/start.sh", f"exec '{repo}/.venv/bin/python' -I app.py $1")
    commit(repo, "start.sh")
    with pytest.raises(UsageError, match="imports cannot be seen"):
        answer("sh start.sh")


@pytest.mark.parametrize(
    ("program", "origin", "module", "words"),
    [
        ("-m serve", "elsewhere", "shop.py", "loaded no file of it"),
        ("app.py", "my repo", "shop.py", "installed from the working tree"),
        ("-B app.py", None, "shop/__init__.py", "installed from the working tree"),
    ],
)
def test_an_installed_copy_is_refused(answer, repo, installed, write, program, origin, module, words):
    (installed / "shop.pth").unlink()
    write(installed / module, 'VERSION = "installed"')
    write(installed / "serve.py", APP)
    write(installed / "shop-1.dist-info/METADATA", "Name: shop")
    write(installed / "shop-1.dist-info/RECORD", f"{module},,")
    if origin:
        direct_url = {"url": repo.with_name(origin).as_uri(), "dir_info": {}}
        write(installed / "shop-1.dist-info/direct_url.json", json.dumps(direct_url))
    with pytest.raises(UsageError, match=words):
        answer(f".venv/bin/python {program}")


def test_another_language_must_be_seen_to_read_the_revision(answer, repo, write, tmp_path):
    server = """
        use IO::Socket::INET;
        require "%s/version.pl";
        my $server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:$ARGV[0]", Listen => 5, ReuseAddr => 1);
        while (my $peer = $server->accept) {
            sysread $peer, my $request, 65536 or next;
            print $peer "HTTP/1.1 200 OK\\r\\ncontent-length: 3\\r\\n\\r\\n$VERSION";
        }
    """
    write("my repo/version.pl", '$VERSION = "old";')
    write("my repo/fixed.pl", server % repo)
    write("my repo/start.sh", f"exec perl '{write('installed/relative.pl', server % '.')}' $1")
    write("my repo/copy.sh", f"exec perl '{write('installed/copy.pl', server % (tmp_path / 'installed'))}' $1")
    commit(repo, "version.pl", "fixed.pl", "start.sh", "copy.sh")
    shutil.copy(write("my repo/version.pl", '$VERSION = "new";'), tmp_path / "installed")
    assert answer("sh start.sh") == "old"
    with pytest.raises(UsageError, match="loaded no file of it"):
        answer("sh copy.sh", setup="true")
    with pytest.raises(UsageError, match=r"its fixed\.pl names"):
        answer("perl fixed.pl")
