"""The figures of a round while it runs. They are for the eye only: no verdict and no report uses them."""

import collections
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import msgspec

from loadgen.scenario.loads import Load

WINDOW_S = 5.0
MOST_ROWS = 10
# A locustfile with ids in its paths has a name for every request.
MOST_NAMES = 200
_SAMPLES = 50


@dataclass(frozen=True)
class LiveRow:
    """The counts are since the round began. `per_second` and `p95_s` are of the last few seconds."""

    name: str
    requests: int
    not_ok: int
    errors: int
    per_second: float
    p95_s: float | None


@dataclass(frozen=True)
class Snapshot:
    title: str
    load: Load
    elapsed_s: float
    users: int
    rows: list[LiveRow]
    total: LiveRow


class _Line(msgspec.Struct, gc=False):
    """Holds as much of an operation as is shown. The decoder steps over the rest, such as the body."""

    name: str
    outcome: str
    sent: float
    finished: float
    due: float | None = None
    error: str | None = None
    allowed: bool = False
    incidental: bool = False


@dataclass(slots=True)
class _Slice:
    """Holds how many operations arrived after `began_s`, and an even sample of their latencies."""

    began_s: float
    count: int
    sample: list[float]


@dataclass(slots=True)
class _Counts:
    requests: int = 0
    not_ok: int = 0
    errors: int = 0
    fresh: list[float] = field(default_factory=list)
    slices: collections.deque[_Slice] = field(default_factory=collections.deque)


_decode_lines = msgspec.json.Decoder(_Line).decode_lines


class LiveFigures:
    """Its memory is bounded as long as `rows` is called now and then. Times are seconds since the round began."""

    def __init__(self, mask: Callable[[str], str]) -> None:
        self._mask = mask
        self._named: dict[str, _Counts] = {}
        self._unnamed = _Counts()
        self._slice_starts = collections.deque([0.0])

    def add(self, lines: bytes) -> None:
        named = self._named
        for line in _decode_lines(lines):
            if line.incidental:
                continue
            if (counts := named.get(line.name)) is None:
                counts = named.setdefault(line.name, _Counts()) if len(named) < MOST_NAMES else self._unnamed
            counts.fresh.append(line.finished - (line.due or line.sent))
            if line.outcome != "ok" and not line.allowed:
                counts.not_ok += 1
                counts.errors += line.error is not None

    def rows(self, now_s: float) -> tuple[list[LiveRow], LiveRow]:
        """Gives a row for each operation, those with errors first and then the busiest, and one for them all."""
        starts, everything = self._slice_starts, [*self._named.values(), self._unnamed]
        while len(starts) > 1 and starts[0] < now_s - WINDOW_S:
            starts.popleft()
        for counts in everything:
            _close_slice(counts, began_s=starts[-1], oldest_s=starts[0])
        window_s = max(now_s - starts[0], 1e-3)
        starts.append(now_s)
        ranked = sorted(self._named.items(), key=lambda item: (not item[1].errors, -item[1].requests))
        # Rows are shown in the order of their names, so that they do not swap places while they are read.
        shown = sorted(ranked[:MOST_ROWS], key=lambda item: (not item[1].errors, item[0]))
        rows = [_row(self._mask(name), [counts], window_s) for name, counts in shown]
        if rest := [counts for _, counts in ranked[MOST_ROWS:]]:
            rows.append(_row("(the others)", [*rest, self._unnamed], window_s))
        return rows, _row("(all)", everything, window_s)


def _close_slice(counts: _Counts, began_s: float, oldest_s: float) -> None:
    if fresh := counts.fresh:
        counts.requests += len(fresh)
        counts.slices.append(_Slice(began_s, len(fresh), fresh[:: 1 + len(fresh) // _SAMPLES]))
        counts.fresh = []
    while counts.slices and counts.slices[0].began_s < oldest_s:
        counts.slices.popleft()


def _row(name: str, group: list[_Counts], window_s: float) -> LiveRow:
    slices = [each for counts in group for each in counts.slices]
    return LiveRow(
        name=name,
        requests=sum(counts.requests for counts in group),
        not_ok=sum(counts.not_ok for counts in group),
        errors=sum(counts.errors for counts in group),
        per_second=sum(each.count for each in slices) / window_s,
        p95_s=_p95(slices),
    )


def _p95(slices: Iterable[_Slice]) -> float | None:
    weighted: list[tuple[float, float]] = []
    above = 0.0
    for each in slices:
        weighted += zip(each.sample, itertools.repeat(each.count / len(each.sample)))
        above += 0.05 * each.count
    for latency, weight in sorted(weighted, reverse=True):
        if (above := above - weight) < 0:
            return latency
    return None
