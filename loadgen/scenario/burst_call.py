"""What `loadgen burst` was told, as it travels to the scenario file that stands in for the user's."""

from pathlib import Path

import msgspec

from loadgen.scenario.loader import ScenarioFile


class BurstCall(msgspec.Struct, kw_only=True):
    url: str
    method: str
    headers: dict[str, str]
    body: bytes | None
    at_most_ok: int | None
    postgres: str | None
    counter: str | None
    timeout: float
    ca: str | None

    def source(self) -> ScenarioFile:
        file = Path(__file__).parent.parent / "cli" / "burst_scenario.py"
        return ScenarioFile(str(file), "burst", msgspec.json.encode(self).decode())
