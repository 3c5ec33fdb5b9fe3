"""`loadgen profile`."""

from typing import Annotated

import typer

from loadgen.cli import common
from loadgen.commands.profile.command import profile_variants
from loadgen.runner.options import Options
from loadgen.scenario.loader import find

Variants = Annotated[list[str] | None, typer.Option(metavar="V", help="Profile only this variant; repeatable.")]
Pid = Annotated[
    int | None, typer.Option(min=1, max=2**31 - 1, metavar="N", help="The process of a service that is given by URL.")
]


def profile(
    target: common.Target,
    variant: Variants = None,
    pid: Pid = None,
    users: common.Users = None,
    rounds: common.Rounds = None,
    duration: common.Duration = None,
    seed: common.Seed = None,
    out: common.Out = None,
    as_json: common.Json = False,
    allow_host: common.AllowHost = None,
    processes: common.Processes = None,
) -> None:
    """Name the lock, pool, statement or function that requests spend their time on."""
    fleet = common.make_fleet(processes)
    options = Options(users=users, rounds=rounds, duration=duration, out=out, allow_hosts=allow_host or (), fleet=fleet)
    with common.running(options, seed) as options:
        result = profile_variants(find(target), variant or (), options, pid)
    common.finish(result, as_json)
