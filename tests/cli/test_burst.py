import json

import pytest
import typer

from loadgen.cli import burst
from loadgen.cli.commands import make_app
from loadgen.errors import UsageError
from loadgen.onboard.curl import options
from tests.servers import already_up


def test_flags_and_placeholders(cli):
    with already_up("wild.py", "{port}") as port:
        url = f"http://127.0.0.1:{port}/echo/{{round}}?u={{user}}"
        done = cli(
            "burst", url, "-n", 3, "--rounds", 2, "-H", "X-Id: {unique}", "-d", '{"id": "{unique}", "o": {"k": 1}}'
        )
    assert done.code == 0, done
    echoes = [json.loads(operation["body"]) for operation in done.history()]
    assert {echo["path"] for echo in echoes} == {f"/echo/{round}?u={user}" for round in (0, 1) for user in (0, 1, 2)}
    assert {(echo["method"], echo["headers"]["content-type"]) for echo in echoes} == {("POST", "application/json")}
    assert len({echo["body"] for echo in echoes}) == 6
    assert all(json.loads(echo["body"]) == {"id": echo["headers"]["x-id"], "o": {"k": 1}} for echo in echoes)
    assert done.variant()["rounds"][0]["gate"]["paused_s"] is None


def test_at_most_ok_and_the_evidence(cli):
    with already_up("-m", "uvicorn", "races:app", "--port", "{port}", env={"MODE": "correct"}) as port:
        flags = ["-n", 50, "-X", "POST", "--at-most-ok", 1]
        once = cli("burst", f"localhost:{port}/claim/{{round}}", *flags, "--rounds", 3)
        each = cli("burst", f"localhost:{port}/claim/{{unique}}", *flags, "--seed", 5, "-u", "ada:planted-word")
    down = cli("burst", f"localhost:{port}/")
    assert (once.code, each.code, down.code) == (0, 1, 4), (once, each, down)
    assert "expected: at most 1 ok" in each.stdout
    assert "observed: 50 ok" in each.stdout
    assert (
        f"Repeat: loadgen burst 'localhost:{port}/claim/{{unique}}' -X POST -u [redacted] --at-most-ok 1" in each.stdout
    )


def read(*words):
    """The flags as typer gives them to the command, and the request that they make for user 7."""
    flags = typer.main.get_command(make_app()).commands["burst"].make_context("burst", list(words)).params
    call, notes = burst.read_call(flags["url"], list(options.read_options(flags["curl_word"] or ())), 30, None)
    sent = call.arguments({"round": 0, "user": 7, "unique": "x"})
    return flags, sent | {"headers": call.standing_headers() | sent["headers"], "notes": notes}


@pytest.mark.parametrize(
    ("words", "prints_json", "body"),
    [
        (["--json", "localhost"], True, None),
        (["--json", "[::1]:8000"], True, None),
        (["localhost", "--json", "-n5"], True, None),
        (["localhost", "--json", "[1]"], False, b"[1]"),
        (["--json", "--json", "{}", "localhost"], True, b"{}"),
    ],
)
def test_json_is_curls_only_before_a_body(words, prints_json, body):
    flags, sent = read(*words)
    assert (flags["as_json"], sent["data"]) == (prints_json, body)


@pytest.mark.parametrize(
    ("words", "kind"),
    [
        (["-d", "{}"], "application/json"),
        (["-d", "{user}=1"], "application/x-www-form-urlencoded"),
        (["--data-raw", "{}"], "application/x-www-form-urlencoded"),
        (["-d", "{}", "-H", "Content-Type: application/x-www-form-urlencoded"], "application/x-www-form-urlencoded"),
    ],
)
def test_only_a_lone_d_is_taken_for_json_and_says_so(words, kind):
    _, sent = read("localhost", *words)
    assert (sent["headers"]["Content-Type"], bool(sent["notes"])) == (kind, kind == "application/json")


def test_placeholders_reach_encoded_fields_logins_and_forms_but_not_uploads(tmp_path):
    assert read("localhost", "--data-urlencode", "a={user} {b}")[1]["data"] == b"a=7+%7Bb%7D"
    assert read("localhost", "-G", "--data-urlencode", "a={user}")[1]["path"] == "/?a=7"
    assert read("localhost", "-u", "u{user}:p")[1]["headers"] == {"Authorization": "Basic dTc6cA=="}
    (tmp_path / "f").write_text("{user}")
    _, sent = read("localhost", "-F", "a={user}", "-F", f"b=@{tmp_path}/f;filename={{user}};type=a/b")
    assert sent["files"] == [("a", (None, b"7", None)), ("b", ("7", b"{user}", "a/b"))]


@pytest.mark.parametrize(
    ("saved", "body"), [(b'\xef\xbb\xbf{"a":\r\n{user}}\r\n', b'{"a":7}'), (b"\0\xff\n\1", b"\0\xff\n\1")]
)
def test_d_joins_a_files_lines_unless_it_is_binary(tmp_path, saved, body):
    (tmp_path / "body").write_bytes(saved)
    _, sent = read("localhost", "-d", f"@{tmp_path}/body")
    assert sent["data"] == body
    assert "--data-binary" in sent["notes"][0]


def test_an_option_that_cannot_be_honoured_is_refused():
    with pytest.raises(UsageError, match="--proxy not recognized"):
        read("localhost", "--proxy", "localhost:1")
