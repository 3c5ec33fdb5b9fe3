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
from loadgen.runner.watchers.base import Watcher
from loadgen.stores.base import Address

_INTERVAL_S = 0.25
_MOST_CPU = 0.02
_MOST_READINGS = 200


class LeakWatcher(Watcher):
    """Adds one session's leaks to its scorecard. List it after any watcher that changes a store's address."""

    def __init__(self) -> None:
        self._by_store: dict[str, Finding] = {}
        self._stores: dict[int, str] = {}
        self._growth = leaks.Growth()
        self._service: int | None = None
        self._found: list[Finding] = []
        self._interval_s, self._list_from, self._list_after = _INTERVAL_S, 0.0, 0.0

    async def address(self, store: str, address: Address) -> Address:
        self._stores[address.port] = store
        return address

    @contextlib.asynccontextmanager
    async def during(self, session: Session, measured: bool) -> AsyncIterator[None]:
        if not self._growth.readings:
            self._read(session)
        self._growth.users = max(self._growth.users, session.card.load.users)
        self._growth.together = session.card.load.together
        # A burst is read between its rounds, so that nothing delays the gate.
        task = None if session.card.load.together else asyncio.create_task(self._keep_reading(session))
        try:
            yield
        finally:
            if task:
                task.cancel()
                await asyncio.wait([task])

    async def after(self, session: Session, round: RoundResult) -> None:
        self._read(session, at_rest=True)
        seen = self._growth
        seen.requests, seen.errors = seen.requests + round.requests.total, seen.errors + round.errors
        seen.users = max(seen.users, session.card.load_as_run.users)
        seen.slowest_s = max(seen.slowest_s, round.latency.p99_s if round.latency else 0.0)
        # Requests that hang hold what they have, which is no leak.
        if round.timeouts and not round.requests.ok:
            return
        self._by_store = dict(leaks.connections(seen))
        if found := leaks.of_process(seen):
            stage = session.stage
            found = leaks.of_process(seen, growth.commonest_descriptor(stage.pids(), stage.client.target.port))
        kept = [finding for finding in session.card.findings if finding not in self._found]
        self._found = [*self._by_store.values(), *found]
        session.card.findings[:] = kept + self._found

    def with_origin(self, finding: Finding, sources: Sources) -> Finding:
        """Adds its operation and line to a leak that this watcher found. Other findings stay as they are."""
        store = next((store for store, found in self._by_store.items() if found is finding), "")
        return leaks.with_origin(finding, store, sources) if finding in self._found else finding

    async def _keep_reading(self, session: Session) -> None:
        while True:
            await asyncio.sleep(self._interval_s)
            # Listing sockets is slow, and on the event loop it would hold up the fake upstreams and the gauges.
            reading = asyncio.create_task(asyncio.to_thread(self._read, session))
            try:
                await asyncio.shield(reading)
            finally:
                await reading

    def _read(self, session: Session, *, at_rest: bool = False) -> None:
        stage = session.stage
        if not stage.service:
            return
        if self._service != stage.service.pid:  # A restart gives everything back.
            self._service, self._growth, self._list_from = stage.service.pid, leaks.Growth(), 0.0
        seen, pids, began = self._growth, stage.pids(), time.process_time()
        reading = growth.read(pids)
        # Sockets are listed only when there are more descriptors than ever, or more connections than users could use.
        suspect = any(each.to_stores > seen.sockets[0].to_stores + seen.most_in_flight for each in seen.sockets)
        if reading.descriptors >= self._list_from or (suspect and (at_rest or time.monotonic() >= self._list_after)):
            seen.sockets.append(sockets := growth.list_sockets(pids, stage.client.target.port, self._stores))
            if at_rest:
                seen.at_rest.add(sockets.time)
            self._list_from = max(self._list_from, reading.descriptors * 1.1 + 5)
            self._list_after = time.monotonic() + max(self._interval_s, (time.process_time() - began) / _MOST_CPU)
        reading.sockets = seen.sockets[-1].clients + seen.sockets[-1].to_stores
        seen.readings.append(reading)
        if len(seen.readings) > _MOST_READINGS:
            del seen.readings[1::2]
            self._interval_s *= 2
        if len(seen.sockets) > _MOST_READINGS:
            del seen.sockets[1::2]
