"""The charts of a report."""

import itertools
from collections.abc import Callable, Sequence

from loadgen.analysis.timeline import RoundSeries, Slice
from loadgen.history.operation import FaultRecord
from loadgen.report import tables
from loadgen.report.html.plot import Figure, Plot, Point, Rows, Scale, fitting, from_zero
from loadgen.report.text import operation_line
from loadgen.results.capacity import Capacity
from loadgen.results.comparison import Comparison, Interval, Observation
from loadgen.results.result import CheckResult, VariantResult

_MOST_SHADED_ROUNDS = 60


def counterexample(variant: VariantResult, check: CheckResult) -> Figure:
    """A bar for each operation, from when it was sent to when it finished."""
    operations, round = check.operations[::-1], tables.round_of(variant, check)
    first_s, last_s = min(each.sent for each in operations), max(each.finished for each in operations)
    plot = Plot(
        "The operations that show it, in flight",
        "ms after the first was sent",
        from_zero([1000 * (last_s - first_s)]),
        Rows([f"user {operation.user}" for operation in operations]),
        height=76 + 22 * len(operations),
    )
    for fault in round.faults if round else ():
        if fault.started <= last_s and fault.finished >= first_s:
            _mark(plot, fault, 1000 * (fault.started - first_s), 1000 * (fault.finished - first_s))
    for row, each in enumerate(operations):
        span = (1000 * (each.sent - first_s), 1000 * (each.finished - first_s))
        plot.box(span, (row - 0.28, row + 0.28), each.outcome, each.outcome, operation_line(each))
    return plot.figure()


def over_time(variant: VariantResult, rounds: Sequence[RoundSeries]) -> list[Figure]:
    """The rounds stand end to end. On the run's own clock, bursts would be slivers between the pauses."""
    starts = list(itertools.accumulate((round.duration_s for round in rounds), initial=0.0))

    def points(value: Callable[[Slice], float | None]) -> list[Point]:
        found: list[Point] = []
        for start, round in zip(starts, rounds, strict=False):
            found += [(start + each.start_s + each.duration_s / 2, value(each)) for each in round.slices]
            found.append((start + round.duration_s, None))
        return found

    def plot(title: str, y: Scale) -> Plot:
        name = "seconds of load" + ", without the pauses between rounds" * (len(rounds) > 1)
        plot = Plot(title, name, Scale(0, starts[-1]), y)
        _mark_rounds(plot, variant, list(zip(starts, rounds, strict=False)))
        return plot

    p50, p99 = points(lambda each: _ms(each.p50_s)), points(lambda each: _ms(each.p99_s))
    latency = plot("Latency in ms, by when the answer came", fitting(_ys(p50, p99)))
    latency.line(p99, "second", "p99")
    latency.line(p50, "first", "median")

    ok = points(lambda each: each.ok / each.duration_s)
    errors = points(lambda each: each.errors / each.duration_s)
    others = points(lambda each: each.others / each.duration_s)
    throughput = plot("Operations finished a second", from_zero(_ys(ok, errors, others)))
    for line, style, label in ((others, "failed", "not ok, but no error"), (errors, "fail", "errors")):
        if any(_ys(line)):
            throughput.line(line, style, label)
    throughput.line(ok, "first", "ok")
    return [latency.figure(), throughput.figure()]


def _mark_rounds(plot: Plot, variant: VariantResult, rounds: list[tuple[float, RoundSeries]]) -> None:
    warm_ups = {(round.folder, round.index) for round in variant.rounds if not round.measured}
    staged = tables.spans_stages(variant)
    for number, (start, round) in enumerate(rounds):
        span = (start, start + round.duration_s)
        if (round.folder, round.index) in warm_ups:
            plot.box(span, None, "shade", "warm-up")
        else:
            if number % 2 and not warm_ups and len(rounds) <= _MOST_SHADED_ROUNDS:
                plot.box(span, None, "shade")
            stage = round.folder.rpartition("/")[2]
            names = (stage, stage.rpartition("-")[2]) if staged else (f"round {round.index}", str(round.index))
            plot.heading(span, *(names if len(rounds) > 1 else ()))
        for fault in round.faults:
            began, ended = (
                min(max(0, at - round.started_s), round.duration_s) for at in (fault.started, fault.finished)
            )
            _mark(plot, fault, start + began, start + ended)


