"""Builds the charts of a comparison and of a capacity search."""

from loadgen.report import tables
from loadgen.report.comparison import tables as comparison_tables
from loadgen.report.html.plot import Plot, Point, Scale, fitting, from_zero, heights, ms
from loadgen.results.capacity import Capacity
from loadgen.results.comparison import Comparison, Interval, Observation


def paired(comparison: Comparison) -> list[Plot]:
    """Charts the pairs by the figure that decided the verdict."""
    if not comparison.pairs:
        return []
    on_latency, floor = comparison.judged_on == "p50", 1 - comparison.tolerance

    def figure(side: Observation) -> float | None:
        return ms(side.p50_s) if on_latency else side.throughput

    numbers = Scale(-0.6, len(comparison.pairs) - 0.4, whole=True)
    baseline: list[Point] = [(n, figure(pair.baseline)) for n, pair in enumerate(comparison.pairs)]
    candidate: list[Point] = [(n, figure(pair.candidate)) for n, pair in enumerate(comparison.pairs)]
    title, unit = ("Median latency in ms", " ms") if on_latency else ("Throughput", " a second")
    sides = Plot(f"{title} in each pair", "pair", numbers, from_zero(heights(baseline, candidate), unit))
    sides.dots(baseline, "first", f"baseline: {comparison.baseline}")
    sides.dots(candidate, "second", f"candidate: {comparison.candidate}")

    each: list[Point] = [(n, c / b) for (n, b), (_, c) in zip(baseline, candidate, strict=True) if b and c is not None]
    if on_latency:
        return [_ratios("Median latency", numbers, each, comparison.p50, 1 / floor, "most"), sides]
    return [_ratios("Throughput", numbers, each, comparison.throughput, floor, "least"), sides]


def _ratios(what: str, x: Scale, each: list[Point], interval: Interval | None, bound: float, side: str) -> Plot:
    values, across = [*heights(each), bound, 1], (x.low, x.high)
    if interval:
        # With few pairs the interval can be vast, and would flatten all else.
        values += [interval.low, min(interval.high, 2 * max(values))]
    margin = 0.15 * (max(values) - min(values)) or 0.1
    y = Scale(max(0, min(values) - margin), max(values) + margin, "x")
    plot = Plot(f"{what}, candidate over baseline", "pair", x, y)
    plot.dots(each, "second", "one pair")
    if interval:
        plot.box(across, (interval.ratio,) * 2, "second solid", f"all pairs, {comparison_tables.times(interval.ratio)}")
        plot.box(across, (interval.low, interval.high), "interval", "95% interval")
    plot.box(across, (bound, bound), "fail dashed", f"{side} allowed, {bound:.3g}x")
    return plot


def curve(capacity: Capacity) -> list[Plot]:
    steps = sorted(capacity.steps, key=lambda step: step.level)
    if not steps:
        return []

    def plot(title: str, y: Scale) -> Plot:
        plot = Plot(title, tables.capacity_unit(capacity), x, y)
        if capacity.low:
            plot.box((0, capacity.low), None, "held", "held")
        if capacity.at_least:
            plot.box((capacity.at_least,) * 2, None, "failed dashed", "required")
        return plot

    def searched(points: list[Point]) -> list[Point]:
        return [at for at, step in zip(points, steps, strict=True) if not step.confirming]

    def judged(plot: Plot, points: list[Point], figure: str = "") -> Plot:
        for verdict in ("pass", "inconclusive", "fail"):
            own = [at for at, step in zip(points, steps, strict=True) if step.verdict == verdict]
            plot.dots(own, verdict, f"{figure}{verdict}")
        return plot

    x = Scale(0, 1.08 * max(steps[-1].level, capacity.at_least or 0), whole=True)
    p50: list[Point] = [(step.level, ms(step.latency.p50_s if step.latency else None)) for step in steps]
    p99: list[Point] = [(step.level, ms(step.latency.p99_s if step.latency else None)) for step in steps]
    latency = plot("Latency in ms at each level", fitting(heights(p50, p99), " ms"))
    latency.line(searched(p50), "first", "median")
    latency.line(searched(p99), "second", "p99")
    ok: list[Point] = [(step.level, step.throughput) for step in steps]
    throughput = plot("Ok a second at each level", from_zero(heights(ok)))
    throughput.line(searched(ok), "first", "ok")
    return [judged(latency, p99, "p99 of a "), judged(throughput, ok)]
