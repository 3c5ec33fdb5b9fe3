"""Writes summary.md: the verdict and its grounds, short enough for a CI job's page or a pull request."""

from collections.abc import Iterator

from loadgen.report import tables
from loadgen.report.comparison import tables as comparison_tables
from loadgen.report.markup import at_line, bullets, command, document, mark, plain, table, with_code
from loadgen.report.own_figures import own_tables
from loadgen.report.races.markdown import summarised
from loadgen.report.text import when
from loadgen.report.trace import overview
from loadgen.report.verdicts import exemption, title
from loadgen.results.findings import Finding
from loadgen.results.result import CheckResult, Result, VariantResult

_MOST_PROBLEMS = 30
_MOST_FINDINGS = 5


def summary(result: Result) -> str:
    return document(_blocks(result))


def _blocks(result: Result) -> Iterator[str]:
    yield f"## {result.verdict.upper()}: {plain(title(result))}"
    yield plain(result.reason)
    yield from (f"> {with_code(note)}" for note in result.notes)
    if result.comparison:
        yield "" if result.comparison.explanation in result.reason else plain(result.comparison.explanation)
        yield table(comparison_tables.ratios(result.comparison))
        yield table(comparison_tables.operations(result.comparison, result.variants))
        yield plain(comparison_tables.method(result.comparison))
    yield table(tables.sizing(result))
    if result.capacity:
        yield plain(tables.capacity_outcome(result, result.capacity))
        yield result.capacity.gave_out and plain(f"What gave out: {result.capacity.gave_out}")
        yield table(tables.steps(result.capacity))
    yield table(overview(result))
    yield from summarised(result)
    yield from (table(tables.scorecard(result, *family)) for family in tables.families(result))
    if result.variants and result.command != "demo":
        yield table(tables.all_operations(result))
        yield from map(table, own_tables(result.variants))
        yield from (table(tables.shape_steps(variant)) for variant in result.variants)
    problems = [(variant, check) for variant in result.variants for check in variant.problems()]
    problems.sort(key=lambda problem: exemption(result, problem[0]) is not None)
    yield bullets(_problem(result, *problem) for problem in problems[:_MOST_PROBLEMS])
    if len(problems) > _MOST_PROBLEMS:
        yield f"{len(problems) - _MOST_PROBLEMS:,} more are in report.html."
    for heading, findings in tables.findings(result).items():
        yield f"### {plain(heading)}"
        yield bullets(map(_finding, findings[:_MOST_FINDINGS]))
    if result.repeat:
        yield command(result.repeat)


def _problem(result: Result, variant: VariantResult, check: CheckResult) -> str:
    subject = f"{variant.name}, {check.name} {when(check)}".rstrip()
    exempt = f" *{text}*" if (text := exemption(result, variant)) else ""
    return f"{mark(check.verdict)} {plain(f'{subject}: {check.message}', 600)}{exempt}"


def _finding(finding: Finding) -> str:
    return f"**{plain(finding.kind)}**{at_line(finding.file, finding.line)}: {with_code(finding.message)}"
