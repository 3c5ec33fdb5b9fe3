"""Writes the call in a first scenario's task.

It uses a readable form, such as json=, only if the bytes are the same.
"""

import json
import re
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec

from loadgen.errors import UsageError
from loadgen.onboard.curl.body import FormPart, urlencoded
from loadgen.onboard.curl.request import LONGEST_COMMAND, CurlRequest
from loadgen.onboard.curl.url import split_url
from loadgen.onboard.draft.service import Destination, relative
from loadgen.onboard.literals import USER_METHODS, Expression, as_bytes, dict_if_unique, literal
from loadgen.onboard.secret_variables import SecretVariables
from loadgen.onboard.shell import ENCODED, MARK
from loadgen.scenario.burst_call import request_target
from loadgen.wire.body import FORM

_NOT_UTF8 = re.compile("[\ud800-\udfff]")
_LONGEST_COPIED_FILE = 10_000


class DraftedCall:
    """The parts of `user.<method>(<arguments>)`. `files` maps a file's path to the constant for its content."""

    def __init__(self, request: CurlRequest, to: Destination, secrets: SecretVariables, cwd: Path) -> None:
        self._request, self._to, self._secrets, self._cwd = request, to, secrets, cwd
        self.files: dict[str, str] = {}
        self.notes: list[str] = []
        headers = self._headers()
        path, options = self._target()
        options |= self._body()
        implied = "application/json" if "json" in options else FORM if isinstance(options.get("data"), dict) else ""
        if implied and request.header("Content-Type") == implied:
            del headers[request.spelling("Content-Type")]
        more = {"headers": headers, "follow": request.follow, "timeout": request.timeout}
        options |= {name: value for name, value in more.items() if value}
        self.method = request.method.lower() if request.method in USER_METHODS else "request"
        self.task = _task_name(request.method, path)
        target = request_target(path)
        self.arguments = [literal(request.method)] if self.method == "request" else []
        self.arguments.append(as_bytes(target.decode()) if isinstance(target, bytes) else literal(path))
        self.arguments += [f"{name}={literal(value)}" for name, value in options.items()]

    def _headers(self) -> dict[str, Any]:
        request, secrets = self._request, self._secrets
        login, _, host = urlsplit(request.url).netloc.rpartition("@")
        headers: dict[str, Any] = {}
        for name, value in request.headers.items():
            if (name.lower(), value) in (("accept", "*/*"), ("host", host)):
                continue
            if name.lower() in ("origin", "referer") and isinstance(value, str):
                value = self._moved(value, host)
                if value is None:
                    self.notes.append(f"The {name} header is left out: it names a port that the service will not have.")
                    continue
            if isinstance(value, list):
                headers[name] = [secrets.header(name, each) for each in value]
            else:
                headers[name] = value and secrets.header(name, value)
        login = request.login or unquote(login) or self._to.login
        if login and request.spelling("Authorization") not in request.headers:
            if ":" not in login and MARK not in login:
                login += ":"
            pair = literal(secrets.take("login", login, "the login, as user:password"))
            headers["Authorization"] = Expression(f'"Basic " + base64.b64encode({pair}.encode()).decode()')
        return headers

    def _moved(self, address: str, host: str) -> str | None:
        """Points an Origin or Referer that names the old host at the new one, since CSRF guards compare the two."""
        own = f"{urlsplit(self._request.url).scheme}://{host}"
        if not f"{address}/".startswith(f"{own}/"):
            return address
        return self._to.url and self._to.url + address.removeprefix(own)

    def _target(self) -> tuple[str, dict[str, Any]]:
        _, path, query = split_url(self._request.url)
        path = path.removeprefix(self._to.prefix) if path.startswith(f"{self._to.prefix}/") else path or "/"
        if fields := _fields(query[1:]):
            params = self._secrets.fields(fields, "the query")
            return self._secrets.text(path, "the URL"), {"params": params}
        query = query[:1] + self._secrets.form_text(query[1:], "the query")
        return self._secrets.text(path, "the URL") + query, {}

    def _body(self) -> dict[str, Any]:
        request, secrets = self._request, self._secrets
        body, kind = request.body, (request.header("Content-Type") or "").lower()
        if request.form:
            return {"files": self._form(request.form)}
        if body is None:
            return {}
        if isinstance(body, bytes) or (request.body_file not in (None, "-") and len(body) > _LONGEST_COPIED_FILE):
            return {"data": self._file(request.body_file)}
        if len(body) > LONGEST_COMMAND:
            raise UsageError("The body is too long to copy into a scenario. Give it as --data-binary @FILE.")
        if body.lstrip().startswith(("{", "[")):
            text = secrets.text(secrets.json_text(body, "the body"), "the body")
            if "json" in kind and (value := _json(text)) is not None:
                return {"json": value}
        elif kind.startswith(FORM) and not body.lstrip().startswith("<"):
            if fields := _fields(body):
                return {"data": secrets.fields(fields, "the body")}
            text = secrets.text(secrets.form_text(body, "the body"), "the body")
        else:
            text = secrets.text(body, "the body")
        return {"data": _text(text)}

    def _form(self, parts: list[FormPart]) -> dict[str, Any] | list[tuple[str, Any]]:
        pairs = []
        for part in parts:
            if isinstance(part.content, bytes):
                content: str = self._file(part.path)
            elif part.content.lstrip().startswith(("{", "[")):
                text = self._secrets.json_text(part.content, "the form")
                content = _text(self._secrets.fields(text, "the form", part.name))
            else:
                content = _text(self._secrets.fields(part.content, "the form", part.name))
            plain = part.filename is None and part.type is None
            pairs.append((part.name, (None, content) if plain else (part.filename, content, part.type)))
        return dict_if_unique(pairs)

    def _file(self, path: str | None) -> Expression:
        if path in (None, "-"):
            raise UsageError("A scenario cannot read its upload from standard input. Save it, and name the file.")
        name = f"UPLOAD_{len(self.files) + 1}" if self.files else "UPLOAD"
        return Expression(self.files.setdefault(relative(str(path), self._cwd), name))


