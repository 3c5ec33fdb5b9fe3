import functools
from pathlib import Path

import pytest

from tests.samples.declared import run_command


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """One run of each scenario in ./scenarios, however many tests ask for it."""
    folder = Path(__file__).with_name("scenarios")
    return functools.cache(lambda name: run_command(tmp_path_factory.mktemp(name), folder / f"{name}.py"))
