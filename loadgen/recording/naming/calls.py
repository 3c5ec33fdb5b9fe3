"""Finds which call a request makes where one path carries many, as with GraphQL and RPC."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl

import msgspec

from loadgen.recording.exchange import Exchange, header

_PARSED_BYTES = 2**18
_SELECTORS = ("_method", "action", "_action", "intent", "op", "operation", "cmd", "command", "do", "Action")
_SELECTING_HEADERS = ("x-http-method-override", "soapaction", "x-amz-target")
# A call is a word or a few, and no value: `action=17` and `command=rm -r x` select nothing.
_CALL = re.compile(r"[A-Za-z_][A-Za-z_./:-]{0,58}\d{0,2}[A-Za-z_.]{0,30}").fullmatch
_XML_RPC = re.compile(rb"<methodName>\s*([\w.]{1,60})").search
_PART = re.compile(rb'; name="([^"]{1,100})"\r\n\r\n([^\r]{0,200})\r\n--').findall
_GRAPHQL = re.compile(r"\s*(?:#[^\n]*\n\s*)*(?:\{|(?:query|mutation|subscription|fragment)\b[^{]*\{)").match
_GRAPHQL_TOKENS = re.compile(r'"""(?s:.*?)"""|"(?:[^"\\]|\\.)*"|#.*|(?:\.\.\.\s*(?:on\s+)?|@)?\w+|[{}():]').findall


def document(body: bytes, content_type: str) -> Any:
    """Parses a body as JSON, or a form as a dict. `curl -d` labels JSON as a form, so the label does not decide."""
    if body.lstrip()[:1] in (b"{", b"[") and len(body) <= _PARSED_BYTES:
        with contextlib.suppress(ValueError, RecursionError):
            return msgspec.json.decode(body)
    if "multipart/" in content_type:
        fields = _PART(body[:_PARSED_BYTES])
        return {name.decode(errors="replace"): value.decode(errors="replace") for name, value in fields}
    if "urlencoded" in content_type:
        return dict(parse_qsl(body[:_PARSED_BYTES].decode(errors="replace")))
    return None


def call_of(exchange: Exchange, query: dict[str, str], sent: Any) -> str:
    """Returns a name such as "addToCart", or "" if the path says it all. `sent` is the body's `document`."""
    if "graphql" in header(exchange.headers, "content-type") and not sent:
        sent = {"query": exchange.body[:_PARSED_BYTES].decode(errors="replace")}
    calls = [header(exchange.headers, name).strip('"').rpartition("/")[2] for name in _SELECTING_HEADERS]
    if xml := _XML_RPC(exchange.body[:500]):
        calls.append(xml[1].decode())
    for fields in (query, *(sent if isinstance(sent, list) else [sent])):
        if isinstance(fields, dict):
            calls += _calls_in(fields)
    return ", ".join(sorted({call for call in calls if isinstance(call, str) and _CALL(call)})[:5])


def _calls_in(fields: dict[str, Any]) -> Iterator[Any]:
    if isinstance(text := fields.get("query"), str) and _GRAPHQL(text):
        yield from _root_fields(text, fields.get("operationName"))
    elif "extensions" in fields:  # It is a persisted query, which is sent as its hash.
        yield fields.get("operationName")
    elif "jsonrpc" in fields or "params" in fields:
        yield fields.get("method")
    else:
        yield from map(fields.get, _SELECTORS)


def _root_fields(text: str, wanted: object) -> list[str]:
    """Returns a GraphQL query's top fields. The service acts on these, whatever names the client gives them."""
    found: list[str] = []
    heading: list[str] = []
    braces = brackets = 0
    for token in _GRAPHQL_TOKENS(text):
        if token in "()":
            brackets += 1 if token == "(" else -1
        elif brackets or token[0] in '"#@':
            continue
        elif token in "{}":
            braces += 1 if token == "{" else -1
            heading = heading if braces else []
        elif not braces:
            heading.append(token)
        elif braces == 1 and heading[:1] != ["fragment"] and (not wanted or heading[1:2] in ([wanted], [])):
            if token == ":":
                del found[-1:]
            elif token != "__typename":
                found.append(token.lstrip(". "))
    return found
