import pytest

from loadgen.commands.compare.statistics import error_rates
from loadgen.commands.compare.statistics.assessment import assess
from loadgen.commands.compare.statistics.samples import Tolerances
from tests.compare.test_assessment import evidence


@pytest.mark.parametrize(
    ("latency_s", "tolerance", "latency_tolerance", "verdict"),
    [(0.02, None, None, "fail"), (0.002, None, None, "pass"), (0.002, 0.1, None, "fail"), (0.02, None, 0.5, "pass")],
)
def test_under_a_rate_the_tolerance_bounds_the_median(latency_s, tolerance, latency_tolerance, verdict):
    found = evidence(lambda name, chance: 1.3, mix={"home": (100, latency_s)})
    tolerances = Tolerances.given(tolerance, latency_tolerance, scheduled=True)
    assert assess(found, tolerances, error_rates.PLANNED, len(found.pairs)).verdict == verdict
