"""The counting fake that stands in for a service's slow dependency."""

import asyncio
import collections
import contextlib
import random
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Self, cast

import httptools
import msgspec

from loadgen.scenario.faults import Fault, UpstreamFails, UpstreamFault, UpstreamSlows
from loadgen.scenario.model import Scenario
from loadgen.scenario.parts import Upstream
from loadgen.stores.base import Address, Lasting, ProfileWords, RunningStore, Store, StoreSite, Struck
from loadgen.stores.snapshots import Snapshots
from loadgen.stores.upstream.call import UpstreamCall
from loadgen.stores.upstream.reader import UpstreamReader
from loadgen.stores.upstream.snapshots import UpstreamSnapshots

MOST_LOGGED = 500_000


class Call(msgspec.Struct, gc=False):
    """One call, on the history's clock. `number` counts the round's calls to its path, from 1."""

    path: str
    number: int
    status: int
    started: float
    finished: float


@dataclass(eq=False)
class _Strike:
    """A fault that is in force, and how many calls it has struck."""

    fault: UpstreamFault
    chance: random.Random
    calls: int = 0


class FakeUpstream(RunningStore):
    """Answers any request with `{"path": ..., "call": number}` after the delay. `log` holds this round's calls."""

    title = "upstream"
    private = True

    def __init__(self, settings: Upstream, clock: Callable[[], float]) -> None:
        self._settings, self._clock = settings, clock
        self._calls_ever = 0
        self.counts: collections.Counter[str] = collections.Counter()
        self.log: list[Call] = []
        self._strikes: list[_Strike] = []

    @property
    def url(self) -> str:
        return f"http://{self.address}"

    def placeholders(self, address: Address) -> dict[str, str]:
        return {"upstream": f"http://{address}"}

    async def watch(self) -> None:
        self._calls_ever = 0

    async def touched(self) -> bool:
        return self._calls_ever > 0

    async def write_mark(self) -> int:
        """Its counts are all that it holds, so every call is a write."""
        return self._calls_ever

    def snapshots(self) -> contextlib.AbstractAsyncContextManager[Snapshots[None]]:
        return contextlib.nullcontext(UpstreamSnapshots(self))

    def calls(self, path: str | None = None) -> int:
        """This round's calls to a path, with any query unless `path` has one, or to all paths."""
        return sum(count for seen, count in self.counts.items() if path in (None, seen, seen.partition("?")[0]))

    def outside_calls(self) -> int:
        return self.calls()

    def begin_round(self) -> None:
        self.counts, self.log = collections.Counter(), []

    async def strike(self, fault: Fault, chance: random.Random, lasting: Lasting) -> Struck:
        assert isinstance(fault, UpstreamFault)
        self._strikes.append(strike := _Strike(fault, chance))
        try:
            await lasting(fault.duration)
        finally:
            self._strikes.remove(strike)
        slows = isinstance(fault, UpstreamSlows)
        detail = f"{'slowed' if slows else 'failed'} {strike.calls} upstream calls" if strike.calls else ""
        return Struck(("5xx", "timeout") if slows else ("5xx",), detail)

    def answer(self, path: str) -> Call:
        self.counts[path] += 1
        self._calls_ever += 1
        number, delay = self.counts[path], self._settings.delay
        status = 503 if number <= self._settings.fail_first else 200
        for strike in self._strikes:
            fault = strike.fault
            if strike.chance.random() < fault.share:
                strike.calls += 1
                status = fault.status if isinstance(fault, UpstreamFails) else status
                delay += fault.delay if isinstance(fault, UpstreamSlows) else 0
        now = self._clock()
        call = Call(path, number, status, now, now + delay)
        if len(self.log) < MOST_LOGGED:
            self.log.append(call)
        return call


class _Connection(asyncio.Protocol):
    """Not uvicorn, which would take over the coordinator's signals and logging."""

    def __init__(self, upstream: FakeUpstream, transports: set[asyncio.Transport]) -> None:
        self._upstream, self._transports = upstream, transports
        self._parser = httptools.HttpRequestParser(self)
        self._url = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transports.add(self._transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._transports.discard(self._transport)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade:
            pass  # An offer of HTTP/2, which the answer declines by ignoring it.
        except httptools.HttpParserError:
            self._transport.close()

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_message_complete(self) -> None:
        call, self._url = self._upstream.answer(self._url.decode(errors="replace")), b""
        reply = (call, self._parser.should_keep_alive(), self._parser.get_method() != b"HEAD")
        asyncio.get_running_loop().call_later(call.finished - call.started, self._reply, *reply)

    def _reply(self, call: Call, keep_alive: bool, with_body: bool) -> None:
        if self._transport.is_closing():
            return
        failure = {} if call.status == 200 else {"error": "the upstream failed"}
        body = msgspec.json.encode({"path": call.path, "call": call.number} | failure)
        head = (
            f"HTTP/1.1 {call.status} {'Error' if failure else 'OK'}\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(body)}\r\nConnection: {'keep-alive' if keep_alive else 'close'}\r\n\r\n"
        )
        self._transport.write(head.encode() + (body if with_body else b""))
        if not keep_alive:
            self._transport.close()


@contextlib.asynccontextmanager
async def open_upstream(settings: Upstream, clock: Callable[[], float]) -> AsyncIterator[FakeUpstream]:
    upstream = FakeUpstream(settings, clock)
    transports: set[asyncio.Transport] = set()
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: _Connection(upstream, transports), "127.0.0.1", 0, backlog=4096)
    upstream.address = Address(*server.sockets[0].getsockname())
    try:
        yield upstream
    finally:
        server.close()
        for transport in list(transports):
            transport.abort()


class UpstreamStore(Store):
    name = "upstream"
    title = "Upstream"
    in_a_sentence = "the upstream"
    step_noun = "upstream call"
    colour = "yellow"
    reader = UpstreamReader
    meaning = UpstreamCall
    is_outside = True
    profile_words = ProfileWords(
        step=step_noun,
        for_repeats="Ask for them in one call, or cache the answers.",
        for_slow_step="Cache its answer, make independent calls at once, or move it out of the request.",
        for_leak="Make one client when the service starts, share it, and close each response.",
    )
    if_absent = "there is no upstream to count; add upstream=Upstream() to the Scenario"
    faults = (UpstreamFault,)
    faults_need = "needs upstream=Upstream()."
    race_remedies = (
        "Claim the work in one atomic write before calling out, and send an idempotency key with the call.",
    )

    def __init__(self, settings: Upstream) -> None:
        self._settings = settings

    @classmethod
    def of(cls, scenario: Scenario) -> Self | None:
        return cls(scenario.upstream) if scenario.upstream else None

    def open(self, site: StoreSite) -> contextlib.AbstractAsyncContextManager[FakeUpstream]:
        return open_upstream(self._settings, site.workspace.now)
