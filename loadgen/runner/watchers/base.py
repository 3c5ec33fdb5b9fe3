"""How a profiler, or anything else, looks on while a session runs."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from loadgen.machine.workspace import Workspace
    from loadgen.results.result import RoundResult
    from loadgen.runner.session import Session
    from loadgen.stores.base import Address


class Watcher:
    async def open(self, stack: contextlib.AsyncExitStack, workspace: Workspace) -> None:
        """Called before the stage is set up. What it enters on `stack` is left after the stage is taken down."""

    async def address(self, store: str, address: Address) -> Address:
        """Where the service is told to find the store of that name."""
        return address

    def environment(self, env: dict[str, str], scratch: Path) -> dict[str, str]:
        """The environment to start the service and its workers with. `scratch` is private, and removed afterwards."""
        return env

    def during(self, session: Session, measured: bool) -> contextlib.AbstractAsyncContextManager[object]:
        """Entered just before a round's load starts, and left when it has drained."""
        return contextlib.nullcontext()

    async def after(self, session: Session, round: RoundResult) -> None:
        """Called once a round is counted and before it is judged, with the service as the load left it."""
