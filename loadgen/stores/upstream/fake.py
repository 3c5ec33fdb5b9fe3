"""The fake that stands in for an API: what it answers, and what it remembers."""

import collections
import contextlib
import itertools
import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec

from loadgen.errors import UsageError, suggest
from loadgen.scenario.faults import Fault, UpstreamFails, UpstreamFault, UpstreamSlows
from loadgen.scenario.loader import describe
from loadgen.scenario.parts import Upstream
from loadgen.scenario.routes import Route, encode_answer
from loadgen.stores.base import Address, Lasting, Lateness, RunningStore, Struck
from loadgen.stores.snapshots import Snapshots
from loadgen.stores.upstream.call import Call
from loadgen.stores.upstream.snapshots import KeysMark, UpstreamSnapshots

MOST_LOGGED = 500_000
MOST_LOGGED_BYTES = 128 * 2**20
MOST_KEYS = 1_000_000
_LONGEST_PROBLEM = 500


class Answered(NamedTuple):
    """`asked` is the hash of the body of the call that got this answer."""

    status: int
    body: bytes
    asked: int = 0


@dataclass(eq=False)
class _Strike:
    """A fault that is in force, and how many calls it has struck."""

    fault: UpstreamFault
    chance: random.Random
    calls: int = 0


class FakeUpstream(RunningStore):
    """Answers each call after the delay. `log` holds this round's calls.

    One that the scenario names has a `store` like "upstream:payments", and the `name` "payments".
    `counts` has this round's calls to each path, without the repeated ones. `first_answers` has the answer for each
    method, path and Idempotency-Key. Entries are only ever added to it, so a mark need not copy it.
    """

    private = True

    def __init__(self, store: str, settings: Upstream, clock: Callable[[], float], directory: Path) -> None:
        self.store, self._settings, self._clock, self._directory = store, settings, clock, directory
        self.name = store.rpartition(":")[2]
        self.title = " ".join(reversed(store.split(":")))
        routes = [(Route(text), answer) for text, answer in (settings.routes or {}).items()]
        self._routes = sorted(routes, key=lambda each: each[0].vagueness)
        self._calls_ever = 0
        self._strikes: list[_Strike] = []
        self.first_answers: dict[tuple[str, str, bytes], Answered] = {}
        self.begin_round()

    @property
    def url(self) -> str:
        return f"http://{self.address}"

    def placeholders(self, address: Address) -> dict[str, str]:
        return {self.name: f"http://{address}"}

    async def watch(self) -> None:
        self._calls_ever = 0

    async def touched(self) -> bool:
        return self._calls_ever > 0

    async def write_mark(self) -> int:
        """Its counts are all that it holds, so every call is a write."""
        return self._calls_ever

    def snapshots(self) -> contextlib.AbstractAsyncContextManager[Snapshots[KeysMark]]:
        return contextlib.nullcontext(UpstreamSnapshots(self))

    def calls(self, path: str | None = None) -> int:
        """Counts this round's calls: all, or those that fit a path such as "/a", "/a?b=1" or "POST /a/{id}"."""
        return self._count(self._calls, path)

    def effects(self, path: str | None = None) -> int:
        """Counts as `calls` does, but only the calls that got a status under 400 and repeated no Idempotency-Key."""
        return self._count(self._effects, path)

    def outside_calls(self) -> int:
        return self.calls()

    def begin_round(self) -> None:
        self.counts: collections.Counter[str] = collections.Counter()
        self._calls: collections.Counter[tuple[str, str]] = collections.Counter()
        self._effects: collections.Counter[tuple[str, str]] = collections.Counter()
        self.log: list[Call] = []
        self._logged_bytes = 0
        self.lateness: Lateness = Lateness()

    async def strike(self, fault: Fault, chance: random.Random, lasting: Lasting) -> Struck:
        assert isinstance(fault, UpstreamFault)
        self._strikes.append(strike := _Strike(fault, chance))
        try:
            await lasting(fault.duration)
        finally:
            self._strikes.remove(strike)
        slows = isinstance(fault, UpstreamSlows)
        detail = f"{'slowed' if slows else 'failed'} {strike.calls} {self.name} calls" if strike.calls else ""
        return Struck(("5xx", "timeout") if slows else ("5xx",), detail)

    def answer(
        self, method: str, path: str, content: tuple[bytes, bytes] | None = (b"", b""), key: bytes = b""
    ) -> tuple[Call, bytes]:
        """Gives the call, with its status and the time when its answer is due, and that answer's body.

        A call takes effect as it arrives, so of two with one `key` that are in flight together, the second is a repeat.
        One that a fault fails has not reached its route, so it leaves its key free for the retry.
        """
        now, stem = self._clock(), path.partition("?")[0]
        call = Call(path, self.counts[path] + 1, 200, now, now + self._settings.delay, method, content=content)
        answer = self._find_answer(call, stem)
        self._apply_faults(call)
        if call.failed:
            body = msgspec.json.encode({"path": path, "call": call.number, "error": "the upstream failed"})
        else:
            first = self.first_answers.get((method, stem, key)) if key else None
            call.status, body, _ = first or self._encode(answer, call)
            asked = hash(content and content[1]) if key else 0
            call.repeated, call.failed = first is not None, call.status >= 500 or call.status == 429
            if key and not first:
                self._remember((method, stem, key), Answered(call.status, body, asked))
            elif first and first.asked != asked:
                self.warning = self.warning or (
                    f"The {self.title} got one Idempotency-Key with different bodies, and gave each the first answer. "
                    "A real API may refuse such calls. If they are different orders, only the first took effect."
                )
        self._record(call)
        return call, body

    def _find_answer(self, call: Call, stem: str) -> object:
        if not self._routes:
            return {"path": call.path, "call": call.number}
        for route, answer in self._routes:
            if (params := route.match(call.method, stem)) is not None:
                call.params = params
                return answer
        wanted = f"{call.method} {stem}"[:_LONGEST_PROBLEM]
        known = suggest(wanted, [route.text for route, _ in self._routes])
        return self._refuse(f'has no route for {wanted}. Add it to routes=, or add "*" for all other calls. {known}')

    def _encode(self, answer: object, call: Call) -> Answered:
        try:
            return Answered(*encode_answer(answer(call) if callable(answer) else answer))
        except (Exception, SystemExit) as error:
            wanted, why = f"{call.method} {call.path.partition('?')[0]}", describe(error, self._directory)
            problem = f"could not answer {wanted[:_LONGEST_PROBLEM]}: {why[:_LONGEST_PROBLEM]}. Mend its function."
            return Answered(*encode_answer(self._refuse(problem)))

    def _refuse(self, problem: str) -> tuple[int, object]:
        self.problem = self.problem or f"The {self.title} {problem}"
        return 501, {"error": f"loadgen's fake {self.title} has no answer for this call"}

    def _apply_faults(self, call: Call) -> None:
        if call.number <= self._settings.fail_first:
            call.status, call.failed = 503, True
        for strike in self._strikes:
            fault = strike.fault
            if strike.chance.random() < fault.share:
                strike.calls += 1
                if isinstance(fault, UpstreamFails):
                    call.status, call.failed = fault.status, True
                elif isinstance(fault, UpstreamSlows):
                    call.finished += fault.delay

    def _remember(self, key: tuple[str, str, bytes], answered: Answered) -> None:
        if len(self.first_answers) >= MOST_KEYS:
            self.first_answers = dict(itertools.islice(self.first_answers.items(), MOST_KEYS // 2, None))
        self.first_answers[key] = answered

    def _record(self, call: Call) -> None:
        self._calls_ever += 1
        self._calls[call.method, call.path] += 1
        if not call.repeated:
            self.counts[call.path] += 1
            if call.status < 400:
                self._effects[call.method, call.path] += 1
        if len(self.log) < MOST_LOGGED:
            self._logged_bytes += sum(map(len, call.content or ()))
            has_room = self._logged_bytes <= MOST_LOGGED_BYTES
            self.log.append(call if has_room else msgspec.structs.replace(call, content=None))

    def _count(self, counts: collections.Counter[tuple[str, str]], wanted: str | None) -> int:
        if wanted is None:
            return counts.total()
        route = Route(wanted)
        stem, has_query, _ = route.path.partition("?")
        if self._routes and not any(
            own.match(route.method, stem) is not None or route.match(own.method, own.path) is not None
            for own, _ in self._routes
        ):
            known = suggest(wanted, [own.text for own, _ in self._routes])
            raise UsageError(f"the {self.title} has no route for {wanted!r}, so it can have no such call. {known}")
        return sum(
            count
            for (method, path), count in counts.items()
            if route.match(method, path if has_query else path.partition("?")[0]) is not None
        )
