"""Writes one recorded request as the arguments of `user.get` and its like."""

import base64
import contextlib
import re
from typing import Any
from urllib.parse import unquote

from loadgen.onboard.literals import Expression, dict_if_unique, joined, literal, text
from loadgen.onboard.script.values import ScriptValues
from loadgen.onboard.secret_variables import SecretVariables, is_sensitive
from loadgen.onboard.shell import MARK
from loadgen.recording.links.fields import Key, RequestFields, SentValue, Upload, split_scheme
from loadgen.wire.head import is_token

# A browser or a client library adds these headers by itself, or they would let the service skip its work.
_NOT_SENT = re.compile(
    r"host|cookie|content-length|transfer-encoding|connection|keep-alive|expect|te|upgrade.*|user-agent|origin|referer|"
    r"accept-(encoding|language)|sec-.*|cache-control|pragma|priority|dnt|if-none-match|if-modified-since|proxy-.*|"
    r"traceparent|tracestate|baggage|sentry-trace|alt-used|purpose|x-client-data|x-forwarded-.*",
    re.IGNORECASE,
).fullmatch
_LONGEST_COPIED_FILE = 4000


class Arguments:
    """One call's arguments. `headers` and `options` hold values for `literal`; `stand_ins` names replaced uploads."""

    def __init__(self, index: int, request: RequestFields, values: ScriptValues, secrets: SecretVariables) -> None:
        self._index, self._request, self._values, self._secrets = index, request, values, secrets
        self.stand_ins: list[str] = []
        self.path = self._path()
        self.options = {"params": self._pairs("query", request.query)} if request.query else {}
        self.options |= self._body()
        self.headers = {
            name: self._header(name, value) for name, value in request.exchange.headers if self._is_sent(name, value)
        }

    def _path(self) -> Expression:
        pieces: list[str] = []
        for at, segment in enumerate(self._request.segments):
            carried = (
                self._values.carried(self._index, SentValue("path", (at,), unquote(segment)), None) if segment else None
            )
            if carried and unquote(segment) != segment:
                carried = Expression(f'quote({carried}, safe="")')
            pieces += ["/" if at else "", carried or self._values.plain(segment, "the path")]
        if self._request.query is None:
            pieces.append(self._values.plain(f"?{self._request.query_text}", "the query"))
        return joined(pieces)

    def _body(self) -> dict[str, Any]:
        request = self._request
        if request.json is not None:
            return {"json": self._json(request.json, ())}
        if request.form and request.is_multipart:
            texts = [(name, each) for name, each in request.form if isinstance(each, str)]
            files = [(text(name), self._upload(each)) for name, each in request.form if isinstance(each, Upload)]
            if not files:
                return {"files": dict_if_unique([(name, (None, each)) for name, each in self._fields("form", texts)])}
            return ({"data": self._pairs("form", texts)} if texts else {}) | {"files": dict_if_unique(files)}
        if request.form:
            return {"data": self._pairs("form", [(name, str(each)) for name, each in request.form])}
        return {"data": self._content(request.exchange.body, "the body")} if request.exchange.body else {}

    def _json(self, value: Any, key: Key) -> Any:
        if isinstance(value, dict):
            return {text(name): self._json(item, (*key, name)) for name, item in value.items()}
        if isinstance(value, list):
            return [self._json(item, (*key, at)) for at, item in enumerate(value)]
        return (
            self._values.replacement(self._index, SentValue("json", key, str(value)), value)
            if type(value) in (str, int)
            else value
        )

    def _pairs(self, part: Any, pairs: list[tuple[str, str]]) -> Any:
        return dict_if_unique(self._fields(part, pairs))

    def _fields(self, part: Any, pairs: list[tuple[str, str]]) -> list[tuple[str, Any]]:
        return [
            (text(name), self._values.replacement(self._index, SentValue(part, (name,), each), each))
            for name, each in pairs
        ]

    def _upload(self, upload: Upload) -> tuple[Any, ...]:
        """Copies an upload, or makes a stand-in. Browsers omit or garble content, and a service may demand an image."""
        name = text(upload.filename)
        if upload.type.startswith("image/") and upload.filename:
            self.stand_ins.append(upload.filename)
            return text(upload.filename.rpartition(".")[0] + ".png"), Expression("IMAGE"), "image/png"
        if upload.filename and not 0 < len(upload.content) <= _LONGEST_COPIED_FILE:
            self.stand_ins.append(upload.filename)
            return name, Expression(f'b"x" * {len(upload.content) or 1000}'), text(upload.type)
        return name, self._content(upload.content, "an upload"), text(upload.type)

    def _content(self, content: bytes, where: str) -> Any:
        try:
            return self._values.plain(content.decode(), where)
        except UnicodeError:
            return content

    def _is_sent(self, name: str, value: str) -> bool:
        if name.lower() == "accept":
            return value != "*/*" and not value.startswith(("text/html,", "text/event-stream"))
        if name.lower() == "content-type":
            if self._request.form or not self._request.exchange.body:
                return False
            return not ("json" in self.options and value.lower().partition(";")[0] == "application/json")
        return bool(is_token(name)) and not _NOT_SENT(name) and MARK not in value

    def _header(self, name: str, value: str) -> str:
        scheme, rest = split_scheme(value)
        if carried := self._values.carried(self._index, SentValue("header", (name,), rest), None if scheme else str):
            return joined([scheme, carried]) if scheme else carried
        if scheme.lower().startswith("basic") and (login := self._own_login(rest)):
            return Expression(f'"Basic " + base64.b64encode(({login}).encode()).decode()')
        return self._secrets.header(name, value) if is_sensitive(name) else self._values.plain(value, f"{name} header")

    def _own_login(self, encoded: str) -> str | None:
        """Returns the source for a Basic login, if it is that of an account which the script itself makes."""
        with contextlib.suppress(ValueError):
            name, _, password = base64.b64decode(encoded).decode().partition(":")
            if made := self._values.carried(self._index, SentValue("form", ("password",), password)):
                who = self._values.carried(self._index, SentValue("form", ("username",), name)) or literal(text(name))
                return f'{who} + ":" + {made}'
        return None
