"""Reads a scenario's gauges again and again while a round's load runs."""

import asyncio
import contextlib
from collections.abc import Callable

from loadgen.analysis.gauges import GaugeReading
from loadgen.checks.source import Source
from loadgen.runner.guard import explain
from loadgen.scenario.gauge import Gauge
from loadgen.stage.state import State


def source_of(gauge: Gauge) -> Source:
    """Raises a UsageError unless the gauge names exactly one source."""
    return Source.of(gauge, gauge.where)


async def read_gauge(gauge: Gauge, state: State) -> GaugeReading:
    """Whatever goes wrong becomes the reading's `problem`."""
    scenario, now = state.stage.scenario, state.stage.workspace.now
    began_s, deadline = now(), asyncio.timeout(scenario.timeout)
    try:
        async with deadline:
            level = await source_of(gauge).level(state)
    except (Exception, SystemExit) as error:
        problem = f"it had no answer after {scenario.timeout:g} s" if deadline.expired() else explain(error, scenario)
        return GaugeReading(began_s, now(), None, problem)
    return GaugeReading(began_s, now(), level)


class GaugeSampler:
    """Reads each gauge in a task of its own, so that a slow one delays no other. `state` gives the state of now."""

    def __init__(self, gauges: list[Gauge], state: Callable[[], State]) -> None:
        self._gauges, self._state = gauges, state
        self._drained = asyncio.Event()
        self._tasks: list[asyncio.Task[list[GaugeReading]]] = []

    async def prepare(self) -> None:
        """Reads the stores once before the load, so that they notice what it writes. The service gets no request."""
        for gauge in self._gauges:
            if source_of(gauge).reads_a_store:
                await read_gauge(gauge, self._state())

    def start(self) -> None:
        self._tasks = [asyncio.create_task(self._sample(gauge)) for gauge in self._gauges]

    async def finish(self) -> list[list[GaugeReading]]:
        """Takes one more reading of each gauge, and returns all of them, in the order of the gauges."""
        self._drained.set()
        return await asyncio.gather(*self._tasks)

    def cancel(self) -> None:
        self._drained.set()  # On Python 3.11 a client's wait_for can swallow the cancellation.
        for task in self._tasks:
            task.cancel()

    async def _sample(self, gauge: Gauge) -> list[GaugeReading]:
        readings = []
        while True:
            is_last = self._drained.is_set()
            readings.append(await read_gauge(gauge, self._state()))
            if is_last:
                return readings
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._drained.wait(), gauge.every)
