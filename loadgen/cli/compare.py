"""`loadgen compare`."""

from typing import Annotated

import typer

from loadgen.cli import common
from loadgen.commands.compare import command as runner
from loadgen.commands.compare.baseline_and_candidate import Against, Named
from loadgen.commands.compare.statistics.samples import Tolerances
from loadgen.errors import UsageError
from loadgen.report.comparison.terminal import show_comparison
from loadgen.runner.options import Options
from loadgen.scenario.loader import find

Tolerance = Annotated[
    float | None,
    typer.Option(metavar="T", help=f"The share of throughput that may be lost. Default {Tolerances.throughput:g}."),
]
LatencyTolerance = Annotated[
    float | None,
    typer.Option(metavar="T", help=f"The share by which an operation may be slower. Default {Tolerances.latency:g}."),
]


def compare(
    target: common.Target,
    baseline: Annotated[str | None, typer.Argument(metavar="BASELINE", help="A variant or a URL.")] = None,
    candidate: Annotated[str | None, typer.Argument(metavar="CANDIDATE", help="The variant or URL to judge.")] = None,
    against: Annotated[
        str | None, typer.Option(metavar="REVISION", help="Judge the working tree against this git revision.")
    ] = None,
    variant: Annotated[str | None, typer.Option(metavar="V", help="With --against, the variant to run.")] = None,
    tolerance: Tolerance = None,
    latency_tolerance: LatencyTolerance = None,
    budget: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help=f"How long to measure, unless sure sooner. Default {runner.BUDGET_S:g}."),
    ] = None,
    pairs: Annotated[int | None, typer.Option(metavar="N", help="Exactly N measured rounds of each side.")] = None,
    one_at_a_time: Annotated[bool, typer.Option("--one-at-a-time", help="Never have both sides up at once.")] = False,
    no_explain: Annotated[bool, typer.Option("--no-explain", help="Do not profile a slower candidate.")] = False,
    users: common.Users = None,
    duration: common.Duration = None,
    seed: common.Seed = None,
    out: common.Out = None,
    as_json: common.Json = False,
    allow_host: common.AllowHost = None,
    processes: common.Processes = None,
    expect_workers: common.ExpectWorkers = 0,
    bind: common.Bind = None,
) -> None:
    """Measure what a change costs, how sure that is, and which line is to blame."""
    wanted = _sides(baseline, candidate, against, variant)
    fleet = common.make_fleet(processes, expect_workers, bind)
    options = Options(users=users, duration=duration, out=out, allow_hosts=allow_host or (), fleet=fleet)
    with common.running(options, seed) as options:
        result = runner.compare(
            find(target),
            wanted,
            options,
            pairs,
            tolerance,
            latency_tolerance=latency_tolerance,
            budget_s=budget,
            one_at_a_time=one_at_a_time,
            explain=not no_explain,
        )
    common.finish(result, as_json, show_comparison)


def _sides(baseline: str | None, candidate: str | None, against: str | None, variant: str | None) -> Named | Against:
    if against is not None:
        if baseline is not None:
            raise UsageError("--against takes the place of BASELINE and CANDIDATE. Choose a variant with --variant.")
        return Against(against, variant)
    if variant is not None:
        raise UsageError("--variant goes with --against. To compare two variants, name them after the scenario.")
    if baseline is None or candidate is None:
        raise UsageError("Name two sides, as in `loadgen compare order-cache dedup mutex`, or add --against REVISION.")
    return Named(baseline, candidate)
