"""Races a class in process, or runs a scenario as a test.

pytest imports this package at every start-up, for the plugin, so names are loaded on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from loadgen.testing.base_scenario import based_on, once
    from loadgen.testing.fake import AsyncCountingFake, CountingFake
    from loadgen.testing.harness import RaceFailure, race, race_on_loop

__all__ = ["AsyncCountingFake", "CountingFake", "RaceFailure", "based_on", "once", "race", "race_on_loop"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "fake" if name.endswith("Fake") else "base_scenario" if name in ("based_on", "once") else "harness"
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
