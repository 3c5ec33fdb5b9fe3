import base64
import random
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest

from loadgen.errors import UsageError
from loadgen.onboard.curl.request import parse_curl
from loadgen.onboard.draft.from_curl import draft
from loadgen.onboard.draft.service import Preparation

SECRET = "planted-0123456789"


def written(options, service=None, name="shop"):
    return draft(name, parse_curl(f"curl {options}"), service, Path(), Preparation())


def scenario_of(source):
    names = {}
    exec(source, names)
    return names["scenario"]


def sent_by(source):
    sent = {}

    def post(path, **options):
        sent.update(options, path=path)
        return SimpleNamespace(status=200)

    scenario_of(source).tasks[0].function(SimpleNamespace(post=post, get=post))
    return sent


@pytest.mark.parametrize(
    "options",
    [
        f"localhost -H 'Authorization: Bearer {SECRET}'",
        f"localhost -H 'X-API-Key: {SECRET}'",
        f"localhost -H 'X-CSRFToken: {SECRET}' -H 'X-Echo: {SECRET}'",
        f"localhost -b 'sessionid={SECRET}'",
        f"'localhost/a?key={SECRET}'",
        f"'localhost/a?flag&access_token={SECRET}'",
        f"'localhost/a?next=/b?token={SECRET}'",
        f"localhost/a/eyJhbGciOiJ9.{SECRET}.abc",
        f"localhost -d 'user=ada&password={SECRET}'",
        f"localhost -d 'email=a@b.c&password={SECRET}'",
        f"localhost -d 'email=a@b.c&next=%2Fb%3Ftoken%3D{SECRET}'",
        f"localhost -d 'a=b c&user%5Bpassword%5D={SECRET}'",
        f"localhost -F password={SECRET}",
        f"""localhost -F 'meta={{"credentials": {{"value": "{SECRET}"}}}}'""",
        f"localhost -H 'X-Token: {SECRET}' -H 'X-Token: {SECRET}'",
        f"localhost -e 'http://example.com/?token={SECRET}'",
        f"localhost --oauth2-bearer {SECRET}",
        f"""localhost --json '{{"credentials":{{"values":["{SECRET}"]}}}}'""",
        f"""localhost --json '{{"credentials": {{"values": ["{SECRET}"]}}, "a": "b"}}'""",
        f"""localhost --json '{{"users": [{{"name": "ada", "clientSecret": "{SECRET}"}}]}}'""",
        f"""localhost --json '{{"credentials": {{"value": "{SECRET}"}}}}'""",
        f"""localhost --json '{{"price": 1.10, "token": "{SECRET}"}}'""",
        f"""localhost --json '{{"dsn": "postgres://ada:{SECRET}@db/x"}}'""",
        f"""localhost -d '{{"password":"{SECRET}"}}'""",
        f"localhost -H 'content-type: text/xml' -d '<a><password>{SECRET}</password></a>'",
        "localhost -H 'content-type: multipart/form-data; boundary=b' --data-raw "
        f"""$'--b\\r\\nContent-Disposition: form-data; name="csrf"\\r\\n\\r\\n{SECRET}\\r\\n--b--'""",
    ],
)
def test_a_credential_becomes_a_look_up(options, monkeypatch):
    result = written(options)
    assert SECRET not in repr(result)
    (name,) = result.variables
    with pytest.raises(UsageError, match=f"Set {name} in the environment"):
        scenario_of(result.source)
    monkeypatch.setenv(name, "from-the-environment")
    assert "from-the-environment" in repr(sent_by(result.source))
    assert scenario_of(result.source).secrets == ("from-the-environment",)


@pytest.mark.parametrize("options", [f"-u ada:{SECRET} localhost", f"http://ada:{SECRET}@localhost"])
def test_a_login_becomes_basic_authorization(options, monkeypatch):
    source = written(options).source
    monkeypatch.setenv("SHOP_LOGIN", "ada:pw")
    assert SECRET not in source
    assert sent_by(source)["headers"] == {"Authorization": f"Basic {base64.b64encode(b'ada:pw').decode()}"}


def test_a_shell_variable_keeps_its_name():
    assert list(written('localhost/$ITEM -H "Authorization: Bearer ${MY_TOKEN}"').variables) == ["ITEM", "MY_TOKEN"]


def test_ordinary_fields_stay_readable():
    result = written(
        """'localhost/a?q=1&q=2' -H 'sec-ch-ua: x' -H 'Origin: http://localhost' -H 'Idempotency-Key: k1' """
        """--json '{"max_tokens":5,"author":"ada","gift":true,"note":null}'""",
        service="serve {port}",
    )
    assert sent_by(result.source) == {
        "path": "/a",
        "params": {"q": ["1", "2"]},
        "json": {"max_tokens": 5, "author": "ada", "gift": True, "note": None},
        "headers": {"sec-ch-ua": "x", "Idempotency-Key": "k1", "Accept": "application/json"},
    }


@pytest.mark.parametrize("body", ['{"price": 10.10}', '{"x": NaN}', '{"x": 1e999}', "[" * 500 + "]" * 500, "null"])
def test_json_that_python_would_change_is_sent_as_it_was(body):
    assert sent_by(written(f"localhost --json '{body}'").source)["data"] == body


