"""Defines the hooks with which a profiler, or anything else, watches a session."""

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
        """Gives the address at which the service is told to find the store of that name."""
        return address

    def environment(self, env: dict[str, str], scratch: Path) -> dict[str, str]:
        """Gives the environment of the service and its workers. `scratch` is private, and is removed afterwards."""
        return env

    def during(self, session: Session, measured: bool) -> contextlib.AbstractAsyncContextManager[object]:
        """The context is entered just before a round's load starts, and is left when it has drained."""
        return contextlib.nullcontext()

    async def after(self, session: Session, round: RoundResult) -> None:
        """Called once a round is counted and before it is judged, with the service as the load left it."""
