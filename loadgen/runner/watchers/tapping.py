"""Puts the tap in front of one session's stores."""

import contextlib

from loadgen.machine.workspace import Workspace
from loadgen.runner.watchers.base import Watcher
from loadgen.stores.base import Address
from loadgen.tap.client import Tap, open_tap


class TapWatcher(Watcher):
    """`tap` is there from when the session opens. Checks and hooks still connect to the stores directly."""

    tap: Tap

    async def open(self, stack: contextlib.AsyncExitStack, workspace: Workspace) -> None:
        self.tap = await stack.enter_async_context(open_tap(workspace))

    async def address(self, store: str, address: Address) -> Address:
        return await self.tap.relay(store, address)
