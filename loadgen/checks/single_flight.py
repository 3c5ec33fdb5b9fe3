"""SingleFlight: however many callers want a key, it is fetched once."""

from __future__ import annotations

import bisect
import collections
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Unpack

from loadgen.checks.base import Check, Names
from loadgen.checks.demand import Demand
from loadgen.checks.reading import Reading, Unreadable
from loadgen.checks.source import ReadingBefore, Source, Where
from loadgen.checks.spelling import Identity, as_number, identity
from loadgen.checks.upstream_calls import upstream_calls
from loadgen.results.judgement import Judgement, failed, inconclusive, passed, untested
from loadgen.scenario.validate import Validator

if TYPE_CHECKING:
    from loadgen.stage.state import State
    from loadgen.stores.upstream.call import Call

Ignored = bool | Sequence[str] | None


def fetches_by_path(calls: Iterable[Call], ttl: float = math.inf, ignored: Ignored = False) -> dict[Identity, int]:
    """Counts the most fetches of each path within one lifetime of its entry.

    A failed call may be tried again, so what counts is the calls that succeeded, or the most in flight at once.
    """
    by_path: dict[str, list[Call]] = collections.defaultdict(list)
    for call in calls:
        by_path[_without_query(call.path, ignored)].append(call)
    fetches: dict[Identity, int] = {}
    for path, made in by_path.items():
        edges = sorted(edge for call in made for edge in ((call.started, 1), (call.finished, -1)))
        starts = sorted(call.started for call in made if not call.failed)
        in_lifetime = (bisect.bisect_left(starts, start + ttl) - index for index, start in enumerate(starts))
        fetches[path] = max([*in_lifetime, *itertools.accumulate(step for _, step in edges)])
    return fetches


def _without_query(path: str, ignored: Ignored) -> str:
    if not ignored:
        return path
    stem, _, query = path.partition("?")
    kept = [] if ignored is True else [pair for pair in query.split("&") if pair.partition("=")[0] not in ignored]
    return f"{stem}?{'&'.join(kept)}".removesuffix("?")


