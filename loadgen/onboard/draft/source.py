"""Writes what every drafted scenario begins with, up to the end of `Scenario(...)`."""

from collections.abc import Collection

import msgspec

from loadgen.onboard.literals import literal
from loadgen.onboard.secret_variables import SecretVariables

Parts = dict[str, list[str]]
"""Has the source of the arguments of each class, such as "Service", or of the members of a keyword in `_SEVERAL`."""

_SEVERAL = {"upstreams": "Upstream", "services": "Service", "workers": "Worker"}
_GUARD = """
SECRETS = {names}
if unset := [name for name in SECRETS if not os.environ.get(name)]:
    raise UsageError(f"Set {{', '.join(unset)}} in the environment.")
"""


class Draft(msgspec.Struct, frozen=True):
    """A drafted scenario.

    `variables` says what each environment variable must hold, and `url` is None if loadgen starts the service.
    """

    source: str
    variables: dict[str, str]
    url: str | None
    notes: list[str]
    load: str = "It sends the request from 50 users at once, 3 times"


def secrets_for(name: str) -> SecretVariables:
    return SecretVariables(name if name[:1].isascii() and name[:1].isalpha() else f"app_{name}")


def call_source(kind: str, arguments: list[str], indent: int = 4) -> str:
    return f"{kind}({_joined(arguments, indent)})"


def _joined(items: list[str], indent: int) -> str:
    line = ", ".join(items)
    if len(line) <= 84 - indent and "\n" not in line:
        return line
    return "\n" + "".join(f"{' ' * (indent + 4)}{each},\n" for each in items) + " " * indent


def _setting(part: str, items: list[str]) -> str:
    if part not in _SEVERAL:
        return f"{part.lower()}={call_source(part, items)}"
    return f"workers=[{_joined(items, 4)}]" if part == "workers" else f"{part}={{{_joined(items, 4)}}}"


def classes_of(parts: Parts) -> set[str]:
    return {_SEVERAL.get(part, part) for part in parts}


def scenario_settings(name: str, parts: Parts, load: str) -> list[str]:
    """Returns the arguments of `Scenario`, as source."""
    return [literal(name), *map(_setting, parts, parts.values()), f"load={load}"]


def opening(imports: str, names: list[str], variables: Collection[str], constants: str, settings: list[str]) -> str:
    """Returns the top of the file. It imports `names` from loadgen, and demands the environment's `variables`."""
    source = '"""Run with `loadgen run` and this file\'s name."""\n\n'
    if imports:
        source += f"{imports}\n"
    source += f"from loadgen import {', '.join(sorted(['Scenario', *names]))}\n"
    if variables:
        source += "from loadgen.errors import UsageError\n" + _GUARD.format(names=literal(list(variables), 0))
        settings = [*settings, "secrets=[os.environ[name] for name in SECRETS]"]
    return source + constants + "\nscenario = Scenario(\n" + "".join(f"    {each},\n" for each in settings) + ")\n"
