"""Builds the tables of a scenario's measures and gauges."""

from collections.abc import Sequence

from loadgen.report.tables import Cell, Mark, Table
from loadgen.report.text import milliseconds, one_line
from loadgen.results.own_figures import GaugeFigures, MeasureFigures
from loadgen.results.result import VariantResult
from loadgen.wording import figure


def own_tables(variants: Sequence[VariantResult]) -> list[Table]:
    """Returns a table of the measures and one of the gauges. A column names the variant, if there are several."""
    column = ["variant"] if len(variants) > 1 else []

    def lead(variant: VariantResult, each: MeasureFigures | GaugeFigures) -> list[Cell]:
        verdict: Cell = Mark(each.verdict) if each.verdict else "-"
        return [one_line(each.name, 80), *([variant.name] if column else []), verdict, f"{each.count:,}"]

    measures = [[*lead(variant, each), *_times(each)] for variant in variants for each in variant.measures]
    gauges = [[*lead(variant, each), *_levels(each)] for variant in variants for each in variant.gauges]
    prose = (1,) if column else ()
    return [
        Table(["measure", *column, "verdict", "taken", "median", "p95", "p99", "longest"], measures, prose),
        Table(["gauge", *column, "verdict", "readings", "lowest", "mean", "highest", "last"], gauges, prose),
    ]


def own_lines(variant: VariantResult) -> list[str]:
    """Gives each row of those tables as a line of text."""
    return [
        f"{table.headers[0]} {row[0]}: "
        + "; ".join(f"{header} {cell}" for header, cell in zip(table.headers[2:], row[2:], strict=True))
        for table in own_tables([variant])
        for row in table.rows
    ]


def _times(measure: MeasureFigures) -> list[str]:
    times = measure.latency
    return list(map(milliseconds, (times.p50_s, times.p95_s, times.p99_s, times.max_s) if times else [None] * 4))


def _levels(gauge: GaugeFigures) -> list[str]:
    return ["-" if level is None else figure(level) for level in (gauge.lowest, gauge.mean, gauge.highest, gauge.last)]
