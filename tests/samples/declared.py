"""What a finished run of a sample found."""

from loadgen.scenario.samples import samples
from tests.conftest import Finished
from tests.warm import run_loadgen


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


def impatient(sample, folder):
    """A copy of a sample that gives up on a request after 2 s, for the variants that hang."""
    original = samples()[sample]
    (folder / "targets").symlink_to(original.parent.parent / "targets")
    (folder / "profiles").mkdir()
    copy = folder / "profiles" / original.name
    copy.write_text(original.read_text() + "\nscenario.timeout = 2\n")
    return copy


def run_command(folder, *arguments):
    done = run_loadgen(["run", *arguments, "--out", folder / "run"], folder)
    assert "\nTraceback" not in f"\n{done.stderr}", done.stderr
    return Finished(done.returncode, done.stdout, done.stderr, folder / "run")
