"""Writes a first scenario. Everything pasted goes through `_literal`, so none of it can become code."""

import json
import re
import shlex
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec

from loadgen.errors import UsageError
from loadgen.onboard.curl import Request, checked_url
from loadgen.onboard.secret_variables import SecretVariables, is_sensitive
from loadgen.onboard.shell import MARK

_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
_FORM = "application/x-www-form-urlencoded"
# What a browser adds by itself. The conditional ones would turn every answer into a 304.
_BROWSERS_OWN = re.compile(
    r"sec-.*|accept-(encoding|language)|cache-control|connection|content-length|dnt|if-none-match|if-modified-since"
    r"|pragma|priority|te|transfer-encoding|upgrade-insecure-requests|user-agent"
)
_WIDTH = 100

_SCENARIO = '''\
"""Run with `loadgen run` and this file's name."""

{imports}
scenario = Scenario(
{settings})


@scenario.task
def {task}(user):
    response = user.{method}(
{arguments}    )
    assert response.status not in (401, 403), "the service refused the credentials"


# So far only errors fail. Say what must be true after each round, for example:
#
# scenario.check(checks.AtMostOk("{task}", 1))
# scenario.check(checks.Counter("{task}", sql="select count(*) from orders"))
#
# @scenario.invariant
# async def never_oversold(state):
#     stock = (await state.get("/items/1")).json()["stock"]
#     assert stock >= 0, f"stock is {{stock}}"
'''

_GUARD = """
SECRETS = {names}
if unset := [name for name in SECRETS if not os.environ.get(name)]:
    raise UsageError(f"Set {{', '.join(unset)}} in the environment.")
"""


class Draft(msgspec.Struct, frozen=True):
    """`variables` says what each environment variable must hold, and `url` is None if loadgen starts the service."""

    source: str
    variables: dict[str, str]
    url: str | None
    notes: list[str]


class _Code(str):
    """An expression of our own making."""


def draft(name: str, request: Request, service: str | None, cwd: Path = Path()) -> Draft:
    """`service` is a command or a URL; without it, the request's own host. `cwd` is where the command runs."""
    if request.method not in _METHODS:
        raise UsageError(f"A task sends {', '.join(_METHODS)}, and not {request.method!r}. Copy another request.")
    secrets = SecretVariables(name if name[:1].isascii() and name[:1].isalpha() else f"app_{name}")
    command = service if service and not re.match("https?://", service, re.IGNORECASE) else None
    base = urlsplit(checked_url(service) if service and not command else request.url)
    login, _, authority = base.netloc.rpartition("@")
    url = None if command else f"{base.scheme}://{authority}"
    prefix = base.path.rstrip("/") if service and not command else ""
    if prefix == urlsplit(request.url).path:  # no path is left for the task, and "/" would be another resource
        prefix = ""
    arguments = _arguments(request, secrets, url, prefix, unquote(login))
    address = _literal(f"{url}{secrets.text(prefix, 'the URL')}")
    settings = [
        _literal(name),
        f"service={_started(command, cwd, secrets) if command else f'Service(url={address})'}",
    ]
    stores = [store for store in ("Postgres", "Redis", "Upstream") if f"{{{store.lower()}}}" in (command or "")]
    settings += [f"{store.lower()}={store}()" for store in stores] + ["load=Burst(users=50, rounds=3)"]
    used = dict.fromkeys(re.findall(r'os\.environ\["(\w+)"\]', "".join(settings + arguments)))
    variables = {each: secrets.wanted.get(each, f"${each} in the curl command") for each in used}
    if variables:
        settings.append("secrets=[os.environ[name] for name in SECRETS]")
    source = _SCENARIO.format(
        imports=_imports(stores, list(variables), encodes=any("base64.b64encode(os" in each for each in arguments)),
        settings="".join(f"    {each},\n" for each in settings),
        task=_task_name(request.method, arguments[0]),
        method=request.method.lower(),
        arguments="".join(f"        {each},\n" for each in arguments),
    )
    return Draft(source, variables, url, _notes(request, command))


