"""Measures the CPU, memory and descriptors of groups of processes, with psutil."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from typing import Literal

import psutil

from loadgen.results.findings import Usage

Group = Literal["service", "database", "generator"]
Pids = Callable[[], Iterable[int]]

_INTERVAL_SECONDS = 0.5


class UsageMeter:
    def __init__(self, name: Group, process: str | None = None) -> None:
        self._name, self._process = name, process
        self._latest: dict[int, float] = {}
        self._spent: dict[int, float] = defaultdict(float)
        self._memory_bytes = self._descriptors = 0

    def read(self, pids: Iterable[int], *, counting: bool = True) -> None:
        """Without `counting`, the CPU time since the last reading is left out."""
        memory_bytes = descriptors = 0
        for pid in pids:
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                times = process.cpu_times()
                self._spent[pid] += times.user + times.system - self._latest.get(pid, 0.0) if counting else 0.0
                self._latest[pid] = times.user + times.system
                memory_bytes += process.memory_info().rss
                descriptors += process.num_fds()
        self._memory_bytes = max(self._memory_bytes, memory_bytes)
        self._descriptors = max(self._descriptors, descriptors)

    @property
    def pids(self) -> list[int]:
        return list(self._spent)

    def usage(self, load_seconds: float) -> Usage:
        cores = [spent / load_seconds for spent in self._spent.values()]
        return Usage(
            name=self._name,
            process=self._process,
            processes=len(cores),
            cpu_cores=sum(cores),
            busiest_process_cores=max(cores, default=0.0),
            peak_memory_bytes=self._memory_bytes,
            peak_descriptors=self._descriptors,
        )


@contextlib.asynccontextmanager
async def metering(meters: Mapping[UsageMeter, Pids]) -> AsyncIterator[None]:
    def read(*, counting: bool = True) -> None:
        for meter, pids in meters.items():
            meter.read(pids(), counting=counting)

    async def keep_reading() -> None:
        while True:
            await asyncio.sleep(_INTERVAL_SECONDS)
            read()

    read(counting=False)
    task = asyncio.create_task(keep_reading())
    try:
        yield
    finally:
        task.cancel()
    read()
