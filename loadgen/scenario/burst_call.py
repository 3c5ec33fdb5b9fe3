"""Carries what `loadgen burst` was told to the scenario file that stands in for the user's."""

import base64
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec

from loadgen.scenario.loader import ScenarioFile

PLACEHOLDER = re.compile(r"\{(round|user|unique)\}")


def request_target(path: str) -> str | bytes:
    """Returns bytes, which are sent unchanged, if the path has a character that curl sends bare and a task encodes."""
    if not re.search(r'["<>\\^`{|}]', path):
        return path
    return re.sub(r"[^\0!-~]+", lambda match: quote(match[0]), path).encode()


class FormField(msgspec.Struct):
    """`fill` is false for a file's content, where a placeholder is only chance."""

    name: str
    content: bytes
    filename: str | None
    type: str | None
    fill: bool


class BurstCall(msgspec.Struct, kw_only=True):
    url: str
    method: str
    headers: dict[str, str | list[str] | None]
    body: bytes | None
    at_most_ok: int | None
    postgres: str | None
    counter: str | None
    timeout: float
    ca: str | None
    fill_body: bool = True
    form: list[FormField] = []
    login: str | None = None
    follow: bool = False

    def source(self) -> ScenarioFile:
        file = Path(__file__).parent.parent / "cli" / "burst_scenario.py"
        return ScenarioFile(str(file), "burst", msgspec.json.encode(self).decode())

    def split_url(self) -> tuple[str, str]:
        origin, path = re.split(r"(?<![:/])(?=[/?#]|$)", self.url, maxsplit=1)
        return origin, "/" + path.partition("#")[0].removeprefix("/")

    def standing_headers(self) -> dict[str, str]:
        """Returns the headers that are the same in every request. A body's are not, since a redirect may drop it."""
        plain = {name: value for name, value in self.headers.items() if isinstance(value, str)}
        return {
            name: value
            for name, value in plain.items()
            if not PLACEHOLDER.search(value) and not name.lower().startswith("content-")
        }

    def arguments(self, values: Mapping[str, object]) -> dict[str, Any]:
        """Returns the arguments for `user.request`, with `values` in place of the placeholders."""

        def fill(text: str) -> str:
            return PLACEHOLDER.sub(lambda match: str(values[match[1]]), text)

        def fill_bytes(content: bytes) -> bytes:
            # Latin-1 maps each byte to itself, so a body in any encoding goes out as it came.
            return fill(content.decode("latin-1")).encode("latin-1")

        standing = self.standing_headers()
        headers = {
            name: list(map(fill, value)) if isinstance(value, list) else value and fill(value)
            for name, value in self.headers.items()
            if name not in standing
        }
        if self.login is not None and "authorization" not in map(str.lower, self.headers):
            headers["Authorization"] = f"Basic {base64.b64encode(fill(self.login).encode()).decode()}"
        files = []
        for field in self.form:
            content = fill_bytes(field.content) if field.fill else field.content
            files.append((field.name, (field.filename and fill(field.filename), content, field.type)))
        return {
            "method": self.method,
            "path": request_target(fill(self.split_url()[1])),
            "data": fill_bytes(self.body) if self.body and self.fill_body else self.body,
            "files": files or None,
            "headers": headers,
            "follow": self.follow,
        }
