import gzip
import random
import ssl
import sys
import tracemalloc
import zlib

import brotli
import pytest

from loadgen.history.operation import BodyError
from loadgen.wire.reader import BadResponse, ResponseReader
from loadgen.wire.target import Target
from tests.wire.answers import LIMIT, answer, read, received

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

TEXT = " ".join(map(str, range(3000))).encode()
CODINGS = [
    ("GZIP", gzip.compress),
    ("x-gzip", lambda text: gzip.compress(text[:100]) + gzip.compress(text[100:])),
    ("deflate", zlib.compress),
    ("Deflate", lambda text: zlib.compress(text, wbits=-15)),
    ("br", lambda text: brotli.compress(text, quality=2)),
    ("zstd", lambda text: zstd.compress(text[:100]) + zstd.compress(text[100:])),
    ("gzip, identity,br", lambda text: brotli.compress(gzip.compress(text), quality=2)),
]
each_coding = pytest.mark.parametrize(("coding", "compress"), CODINGS, ids=[name for name, _ in CODINGS])


def coded(coding, body, status=200):
    return received(answer(body, status, f"Content-Encoding: {coding}\r\n"))


@each_coding
def test_a_coding_is_undone(coding, compress):
    for text in (TEXT, b"", TEXT * 100):
        response = coded(coding, compress(text))
        assert (response.content == text, response.error, response.truncated) == (True, None, False)


@each_coding
def test_a_body_cut_short_or_corrupt_is_an_error(coding, compress):
    for body, words in ((compress(TEXT)[:-5], "is cut short"), (b"\xff" * 50, "is corrupt")):
        response = coded(coding, body)
        assert (response.outcome, response.error) == ("ok", "bad response")
        with pytest.raises(BodyError, match=words):
            response.json()


@each_coding
def test_a_bomb_is_an_error_in_bounded_memory(coding, compress):
    bomb = compress(bytes(2 * LIMIT))
    if coding in ("GZIP", "zstd"):
        bomb *= 200
    tracemalloc.start()
    response = coded(coding, bomb)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (response.error, response.content) == ("bad response", b"")
    assert "compression bomb" in response.operation.detail
    assert peak < 10 * LIMIT


def test_a_large_export_is_no_bomb():
    rows = b"".join(b'{"id": %d, "state": "paid"},' % random.Random(row).randrange(10**6) for row in range(2000))
    response = coded("gzip", gzip.compress(rows, 1) * 50)
    assert (response.error, response.truncated, len(response.content)) == (None, True, LIMIT)


def test_what_cannot_be_decoded_by_design_is_left_alone():
    for response in (coded("aws-chunked", b"raw"), coded("gzip", b"raw", 206)):
        assert (response.content, response.error) == (b"raw", None)
    assert coded("gzip", b"", 304).error is None


@pytest.mark.parametrize(
    ("kind", "codec"),
    [
        ("text/plain; charset=ISO-8859-1", "latin-1"),
        ('application/json;CHARSET="utf-16"', "utf-16"),
        ("text/plain; charset=UTF-8", "utf-8"),
        ("text/plain", "utf-8"),
        *((f"text/plain; charset={wrong}", "utf-8") for wrong in ("nonsense", "hex", "unicode_escape", "undefined")),
    ],
)
def test_the_charset_is_honoured(kind, codec):
    response = received(answer('"café charset=utf-8"'.encode(codec), headers=f"Content-Type: {kind}\r\n"))
    assert (response.text, response.json()) == ('"café charset=utf-8"', "café charset=utf-8")


@pytest.mark.parametrize("step", [1, 7, 65536])
@pytest.mark.parametrize(
    "rest",
    [
        b"X: a b\r\nContent-Length: 2\r\ncontent-length: 2\r\n\r\nok",
        b"X: a b\r\nContent-Length: 2, 2\r\n\r\nok",
        b"X: a\r\n b\r\nContent-Length: 2\r\n\r\nok",
        b"X : a b\r\nContent-Length: 2\r\n\r\nok",
        b"X: a b\nContent-Length: 2\n\nok",
        b"X: a b\r\nContent-Length: 9\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
        b"X: a b\r\nTransfer-Encoding: chunked\r\nContent-Length: 9\r\n\r\n2;x=y\r\nok\r\n0\r\nTrailer: 1\r\n\r\n",
    ],
)
def test_heads_that_a_client_must_accept(rest, step):
    for before in (b"", b"HTTP/1.1 100 Continue\r\n\r\n"):
        response = received(before + b"HTTP/1.1 200 OK\r\n" + rest, step)
        assert (response.status, response.headers["x"], response.content) == (200, "a b", b"ok")


@pytest.mark.parametrize("headers", ["Content-Length: 3\r\n", "Content-Length: 2, 3\r\n", "no colon\r\n"])
def test_heads_that_it_must_not(headers):
    with pytest.raises(BadResponse):
        read(answer(b"ok", headers=headers))


def test_an_endless_wrong_head_is_bounded():
    reader = ResponseReader()
    reader.feed(b"HTTP/1.1 200 OK\r\nno colon\r\n")
    with pytest.raises(BadResponse, match="KiB of headers"):
        for _ in range(10):
            reader.feed(b"x" * 65536)


def test_the_head_keeps_none_of_a_large_body():
    assert len(received(answer(b"x" * 60_000)).head) < 100


def test_a_development_ca_is_not_held_to_the_strict_rules(monkeypatch):
    strict = ssl.create_default_context()
    strict.verify_flags |= ssl.VERIFY_X509_STRICT  # As from Python 3.13.
    monkeypatch.setattr(ssl, "create_default_context", lambda **_: strict)
    context = Target.of("https://localhost", "127.0.0.1", {}).tls_context()
    assert not context.verify_flags & ssl.VERIFY_X509_STRICT
    assert (context.verify_mode, context.check_hostname) == (ssl.CERT_REQUIRED, True)


def test_a_known_head_gives_what_parsing_it_would():
    first, again = (received(answer(body, 409, "X-Known: yes\r\n")) for body in (b"one", b"two"))
    assert (first.content, again.content, again.status, again.headers["x-known"]) == (b"one", b"two", 409, "yes")


@pytest.mark.parametrize(
    ("whole", "cut"),
    [
        (answer(b"abc"), 1),
        (answer(b"abc"), 3),
        (answer(b""), 4),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 5),
        (b"HTTP/1.1 100 Continue\r\n\r\n" + answer(b""), len(answer(b""))),
    ],
)
def test_a_known_head_does_not_end_a_response_early(whole, cut):
    content = received(whole).content
    for _ in range(2):
        reader = ResponseReader()
        reader.feed(whole[:-cut])
        assert not reader.done
        reader.feed(whole[-cut:])
        assert (reader.done, reader.take_body()) == (True, content)


def test_a_known_head_hides_no_close_cookie_charset_or_second_answer():
    for _ in range(2):
        assert read(answer(b"a")).keep_alive
        assert not read(answer(b"a") * 2).keep_alive
        assert not read(answer(b"a", headers="Connection: close\r\n")).keep_alive
        assert read(answer(b"a", headers="Set-Cookie: a=1\r\n")).plain_body is None
        assert received(answer(b"\xe9", headers="Content-Type: text/plain; charset=latin-1\r\n")).text == "é"
