import importlib

import pytest

from loadgen import renamed


@pytest.mark.parametrize(("old", "new"), renamed.MODULES.items())
def test_a_released_import_path_gives_the_same_objects(old, new):
    before, now = (vars(importlib.import_module(f"loadgen.{name}")) for name in (old, new))
    public = [name for name in now if not name.startswith("_")]
    assert public and all(before[name] is now[name] for name in public)


def test_a_renamed_class_keeps_its_released_name():
    from loadgen.history.figures import Gate

    from loadgen.results.figures import GateFigures

    assert Gate is GateFigures


def test_a_module_that_never_was_is_still_missing():
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("loadgen.history.nothing")
