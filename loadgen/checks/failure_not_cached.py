"""FailureNotCached: when the upstream fails, the next caller tries again."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import unquote

from loadgen.checks.base import Check, Names
from loadgen.checks.upstream_calls import upstream_calls
from loadgen.history.operation import Operation
from loadgen.results.judgement import Judgement, failed, inconclusive, passed, untested
from loadgen.scenario.validate import Validator

if TYPE_CHECKING:
    from loadgen.stage.state import State
    from loadgen.stores.upstream.call import Call


@dataclass
class Outage:
    """One key, from its first failed fetch until it is next served well. `refusals` are its callers' bad answers."""

    failures: list[Call] = field(default_factory=list)
    refusals: list[Operation] = field(default_factory=list)


def is_refusal(operation: Operation) -> bool:
    return operation.status is not None and (operation.status >= 500 or operation.outcome != "ok")


def find_replays(outage: Outage, grace_s: float) -> list[Operation]:
    """Finds refusals in a row that outnumber the failed fetches. The list is empty if there are too few.

    Callers who overlap may share one failed fetch. One who sets out after another was refused needs a new one. That
    holds however long the service took to notice the failure, which a comparison with the upstream's clock would not.
    """
    since = min(call.finished for call in outage.failures)
    chain: list[Operation] = []
    for refusal in sorted(outage.refusals, key=lambda operation: operation.finished):
        if not chain:
            if refusal.finished >= since:
                chain.append(refusal)
        elif refusal.status == chain[0].status:
            free_at = chain[-1].finished + chain[-1].uncertainty + grace_s
            if refusal.sent - refusal.uncertainty > free_at:
                chain.append(refusal)
    return chain if len(chain) > len(outage.failures) else []


def _wanted(operation: Operation) -> str:
    if operation.key is not None:
        return str(operation.key)
    return unquote(operation.path.partition("?")[0].rstrip("/").rpartition("/")[2])


def _by_word(calls: Iterable[Call]) -> dict[str, list[Call]]:
    found: dict[str, list[Call]] = collections.defaultdict(list)
    for call in calls:
        for word in {call.path, *re.split("[/?&=]", call.path)}:
            found[unquote(word)].append(call)
    return found


class FailureNotCached(Check):
    """After a fetch from the fake upstream has failed, later callers do not get that failure without a new fetch.

    An operation's key, or else the last part of its path, must be the upstream's path or a part of it. `grace` allows
    failures to be cached for that many seconds. It cannot recognise a failure served as a 200, unless the task sets
    that response's outcome to "failed". It passes only when a key has failed, been fetched again and been served,
    and no key is still being refused without a fetch. `upstream` names the one fake to look at.
    """

    rule = "A failed fetch is not served to later callers."
    source = "the upstream's calls"
    has_baseline = False

    def __init__(
        self, operations: Names = None, *, grace: float = 0, upstream: str | None = None, name: str | None = None
    ) -> None:
        super().__init__(operations, name=name)
        with Validator(self) as rules:
            rules.seconds("grace", grace, zero=True)
            rules.kind("upstream", upstream, str, '"rates"')
        self._grace, self._upstream = grace, upstream

    def reset(self) -> None:
        self._earlier: dict[str, Outage] = {}
        self._open: dict[str, Outage] = {}

    async def before(self, state: State) -> None:
        self._earlier = self._open

    async def judge(self, state: State) -> Judgement:
        calls = _by_word(upstream_calls(state, self._upstream))
        callers: dict[str, list[Operation]] = collections.defaultdict(list)
        other_faults = [fault for fault in state.faults if fault.fault != "UpstreamFails"]
        for operation in self.select(state.history):
            if not any(fault.excuses(operation) for fault in other_faults):
                callers[_wanted(operation)].append(operation)
        if not any(self.select(state.history)):
            return self.nothing_matched(state.history)
        self._open, recovered = dict(self._earlier), 0
        for key, operations in callers.items():
            earlier = self._earlier.get(key, Outage())
            failures = earlier.failures + [call for call in calls[key] if call.failed]
            if failures:
                self._open[key] = Outage(failures, earlier.refusals + list(filter(is_refusal, operations)))
                if replays := find_replays(self._open[key], self._grace):
                    return _failure(key, failures, replays)
                if _recovered(failures, calls[key], operations):
                    recovered += 1
                    del self._open[key]
        if stuck := [op for key in self._open for op in _unexplained(self._open[key], callers[key], self._grace)]:
            return inconclusive("callers were refused after the last failed fetch, with no new one; ask again", stuck)
        if recovered:
            return passed(f"{recovered:,} keys were fetched again after a failure, and then served", examined=recovered)
        if self._open:
            return untested("no key that failed was then fetched and served; ask for it again afterwards")
        return untested("no fetch of an operation's key failed; use Upstream(fail_first=1), and key=")


def _unexplained(outage: Outage, operations: list[Operation], grace_s: float) -> list[Operation]:
    """Finds refusals that bar a pass but do not outnumber the failed fetches, as when many callers each made one."""
    last = max(call.finished for call in outage.failures)
    later = [op for op in operations if is_refusal(op) and op.sent - op.uncertainty > last + grace_s]
    return find_replays(Outage(outage.failures[-1:], later), grace_s)


def _recovered(failures: list[Call], calls: list[Call], operations: list[Operation]) -> bool:
    failed_at = min(call.finished for call in failures)
    fetched_at = min((call.finished for call in calls if not call.failed and call.started >= failed_at), default=None)
    served = (op for op in operations if op.outcome == "ok" and not is_refusal(op))
    return fetched_at is not None and any(operation.finished >= fetched_at for operation in served)


def _failure(key: str, failures: list[Call], replays: list[Operation]) -> Judgement:
    last = failures[-1]
    return failed(
        f"the upstream last failed {last.path} at {last.finished:.3f} s, and callers of {key!r} still got "
        f"{replays[-1].status} at {replays[-1].finished:.3f} s",
        expected="a new fetch for a caller who comes after the failure",
        observed=f"{len(replays):,} callers in a row got {replays[0].status}; failed fetches: {len(failures):,}",
        operations=replays,
    )
