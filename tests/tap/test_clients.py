"""Each client is told the same through the tap as without it, and the tap sees what it did."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.tap import talks

CLIENTS = Path(__file__).parent / "clients"
DEBIAN_GO = Path("/usr/share/gocode")


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=200, **options)
    assert done.returncode == 0, f"{done.stderr}\nscripts/setup --tests installs the clients."
    return done.stdout


def node(script, *arguments):
    return output(
        "node", CLIENTS / script, *arguments, env=os.environ | {"NODE_PATH": f"{sys.prefix}/node/node_modules"}
    )


def go_client(folder):
    """With Debian's lib/pq where there is one, which takes no download."""
    shutil.copytree(CLIENTS, folder, dirs_exist_ok=True)
    packaged = (DEBIAN_GO / "src/github.com/lib/pq").exists()
    env = {"GO111MODULE": "off", "GOPATH": str(DEBIAN_GO)} if packaged else {"GOFLAGS": "-mod=mod"}
    output("go", "build", "-ldflags=-s -w", "-o", "client", "postgres.go", cwd=folder, env=os.environ | env)
    return lambda at: output(folder / "client", f"{at['postgres'].partition('?')[0]}?sslmode=disable")


def both_ways(rig, talk):
    direct = talk(rig.direct)
    tapped, steps = rig.record(talk)
    assert tapped == direct and "hello" in str(tapped)
    assert all(step.finished for step in steps)
    return steps


INSERTS = [("create", None), ("insert", 1), ("insert", 1), ("insert", "23505")]
COPIES, NEWS, CANCEL = [("copy", 3), ("copy", 5)], [("listen", None), ("notify", None)], ("select", "57014")
POSTGRES = {
    "asyncpg": [*INSERTS, *COPIES, *NEWS, CANCEL, ("begin;", None), ("select", 3), ("select", 2), ("commit;", None)],
    "psycopg": [*INSERTS, *COPIES, *NEWS, ("select", 5), CANCEL],
    "psycopg2": [*INSERTS, *COPIES, *NEWS, ("select", 5), CANCEL],
    "node": [*INSERTS, *COPIES, *NEWS, ("select", 5)],
    "go": [*INSERTS, ("begin", None), ("copy", 3), ("commit", None), *NEWS, ("select", 5), CANCEL],
}


@pytest.mark.parametrize("client", POSTGRES)
def test_postgres(rig, client, tmp_path):
    if client == "go":
        talk = go_client(tmp_path)
    else:
        talk = getattr(talks, f"with_{client}", lambda at: node("postgres.js", at["postgres"]))
    steps = both_ways(rig, talk)
    seen = [(step.text.split()[0].lower(), step.error[:5] if step.error else step.rows) for step in steps]
    assert seen == POSTGRES[client]
    if client != "psycopg2":  # It puts the values in the text.
        assert [step.parameters for step in steps[1:3]] == [["1", "é"], ["2", None]]


@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("client", ["redis-py", "node"])
def test_redis(rig, client, protocol):
    def talk(at):
        return node("redis.js", at["redis"], str(protocol)) if client == "node" else talks.with_redis(at, protocol)

    steps = both_ways(rig, talk)
    assert not any(step.parameters for step in steps if step.text in ("AUTH", "HELLO"))
    steps = [step for step in steps if step.text not in ("AUTH", "HELLO", "CLIENT", "SELECT")]
    assert (
        " ".join(step.text for step in steps)
        == "SUBSCRIBE MULTI DEL RPUSH EXEC PUBLISH UNSUBSCRIBE LRANGE GET GET EVAL"
    )
    assert [step.in_transaction for step in steps[1:6]] == [False, True, True, True, False]
    assert [step.rows for step in steps[-4:]] == [2, 0, None, 3] and steps[-2].error.startswith("WRONGTYPE")
