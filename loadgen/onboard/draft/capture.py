"""Starts the service, and records what a client sends to it, for `init`."""

import contextlib
import os
import tempfile
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from unittest.mock import patch
from urllib.parse import urlsplit

from loadgen import interrupts
from loadgen.errors import LoadgenError, UsageError
from loadgen.machine.workspace import Workspace
from loadgen.recording.client import check_command, run_client
from loadgen.recording.exchange import Exchange
from loadgen.recording.proxy.server import open_proxy
from loadgen.scenario import loader
from loadgen.scenario.model import Scenario
from loadgen.stage.plan import make_plan
from loadgen.stage.stage import open_stage

_LONGEST_S = 3600


def record(
    source: str, secrets: Mapping[str, str], folder: Path, command: Sequence[str]
) -> tuple[list[Exchange], list[str]]:
    """Returns the recorded exchanges and notes. `source` is a scenario for `folder`, and `secrets` its variables."""
    check_command(command)
    exchanges: list[Exchange] = []
    notes: list[str] = []

    @contextlib.asynccontextmanager
    async def keep(exchange: Exchange) -> AsyncIterator[None]:
        exchange.sent_s = time.monotonic()
        exchanges.append(exchange)
        yield

    async def run(scenario: Scenario, workspace: Workspace, logs: Path) -> None:
        # The proxy adds no load of ours: only the user's own client sends, to the host that the user named.
        named = [urlsplit(scenario.service.url or "").hostname or ""]
        plan = make_plan(scenario, "default", scenario.variant("default"), named)
        async with (
            open_stage(scenario, plan, workspace, logs, "127.0.0.1", lambda env, _: env) as stage,
            open_proxy(stage.client.target, keep, workspace.redactor.learn) as proxy,
        ):
            problem = await run_client(command, proxy, workspace, logs, _LONGEST_S)
        if not exchanges:
            raise UsageError(problem)
        notes.extend(filter(None, [*proxy.notes, problem]))

    with tempfile.TemporaryDirectory() as scratch, Workspace() as workspace:
        (path := Path(scratch, "scenario.py")).write_text(source, encoding="utf-8")
        with patch.dict(os.environ, secrets):
            scenario = loader.load(loader.find(path))
        scenario.directory = folder.resolve()
        workspace.redactor.declare(scenario.secrets)
        try:
            interrupts.run(run(scenario, workspace, Path(scratch)))
        except LoadgenError as error:
            raise type(error)(workspace.redactor.text(str(error))) from None
    return exchanges, notes
