"""One `loadgen run` for a module's fixture, which cannot use the `cli` and `write` of a single test."""

import textwrap

from tests.conftest import Finished
from tests.warm import run_loadgen


def run_scenario(folder, *parts):
    (folder / "s.py").write_text("\n".join(map(textwrap.dedent, parts)))
    done = run_loadgen(["run", "s.py", "--out", "run"], folder)
    assert "\nTraceback" not in f"\n{done.stderr}", done.stderr
    return Finished(done.returncode, done.stdout, done.stderr, folder / "run")
