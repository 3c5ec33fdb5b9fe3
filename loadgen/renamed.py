"""Keeps the import paths of earlier releases working, such as `loadgen.history.judgement` in a user's own check."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

_RESULTS = ("capacity", "comparison", "figures", "findings", "folder", "judgement", "result", "verdict")
MODULES = {
    **{f"history.{name}": f"results.{name}" for name in _RESULTS},
    "history.credentials": "redaction.credentials",
    "history.redact": "redaction.redactor",
    "onboard.vault": "onboard.secret_variables",
    "report.standing": "report.verdicts",
    "runner.intake": "runner.receiver",
    "testing.crew": "testing.racers",
}
_CLASSES = {"Crew": "Racers", "Gate": "GateFigures", "Intake": "HistoryReceiver", "Vault": "SecretVariables"}


class _Finder:
    """It is asked last, so only for a module that has no file."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        known = name.startswith("loadgen.") and name.removeprefix("loadgen.") in MODULES
        return ModuleSpec(name, self) if known else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        home = vars(importlib.import_module(f"loadgen.{MODULES[module.__name__.removeprefix('loadgen.')]}"))
        vars(module).update({name: value for name, value in home.items() if not name.startswith("__")})
        vars(module).update({old: home[new] for old, new in _CLASSES.items() if new in home})


def install() -> None:
    sys.meta_path.append(_Finder())