def _text(text: str) -> str:
    return as_bytes(text) if _NOT_UTF8.search(text) else text


def _json(text: str) -> Any:
    """Parses the text, or returns None if its value would go out as other bytes.

    So 10.10 keeps its digits, and a signed body keeps its spaces.
    """
    if text.count("[") + text.count("{") > 50:  # A literal would be hard to read, and Python limits nesting.
        return None
    if "\\u0000" in text or MARK + ENCODED in text:
        return None
    escaped = text.replace(MARK, "\\u0000")
    try:
        value = json.loads(escaped)
        return value if msgspec.json.encode(value) == escaped.encode() else None
    except (ValueError, OverflowError):
        return None


def _fields(text: str) -> dict[str, str | list[str]] | None:
    """Parses a form or a query, or returns None if its fields would go out as other bytes or in another order."""
    if "%00" in text or _NOT_UTF8.search(text):
        return None
    grouped: dict[str, list[str]] = {}
    for name, value in parse_qsl(re.sub(rf"{MARK}{ENCODED}(\w+{MARK})", rf"{MARK}\1", text), keep_blank_values=True):
        grouped.setdefault(name, []).append(value)
    sent = "&".join(f"{urlencoded(name)}={urlencoded(value)}" for name, all_ in grouped.items() for value in all_)
    return {name: all_[0] if len(all_) == 1 else all_ for name, all_ in grouped.items()} if sent == text else None


def _task_name(method: str, path: str) -> str:
    segments = re.findall(r"/([A-Za-z][A-Za-z_-]{0,29})(?=[/.]|$)", path.partition("?")[0])
    return re.sub(r"\W|^(?=\d)", "_", f"{method}_{segments[-1] if segments else 'root'}".lower())
