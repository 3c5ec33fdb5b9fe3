"""Reads a result in one way for all reports, so that they agree with each other and with the exit code."""

from msgspec.structs import replace

from loadgen.results.findings import Finding
from loadgen.results.result import CheckResult, Result, VariantResult
from loadgen.results.verdict import worst

PLANTED = "This is planted, and the demo expects it."
UNFINISHED = "The run did not finish, so this is only what was recorded until then."


def as_it_stands(result: Result) -> Result:
    """Makes each pass inconclusive in a run that broke off, since a check that has held so far has not passed."""
    if result.complete:
        return result
    return replace(
        result,
        verdict=worst([result.verdict, "inconclusive"]),
        reason=result.reason or "The run was cut off before it had a verdict.",
        notes=[UNFINISHED, *result.notes],
        variants=[_cut_short(result, variant) for variant in result.variants],
    )


def _cut_short(result: Result, variant: VariantResult) -> VariantResult:
    # The sides of a comparison take turns, so neither is done before the run is.
    if variant.verdict == "pass" and result.command != "compare":
        return variant
    operations = [replace(each, verdict=None) if each.verdict == "pass" else each for each in variant.operations]
    verdict, checks = worst([variant.verdict, "inconclusive"]), list(map(_so_far, variant.checks))
    return replace(variant, verdict=verdict, checks=checks, operations=operations)


def _so_far(check: CheckResult) -> CheckResult:
    if check.verdict != "pass":
        return check
    return replace(check, verdict="inconclusive", message=f"it held until the run broke off: {check.message}")


def exemption(result: Result, variant: VariantResult) -> str | None:
    """Says why this variant's failures do not count against the run, or returns None if they do."""
    comparison = result.comparison
    if result.command == "demo" and variant.expect_fail:
        return PLANTED
    if comparison and variant.name == comparison.baseline and variant.verdict == "fail":
        return "This is the baseline, which is only reported."
    return None


def comparison_exemption(result: Result) -> str | None:
    planted = result.command == "demo" and result.comparison and result.comparison.verdict == "fail"
    return PLANTED if planted else None


def title(result: Result) -> str:
    """A burst's scenario, and the demo's, is named after the command."""
    named = result.command in ("burst", "demo")
    return f"loadgen {result.scenario}" if named else f"loadgen {result.command} {result.scenario}"


def findings_of(result: Result, variant: VariantResult) -> list[Finding]:
    """A profile of several variants lists their findings together, each after its variant's name."""
    alone = len(result.variants) == 1
    return variant.findings or [
        each for each in result.findings if alone or each.message.startswith(f"{variant.name}: ")
    ]
