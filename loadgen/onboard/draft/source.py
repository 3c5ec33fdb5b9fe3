"""Writes what every drafted scenario begins with, up to the end of `Scenario(...)`."""

from collections.abc import Collection

import msgspec

from loadgen.onboard.literals import literal
from loadgen.onboard.secret_variables import SecretVariables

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


def _setting(kind: str, arguments: list[str]) -> str:
    inside = ", ".join(arguments)
    if len(inside) > 80 or "\n" in inside:
        inside = "\n" + "".join(f"        {each},\n" for each in arguments) + "    "
    return f"{kind.lower()}={kind}({inside})"


def scenario_settings(name: str, parts: dict[str, list[str]], load: str) -> list[str]:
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
