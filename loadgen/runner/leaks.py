"""Watches for what a service keeps and never gives back. It looks from outside, so it may watch measured rounds."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from loadgen.profiler import growth
from loadgen.profiler.explain import leaks
from loadgen.profiler.explain.sources import Sources
from loadgen.results.findings import Finding
from loadgen.results.result import RoundResult
from loadgen.runner.session import Session
from loadgen.runner.watcher import Watcher
from loadgen.stage.store import Address

_SHORTEST_INTERVAL_S = 0.25
_MOST_CPU = 0.02
_MOST_READINGS = 200


class LeakWatcher(Watcher):
    """For one session. Findings go to the scorecard. List it after any watcher that changes a store's address."""

    def __init__(self) -> None:
        self._by_store: dict[str, Finding] = {}
        self._stores: dict[int, str] = {}
        self._growth = leaks.Growth()
        self._service: int | None = None
        self._found: list[Finding] = []
        self._interval_s = self._least_interval_s = _SHORTEST_INTERVAL_S

    async def address(self, store: str, address: Address) -> Address:
        self._stores[address.port] = store
        return address

    @contextlib.asynccontextmanager
    async def during(self, session: Session, measured: bool) -> AsyncIterator[None]:
        if not self._growth.readings:
            self._read(session)
        # A burst is read between its rounds, so that nothing delays the gate.
        task = None if session.card.load.together else asyncio.create_task(self._keep_reading(session))
        try:
            yield
        finally:
            if task:
                task.cancel()

    async def after(self, session: Session, round: RoundResult) -> None:
        self._read(session)
        seen = self._growth
        seen.requests, seen.errors = seen.requests + round.requests.total, seen.errors + round.errors
        seen.users = max(seen.users, session.card.load_as_run.users)
        seen.slowest_s = max(seen.slowest_s, round.latency.p99_s if round.latency else 0.0)
        # Requests that hang hold what they have, which is no leak.
        if round.timeouts and not round.requests.ok:
            return
        self._by_store = dict(leaks.connections(seen))
        if found := leaks.others(seen):
            stage = session.stage
            found = leaks.others(seen, growth.commonest_descriptor(stage.pids(), stage.client.target.port))
        kept = [finding for finding in session.card.findings if finding not in self._found]
        self._found = [*self._by_store.values(), *found]
        session.card.findings[:] = kept + self._found

    def placed(self, finding: Finding, sources: Sources) -> Finding:
        """A leak of ours with its operation and line, as far as a profile knows them. Others stay as they are."""
        store = next((store for store, found in self._by_store.items() if found is finding), "")
        return leaks.placed(finding, store, sources) if finding in self._found else finding

    async def _keep_reading(self, session: Session) -> None:
        while True:
            await asyncio.sleep(self._interval_s)
            self._read(session)

    def _read(self, session: Session) -> None:
        stage, began = session.stage, time.process_time()
        if not stage.service:
            return
        if self._service != stage.service.pid:  # A restart gives everything back.
            self._service, self._growth = stage.service.pid, leaks.Growth()
        readings = self._growth.readings
        readings.append(growth.read(stage.pids(), stage.client.target.port, self._stores))
        if len(readings) > _MOST_READINGS:
            del readings[1::2]
            self._least_interval_s *= 2
        self._interval_s = max(self._least_interval_s, (time.process_time() - began) / _MOST_CPU)