def _mark(plot: Plot, fault: FaultRecord, start: float, end: float) -> None:
    plot.box((start, end), None, "fault", f"fault: {fault.fault}", fault.detail)


def paired(comparison: Comparison) -> list[Figure]:
    """On the figure that decided the verdict."""
    if not comparison.pairs:
        return []
    on_latency, floor = comparison.judged_on == "p50", 1 - comparison.tolerance

    def figure(side: Observation) -> float | None:
        return _ms(side.p50_s) if on_latency else side.throughput

    numbers = Rows([str(number) for number in range(len(comparison.pairs))])
    baseline: list[Point] = [(n, figure(pair.baseline)) for n, pair in enumerate(comparison.pairs)]
    candidate: list[Point] = [(n, figure(pair.candidate)) for n, pair in enumerate(comparison.pairs)]
    title = "Median latency in ms" if on_latency else "Ok a second"
    sides = Plot(f"{title} in each pair", "pair", numbers, from_zero(_ys(baseline, candidate)))
    sides.dots(baseline, "first", f"baseline: {comparison.baseline}")
    sides.dots(candidate, "second", f"candidate: {comparison.candidate}")

    each: list[Point] = [(n, c / b) for (n, b), (_, c) in zip(baseline, candidate, strict=True) if b and c is not None]
    if on_latency:
        ratios = _ratios("Median latency", numbers, each, comparison.p50, 1 / floor, "most")
    else:
        ratios = _ratios("Throughput", numbers, each, tables.throughput_interval(comparison), floor, "least")
    return [ratios, sides.figure()]


def _ratios(what: str, x: Scale, each: list[Point], interval: Interval | None, bound: float, side: str) -> Figure:
    values, across = [*_ys(each), bound, 1], (x.low, x.high)
    if interval:
        # With few pairs the interval can be vast, and would flatten all else.
        values += [interval.low, min(interval.high, 2 * max(values))]
    margin = 0.15 * (max(values) - min(values))
    y = Scale(max(0, min(values) - margin), max(values) + margin, lambda value: f"{value:g}x")
    plot = Plot(f"{what}, candidate over baseline", "pair", x, y)
    if interval:
        plot.box(across, (interval.low, interval.high), "interval", "95% interval")
        plot.line([(at, interval.ratio) for at in across], "second", f"ratio, {tables.times(interval.ratio)}")
    plot.line([(at, bound) for at in across], "fail dashed", f"{side} allowed, {bound:.3g}x")
    plot.dots(each, "second")
    return plot.figure()


def curve(capacity: Capacity) -> list[Figure]:
    steps = sorted(capacity.steps, key=lambda step: step.level)
    if not steps:
        return []

    def plot(title: str, y: Scale) -> Plot:
        plot = Plot(title, tables.capacity_unit(capacity), x, y)
        if capacity.low:
            plot.box((0, capacity.low), None, "held", "held")
        if capacity.at_least:
            plot.line([(capacity.at_least, y.low), (capacity.at_least, y.high)], "failed dashed", "required")
        return plot

    def searched(points: list[Point]) -> list[Point]:
        return [at for at, step in zip(points, steps, strict=True) if not step.confirming]

    def judged(plot: Plot, points: list[Point]) -> Figure:
        for verdict in ("pass", "inconclusive", "fail"):
            plot.dots([at for at, step in zip(points, steps, strict=True) if step.verdict == verdict], verdict, verdict)
        return plot.figure()

    x = from_zero([steps[-1].level, capacity.at_least or 0])
    p50: list[Point] = [(step.level, _ms(step.latency.p50_s if step.latency else None)) for step in steps]
    p99: list[Point] = [(step.level, _ms(step.latency.p99_s if step.latency else None)) for step in steps]
    latency = plot("Latency in ms at each level", fitting(_ys(p50, p99)))
    latency.line(searched(p50), "first", "median")
    latency.line(searched(p99), "second", "p99")
    ok: list[Point] = [(step.level, step.throughput) for step in steps]
    throughput = plot("Ok a second at each level", from_zero(_ys(ok)))
    throughput.line(searched(ok), "first")
    return [judged(latency, p99), judged(throughput, ok)]


def _ms(seconds: float | None) -> float | None:
    return None if seconds is None else 1000 * seconds


def _ys(*lines: Sequence[Point]) -> list[float]:
    return [y for line in lines for _, y in line if y is not None]
