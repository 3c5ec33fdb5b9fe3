"""`loadgen run`."""

from dataclasses import replace
from typing import Annotated

import typer

from loadgen.cli import common
from loadgen.commands.run.command import run_variants
from loadgen.runner.options import Options
from loadgen.scenario.loader import find


def run(
    target: common.Target,
    variant: Annotated[list[str] | None, typer.Option(metavar="V", help="Run only this variant; repeatable.")] = None,
    users: common.Users = None,
    rounds: common.Rounds = None,
    duration: common.Duration = None,
    seed: common.Seed = None,
    out: common.Out = None,
    as_json: common.Json = False,
    allow_host: common.AllowHost = None,
    processes: common.Processes = None,
    expect_workers: common.ExpectWorkers = 0,
    bind: common.Bind = None,
    no_serial: Annotated[
        bool, typer.Option("--no-serial", help="Do not run a failed burst again, one user at a time.")
    ] = False,
) -> None:
    """Put a scenario's load on each of its variants, and judge them."""
    fleet = common.make_fleet(processes, expect_workers, bind)
    options = Options(users=users, rounds=rounds, duration=duration, out=out, allow_hosts=allow_host or (), fleet=fleet)
    with common.running(options, seed) as options:
        result = run_variants(find(target), variant or (), replace(options, serial=False) if no_serial else options)
    common.finish(result, as_json)
