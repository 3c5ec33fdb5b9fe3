"""SingleFlight: however many callers want a key, it is fetched once."""

from __future__ import annotations

import bisect
import collections
import itertools
import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from loadgen.checks.base import Check, Names
from loadgen.checks.observation import Identity, Observation, Read, Unreadable, as_number, identity
from loadgen.results.judgement import Judgement, failed, passed, untested
from loadgen.scenario.validate import Validator

if TYPE_CHECKING:
    from loadgen.stage.state import State
    from loadgen.stage.upstream import Call


def fetches_by_path(calls: Iterable[Call], ttl: float = math.inf) -> dict[Identity, int]:
    """The most fetches of each path within one lifetime of its entry.

    A failed call may be tried again, so what counts is the calls that succeeded, or the most in flight at once.
    """
    by_path: dict[str, list[Call]] = collections.defaultdict(list)
    for call in calls:
        by_path[call.path].append(call)
    fetches: dict[Identity, int] = {}
    for path, made in by_path.items():
        edges = sorted(edge for call in made for edge in ((call.started, 1), (call.finished, -1)))
        starts = sorted(call.started for call in made if call.status == 200)
        in_lifetime = (bisect.bisect_left(starts, start + ttl) - index for index, start in enumerate(starts))
        fetches[path] = max([*in_lifetime, *itertools.accumulate(step for _, step in edges)])
    return fetches


class SingleFlight(Check):
    """Each of the upstream's paths is fetched at most `at_most` times a round, or within any `ttl` seconds.

    For a dependency other than the fake upstream, give a source of running counts by key. Counts cannot tell an expiry
    from a stampede, so there the entries must outlive a round.
    """

    def __init__(
        self,
        operations: Names = None,
        *,
        at_most: int = 1,
        ttl: float | None = None,
        sql: str | None = None,
        path: str | None = None,
        redis: str | None = None,
        read: Read | None = None,
        field: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(operations, name=name)
        with Validator(self) as rules:
            rules.count("at_most", at_most)
            if ttl is not None:
                rules.seconds("ttl", ttl)
                rules.require(not (sql or path or redis or read), "ttl= needs the times of the fake upstream's calls.")
        self._at_most, self._ttl, self._observation = at_most, ttl or math.inf, None
        if sql or path or redis or read:
            self._observation = Observation(owner=self, sql=sql, path=path, redis=redis, read=read, field=field)
        self.source = str(self._observation or "the upstream's calls")
        self.rule = f"However many callers want a key, it is fetched at most {at_most} time{'s' * (at_most > 1)}."

    def reset(self) -> None:
        self._before: Mapping[Identity, int] = {}

    async def before(self, state: State) -> None:
        counts = await self._counts(state)
        self._before = counts if self._observation else {}  # The upstream starts each round afresh.

    async def judge(self, state: State) -> Judgement:
        callers = sum(1 for _ in self.select(state.history))
        if not callers:
            return self.nothing_matched(state.history)
        counts = await self._counts(state)
        fetches = {key: new for key, count in counts.items() if (new := count - self._before.get(key, 0)) > 0}
        if not fetches:
            return untested("nothing was fetched, so nothing was tested; ask for a key that is not cached yet")
        key, most = max(fetches.items(), key=lambda item: item[1])
        if most <= self._at_most:
            return passed(f"{len(fetches):,} keys for {callers:,} callers, and none fetched too often")
        over = sum(count > self._at_most for count in fetches.values())
        words = {key, *str(key).replace("?", "/").replace("=", "/").split("/")}
        wanting = (op for op in self.select(state.history) if op.key is None or identity(op.key) in words)
        return failed(
            f"{key} was fetched {most:,} times; {over:,} of {len(fetches):,} keys were fetched too often",
            expected=f"at most {self._at_most} fetch{'es' * (self._at_most > 1)} of {key}",
            observed=f"{most:,} fetches",
            operations=wanting,
        )

    async def _counts(self, state: State) -> Mapping[Identity, int]:
        if self._observation is None:
            if len(state.upstream.log) < state.upstream.calls():
                raise Unreadable(f"the upstream logs only {len(state.upstream.log):,} calls a round; shorten the round")
            return fetches_by_path(state.upstream.log, self._ttl)
        counts = {key: as_number(count) for key, count in (await self._observation.entries(state)).items()}
        if None in counts.values():
            raise Unreadable(f"{self._observation} must give a count of fetches for each key")
        return {key: int(count or 0) for key, count in counts.items()}
