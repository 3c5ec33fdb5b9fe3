"""Fills the templates."""

from pathlib import Path

import jinja2
from markupsafe import Markup

from loadgen.report import store_kinds, tables, text, verdicts, waterfall
from loadgen.report.comparison import tables as comparison_tables
from loadgen.report.html import charts
from loadgen.report.html.assets import as_data, assets
from loadgen.report.html.compiled import CompiledTemplates
from loadgen.report.html.contents import Contents
from loadgen.report.html.flight import flight
from loadgen.report.html.navigation import Navigation, sections
from loadgen.report.html.over_time import over_time
from loadgen.report.own_figures import own_tables
from loadgen.report.races import coverage, stories
from loadgen.results.findings import Capture
from loadgen.results.result import Result

_TEMPLATES = Path(__file__).with_name("templates")


def page(result: Result, folder: Path, out: Path) -> str:
    """Renders the report of the run in `folder`, to be saved in `out`."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        bytecode_cache=CompiledTemplates(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(charts=charts, store_kinds=store_kinds, verdicts=verdicts, tables=tables, text=text)
    environment.globals.update(as_data=as_data, flight=flight, over_time=over_time, waterfall=waterfall)
    environment.globals.update(comparison_tables=comparison_tables, coverage=coverage, stories=stories)
    environment.globals.update(own_tables=own_tables)
    contents = Contents(folder, out)
    captures = [contents.capture(capture) for capture in sorted(result.captures, key=_interest)]
    return environment.get_template("report.html.jinja").render(
        result=result,
        contents=contents,
        captures=captures,
        sections=sections(result),
        navigation=Navigation(result),
        assets=assets(flames=any(shown.tree for shown in captures)),
    )


def _interest(capture: Capture) -> tuple[bool, ...]:
    """Sorts the captures. The first is shown open, and the last are left out if there is not room for all."""
    return capture.kind != "stacks", capture.kind != "differential", not capture.path.endswith("waits.svg")


def _printable(value: object) -> object:
    return text.printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
