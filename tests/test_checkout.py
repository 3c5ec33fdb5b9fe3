"""The release test of examples/checkout."""

from tests.onboard.test_first_scenario import project


def test_the_whole_system_passes(cli, tmp_path):
    scenario = project("checkout", tmp_path) / "release.py"
    done = cli("run", scenario, "--variant", "release", "--duration", 2)
    variant = done.variant()
    assert (done.code, variant["requests"]["ok"], variant["measures"][0]["count"]) == (0, 120, 40), done
    assert {"gauge(waiting jobs)", "p50(time to pay)", "each_order_is_charged_once"} <= done.verdicts().keys()
    assert scenario.read_text().count("\n") < 60