def _imports(stores: list[str], variables: list[str], *, encodes: bool) -> str:
    ours = f"from loadgen import {', '.join(sorted(['Burst', 'Scenario', 'Service', 'checks', *stores]))}\n"
    if not variables:
        return ours
    guard = _GUARD.format(names=_literal(variables, 0))
    return "import base64\n" * encodes + f"import os\n\n{ours}from loadgen.errors import UsageError\n{guard}"


def _started(command: str, cwd: Path, secrets: SecretVariables) -> str:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise UsageError(f"The service's command cannot be split into words ({error}). Close its quotes.") from None
    if "{port}" not in command:
        raise UsageError(
            "Put {port} in the service's command where it takes its port, as in "
            "'uvicorn app:app --port {port}' or 'PORT={port} node server.js'."
        )
    env: dict[str, str] = {}
    while words and (setting := re.fullmatch(r"([A-Za-z_]\w*)=(.*)", words[0], re.DOTALL)):
        env[setting[1]] = secrets.fields(setting[2], "the service's environment", setting[1])
        del words[0]
    if not words or {"&&", "||", "|", ";", ">", "&"} & set(words):
        raise UsageError("The service's command runs without a shell. Give one program and its arguments.")
    for index, word in enumerate(words):
        flag, equals, value = word.partition("=")
        if flag.startswith("--") and is_sensitive(flag[2:]) and (equals or index + 1 < len(words)):
            target, value = (index, value) if equals else (index + 1, words[index + 1])
            if not value.startswith("--"):
                words[target] = (flag + equals) * bool(equals) + secrets.take(flag, value, f"the service's {flag}")
    _refuse_variables(command, [*env.values(), *words])
    quoted = (word if re.fullmatch(r"[\w{}@%+=:,./\0-]+", word) else shlex.quote(word) for word in words)
    options = [_literal(secrets.text(" ".join(quoted), "the service's command"))]
    options += [f"env={_literal(env, 4)}"] * bool(env) + [f"cwd={_literal(str(cwd))}"] * (cwd != Path())
    return f"Service({', '.join(options)})"


def _refuse_variables(command: str, words: list[str]) -> None:
    """A shell leaves single quotes alone too, and `sh -c` expands its own. Secrets have left `words` by now."""
    for variable in re.findall(r"\$\{?[A-Za-z_]\w*\}?|(?<![^\s=])~(?=/)", re.sub("'[^']*'", "''", command)):
        if any(variable in word for word in words) and not re.search(r"sh -\w*c ", command):
            raise UsageError(
                f"The service's command runs without a shell, so {variable} would not be expanded. Write its value."
            )


def _arguments(
    request: Request, secrets: SecretVariables, url: str | None, prefix: str, service_login: str
) -> list[str]:
    parts = urlsplit(request.url)
    headers = {name: secrets.header(name, value) for name, value in _headers(request, url).items()}
    login = request.login or unquote(parts.netloc.rpartition("@")[0]) or service_login
    if login and request.header("Authorization") is None:
        pair = _literal(secrets.take("login", login, "the login, as user:password"))
        headers["Authorization"] = _Code(f'"Basic " + base64.b64encode({pair}.encode()).decode()')
    query = _pairs(parts.query)
    path = parts.path.removeprefix(prefix) if parts.path.startswith(f"{prefix}/") else parts.path or "/"
    path += f"?{parts.query}" if parts.query and query is None else ""
    options: dict[str, Any] = {"params": secrets.fields(query, "the query")} if query else {}
    if request.body is not None:
        kind = (request.header("Content-Type") or "").lower()
        option, body = _body(request.body, kind, secrets)
        options[option] = body
        if kind == ("application/json" if option == "json" else _FORM if isinstance(body, dict) else None):
            headers = {name: value for name, value in headers.items() if name.lower() != "content-type"}
    if headers:
        options["headers"] = headers
    return [_literal(secrets.text(path, "the URL")), *(f"{key}={_literal(value)}" for key, value in options.items())]


