"""`loadgen capacity`."""

from typing import Annotated

import typer

from loadgen.cli import common
from loadgen.commands.capacity import command as runner
from loadgen.report.capacity import show_capacity
from loadgen.runner.options import Options
from loadgen.scenario.loader import find


def capacity(
    target: common.Target,
    variant: Annotated[list[str] | None, typer.Option(metavar="V", help="Only this one; repeat for more.")] = None,
    at_least: Annotated[int | None, typer.Option(min=1, metavar="N", help="Fail unless it carries this much.")] = None,
    most: Annotated[int | None, typer.Option("--max", min=1, metavar="N", help="Never send more than this.")] = None,
    by_users: Annotated[bool, typer.Option("--users", help="Find the smallest burst that breaks it instead.")] = False,
    duration: Annotated[float | None, typer.Option(min=0.1, metavar="SECONDS", help="The length of a step.")] = None,
    rounds: common.Rounds = None,
    seed: common.Seed = None,
    out: common.Out = None,
    as_json: common.Json = False,
    allow_host: common.AllowHost = None,
    processes: common.Processes = None,
    expect_workers: common.ExpectWorkers = 0,
    bind: common.Bind = None,
) -> None:
    """Find the highest rate at which a service stays correct and within its limits."""
    fleet = common.make_fleet(processes, expect_workers, bind)
    options = Options(rounds=rounds, duration=duration, out=out, allow_hosts=allow_host or (), fleet=fleet)
    with common.running(options, seed) as options:
        result = runner.capacity(find(target), variant or (), options, at_least=at_least, most=most, by_users=by_users)
    common.finish(result, as_json, show_capacity)
