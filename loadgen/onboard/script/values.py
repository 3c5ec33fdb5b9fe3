"""Chooses what a script has for each recorded value: a variable, a new value, a secret's look-up, or the value."""

import keyword
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from loadgen.onboard import roles
from loadgen.onboard.linked_requests import LinkedRecording
from loadgen.onboard.literals import Expression, literal, text
from loadgen.onboard.secret_variables import SecretVariables, is_sensitive
from loadgen.onboard.shell import MARK
from loadgen.recording.links import nouns
from loadgen.recording.links.fields import SentValue, leaves, name_in, parse_json
from loadgen.recording.links.finder import AnswerPlace, cookies_set_by, is_distinctive
from loadgen.redaction.names import telling

PASSWORD = "Throwaway-4-loadgen"
_RESERVED = {"user", "answer", "scenario", "os", "re", "uuid", "base64", "quote", "unquote", "become", "str", "int"}


@dataclass
class Variable:
    """A variable of the script, which the requests in `uses` read.

    It is set before the request `at` if it is `chosen`, and otherwise from that request's answer.
    """

    name: str
    at: int
    expression: str
    chosen: bool = False
    uses: list[int] = field(default_factory=list)
    shared: bool = False

    @property
    def is_inline(self) -> bool:
        return self.chosen and len(self.uses) == 1

    @property
    def code(self) -> Expression:
        if self.is_inline:
            return Expression(self.expression)
        return Expression(f'user.vars["{self.name}"]' if self.shared else self.name)


class ScriptValues:
    """Replaces recorded values, and keeps the variables that stand for them.

    `kept` maps each request of the script to the one whose call gets its answer, which differs after a redirect. With
    `fresh`, what must be unique is made anew. A script is written twice, first with `is_counting` to learn the uses.
    """

    def __init__(self, recording: LinkedRecording, kept: dict[int, int], secrets: SecretVariables, fresh: bool) -> None:
        self._recording, self._kept, self._secrets, self._fresh = recording, kept, secrets, fresh
        self.variables: dict[AnswerPlace | str, Variable] = {}
        self.is_counting = True
        self._credentials = _credentials(recording)

    def carried(self, index: int, sent: SentValue, wanted: type | None = str) -> Expression | None:
        """Returns an expression of type `wanted` for a value that the script cannot repeat as it is, or else None."""
        source = self._recording.links[index].get(sent)
        if source and source.part == "cookie":
            name = str(source.key[0])
            cookie = f"user.cookies[{literal(text(name))}]"
            return Expression(
                cookie if self._recording.requests[index].cookies[name] == sent.value else f"unquote({cookie})"
            )
        if source and source.exchange in self._kept:
            code = self._use(source, index, _name_of(source), self._kept[source.exchange], self._read(source))
            is_right = wanted in (None, int if source.is_number else str)
            return code if is_right else Expression(f"{'int' if wanted is int else 'str'}({code})")
        maker = self._recording.chosen.get(sent.value)
        if maker is None or maker > index:
            return None
        if roles.is_password(sent.name):
            return Expression("PASSWORD") if self._is_made_here(sent.value) else None
        if self._fresh and maker in self._kept and (maker == index or sent.value in self.variables):
            return self._use(sent.value, index, sent.name, maker, _fresh(sent), chosen=True)
        return None

    def replacement(self, index: int, sent: SentValue, value: Any) -> Any:
        """Returns what the script sends in place of `value`, ready to be passed to `literal`."""
        wanted = type(value) if sent.part == "json" else None
        if carried := self.carried(index, sent, wanted):
            return carried
        where = {"query": "the query"}.get(sent.part, "the body") + f" of {self._recording.names[index]}"
        if isinstance(value, str) and MARK in value:
            return text(value)
        if value in self._credentials:
            return self._secrets.take(sent.name or "token", value, f"{sent.name} in {where}")
        parent = name_in(sent.key[:-1])
        return self._secrets.fields(value, where, sent.name, inside_secret=telling(parent) == "sure")

    def plain(self, value: str, where: str) -> str:
        """Takes the credentials out of text that has no fields to tell apart."""
        if MARK in value:
            return text(value)
        for credential in [each for each in self._credentials if each in value]:
            value = value.replace(credential, self._secrets.take("token", credential, f"a credential in {where}"))
        return self._secrets.text(value, where)

    def _is_made_here(self, password: str) -> bool:
        requests = (self._recording.requests[index] for index in self._kept)
        return any(
            sent.value == password and roles.is_new_password(sent, each) for each in requests for sent in each.values()
        )

    def _use(
        self, key: AnswerPlace | str, index: int, name: str, at: int, expression: str, chosen: bool = False
    ) -> Expression:
        if key not in self.variables:
            taken = [*_RESERVED, *(each.name for each in self.variables.values())]
            self.variables[key] = Variable(identifier(name, taken), at, expression, chosen)
        if self.is_counting:
            self.variables[key].uses.append(index)
        return self.variables[key].code

    def _read(self, source: AnswerPlace) -> str:
        keys = [literal(text(each) if isinstance(each, str) else each) for each in source.key]
        if source.part == "json":
            return "answer.json()" + "".join(f"[{each}]" for each in keys)
        if source.part == "hidden":
            return f"answer.hidden({keys[0]})"
        if source.part == "header":
            return f"answer.headers[{keys[0]}]" + ('.removeprefix("Bearer ")' if source.noun == nouns.TOKEN else "")
        assert source.exchange is not None
        call = self._kept[source.exchange]
        is_followed = any(each == call and hop > source.exchange for hop, each in self._kept.items())
        address = "answer.path" if is_followed else 'answer.headers["Location"]'
        if isinstance(source.key[0], str):
            return f"parse_qs(urlsplit({address}).query)[{keys[0]}][0]"
        return f'urlsplit({address}).path.split("/")[{keys[0]}]'


