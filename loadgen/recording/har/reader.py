"""Reads a HAR file, which is what a browser's Network tab saves, and keeps the requests that reached one service."""

import base64
import collections
import contextlib
import re
from pathlib import Path
from urllib.parse import unquote_plus, urlencode, urlsplit

import msgspec

from loadgen.errors import UsageError
from loadgen.recording.exchange import Exchange, Headers, header
from loadgen.recording.har.format import Content, HarEntry, HarField, PostData, read_entries
from loadgen.wire.redirects import REDIRECTS
from loadgen.wording import counted

_ASSET_KINDS = ("image", "stylesheet", "script", "font", "media", "manifest", "texttrack")
_ASSET_TYPE = re.compile(r"(image|font|audio|video)/|text/css|.*(javascript|ecmascript|font-|wasm)")
_ASSET_PATH = re.compile(r"\.(css|m?js|map|png|jpe?g|gif|svg|ico|webp|avif|woff2?|[ot]tf|webmanifest)$", re.I)
NO_BODY = "the browser did not save its body"
_BOUNDARY = "recorded-form-boundary"


class Har(msgspec.Struct, kw_only=True):
    """The requests that a HAR file has for one service, whose scheme and host are `origin`.

    `left_out` counts the other entries, by the reason. The file is `sanitised` if it has no cookie and no Authorization
    at all, as in Chrome's usual export.
    """

    origin: str
    exchanges: list[Exchange]
    left_out: dict[str, int]
    other_hosts: list[str]
    sanitised: bool


def read_har(path: Path, host: str | None = None) -> Har:
    """Reads the requests to `host`, or else to the busiest host on the first page's site."""
    entries = sorted(read_entries(path), key=lambda entry: entry.started.timestamp())
    reasons = [_reason_to_leave_out(entry) for entry in entries]
    left_out = collections.Counter(filter(None, reasons))
    sent = [entry for entry, reason in zip(entries, reasons, strict=True) if not reason]
    if not sent:
        held = ", ".join(f"{count:,} {reason}" for reason, count in left_out.items()) or "it is empty"
        raise UsageError(
            f"{path} has no request that a service answered ({held}). Open the Network tab before you use the site, "
            "and clear its filter before you save."
        )
    origins = collections.Counter(_origin(entry) for entry in sent)
    origin = _named(host, list(origins), path) if host else _likeliest(sent)
    own = [entry for entry in sent if _origin(entry) == origin]
    if len(own) < len(sent):
        left_out["to other hosts"] = len(sent) - len(own)
    exchanges = _exchanges(own)
    names = {name.lower() for each in exchanges for name, _ in (*each.headers, *each.answer_headers)}
    return Har(
        origin=origin,
        exchanges=exchanges,
        left_out=dict(left_out),
        other_hosts=[urlsplit(each).netloc for each, _ in origins.most_common() if each != origin],
        sanitised=not names & {"cookie", "set-cookie", "authorization"},
    )


def _reason_to_leave_out(entry: HarEntry) -> str | None:
    request, response = entry.request, entry.response
    if not re.match("https?://", request.url, re.I) or response.status == 101 or entry.kind == "websocket":
        return "not HTTP"
    if request.method.upper() == "OPTIONS":
        return "preflight"
    if request.method.upper() == "GET" and (
        entry.kind in _ASSET_KINDS
        or _ASSET_TYPE.match(response.content.type or "")
        or _ASSET_PATH.search(urlsplit(request.url).path)
    ):
        return "static"
    if entry.from_cache:
        return "from the cache"
    # Chrome lists its own switch to HTTPS as a redirect that the service never sent.
    if (response.status or 0) <= 0 or any(each.name.lower() == "non-authoritative-reason" for each in response.headers):
        return "unanswered"
    return None


def _origin(entry: HarEntry) -> str:
    url = urlsplit(entry.request.url)
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}".lower()


def _named(host: str, origins: list[str], path: Path) -> str:
    for origin in origins:
        if host.lower().rstrip("/") in (origin, urlsplit(origin).netloc, urlsplit(origin).hostname):
            return origin
    hosts = ", ".join(urlsplit(each).netloc for each in origins[:10])
    raise UsageError(f"{path} has no request to {host}. Choose from its {counted(len(origins), 'host')}: {hosts}.")


