"""Writes a first scenario."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import msgspec

from loadgen.onboard.curl.request import CurlRequest
from loadgen.onboard.curl.url import checked_url
from loadgen.onboard.draft.curl_call import Destination, DraftedCall
from loadgen.onboard.draft.service import Preparation, command_arguments, relative, step_source, store_arguments
from loadgen.onboard.literals import literal
from loadgen.onboard.secret_variables import SecretVariables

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

GUARD = """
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
    load: str = "It sends the request from 50 users at once, 3 times"


def draft(
    name: str, request: CurlRequest, service: str | None, cwd: Path = Path(), preparation: Preparation | None = None
) -> Draft:
    """`service` is a command or a URL; without it, the request's own host. `cwd` is where commands run."""
    preparation = preparation or Preparation()
    secrets = secrets_for(name)
    command = service if service and not re.match("https?://", service, re.IGNORECASE) else None
    to = _destination(request, service, command)
    call = DraftedCall(request, to, secrets, cwd)
    parts = service_parts(command, to, request.ca, preparation, cwd, secrets)
    settings = [literal(name), *map(setting, parts, parts.values()), "load=Burst(users=50, rounds=3)"]
    used = dict.fromkeys(re.findall(r'os\.environ\["(\w+)"\]', "".join(settings + call.arguments)))
    variables = {each: secrets.wanted.get(each, f"${each} in the curl command") for each in used}
    if variables:
        settings.append("secrets=[os.environ[name] for name in SECRETS]")
    source = _SCENARIO.format(
        imports=_opening(list(parts), list(variables), call, "".join(settings + call.arguments)),
        settings="".join(f"    {each},\n" for each in settings),
        task=call.task,
        method=call.method,
        arguments="".join(f"        {each},\n" for each in call.arguments),
    )
    return Draft(source, variables, to.url, request.notes + call.notes + _notes(request, command, parts))


def service_parts(
    command: str | None, to: Destination, ca: str | None, preparation: Preparation, cwd: Path, secrets: SecretVariables
) -> dict[str, list[str]]:
    """`Service` and each store, with their arguments."""
    if command:
        parts = {"Service": command_arguments(command, secrets)}
    else:
        parts = {"Service": ["url=" + literal(f"{to.url}{secrets.text(to.prefix, 'the URL')}")]}
    if preparation.setup:
        parts["Service"].append(f"setup={step_source(preparation.setup, '--setup', secrets)}")
    if cwd != Path() and (command or preparation.setup):
        parts["Service"].append(f"cwd={literal(str(cwd))}")
    if ca:
        parts["Service"].append(f"ca={literal(relative(ca, cwd))}")
    return parts | store_arguments(command, preparation, cwd, secrets)


def secrets_for(name: str) -> SecretVariables:
    return SecretVariables(name if name[:1].isascii() and name[:1].isalpha() else f"app_{name}")


def _destination(request: CurlRequest, service: str | None, command: str | None) -> Destination:
    base = urlsplit(checked_url(service) if service and not command else request.url)
    login, _, authority = base.netloc.rpartition("@")
    prefix = base.path.rstrip("/") if service and not command else ""
    if prefix == urlsplit(request.url).path:  # no path is left for the task, and "/" would be another resource
        prefix = ""
    return Destination(None if command else f"{base.scheme}://{authority}", prefix, unquote(login))


def setting(kind: str, arguments: list[str]) -> str:
    inside = ", ".join(arguments)
    if len(inside) > 80 or "\n" in inside:
        inside = "\n" + "".join(f"        {each},\n" for each in arguments) + "    "
    return f"{kind.lower()}={kind}({inside})"


def _opening(classes: list[str], variables: list[str], call: DraftedCall, code: str) -> str:
    needs = {
        "import base64\n": "base64.b64encode(" in code,
        "import os\n": variables,
        "import shlex\n": "shlex." in code,
        "from pathlib import Path\n": call.files,
        "from urllib.parse import quote_plus\n": "quote_plus(os" in code,
    }
    text = "".join(line for line, needed in needs.items() if needed)
    text += "\n" * bool(text) + f"from loadgen import {', '.join(sorted(['Burst', 'Scenario', 'checks', *classes]))}\n"
    if variables:
        text += "from loadgen.errors import UsageError\n" + GUARD.format(names=literal(variables, 0))
    reads = [f"{name} = (Path(__file__).parent / {literal(path)}).read_bytes()\n" for path, name in call.files.items()]
    return text + "\n" * bool(reads) + "".join(reads)


def _notes(request: CurlRequest, command: str | None, parts: dict[str, list[str]]) -> list[str]:
    notes = []
    if command and request.header("Cookie"):
        notes.append("A service that starts afresh may not know the pasted session; log in under @scenario.on_start.")
    notes += store_notes(parts)
    if any("idempotency" in name.lower() for name in request.headers):
        notes.append(
            "Every request carries the pasted idempotency key. For a new one each round, add user.round to it."
        )
    for name in ("If-None-Match", "If-Modified-Since"):
        if request.header(name) and request.method in ("GET", "HEAD"):
            notes.append(f"With {name}, the answer may be 304. Delete the header to test the work, or add ok=[304].")
    return notes


def store_notes(parts: dict[str, list[str]]) -> list[str]:
    if parts.get("Postgres") != [] or any(each.startswith("setup=") for each in parts["Service"]):
        return []
    return [
        "The private Postgres starts empty. Unless the service makes its own tables, run init again with --force "
        "and --migrate COMMAND, or --setup FILE for a schema or a dump."
    ]
