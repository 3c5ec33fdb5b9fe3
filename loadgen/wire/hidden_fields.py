"""Finds the values that a page hands to its forms and scripts, such as a CSRF token."""

import re
from html.parser import HTMLParser

# Only these tags are parsed: a whole page would take a load process milliseconds.
_TAG = re.compile(r"""<(?:input|meta)\s(?>(?:[^<>"']|"[^"]{0,8192}"|'[^']{0,8192}'){0,16384})>""", re.IGNORECASE)


def hidden_fields(page: str) -> dict[str, str]:
    """Returns each hidden input and each meta tag, by its name. The first of a name wins."""
    reader = _FieldParser()
    reader.feed("".join(_TAG.findall(page)))
    return reader.fields


class _FieldParser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.fields: dict[str, str] = {}

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value or "" for name, value in attrs}
        if given.get("name") and (tag == "meta" or given.get("type", "").lower() == "hidden"):
            self.fields.setdefault(given["name"], given.get("content" if tag == "meta" else "value", ""))
