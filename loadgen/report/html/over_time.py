"""Builds the charts of latency and throughput over time."""

import itertools
from collections.abc import Callable, Iterator, Sequence, Set

from loadgen.analysis.timeline import RoundSeries, Slice
from loadgen.report import tables
from loadgen.report.html.plot import Plot, Point, Scale, fitting, from_zero, heights, ms
from loadgen.results.own_figures import Course
from loadgen.results.result import VariantResult

_MOST_DIVIDED_ROUNDS = 60
_INSTANT_S = 1e-6

Placed = list[tuple[float, RoundSeries]]
"""Each round stands with the time at which it starts on the chart."""
Rounds = Set[tuple[str, int]]
"""Each round is named by its folder and its index."""


def over_time(
    rounds: Sequence[RoundSeries], variant: VariantResult | None = None, warm_ups: Rounds = frozenset()
) -> list[Plot]:
    """The rounds stand end to end. On the run's own clock, bursts would be slivers between the pauses.

    `warm_ups` are for rounds that no variant lists.
    """
    starts = list(itertools.accumulate((round.duration_s for round in rounds), initial=0.0))
    placed = list(zip(starts, rounds, strict=False))

    def points(value: Callable[[Slice], float | None]) -> list[Point]:
        found: list[Point] = []
        for start, round in placed:
            found += [(start + each.start_s + each.duration_s / 2, value(each)) for each in round.slices]
            found.append((start + round.duration_s, None))
        return found

    def plot(title: str, y: Scale) -> Plot:
        name = "seconds of load" + (", without the pauses between rounds" if len(rounds) > 1 else "")
        plot = Plot(title, name, Scale(0, starts[-1], " s"), y)
        _mark_rounds(plot, {*warm_ups, *_warm_ups(variant)}, placed)
        _mark_faults(plot, placed)
        if variant and variant.steps:
            plot.backdrop(_shape(variant, placed), "shape", f"{tables.shape_unit(variant)} in the shape")
        return plot

    p50, p99 = points(lambda each: ms(each.p50_s)), points(lambda each: ms(each.p99_s))
    latency = plot("Latency in ms, by when the answer came", fitting(heights(p50, p99), " ms"))
    latency.line(p99, "second", "p99")
    latency.line(p50, "first", "median")

    ok = points(lambda each: each.ok / each.duration_s)
    errors = points(lambda each: each.errors / each.duration_s)
    others = points(lambda each: each.others / each.duration_s)
    throughput = plot("Operations finished a second", from_zero(heights(ok, errors, others)))
    for line, style, label in ((others, "failed", "not ok, but no error"), (errors, "fail", "errors")):
        if any(heights(line)):
            throughput.line(line, style, label)
    throughput.line(ok, "first", "ok")
    return [latency, throughput, *(_own_plots(variant, placed, plot) if variant else ())]


def _own_plots(variant: VariantResult, placed: Placed, plot: Callable[[str, Scale], Plot]) -> Iterator[Plot]:
    """Charts each measure, and each gauge with its limits."""
    spans = {(round.folder, round.index): (start, round.duration_s) for start, round in placed}

    def points(courses: list[Course], factor: float = 1) -> list[Point]:
        found: list[Point] = []
        for course in (each for each in courses if (each.folder, each.round) in spans):
            start, duration_s = spans[course.folder, course.round]
            # What came after the round's last answer stands at its end, where the highest of it is shown.
            by_time = dict(sorted((min(at_s, duration_s - _INSTANT_S), level) for at_s, level in course.points))
            found += [(start + at_s, factor * level) for at_s, level in by_time.items()]
            found.append((start + duration_s - _INSTANT_S / 2, None))
        return found

    for measure in variant.measures:
        line = points(measure.courses, 1000)
        chart = plot(f"The measure {measure.name}, in ms", fitting(heights(line), " ms"))
        chart.line(line, "second", "the longest in each tenth of a second")
        yield chart
    for gauge in (each for each in variant.gauges if each.courses):
        line, bounds = points(gauge.courses), {"least allowed": gauge.at_least, "most allowed": gauge.at_most}
        limits = {label: limit for label, limit in bounds.items() if limit is not None}
        levels = [0, *heights(line), *limits.values()]
        chart = plot(f"The gauge {gauge.name}", Scale(1.08 * min(levels), from_zero(levels).high))
        for label, limit in limits.items():
            chart.box((chart.x.low, chart.x.high), (limit, limit), "fail dashed", label)
        chart.line(line, "first", "reading")
        yield chart


def _shape(variant: VariantResult, placed: Placed) -> list[Point]:
    """Returns the shape's corners, and its level at each slice for hovering to show."""
    warm_ups, points = _warm_ups(variant), list[Point]()
    for start, round in placed:
        if (round.folder, round.index) in warm_ups:
            continue
        middles = [each.start_s + each.duration_s / 2 for each in round.slices]
        for step in variant.steps:
            # The points lie just inside the step, so that a jump has two corners.
            first, last = step.start_s + _INSTANT_S, min(step.start_s + step.duration_s, round.duration_s) - _INSTANT_S
            if first < last:
                slope = (step.to_level - step.from_level) / step.duration_s
                times = [first, *(at for at in middles if first < at < last), last]
                points += [(start + at, step.from_level + slope * (at - step.start_s)) for at in times]
        points.append((start + round.duration_s, None))
    return points


def _warm_ups(variant: VariantResult | None) -> Rounds:
    return {(round.folder, round.index) for round in (variant.rounds if variant else ()) if not round.measured}


def _mark_rounds(plot: Plot, warm_ups: Rounds, placed: Placed) -> None:
    """Shades the warm-ups and nothing else, and draws a line between other rounds."""
    staged = len({round.folder for _, round in placed}) > 1
    for number, (start, round) in enumerate(placed):
        span = (start, start + round.duration_s)
        if (round.folder, round.index) in warm_ups:
            plot.box(span, None, "shade", "warm-up", "warm-up")
        elif len(placed) > 1:
            if number and len(placed) <= _MOST_DIVIDED_ROUNDS:
                plot.box((start, start), None, "grid solid")
            stage = round.folder.rpartition("/")[2]
            names = (stage, stage.rpartition("-")[2]) if staged else (f"round {round.index}", str(round.index))
            plot.heading(span, *names)


def _mark_faults(plot: Plot, placed: Placed) -> None:
    for start, round in placed:
        for fault in round.faults:
            began, ended = (
                min(max(0, at - round.started_s), round.duration_s) for at in (fault.started, fault.finished)
            )
            label = f"fault: {fault.fault}"
            plot.box((start + began, start + ended), None, "fault", label, f"{label}, {fault.detail}")