class SingleFlight(Check):
    """Each of the upstream's paths is fetched at most `at_most` times a round, or within any `ttl` seconds.

    For a dependency other than the fake upstream, give a source of running counts by key. Counts cannot tell an expiry
    from a stampede, so there the entries must outlive a round. `ignore_query` names the query parameters that do not
    tell two fetches apart, such as a request id: a list of them, True for all, or False for none. `upstream` names the
    one fake to look at, where there are several.
    """

    needs_overlap = True

    def __init__(
        self,
        operations: Names = None,
        *,
        at_most: int = 1,
        ttl: float | None = None,
        ignore_query: Ignored = None,
        upstream: str | None = None,
        name: str | None = None,
        **where: Unpack[Where],
    ) -> None:
        super().__init__(operations, name=name)
        self._source = Source.if_given(self, where)
        with Validator(self) as rules:
            rules.count("at_most", at_most)
            rules.kind("ignore_query", ignore_query, (bool, list, tuple), '["request_id"]')
            rules.require(not (ignore_query and self._source), "ignore_query= needs the fake upstream's calls.")
            rules.kind("upstream", upstream, str, '"rates"')
            rules.require(not (upstream and self._source), "give upstream= or a source of counts, and not both.")
            if ttl is not None:
                rules.seconds("ttl", ttl)
                rules.require(not self._source, "ttl= needs the times of the fake upstream's calls.")
        self._at_most, self._ttl, self._ignored = at_most, ttl or math.inf, ignore_query
        self._upstream = upstream
        self.source = str(self._source or (f"the {upstream} upstream's calls" if upstream else "the upstream's calls"))
        self.rule = (
            f"However many callers want a key, it is fetched at most {at_most} {'times' if at_most > 1 else 'time'}."
        )

    def reset(self) -> None:
        self._baseline = self._source and ReadingBefore(self._source)
        self._before: Mapping[Identity, int] = {}

    async def before(self, state: State) -> None:
        if self._baseline:
            self._before = _counts(await self._baseline.take(state))
        else:
            upstream_calls(state, self._upstream)  # A missing upstream shows before any load.

    async def judge(self, state: State) -> Judgement:
        demand = Demand(self.select(state.history))
        if not demand.callers:
            return self.nothing_matched(state.history)
        if self._baseline:
            counts = _counts(await self._baseline.after(state))
        else:
            counts = fetches_by_path(upstream_calls(state, self._upstream), self._ttl, self._ignored)
        fetches = {key: new for key, count in counts.items() if (new := count - self._before.get(key, 0)) > 0}
        if not fetches:
            return untested("nothing was fetched, so nothing was tested; ask for a key that is not cached yet")
        key, most = max(fetches.items(), key=lambda item: item[1])
        if most <= self._at_most:
            return self._in_doubt(state, demand) or self._shared(fetches, demand)
        if not (self._source or self._upstream) and len(state.upstreams) > 1:
            # Among several fakes, many calls with another method than GET may be as many payments or messages.
            reads = (call for call in upstream_calls(state, None) if call.method == "GET")
            fetches = fetches_by_path(reads, self._ttl, self._ignored)
            if max(fetches.values(), default=0) <= self._at_most:
                return inconclusive(
                    f"{key} had {most:,} calls, which may not be fetches; name the fake that is cached with upstream="
                )
            key, most = max(fetches.items(), key=lambda item: item[1])
        over = sum(count > self._at_most for count in fetches.values())
        words = {key, *str(key).replace("?", "/").replace("=", "/").split("/")}
        wanting = (op for op in self.select(state.history) if op.key is None or identity(op.key) in words)
        return failed(
            f"{key} was fetched {most:,} times; {over:,} of {len(fetches):,} keys were fetched too often",
            expected=f"at most {self._at_most} {'fetches' if self._at_most > 1 else 'fetch'} of {key}",
            observed=f"{most:,} fetches",
            operations=wanting,
        ).blaming(lambda sent: "fetched too often" if identity(sent) in words else None)

    def _in_doubt(self, state: State, demand: Demand) -> Judgement | None:
        """A request id in the query makes each fetch of a stampede look like the only one of its path."""
        if self._source or self._ignored is not None:
            return None
        alike: dict[tuple[str, frozenset[str]], list[Call]] = collections.defaultdict(list)
        for call in upstream_calls(state, self._upstream):
            alike[call.path.partition("?")[0], demand.words_in(call.path)].append(call)
        for (stem, words), calls in alike.items():
            fetches = fetches_by_path(calls, self._ttl, True)[stem]
            if fetches > self._at_most * demand.keys_for(words):
                return inconclusive(
                    f"{fetches:,} fetches of {stem} differ only in their query, as in {calls[-1].path:.120}; add "
                    'ignore_query=["name"] for a parameter such as a request id, or ignore_query=False if each '
                    "query asks for something else"
                )
        return None

    def _shared(self, fetches: Mapping[Identity, int], demand: Demand) -> Judgement:
        contested = sum(demand.most_callers_for(demand.words_in(key)) > self._at_most for key in fetches)
        if not contested:
            times = "twice" if self._at_most == 1 else f"more than {self._at_most} times"
            return untested(f"no key that was fetched was wanted {times}; give several users the same key=")
        if not demand.has_keys and sum(fetches.values()) >= demand.callers:
            return untested(
                f"{demand.callers:,} callers made {sum(fetches.values()):,} fetches, so none is seen to be shared; "
                "say which key each one wants, with key="
            )
        message = f"{len(fetches):,} keys for {demand.callers:,} callers, and none fetched too often"
        return passed(message, examined=contested)


def _counts(reading: Reading) -> dict[Identity, int]:
    counts = {key: as_number(count) for key, count in reading.entries().items()}
    if None in counts.values():
        raise Unreadable(f"{reading.source} must give a count of fetches for each key")
    return {key: int(count or 0) for key, count in counts.items()}
