"""`loadgen diff`."""

from pathlib import Path
from typing import Annotated

import typer

from loadgen.cli import common
from loadgen.cli.compare import LatencyTolerance
from loadgen.commands.compare import diff as runner
from loadgen.commands.compare.command import check_tolerances
from loadgen.commands.compare.statistics.samples import Tolerances
from loadgen.commands.compare.statistics.stored import TOLERANCE_WITH_DRIFT
from loadgen.report.comparison.terminal import show_comparison

_TOLERANCE = (
    f"The share of throughput that may be lost. Default {Tolerances.throughput:g}, or {TOLERANCE_WITH_DRIFT:g} where "
    "drift between the runs hides that."
)


def diff(
    baseline: Annotated[Path, typer.Argument(metavar="RUN", help="The baseline's run folder.")],
    candidate: Annotated[Path, typer.Argument(metavar="RUN", help="The run folder to judge.")],
    variant: Annotated[str | None, typer.Option(metavar="V", help="Where a run has several, the variant.")] = None,
    tolerance: Annotated[float | None, typer.Option(metavar="T", help=_TOLERANCE)] = None,
    latency_tolerance: LatencyTolerance = None,
    seed: common.Seed = None,
    out: common.Out = None,
    as_json: common.Json = False,
) -> None:
    """Compare two stored runs, operation by operation."""
    check_tolerances(tolerance, latency_tolerance)
    tolerances = Tolerances.given(tolerance, latency_tolerance)
    common.finish(runner.diff(baseline, candidate, tolerances, variant, out, seed or 0), as_json, show_comparison)
