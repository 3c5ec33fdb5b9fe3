"""Finds where a response's head ends, reads its headers, and mends the faults that a client must accept."""

import codecs
import contextlib
import functools
import re
from collections.abc import Iterator, Mapping

import httptools

# A method and a header's name are each a token (RFC 9110, 5.6.2).
TOKEN = r"[A-Za-z0-9!#$%&'*+.^_`|~-]+"
is_token = re.compile(TOKEN).fullmatch
_BLANK_LINE = re.compile(rb"\n\r?\n").search
# These codecs of Python's own are no charsets, and can give text that UTF-8 cannot hold.
_NOT_CHARSETS = ("utf-7", "unicode-escape", "raw-unicode-escape", "punycode", "idna")


class Headers(Mapping[str, str]):
    """A response's headers, whatever the case of their names. Repeated ones are joined with commas."""

    def __init__(self, head: bytes) -> None:
        self._values: dict[str, list[str]] = {}
        self._complete = False
        self._parser = httptools.HttpResponseParser(self)
        with contextlib.suppress(httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._parser.feed_data(head)

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._complete:
            self._values.setdefault(name.decode("latin-1").lower(), []).append(value.decode(errors="replace"))

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        self._complete = self._complete or status >= 200 or status == 101
        if not self._complete:
            self._values.clear()

    def get_all(self, name: str) -> list[str]:
        return self._values.get(name.lower(), [])

    def __getitem__(self, name: str) -> str:
        return ", ".join(self._values[name.lower()])

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(dict(self))


def split_head(received: bytes) -> tuple[bytes, bytes] | None:
    """Returns the head that follows any 1xx responses and what came after it, or None if it is not whole yet."""
    start = 0
    while end := _BLANK_LINE(received, start):
        if received[start + 8 : start + 10] != b" 1":
            return received[start : end.end()], received[end.end() :]
        start = end.end()
    return None


def is_plain(head: bytes) -> bool:
    """Says whether the response surely sets no cookie, and has a body of uncompressed UTF-8."""
    lowered = head.lower()
    return (
        lowered.find(b"set-cookie") < 0
        and lowered.find(b"content-encoding") < 0
        and (lowered.find(b"charset") < 0 or lowered.count(b"charset") == lowered.count(b"charset=utf-8"))
    )


def normalise(head: bytes) -> bytes:
    """Returns the head without what RFC 9112 has a client accept and httptools refuses.

    That is a bare LF (2.2), a space before the colon (5.1), a folded line (5.2), and a Content-Length that is repeated
    or stands beside a Transfer-Encoding (6.3). Lengths that differ stay, and so are refused.
    """
    status, *lines = re.split(rb"\r?\n", re.sub(rb"\r?\n[ \t]+", b" ", head.rstrip(b"\r\n")))
    fields = [(name.rstrip(b" \t"), colon, value) for name, colon, value in (line.partition(b":") for line in lines)]
    lengths = {
        each.strip() for name, _, value in fields if name.lower() == b"content-length" for each in value.split(b",")
    }
    kept = [b"".join(field) for field in fields if field[0].lower() != b"content-length"]
    if not any(name.lower() == b"transfer-encoding" for name, _, _ in fields):
        kept += [b"Content-Length: " + length for length in sorted(lengths)]
    return b"\r\n".join([status, *kept, b"", b""])


@functools.lru_cache(maxsize=64)
def parse_content_type(content_type: str) -> tuple[str, str]:
    """Returns the media type and its codec, which is UTF-8 unless it names a charset that we know."""
    from email.message import Message

    message = Message()
    message["Content-Type"] = content_type
    codec = "utf-8"
    with contextlib.suppress(LookupError, ValueError):
        named = codecs.lookup(message.get_content_charset(codec)).name
        b"text".decode(named, "replace")
        codec = codec if named in (*_NOT_CHARSETS, "ascii") else named
    return message.get_content_type(), codec
