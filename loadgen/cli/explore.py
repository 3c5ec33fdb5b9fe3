"""`loadgen explore`."""

from typing import Annotated

import typer

from loadgen.cli import common
from loadgen.report.races_terminal import show_races
from loadgen.runner.entry import BUDGET_S
from loadgen.runner.explore import SEED, explore_variants
from loadgen.runner.options import Options
from loadgen.scenario.loader import find

Variants = Annotated[list[str] | None, typer.Option(metavar="V", help="Explore only this variant; repeatable.")]
Tasks = Annotated[list[str] | None, typer.Option(metavar="T", help="Pair only these tasks; repeatable.")]
Budget = Annotated[float, typer.Option(metavar="SECONDS", help="How long the search may take, over all variants.")]
Replay = Annotated[str | None, typer.Option(metavar="ID", help="Run one race again, to prove its fix.")]


def explore(
    target: common.Target,
    variant: Variants = None,
    task: Tasks = None,
    budget: Budget = BUDGET_S,
    replay: Replay = None,
    seed: common.Seed = None,
    out: common.Out = None,
    as_json: common.Json = False,
) -> None:
    """Find which requests race each other, and on which lines. It needs no check."""
    with common.running(Options(out=out, seed=SEED), seed) as options:
        result = explore_variants(find(target), variant or (), task or (), options, budget, replay)
    common.finish(result, as_json, show_races)
