"""This package is a load process. Nothing else imports it: Locust monkey-patches whatever process imports it."""

import functools
import gc
import importlib
import sys
import types
import warnings
from importlib import metadata
from typing import Any


def _import_locust() -> None:
    """Imports Locust before ssl or the scenario, so that its patches are in place, and quickly, as every run waits."""
    # gevent reads the entry points of every installed package twice for each module that it patches.
    entry_points = metadata.entry_points
    metadata.entry_points = functools.cache(entry_points)  # type: ignore[assignment]
    # Locust imports its web interface, and with it Flask, for the sake of one name. We never start that interface.
    web = sys.modules["locust.web"] = types.ModuleType("locust.web")
    vars(web)["WebUI"] = _web_ui
    gc.disable()
    # Locust turns every DeprecationWarning on, and then causes some. This drops those, and puts the filters back.
    with warnings.catch_warnings(record=True):
        import locust
    gc.freeze()
    gc.enable()
    del sys.modules["locust.web"]
    vars(locust)["__getattr__"] = _locust_attribute
    metadata.entry_points = entry_points


def _web_ui(*arguments: Any, **options: Any) -> Any:
    return importlib.import_module("locust.web").WebUI(*arguments, **options)


def _locust_attribute(name: str) -> types.ModuleType:
    if name != "web":
        raise AttributeError(f"module 'locust' has no attribute {name!r}")
    return importlib.import_module("locust.web")


_import_locust()
