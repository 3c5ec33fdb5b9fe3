"""What a finished run of a sample found."""

import subprocess
import sys

from tests.conftest import Finished


def failures(run):
    """The failed checks of each variant. A variant with none must have passed."""
    found = {}
    for variant in run.result["variants"]:
        found[variant["name"]] = {check["name"] for check in variant["checks"] if check["verdict"] == "fail"}
        assert found[variant["name"]] >= set(variant["expect_fail"]), run
        assert variant["verdict"] == ("fail" if variant["expect_fail"] else "pass"), run
    return found


def only(*variants):
    return [word for variant in variants for word in ("--variant", variant)]


def run_command(folder, *arguments):
    command = [sys.executable, "-m", "loadgen", "run", *map(str, arguments), "--out", str(folder / "run")]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=240)
    assert "\nTraceback" not in f"\n{done.stderr}", done.stderr
    return Finished(done.returncode, done.stdout, done.stderr, folder / "run")
