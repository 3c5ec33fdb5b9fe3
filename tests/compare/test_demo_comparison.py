import pytest

from loadgen.commands.demo import CompareStep, comparison_surprise
from loadgen.results.comparison import Comparison
from loadgen.results.findings import Finding
from loadgen.results.result import Result, VariantResult


@pytest.mark.parametrize(
    ("speed", "checks", "kinds", "words"),
    [
        ("fail", "pass", ["lock", "cpu"], None),
        ("pass", "pass", [], "should be found slower"),
        ("inconclusive", "pass", ["lock"], "should be found slower"),
        ("fail", "fail", ["lock"], "mutex should pass"),
        ("fail", "pass", ["cpu", "lock"], "top finding"),
        ("fail", "pass", [], "top finding"),
    ],
)
def test_the_demo_passes_only_if_the_regression_and_its_cause_are_found(speed, checks, kinds, words):
    part = Result(
        verdict="fail",
        variants=[VariantResult(name="mutex", verdict=checks)],
        comparison=Comparison(ratio=1, low=1, high=1, verdict=speed, baseline="dedup", candidate="mutex", tolerance=0),
        findings=[Finding(kind=kind, message="") for kind in kinds],
    )
    surprise = comparison_surprise(CompareStep("order-cache", "dedup", "mutex", 5, "lock"), part)
    assert words in surprise if words else surprise is None
