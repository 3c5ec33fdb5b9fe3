"""Takes the credentials out of a request, and leaves environment variables in their place."""

import re
from typing import Any
from urllib.parse import unquote_plus

from loadgen.errors import UsageError
from loadgen.onboard.shell import ENCODED, MARK, variable
from loadgen.redaction import credentials

# This is wider than what a run folder masks: a needless look-up costs one edit, and a committed key far more.
_ALSO_SENSITIVE = re.compile(
    r"^(key|pass|pw|pin|sid|sig)$|pwd|passphrase|passcode|credential|signature|jwt|bearer|(^|[-_])(otp|cvv|cvc)$"
    r"|(app|client|functions|license|master|admin|service)[-_]?key|card[-_]?number|authenti|(^|[-_])auth[-_]",
    re.IGNORECASE,
)
_JWT = re.compile(r"(?<![\w-])eyJ[\w-]{5,}+\.[\w-]++\.[\w-]*+")
# Each has the groups `name` and `value`.
_FIELDS = (
    re.compile(r'\bname="(?P<name>[^"\r\n]{1,99})"\r?\n(?:[^\r\n]+\r?\n){0,3}\r?\n(?P<value>[^\r\n]+)'),  # multipart
    re.compile(r"<(?P<name>[\w:.-]{1,99})(?: [^<>]{0,200})?>(?P<value>[^<]+)"),  # XML
    re.compile(r"""(?<![\w-])(?P<name>[\w-]{1,99}+)\\?["']?\s?:\s?\\?["'](?P<value>[^"'\\]+)"""),  # JSON lines, GraphQL
    re.compile(r"(?:^|[?&;])(?P<name>[\w.%\[\]-]{1,99})=(?P<value>[^&;\s?]+)"),  # query, form
    re.compile(r"://[^\s/:@]{0,200}(?P<name>):(?P<value>[^\s/]{1,500})(?=@)"),  # a URL's password
)
_JSON_TOKEN = re.compile(r'"(?P<text>(?>(?:[^"\\]|\\.)*))"(?P<key>\s*:)?|(?P<number>[\d.eE+-]+)|[\[\]{}]')
_SHORTEST_REPEAT = 12
_MOST_CREDENTIALS = 100


def is_sensitive(name: str) -> bool:
    return credentials.is_sensitive(name) or _ALSO_SENSITIVE.search(name) is not None


def _is_secret_number(name: str) -> bool:
    """Says whether a number with this name is a secret. Most with sensitive names are counts, like max_tokens."""
    return is_sensitive(name) and re.search("pass|pin|otp|cv[cv]|card", name, re.IGNORECASE) is not None


class SecretVariables:
    """The environment variables that stand for credentials.

    `wanted` says, for each variable, what the user must put in it.
    """

    def __init__(self, prefix: str) -> None:
        self.wanted: dict[str, str] = {}
        self._prefix = prefix
        self._names: dict[str, str] = {}

    @property
    def values(self) -> dict[str, str]:
        return {name: value for value, name in self._names.items()}

    def take(self, name: str, value: str, where: str) -> str:
        if not value or re.fullmatch(f"{MARK}{ENCODED}?\\w+{MARK}", value):
            return value
        if value not in self._names:
            if len(self.wanted) == _MOST_CREDENTIALS:
                raise UsageError(f"The request holds over {_MOST_CREDENTIALS} credentials. Shorten its body.")
            stem = re.sub("[^A-Z0-9]+", "_", f"{self._prefix}_{name}".upper()).strip("_")
            free = (f"{stem}_{n}" if n > 1 else stem for n in range(1, len(self.wanted) + 2))
            self._names[value] = next(each for each in free if each not in self.wanted)
            self.wanted[self._names[value]] = where
        return variable(self._names[value])

    def header(self, name: str, value: str) -> str:
        if not is_sensitive(name):
            return self.text(value, f"the {name} header")
        if scheme := re.match(r"(Bearer|Basic|Token) +", value, re.IGNORECASE):
            return scheme[0] + self.take("token", value[scheme.end() :], f"the {name} header, after {scheme[1]}")
        return self.take(re.sub("^x-", "", name, flags=re.IGNORECASE), value, f"the {name} header")

    def fields(self, value: Any, where: str, name: str = "", *, inside_secret: bool = False) -> Any:
        """Takes the credentials out of parsed JSON, a form or a query."""
        sensitive = is_sensitive(name)
        if isinstance(value, dict):
            # `session: {id: ...}` holds a credential, whatever the inner name.
            return {key: self.fields(item, where, key, inside_secret=sensitive) for key, item in value.items()}
        if isinstance(value, list):
            return [self.fields(item, where, name, inside_secret=inside_secret) for item in value]
        if type(value) is int and _is_secret_number(name):
            value = str(value)
        if not isinstance(value, str):
            return value
        return self.take(name, value, f"{name} in {where}") if sensitive or inside_secret else self.text(value, where)

    def json_text(self, text: str, where: str) -> str:
        """Takes the credentials out of JSON text, and leaves every other byte as it is."""
        names = [""]  # For each open object or list, this has the name of the field being read.
        owners = [""]  # This has the name of the object that holds each of those fields.

        def replace(token: re.Match[str]) -> str:
            if token[0] in "{[":
                owners.append(names[-1] if token[0] == "{" else owners[-1])
                names.append(names[-1])
            elif token[0] in "]}":
                del names[max(1, len(names) - 1) :], owners[max(1, len(owners) - 1) :]
            elif token["key"]:
                names[-1] = token["text"]
            elif token["text"]:
                is_escaped = "\\" in token["text"] and is_sensitive(names[-1])
                place = f"{where}, with its backslashes" if is_escaped else where
                return f'"{self.fields(token["text"], place, names[-1], inside_secret=is_sensitive(owners[-1]))}"'
            elif token[0].isdecimal() and _is_secret_number(names[-1]):
                return self.take(names[-1], token[0], f"{names[-1]} in {where}")
            return token[0]

        return _JSON_TOKEN.sub(replace, text)

    def form_text(self, text: str, where: str) -> str:
        """Takes the credentials out of a form or a query, and leaves every other byte as it is."""
        fields = []
        for field in text.split("&"):
            name, equals, value = field.partition("=")
            plain = unquote_plus(value)
            if plain != value and (is_sensitive(unquote_plus(name)) or SecretVariables("").text(plain, "") != plain):
                value = self.take(unquote_plus(name), value, f"{name} in {where}, percent-encoded as it is there")
            fields.append(self.text(name, where) + equals + self.fields(value, where, unquote_plus(name)))
        return "&".join(fields)

    def text(self, text: str, where: str) -> str:
        """Takes the credentials out of any text. It knows them by their shape, or by having seen them elsewhere."""

        def replace(match: re.Match[str]) -> str:
            name = match["name"] or "password"
            if not is_sensitive(name):
                return match[0]
            return match[0][: match.start("value") - match.start()] + self.take(
                name, match["value"], f"{name} in {where}"
            )

        for shape in _FIELDS:
            text = shape.sub(replace, text)
        text = _JWT.sub(lambda match: self.take("jwt", match[0], f"the JWT in {where}"), text)
        for value, name in self._names.items():
            if len(value) >= _SHORTEST_REPEAT and MARK not in value:
                text = text.replace(value, variable(name))
        return text