def identifier(name: str, taken: Sequence[str]) -> str:
    """Makes a Python name that is not `taken` out of any text."""
    stem = re.sub(r"[^a-z0-9]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())[:40].strip("_") or "value"
    stem = f"the_{stem}" if stem[0].isdigit() or keyword.iskeyword(stem) or stem in _RESERVED else stem
    names = (f"{stem}_{number}" if number > 1 else stem for number in range(1, len(taken) + 2))
    return next(each for each in names if each not in taken)


def _name_of(source: AnswerPlace) -> str:
    name = name_in(source.key) or "id"
    is_bare = nouns.is_id(name) and name.isalpha() and name.islower()
    return f"{source.noun}_{name}" if is_bare else name


def _fresh(sent: SentValue) -> str:
    if roles.UUID(sent.value):
        return "str(uuid.uuid4())"
    if domain := re.fullmatch(r"[^@\s]+@([a-z0-9.-]+)", sent.value, re.ASCII | re.IGNORECASE):
        return f'user.unique() + "@{domain[1]}"'
    # A service that allows only letters and digits would refuse the hyphen.
    return 'user.unique().replace("-", "")' if sent.value.isalnum() and "user" in sent.name else "user.unique()"


def _credentials(recording: LinkedRecording) -> dict[str, None]:
    """Lists the credentials that the service gave or the client sent, longest first, to be found anywhere else."""
    found: set[str] = set()
    for request in recording.requests:
        cookies = [*request.cookies.items(), *cookies_set_by(request).items()]
        found |= {each for _, value in cookies for each in (value, unquote(value))}
        found |= {sent.value for sent in request.values() if sent.part == "header" and is_sensitive(sent.name)}
        given = leaves(parse_json(request.exchange.answer)) if b"oken" in request.exchange.answer else ()
        found |= {str(value) for key, value in given if telling(name_in(key)) == "sure"}
    return dict.fromkeys(sorted(filter(is_distinctive, found), key=lambda each: (-len(each), each)))
