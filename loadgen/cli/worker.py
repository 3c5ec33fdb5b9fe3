"""`loadgen worker`."""

import asyncio
import math
from typing import Annotated

import typer

from loadgen.cli import common
from loadgen.drive.driver import load_process
from loadgen.drive.messages import Launch
from loadgen.errors import ExitCode
from loadgen.machine.needs import raise_open_files
from loadgen.machine.workspace import Workspace
from loadgen.report.terminal import make_console, say
from loadgen.scenario import loader


def worker(
    target: common.Target,
    master: Annotated[str, typer.Option(metavar="ADDRESS[:PORT]", help="The run's --bind address.")] = "127.0.0.1",
    allow_host: common.AllowHost = None,
) -> None:
    """Send a share of the load of a run on another host. Start one for each core.

    It sends load only to loopback, to the master's host, and to the hosts named with --allow-host.
    """
    source = loader.find(target)
    loader.load(source)
    host, port = common.address(master)
    raise_open_files(users=0)
    launch = Launch(role="worker", source=source, host=host, port=port, remote=True, allowed_hosts=allow_host or [])
    say(make_console(stderr=True), f"Joining the run at {host}:{port}")

    async def serve(workspace: Workspace) -> int | None:
        async with load_process(workspace, "the worker", launch) as process:
            return await process.wait(math.inf)

    with Workspace() as workspace:
        code = asyncio.run(serve(workspace))
    raise typer.Exit(ExitCode.PASS if code == 0 else ExitCode.STAGE)
