"""Builds the request that curl would send, for `init` and `burst` alike."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import msgspec

from loadgen.errors import UsageError
from loadgen.onboard import shell
from loadgen.onboard.curl.body import DATA_OPTIONS, FormPart, encoded_field, form_part, joined_data, read_file
from loadgen.onboard.curl.options import Option, not_applied, read_options
from loadgen.onboard.curl.url import checked_url, has_braces, names_several, split_url, unescaped, without_dot_segments
from loadgen.wire.body import FORM
from loadgen.wire.head import TOKEN, is_token

LONGEST_COMMAND = 1_000_000

_NOT_IN_HEADER = re.compile("[\x01-\x08\x0a-\x1f\x7f\ud800-\udfff]")


class CurlRequest(msgspec.Struct):
    """The request that a curl command describes. Any of its text may hold `shell.variable`s.

    `login` is user:password. A header that is a list is sent once for each item, and one that is None is not sent.
    `body_file` is set if the body is just that file, and `implied_type` if no option gave its Content-Type. `notes`
    tell the user where loadgen does not do as the command says.
    """

    method: str = ""
    url: str = ""
    headers: dict[str, str | list[str] | None] = {}
    body: str | bytes | None = None
    login: str | None = None
    body_file: str | None = None
    form: list[FormPart] = []
    implied_type: bool = False
    follow: bool = False
    timeout: float | None = None
    ca: str | None = None
    notes: list[str] = []

    def spelling(self, name: str) -> str:
        return next((key for key in self.headers if key.lower() == name.lower()), name)

    def header(self, name: str) -> str | None:
        value = self.headers.get(self.spelling(name))
        return ", ".join(value) if isinstance(value, list) else value

    def default_header(self, name: str, value: str | None) -> None:
        self.headers.setdefault(self.spelling(name), value and _one_line(name, value))


def parse_curl(command: str) -> CurlRequest:
    """Parses a command as it was pasted."""
    if len(command) > LONGEST_COMMAND:
        raise UsageError(f"The curl command is over {LONGEST_COMMAND:,} characters. Shorten its body.")
    if re.match(r'\s*(curl(\.exe)? +(--url +)?(\^"|.*[\^`]\r?\n\s*-)|\$session|Invoke-WebRequest)', command):
        raise UsageError('That is the Windows form. Use "Copy as cURL (bash)", or "(POSIX)" in Firefox.')
    words = shell.split(command)
    if not words or Path(words[0]).name not in ("curl", "curl.exe"):
        raise UsageError('That is not a curl command. In the browser\'s Network tab, use "Copy as cURL" on a request.')
    options = list(read_options(words[1:]))
    request = build_request(options)
    if not _values(options, "globoff"):
        (url,) = _values(options, "url")
        if names_several(url):
            raise UsageError("To curl, [1-3] or {a,b} in a URL means several requests. Name one, or add --globoff.")
        if has_braces(url):
            request.notes.append("The braces in the URL are sent, as with --globoff. curl by itself would drop them.")
    return request


def build_request(options: Sequence[Option]) -> CurlRequest:
    last = {option.name: option.value or "" for option in options}
    request = CurlRequest(
        login=last.get("user"),
        follow="location" in last,
        timeout=_seconds(last.get("max-time", "0")) or None,
        ca=last.get("cacert"),
        notes=not_applied(options),
    )
    if request.login is not None and ":" not in request.login and shell.MARK not in request.login:
        raise UsageError("-u has no password, which curl would ask for. Write -u name:password.")
    _set_body(request, options, last)
    _set_url(request, options, last)
    if "get" in last:
        request.body = request.body_file = None
    has_body = request.body is not None or bool(request.form)
    if "head" in last and has_body:
        raise UsageError("-I asks for HEAD, which has no body. Leave out one or the other.")
    implied = "HEAD" if "head" in last else "PUT" if "upload-file" in last else "POST" if has_body else "GET"
    request.method = (last.get("request") or implied).upper()
    if not is_token(request.method):
        raise UsageError(f"-X {last['request']!r} is not a method. Give one such as POST.")
    for line in _header_lines(options):
        _add_header(request, line)
    _add_implied_headers(request, _values(options, "cookie"), last)
    _leave_framing_out(request)
    return request


def _values(options: Sequence[Option], name: str) -> list[str]:
    return [option.value or "" for option in options if option.name == name]


def _seconds(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise UsageError(f"--max-time {text!r} is not a number of seconds. Give one such as 2.5.")


def _set_body(request: CurlRequest, options: Sequence[Option], last: dict[str, str]) -> None:
    data = [option for option in options if option.name in DATA_OPTIONS]
    form = [option for option in options if option.name in ("form", "form-string")]
    uploads = _values(options, "upload-file")
    if bool(data) + bool(form) + len(uploads) > 1 or ("get" in last and (form or uploads)):
        raise UsageError("A request has one body. Give -d, -F or one -T, and -G only with -d.")
    request.form = [form_part(option) for option in form]
    if data:
        request.body, request.body_file = joined_data(data, request.notes)
    elif uploads:
        request.body, request.body_file = read_file(uploads[0]), uploads[0]


def _set_url(request: CurlRequest, options: Sequence[Option], last: dict[str, str]) -> None:
    urls = _values(options, "url")
    if len(urls) != 1:
        raise UsageError(f"The command has {len(urls)} URLs, and needs one. Is a quote missing?")
    origin, path, query = split_url(checked_url(urls[0] if "globoff" in last else unescaped(urls[0])))
    if "path-as-is" not in last:
        path = without_dot_segments(path)
    if last.get("upload-file", "-") != "-" and path[-1:] in ("", "/"):
        path = (path or "/") + quote(Path(last["upload-file"]).name, errors="surrogateescape")
    more = [each[1:] if each[:1] == "+" else encoded_field(each) for each in _values(options, "url-query")]
    if "get" in last and request.body is not None:
        if isinstance(request.body, bytes):
            raise UsageError(f"{request.body_file} is binary, so -G cannot put it in the URL. Use --data-urlencode.")
        more = [request.body]  # curl then ignores --url-query.
    if any(more):
        query = "?" + "&".join(filter(None, [query[1:].removesuffix("&"), *more]))
    request.url = re.sub("[\udc80-\udcff]", lambda byte: f"%{ord(byte[0]) & 0xFF:02X}", origin + path + query)


def _header_lines(options: Sequence[Option]) -> list[str]:
    lines: list[str] = []
    for value in _values(options, "header"):
        if value.startswith("@"):
            text = shell.without_nul(read_file(value[1:]).decode("utf-8-sig", "surrogateescape"))
            lines += filter(str.strip, re.split("[\r\n]", text))
        elif value:
            lines.append(value)
    return lines


def _add_header(request: CurlRequest, line: str) -> None:
    """Adds the header of one -H line. `Name:` removes a header, and `Name;` sends it empty."""
    parts = re.fullmatch(rf"\s*({TOKEN})\s*(?:;\s*|:(.*))", line, re.ASCII | re.DOTALL)
    if not parts:
        raise UsageError("A header is not of the form 'Name: value', on one line. Correct it.")
    name, value = request.spelling(parts[1]), _one_line(parts[1], (parts[2] or "").strip(" \t\r\n"))
    earlier = request.headers.get(name)
    if parts[2] is not None and not value:
        request.default_header(name, None)
    elif earlier is None:
        request.headers[name] = value
    elif name.lower() != "host":  # curl sends only the first Host.
        request.headers[name] = [*earlier, value] if isinstance(earlier, list) else [earlier, value]


def _one_line(name: str, value: str) -> str:
    if _NOT_IN_HEADER.search(value):
        raise UsageError(f"The header {name} must be UTF-8 text on one line, with no control character. Correct it.")
    return value


def _add_implied_headers(request: CurlRequest, cookies: list[str], last: dict[str, str]) -> None:
    """Adds the headers that other options imply, unless -H gave or removed them."""
    if cookies := list(filter(None, cookies)):
        if not all("=" in each or shell.MARK in each for each in cookies):
            raise UsageError("-b names a cookie file. Give the cookies themselves: -b 'name=value'.")
        if request.spelling("Cookie") in request.headers:
            request.notes.append("As in curl, the Cookie header replaces the cookies of -b.")
        request.default_header("Cookie", "; ".join(cookies))
    if "user-agent" in last:
        request.default_header("User-Agent", last["user-agent"] or None)
    if referer := last.get("referer", "").removesuffix(";auto"):
        request.default_header("Referer", referer)
    if last.get("referer", "").endswith(";auto") and request.follow:
        request.notes.append(";auto is not applied: a redirect does not change the Referer header.")
    if "oauth2-bearer" in last:
        request.default_header("Authorization", f"Bearer {last['oauth2-bearer']}")
    if "range" in last:
        span = last["range"]
        request.default_header("Range", f"bytes={span}" if "-" in span else f"bytes={span}-")
    if "compressed" in last:
        request.default_header("Accept-Encoding", "deflate, gzip, br, zstd")
    if "json" in last:
        request.default_header("Content-Type", "application/json")
        request.default_header("Accept", "application/json")
    if request.body is not None and "upload-file" not in last:
        request.implied_type = request.spelling("Content-Type") not in request.headers
        request.default_header("Content-Type", FORM)


def _leave_framing_out(request: CurlRequest) -> None:
    """Drops the headers that frame the body.

    A wrong length or boundary would lose the body, or run one request into the next.
    """
    body = request.body or b""
    size = len(body if isinstance(body, bytes) else body.encode(errors="surrogateescape"))
    for name, same in (("Content-Length", str(size)), ("Transfer-Encoding", None)):
        if request.headers.pop(request.spelling(name), None) not in (None, same):
            request.notes.append(f"The {name} header is left out: loadgen sends the body whole, with its true length.")
    if request.form:
        kind = request.headers.pop(request.spelling("Content-Type"), None)
        if kind is not None and not str(kind).lower().startswith("multipart/form-data"):
            raise UsageError("-F is sent as multipart/form-data. Leave the Content-Type header out.")
