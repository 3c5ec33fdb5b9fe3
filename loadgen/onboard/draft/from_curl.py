"""Drafts a burst scenario from one curl request."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from loadgen.history.operation import READ_METHODS
from loadgen.onboard.curl.request import CurlRequest
from loadgen.onboard.curl.url import checked_url
from loadgen.onboard.draft.curl_call import DraftedCall
from loadgen.onboard.draft.parts import draft_parts
from loadgen.onboard.draft.service import Destination, Preparation, is_url
from loadgen.onboard.draft.source import Draft, classes_of, opening, scenario_settings, secrets_for
from loadgen.onboard.literals import literal
from loadgen.onboard.script.bodies import standard_imports

_TASK = """\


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
"""


def draft(name: str, request: CurlRequest, service: str | None, cwd: Path, preparation: Preparation) -> Draft:
    """Writes the scenario. `service` is a command or a URL, or None for the request's host. Commands run in `cwd`."""
    secrets = secrets_for(name)
    command = service if service and not is_url(service) else None
    to = _destination(request, service, command)
    call = DraftedCall(request, to, secrets, cwd)
    parts, notes = draft_parts(command, to, request.ca, preparation, cwd, secrets)
    settings = scenario_settings(name, parts, "Burst(users=50, rounds=3)")
    code = "".join(settings + call.arguments)
    used = re.findall(r'os\.environ\["(\w+)"\]', code)
    variables = {each: secrets.wanted.get(each, f"${each} in the curl command") for each in used}
    imports = standard_imports(code) + ("from pathlib import Path\n" if call.files else "")
    source = opening(imports, ["Burst", "checks", *classes_of(parts)], variables, _uploads(call), settings)
    source += _TASK.format(
        task=call.task,
        method=call.method,
        arguments="".join(f"        {each},\n" for each in call.arguments),
    )
    return Draft(source, variables, to.url, notes + request.notes + call.notes + _notes(request, command))


def _destination(request: CurlRequest, service: str | None, command: str | None) -> Destination:
    base = urlsplit(checked_url(service) if service and not command else request.url)
    login, _, authority = base.netloc.rpartition("@")
    prefix = base.path.rstrip("/") if service and not command else ""
    if prefix == urlsplit(request.url).path:  # No path would be left for the task, and "/" is another resource.
        prefix = ""
    return Destination(None if command else f"{base.scheme}://{authority}", prefix, unquote(login))


def _uploads(call: DraftedCall) -> str:
    reads = [f"{name} = (Path(__file__).parent / {literal(path)}).read_bytes()\n" for path, name in call.files.items()]
    return "\n" + "".join(reads) if reads else ""


def _notes(request: CurlRequest, command: str | None) -> list[str]:
    notes = []
    if command and request.header("Cookie"):
        notes.append("A service that starts afresh may not know the pasted session; log in under @scenario.on_start.")
    if any("idempotency" in name.lower() for name in request.headers):
        notes.append(
            "Every request carries the pasted idempotency key. For a new one each round, add user.round to it."
        )
    for name in ("If-None-Match", "If-Modified-Since"):
        if request.header(name) and request.method in READ_METHODS:
            notes.append(f"With {name}, the answer may be 304. Delete the header to test the work, or add ok=[304].")
    return notes