def test_bytes_that_are_not_utf8_are_sent_as_they_were():
    assert sent_by(written(r"localhost --data-raw $'a\xff'").source)["data"] == b"a\xff"


def test_pasted_text_stays_text():
    pieces = ['"', "'", '"""', "\\", "\n", "{x}", "{", "\x1b[2J", "é", "\u2028", "#", ")", "+1/0+", "%s", "$x"]
    dice = random.Random(1)
    for _ in range(200):
        text = "".join(dice.choices(pieces, k=6))
        source = written(f"localhost -H 'content-type: text/plain' --data-raw {shlex.quote(text)}", name=text).source
        assert sent_by(source)["data"] == text
        assert "\x1b" not in source


def test_the_services_command_gets_its_stores_and_loses_its_credentials(monkeypatch):
    command = f"DB={{postgres}} API_TOKEN={SECRET}a serve --port {{port}} --password {SECRET}b 'two words'"
    result = written("localhost", service=command)
    assert SECRET not in result.source
    monkeypatch.setenv("SHOP_API_TOKEN", "t")
    monkeypatch.setenv("SHOP_PASSWORD", "p")
    scenario = scenario_of(result.source)
    assert scenario.service.command == "serve --port {port} --password p 'two words'"
    assert scenario.service.env == {"DB": "{postgres}", "API_TOKEN": "t"}
    assert (scenario.postgres is not None, scenario.redis) == (True, None)


@pytest.mark.parametrize(
    ("options", "service", "message"),
    [
        ("localhost", "uvicorn app:app", "Put {port}"),
        ("localhost", "cd app && serve {port}", "without a shell"),
        ("localhost", "serve '{port}", "Close its quotes"),
        pytest.param(f"localhost -d '{'&'.join(f'token={n}' for n in range(101))}'", None, "over 100", id="many"),
    ],
)
def test_what_could_not_run_is_refused(options, service, message):
    with pytest.raises(UsageError, match=message):
        written(options, service)


@pytest.mark.parametrize(
    ("path", "prefix", "sent"),
    [
        ("/orders", "/api/v1", "/orders"),
        ("/api/v1/orders", "/api/v1", "/orders"),
        ("/api/v10", "/api/v1", "/api/v10"),
        ("/api/v1", "", "/api/v1"),
    ],
)
def test_the_services_prefix_is_sent_once(path, prefix, sent):
    source = written(f"localhost{path}", "http://127.0.0.1:8000/api/v1/").source
    assert scenario_of(source).service.url == f"http://127.0.0.1:8000{prefix}"
    assert sent_by(source)["path"] == sent


@pytest.mark.parametrize("command", ["$HOME/app {port}", "DATA=${HOME}/x app {port}", "~/app {port}"])
def test_what_only_a_shell_would_expand_is_refused(command):
    with pytest.raises(UsageError, match="would not be expanded"):
        written("localhost", command)


@pytest.mark.parametrize("command", ["sh -c '$HOME/app {port}'", "app {port} --format '$HOME'"])
def test_a_quoted_dollar_stays(command):
    assert "$HOME" in written("localhost", command).source


def test_a_secret_number_stays_a_number(monkeypatch):
    monkeypatch.setenv("SHOP_PIN", "4321")
    assert sent_by(written("""localhost --json '{"pin":1234,"n":1}'""").source)["data"] == '{"pin":4321,"n":1}'


@pytest.mark.parametrize(
    ("service", "origin"),
    [(None, "http://localhost:1"), ("http://127.0.0.1:2", "http://127.0.0.1:2"), ("a {port}", None)],
)
def test_an_origin_moves_with_the_service_and_another_sites_referer_stays(service, origin):
    result = written("localhost:1 -H 'Origin: http://localhost:1' -e http://localhost:10/cart", service)
    headers = sent_by(result.source)["headers"]
    assert (headers.get("Origin"), headers["Referer"]) == (origin, "http://localhost:10/cart")
    assert any("Origin header is left out" in note for note in result.notes) == (origin is None)


def prepared(service="DB={postgres} serve {port}", **steps):
    return draft("shop", parse_curl("curl localhost"), service, Path(".."), Preparation(**steps))


def test_the_database_is_filled_as_asked(monkeypatch):
    result = prepared(
        dump="db/schema.sql", migrate="alembic upgrade head", setup=f"seed --password {SECRET} && a 'b c'"
    )
    monkeypatch.setenv("SHOP_PASSWORD", "p; q")
    scenario = scenario_of(result.source)
    assert (scenario.postgres.setup, scenario.postgres.migrate) == ("../db/schema.sql", "alembic upgrade head")
    assert shlex.split(scenario.service.setup) == ["sh", "-c", "seed --password 'p; q' && a 'b c'"]
    assert result.notes == []
    assert "--migrate COMMAND" in prepared().notes[0]


def test_migrations_are_refused_unless_the_service_is_told_of_the_private_database():
    with pytest.raises(UsageError, match=r"Put \{postgres\} in its command"):
        prepared("serve {port}", migrate="alembic upgrade head")
    assert scenario_of(prepared("PGPORT={postgres.port} serve {port}", migrate="a").source).postgres.migrate == "a"
