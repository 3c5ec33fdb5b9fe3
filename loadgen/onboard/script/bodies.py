"""Writes recorded requests as the bodies of a scenario's functions, carrying ids and tokens from answer to request."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from loadgen.onboard import roles
from loadgen.onboard.linked_requests import LinkedRecording
from loadgen.onboard.literals import USER_METHODS, literal, text
from loadgen.onboard.script.arguments import Arguments
from loadgen.onboard.script.values import PASSWORD, ScriptValues, Variable
from loadgen.onboard.secret_variables import SecretVariables
from loadgen.recording.exchange import header

_WIDTH = 116
_IMAGE = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
_BECOME = '''

def become(user, visitor):
    """The recording has several visitors, each with their own cookies."""
    jars = user.vars.setdefault("jars", {})
    jars[user.vars.get("visitor")] = dict(user.cookies)
    user.vars["visitor"] = visitor
    user.cookies.clear()
    user.cookies.update(jars.get(visitor, {}))
'''


@dataclass(frozen=True)
class ScriptCall:
    """One call: the request `index`, and the `hops` that its redirects led to. `pause_s` comes before it.

    The script insists on the recorded status of a `checked` one. Of a `raced` one it expects nothing.
    """

    index: int
    name: str
    hops: tuple[int, ...] = ()
    pause_s: float = 0.0
    checked: bool = False
    raced: bool = False


class Script:
    """The source for some recorded calls. `bodies` has the code for each part.

    The first part is set-up, and runs once before the others. If `is_logged_in`, the scenario's own hooks give the
    credentials that no answer did.
    """

    def __init__(
        self,
        recording: LinkedRecording,
        parts: Sequence[Sequence[ScriptCall]],
        secrets: SecretVariables,
        *,
        fresh: bool,
        is_logged_in: bool = False,
    ) -> None:
        self._recording, self._secrets, self._is_logged_in = recording, secrets, is_logged_in
        self._steps = steps = [step for part in parts for step in part]
        kept = {each: step.index for step in steps if not step.raced for each in (step.index, *step.hops)}
        self._values = ScriptValues(recording, kept, secrets, fresh)
        self._write_calls()
        self._values.is_counting = False
        part_of = {step.index: number for number, part in enumerate(parts) for step in part}
        for variable in self._values.variables.values():
            variable.shared = any(part_of[use] != part_of[variable.at] for use in variable.uses)
        self._calls = self._write_calls()
        self.stand_ins = list(dict.fromkeys(name for call in self._calls.values() for name in call.stand_ins))
        visitors = dict.fromkeys(each for step in steps if (each := recording.visitors[step.index]) is not None)
        is_several = len(visitors) > 1 and any(recording.requests[step.index].cookies for step in steps)
        self._visitors: dict[int | None, int] = {each: at for at, each in enumerate(visitors, 1) if is_several}
        opening, self._after = self._take_common_headers(parts[0])
        self.bodies = [self._body(part, [] if number else opening) for number, part in enumerate(parts)]

    def _write_calls(self) -> dict[int, Arguments]:
        order, requests = sorted({step.index for step in self._steps}), self._recording.requests
        calls = {index: Arguments(index, requests[index], self._values, self._secrets) for index in order}
        for call in calls.values() if self._is_logged_in else ():
            call.headers = {name: each for name, each in call.headers.items() if "os.environ" not in literal(each)}
        return calls

    def _take_common_headers(self, set_up: Sequence[ScriptCall]) -> tuple[list[str], dict[int, list[str]]]:
        """Sets a header that never changes only once: at the start, or as soon as the set-up has its value."""
        opening: list[str] = []
        after: dict[int, list[str]] = {}
        known = {each.code: each for each in self._values.variables.values()}
        for name in dict.fromkeys(name for call in self._calls.values() for name in call.headers):
            sent = {index: literal(call.headers[name]) for index, call in self._calls.items() if name in call.headers}
            code, is_token = next(iter(sent.values())), name.lower() == "authorization"
            if len(set(sent.values())) > 1 or len(sent) < 2 or not (is_token or len(sent) == len(self._calls)):
                continue
            used = [each for key, each in known.items() if re.search(rf"\b{re.escape(key)}", code.replace("'", '"'))]
            at = max((each.at for each in used), default=None)
            if re.search(r"user\.cookies|unique|uuid", code) or at not in (None, *(step.index for step in set_up)):
                continue
            (opening if at is None else after.setdefault(at, [])).append(f"user.headers[{literal(name)}] = {code}")
            for call in self._calls.values():
                call.headers.pop(name, None)
        return opening, after

    def _body(self, part: Sequence[ScriptCall], lines: list[str]) -> str:
        visitor = None
        for step in part:
            if step.pause_s:
                lines.append(f"user.sleep({step.pause_s:g})")
            if (wanted := self._visitors.get(self._recording.visitors[step.index])) not in (None, visitor):
                lines.append(f"become(user, {(visitor := wanted)})")
            lines += self._step(step)
        return "".join(f"    {line}\n" for line in lines)

    def _step(self, step: ScriptCall) -> list[str]:
        own = [each for each in self._values.variables.values() if each.at == step.index and not each.is_inline]
        before, read = ([_assignment(each) for each in own if each.chosen == chosen] for chosen in (True, False))
        checks = self._checks(step, is_read=bool(read))
        exchange = self._recording.exchanges[(step.index, *step.hops)[-1]]
        if "text/event-stream" in header(exchange.answer_headers, "content-type") and not step.raced:
            return [*before, self._call(step, "next(iter(user.events(", ")), None)", exchange.method, is_stream=True)]
        method = self._recording.exchanges[step.index].method
        start = f"user.{method.lower() if method in USER_METHODS else 'request'}("
        if checks or read:
            start = f"answer = {start}"
        return [*before, self._call(step, start, ")", method), *checks, *read, *self._after.get(step.index, [])]

    def _call(self, step: ScriptCall, start: str, end: str, method: str, is_stream: bool = False) -> str:
        call, status = self._calls[step.index], self._recording.exchanges[step.index].status or 0
        options: dict[str, Any] = call.options | ({"headers": call.headers} if call.headers else {})
        options |= {"follow": True} if step.hops else {"ok": status} if 300 <= status < 400 and status != 304 else {}
        options |= {"abandon_after": 10} if is_stream else {}
        arguments = [call.path] if method in USER_METHODS or is_stream else [literal(method), call.path]
        arguments += [f"{name}={literal(value)}" for name, value in (options | {"name": text(step.name)}).items()]
        if len(line := start + ", ".join(arguments) + end) <= _WIDTH and "\n" not in line:
            return line
        return start + "\n" + "".join(f"        {each},\n" for each in arguments) + f"    {end}"

    def _checks(self, step: ScriptCall, is_read: bool) -> list[str]:
        """Writes the asserts after a call.

        The status is not enough: a refused form often gets a 200, and a stranger the same 302 as a success.
        """
        request, last = self._recording.requests[step.index], self._recording.requests[(step.index, *step.hops)[-1]]
        status, location = last.exchange.status, header(last.exchange.answer_headers, "location")
        refused, checks = literal(text(f"{step.name} was refused")), []
        if step.hops and request.exchange.method != "GET" and last.path != request.path:
            checks += [f"answer.status == {status}", f"urlsplit(answer.path).path != {self._calls[step.index].path}"]
        elif (step.checked or is_read) and not step.raced:
            checks.append(f"answer.status == {200 if status == 304 else status}")
        if location and status != 201 and not re.search(roles.LOG_IN, location, re.IGNORECASE):
            checks.append(f'not re.search("{roles.LOG_IN}", answer.headers.get("Location", ""))')
        return [f"assert {each}, {refused}" for each in checks]


def _assignment(variable: Variable) -> str:
    return f"{variable.code} = {variable.expression}"


def standard_imports(code: str) -> str:
    """Writes the imports that `code` needs. Recorded text that looks like a call costs only a needless import."""
    modules = {"base64": r"base64\.b64|\bIMAGE\b", "os": r"os\.environ", "re": r"\bre\.search", "shlex": r"shlex\."}
    lines = [f"import {name}\n" for name, use in (modules | {"uuid": r"uuid\.uuid4"}).items() if re.search(use, code)]
    functions = ("parse_qs", "quote", "quote_plus", "unquote", "urlsplit")
    if names := [name for name in functions if re.search(rf"(?<![\w.]){name}\(", code)]:
        lines.append(f"from urllib.parse import {', '.join(names)}\n")
    return "".join(lines)


def constants(code: str) -> str:
    lines = []
    if re.search(r"\bPASSWORD\b", code):
        lines.append(f'PASSWORD = "{PASSWORD}"  # For the accounts that this file makes.\n')
    if re.search(r"\bIMAGE\b", code):
        lines.append(f'IMAGE = base64.b64decode(  # One pixel.\n    "{_IMAGE}"\n)\n')
    return "\n" + "".join(lines) if lines else ""


def helpers(code: str) -> str:
    return _BECOME if "    become(user, " in code else ""
