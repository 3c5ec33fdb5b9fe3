"""The guard is tested by its refusal alone: nothing here connects, or looks a name up."""

import pytest

from loadgen.errors import UsageError
from loadgen.machine.hosts import hosts_of, require_allowed
from loadgen.stores.postgres.hosts import dsn_hosts
from loadgen.stores.redis.store import RedisStore

SERVICES = """
[far]
host=db.invalid
[near]
host=127.0.0.1
[by-address]
hostaddr=db.invalid
[twice]
host=db.invalid
host=127.0.0.1
[directory]
ldap://directory.invalid/a
"""


def hosts_in(url, env):
    if url.startswith("http"):
        return hosts_of(url)
    return dsn_hosts(url, env) if url.startswith("postgres") else RedisStore(url).hosts(env)


@pytest.fixture
def vet(tmp_path):
    (tmp_path / ".pg_service.conf").write_text(SERVICES)
    (tmp_path / "pg_service.conf").write_text("[other]\nhost=db.invalid\n")

    def vet(url, variables, allowed=()):
        pairs = (word.format(tmp_path).split("=") for word in variables.split())
        for host in hosts_in(url, {"HOME": str(tmp_path), **dict(pairs)}):
            require_allowed(host, allowed)

    return vet


@pytest.mark.parametrize(
    ("url", "variables"),
    [
        ("postgresql://127.0.0.1:1,db.invalid:2/a", ""),
        ("postgresql://db%2Einvalid/a", ""),
        ("postgresql://127.0.0.1%2Cdb.invalid/a", ""),
        ("postgresql://127.0.0.1/a?host=db.invalid", ""),
        ("postgresql:///a?host=/tmp,db.invalid:5", ""),
        ("postgresql:///a?%68ost=db.invalid&host=localhost", ""),
        ("postgresql://localhost/a?hostaddr=db.invalid", ""),
        ("postgresql:///a?service=far", ""),
        ("postgresql:///a?service=twice", ""),
        ("postgresql://localhost/a?service=by-address", ""),
        ("postgresql:///a?service=other", "PGSERVICEFILE={}/pg_service.conf"),
        ("postgresql:///a?service=other", "PGSYSCONFDIR={}"),
        ("postgresql:///a", "PGSERVICE=far"),
        ("postgresql://me@:5432/a", "PGHOST=localhost,db.invalid"),
        ("postgresql://localhost/a", "PGHOSTADDR=db.invalid"),
        ("redis:///0?host=db.invalid", ""),
        ("rediss://DB%2einvalid", ""),
        ("http://127.0.0.1@db.invalid/", ""),
        ("http://db.invalid\\@127.0.0.1/", ""),
    ],
)
def test_each_way_to_name_a_host_needs_leave(vet, url, variables):
    with pytest.raises(UsageError, match=r"--allow-host db\.invalid$"):
        vet(url, variables)
    vet(url, variables, allowed=["db.invalid"])


@pytest.mark.parametrize(
    ("url", "variables"),
    [
        ("postgresql://me:p%40ss@127.0.0.1:1,localhost:2/a?application_name=a@db.invalid", ""),
        ("postgresql://localhost/a", "PGHOST=db.invalid PGSERVICE=far"),
        ("postgresql://%2Frun%2Fpostgresql/a", "PGHOST=db.invalid"),
        ("postgresql:///a?service=near", "PGSERVICE=far"),
        ("postgresql:///a?hostaddr=::1", "PGHOSTADDR=db.invalid"),
        ("unix:///run/redis.sock?db=1", ""),
        ("http://LOCALHOST:1/?host=db.invalid", ""),
        ("http://user:p%40ss@[::1]:80/a@b", ""),
        ("http://[::ffff:127.0.0.1]/", ""),
    ],
)
def test_loopback_needs_none(vet, url, variables):
    vet(url, variables)


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("postgresql:///a?service=absent", "Cannot tell which host"),
        ("postgresql:///a?service=directory", "Cannot tell which host"),
        ("postgresql://me@db.invalid,x@127.0.0.1/a", "%40"),
        ("postgresql://127.0.0.1?a=@db.invalid/a", "%40"),
        ("postgresql://127.0.0.1/a#?host=db.invalid", "%23"),
        *((f"http://{host}/", "not loopback") for host in ("127.1", "0177.0.0.1", "2130706433", "0.0.0.0", "[::]")),
        *((f"http://{host}/", "not loopback") for host in ("127.0.0.1.invalid", "localhost,a.invalid", "[::1%25a]")),
    ],
)
def test_what_clients_could_read_differently_is_refused(vet, url, words):
    with pytest.raises(UsageError, match=words):
        vet(url, "")
