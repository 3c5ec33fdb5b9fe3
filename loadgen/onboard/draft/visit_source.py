"""Writes a load scenario from the requests of a HAR file or of a recorded client."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from loadgen.errors import UsageError
from loadgen.onboard.curl.url import checked_url
from loadgen.onboard.draft import visit
from loadgen.onboard.draft.parts import draft_parts
from loadgen.onboard.draft.service import Destination, Preparation, is_url
from loadgen.onboard.draft.source import Draft, classes_of, opening, scenario_settings, secrets_for
from loadgen.onboard.linked_requests import LinkedRecording
from loadgen.onboard.literals import literal
from loadgen.onboard.script.bodies import Script, constants, helpers, standard_imports
from loadgen.onboard.secret_variables import is_sensitive
from loadgen.onboard.shell import MARK
from loadgen.recording.exchange import Exchange, header
from loadgen.wording import counted

_USERS = 10
_ENDING = """

# So far only errors and refusals fail. Say how fast it must be, with Limits, or what must hold afterwards:
#
# @scenario.invariant
# async def never_oversold(state):
#     stock = (await state.get("/items/1")).json()["stock"]
#     assert stock >= 0, f"stock is {stock}"
"""


class VisitDraft:
    """Drafts a scenario that repeats a recorded visit. `service` is a command or a URL. `cwd` is where commands run."""

    def __init__(self, name: str, service: str, cwd: Path, preparation: Preparation) -> None:
        self._name, self._secrets = name, secrets_for(name)
        command = None if is_url(service) else service
        base = urlsplit("" if command else checked_url(service))
        if "@" in base.netloc:
            raise UsageError("--service has a login in its URL. Leave it out: the recording has the credentials.")
        self._url = None if command else f"{base.scheme}://{base.netloc}"
        to = Destination(self._url, base.path.rstrip("/"), "")
        self._parts, self._parts_notes = draft_parts(command, to, None, preparation, cwd, self._secrets)

    def without_tasks(self) -> tuple[str, dict[str, str]]:
        """Returns a scenario that only starts the service, and the environment that it needs."""
        return self._source(10, "")[0], self._secrets.values

    def write(self, exchanges: Sequence[Exchange], left_out: dict[str, int], source_notes: list[str]) -> Draft:
        recording = LinkedRecording(exchanges)
        chosen = visit.choose(recording)
        left = ", ".join(f"{count:,} {why}" for why, count in (left_out | chosen.left_out).items())
        if not chosen.steps:
            raise UsageError(f"No request is left to draft from ({left}). Record a visit that the service accepts.")
        written = Script(recording, [chosen.log_in, chosen.steps], self._secrets, fresh=True)
        steps = [*chosen.log_in, *chosen.steps]
        start = self._inherited(recording, chosen) + written.bodies[0]
        code = f"\n\n@scenario.on_start\ndef {'log_in' if chosen.log_in else 'start'}(user):\n{start}" if start else ""
        code += f"\n\n@scenario.task\ndef visit(user):\n{written.bodies[1]}"
        # The load lasts long enough for each user to reach the end of a visit.
        duration = max(10, 5 * math.ceil(sum(step.pause_s for step in chosen.steps) * 2 / 5))
        source, variables = self._source(duration, code)
        notes = [f"It sends {counted(len(steps), 'request')}." + (f" Left out: {left}." if left else "")]
        notes += self._notes(chosen, written) + source_notes
        load = f"It has {_USERS} users repeat the visit for {duration} s"
        return Draft(source, variables, self._url, notes, load)

    def _source(self, duration: int, code: str) -> tuple[str, dict[str, str]]:
        settings = scenario_settings(self._name, self._parts, f"Steady(users={_USERS}, duration={duration})")
        everything = "".join(settings) + code
        variables = {name: holds for name, holds in self._secrets.wanted.items() if f'environ["{name}"]' in everything}
        top = opening(
            standard_imports(everything), ["Steady", *classes_of(self._parts)], variables, constants(code), settings
        )
        return top + helpers(code) + code + _ENDING, variables

    def _inherited(self, recording: LinkedRecording, chosen: visit.Visit) -> str:
        """Returns lines that restore a session from before the recording, and the Origin that HTTPS guards ask for."""
        lines, indexes = [], [step.index for step in (*chosen.log_in, *chosen.steps)]
        origins = (header(recording.exchanges[index].headers, "origin") for index in indexes)
        if (self._url or "").startswith("https") and any(origins):
            lines.append(f'user.headers["Origin"] = {literal(self._url)}')
        cookies: dict[str, str] = {}
        for index in [] if chosen.log_in else indexes:
            for sent in recording.requests[index].values():
                if sent.part == "cookie" and sent not in recording.links[index] and MARK not in sent.name + sent.value:
                    cookies.setdefault(sent.name, sent.value)
        for name, value in cookies.items():
            if is_sensitive(name) or re.search("sess|sid$|auth|remember", name, re.IGNORECASE):
                taken = self._secrets.take(name, value, f"the cookie {name}")
                lines.append(f"user.cookies[{literal(name)}] = {literal(taken)}")
        return "".join(f"    {line}\n" for line in lines)

    def _notes(self, chosen: visit.Visit, written: Script) -> list[str]:
        notes = self._parts_notes.copy()
        if written.stand_ins:
            notes.append(f"A stand-in is uploaded for {', '.join(written.stand_ins)}. Put your own file in its place.")
        if any(step.pause_s == visit.LONGEST_PAUSE_S for step in chosen.steps):
            notes.append(f"Pauses are cut to {visit.LONGEST_PAUSE_S} s.")
        if len(chosen.log_in) + len(chosen.steps) >= visit.MOST_REQUESTS:
            notes.append(
                f"It stops at about {visit.MOST_REQUESTS} requests. For the rest, record fewer tests at a time."
            )
        is_known = any(re.search("cookie|Authorization", holds, re.I) for holds in self._secrets.wanted.values())
        if is_known and not chosen.log_in and not self._url:
            notes.append("A service that starts afresh may not know the recorded session. Record the log-in too.")
        return notes