def _headers(request: Request, url: str | None) -> dict[str, str]:
    kept = {}
    for name, value in request.headers.items():
        lowered = name.lower()
        # CSRF guards compare these with the host, which changes when the service moves to a port of ours.
        if lowered in ("origin", "referer"):
            if url:
                kept[name] = url + "/" * (lowered == "referer")
        elif not _BROWSERS_OWN.fullmatch(lowered) and (lowered, value) not in (
            ("accept", "*/*"),
            ("host", urlsplit(request.url).netloc),
        ):
            kept[name] = value
    return kept


def _body(body: str, kind: str, secrets: SecretVariables) -> tuple[str, Any]:
    if re.search("[\ud800-\udfff]", body):
        return "data", _Code(f'({_literal(secrets.text(body, "the body"))}).encode(errors="surrogateescape")')
    if "json" in kind and (parsed := _json(body)) is not None:
        return "json", secrets.fields(parsed, "the body")
    if kind.startswith(_FORM) and (form := _pairs(body)):
        return "data", secrets.fields(form, "the body")
    return "data", secrets.text(body, "the body")


def _json(body: str) -> Any:
    """None unless Python's values would go out as the same JSON: an amount such as 10.10 must keep its digits."""

    def exact(number: str) -> float:
        if repr(float(number)) != number or not number[-1].isdigit():
            raise ValueError
        return float(number)

    if body.count("[") + body.count("{") > 50:  # too much to read as a literal, and Python's parser limits nesting
        return None
    try:
        return (
            json.loads(body.replace(MARK, "\\u0000"), parse_float=exact, parse_constant=exact)
            if "\\u0000" not in body
            else None
        )
    except ValueError:
        return None


def _pairs(text: str) -> dict[str, str | list[str]] | None:
    if text.lstrip().startswith(("{", "[", "<")):
        return None
    try:
        pairs = parse_qsl(text, keep_blank_values=True, strict_parsing=True, errors="strict")
    except ValueError:
        return None
    grouped: dict[str, list[str]] = {}
    for name, value in pairs:
        grouped.setdefault(name, []).append(value)
    return None if "%00" in text else {name: all_[0] if len(all_) == 1 else all_ for name, all_ in grouped.items()}


def _literal(value: Any, indent: int = 8) -> str:
    if isinstance(value, _Code):
        return value
    if isinstance(value, str):
        pieces = re.split(f"{MARK}([A-Za-z0-9_]+){MARK}", value)
        parts = [f'os.environ["{each}"]' if n % 2 else _string(each) for n, each in enumerate(pieces) if each]
        return " + ".join(parts) or '""'
    if isinstance(value, dict):
        ends, items = "{}", [f"{_literal(key)}: {_literal(item, indent + 4)}" for key, item in value.items()]
    elif isinstance(value, list):
        ends, items = "[]", [_literal(item, indent + 4) for item in value]
    else:
        return repr(value)
    if len(line := ", ".join(items)) + indent + 12 <= _WIDTH:
        return ends[0] + line + ends[1]
    return ends[0] + "\n" + "".join(f"{' ' * (indent + 4)}{item},\n" for item in items) + " " * indent + ends[1]


def _string(text: str) -> str:
    return repr(text) if '"' in text else f'"{repr(text)[1:-1]}"'


def _task_name(method: str, path_literal: str) -> str:
    segments = re.findall(r'/([A-Za-z][A-Za-z_-]{0,29})(?=[/".?])', path_literal.partition("?")[0] + '"')
    return f"{method}_{segments[-1] if segments else 'root'}".lower().replace("-", "_")


def _notes(request: Request, command: str | None) -> list[str]:
    notes = []
    if request.insecure:
        notes.append('loadgen always verifies certificates. For a private one, add ca="ca.pem" to the Service.')
    if command and request.header("Cookie"):
        notes.append("A service that starts afresh may not know the pasted session; log in under @scenario.on_start.")
    if any("idempotency" in name.lower() for name in request.headers):
        notes.append(
            "Every request carries the pasted idempotency key. For a new one each round, add user.round to it."
        )
    return notes
