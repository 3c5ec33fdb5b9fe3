import os

import pytest
from psycopg.conninfo import conninfo_to_dict

from loadgen.errors import UsageError
from loadgen.stores.base import Address
from loadgen.stores.postgres import dsn


@pytest.fixture(autouse=True)
def no_inherited_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://u:p%40%2F#x@one:1,two:2/d%20b?sslmode=require",
        "postgres://u@[::1]:5/db?host=other&port=6&connect_timeout=3",
        "postgresql://u@%2Fvar%2Frun/db?options=-c%20search_path%3Da",
        "postgresql://?user=u&dbname=db&password=a+b&hostaddr=127.0.0.1",
    ],
)
def test_a_dsn_is_read_as_libpq_reads_it(url):
    assert dsn.resolve(url) == conninfo_to_dict(url)


def test_the_url_wins_over_a_service_file_and_that_over_the_environment(write, monkeypatch):
    monkeypatch.setenv("PGSERVICEFILE", str(write("services", "[shop]\nport=2\nuser=file\npassword=5%")))
    for name, value in {"PGHOST": "localhost", "PGPORT": "1", "PGUSER": "env"}.items():
        monkeypatch.setenv(name, value)
    url = "postgresql://url@/db?service=shop"
    assert dsn.resolve(url) == {"host": "localhost", "port": "2", "user": "url", "password": "5%", "dbname": "db"}
    assert dsn.through(url, Address("::1", 9)) == "postgresql://url:5%25@[::1]:9/db?sslmode=disable"
    assert dsn.through(f"{url}&sslmode=require", Address("::1", 9)).endswith("?sslmode=require")
    with pytest.raises(UsageError, match="'shoq' is not in"):
        dsn.resolve("postgresql://?service=shoq")


def test_asyncpg_and_psql_get_the_same_place_and_psql_no_password_in_its_arguments():
    url = "postgresql://u:secret@name:7/db?hostaddr=127.0.0.2&keepalives=1&search_path=a"
    options, (argument, env) = dsn.for_asyncpg(url), dsn.for_psql(url)
    assert (options["host"], options["port"], "keepalives" in options["dsn"]) == (["127.0.0.2"], [7], False)
    given = conninfo_to_dict(argument)
    assert (given["hostaddr"], given["port"], given["options"].strip()) == ("127.0.0.2", "7", "-csearch_path=a")
    assert "secret" not in argument and env["PGPASSWORD"] == "secret"
