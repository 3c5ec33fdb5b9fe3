"""Gathers the scripts and styles that a page carries, and the policy that lets those scripts alone run."""

import base64
import hashlib
from dataclasses import dataclass
from pathlib import Path

import msgspec
from markupsafe import Markup

from loadgen.report.text import printable

_HERE = Path(__file__).parent
_CHARTS = ("vendor/uPlot.iife.min.js", "static/charts.js")
_FLAMES = ("vendor/d3.min.js", "vendor/d3-flamegraph.umd.min.js", "static/flames.js")


@dataclass(frozen=True)
class Assets:
    style: Markup
    scripts: list[Markup]

    @property
    def policy(self) -> str:
        """Any inline style is allowed, since the flame graph viewer makes its own. No style can fetch anything."""
        digests = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in self.scripts)
        hashes = " ".join(f"'sha256-{digest}'" for digest in digests)
        return (
            f"default-src 'none'; script-src {hashes}; style-src 'unsafe-inline'; img-src data:; "
            "base-uri 'none'; form-action 'none'"
        )


def assets(*, flames: bool) -> Assets:
    """The flame graph viewer is five times the size of the rest, so only a page that needs it has it."""
    scripts = ["static/page.js", *_CHARTS, *(_FLAMES if flames else ())]
    return Assets(_read("vendor/uPlot.min.css") + _read("static/report.css"), list(map(_read, scripts)))


def as_data(value: object) -> Markup:
    """Embeds JSON for a script to read. It has no `<`, so no text in it can end its element or open a comment."""
    document = msgspec.json.encode(_shown(msgspec.to_builtins(value))).decode()
    return Markup('<script type="application/json">{}</script>').format(Markup(document.replace("<", "\\u003c")))


def _shown(value: object) -> object:
    if isinstance(value, dict):
        return {_shown(key): _shown(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_shown, value))
    return printable(value) if isinstance(value, str) else value


def _read(name: str) -> Markup:
    return Markup((_HERE / name).read_text(encoding="utf-8"))
