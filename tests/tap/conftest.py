import asyncio
import contextlib
import threading
from types import SimpleNamespace

import pytest

from loadgen import Postgres, Redis, Scenario, Service, Upstream
from loadgen.machine.workspace import Workspace
from loadgen.stores.base import StoreSite
from loadgen.stores.kinds import stores_of
from loadgen.tap.client import open_tap


@pytest.fixture(scope="session")
def rig():
    """Real stores and a tap on a loop of their own. `direct` and `tapped` are the placeholders for each way."""
    loop, stack = asyncio.new_event_loop(), contextlib.AsyncExitStack()
    threading.Thread(target=loop.run_forever, daemon=True).start()

    def run(work):
        return asyncio.run_coroutine_threadsafe(work, loop).result(120)

    async def start(workspace):
        rig.tap = await stack.enter_async_context(open_tap(workspace))
        scenario = Scenario("s", service=Service("x"), postgres=Postgres(), redis=Redis(), upstream=Upstream(delay=0))
        for store in stores_of(scenario):
            running = await stack.enter_async_context(
                store.open(StoreSite(workspace, workspace.scratch() / "store.log"))
            )
            rig.ports[store.name] = (address := await rig.tap.relay(store.name, running.address)).port
            rig.direct |= running.placeholders(running.address)
            rig.tapped |= running.placeholders(address)

    def record(client):
        """Calls `client(tapped)` in a thread, and returns what it returned and the steps."""

        async def recorded():
            async with rig.tap.recording() as steps:
                returned = await asyncio.to_thread(client, rig.tapped)
            return returned, steps

        return run(recorded())

    rig = SimpleNamespace(run=run, record=record, direct={}, tapped={}, ports={})
    with Workspace() as workspace:
        run(start(workspace))
        yield rig
        run(stack.aclose())
    loop.call_soon_threadsafe(loop.stop)
