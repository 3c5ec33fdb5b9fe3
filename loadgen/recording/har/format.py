"""Parses the parts of HAR 1.2 that loadgen uses, with Chrome's additions, and explains a file that is not HAR."""

import datetime
import json
import re
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
from msgspec import field

from loadgen.errors import UsageError

LARGEST_BYTES = 200_000_000
MOST_ENTRIES = 20_000
_REMEDY = "Save it again from the browser's Network tab."


class HarField(msgspec.Struct, rename="camel"):
    name: str
    value: str | None = None
    file_name: str | None = None
    content_type: str | None = None


class PostData(msgspec.Struct):
    type: str | None = field(name="mimeType", default=None)
    text: str | None = None
    params: list[HarField] | None = None


class Content(msgspec.Struct):
    type: str | None = field(name="mimeType", default=None)
    text: str | None = None
    encoding: str | None = None


class HarRequest(msgspec.Struct, rename="camel"):
    method: str
    url: str
    headers: list[HarField] = []
    post_data: PostData | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z-]+", self.method):
            raise ValueError("The method is not one of HTTP's")
        if self.url.lower().startswith("http") and not urlsplit(self.url).hostname:
            raise ValueError("The URL has no host")


class HarResponse(msgspec.Struct):
    status: int | None = None
    headers: list[HarField] = []
    content: Content = field(default_factory=Content)


class HarEntry(msgspec.Struct, kw_only=True):
    """One request with its response. `time` is in milliseconds."""

    started: datetime.datetime = field(name="startedDateTime")
    request: HarRequest
    response: HarResponse = field(default_factory=HarResponse)
    time: float | None = None
    kind: str | None = field(name="_resourceType", default=None)
    from_cache: str | bool | None = field(name="_fromCache", default=None)


class _Log(msgspec.Struct):
    entries: list[HarEntry]


class _HarFile(msgspec.Struct):
    log: _Log


def read_entries(path: Path) -> list[HarEntry]:
    try:
        with path.open("rb") as stream:
            data = stream.read(LARGEST_BYTES + 1) if path.stat().st_size <= LARGEST_BYTES else None
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    shorter = "Record a shorter visit, or filter the Network tab to your own host before you save."
    if data is None or len(data) > LARGEST_BYTES:
        raise UsageError(f"{path} is over {LARGEST_BYTES // 10**6} MB. {shorter}")
    try:
        entries = msgspec.convert(_parse(data, path), _HarFile, strict=False).log.entries
    except (msgspec.ValidationError, UnicodeError) as error:
        raise UsageError(f"{path} is JSON, but not a HAR file: {error}. {_REMEDY}") from None
    if len(entries) > MOST_ENTRIES:
        raise UsageError(f"{path} has over {MOST_ENTRIES:,} requests. {shorter}")
    return entries


def _parse(data: bytes, path: Path) -> object:
    """Parses with the standard library, which accepts a BOM and the half of a surrogate pair that a cut can leave."""
    if data.startswith((b"PK\x03\x04", b"\x1f\x8b")):
        raise UsageError(f"{path} is compressed. Unpack it, and name the .har file inside.")
    if not data.strip():
        raise UsageError(f"{path} is empty. {_REMEDY}")
    try:
        return json.loads(data)
    except json.JSONDecodeError as error:
        if error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated"):
            raise UsageError(f"{path} is cut short: its JSON ends at line {error.lineno:,}. {_REMEDY}") from None
        problem = f"is not JSON at line {error.lineno:,}, column {error.colno:,} ({error.msg})"
    except UnicodeError as error:
        problem = f"is not UTF-8 text ({error})"
    except (RecursionError, ValueError):
        problem = "is nested too deeply, or has too long a number"
    raise UsageError(f"{path} {problem}, so it is no HAR file. {_REMEDY}")