def _likeliest(entries: list[HarEntry]) -> str:
    """Guesses the service's origin.

    Analytics can send more than the site does, and a site's API often has a host or a port of its own.
    """

    def site(entry: HarEntry) -> list[str]:
        return (urlsplit(entry.request.url).hostname or "").replace("127.0.0.1", "localhost").split(".")[-2:]

    page = next((each for each in entries if "html" in (each.response.content.type or "")), None)
    weights = collections.Counter[str]()
    for entry in entries:
        if page is None or site(entry) == site(page):
            weights[_origin(entry)] += 1 if entry.request.method.upper() == "GET" else 3
    return weights.most_common(1)[0][0]


def _exchanges(entries: list[HarEntry]) -> list[Exchange]:
    exchanges, busy_until = [], 0.0
    for entry in entries:
        request, response, url = entry.request, entry.response, urlsplit(entry.request.url)
        headers = _headers(request.headers)
        body, kind = _body(request.post_data or PostData())
        if kind and (_BOUNDARY in kind or not any(name.lower() == "content-type" for name, _ in headers)):
            headers = [*(each for each in headers if each[0].lower() != "content-type"), ("Content-Type", kind)]
        sent_s, latency_s = entry.started.timestamp() - entries[0].started.timestamp(), max(entry.time or 0, 0) / 1000
        exchanges.append(
            Exchange(
                method=request.method.upper(),
                target=(url.path or "/") + (f"?{url.query}" if url.query else ""),
                headers=headers,
                body=body,
                status=response.status,
                answer_headers=_headers(response.headers),
                # Firefox gives a redirect the body of the page that it led to.
                answer=b"" if response.status in REDIRECTS else _answer(response.content),
                sent_s=sent_s,
                latency_s=latency_s,
                overlapped=sent_s < busy_until,
                skip_reason=NO_BODY if not body and _had_a_body(headers) else None,
            )
        )
        busy_until = max(busy_until, sent_s + latency_s)
    return exchanges


def _had_a_body(headers: Headers) -> bool:
    return header(headers, "content-length") not in ("", "0") or "multipart/" in header(headers, "content-type")


def _headers(pairs: list[HarField]) -> Headers:
    """Drops HTTP/2's pseudo-headers, and splits the repeated ones that Firefox joins with line breaks."""
    named = (each for each in pairs if not each.name.startswith(":"))
    return [(each.name, line.strip()) for each in named for line in (each.value or "").split("\n")]


def _body(post: PostData) -> tuple[bytes, str]:
    """Returns the body and its type. Where there is text, `params` only repeats it."""
    kind = post.type or ""
    if post.text or not post.params:
        return (post.text or "").encode(errors="replace"), kind
    if not kind.lower().startswith("multipart/"):
        # Chrome saves these still percent-encoded, and Firefox decoded.
        encoded = all(re.fullmatch(r"([\w.*+-]|%[0-9A-F]{2})*", each.value or "", re.A) for each in post.params)
        plain = unquote_plus if encoded else str
        return urlencode([(plain(each.name), plain(each.value or "")) for each in post.params]).encode(), kind
    parts = "".join(f"--{_BOUNDARY}\r\n{_part(each)}\r\n" for each in post.params)
    return f"{parts}--{_BOUNDARY}--\r\n".encode(errors="replace"), f"multipart/form-data; boundary={_BOUNDARY}"


def _part(param: HarField) -> str:
    def quoted(text: str) -> str:
        return '"' + re.sub('["\r\n]', lambda match: f"%{ord(match[0]):02X}", text) + '"'

    head, value = f"Content-Disposition: form-data; name={quoted(param.name)}", param.value or ""
    if param.file_name is None and value != "(binary)":
        return f"{head}\r\n\r\n{value}"
    kind = "".join((param.content_type or "application/octet-stream").split())
    head += f"; filename={quoted(param.file_name or 'file')}\r\nContent-Type: {kind}"
    return f"{head}\r\n\r\n{value.removeprefix('(binary)')}"


def _answer(content: Content) -> bytes:
    if content.encoding == "base64":
        # Firefox cuts a long body short, and has marked plain text as base64 too.
        with contextlib.suppress(ValueError):
            return base64.b64decode("".join((content.text or "").split()), validate=True)
    return (content.text or "").encode(errors="replace")
