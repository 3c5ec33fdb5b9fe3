"""Prints findings and captures in the terminal."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from loadgen.report import tables
from loadgen.report.terminal import say
from loadgen.results.findings import Finding
from loadgen.results.result import Result

_WIDEST = 116


def show_findings(console: Console, result: Result) -> None:
    """Prints the run's findings, then each variant's own, then the captures."""
    if not result.findings and result.command == "profile" and any(variant.rounds for variant in result.variants):
        say(console)
        say(console, "No findings: nothing that was measured takes a notable share of request time.", "bold")
    for heading, findings in tables.findings(result).items():
        _show_list(console, "Findings, worst first" if heading == "Findings" else heading, findings)
    if shown := [capture for capture in result.captures if capture.kind != "speedscope"]:
        say(console)
        for capture in shown:
            say(console, f"{_short_path(f'{result.folder}/{capture.path}')}  {capture.title}", "dim")


def _show_list(console: Console, heading: str, findings: Sequence[Finding]) -> None:
    say(console)
    say(console, heading, "bold")
    for number, finding in enumerate(findings, 1):
        place = f" at {_short_path(finding.file)}:{finding.line}" if finding.file else ""
        if finding.operation and finding.operation not in finding.message:
            place += f", in {finding.operation}"
        say(console, f"{number}. {finding.kind}{place}", "bold yellow", indent=2)
        width = max(40, min(_WIDEST, console.width) - 5)
        say(console, textwrap.fill(finding.message, width, break_long_words=False, break_on_hyphens=False), indent=5)


def _short_path(file: str) -> Path:
    """Returns the shortest form of the path that a terminal can still open."""
    path = Path(file)
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
