import html
import json
import shlex

import msgspec
import pytest

from loadgen.history import history
from loadgen.history.history import History
from loadgen.history.operation import Operation
from loadgen.history.writer import HistoryWriter
from loadgen.redaction.redactor import Redactor


def line(**fields):
    return msgspec.json.encode(Operation("a", 0, 0, "GET", "/", "ok", 200, 0.12345678, 1.0, **fields)) + b"\n"


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://me:hunter2@db/shop",
        "GET /a?api_key=hunter2&b=1",
        '{"access_token": "hunter2"}',
        "{'password': 'hunter2'}",
        "Authorization: Basic hunter2",
        "serve --db-password hunter2 --port 1",
        "GET /a?b=1&sig=hunter2&access_key=hunter2",
        "got Bearer hunter2hunter2",
    ],
)
def test_a_credential_is_known_by_its_place(text):
    assert "hunter2" not in Redactor().text(text)


def test_ordinary_text_is_left_alone():
    redactor, text = Redactor(), 'GET http://127.0.0.1:80/a?key=7 {"tokens": 3, "id": "1"} Idempotency-Key: abc'
    redactor.learn(["1", ""])
    assert redactor.text(text) == text


def test_secrets_are_masked_in_each_spelling_and_only_inside_text():
    redactor, secret = Redactor(), 'p"é/ss w0rd'
    redactor.declare([secret, "12345678", "ok"])
    body = f"{json.dumps(secret)} p%22%C3%A9%2Fss+w0rd 12345678"
    (operation,) = msgspec.json.Decoder(Operation).decode_lines(redactor.lines(line(body=body, value={"kind": secret})))
    assert operation.body == '"[redacted]" [redacted] [redacted]'
    assert (operation.sent, operation.outcome, operation.value) == (0.12345678, "ok", {"kind": "[redacted]"})


@pytest.mark.parametrize(
    "spell", [repr, html.escape, shlex.quote, lambda text: text[:14], lambda text: repr(text.encode())]
)
def test_a_declared_secret_is_masked_however_it_is_quoted_or_cut(spell):
    redactor, secret = Redactor(), "PLANTED'<é>\"-and-more"
    redactor.declare([secret])
    assert b"PLANTED" not in redactor.lines(line(body=spell(secret), value={secret: 1}))


def test_a_password_is_masked_in_a_statement_that_postgres_logs():
    redactor = Redactor()
    redactor.learn(["O'Brien\\42"])
    assert redactor.text(r"values ('O''Brien\42', E'O''Brien\\42')") == "values ('[redacted]', E'[redacted]')"


def test_many_secrets_learned_one_batch_at_a_time():
    redactor = Redactor()
    for batch in range(100):
        redactor.learn(f"cookie-{batch}-{number}." for number in range(20))
    assert redactor.text("cookie-0-0. cookie-99-19. cookie-100-0.") == "[redacted] [redacted] cookie-100-0."


def test_checks_see_the_truth_and_the_run_folder_loses_a_secret_learned_late(tmp_path):
    redactor = Redactor()
    with HistoryWriter(tmp_path / "private", tmp_path / "public", redactor) as writer:
        writer.write(line(body="abcdefgh"))
        redactor.learn(["abcdefgh"])
        assert writer.since(0)[0].body == "abcdefgh"
    assert [path.name for path in tmp_path.iterdir()] == ["public"]
    assert History(tmp_path / "public")[0].body == "[redacted]"


def test_a_large_history_streams_and_a_torn_last_line_is_left_out(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "_CACHE_BYTES", 0)
    (tmp_path / "h").write_bytes(b"".join(line(key=key) for key in range(20_000)) + line(phase="prepare") + line()[:30])
    assert [operation.key for operation in History(tmp_path / "h")] == list(range(20_000))
